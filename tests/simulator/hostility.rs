//! Bugs that a NIC may let pass, and that some seed must show.

use std::collections::BTreeSet;

use crate::net;
use crate::support::*;

fn outcomes<T: Ord>(run: impl Fn(&Net) -> Result<T>) -> BTreeSet<T> {
    (0..32).map(|seed| run(&net(seed))).collect::<Result<_>>().unwrap()
}

#[test]
fn a_buffer_is_read_after_the_post() {
    let received = outcomes(|net| {
        let (client, server) = net.rc_pair()?;
        let (outbox, inbox) =
            (client.region_from(b"old", Access::empty())?, server.region(3, Access::FULL)?);
        client.qp.post(Wr::write(outbox.slice(..), inbox.remote()).signaled())?;
        outbox.write(0, b"new")?;
        client.cq.wait()?;
        inbox.to_vec(..)
    });
    assert!(received.contains(&b"new"[..]));
}

#[test]
fn an_unfenced_write_overtakes_a_read() {
    let read = outcomes(|net| {
        let (client, server) = net.rc_pair()?;
        let (copy, source) =
            (client.region(3, Access::LOCAL_WRITE)?, server.region_from(b"old", Access::FULL)?);
        client.qp.post_list(&[
            Wr::read(copy.slice(..), source.remote()).signaled(),
            Wr::write(Payload::Inline(b"new"), source.remote()),
        ])?;
        client.cq.wait()?;
        copy.to_vec(..)
    });
    assert!(read.contains(&b"new"[..]));
}

#[test]
fn a_request_may_or_may_not_outrun_the_drop_of_its_region() {
    let statuses = outcomes(|net| {
        let (client, server) = net.rc_pair()?;
        let inbox = server.region(1, Access::FULL)?;
        client.qp.post(
            Wr::write(client.region(1, Access::empty())?.slice(..), inbox.remote()).signaled(),
        )?;
        Ok(client.cq.wait()?.status())
    });
    assert_eq!(statuses, [Status::SUCCESS, Status::LOC_PROT_ERR].into());
}

#[test]
fn a_long_write_lands_gradually_from_its_start() -> Result<()> {
    let net = net(0);
    let (client, server) = net.rc_pair()?;
    let (outbox, inbox) = (
        client.region_from(&vec![1; 1 << 18], Access::empty())?,
        server.region(1 << 18, Access::FULL)?,
    );
    client.qp.post(Wr::write(outbox.slice(..), inbox.remote()))?;
    while inbox.read_u64(0)? == 0 {}
    let landed = inbox.to_vec(..)?;
    assert!(landed.is_sorted_by(|earlier, later| earlier >= later) && landed.ends_with(&[0]));
    Ok(())
}

#[test]
fn more_reads_than_the_responder_serves_are_invalid() -> Result<()> {
    verbsim::run(async |net| {
        let (client, _server) = pair_with(&net, &rc(), |client, server| {
            (client.max_rd_atomic, server.max_dest_rd_atomic) = (4, 2)
        })?;
        let read = |id| Wr::read(SgList::empty(), Default::default()).id(id);
        client.qp.post_list(&[read(1), read(2), read(3)])?;
        fails(&client.cq, 3, Status::REM_INV_REQ_ERR).await
    })
}

#[test]
fn keys_are_not_reused_or_shared_between_hosts() -> Result<()> {
    let net = net(0);
    let pds = [net.host(0)?.alloc_pd()?, net.host(1)?.alloc_pd()?];
    let keys = (0..1000)
        .map(|n| Ok(pds[n % 2].region(1, Access::empty())?.rkey()))
        .collect::<Result<BTreeSet<_>>>()?;
    assert_eq!(keys.len(), 1000);
    Ok(())
}

