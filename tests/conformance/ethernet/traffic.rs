//! Raw packet QPs: sending, receiving, loopback and rate limits.

use std::time::Duration;

use verbsim::{RateLimit, SendOps};

use super::rig::*;

#[verbsim::test(needs(raw_packet))]
async fn raw_traffic(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = Receiver::new(&net, &client.rule_with(EthMatch::any().dst(GROUP)))?;
    for (ends, protocol) in [(V4, UDP), (V4, TCP), (V6, UDP), (V6, TCP)] {
        for round in 0..10 {
            let vlan = (round % 2 == 1).then_some(0xbc0c);
            let frame = client.frame.between(ends);
            let frame = frame.with(|it| (it.dst, it.protocol, it.vlan) = (GROUP, protocol, vlan));
            let bytes = frame.as_in_rdma_core(1024 - round);
            client.send_bytes(&bytes).await?;
            assert_eq!(server.next().await?.1, bytes);
        }
    }
    server.gets(&[]).await
}

/// The pattern never polls its receiver: what it sends is judged by what samples the port.
#[verbsim::test(needs(raw_packet))]
async fn sampler_traffic(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = raw_peer(&net, 1, &raw(), QpState::RTS)?;
    let inbox = server.region(SLOT, Access::LOCAL_WRITE)?;
    server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    let _flow = server.qp.create_flow(&client.rule().priority(1))?;
    let sampler = Receiver::new(&net, &client.rule().dont_trap())?;

    let frames: Vec<Frame> = (0..10).map(|id| client.frame.with(|it| it.id = id)).collect();
    let frames: Vec<&Frame> = frames.iter().collect();
    client.send(&frames).await?;
    sampler.gets(&frames).await?;
    let len = succeeds(&server.cq, 0, WcOpcode::RECV).await?.byte_len as usize;
    assert_eq!(inbox.to_vec(..len)?, frames[0].bytes());
    stays_empty(&server.cq).await
}

/// One send at a time, each polled before the next. A machine's load decides the rate, so its floor
/// is checked in `tests/simulator`.
#[verbsim::test(needs(raw_packet))]
async fn high_rate_send(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = Receiver::new(&net, &client.rule())?;
    for id in 0..500 {
        let bytes = client.frame.with(|it| it.id = id).as_in_rdma_core(1024);
        client.send_bytes(&bytes).await?;
        assert_eq!(server.next().await?.1, bytes);
    }
    server.gets(&[]).await
}

#[verbsim::test(needs(raw_packet, batch))]
async fn a_frame_is_gathered_inlined_or_batched(net: Net) -> Result<()> {
    let client = Sender::with(&net, &raw().inline(128).send_ops(SendOps::SEND))?;
    let server = Receiver::new(&net, &client.rule())?;
    let (frame, bytes) = (&client.frame, client.frame.bytes());
    client.outbox.write(1000, &bytes[..20])?;
    client.outbox.write(0, &bytes[20..])?;
    let parts = [client.outbox.slice(1000..1020), client.outbox.slice(..bytes.len() - 20)];
    client.run(Wr::send(parts).signaled()).await?;
    client.run(Wr::send(Payload::Inline(&bytes)).signaled()).await?;
    let mut batch = client.peer.qp.batch();
    batch.push(Wr::send(parts)).push(Wr::send(Payload::Inline(&bytes)).id(4).signaled());
    batch.commit()?;
    succeeds(&client.peer.cq, 4, WcOpcode::SEND).await?;
    server.gets(&[frame; 4]).await
}

