//! Disconnecting, and destroying an id in each state.

use super::own_qps::responded;
use super::rig::*;

#[verbsim::test(needs(cm, rc))]
async fn each_side_flushes_only_by_its_own_disconnect(net: Net) -> Result<()> {
    let (client, server) = connected(&net).await?;
    client.qp.post_recv(empty_recv(1))?;
    server.qp.post_recv(empty_recv(2))?;
    client.id.disconnect()?;
    fails(&client.side.cq, 1, Status::WR_FLUSH_ERR).await?;
    server.gets(Kind::DISCONNECTED).await?;
    client.side.hears_nothing().await?;
    assert_eq!(server.qp.state()?, QpState::RTS);

    server.id.disconnect()?;
    fails(&server.side.cq, 2, Status::WR_FLUSH_ERR).await?;
    client.gets(Kind::DISCONNECTED).await?;
    client.id.disconnect()?;
    client.gets(Kind::TIMEWAIT_EXIT).await?;
    server.gets(Kind::TIMEWAIT_EXIT).await?;
    server.side.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn disconnects_that_cross_give_one_event_each(net: Net) -> Result<()> {
    let (client, server) = connected(&net).await?;
    client.id.disconnect()?;
    server.id.disconnect()?;
    for end in [&client, &server] {
        end.gets(Kind::DISCONNECTED).await?;
        let later = net.timeout(QUIET, end.side.events.next()).await?.map(|event| event.kind);
        assert!(matches!(later, None | Some(Kind::TIMEWAIT_EXIT)), "{later:?}");
    }
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn dropping_a_connected_id_disconnects_and_spares_its_qp(net: Net) -> Result<()> {
    let (End { id, qp, .. }, server) = connected(&net).await?;
    drop(id);
    server.gets(Kind::DISCONNECTED).await?;
    assert_eq!(qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn dropping_an_id_answers_a_disconnect(net: Net) -> Result<()> {
    let (client, server) = connected(&net).await?;
    client.id.disconnect()?;
    server.gets(Kind::DISCONNECTED).await?;
    drop(server);
    client.gets(Kind::DISCONNECTED).await.map(drop)
}

#[verbsim::test(needs(cm, rc))]
async fn dropping_a_request_rejects_it_read_or_not(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let first = client.dial(&listener, &plain()).await?;
    drop(server.events.next().await?.require(Kind::CONNECT_REQUEST)?);
    first.is_rejected(RejectReason::CONSUMER_DEFINED).await?;

    let second = client.dial(&listener, &plain()).await?;
    client.hears_nothing().await?;
    drop(listener);
    second.is_rejected(RejectReason::CONSUMER_DEFINED).await?;
    server.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn a_client_that_gives_up_before_the_accept_goes_unreported(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    drop(client);
    server.side.hears_nothing().await?;
    assert_eq!(errno(server.id.accept(&plain())), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_client_that_gives_up_after_the_accept_rejects(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    server.id.accept(&plain())?;
    server.side.hears_nothing().await?;
    drop(client);
    server.is_rejected(RejectReason::CONSUMER_DEFINED).await?;
    assert_eq!(server.qp.state()?, QpState::ERR);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_server_that_gives_up_after_its_accept_rejects(net: Net) -> Result<()> {
    let (client, server) = responded(&net, QpState::RTS).await?;
    drop(server);
    client.is_rejected(RejectReason::CONSUMER_DEFINED).await?;
    assert_eq!(errno(client.id.establish()), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(cm))]
async fn a_dropped_id_takes_its_events_along(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    for pause in [Duration::ZERO, QUIET] {
        let id = client.id(PortSpace::TCP)?;
        id.resolve_addr((server.ip, 7471), TIMEOUT)?;
        net.sleep(pause).await?;
        drop(id);
        client.hears_nothing().await?;
    }
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn an_id_keeps_everything_that_it_needs(net: Net) -> Result<()> {
    let (client, server) = connected(&net).await?;
    let id = client.id.clone();
    drop(client);
    server.qp.post(empty_write(1))?;
    succeeds(&server.side.cq, 1, WcOpcode::RDMA_WRITE).await?;
    server.id.disconnect()?;
    id.channel().next().await?.require(Kind::DISCONNECTED).map(drop)
}
