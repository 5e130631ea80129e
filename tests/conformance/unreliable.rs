//! UC errors: the sender never learns of the receiver's.

use verbsim::Opcode;

use crate::support::*;

/// `lost` succeeds for the client and leaves no trace, and the connection goes on.
async fn is_dropped(client: &Peer, server: &Peer, lost: Wr<'_>) -> Result<()> {
    client.qp.post(lost.id(1).signaled())?;
    assert_eq!(client.cq.next().await?.status(), Status::SUCCESS);
    stays_empty(&server.cq).await?;

    server.qp.post_recv(empty_recv(9))?;
    client.qp.post(Wr::send(SgList::empty()).with_imm(2))?;
    assert_eq!(server.cq.next().await?.success()?.imm, Some(2));
    assert_eq!((client.qp.state()?, server.qp.state()?), (QpState::RTS, QpState::RTS));
    raises_nothing(&server.context).await
}

#[verbsim::test(needs(uc))]
async fn a_message_with_no_receive_is_dropped(net: Net) -> Result<()> {
    let (client, server) = net.uc_pair()?;
    let outbox = client.region(10_000, Access::empty())?;
    is_dropped(&client, &server, Wr::send(outbox.slice(..))).await?;
    is_dropped(&client, &server, empty_write(0).with_imm(1)).await
}

#[verbsim::test(needs(uc))]
async fn a_write_that_key_or_qp_forbids_is_dropped(net: Net) -> Result<()> {
    for qp_forbids in [false, true] {
        let (client, server) = pair_with(&net, &QpConfig::new(QpType::UC), |_, server| {
            server.access.set(Access::REMOTE_WRITE, !qp_forbids);
        })?;
        let (outbox, inbox) = (
            client.region_from(&[7; 10_000], Access::empty())?,
            server.region(10_000, Access::FULL)?,
        );
        let target = if qp_forbids { inbox.remote() } else { bad_rkey(inbox.remote()) };
        is_dropped(&client, &server, Wr::write(outbox.slice(..), target)).await?;
        assert_eq!(inbox.to_vec(..)?, [0; 10_000]);
    }
    Ok(())
}

#[verbsim::test(needs(uc))]
async fn a_send_that_does_not_fit_leaves_the_qp_up(net: Net) -> Result<()> {
    let (client, server) = net.uc_pair()?;
    let (outbox, inbox) = (
        client.region_from(&[7; 10_000], Access::empty())?,
        server.region(10_000, Access::LOCAL_WRITE)?,
    );
    server.qp.post_recv(Recv::new(inbox.slice(..9999)))?;
    if is_rxe(&server.context) {
        // `short-receive-as-bad-key`
        client.qp.post(Wr::send(outbox.slice(..)))?;
        fails(&server.cq, 0, Status::LOC_QP_OP_ERR).await?;
        ends_up_in(&server.qp, QpState::ERR).await?;
    } else {
        is_dropped(&client, &server, Wr::send(outbox.slice(..))).await?;
    }
    assert_eq!(inbox.to_vec(9999..)?, [0]);
    Ok(())
}

#[verbsim::test(needs(uc))]
async fn any_psn_starts_a_message(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &QpConfig::new(QpType::UC), |client, _| {
        client.sq_psn = client.sq_psn.plus(999)
    })?;
    server.qp.post_recv(empty_recv(1))?;
    client.qp.post(empty_send(2))?;
    succeeds(&server.cq, 1, WcOpcode::RECV).await.map(drop)
}

#[verbsim::test(needs(uc))]
async fn a_send_to_nobody_succeeds(net: Net) -> Result<()> {
    let (client, server) = net.uc_pair()?;
    drop(server);
    client.qp.post(empty_send(1))?;
    succeeds(&client.cq, 1, WcOpcode::SEND).await.map(drop)
}

#[verbsim::test(needs(uc))]
async fn a_bad_lkey_on_a_receive_fails_only_the_receiver(net: Net) -> Result<()> {
    let (client, server) = net.uc_pair()?;
    let inbox = server.region(8, Access::LOCAL_WRITE)?;
    server.qp.post_recv_list(&[Recv::new(bad_lkey(inbox.slice(..))).id(8), empty_recv(9)])?;
    client.qp.post(Wr::send(Payload::Inline(b"x")).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::SEND).await?;
    fails(&server.cq, 8, bad_receive_key(&server.context)).await?;
    fails(&server.cq, 9, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&server.qp, QpState::ERR).await?;
    assert_eq!(client.qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(uc))]
async fn reads_and_atomics_post_and_then_fail(net: Net) -> Result<()> {
    for opcode in [Opcode::RDMA_READ, Opcode::ATOMIC_FETCH_AND_ADD, Opcode::ATOMIC_CMP_AND_SWP] {
        let (client, server) = net.uc_pair()?;
        let (copy, source) =
            (client.region(8, Access::LOCAL_WRITE)?, server.region(8, Access::FULL)?);
        let mut request = Wr::new(opcode, copy.slice(..));
        request.remote = source.remote();
        client.qp.post(request)?;
        fails(&client.cq, 0, local_error(&client.context, Status::LOC_QP_OP_ERR)).await?;
        ends_up_in(&client.qp, after_send_error(&client.context)).await?;
        assert_eq!(server.qp.state()?, QpState::RTS);
    }
    Ok(())
}
