//! The reliable transport when the peer is slow, silent or out of step.

use crate::support::*;

/// The client gives up, and the server has noticed nothing.
async fn gives_up(client: &Peer, status: Status) -> Result<()> {
    client.qp.post_list(&[Wr::send(SgList::empty()).id(1), empty_send(2)])?;
    fails(&client.cq, 1, status).await?;
    fails(&client.cq, 2, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&client.qp, QpState::ERR).await
}

#[verbsim::test(needs(rc))]
async fn no_receive_uses_up_the_rnr_retries(net: Net) -> Result<()> {
    for rnr_retry in [0, 3] {
        let (client, server) = pair_with(&net, &rc(), |client, server| {
            (client.rnr_retry, server.min_rnr_timer) = (rnr_retry, 1)
        })?;
        gives_up(&client, Status::RNR_RETRY_EXC_ERR).await?;
        assert_eq!(server.qp.state()?, QpState::RTS);
        raises_nothing(&server.context).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn seven_rnr_retries_wait_for_a_late_receive(net: Net) -> Result<()> {
    // No transport retry is spent on it either, but for rxe's one (`rnr-takes-a-retry`).
    let retries = unless_rxe(&net.host(0)?, 0, 1);
    let (client, server) = pair_with(&net, &rc(), |client, server| {
        (client.retry_cnt, server.min_rnr_timer) = (retries, 8)
    })?;
    let inbox = server.region(8, Access::FULL)?;
    client.qp.post_list(&[
        Wr::send(Payload::Inline(b"late")).id(1).signaled(),
        Wr::write(Payload::Inline(b"next"), inbox.remote().offset(4)).id(2).signaled(),
    ])?;
    stays_empty(&client.cq).await?;
    assert_eq!(inbox.to_vec(..)?, [0; 8], "the write must not pass the send");

    server.qp.post_recv_list(&[Recv::new(inbox.slice(..4)).id(3), empty_recv(4)])?;
    succeeds(&client.cq, 1, WcOpcode::SEND).await?;
    succeeds(&client.cq, 2, WcOpcode::RDMA_WRITE).await?;
    succeeds(&server.cq, 3, WcOpcode::RECV).await?;
    assert_eq!(inbox.to_vec(..)?, b"latenext");
    stays_empty(&server.cq).await
}

#[verbsim::test(needs(rc))]
async fn requests_behind_one_that_finds_no_receive_take_no_retry(net: Net) -> Result<()> {
    let (client, _server) = pair_with(&net, &rc(), |client, _| client.retry_cnt = 0)?;
    client.qp.post_list(&[empty_send(1), empty_write(2)])?;
    match is_rxe(&client.context) {
        // `rnr-takes-a-retry`
        true => fails(&client.cq, 1, Status::RETRY_EXC_ERR).await,
        false => stays_empty(&client.cq).await,
    }
}

#[verbsim::test(needs(rc), seeds = 1)]
async fn seven_transport_retries_are_seven(net: Net) -> Result<()> {
    let (client, server) =
        pair_with(&net, &rc(), |client, _| (client.timeout, client.retry_cnt) = (8, 7))?;
    drop(server);
    if !is_rxe(&client.context) {
        return gives_up(&client, Status::RETRY_EXC_ERR).await;
    }
    // `retry-7-endless`
    client.qp.post(empty_send(1))?;
    net.sleep(20 * QUIET).await?;
    stays_empty(&client.cq).await
}

#[verbsim::test(needs(rc))]
async fn a_long_write_with_immediate_waits_for_a_receive_at_its_end(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (outbox, inbox) = (
        client.region_from(&pattern(10_000, 1), Access::empty())?,
        server.region(10_000, Access::FULL)?,
    );
    client.qp.post(Wr::write(outbox.slice(..), inbox.remote()).with_imm(5).signaled())?;
    stays_empty(&client.cq).await?;
    server.qp.post_recv(empty_recv(1))?;
    assert_eq!(succeeds(&server.cq, 1, WcOpcode::RECV_RDMA_WITH_IMM).await?.byte_len, 10_000);
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(inbox.to_vec(..)?, pattern(10_000, 1));
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_peer_in_reset_init_or_err_is_silent(net: Net) -> Result<()> {
    for state in [QpState::RESET, QpState::INIT, QpState::ERR] {
        let (client, server) = pair_with(&net, &rc(), |client, _| be_impatient(client))?;
        server.qp.modify(&to(if state == QpState::ERR { state } else { QpState::RESET }))?;
        if state == QpState::INIT {
            server.qp.prepare()?;
            server.qp.post_recv(empty_recv(9))?;
        }
        gives_up(&client, Status::RETRY_EXC_ERR).await?;
        assert_eq!(server.qp.state()?, state);
        assert!(server.cq.try_next()?.is_none());
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_destroyed_peer_is_silent(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc(), |client, _| be_impatient(client))?;
    drop(server);
    gives_up(&client, Status::RETRY_EXC_ERR).await
}

#[verbsim::test(needs(rc, uc))]
async fn a_peer_of_another_transport_is_silent(net: Net) -> Result<()> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &QpConfig::new(QpType::UC))?);
    let mut attr = client.qp.connection_attr(&server.qp.endpoint()?)?;
    be_impatient(&mut attr);
    client.qp.advance_to(QpState::RTS, &attr)?;
    server.qp.connect(&client.qp.endpoint()?)?;
    server.qp.post_recv(empty_recv(9))?;
    gives_up(&client, Status::RETRY_EXC_ERR).await?;
    stays_empty(&server.cq).await
}

#[verbsim::test(needs(rc))]
async fn a_psn_ahead_of_the_expected_one_is_never_accepted(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc(), |client, _| {
        be_impatient(client);
        client.sq_psn = client.sq_psn.plus(100);
    })?;
    server.qp.post_recv(empty_recv(9))?;
    gives_up(&client, Status::RETRY_EXC_ERR).await?;
    assert_eq!(server.qp.state()?, QpState::RTS);
    stays_empty(&server.cq).await
}

#[verbsim::test(needs(rc))]
async fn a_psn_just_behind_is_acknowledged_and_not_delivered(net: Net) -> Result<()> {
    // Before its first message, rxe takes the expected PSN for 0 (`duplicate-ack-psn`).
    let (client, server) = pair_with(&net, &rc(), |client, server| {
        server.rq_psn = verbsim::Psn::new(0);
        client.sq_psn = server.rq_psn.previous();
    })?;
    server.qp.post_recv(empty_recv(9))?;
    for imm in [1, 2] {
        client.qp.post(empty_send(1).with_imm(imm))?;
        succeeds(&client.cq, 1, WcOpcode::SEND).await?;
    }
    assert_eq!(succeeds(&server.cq, 9, WcOpcode::RECV).await?.imm, Some(2));
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_retry_reaches_a_peer_that_connects_late(net: Net) -> Result<()> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc())?);
    // Eight attempts of 268 ms leave a slow machine time to connect.
    client.qp.advance_to(
        QpState::RTS,
        &client.qp.connection_attr(&server.qp.endpoint()?)?.with_timeout(16),
    )?;
    client.qp.post(empty_write(1))?;
    stays_empty(&client.cq).await?;
    server.qp.connect(&client.qp.endpoint()?)?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await.map(drop)
}

#[verbsim::test(needs(rc))]
async fn timeout_zero_never_gives_up(net: Net) -> Result<()> {
    let (client, server) =
        pair_with(&net, &rc(), |client, _| (client.timeout, client.retry_cnt) = (0, 0))?;
    drop(server);
    client.qp.post(empty_write(1))?;
    stays_empty(&client.cq).await
}
