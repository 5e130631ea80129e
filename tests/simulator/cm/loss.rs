//! Lost messages, and calls that cross them.

use std::collections::BTreeSet;

use verbsim::Qpn;

use super::*;

/// Connects, sends and disconnects, and gives the time that it took.
fn lossy_run(seed: u64, profile: Profile) -> Result<Duration> {
    let net = patient(seed, 0.15, profile)?;
    net.block_on(async {
        let (client, server) = sides(&net)?;
        let listener = server.listener(PortSpace::TCP)?;
        let client = client.dial(&listener, &saying(b"once")).await?;
        let server = server.with_qp(server.request().await?)?;
        establish(&client, &server, &plain()).await?;
        client.delivers(&server, None, b"hello").await?;
        client.id.disconnect()?;
        server.gets(Kind::DISCONNECTED).await?;
        server.id.disconnect()?;
        let ended = client.side.events.next().await?;
        assert!(
            ended.kind == Kind::DISCONNECTED && [0, TIMED_OUT].contains(&ended.status),
            "{ended}"
        );
        for end in [&client, &server] {
            end.gets(Kind::TIMEWAIT_EXIT).await?;
        }
        let took = net.now();
        net.sleep(Duration::from_secs(300)).await?;
        client.side.hears_nothing().await?;
        server.side.hears_nothing().await.map(|()| took)
    })
}

#[test]
fn under_loss_each_event_still_comes_once() -> Result<()> {
    let mut delayed = 0;
    for seed in 0..300 {
        let profile = if seed % 2 == 0 { Profile::roce() } else { Profile::ib() };
        let took = lossy_run(seed, profile.clone())?;
        assert_eq!(lossy_run(seed, profile)?, took, "seed {seed} does not replay");
        delayed += usize::from(took > Duration::from_secs(4));
    }
    assert!(delayed > 100, "{delayed}");
    Ok(())
}

#[test]
fn a_lost_refusal_or_lookup_reply_brings_the_request_again() -> Result<()> {
    for (space, interval) in [(PortSpace::TCP, 4608), (PortSpace::UDP, 4096)] {
        run(Profile::roce(), async |net| {
            let (client, server) = sides(net)?;
            let listener = server.listener(space)?;
            let _client = client.dial(&listener, &plain()).await?;
            let request = server.request().await?;
            set_link(net, 1, false)?;
            request.reject(&[])?;
            set_link(net, 1, true)?;
            let _again = takes(net, interval, server.request()).await?;
            net.sleep(Duration::from_secs(20)).await?;
            server.hears_nothing().await
        })?;
    }
    Ok(())
}

#[test]
fn a_lost_disconnect_reply_is_repeated_only_once_the_id_is_gone() -> Result<()> {
    for (is_dropped, status, attempts) in [(true, 0, 1), (false, TIMED_OUT, 16)] {
        run(Profile::roce(), async |net| {
            let (client, server) = connected(net).await?;
            client.id.disconnect()?;
            server.gets(Kind::DISCONNECTED).await?;
            set_link(net, 1, false)?;
            server.id.disconnect()?;
            set_link(net, 1, true)?;
            let _kept = (!is_dropped).then_some(server);
            let ends = client.side.gets_status(Kind::DISCONNECTED, &client.id, status);
            takes(net, attempts * 4608, ends).await.map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn a_client_that_gives_up_while_the_reply_travels_rejects_with_timeout() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
        server.id.accept(&plain())?;
        drop(client);
        server.is_rejected(RejectReason::TIMEOUT).await.map(drop)
    })
}

/// One call, legal or not, on one of `ids`.
fn call_at_random(net: &Net, side: &Side, ids: &mut Vec<Id>, peer: SocketAddr) -> Result<()> {
    let choose = |bound: usize| net.fabric().unwrap().choose(bound);
    let (index, group) = (choose(ids.len()), [230, 0, 0, 1]);
    let Some(id) = ids.get(index).cloned() else { return Ok(()) };
    match choose(10) {
        0 => drop(ids.swap_remove(index)),
        1 => id.connect(&plain().with_qpn(Qpn(choose(3) as u32)))?,
        2 => id.accept(&plain().with_qpn(Qpn(choose(3) as u32)))?,
        3 => id.reject(&[])?,
        4 => id.establish()?,
        5 => id.disconnect()?,
        6 => id.migrate(&side.events)?,
        7 => id.notify(EventKind::COMM_EST)?,
        8 => id
            .join_multicast(group, JoinKind::FULL_MEMBER)
            .or_else(|_| id.leave_multicast(group))?,
        _ => id.resolve_addr(peer, TIMEOUT)?,
    }
    Ok(())
}

#[test]
fn calls_in_any_order_leave_no_id_port_or_timer_behind() -> Result<()> {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        let net = patient(seed, 0.1, if seed % 2 == 0 { Profile::roce() } else { Profile::ib() })?;
        let space = if seed % 4 == 3 { PortSpace::UDP } else { PortSpace::TCP };
        let (client, server) = sides(&net)?;
        let (listener, mut ids) = (server.listener(space)?, [Vec::new(), Vec::new()]);
        let address = listener.local_addr()?;
        for step in 0..400 {
            let (side, ids) = ([&client, &server][step % 2], &mut ids[step % 2]);
            if step % 20 == 0 {
                ids.push(client.id(space)?);
                ids[ids.len() - 1].resolve_addr(address, TIMEOUT)?;
            }
            _ = call_at_random(&net, side, ids, address);
            let pause = if step % 50 == 49 { TIMEOUT * 3 } else { Duration::from_micros(15) };
            if let Some(mut event) = side.events.wait_timeout(pause)? {
                let id = ids.iter().find(|id| id.handle() == event.id);
                _ = id.map(|id| id.resolve_route(TIMEOUT).or_else(|_| id.connect(&plain())));
                ids.extend(event.take_request());
                seen.insert(event.kind);
            }
        }
        drop((listener, ids));
        let dropped_at = net.now();
        let error = server.events.wait().unwrap_err();
        assert!(error.errno() == Errno::EDEADLK && net.now() < dropped_at + QUIET, "{error}");
        assert!(!error.to_string().contains(&format!("{space} id")), "{error}");
        server.id(space)?.bind(address)?;
    }
    let deep = [Kind::ESTABLISHED, Kind::REJECTED, Kind::DISCONNECTED, Kind::MULTICAST_JOIN];
    assert!(deep.iter().all(|kind| seen.contains(kind)), "{seen:?}");
    Ok(())
}
