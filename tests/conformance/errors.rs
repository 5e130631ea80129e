//! RC errors, each with what both sides get: status, state and event.

use verbsim::{Mtu, Opcode, Region, RemoteAddr, Sge};

use crate::support::*;

/// The ways in which a key can fail to cover eight bytes.
#[derive(Clone, Copy, Debug)]
enum Flaw {
    UnknownKey,
    Deregistered,
    OtherPd,
    StartsEarly,
    EndsLate,
    NoRight,
}

const KEY_FLAWS: [Flaw; 6] = [
    Flaw::UnknownKey,
    Flaw::Deregistered,
    Flaw::OtherPd,
    Flaw::StartsEarly,
    Flaw::EndsLate,
    Flaw::NoRight,
];

/// Eight bytes with `flaw`, near a region of 60 zeros that must stay as they are.
struct Flawed {
    region: Region,
    sge: Sge,
    remote: RemoteAddr,
}

impl Flawed {
    fn new(peer: &Peer, flaw: Flaw, right: Access) -> Result<Self> {
        let region = match flaw {
            Flaw::OtherPd => peer.context.alloc_pd()?.region(60, Access::FULL)?,
            Flaw::NoRight if right == Access::LOCAL_WRITE => {
                peer.region(60, Access::REMOTE_READ)?
            }
            Flaw::NoRight => peer.region(60, Access::FULL - right)?,
            _ => peer.region(60, Access::FULL)?,
        };
        let name = |region: &Region, offset: i64| {
            let remote = region.remote().offset(offset.cast_unsigned());
            (Sge { addr: remote.addr, len: 8, lkey: region.lkey() }, remote)
        };
        let (sge, remote) = match flaw {
            Flaw::UnknownKey => (bad_lkey(region.slice(..8)), bad_rkey(region.remote())),
            Flaw::Deregistered => name(&peer.region(60, Access::FULL)?, 0),
            Flaw::StartsEarly => name(&region, -8),
            Flaw::EndsLate => name(&region, 56),
            Flaw::OtherPd | Flaw::NoRight => name(&region, 0),
        };
        Ok(Self { region, sge, remote })
    }

    fn assert_untouched(&self) -> Result<()> {
        assert_eq!(self.region.to_vec(..)?, [0; 60]);
        Ok(())
    }
}

/// Posts `bad` unsignalled between two good requests. The one before succeeds, and the one after
/// is flushed.
async fn requester_gets(client: &Peer, bad: Wr<'_>, statuses: &[Status]) -> Result<()> {
    client.qp.post_list(&[empty_write(1), bad.id(2), empty_write(3)])?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
    fails_with_one_of(&client.cq, 2, statuses).await?;
    fails(&client.cq, 3, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&client.qp, QpState::ERR).await
}

/// The same for a request that never leaves. rxe flushes it, and the one before if that has not
/// ended (`local-error-cuts-ahead`).
async fn requester_finds(client: &Peer, bad: Wr<'_>, statuses: &[Status]) -> Result<()> {
    if !is_rxe(&client.context) {
        return requester_gets(client, bad, statuses).await;
    }
    client.qp.post_list(&[bad.id(2), empty_write(3)])?;
    fails(&client.cq, 2, Status::WR_FLUSH_ERR).await?;
    fails(&client.cq, 3, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&client.qp, QpState::ERR).await
}

/// The responder had no receive in use, so it gets an event, and its receive 9 is flushed.
async fn responder_raises(server: &Peer, kind: EventKind) -> Result<()> {
    responder_reports(&server.qp, kind).await?;
    fails(&server.cq, 9, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&server.qp, QpState::ERR).await
}

/// The responder's receive 8 fails, its receive 9 is flushed, and it gets no event.
async fn responder_fails_receive(server: &Peer, statuses: &[Status]) -> Result<()> {
    fails_with_one_of(&server.cq, 8, statuses).await?;
    fails(&server.cq, 9, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&server.qp, QpState::ERR).await?;
    raises_nothing(&server.context).await
}

async fn responder_sees_nothing(server: &Peer) -> Result<()> {
    stays_empty(&server.cq).await?;
    assert_eq!(server.qp.state()?, QpState::RTS);
    assert!(
        server
            .context
            .try_next_event()?
            .is_none_or(|event| matches!(event.subject, Subject::Port(_)))
    );
    Ok(())
}

