//! What a QP does in each state.

use verbsim::{Mtu, Psn};

use crate::support::*;

#[verbsim::test(needs(rc))]
async fn sends_are_refused_before_rts_and_receives_in_reset(net: Net) -> Result<()> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc())?);
    let attr = client.qp.connection_attr(&server.qp.endpoint()?)?;
    assert_eq!(errno(client.qp.post_recv(empty_recv(1))), Errno::EINVAL);
    assert_bad_send(errno(client.qp.post(empty_send(2))));
    for state in [QpState::INIT, QpState::RTR] {
        client.qp.advance_to(state, &attr)?;
        client.qp.post_recv(empty_recv(3))?;
        assert_bad_send(errno(client.qp.post(empty_send(4))));
    }
    stays_empty(&client.cq).await
}

#[verbsim::test(needs(rc))]
async fn rtr_serves_requests_and_reports_the_first(net: Net) -> Result<()> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc())?);
    server.qp.prepare()?;
    server.qp.post_recv_list(&[empty_recv(1), empty_recv(2)])?;
    server.qp.advance_to(QpState::RTR, &server.qp.connection_attr(&client.qp.endpoint()?)?)?;
    client.qp.connect(&server.qp.endpoint()?)?;
    for id in [1, 2] {
        client.qp.post(empty_send(id))?;
        succeeds(&client.cq, id, WcOpcode::SEND).await?;
        succeeds(&server.cq, id, WcOpcode::RECV).await?;
    }
    responder_reports(&server.qp, EventKind::COMM_EST).await?;
    raises_nothing(&server.context).await
}

#[verbsim::test(needs(rc))]
async fn query_gives_back_what_was_set(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc().psn(Psn::new(0x12_3456)), |attr, _| {
        (attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer) = (18, 5, 4, 9);
        (attr.max_rd_atomic, attr.max_dest_rd_atomic, attr.path_mtu) = (3, 2, Mtu::MTU_512);
        attr.access = Access::REMOTE_READ;
    })?;
    let attr = client.qp.query()?;
    assert_eq!((attr.state, attr.cur_state), (QpState::RTS, QpState::RTS));
    assert_eq!((attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer), (18, 5, 4, 9));
    assert_eq!(
        (attr.max_rd_atomic, attr.max_dest_rd_atomic),
        (4, 2),
        "depths round up to a power of two"
    );
    assert_eq!((attr.path_mtu, attr.dest_qpn), (Mtu::MTU_512, server.qp.qpn()));
    assert_eq!((attr.sq_psn.get(), attr.rq_psn.get()), (0x12_3456, 0x12_3456));
    assert_eq!(attr.access - Access::LOCAL_WRITE, Access::REMOTE_READ);
    assert_eq!((attr.port, attr.caps), (client.context.local_port()?.number, client.qp.caps()));
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn err_flushes_both_queues_in_order_and_all_that_follows(net: Net) -> Result<()> {
    let recv_cq = net.host(0)?.create_cq(8)?;
    let (client, server) = (net.peer(0, &rc().recv_cq(&recv_cq))?, net.peer(1, &rc())?);
    verbsim::Qp::connect_pair(&client.qp, &server.qp)?;
    // The server has no receive, so these stay in the queue. The second is unsignalled.
    client.qp.post_list(&[empty_send(1), Wr::send(SgList::empty()).id(2), empty_send(3)])?;
    client.qp.post_recv_list(&[empty_recv(11), empty_recv(12)])?;
    client.qp.modify(&to(QpState::ERR))?;
    client.qp.post_recv(empty_recv(13))?;
    client.qp.post(empty_send(4))?;
    for (cq, ids) in [(&client.cq, 1..=4), (&recv_cq, 11..=13)] {
        for id in ids {
            fails(cq, id, Status::WR_FLUSH_ERR).await?;
        }
        stays_empty(cq).await?;
    }
    client.qp.post_recv(empty_recv(14))?;
    if is_rxe(&client.context) {
        // `late-receive-not-flushed`
        stays_empty(&recv_cq).await?;
        client.qp.modify(&to(QpState::ERR))?;
    }
    fails(&recv_cq, 14, Status::WR_FLUSH_ERR).await?;
    assert_eq!(server.qp.state()?, QpState::RTS, "the peer is not told");
    raises_nothing(&client.context).await
}

#[verbsim::test(needs(rc))]
async fn reset_discards_requests_and_the_qp_works_again(net: Net) -> Result<()> {
    let (client, server) = net.pair(&rc().depth(2, 2))?;
    let caps = client.qp.caps();
    (0..caps.max_send_wr).try_for_each(|_| client.qp.post(empty_send(1)))?;
    (0..caps.max_recv_wr).try_for_each(|_| client.qp.post_recv(empty_recv(2)))?;
    client.qp.modify(&to(QpState::RESET))?;
    server.qp.modify(&to(QpState::RESET))?;
    stays_empty(&client.cq).await?;

    verbsim::Qp::connect_pair(&client.qp, &server.qp)?;
    client.qp.post_recv(empty_recv(3))?;
    server.qp.post(empty_send(4))?;
    succeeds(&client.cq, 3, WcOpcode::RECV).await?;
    client.qp.post(empty_write(5))?;
    succeeds(&client.cq, 5, WcOpcode::RDMA_WRITE).await?;
    stays_empty(&client.cq).await
}

