//! From addresses to devices and paths.

use verbsim::sim::{self, DeviceConfig, PortConfig};
use verbsim::{GidType, Mtu};

use super::*;

fn port(addresses: &[&str]) -> PortConfig {
    PortConfig::new().addresses(addresses.iter().copied())
}

fn plug(host: &sim::Host, profile: Profile, port: PortConfig) -> Result<Side> {
    Side::on(&Context::open(&host.add_device(DeviceConfig::new(profile).port(port))?)?)
}

fn machine(net: &Net, profile: Profile, port: PortConfig) -> Result<Side> {
    plug(&net.fabric().unwrap().add_host("extra"), profile, port)
}

async fn link(client: &Side, server: &Side) -> Result<(End, End)> {
    let listener = server.listener(PortSpace::TCP)?;
    let client = client.dial(&listener, &plain()).await?;
    let server = server.with_qp(server.request().await?)?;
    establish(&client, &server, &plain()).await.map(|()| (client, server))
}

#[test]
fn an_address_that_nobody_has_fails_after_the_timeout_and_can_be_tried_again() -> Result<()> {
    for profile in [Profile::roce(), Profile::ib()] {
        run(profile, async |net| {
            let (client, server) = sides(net)?;
            let id = client.id(PortSpace::TCP)?;
            set_link(net, 1, false)?;
            id.resolve_addr((server.ip, 7471), Duration::from_millis(2500))?;
            let failed = takes(net, 2500, client.gets_status(Kind::ADDR_ERROR, &id, TIMED_OUT));
            says(failed.await?, &format!("has address {}", server.ip));

            id.resolve_addr((server.ip, 7471), TIMEOUT)?;
            net.sleep(Duration::from_millis(300)).await?;
            set_link(net, 1, true)?;
            takes(net, 700, client.gets(Kind::ADDR_RESOLVED, &id)).await.map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn infiniband_asks_for_the_path_and_roce_assumes_it() -> Result<()> {
    for (profile, agreed) in [(Profile::ib(), Mtu::MTU_512), (Profile::roce(), Mtu::MTU_1024)] {
        run(profile.clone(), async |net| {
            let small = machine(net, profile, PortConfig::new().mtu(Mtu::MTU_512))?;
            let (client, server) = link(&Side::on(&net.host(0)?)?, &small).await?;
            assert_eq!([client.qp.query()?.path_mtu, server.qp.query()?.path_mtu], [agreed; 2]);
            Ok(())
        })?;
    }
    run(Profile::ib(), async |net| {
        let (client, server) = sides(net)?;
        let id = client.id(PortSpace::TCP)?;
        id.resolve_addr((server.ip, 7471), TIMEOUT)?;
        client.gets(Kind::ADDR_RESOLVED, &id).await?;
        assert_eq!(errno(id.resolve_route(Duration::ZERO)), Errno::EINVAL);
        for (host, status, millis) in [(1, -Errno::EINVAL.0, 0), (0, TIMED_OUT, 2000)] {
            set_link(net, host, false)?;
            id.resolve_route(TIMEOUT)?;
            takes(net, millis, client.gets_status(Kind::ROUTE_ERROR, &id, status)).await?;
        }
        Ok(())
    })
}

#[test]
fn ipv6_connects_on_both_links() -> Result<()> {
    for profile in [Profile::roce(), Profile::ib()] {
        run(profile.clone(), async |net| {
            let client = machine(net, profile.clone(), port(&["10.5.0.1/24", "fd00::1/64"]))?;
            let server = machine(net, profile, port(&["fd00::2/64"]))?;
            let (client, server) = link(&client, &server).await?;
            assert_eq!(server.id.query()?.peer.map(|peer| peer.ip()), Some(ip("fd00::1")));
            client.delivers(&server, None, b"hello").await?;
            let v4 = client.side.bound(PortSpace::TCP)?;
            assert_eq!(errno(v4.resolve_addr((server.side.ip, 1), TIMEOUT)), Errno::EINVAL);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn another_subnet_needs_a_gateway_on_both_sides() -> Result<()> {
    run(Profile::roce(), async |net| {
        let roce = |port| machine(net, Profile::roce(), port);
        let client = roce(port(&["10.1.0.1/24"]).gateway())?;
        let (server, island) =
            (roce(port(&["10.2.0.1/24"]).gateway())?, roce(port(&["10.3.0.1/24"]))?);
        let (near, far) = link(&client, &server).await?;
        near.delivers(&far, None, b"hello").await?;
        let index = near.qp.query()?.av.grh.unwrap().sgid_index;
        assert_eq!(
            client.cm.context().query_gids(1)?[usize::from(index)].gid_type,
            GidType::ROCE_V2
        );

        let stuck = island.id(PortSpace::TCP)?.resolve_addr((server.ip, 7471), TIMEOUT);
        assert_eq!(errno(stuck), Errno::ENETUNREACH);
        let listener = island.listener(PortSpace::TCP)?;
        let end = client.dial(&listener, &plain()).await?;
        says(client.gets_status(Kind::UNREACHABLE, &end.id, TIMED_OUT).await?, "has no route");
        Ok(())
    })
}

#[test]
fn a_host_has_one_port_space_and_the_route_picks_the_device() -> Result<()> {
    run(Profile::roce(), async |net| {
        let host = net.fabric().unwrap().add_host("two");
        let wide = plug(&host, Profile::roce(), port(&["10.8.0.1/16"]))?;
        let narrow = plug(&host, Profile::ib(), port(&["10.8.3.1/24"]))?;
        let listener = wide.id(PortSpace::TCP)?;
        listener.bind(([0; 4], 7471))?;
        listener.listen(0)?;
        assert_eq!(errno(narrow.id(PortSpace::TCP)?.bind((narrow.ip, 7471))), Errno::EADDRNOTAVAIL);

        let peer = machine(net, Profile::ib(), port(&["10.8.3.2/24"]))?;
        let outgoing = wide.routed(PortSpace::TCP, (peer.ip, 1).into()).await?;
        assert_eq!(outgoing.local_addr()?.ip(), narrow.ip);

        let client = peer.with_qp(peer.routed(PortSpace::TCP, (narrow.ip, 7471).into()).await?)?;
        client.id.connect(&plain())?;
        let request = wide.request().await?;
        says(wide.with_qp(request.clone()).err().unwrap(), "the id is on sim1");
        let server = Side { events: wide.events.clone(), ..narrow }.with_qp(request)?;
        establish(&client, &server, &plain()).await?;
        client.delivers(&server, None, b"hello").await
    })
}

#[test]
fn arp_crosses_neither_links_nor_partitions() -> Result<()> {
    run(Profile::roce(), async |net| {
        let client = machine(net, Profile::ib(), port(&["10.9.0.1/24"]))?;
        for server in [
            machine(net, Profile::roce(), port(&["10.9.0.2/24"]))?,
            machine(net, Profile::ib(), port(&["10.9.0.3/24"]).pkeys([0x8001]))?,
        ] {
            let id = client.id(PortSpace::TCP)?;
            id.resolve_addr((server.ip, 7471), TIMEOUT)?;
            client.gets_status(Kind::ADDR_ERROR, &id, TIMED_OUT).await?;
        }
        Ok(())
    })
}

#[test]
fn a_host_reaches_itself_by_its_address_and_not_by_loopback() -> Result<()> {
    for (profile, is_roce) in [(Profile::roce(), true), (Profile::ib(), false)] {
        run(profile, async |net| {
            let (client, server) = (Side::on(&net.host(0)?)?, Side::on(&net.host(0)?)?);
            let (near, far) = link(&client, &server).await?;
            near.delivers(&far, None, b"hello").await?;

            let (listener, id) = (server.id(PortSpace::TCP)?, client.id(PortSpace::TCP)?);
            listener.listen(0)?;
            id.resolve_addr(([127, 0, 0, 1], listener.local_addr()?.port()), TIMEOUT)?;
            client.gets(Kind::ADDR_RESOLVED, &id).await?;
            if is_roce {
                assert_eq!(errno(id.resolve_route(TIMEOUT)), Errno::ENODEV);
                return Ok(());
            }
            id.resolve_route(TIMEOUT)?;
            client.gets(Kind::ROUTE_RESOLVED, &id).await?;
            id.connect(&plain())?;
            client
                .gets_status(Kind::REJECTED, &id, RejectReason::CONSUMER_DEFINED.0)
                .await
                .map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn a_reply_to_an_address_that_has_moved_connects_nobody() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (first, second) = sides(net)?;
        let server = machine(net, Profile::roce(), PortConfig::new())?;
        let listener = server.listener(PortSpace::TCP)?;
        let _asked = first.dial(&listener, &plain()).await?;
        let request = server.with_qp(server.request().await?)?;
        let _bystander = second.dial(&listener, &plain()).await?;

        net.device(0).unwrap().remove_address(1, &first.ip.to_string())?;
        net.device(1).unwrap().add_address(1, &format!("{}/16", first.ip))?;
        request.id.accept(&plain())?;
        second.hears_nothing().await?;
        says(&net.fabric().unwrap().drops()[0].latest, "no id expects this reply");
        Ok(())
    })
}

#[test]
fn an_id_keeps_its_gid_index_from_other_addresses() -> Result<()> {
    for way in ["bind", "resolve", "request"] {
        run(Profile::roce(), async |net| {
            let ((side, peer), device) = (sides(net)?, net.device(0).unwrap());
            let id = match way {
                "bind" => side.bound(PortSpace::TCP)?,
                "resolve" => side.routed(PortSpace::TCP, (peer.ip, 1).into()).await?,
                _ => {
                    let listener = side.listener(PortSpace::TCP)?;
                    let _client = peer.dial(&listener, &plain()).await?;
                    side.request().await?
                }
            };
            let gids = || side.cm.context().query_gids(1).unwrap().into_iter();
            let held = gids().find(|it| (it.gid.ip(), it.gid_type) == (side.ip, GidType::ROCE_V2));
            let holder = || gids().find(|it| it.index == held.unwrap().index).map(|it| it.gid.ip());

            device.remove_address(1, &side.ip.to_string())?;
            device.add_address(1, "10.0.0.50/16")?;
            assert_eq!(holder(), None, "{way}");
            drop(id);
            device.add_address(1, "10.0.0.51/16")?;
            assert_eq!(holder(), Some(ip("10.0.0.51")), "{way}");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn loopback_on_roce_gives_enodev_only_to_an_id_that_is_on_no_interface() -> Result<()> {
    run(Profile::roce(), async |net| {
        let side = Side::on(&net.host(0)?)?;
        let listener = side.id(PortSpace::TCP)?;
        listener.listen(0)?;
        let loopback = SocketAddr::from(([127, 0, 0, 1], listener.local_addr()?.port()));
        let bound = side.bound(PortSpace::TCP)?;
        side.resolve(&bound, loopback).await?;
        bound.connect(&plain())?;
        side.gets_status(Kind::UNREACHABLE, &bound, TIMED_OUT).await?;

        for local in [[0; 4], [127, 0, 0, 1]] {
            let id = side.id(PortSpace::UDP)?;
            id.bind((local, 0))?;
            id.resolve_addr(loopback, TIMEOUT)?;
            side.gets(Kind::ADDR_RESOLVED, &id).await?;
            assert_eq!(errno(id.resolve_route(TIMEOUT)), Errno::ENODEV);
            assert_eq!(
                errno(id.join_multicast([230, 0, 0, 1], JoinKind::SEND_ONLY)),
                Errno::ENODEV
            );
        }
        Ok(())
    })
}