fn one_sided(opcode: Opcode, local: Sge, remote: RemoteAddr) -> Wr<'static> {
    let mut request = Wr::new(opcode, local);
    // An atomic that ran would change a zero.
    (request.remote, request.swap) = (remote, 1);
    request.compare_add = (opcode == Opcode::ATOMIC_FETCH_AND_ADD).into();
    request
}

#[verbsim::test(needs(rc), seeds = 2)]
async fn a_bad_lkey_on_a_send_or_write_stays_local(net: Net) -> Result<()> {
    for opcode in [Opcode::SEND, Opcode::RDMA_WRITE] {
        // Local reads need no right.
        for &flaw in &KEY_FLAWS[..5] {
            let (client, server) = net.rc_pair()?;
            let (source, inbox) =
                (Flawed::new(&client, flaw, Access::empty())?, server.region(8, Access::FULL)?);
            server.qp.post_recv(Recv::new(inbox.slice(..)))?;
            requester_finds(
                &client,
                one_sided(opcode, source.sge, inbox.remote()),
                &[Status::LOC_PROT_ERR],
            )
            .await?;
            responder_sees_nothing(&server).await?;
        }
    }
    Ok(())
}

#[verbsim::test(needs(rc, atomics), seeds = 2)]
async fn a_bad_lkey_on_a_read_or_atomic_shows_after_it_has_run(net: Net) -> Result<()> {
    for (opcode, effect) in [(Opcode::RDMA_READ, 0), (Opcode::ATOMIC_FETCH_AND_ADD, 1)] {
        for flaw in KEY_FLAWS {
            let (client, server) = net.rc_pair()?;
            let sink = Flawed::new(&client, flaw, Access::LOCAL_WRITE)?;
            let target = server.region_from(&40_u64.to_ne_bytes(), Access::FULL)?;
            requester_gets(
                &client,
                one_sided(opcode, sink.sge, target.remote()),
                &[Status::LOC_PROT_ERR],
            )
            .await?;
            sink.assert_untouched()?;
            assert_eq!(
                (target.read_u64(0)?, server.qp.state()?),
                (40 + effect, QpState::RTS),
                "{flaw:?}"
            );
        }
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_remote_error_wins_over_a_local_one_on_a_read(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (copy, source) = (client.region(8, Access::LOCAL_WRITE)?, server.region(8, Access::FULL)?);
    let read = Wr::read(bad_lkey(copy.slice(..)), bad_rkey(source.remote()));
    requester_gets(&client, read, &[Status::REM_ACCESS_ERR]).await
}

async fn bad_rkeys_are_access_errors(net: &Net, opcode: Opcode, right: Access) -> Result<()> {
    for flaw in KEY_FLAWS {
        let (client, server) = net.rc_pair()?;
        let (local, target) =
            (client.region_from(&[7; 8], Access::LOCAL_WRITE)?, Flawed::new(&server, flaw, right)?);
        server.qp.post_recv(empty_recv(9))?;
        requester_gets(
            &client,
            one_sided(opcode, local.slice(..), target.remote),
            &[Status::REM_ACCESS_ERR],
        )
        .await?;
        responder_raises(&server, EventKind::QP_ACCESS_ERR).await?;
        target.assert_untouched()?;
        assert_eq!(local.to_vec(..)?, [7; 8]);
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_bad_rkey_on_a_write_is_an_access_error(net: Net) -> Result<()> {
    bad_rkeys_are_access_errors(&net, Opcode::RDMA_WRITE, Access::REMOTE_WRITE).await
}

#[verbsim::test(needs(rc))]
async fn a_bad_rkey_on_a_read_is_an_access_error(net: Net) -> Result<()> {
    bad_rkeys_are_access_errors(&net, Opcode::RDMA_READ, Access::REMOTE_READ).await
}

#[verbsim::test(needs(rc, atomics))]
async fn a_bad_rkey_on_an_atomic_is_an_access_error(net: Net) -> Result<()> {
    bad_rkeys_are_access_errors(&net, Opcode::ATOMIC_FETCH_AND_ADD, Access::REMOTE_ATOMIC).await?;
    bad_rkeys_are_access_errors(&net, Opcode::ATOMIC_CMP_AND_SWP, Access::REMOTE_ATOMIC).await
}

#[verbsim::test(needs(rc), seeds = 2)]
async fn a_bad_rkey_on_a_write_with_immediate_fails_the_receive(net: Net) -> Result<()> {
    for flaw in KEY_FLAWS {
        let (client, server) = net.rc_pair()?;
        let (note, target) = (
            client.region_from(&[7; 8], Access::empty())?,
            Flawed::new(&server, flaw, Access::REMOTE_WRITE)?,
        );
        server.qp.post_recv_list(&[empty_recv(8), empty_recv(9)])?;
        requester_gets(
            &client,
            Wr::write(note.slice(..), target.remote).with_imm(1),
            &[Status::REM_ACCESS_ERR],
        )
        .await?;
        let usual: &[Status] = &[Status::LOC_ACCESS_ERR, Status::LOC_PROT_ERR];
        let statuses = unless_rxe(&server.context, usual, &[Status::REM_ACCESS_ERR]);
        responder_fails_receive(&server, statuses).await?;
        target.assert_untouched()?;
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn none_of_a_long_write_lands_if_its_end_is_outside(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (outbox, inbox) =
        (client.region_from(&[7; 10_000], Access::empty())?, server.region(9999, Access::FULL)?);
    requester_gets(&client, Wr::write(outbox.slice(..), inbox.remote()), &[Status::REM_ACCESS_ERR])
        .await?;
    assert_eq!(inbox.to_vec(..)?, [0; 9999]);
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_read_before_a_bad_request_still_completes(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (copy, source) = (
        client.region(200_000, Access::LOCAL_WRITE)?,
        server.region_from(&pattern(200_000, 1), Access::FULL)?,
    );
    let read = Wr::read(copy.slice(..), source.remote()).id(1).signaled();
    client
        .qp
        .post_list(&[read, Wr::write(Payload::Inline(b"x"), bad_rkey(source.remote())).id(2)])?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_READ).await?;
    fails(&client.cq, 2, Status::REM_ACCESS_ERR).await?;
    assert_eq!(copy.to_vec(..)?, pattern(200_000, 1));
    Ok(())
}

async fn is_invalid_request(
    net: &Net,
    opcode: Opcode,
    place: Misplace,
    edit: impl FnOnce(&mut QpAttr),
) -> Result<()> {
    let (client, server) = pair_with(net, &rc(), |_, server| edit(server))?;
    let (local, target) =
        (client.region_from(&[7; 8], Access::LOCAL_WRITE)?, server.region(16, Access::FULL)?);
    server.qp.post_recv(empty_recv(9))?;
    let request = one_sided(opcode, local.slice(..), place(target.remote()));
    if is_rxe(&client.context) && !request.remote.addr.is_multiple_of(8) {
        assert_eq!(errno(client.qp.post(request)), Errno::EINVAL);
        return Ok(());
    }
    client.qp.post(request)?;
    fails(&client.cq, 0, Status::REM_INV_REQ_ERR).await?;
    ends_up_in(&client.qp, QpState::ERR).await?;
    responder_raises(&server, EventKind::QP_REQ_ERR).await?;
    assert_eq!(target.to_vec(..)?, [0; 16]);
    Ok(())
}

#[verbsim::test(needs(rc, atomics))]
async fn an_operation_that_the_qp_forbids_is_invalid(net: Net) -> Result<()> {
    for (opcode, right) in [
        (Opcode::RDMA_WRITE, Access::REMOTE_WRITE),
        (Opcode::RDMA_READ, Access::REMOTE_READ),
        (Opcode::ATOMIC_FETCH_AND_ADD, Access::REMOTE_ATOMIC),
    ] {
        is_invalid_request(&net, opcode, |at| at, |server| server.access -= right).await?;
        is_invalid_request(&net, opcode, bad_rkey, |server| server.access -= right).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, atomics))]
async fn a_responder_with_no_read_depth_serves_no_read_or_atomic(net: Net) -> Result<()> {
    for opcode in [Opcode::RDMA_READ, Opcode::ATOMIC_CMP_AND_SWP] {
        is_invalid_request(&net, opcode, |at| at, |server| server.max_dest_rd_atomic = 0).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, atomics))]
async fn a_misaligned_atomic_is_invalid_even_with_a_bad_key(net: Net) -> Result<()> {
    is_invalid_request(&net, Opcode::ATOMIC_FETCH_AND_ADD, |at| at.offset(4), |_| {}).await?;
    is_invalid_request(&net, Opcode::ATOMIC_CMP_AND_SWP, |at| bad_rkey(at.offset(1)), |_| {}).await
}

#[verbsim::test(needs(rc))]
async fn a_receive_that_is_too_small_fails_both_sides(net: Net) -> Result<()> {
    for len in [9, 10_000] {
        let (client, server) = net.rc_pair()?;
        let (outbox, inbox) = (
            client.region_from(&vec![7; len], Access::empty())?,
            server.region(len, Access::LOCAL_WRITE)?,
        );
        server.qp.post_recv_list(&[Recv::new(inbox.slice(..len - 1)).id(8), empty_recv(9)])?;
        // `short-receive-as-bad-key`
        let on_rxe = (Status::REM_OP_ERR, Status::LOC_QP_OP_ERR);
        let (sent, received) =
            unless_rxe(&server.context, (Status::REM_INV_REQ_ERR, Status::LOC_LEN_ERR), on_rxe);
        requester_gets(&client, Wr::send(outbox.slice(..)), &[sent]).await?;
        responder_fails_receive(&server, &[received]).await?;
        assert_eq!(inbox.to_vec(len - 1..)?, [0]);
    }
    Ok(())
}

#[verbsim::test(needs(rc), seeds = 2)]
async fn a_bad_lkey_on_a_receive_fails_both_sides(net: Net) -> Result<()> {
    for flaw in KEY_FLAWS {
        let (client, server) = net.rc_pair()?;
        let inbox = Flawed::new(&server, flaw, Access::LOCAL_WRITE)?;
        server.qp.post_recv_list(&[Recv::new(inbox.sge).id(8), empty_recv(9)])?;
        requester_gets(&client, Wr::send(Payload::Inline(&[7; 8])), &[Status::REM_OP_ERR]).await?;
        responder_fails_receive(&server, &[bad_receive_key(&server.context)]).await?;
        inbox.assert_untouched()?;
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn unequal_path_mtus_work_until_a_message_exceeds_the_smaller(net: Net) -> Result<()> {
    for mtus in [(Mtu::MTU_256, Mtu::MTU_512), (Mtu::MTU_512, Mtu::MTU_256)] {
        // `read-mtu-unchecked`
        let opcodes = [Opcode::RDMA_WRITE, Opcode::SEND, Opcode::RDMA_READ];
        for &opcode in unless_rxe(&net.host(0)?, &opcodes[..], &opcodes[..2]) {
            let (client, server) =
                pair_with(&net, &rc(), |client, server| (client.path_mtu, server.path_mtu) = mtus)?;
            let (local, remote) =
                (client.region(1024, Access::LOCAL_WRITE)?, server.region(1024, Access::FULL)?);
            server.qp.post_recv(Recv::new(remote.slice(..)))?;
            client.qp.post(Wr::write(local.slice(..256), remote.remote()))?;
            let request = one_sided(opcode, local.slice(..), remote.remote());
            if opcode == Opcode::RDMA_READ {
                requester_gets(&client, request, &[Status::BAD_RESP_ERR, Status::LOC_LEN_ERR])
                    .await?;
            } else {
                requester_gets(&client, request, &[Status::REM_INV_REQ_ERR]).await?;
                ends_up_in(&server.qp, QpState::ERR).await?;
            }
        }
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_message_over_the_ports_limit_is_a_length_error(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let note = client.region(8, Access::empty())?;
    let half = Sge { len: client.context.local_port()?.attr.max_msg_sz / 2 + 1, ..note.slice(..) };
    // A device may notice first that the entries run past their region.
    requester_finds(&client, Wr::send([half, half]), &[Status::LOC_LEN_ERR, Status::LOC_PROT_ERR])
        .await?;
    responder_sees_nothing(&server).await
}

#[verbsim::test(needs(rc))]
async fn a_failure_flushes_the_requesters_receives_too(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    client.qp.post_recv(empty_recv(2))?;
    client.qp.post(Wr::write(Payload::Inline(b"x"), bad_rkey(RemoteAddr::default())).id(1))?;
    let mut ended = [client.cq.next().await?, client.cq.next().await?]
        .map(|end| (end.wr_id(), end.status(), end.qpn()));
    ended.sort_unstable();
    assert_eq!(
        ended,
        [(1, Status::REM_ACCESS_ERR, client.qp.qpn()), (2, Status::WR_FLUSH_ERR, client.qp.qpn())]
    );
    raises_nothing(&client.context).await
}
