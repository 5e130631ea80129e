//! Waiting for events, migrating, and synchronous ids.

use std::collections::HashMap;

use verbsim::cm::IdHandle;

use super::rig::*;

#[verbsim::test(needs(cm))]
fn events_can_be_polled_for_and_blocked_on(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    assert!(client.events.try_next()?.is_none() && client.events.wait_timeout(QUIET)?.is_none());
    let id = client.id(PortSpace::TCP)?;
    id.resolve_addr((server.ip, 7471), TIMEOUT)?;
    let polled = std::iter::repeat_with(|| client.events.try_next()).find_map(Result::transpose);
    assert_eq!(polled.unwrap()?.kind, Kind::ADDR_RESOLVED);
    id.resolve_route(TIMEOUT)?;
    assert_eq!(client.events.wait()?.kind, Kind::ROUTE_RESOLVED);
    Ok(())
}

#[verbsim::test(needs(cm))]
async fn an_id_migrates_with_its_unread_events(net: Net) -> Result<()> {
    let (old, server) = sides(&net)?;
    let new = Side { events: old.cm.create_channel()?, ..old.clone() };
    let (moves, stays) = (old.id(PortSpace::TCP)?, old.id(PortSpace::TCP)?);
    moves.resolve_addr((server.ip, 7471), TIMEOUT)?;
    stays.resolve_addr((server.ip, 7471), TIMEOUT)?;
    net.sleep(QUIET).await?;
    assert_eq!(errno(moves.migrate(&server.events)), Errno::EINVAL);
    moves.migrate(&new.events)?;
    old.gets(Kind::ADDR_RESOLVED, &stays).await?;
    new.gets(Kind::ADDR_RESOLVED, &moves).await?;
    moves.resolve_route(TIMEOUT)?;
    new.gets(Kind::ROUTE_RESOLVED, &moves).await?;
    old.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn a_request_can_get_a_channel_of_its_own(net: Net) -> Result<()> {
    let (client, mut server) = requested(&net, PortSpace::TCP, &plain()).await?;
    let old = server.side.clone();
    server.side.events = old.cm.create_channel()?;
    server.id.migrate(&server.side.events)?;
    establish(&client, &server, &plain()).await?;
    old.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn a_synchronous_connect_is_refused_with_an_errno(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let (id, deaf) = (client.cm.create_sync_id(PortSpace::TCP)?, server.bound(PortSpace::TCP)?);
    id.resolve(deaf.local_addr()?, TIMEOUT).await?;
    let qp = id.create_qp(&client.pd, &rc().cq(&client.cq))?;
    assert_eq!(errno(id.connect(&plain()).await), Errno::ECONNREFUSED);
    assert_eq!(qp.state()?, QpState::ERR);
    Ok(())
}

#[verbsim::test(needs(cm))]
async fn an_id_can_turn_synchronous_and_back(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let id = client.id(PortSpace::TCP)?.into_sync()?;
    net.host(0)?.block_on(id.resolve_addr((server.ip, 7471), TIMEOUT))??;
    let id = id.into_async(&client.events)?;
    id.resolve_route(TIMEOUT)?;
    client.gets(Kind::ROUTE_RESOLVED, &id).await.map(drop)
}

#[verbsim::test(needs(cm, ud))]
async fn a_synchronous_accept_of_a_lookup_does_not_wait(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::UDP)?.into_sync()?;
    let client = client.dial(&listener, &saying(b"who")).await?;
    let (request, said) = listener.get_request().await?;
    assert_eq!(said.private_data, padded(b"who", 180));
    request.accept(&plain().with_qpn(verbsim::Qpn(0x77))).await?;
    assert_eq!(client.gets(Kind::ESTABLISHED).await?.ud.map(|ud| ud.qpn.0), Some(0x77));
    Ok(())
}

#[verbsim::test(needs(cm))]
#[allow(unsafe_code)]
fn the_raw_manager_refuses_stale_handles_and_cleans_up_when_dropped(net: Net) -> Result<()> {
    let (context, side) = (net.host(0)?, Side::on(&net.host(0)?)?);
    // SAFETY: it is declared after the context, and so dropped before it.
    let manager = unsafe { context.verbs().connection_manager() }?;
    let channel = manager.create_channel()?;
    let stale = manager.create_id(channel, PortSpace::TCP)?;
    assert_eq!(errno(manager.destroy_channel(channel)), Errno::EBUSY);
    manager.destroy_id(stale)?;
    let id = manager.create_id(channel, PortSpace::TCP)?;
    assert_eq!(errno(manager.listen(stale, 0)), Errno::EINVAL);

    manager.bind_addr(id, (side.ip, 0).into())?;
    let (address, next) = (manager.query_id(id)?.local.unwrap(), side.id(PortSpace::TCP)?);
    assert_eq!(errno(next.bind(address)), Errno::EADDRINUSE);
    drop(manager);
    next.bind(address)
}

#[verbsim::test(needs(cm))]
async fn an_event_leads_to_its_id(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let mut ids = HashMap::<IdHandle, Id>::new();
    for port in [7471, 7472] {
        let id = client.id(PortSpace::TCP)?;
        id.resolve_addr((server.ip, port), TIMEOUT)?;
        ids.insert(id.handle(), id);
    }
    while !ids.is_empty() {
        let event = client.events.next().await?.require(Kind::ADDR_RESOLVED)?;
        assert!(ids.remove(&event.id).unwrap().query()?.device.is_some());
    }
    Ok(())
}
