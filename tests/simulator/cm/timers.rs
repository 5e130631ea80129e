//! How long each step waits.

use super::*;

#[test]
fn a_dead_peer_is_unreachable_after_sixteen_attempts() -> Result<()> {
    for (profile, space, interval) in [
        (Profile::roce(), PortSpace::TCP, 4608),
        (Profile::ib(), PortSpace::TCP, 6144),
        (Profile::roce(), PortSpace::UDP, 4096),
    ] {
        run(profile, async |net| {
            let (client, server) = sides(net)?;
            let id = client.routed(space, (server.ip, 7471).into()).await?;
            set_link(net, 1, false)?;
            id.connect(&plain())?;
            let gives_up = client.gets_status(Kind::UNREACHABLE, &id, TIMED_OUT);
            assert_eq!(
                takes(net, 16 * interval, gives_up).await?.to_string(),
                "UNREACHABLE (ETIMEDOUT): no answer to the request in 16 attempts; one was dropped \
                 because port 1 is down"
            );
            assert_eq!(net.fabric().unwrap().drops()[0].count, 16);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_slow_program_is_given_seventeen_minutes() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
        net.sleep(Duration::from_secs(600)).await?;
        establish(&client, &server, &plain()).await?;

        let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
        let gives_up = client.side.gets_status(Kind::UNREACHABLE, &client.id, TIMED_OUT);
        says(takes(net, 4608 + 15 * (65_536 + 512), gives_up).await?, "its program never answered");
        server.side.hears_nothing().await
    })
}

#[test]
fn a_slow_client_is_given_time_too() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
        server.id.accept(&plain())?;
        net.sleep(Duration::from_secs(600)).await?;
        client.gets(Kind::ESTABLISHED).await?;
        server.gets(Kind::ESTABLISHED).await.map(drop)
    })
}

#[test]
fn a_lost_confirmation_is_sent_again_and_data_does_not_wait_for_it() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
        server.id.accept(&plain())?;
        net.sleep(Duration::from_micros(50)).await?;
        set_link(net, 1, false)?;
        // An address vector cannot be resolved while the peer is down, so this goes by hand.
        client.id.release_qp()?;
        client.gets(Kind::CONNECT_RESPONSE).await?;
        client.id.establish()?;
        net.sleep(Duration::from_micros(50)).await?;
        set_link(net, 1, true)?;
        for state in [QpState::RTR, QpState::RTS] {
            client.qp.modify(&client.id.init_qp_attr(state)?)?;
        }
        client.delivers(&server, None, b"early").await?;
        takes(net, 4096, server.gets(Kind::ESTABLISHED)).await.map(drop)
    })
}

#[test]
fn data_can_overtake_the_confirmation() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
        server.qp.post_recv(empty_recv(1))?;
        server.id.accept(&plain())?;
        client.gets(Kind::ESTABLISHED).await?;
        client.qp.post(empty_send(1))?;
        succeeds(&server.side.cq, 1, WcOpcode::RECV).await?;
        assert!(server.side.events.try_next()?.is_none());
        server.gets(Kind::ESTABLISHED).await.map(drop)
    })
}

#[test]
fn a_disconnect_that_nobody_answers_times_out_and_lingers() -> Result<()> {
    for (profile, timeout, interval, linger) in
        [(Profile::roce(), 18, 4608, 1024), (Profile::ib(), 19, 6144, 2048)]
    {
        run(profile, async |net| {
            let (client, server) = connected(net).await?;
            assert_eq!([client.qp.query()?.timeout, server.qp.query()?.timeout], [timeout; 2]);
            client.id.disconnect()?;
            let gives_up = client.side.gets_status(Kind::DISCONNECTED, &client.id, TIMED_OUT);
            takes(net, 16 * interval, gives_up).await?;
            takes(net, linger, client.gets(Kind::TIMEWAIT_EXIT)).await?;
            server.gets(Kind::DISCONNECTED).await?;
            server.side.hears_nothing().await
        })?;
    }
    Ok(())
}

#[test]
fn a_request_beyond_the_backlog_comes_again() -> Result<()> {
    run(Profile::roce(), async |net| {
        let (client, server) = sides(net)?;
        let listener = server.bound(PortSpace::TCP)?;
        listener.listen(1)?;
        let _ends =
            [client.dial(&listener, &plain()).await?, client.dial(&listener, &plain()).await?];
        net.sleep(Duration::from_micros(50)).await?;
        let _first = server.request().await?;
        takes(net, 4608, server.request()).await?;
        says(&net.fabric().unwrap().drops()[0].latest, "backlog of 1 is full");
        Ok(())
    })
}
