//! Flow counters.

use verbsim::CounterKind;

use super::rig::*;

#[verbsim::test(needs(raw_packet, flow_counters))]
async fn counters_add_up_their_flows_frames_and_bytes(net: Net) -> Result<()> {
    let (client, counters) = (Sender::new(&net)?, net.host(1)?.create_counters()?);
    for (index, kind) in [(0, CounterKind::PACKETS), (2, CounterKind::BYTES)] {
        counters.attach(index, kind)?;
        counters.attach(3, kind)?;
    }
    let server = Receiver::new(&net, &client.rule().priority(1))?;
    let _flows = [
        server.qp.create_counted_flow(&client.rule().matching(udp_to(1)), &counters)?,
        server.qp.create_counted_flow(&client.rule().matching(udp_to(2)).dropping(), &counters)?,
    ];
    let [kept, dropped, uncounted] = [1, 2, 3].map(|port| client.frame.to_port(port));
    client.send(&[&dropped, &kept, &dropped, &uncounted]).await?;
    server.gets(&[&kept, &uncounted]).await?;

    let (mut values, len) = ([u64::MAX; 5], kept.bytes().len() as u64);
    counters.read(&mut values)?;
    let with_and_without_fcs = [3 * (len + 4), 3 * len].map(|bytes| [3, 0, bytes, 3 + bytes, 0]);
    assert!(with_and_without_fcs.contains(&values), "{values:?}");
    Ok(())
}

#[verbsim::test(needs(raw_packet, flow_counters))]
fn counters_are_set_up_before_a_flow_and_read_during_it(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let counters = client.peer.context.create_counters()?;
    let count = || client.peer.qp.create_counted_flow(&client.rule(), &counters);
    assert_eq!(errno(count()), Errno::EINVAL, "the set is empty");
    assert_eq!(errno(counters.attach(0, CounterKind(2))), Errno::EOPNOTSUPP);
    counters.attach(1, CounterKind::PACKETS)?;
    assert_eq!(errno(counters.read(&mut [0; 2])), Errno::EINVAL, "no flow uses it");

    let flow = count()?;
    assert_eq!(errno(counters.attach(0, CounterKind::BYTES)), Errno::EBUSY);
    assert_eq!(errno(counters.read(&mut [0; 1])), Errno::EINVAL, "index 1 does not fit");
    counters.read(&mut [0; 2])?;
    drop(flow);
    counters.attach(0, CounterKind::BYTES)
}