#[verbsim::test(needs(rc, sqd))]
async fn sqd_holds_new_sends_and_still_receives(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    client.qp.modify(&to(QpState::SQD).with_en_sqd_async_notify(true))?;
    raises(&client.context, EventKind::SQ_DRAINED, Subject::Qp(client.qp.tag())).await?;
    client.qp.post(empty_write(1))?;
    stays_empty(&client.cq).await?;

    client.qp.post_recv(empty_recv(2))?;
    server.qp.post(empty_send(3))?;
    succeeds(&client.cq, 2, WcOpcode::RECV).await?;
    client.qp.modify(&to(QpState::RTS))?;
    if is_rxe(&client.context) {
        // `no-resume-after-sqd`
        stays_empty(&client.cq).await?;
        client.qp.post(empty_write(4))?;
    }
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await.map(drop)
}

#[verbsim::test(needs(rc, sqd))]
async fn sqd_drains_once_started_requests_finish(net: Net) -> Result<()> {
    // rxe takes a request for not started once it tries it again (`drained-too-early`), so there the
    // first wait for a receive must last.
    let wait = unless_rxe(&net.host(0)?, 12, 0);
    let (client, server) = pair_with(&net, &rc(), |_, server| server.min_rnr_timer = wait)?;
    client.qp.post(empty_send(1))?;
    stays_empty(&client.cq).await?;
    client.qp.modify(&to(QpState::SQD).with_en_sqd_async_notify(true))?;
    client.qp.post(empty_write(2))?;
    raises_nothing(&client.context).await?;
    assert!(client.qp.query()?.sq_draining);
    assert_eq!(errno(client.qp.modify(&to(QpState::RTS))), Errno::EINVAL);

    server.qp.post_recv(empty_recv(3))?;
    if !is_rxe(&client.context) {
        succeeds(&client.cq, 1, WcOpcode::SEND).await?;
    }
    raises(&client.context, EventKind::SQ_DRAINED, Subject::Qp(client.qp.tag())).await?;
    assert!(!client.qp.query()?.sq_draining);
    assert!(client.cq.try_next()?.is_none_or(|sent| is_rxe(&client.context) && sent.wr_id() == 1));
    stays_empty(&client.cq).await
}

#[verbsim::test(needs(rc, sqd))]
async fn sqd_raises_no_event_unless_asked(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    client.qp.modify(&to(QpState::SQD))?;
    if is_rxe(&client.context) {
        // `drained-unasked`
        raises(&client.context, EventKind::SQ_DRAINED, Subject::Qp(client.qp.tag())).await?;
    }
    raises_nothing(&client.context).await
}

#[verbsim::test(needs(uc, sqe))]
async fn sqe_flushes_sends_and_keeps_receiving_until_rts(net: Net) -> Result<()> {
    let (client, server) = net.uc_pair()?;
    let note = client.region(8, Access::empty())?;
    client.qp.post_recv(empty_recv(10))?;
    server.qp.post_recv(empty_recv(20))?;
    client.qp.post_list(&[Wr::send(bad_lkey(note.slice(..))).id(1), empty_send(2)])?;
    fails(&client.cq, 1, Status::LOC_PROT_ERR).await?;
    fails(&client.cq, 2, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&client.qp, QpState::SQE).await?;
    client.qp.post(empty_send(3))?;
    fails(&client.cq, 3, Status::WR_FLUSH_ERR).await?;
    stays_empty(&server.cq).await?;

    server.qp.post(Wr::send(SgList::empty()))?;
    succeeds(&client.cq, 10, WcOpcode::RECV).await?;
    client.qp.modify(&to(QpState::RTS))?;
    client.qp.post(empty_send(4))?;
    succeeds(&client.cq, 4, WcOpcode::SEND).await?;
    succeeds(&server.cq, 20, WcOpcode::RECV).await.map(drop)
}

#[verbsim::test(needs(rc))]
async fn endpoints_connect_through_their_text_form(net: Net) -> Result<()> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc())?);
    let lines = (client.qp.endpoint()?.to_string(), server.qp.endpoint()?.to_string());
    server.qp.connect(&lines.0.parse()?)?;
    client.qp.connect(&lines.1.parse()?)?;
    client.qp.post(empty_write(1))?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(
        errno(client.qp.connect(&lines.1.parse()?)),
        Errno::EINVAL,
        "it is connected already"
    );
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_qp_can_be_connected_to_itself(net: Net) -> Result<()> {
    let peer = net.peer(0, &rc())?;
    peer.qp.connect(&peer.qp.endpoint()?)?;
    let buffer = peer.region_from(b"abcd....", Access::FULL)?;
    peer.qp.post(Wr::write(buffer.slice(..4), buffer.remote().offset(4)).signaled())?;
    succeeds(&peer.cq, 0, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(buffer.to_vec(..)?, b"abcdabcd");
    Ok(())
}
