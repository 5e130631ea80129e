//! XRC: one connection whose requests go to different SRQs, when things go wrong.

use verbsim::sim::{Fabric, Profile};
use verbsim::{Cq, Qp, Region, Srq, Xrcd, XrcdInit};

use crate::net;
use crate::support::*;

/// A sender on host 0 that is connected to a target on host 1.
fn connect(net: &Net) -> Result<(Peer, Xrcd, Qp)> {
    let sender = net.peer(0, &QpConfig::new(QpType::XRC_SEND))?;
    let xrcd = net.host(1)?.open_xrcd(XrcdInit::private())?;
    let target = xrcd.create_qp(&QpConfig::new(QpType::XRC_RECV))?;
    Qp::connect_pair(&sender.qp, &target)?;
    Ok((sender, xrcd, target))
}

/// An SRQ in a protection domain of its own, with one receive of all of a region.
fn inbox(net: &Net, xrcd: &Xrcd, len: usize, access: Access) -> Result<(Srq, Cq, Region)> {
    let (pd, cq) = (net.host(1)?.alloc_pd()?, net.host(1)?.create_cq(1)?);
    let (srq, region) = (pd.create_xrc_srq(xrcd, &cq, 4, 1)?, pd.region(len, access)?);
    srq.post_recv(Recv::new(region.slice(..)))?;
    Ok((srq, cq, region))
}

#[test]
fn an_srq_can_go_in_the_middle_of_a_message() -> Result<()> {
    let net = net(5);
    let (sender, xrcd, target) = connect(&net)?;
    let (srq, cq, region) = inbox(&net, &xrcd, 1 << 20, Access::FULL)?;
    let outbox = sender.region_from(&pattern(1 << 20, 1), Access::empty())?;
    sender.qp.post(Wr::send(outbox.slice(..)).to_srq(srq.number()?))?;
    while region.read_u64(0)? == 0 {}
    drop(srq);
    assert_eq!(sender.cq.wait()?.status(), Status::REM_INV_REQ_ERR);
    assert!(cq.wait_timeout(QUIET)?.is_none());
    assert_eq!(target.state()?, QpState::ERR);
    Ok(())
}

#[test]
fn a_send_that_gave_up_on_a_fault_leaves_no_claim_on_its_srq() -> Result<()> {
    let net = net(5);
    let (sender, xrcd, target) = connect(&net)?;
    let paged = inbox(&net, &xrcd, 1, Access::FULL | Access::ON_DEMAND)?;
    let pinned = inbox(&net, &xrcd, 1, Access::FULL)?;
    let mut attr = sender.qp.connection_attr(&target.endpoint()?)?;
    attr.rnr_retry = 0;
    for ((srq, ..), note, expected) in [
        (&paged, b"a", Status::RNR_RETRY_EXC_ERR),
        (&pinned, b"b", Status::SUCCESS),
        (&paged, b"c", Status::SUCCESS),
    ] {
        if note != b"c" {
            sender.qp.modify(&to(QpState::RESET))?;
            sender.qp.advance_to(QpState::RTS, &attr)?;
        }
        sender.qp.post(Wr::send(Payload::Inline(note)).signaled().to_srq(srq.number()?))?;
        assert_eq!(sender.cq.wait()?.status(), expected);
        net.block_on(net.sleep(QUIET))?;
    }
    assert_eq!([pinned.2.to_vec(..)?, paged.2.to_vec(..)?], [b"b", b"c"]);
    Ok(())
}

#[test]
fn a_target_fails_when_its_receive_overruns_an_srqs_cq() -> Result<()> {
    let net = net(5);
    let (sender, xrcd, target) = connect(&net)?;
    let (srq, _cq, _region) = inbox(&net, &xrcd, 1, Access::FULL)?;
    for state in [QpState::RTS, QpState::ERR] {
        srq.post_recv(empty_recv(0))?;
        sender.qp.post(empty_send(0).to_srq(srq.number()?))?;
        sender.cq.wait()?;
        assert_eq!(target.state()?, state);
    }
    net.block_on(net.sleep(QUIET))?;
    let events = std::iter::from_fn(|| target.context().try_next_event().unwrap());
    assert_eq!(
        events.map(|event| event.kind).collect::<Vec<_>>(),
        [EventKind::CQ_ERR, EventKind::QP_FATAL, EventKind::QP_LAST_WQE_REACHED]
    );
    Ok(())
}

#[test]
fn a_repeated_read_is_checked_against_its_own_srq() -> Result<()> {
    for seed in 0..30 {
        let net =
            Net::simulated(&Fabric::builder().seed(seed).loss(0.1).build()?, Profile::roce())?;
        let (sender, xrcd, _target) = connect(&net)?;
        let (first, _, source) = inbox(&net, &xrcd, 1, Access::FULL)?;
        let (second, ..) = inbox(&net, &xrcd, 1, Access::FULL)?;
        let copy = sender.region(1, Access::FULL)?;
        sender.qp.post_list(&[
            Wr::read(copy.slice(..), source.remote()).to_srq(first.number()?),
            empty_write(0).to_srq(second.number()?),
        ])?;
        sender.cq.wait()?.success()?;
    }
    Ok(())
}
