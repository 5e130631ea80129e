//! The UDP port space: looking up a peer's UD QP.

use super::rig::*;

const NO_LISTENER: i32 = 1;
const REFUSED: i32 = 2;

#[verbsim::test(needs(cm, ud))]
async fn a_lookup_gives_the_qp_and_only_the_client_hears(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::UDP)?;
    let client = client.dial(&listener, &saying(b"who")).await?;
    let attr = client.qp.query()?;
    assert_eq!((attr.state, attr.qkey), (QpState::RTS, UDP_QKEY));

    let mut request = server.events.next().await?;
    assert_eq!(request.param, ConnParam::zeroed().with_private_data(&padded(b"who", 180)));
    let server = server.with_qp(request.take_request()?)?;
    server.id.accept(&saying(b"me"))?;
    let found = client.gets(Kind::ESTABLISHED).await?;
    assert_eq!(found.param.private_data, padded(b"me", 136));
    assert_eq!(found.ud.map(|ud| (ud.qpn, ud.qkey)), Some((server.qp.qpn(), UDP_QKEY)));
    client.delivers(&server, found.ud, b"hello").await?;
    drop(client);
    server.side.hears_nothing().await
}

#[verbsim::test(needs(cm, ud))]
async fn a_lookup_has_its_own_room_for_private_data(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::UDP)?;
    let id = client.routed(PortSpace::UDP, listener.local_addr()?).await?;
    assert_eq!(errno(id.connect(&saying(&[1; 181]))), Errno::EINVAL);
    id.connect(&saying(&[1; 180]))?;
    assert_eq!(errno(server.request().await?.accept(&saying(&[1; 137]))), Errno::EINVAL);
    client.gets_status(Kind::UNREACHABLE, &id, REFUSED).await.map(drop)
}

#[verbsim::test(needs(cm, ud))]
async fn a_refused_lookup_is_unreachable(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::UDP, &plain()).await?;
    server.id.reject(b"no")?;
    let refused = client.side.gets_status(Kind::UNREACHABLE, &client.id, REFUSED).await?;
    assert_eq!((&refused.param.private_data, refused.ud), (&padded(b"no", 136), None));

    let deaf = server.side.bound(PortSpace::UDP)?;
    let other = client.side.dial(&deaf, &plain()).await?;
    client.side.gets_status(Kind::UNREACHABLE, &other.id, NO_LISTENER).await.map(drop)
}

#[verbsim::test(needs(cm, ud))]
async fn a_lookup_beyond_the_backlog_is_refused(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.bound(PortSpace::UDP)?;
    listener.listen(1)?;
    let _first = client.dial(&listener, &plain()).await?;
    client.hears_nothing().await?;
    let second = client.dial(&listener, &plain()).await?;
    client.gets_status(Kind::UNREACHABLE, &second.id, REFUSED).await.map(drop)
}