#[test]
fn an_entry_that_is_there_when_arming_wakes_nobody() -> Result<()> {
    let net = net(0);
    let channel = net.host(0)?.create_channel()?;
    let cq = net.host(0)?.create_cq(verbsim::CqConfig::new(1).channel(&channel))?;
    let client = net.peer(0, &rc().cq(&cq))?;
    client.qp.connect(&client.qp.endpoint()?)?;
    client.qp.post(empty_write(0))?;
    net.block_on(net.sleep(QUIET))?;
    cq.arm(verbsim::Arm::Any)?;
    let error = channel.wait().unwrap_err();
    assert!(
        error.errno() == Errno::EDEADLK && error.to_string().contains("completions not polled: 1"),
        "{error}"
    );
    Ok(())
}

#[test]
fn reset_and_destroy_take_unpolled_completions_and_give_back_srq_slots() -> Result<()> {
    verbsim::run(async |net| {
        let (srq, cq) = (net.host(1)?.alloc_pd()?.create_srq(1, 1)?, net.host(1)?.create_cq(4)?);
        for destroy in [false, true, false] {
            let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc().srq(&srq).cq(&cq))?);
            verbsim::Qp::connect_pair(&client.qp, &server.qp)?;
            srq.post_recv(empty_recv(0))?;
            client.qp.post(empty_send(0))?;
            succeeds(&client.cq, 0, WcOpcode::SEND).await?;
            assert_eq!(
                errno(srq.post_recv(empty_recv(1))),
                Errno::ENOMEM,
                "complete, but not polled"
            );
            if destroy {
                drop(server)
            } else {
                server.qp.modify(&to(QpState::RESET))?
            }
            assert!(cq.try_next()?.is_none());
        }
        Ok(())
    })
}

#[test]
fn a_qp_that_is_destroyed_in_mid_message_gives_back_its_srq_slot() -> Result<()> {
    let net = net(0);
    let srq = net.host(1)?.alloc_pd()?.create_srq(1, 1)?;
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc().srq(&srq))?);
    verbsim::Qp::connect_pair(&client.qp, &server.qp)?;
    let (outbox, inbox) = (
        client.region_from(&vec![1; 1 << 20], Access::empty())?,
        srq.pd().region(1 << 20, Access::FULL)?,
    );
    srq.post_recv(Recv::new(inbox.slice(..)))?;
    client.qp.post(Wr::send(outbox.slice(..)))?;
    while inbox.read_u64(0)? == 0 {}
    drop(server);
    srq.post_recv(empty_recv(0))
}

#[test]
fn leaving_sqe_at_once_still_flushes_what_was_posted_in_it() -> Result<()> {
    verbsim::run(async |net| {
        let (client, _server) = net.uc_pair()?;
        client
            .qp
            .post_list(&[Wr::read(SgList::empty(), Default::default()).id(1), empty_send(2)])?;
        fails(&client.cq, 1, Status::LOC_QP_OP_ERR).await?;
        client.qp.modify(&to(QpState::RTS))?;
        fails(&client.cq, 2, Status::WR_FLUSH_ERR).await
    })
}

#[test]
fn a_wrong_cur_state_does_not_revive_a_qp() -> Result<()> {
    let (client, _server) = net(0).rc_pair()?;
    client.qp.modify(&to(QpState::ERR))?;
    assert_eq!(
        errno(client.qp.modify(&to(QpState::RTS).with_cur_state(QpState::RTS))),
        Errno::EINVAL
    );
    Ok(())
}

#[test]
fn a_bad_key_late_in_a_long_message_stops_all_of_it() -> Result<()> {
    let net = net(0);
    let (client, _server) = net.rc_pair()?;
    let outbox = client.region(5000, Access::empty())?;
    client.qp.post(Wr::send([outbox.slice(..), bad_lkey(outbox.slice(..1))]))?;
    assert_eq!(
        (client.cq.wait()?.status(), net.device(0).unwrap().counters().packets),
        (Status::LOC_PROT_ERR, 0)
    );
    Ok(())
}
