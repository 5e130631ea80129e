//! Addresses, ports and the order of calls.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::rig::*;

fn wildcard_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

fn with_option(side: &Side, option: IdOption) -> Result<Id> {
    let id = side.id(PortSpace::TCP)?;
    id.set_option(option).map(|()| id)
}

#[verbsim::test(needs(cm))]
fn an_address_picks_the_device_and_a_wildcard_does_not(net: Net) -> Result<()> {
    let (side, context) = (Side::on(&net.host(0)?)?, net.host(0)?);
    let (exact, any) = (side.bound(PortSpace::TCP)?, side.id(PortSpace::TCP)?);
    assert_eq!(any.query()?.local, None);
    any.bind((Ipv4Addr::UNSPECIFIED, 0))?;

    let (info, port) = (exact.query()?, context.local_port()?.number);
    let device = info.device.unwrap();
    assert_eq!((&*device.name, device.port), (context.name(), port));
    assert_eq!((exact.local_addr()?.ip(), info.peer), (side.ip, None));
    assert_eq!(any.query()?.device, None);
    let ports = [exact.local_addr()?.port(), any.local_addr()?.port()];
    assert!(ports[0] != ports[1] && ports.iter().all(|&port| port >= 1024), "{ports:?}");
    Ok(())
}

#[verbsim::test(needs(cm))]
fn a_port_is_taken_in_its_own_space_until_its_id_goes(net: Net) -> Result<()> {
    let side = Side::on(&net.host(0)?)?;
    let (first, second) = (side.bound(PortSpace::TCP)?, side.id(PortSpace::TCP)?);
    let address = first.local_addr()?;
    assert_eq!(errno(second.bind(address)), Errno::EADDRINUSE);
    assert_eq!(errno(second.bind((wildcard_like(side.ip), address.port()))), Errno::EADDRNOTAVAIL);
    side.id(PortSpace::UDP)?.bind(address)?;
    drop(first);
    second.bind(address)
}

#[verbsim::test(needs(cm))]
fn a_foreign_or_unscoped_address_cannot_be_bound(net: Net) -> Result<()> {
    let id = Side::on(&net.host(0)?)?.id(PortSpace::TCP)?;
    assert_eq!(errno(id.bind(([192, 0, 2, 77], 0))), Errno::EADDRNOTAVAIL);
    assert_eq!(errno(id.bind(([0xfe80, 0, 0, 0, 0, 0, 0, 1], 0))), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(cm))]
fn reuseaddr_shares_a_port_until_somebody_listens(net: Net) -> Result<()> {
    let side = Side::on(&net.host(0)?)?;
    let sharing = || with_option(&side, IdOption::ReuseAddr(true));
    let (first, second) = (sharing()?, sharing()?);
    first.bind((side.ip, 0))?;
    let address = first.local_addr()?;
    second.bind(address)?;
    assert_eq!(errno(side.id(PortSpace::TCP)?.bind(address)), Errno::EADDRINUSE);
    assert_eq!(errno(first.set_option(IdOption::ReuseAddr(false))), Errno::EINVAL);
    assert_eq!(errno(first.listen(0)), Errno::EADDRINUSE);
    drop(second);
    first.listen(0)?;
    assert_eq!(errno(sharing()?.bind(address)), Errno::EADDRINUSE);
    Ok(())
}

#[verbsim::test(needs(cm))]
fn afonly_lets_both_families_have_a_port(net: Net) -> Result<()> {
    let side = Side::on(&net.host(0)?)?;
    let v4 = side.id(PortSpace::TCP)?;
    v4.listen(0)?;
    let address = v4.local_addr()?;
    assert_eq!(address.ip(), Ipv4Addr::UNSPECIFIED);
    assert_eq!(errno(v4.set_option(IdOption::AfOnly(false))), Errno::EINVAL);

    let v6 = (Ipv6Addr::UNSPECIFIED, address.port());
    assert_eq!(errno(with_option(&side, IdOption::AfOnly(false))?.bind(v6)), Errno::EADDRNOTAVAIL);
    with_option(&side, IdOption::AfOnly(true))?.bind(v6)
}

#[verbsim::test(needs(cm, rc))]
async fn a_dual_wildcard_takes_each_address_of_the_port(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = with_option(&server, IdOption::AfOnly(false))?;
    listener.bind((Ipv6Addr::UNSPECIFIED, 0))?;
    listener.listen(0)?;
    for ip in server.cm.local_ips()? {
        let address = (ip, listener.local_addr()?.port()).into();
        let active = client.with_qp(client.routed(PortSpace::TCP, address).await?)?;
        active.id.connect(&plain())?;
        let passive = server.with_qp(server.request().await?)?;
        establish(&active, &passive, &plain()).await?;

        let (near, far) = (active.id.query()?, passive.id.query()?);
        assert_eq!((near.peer, far.local, far.peer), (Some(address), Some(address), near.local));
        active.delivers(&passive, None, b"hello").await?;
        disconnect(&active, &passive).await?;
    }
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_listener_of_the_other_family_rejects(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = with_option(&server, IdOption::AfOnly(true))?;
    let other: IpAddr = if server.ip.is_ipv4() { [0_u16; 8].into() } else { [0; 4].into() };
    listener.bind((other, 0))?;
    listener.listen(0)?;
    let address = (server.ip, listener.local_addr()?.port()).into();
    let active = client.with_qp(client.routed(PortSpace::TCP, address).await?)?;
    active.id.connect(&plain())?;
    active.is_rejected(RejectReason::CONSUMER_DEFINED).await?;
    server.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn calls_out_of_order_are_refused(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let (id, peer) = (client.id(PortSpace::TCP)?, server.listener(PortSpace::TCP)?);
    let nothing_of_a_connection = || {
        let calls = [
            id.connect(&plain()),
            id.accept(&plain()),
            id.reject(&[]),
            id.establish(),
            id.disconnect(),
        ];
        assert_eq!(calls.map(errno), [Errno::EINVAL; 5]);
    };
    nothing_of_a_connection();
    assert_eq!(errno(id.resolve_route(TIMEOUT)), Errno::EINVAL);
    assert_eq!(errno(id.create_qp(&client.pd, &rc().cq(&client.cq))), Errno::EINVAL);

    id.resolve_addr(peer.local_addr()?, TIMEOUT)?;
    client.gets(Kind::ADDR_RESOLVED, &id).await?;
    nothing_of_a_connection();
    let calls = [
        id.bind((client.ip, 0)),
        id.listen(0),
        id.resolve_addr(peer.local_addr()?, TIMEOUT),
        peer.listen(0),
    ];
    assert_eq!(calls.map(errno), [Errno::EINVAL; 4]);
    let end = client.with_qp(id)?;
    assert_eq!(errno(end.id.create_qp(&client.pd, &rc().cq(&client.cq))), Errno::EINVAL);
    assert_eq!(errno(client.id(PortSpace(0x999))), Errno::EINVAL);
    Ok(())
}
