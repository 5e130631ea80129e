//! Raw Ethernet where only the simulator can say: the switch, virtual time, loss and explanations.

mod express;
mod faults;
#[path = "../conformance/ethernet/frame.rs"]
#[allow(unused, reason = "shared with the conformance suite")]
mod frame;
#[path = "../conformance/ethernet/rig.rs"]
#[allow(unused, reason = "shared with the conformance suite")]
mod rig;
mod switch;
mod time;

use rig::*;
use verbsim::ethernet::WqConfig;
use verbsim::sim::{DeviceConfig, Fabric, FabricBuilder, Profile};
use verbsim::{CounterKind, FlowFlags, RateLimit, SendOps};

fn privileged() -> FabricBuilder {
    Fabric::builder().privileged(true)
}

/// Runs a story with a sender on host 0.
fn on(
    fabric: FabricBuilder,
    device: impl Into<DeviceConfig>,
    story: impl AsyncFnOnce(&Net, Sender) -> Result<()>,
) -> Result<()> {
    let net = Net::simulated(&fabric.build()?, device)?;
    net.block_on(story(&net, Sender::with(&net, &raw().tso_header(80))?))
}

fn run(story: impl AsyncFnOnce(&Net, Sender) -> Result<()>) -> Result<()> {
    on(privileged(), Profile::roce(), story)
}

fn drops(net: &Net) -> Vec<(u64, String)> {
    net.fabric().unwrap().drops().iter().map(|it| (it.count, it.latest.to_string())).collect()
}

fn listener(net: &Net, host: usize, rule: &FlowRule) -> Result<Receiver> {
    Receiver::with(net, host, raw(), CqFields::TIMESTAMP, rule)
}

#[test]
fn frames_neither_leave_nor_enter_paged_memory() -> Result<()> {
    run(async |net, client| {
        let (queue, paged) = (Queue::ready(net, &client)?, Access::LOCAL_WRITE | Access::ON_DEMAND);
        let (outbox, inbox) = (client.peer.region(64, paged)?, queue.wq.pd().region(SLOT, paged)?);
        queue.wq.post_recv(Recv::new(inbox.slice(..)))?;
        client.send(&[&client.frame]).await?;
        fails(&queue.cq, 0, Status::LOC_PROT_ERR).await?;
        client.peer.qp.post(Wr::send(outbox.slice(..)))?;
        fails(&client.peer.cq, 0, Status::LOC_PROT_ERR).await
    })
}

