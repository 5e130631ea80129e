//! QPs that the program moves itself.

use verbsim::{EventKind, Qpn};

use super::rig::*;

fn own_qp(side: &Side, id: Id) -> Result<End> {
    Ok(End { qp: side.pd.create_qp(&rc().cq(&side.cq))?, side: side.clone(), id })
}

fn step(end: &End, states: &[QpState]) -> Result<()> {
    states.iter().try_for_each(|&state| end.qp.modify(&end.id.init_qp_attr(state)?))
}

/// The client has its response and is in RTS. The server has accepted, in `server_state`.
pub async fn responded(net: &Net, server_state: QpState) -> Result<(End, End)> {
    let (client, server) = sides(net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let client = own_qp(&client, client.routed(PortSpace::TCP, listener.local_addr()?).await?)?;
    client.id.connect(&plain().with_qpn(client.qp.qpn()))?;
    let server = own_qp(&server, server.request().await?)?;
    let way_up = [QpState::INIT, QpState::RTR, QpState::RTS];
    step(&server, &way_up[..server_state.0 as usize])?;
    server.id.accept(&plain().with_qpn(server.qp.qpn()))?;
    assert_eq!(client.gets(Kind::CONNECT_RESPONSE).await?.param.qpn, server.qp.qpn());
    step(&client, &way_up).map(|()| (client, server))
}

#[verbsim::test(needs(cm, rc))]
async fn only_the_passive_side_hears_of_an_establish(net: Net) -> Result<()> {
    let (client, server) = responded(&net, QpState::RTS).await?;
    server.side.hears_nothing().await?;
    client.id.establish()?;
    server.gets(Kind::ESTABLISHED).await?;
    client.side.hears_nothing().await?;
    disconnect(&client, &server).await?;
    assert_eq!([client.qp.state()?, server.qp.state()?], [QpState::RTS; 2]);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn data_can_establish_a_connection_through_notify(net: Net) -> Result<()> {
    let (client, server) = responded(&net, QpState::RTR).await?;
    client.delivers(&server, None, b"early").await?;
    assert_eq!(errno(server.id.notify(EventKind::SQ_DRAINED)), Errno::EINVAL);
    assert_eq!(errno(client.id.notify(EventKind::COMM_EST)), Errno::EINVAL);
    server.id.notify(EventKind::COMM_EST)?;
    server.gets(Kind::ESTABLISHED).await?;
    assert_eq!(errno(server.id.notify(EventKind::COMM_EST)), Errno::EISCONN);
    client.id.establish()?;
    server.side.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn a_response_can_be_rejected(net: Net) -> Result<()> {
    let (client, server) = responded(&net, QpState::RTS).await?;
    client.id.reject(b"too few")?;
    let rejected = server.is_rejected(RejectReason::CONSUMER_DEFINED).await?;
    assert_eq!(rejected.param.private_data, padded(b"too few", 148));
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn attributes_come_as_the_id_learns_them(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let id = client.routed(PortSpace::TCP, listener.local_addr()?).await?;
    assert_eq!(id.init_qp_attr(QpState::INIT)?.access, Access::empty());
    id.connect(&plain().with_qpn(Qpn(0xfe_dcba)))?;
    assert!(id.init_qp_attr(QpState::INIT)?.access.contains(Access::REMOTE_WRITE));
    assert_eq!(errno(id.init_qp_attr(QpState::RTR)), Errno::EINVAL);
    let request = server.request().await?;
    assert_eq!(request.init_qp_attr(QpState::RTR)?.dest_qpn, Qpn(0xfe_dcba));
    assert_eq!(errno(request.init_qp_attr(QpState::ERR)), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn an_id_with_a_qp_cannot_establish_until_it_lets_go(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    server.id.accept(&plain())?;
    assert_eq!(errno(client.id.establish()), Errno::EINVAL);
    client.id.release_qp()?;
    client.gets(Kind::CONNECT_RESPONSE).await?;
    assert_eq!(client.qp.state()?, QpState::INIT);
    client.id.establish()?;
    server.gets(Kind::ESTABLISHED).await.map(drop)
}

#[verbsim::test(needs(cm, rc))]
async fn a_qp_in_a_second_request_ends_its_first_connection(net: Net) -> Result<()> {
    let (client, server) = connected(&net).await?;
    let (other, listener) = (Side::on(&net.host(0)?)?, server.side.listener(PortSpace::TCP)?);
    let again = other.routed(PortSpace::TCP, listener.local_addr()?).await?;
    again.connect(&plain().with_qpn(client.qp.qpn()))?;
    other.gets_status(Kind::REJECTED, &again, RejectReason::STALE_CONN.0).await?;
    client.gets(Kind::DISCONNECTED).await.map(drop)
}