#[verbsim::test(needs(raw_packet))]
async fn a_receive_that_is_too_small_fails_alone(net: Net) -> Result<()> {
    let (client, server) = (Sender::new(&net)?, raw_peer(&net, 1, &raw(), QpState::RTS)?);
    let _flow = server.qp.create_flow(&client.rule())?;
    let (inbox, bytes) = (server.region(SLOT, Access::LOCAL_WRITE)?, client.frame.bytes());
    let len = bytes.len();
    server.qp.post_recv(Recv::new(inbox.slice(..len - 1)).id(1))?;
    server.qp.post_recv(Recv::new([inbox.slice(1500..1510), inbox.slice(500..490 + len)]).id(2))?;
    client.send(&[&client.frame; 2]).await?;

    fails(&server.cq, 1, Status::LOC_LEN_ERR).await?;
    assert_eq!(succeeds(&server.cq, 2, WcOpcode::RECV).await?.byte_len as usize, len);
    assert_eq!([inbox.to_vec(1500..1510)?, inbox.to_vec(500..490 + len)?].concat(), bytes);
    assert_eq!(inbox.to_vec(len - 1..len)?, [0]);
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
async fn a_bad_key_on_a_receive_flushes_the_rest(net: Net) -> Result<()> {
    let (client, server) = (Sender::new(&net)?, raw_peer(&net, 1, &raw(), QpState::RTS)?);
    let _flow = server.qp.create_flow(&client.rule())?;
    let inbox = server.region(SLOT, Access::LOCAL_WRITE)?;
    server.qp.post_recv(Recv::new(bad_lkey(inbox.slice(..))).id(1))?;
    server.qp.post_recv(Recv::new(inbox.slice(..)).id(2))?;
    client.send(&[&client.frame]).await?;
    fails(&server.cq, 1, Status::LOC_PROT_ERR).await?;
    fails(&server.cq, 2, Status::WR_FLUSH_ERR).await
}

#[verbsim::test(needs(raw_packet))]
async fn a_raw_qp_carries_no_immediate_data(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    client.peer.qp.post(client.request(&client.frame.bytes())?.with_imm(1))?;
    fails(&client.peer.cq, 0, Status::LOC_QP_OP_ERR).await
}

#[verbsim::test(needs(raw_packet))]
async fn a_bad_key_on_a_send_flushes_the_rest(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (server, good) =
        (Receiver::new(&net, &client.rule())?, client.request(&client.frame.bytes())?);
    // A provider may read the first bytes itself, without their key.
    let bad = Wr::send([client.outbox.slice(..32), bad_lkey(client.outbox.slice(32..64))]).id(1);
    client.peer.qp.post_list(&[bad, good.id(2)])?;
    fails(&client.peer.cq, 1, Status::LOC_PROT_ERR).await?;
    fails(&client.peer.cq, 2, Status::WR_FLUSH_ERR).await?;
    assert_eq!(errno(client.peer.qp.modify(&to(QpState::RTS))), Errno::EINVAL);
    client.peer.qp.modify(&to(QpState::RESET))?;
    client.peer.qp.prepare()?;
    client.send(&[&client.frame]).await?;
    server.gets(&[&client.frame]).await
}

#[verbsim::test(needs(raw_packet))]
async fn frames_arrive_from_init_on_if_there_is_a_receive(net: Net) -> Result<()> {
    let (client, server) = (Sender::new(&net)?, net.peer(1, &raw())?);
    let _flow = server.qp.create_flow(&client.rule())?;
    let inbox = server.region(SLOT, Access::LOCAL_WRITE)?;
    let [early, taken, late] = [1, 2, 3].map(|port| client.frame.to_port(port));
    client.send(&[&early]).await?;
    stays_empty(&server.cq).await?;

    server.qp.modify(&to(QpState::INIT).with_port(port_of(&server.context)?))?;
    server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    client.send(&[&taken, &late]).await?;
    let len = succeeds(&server.cq, 0, WcOpcode::RECV).await?.byte_len as usize;
    stays_empty(&server.cq).await?;
    server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    stays_empty(&server.cq).await?;
    assert_eq!(inbox.to_vec(..len)?, taken.bytes());
    Ok(())
}

/// The wire pads a frame. A port's loopback may not.
#[verbsim::test(needs(raw_packet))]
async fn a_short_frame_gains_only_zeros(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (server, short) =
        (Receiver::new(&net, &client.rule())?, client.frame.carrying(&[b"!"]).bytes());
    client.send(&[&client.frame]).await?;
    client.send_bytes(&short).await?;
    server.next().await?;
    let (got, padded) = (server.next().await?.1, [&short[..], &[0; 17]].concat());
    assert!(got == padded || got == short, "{got:?}");
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
async fn a_frame_longer_than_any_mtu_never_arrives(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = Receiver::new(&net, &client.rule())?;
    client.peer.qp.post(client.request(&client.frame.as_in_rdma_core(20_000))?)?;
    let status = client.peer.cq.next().await?.status();
    assert!(matches!(status, Status::LOC_LEN_ERR | Status::SUCCESS), "{status}");
    server.gets(&[]).await
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn a_context_hears_itself_only_where_it_asks_to(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let own = client.peer.context.mac_address(port_of(&client.peer.context)?)?;
    let [unicast, multicast] = [own, GROUP].map(|dst| client.frame.with(|it| it.dst = dst));
    let listen =
        |flags| Receiver::with(&net, 0, raw().flags(flags), CqFields::empty(), &client.rule());
    let deaf = listen(QpFlags::empty())?;
    let to_unicast = listen(QpFlags::SELF_LOOPBACK_UNICAST)?;
    let to_multicast = listen(QpFlags::SELF_LOOPBACK_MULTICAST)?;
    client.send(&[&unicast, &multicast]).await?;
    to_unicast.gets(&[&unicast]).await?;
    to_multicast.gets(&[&multicast]).await?;
    deaf.gets(&[]).await
}

/// Only the least time is checked, which no load on the machine can shorten.
#[verbsim::test(needs(raw_packet, rate_limit))]
async fn a_rate_limit_spreads_frames_out(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = Receiver::new(&net, &client.rule())?;
    let kbits = client.peer.context.attr().limits.min_rate_limit.max(8000);
    client.peer.qp.set_rate_limit(RateLimit::new(kbits))?;
    let (bytes, start) = (client.frame.as_in_rdma_core(1000), net.now());
    client.peer.qp.post_list(&vec![client.request(&bytes)?; SLOTS])?;
    for _ in 0..SLOTS {
        assert_eq!(server.next().await?.1, bytes);
    }
    // Half of the frames may be the device's own burst.
    let least = Duration::from_millis(8000) * (SLOTS as u32 / 2) / kbits;
    assert!(net.now() - start >= least, "{:?}", net.now() - start);
    Ok(())
}

#[verbsim::test(needs(raw_packet, rate_limit))]
fn a_rate_limit_needs_rts_and_a_rate_that_the_device_has(net: Net) -> Result<()> {
    let peer = raw_peer(&net, 0, &raw(), QpState::RTR)?;
    let (qp, most) = (&peer.qp, peer.context.attr().limits.max_rate_limit);
    assert_eq!(errno(qp.set_rate_limit(RateLimit::new(most))), Errno::EINVAL);
    assert_eq!(errno(qp.modify(&to(QpState::RTS).with_rate_limit(most + 1))), Errno::EINVAL);
    qp.modify(&to(QpState::RTS).with_rate_limit(most))?;
    assert_eq!(errno(qp.set_rate_limit(RateLimit::new(most + 1))), Errno::EINVAL);
    let mut burst_alone = RateLimit::new(0);
    burst_alone.max_burst = 4096;
    assert_eq!(errno(qp.set_rate_limit(burst_alone)), Errno::EINVAL);
    qp.set_rate_limit(RateLimit::new(0))
}
