//! Destroying what is in use, and dropping in any order.

use std::any::Any;

use verbsim::raw::{CqInit, MrInit, QpInit, SrqInit};
use verbsim::{CqConfig, Qp};

use crate::support::*;

/// Safe handles never destroy a parent early, so this takes the raw verbs.
#[verbsim::test(needs(rc, srq))]
#[allow(unsafe_code)]
fn destroying_what_is_in_use_gives_ebusy(net: Net) -> Result<()> {
    let peer = net.peer(0, &rc())?;
    let (verbs, path) = (peer.context.verbs(), peer.qp.connection_attr(&peer.qp.endpoint()?)?.av);
    let (pd, channel, mut memory) = (verbs.alloc_pd()?, verbs.create_channel()?, [0_u8; 8]);
    let (mut cq_init, mut srq_init, mut qp_init) =
        (CqInit::default(), SrqInit::default(), QpInit::default());
    (cq_init.entries, cq_init.channel, srq_init.max_wr, srq_init.max_sge) =
        (4, Some(channel), 4, 1);
    // SAFETY: each handle is used only until a destroy succeeds, and `memory` outlives its region.
    unsafe {
        let mr = verbs.reg_mr(pd, &MrInit::new(memory.as_mut_ptr(), 8, Access::empty()))?.handle;
        assert_eq!(errno(verbs.dealloc_pd(pd)), Errno::EBUSY, "it has an MR");
        verbs.dereg_mr(mr)?;
        let ah = verbs.create_ah(pd, &path)?;
        assert_eq!(errno(verbs.dealloc_pd(pd)), Errno::EBUSY, "it has an AH");
        verbs.destroy_ah(ah)?;
        let srq = verbs.create_srq(pd, &srq_init)?;
        assert_eq!(errno(verbs.dealloc_pd(pd)), Errno::EBUSY, "it has an SRQ");

        let (qp_pd, send_cq, recv_cq) =
            (verbs.alloc_pd()?, verbs.create_cq(&cq_init)?, verbs.create_cq(&cq_init)?);
        (qp_init.qp_type, qp_init.caps, qp_init.srq) = (QpType::RC, peer.qp.caps(), Some(srq));
        (qp_init.send_cq, qp_init.recv_cq) = (Some(send_cq), Some(recv_cq));
        qp_init.pd = Some(qp_pd);
        let qp = verbs.create_qp(&qp_init)?.handle;
        for refused in [
            verbs.dealloc_pd(qp_pd),
            verbs.destroy_cq(send_cq),
            verbs.destroy_cq(recv_cq),
            verbs.destroy_srq(srq),
        ] {
            assert_eq!(errno(refused), Errno::EBUSY, "it has a QP");
        }
        verbs.destroy_qp(qp)?;
        verbs.destroy_cq(send_cq)?;
        assert_eq!(errno(verbs.destroy_channel(channel)), Errno::EBUSY, "it has a CQ");
        verbs.destroy_cq(recv_cq)?;
        verbs.destroy_channel(channel)?;
        verbs.destroy_srq(srq)?;
        verbs.dealloc_pd(qp_pd)?;
        verbs.dealloc_pd(pd)
    }
}

#[verbsim::test(needs(rc, srq))]
async fn a_qp_keeps_alive_all_that_it_uses(net: Net) -> Result<()> {
    let (client, context) = (net.peer(0, &rc())?, net.host(1)?);
    let (pd, channel) = (context.alloc_pd()?, context.create_channel()?);
    let (cq, srq) = (context.create_cq(CqConfig::new(4).channel(&channel))?, pd.create_srq(4, 1)?);
    let (qp, inbox) = (pd.create_qp(&rc().cq(&cq).srq(&srq))?, pd.region(4, Access::LOCAL_WRITE)?);
    srq.post_recv(Recv::new(inbox.slice(..)))?;
    let parents_first: [Box<dyn Any + Send + Sync>; 5] =
        [Box::new(context), Box::new(pd), Box::new(channel), Box::new(cq), Box::new(srq)];
    drop(parents_first);

    Qp::connect_pair(&client.qp, &qp)?;
    client.qp.post(Wr::send(Payload::Inline(b"here")).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::SEND).await?;
    drop(qp);
    assert_eq!(inbox.to_vec(..)?, b"here");
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn dropping_a_region_under_a_posted_request_fails_the_request(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let outbox = client.region(64, Access::empty())?;
    client.qp.post(Wr::send(outbox.slice(..)).id(1))?;
    stays_empty(&client.cq).await?;
    drop(outbox);
    // No receive is posted: a retry that left before the drop could fill it.
    fails(&client.cq, 1, local_error(&client.context, Status::LOC_PROT_ERR)).await?;
    stays_empty(&server.cq).await
}

#[verbsim::test(needs(rc))]
async fn dropping_a_region_in_mid_transfer_ends_the_transfer_cleanly(net: Net) -> Result<()> {
    for is_read in [false, true] {
        let (client, server) = net.rc_pair()?;
        let (local, remote) =
            (client.region(1 << 20, Access::LOCAL_WRITE)?, server.region(1 << 20, Access::FULL)?);
        let request = if is_read {
            Wr::read(local.slice(..), remote.remote())
        } else {
            Wr::write(local.slice(..), remote.remote())
        };
        client.qp.post(request.signaled())?;
        drop(remote);
        let status = client.cq.next().await?.status();
        assert!(matches!(status, Status::SUCCESS | Status::REM_ACCESS_ERR), "{status}");
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn unread_events_go_with_their_object(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    client.qp.post(Wr::write(Payload::Inline(b"x"), bad_rkey(Default::default())))?;
    fails(&client.cq, 0, Status::REM_ACCESS_ERR).await?;
    let context = server.context.clone();
    drop(server);
    raises_nothing(&context).await
}

#[verbsim::test(needs(rc))]
async fn unread_notifications_go_with_their_cq(net: Net) -> Result<()> {
    let channel = net.host(0)?.create_channel()?;
    let cq = net.host(0)?.create_cq(CqConfig::new(4).channel(&channel))?;
    let peer = net.peer(0, &rc().cq(&cq))?;
    peer.qp.connect(&peer.qp.endpoint()?)?;
    cq.arm(verbsim::Arm::Any)?;
    peer.qp.post(empty_write(1))?;
    succeeds(&cq, 1, WcOpcode::RDMA_WRITE).await?;
    drop((peer, cq));
    assert_eq!(channel.try_next()?, None);
    Ok(())
}

/// Some providers put a small message in place only when its completion is polled, unless told not to.
#[verbsim::test(needs(rc))]
async fn a_small_message_is_in_place_before_its_completion_is_polled(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let inbox = server.pd.region_at(0x1000, 4, Access::LOCAL_WRITE)?;
    server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    client.qp.post(Wr::send(Payload::Inline(b"here")).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::SEND).await?;
    while inbox.to_vec(..)? != b"here" {
        net.sleep(QUIET).await?;
    }
    drop(inbox);
    succeeds(&server.cq, 0, WcOpcode::RECV).await.map(drop)
}