#[test]
fn a_tso_request_that_cannot_be_cut_fails() -> Result<()> {
    let tcp = Frame::new(GROUP, GROUP).tcp().carrying(&[]);
    let cases = [
        (tcp.with(|it| it.protocol = UDP), 100, 100, Status::LOC_QP_OP_ERR),
        (tcp.clone(), 100, 0, Status::LOC_QP_OP_ERR),
        (tcp, 2000, 1465, Status::LOC_LEN_ERR),
    ];
    for (header, len, mss, status) in cases {
        run(async |net, client| {
            let payload = client.peer.region(len, Access::empty())?;
            client.peer.qp.post(Wr::tso(&header.bytes(), payload.slice(..), mss))?;
            fails(&client.peer.cq, 0, status).await?;
            assert_eq!(drops(net), [], "a segment has left");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_tso_payload_over_the_limit_fails_a_batch_in_its_completion() -> Result<()> {
    run(async |net, _| {
        let client = Sender::with(net, &raw().tso_header(80).send_ops(SendOps::TSO))?;
        let (header, peer) = (client.frame.tcp().carrying(&[]).bytes(), &client.peer);
        let payload =
            peer.region(peer.context.attr().limits.max_tso as usize + 1, Access::empty())?;
        let mut batch = peer.qp.batch();
        batch.push(Wr::tso(&header, payload.slice(..), 1000));
        batch.commit()?;
        fails(&peer.cq, 0, Status::LOC_LEN_ERR).await
    })
}

#[test]
fn each_kind_of_drop_is_counted_and_describes_its_frame() -> Result<()> {
    run(async |net, client| {
        let rule = |port| client.rule().matching(udp_to(port));
        let (idle, empty) = (net.peer(1, &raw())?.qp, raw_peer(net, 1, &raw(), QpState::INIT)?.qp);
        let _flows = [
            idle.create_flow(&rule(1))?,
            empty.create_flow(&rule(2))?,
            empty.create_flow(&rule(3).dropping())?,
            client.peer.qp.create_flow(&rule(4))?,
        ];
        let frame = client.frame.with(|it| it.dst = GROUP);
        let bth = [0x81, 0, 0xff, 0xff, 0x40, 0, 0, 0xd2, 0x80, 0, 0, 0, 0, 0, 0, 0];
        let frames = [1, 2, 2, 3, 4, 4791].map(|port| frame.to_port(port).carrying(&[&bth]));
        client.send(&frames.each_ref()).await?;

        let source = frame.src.map(|byte| format!("{byte:02x}")).join(":");
        let to = |port| format!("{source} → 01:50:56:19:20:a7, UDP 1.1.1.1:1234 → 2.2.2.2:{port}");
        let own = client.peer.qp.qpn();
        let expected = [
            (1, format!("QP {} is in RESET ({})", idle.qpn(), to(1))),
            (2, format!("QP {} has no receive posted ({})", empty.qpn(), to(2))),
            (1, format!("a rule drops it ({})", to(3))),
            (1, format!("QP {own} does not take its own context's frames ({})", to(4))),
            (
                1,
                format!(
                    "no rule takes it ({}, RoCE opcode 0x81 to QP 0xd2 with PSN 0x0)",
                    to(4791)
                ),
            ),
        ];
        assert_eq!(drops(net), expected);
        Ok(())
    })
}

#[test]
fn a_work_queues_failures_name_their_cause() -> Result<()> {
    run(async |net, client| {
        let queue = Queue::ready(net, &client)?;
        let (number, sge) = (queue.wq.number(), bad_lkey(queue.inbox.slice(..)));
        client.send(&[&client.frame]).await?;
        queue.wq.post_recv_list(&[
            Recv::new(queue.inbox.slice(..70)),
            Recv::new(sge).id(1),
            empty_recv(2),
        ])?;
        client.send(&[&client.frame; 3]).await?;
        let bad_key =
            format!("lkey {} names no region: it is wrong, or was deregistered", sge.lkey);
        for expected in [
            "receive wr_id 0 has room for 70 bytes; the message needs at least 75",
            &bad_key,
            &format!("flushed because RECV wr_id 1 failed: {bad_key}"),
        ] {
            assert_eq!(queue.cq.next().await?.cause().unwrap().to_string(), expected);
        }
        let whys =
            drops(net).into_iter().map(|(_, why)| why.split(" (").next().unwrap().to_owned());
        let expected =
            ["has no receive posted", "is in ERR"].map(|it| format!("work queue {number} {it}"));
        assert_eq!(whys.collect::<Vec<_>>(), expected);
        assert_eq!(
            queue.wq.modify(wq_to(WqState::RDY)).unwrap_err().to_string(),
            "modify_wq: a work queue cannot go from ERR to RDY"
        );
        Ok(())
    })
}

#[test]
fn a_work_queue_never_reports_checksums() -> Result<()> {
    run(async |net, client| {
        let queue = Queue::ready(net, &client)?;
        queue.post(0..1)?;
        client.send(&[&client.frame.summed()]).await?;
        assert_eq!(queue.next().await?.1.flags, WcFlags::empty());
        Ok(())
    })
}

#[test]
fn raw_qps_and_rules_need_privilege() -> Result<()> {
    let net = crate::net(0);
    assert_eq!(errno(net.peer(0, &raw())), Errno::EPERM);
    assert_eq!(errno(net.peer(0, &rc())?.qp.create_flow(&FlowRule::new(1))), Errno::EPERM);
    Ok(())
}

#[test]
fn what_is_not_modelled_gives_eopnotsupp() -> Result<()> {
    run(async |net, client| {
        let (peer, mut egress) = (&client.peer, client.rule());
        egress.flags = FlowFlags::EGRESS;
        let wq_with = |flags| peer.pd.create_wq(&WqConfig::new(&peer.cq).flags(flags)).map(drop);
        for refused in [
            peer.qp.create_flow(&egress).map(drop),
            net.ud_pair()?.0.qp.create_flow(&client.rule()).map(drop),
            wq_with(WqFlags::DELAY_DROP),
            wq_with(WqFlags::PCI_WRITE_END_PADDING),
            Spread::new(net, 2, 1, 1)?.hash_qp(&MICROSOFT_KEY, HashFields::IPSEC_SPI).map(drop),
        ] {
            assert_eq!(errno(refused), Errno::EOPNOTSUPP);
        }
        Ok(())
    })?;
    for profile in [Profile::ib(), Profile::rxe(), Profile::efa()] {
        let net = Net::simulated(&privileged().build()?, profile)?;
        let peer = net.peer(0, &QpConfig::new(QpType::UD))?;
        for refused in [
            net.peer(0, &raw()).map(drop),
            peer.pd.create_wq(&WqConfig::new(&peer.cq)).map(drop),
            peer.context.create_indirection_table(&[]).map(drop),
            peer.context.create_counters().map(drop),
            peer.qp.create_flow(&FlowRule::new(1)).map(drop),
            peer.qp.set_rate_limit(RateLimit::new(1)),
        ] {
            assert_eq!(errno(refused), Errno::EOPNOTSUPP);
        }
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn a_closing_context_takes_its_rules_tables_and_queues() -> Result<()> {
    use verbsim::Device;
    use verbsim::raw::{CqInit, QpInit, Rss, WqInit};
    let mut profile = Profile::roce();
    (profile.limits.max_wq, profile.limits.max_ind_tables) = (1, 1);
    on(privileged(), profile, async |net, client| {
        let (verbs, rule) = (net.device(1).unwrap().open()?, client.rule().dropping());
        let (pd, counters) = (verbs.alloc_pd()?, verbs.create_counters()?);
        let (mut cq_init, mut qp_init) = (CqInit::default(), QpInit::default());
        cq_init.entries = 1;
        (qp_init.qp_type, qp_init.pd) = (QpType::RAW_PACKET, Some(pd));
        // SAFETY: every handle is this context's, and none is destroyed before it closes.
        unsafe {
            let wq = verbs.create_wq(pd, &WqInit::new(verbs.create_cq(&cq_init)?, 1, 1))?.handle;
            let table = verbs.create_table(&[wq])?;
            assert_eq!(errno(verbs.create_table(&[wq])), Errno::ENOMEM);
            qp_init.rss = Some(Rss::toeplitz(table, &MICROSOFT_KEY, HashFields::empty()));
            verbs.attach_counter(counters, 0, CounterKind::BYTES)?;
            verbs.create_flow(verbs.create_qp(&qp_init)?.handle, &rule, Some(counters))?;
        }
        assert_eq!(errno(Queue::ready(net, &client).map(drop)), Errno::ENOMEM);
        drop(verbs);

        let queue = Queue::ready(net, &client)?;
        queue.post(0..1)?;
        client.send(&[&client.frame]).await?;
        assert_eq!(queue.next().await?.2, client.frame.bytes());
        Ok(())
    })
}
