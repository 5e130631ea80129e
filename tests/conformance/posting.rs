//! What is checked at post, when slots come free, and the two posting styles.

use verbsim::{Opcode, SendOps, Sge};

use crate::support::*;

fn too_many(count: u32) -> Vec<Sge> {
    vec![Sge { len: 1, ..Sge::default() }; count as usize + 1]
}

fn unsignaled() -> Wr<'static> {
    Wr::write(SgList::empty(), Default::default())
}

#[verbsim::test(needs(rc))]
async fn a_send_list_stops_at_its_first_bad_request(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    let caps = client.qp.caps();
    let long = vec![0; caps.max_inline_data as usize + 1];
    for bad in [
        Wr::send(too_many(caps.max_send_sge)),
        Wr::send(Payload::Inline(&long)),
        Wr::new(Opcode(99), SgList::empty()),
    ] {
        let refused = client
            .qp
            .post_list(&[empty_write(1), empty_write(2), bad, empty_write(3)])
            .unwrap_err();
        assert_eq!(refused.index(), 2);
        assert_bad_send(refused.errno());
        client.qp.post(empty_write(4))?;
        for id in [1, 2, 4] {
            succeeds(&client.cq, id, WcOpcode::RDMA_WRITE).await?;
        }
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_receive_list_stops_at_its_first_bad_request(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    let list = [empty_recv(1), Recv::new(too_many(client.qp.caps().max_recv_sge)), empty_recv(2)];
    let refused = client.qp.post_recv_list(&list).unwrap_err();
    assert_eq!((refused.index(), refused.errno()), (1, Errno::EINVAL));
    client.qp.modify(&to(QpState::ERR))?;
    fails(&client.cq, 1, Status::WR_FLUSH_ERR).await?;
    stays_empty(&client.cq).await
}

#[verbsim::test(needs(rc))]
async fn a_receive_queue_takes_exactly_its_queried_size(net: Net) -> Result<()> {
    let (client, server) = net.pair(&rc().depth(4, 5))?;
    let size = server.qp.caps().max_recv_wr as usize;
    let refused = server.qp.post_recv_list(&vec![empty_recv(1); size + 1]).unwrap_err();
    assert!(size >= 5);
    assert_eq!((refused.index(), refused.errno()), (size, Errno::ENOMEM));
    client.qp.post(empty_send(2))?;
    succeeds(&server.cq, 1, WcOpcode::RECV).await?;
    server.qp.post_recv(empty_recv(3))?;
    assert_eq!(errno(server.qp.post_recv(empty_recv(4))), Errno::ENOMEM);
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn unsignalled_requests_hold_their_slots(net: Net) -> Result<()> {
    let (client, _server) = net.pair(&rc().depth(6, 1))?;
    client.qp.post_list(&vec![unsignaled(); client.qp.caps().max_send_wr as usize])?;
    stays_empty(&client.cq).await?;
    match client.qp.post(empty_write(1)) {
        Ok(()) if frees_slots_early(&client) => {
            succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
        }
        refused => assert_eq!(errno(refused), Errno::ENOMEM),
    }
    Ok(())
}

/// The rules promise a slot only once a completion is polled, but a device need not wait for that.
fn frees_slots_early(peer: &Peer) -> bool {
    is_rxe(&peer.context)
}

#[verbsim::test(needs(rc))]
async fn polling_a_completion_frees_its_slot_and_all_before_it(net: Net) -> Result<()> {
    let (client, _server) = net.pair(&rc().depth(6, 1))?;
    let size = client.qp.caps().max_send_wr as usize;
    let mut list = vec![unsignaled(); size];
    list[2] = empty_write(1);
    client.qp.post_list(&list)?;
    net.sleep(QUIET).await?;
    if !frees_slots_early(&client) {
        assert_eq!(errno(client.qp.post(unsignaled())), Errno::ENOMEM, "complete, but not polled");
    }

    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
    client.qp.post_list(&vec![unsignaled(); 3])?;
    if !frees_slots_early(&client) {
        assert_eq!(errno(client.qp.post(unsignaled())), Errno::ENOMEM);
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn signal_all_completes_unsignalled_requests(net: Net) -> Result<()> {
    let (client, _server) = net.pair(&rc().signal_all())?;
    client.qp.post(unsignaled().id(1))?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await.map(drop)
}

#[verbsim::test(needs(rc))]
async fn a_qp_over_the_devices_limits_is_refused(net: Net) -> Result<()> {
    let peer = net.peer(0, &rc())?;
    let (limits, base) = (peer.context.attr().limits, || rc().cq(&peer.cq));
    for config in [
        base().depth(limits.max_qp_wr + 1, 1),
        base().depth(1, limits.max_qp_wr + 1),
        base().sges(1000, 1),
        base().sges(1, 1000),
        base().inline(1 << 20),
        rc(),
        rc().cq(&net.host(1)?.create_cq(1)?),
    ] {
        assert_eq!(errno(peer.pd.create_qp(&config)), Errno::EINVAL, "{config:?}");
    }
    Ok(())
}

#[verbsim::test(needs(rc, atomics, batch))]
async fn a_batch_runs_every_operation(net: Net) -> Result<()> {
    let (client, server) =
        net.pair(&rc().send_ops(SendOps::of_transport(QpType::RC)).signal_all())?;
    let (local, remote) =
        (client.region(32, Access::LOCAL_WRITE)?, server.region(32, Access::FULL)?);
    local.write(0, &5_u64.to_ne_bytes())?;
    server.qp.post_recv_list(&[
        Recv::new(remote.slice(16..20)),
        Recv::new(remote.slice(20..24)),
        empty_recv(0),
    ])?;
    let mut batch = client.qp.batch();
    batch
        .push(Wr::write(local.slice(..8), remote.remote()))
        .push(Wr::fetch_add(local.slice(8..16), remote.remote(), 2))
        .push(Wr::compare_swap(local.slice(16..24), remote.remote(), 7, 9))
        .push(Wr::read(local.slice(24..), remote.remote()))
        .push(Wr::send(Payload::Inline(b"ab")))
        .push(Wr::send(Payload::Inline(b"cd")).with_imm(0x0102_0304))
        .push(Wr::write(Payload::Inline(b"ef"), remote.remote().offset(24)).with_imm(0x0506_0708));
    batch.commit()?;

    use WcOpcode as Op;
    for opcode in [
        Op::RDMA_WRITE,
        Op::FETCH_ADD,
        Op::COMP_SWAP,
        Op::RDMA_READ,
        Op::SEND,
        Op::SEND,
        Op::RDMA_WRITE,
    ] {
        succeeds(&client.cq, 0, opcode).await?;
    }
    for (opcode, imm) in [
        (Op::RECV, None),
        (Op::RECV, Some(0x0102_0304)),
        (Op::RECV_RDMA_WITH_IMM, Some(0x0506_0708)),
    ] {
        assert_eq!(succeeds(&server.cq, 0, opcode).await?.imm, imm);
    }
    assert_eq!([local.read_u64(8)?, local.read_u64(16)?, local.read_u64(24)?], [5, 7, 9]);
    assert_eq!(remote.to_vec(16..26)?, b"ab\0\0cd\0\0ef");
    Ok(())
}

#[verbsim::test(needs(rc, batch))]
async fn a_failed_or_dropped_batch_posts_nothing(net: Net) -> Result<()> {
    let (client, _server) = net.pair(&rc().depth(4, 1).send_ops(SendOps::RDMA_WRITE))?;
    let (caps, nowhere) = (client.qp.caps(), Default::default());
    let commit = |requests: Vec<Wr<'static>>| {
        let mut batch = client.qp.batch();
        batch.push(empty_write(1));
        requests.into_iter().for_each(|request| _ = batch.push(request));
        errno(batch.commit())
    };
    match commit(vec![Wr::write(too_many(caps.max_send_sge), nowhere)]) {
        errno if is_rxe(&client.context) => assert_eq!(errno, Errno::ENOSPC),
        errno => assert_bad_send(errno),
    }
    let full = unless_rxe(&client.context, Errno::ENOMEM, Errno::ENOSPC);
    assert_eq!(commit(vec![empty_write(1); caps.max_send_wr as usize]), full);
    // No provider fills this operation's slot unasked.
    assert_eq!(commit(vec![Wr::atomic_write([0; 8], nowhere)]), Errno::EOPNOTSUPP);
    client.qp.batch().push(empty_write(1));

    client.qp.post(empty_write(2))?;
    succeeds(&client.cq, 2, WcOpcode::RDMA_WRITE).await?;
    stays_empty(&client.cq).await
}

#[verbsim::test(needs(rc, ud, batch))]
async fn a_batch_needs_a_qp_that_was_made_for_it_and_is_up(net: Net) -> Result<()> {
    let commit = |peer: &Peer| {
        let mut batch = peer.qp.batch();
        batch.push(empty_write(1));
        errno(batch.commit())
    };
    assert_eq!(commit(&net.rc_pair()?.0), Errno::EOPNOTSUPP);
    assert_eq!(commit(&net.peer(0, &rc().send_ops(SendOps::RDMA_WRITE))?), Errno::EINVAL);
    assert_eq!(
        errno(net.peer(0, &QpConfig::new(QpType::UD).send_ops(SendOps::RDMA_READ))),
        Errno::EOPNOTSUPP
    );
    Ok(())
}

#[verbsim::test(needs(rc, batch))]
async fn a_batch_finds_a_queue_full_that_lists_have_filled(net: Net) -> Result<()> {
    let (client, server) = net.pair(&rc().depth(4, 1).send_ops(SendOps::RDMA_WRITE))?;
    let commit = || {
        let mut batch = client.qp.batch();
        batch.push(empty_write(2));
        batch.commit()
    };
    // They find no receive, so that no device can free a slot early.
    client.qp.post_list(&vec![empty_send(1); client.qp.caps().max_send_wr as usize])?;
    assert_eq!(errno(commit()), unless_rxe(&client.context, Errno::ENOMEM, Errno::ENOSPC));
    server.qp.post_recv(empty_recv(3))?;
    succeeds(&client.cq, 1, WcOpcode::SEND).await?;
    commit()
}
