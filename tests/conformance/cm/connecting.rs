//! The handshake, and what it carries.

use super::rig::*;

#[verbsim::test(needs(cm, rc))]
async fn each_qp_moves_when_its_program_acts(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    assert_eq!([client.qp.state()?, server.qp.state()?], [QpState::INIT; 2]);
    server.id.accept(&plain())?;
    server.side.hears_nothing().await?;
    assert_eq!([client.qp.state()?, server.qp.state()?], [QpState::INIT, QpState::RTS]);
    client.gets(Kind::ESTABLISHED).await?;
    assert_eq!(client.qp.state()?, QpState::RTS);
    server.gets(Kind::ESTABLISHED).await?;

    let (near, far) = (client.qp.query()?, server.qp.query()?);
    assert_eq!((near.dest_qpn, far.dest_qpn), (server.qp.qpn(), client.qp.qpn()));
    assert_eq!((near.sq_psn, near.rq_psn), (far.rq_psn, far.sq_psn));
    assert_eq!([near.min_rnr_timer, far.min_rnr_timer], [0; 2]);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn events_show_the_peer_with_its_depths_swapped(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let asked =
        saying(b"knock").with_flow_control(true).with_retry_count(5).with_rnr_retry_count(3);
    let client = client
        .dial(&listener, &asked.clone().with_responder_resources(4).with_initiator_depth(2))
        .await?;

    let mut request = server.events.next().await?.require(Kind::CONNECT_REQUEST)?;
    let expected = asked.with_responder_resources(2).with_initiator_depth(4);
    let expected = expected.with_qpn(client.qp.qpn()).with_private_data(&padded(b"knock", 56));
    assert_eq!((&request.param, request.listener), (&expected, Some(listener.handle())));
    let server = server.with_qp(request.take_request()?)?;
    server.id.accept(&saying(b"come in").with_initiator_depth(1).with_rnr_retry_count(200))?;

    let expected = saying(&padded(b"come in", 196)).with_qpn(server.qp.qpn()).with_retry_count(0);
    let expected = expected.with_responder_resources(1).with_initiator_depth(2);
    assert_eq!(client.gets(Kind::ESTABLISHED).await?.param, expected);
    assert_eq!(server.gets(Kind::ESTABLISHED).await?.param, ConnParam::zeroed());

    let terms = |a: QpAttr| (a.max_dest_rd_atomic, a.max_rd_atomic, a.retry_cnt, a.rnr_retry);
    assert_eq!(
        [terms(client.qp.query()?), terms(server.qp.query()?)],
        [(1, 2, 5, 7), (2, 1, 5, 3)]
    );
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_depth_beyond_the_device_is_refused(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let end = client.with_qp(client.routed(PortSpace::TCP, listener.local_addr()?).await?)?;
    let device = end.id.query()?.device.unwrap();
    for param in [
        plain().with_responder_resources(device.max_responder_resources + 1),
        plain().with_initiator_depth(device.max_initiator_depth + 1),
    ] {
        assert_eq!(errno(end.id.connect(&param)), Errno::EINVAL);
    }
    end.id.connect(&plain())?;
    let seen = server.events.next().await?.param.clone();
    assert_eq!(
        (seen.initiator_depth, seen.responder_resources),
        (device.max_responder_resources, device.max_initiator_depth)
    );
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_side_without_responder_resources_allows_only_writes(net: Net) -> Result<()> {
    let (client, server) =
        requested(&net, PortSpace::TCP, &plain().with_initiator_depth(0)).await?;
    establish(&client, &server, &plain()).await?;
    let rights = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    assert_eq!(client.qp.query()?.access & rights, rights);
    assert_eq!(server.qp.query()?.access & rights, Access::REMOTE_WRITE);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn private_data_fills_its_room_and_no_more(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let client = client.with_qp(client.routed(PortSpace::TCP, listener.local_addr()?).await?)?;
    for len in [57, 255, 256] {
        assert_eq!(errno(client.id.connect(&saying(&pattern(len, 1)))), Errno::EINVAL);
    }
    client.id.connect(&saying(&pattern(56, 1)))?;
    let mut request = server.events.next().await?;
    assert_eq!(request.param.private_data, pattern(56, 1));
    let server = server.with_qp(request.take_request()?)?;
    server.id.accept(&saying(&pattern(196, 2)))?;
    assert_eq!(client.gets(Kind::ESTABLISHED).await?.param.private_data, pattern(196, 2));
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn an_accept_that_fails_rejects(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    assert_eq!(errno(server.id.accept(&saying(&[1; 197]))), Errno::EINVAL);
    assert_eq!(server.qp.state()?, QpState::ERR);
    client.is_rejected(RejectReason::CONSUMER_DEFINED).await.map(drop)
}

#[verbsim::test(needs(cm, rc))]
async fn a_rejection_carries_data_and_flushes_the_qp(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    client.qp.post_recv(empty_recv(7))?;
    assert_eq!(errno(server.id.reject(&[1; 149])), Errno::EINVAL);
    server.id.reject(b"not today")?;
    let rejected = client.is_rejected(RejectReason::CONSUMER_DEFINED).await?;
    assert_eq!(rejected.param.private_data, padded(b"not today", 148));
    fails(&client.side.cq, 7, Status::WR_FLUSH_ERR).await?;
    assert_eq!(
        [client.id.connect(&plain()), server.id.accept(&plain())].map(errno),
        [Errno::EINVAL; 2]
    );
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_port_without_a_listener_rejects(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let deaf = server.bound(PortSpace::TCP)?;
    client
        .dial(&deaf, &plain())
        .await?
        .is_rejected(RejectReason::INVALID_SERVICE_ID)
        .await
        .map(drop)
}

#[verbsim::test(needs(cm, rc))]
async fn a_request_beyond_the_backlog_is_dropped_and_reading_makes_room(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.bound(PortSpace::TCP)?;
    listener.listen(1)?;
    let mut waiting = Vec::new();
    for number in [1, 2] {
        waiting.push(client.dial(&listener, &saying(&[number])).await?);
        client.hears_nothing().await?;
    }
    let first = server.events.next().await?;
    server.hears_nothing().await?;
    waiting.push(client.dial(&listener, &saying(&[3])).await?);
    let third = server.events.next().await?;
    assert_eq!([first.param.private_data[0], third.param.private_data[0]], [1, 3]);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn a_qp_that_cannot_come_up_gives_connect_error(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    client.qp.modify(&to(QpState::ERR))?;
    server.id.accept(&plain())?;
    client.side.gets_status(Kind::CONNECT_ERROR, &client.id, -Errno::EINVAL.0).await?;
    drop(server);
    client.side.hears_nothing().await
}

#[verbsim::test(needs(cm, rc))]
async fn the_ack_timeout_is_each_sides_own(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::TCP, &plain()).await?;
    client.id.set_option(IdOption::AckTimeout(21))?;
    server.id.set_option(IdOption::AckTimeout(20))?;
    establish(&client, &server, &plain()).await?;
    assert_eq!([client.qp.query()?.timeout, server.qp.query()?.timeout], [21, 20]);
    let datagrams = client.side.id(PortSpace::UDP)?;
    assert_eq!(errno(datagrams.set_option(IdOption::AckTimeout(21))), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(cm, rc, roce))]
async fn the_clients_tos_marks_both_directions(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let (id, listener) = (client.id(PortSpace::TCP)?, server.listener(PortSpace::TCP)?);
    id.set_option(IdOption::Tos(0x68))?;
    client.resolve(&id, listener.local_addr()?).await?;
    id.set_option(IdOption::Tos(0x20))?;
    let client = client.with_qp(id)?;
    client.id.connect(&plain())?;
    let server = server.with_qp(server.request().await?)?;
    establish(&client, &server, &plain()).await?;
    for (end, peer) in [(&client, &server), (&server, &client)] {
        let route = end.id.init_qp_attr(QpState::RTR)?.av.grh.unwrap();
        assert_eq!((route.traffic_class, route.dgid.ip()), (0x68, peer.side.ip));
    }
    Ok(())
}

#[verbsim::test(needs(cm, rc, srq))]
async fn a_request_says_that_the_qp_has_an_srq(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?;
    let id = client.routed(PortSpace::TCP, listener.local_addr()?).await?;
    id.create_qp(&client.pd, &rc().cq(&client.cq).srq(&client.pd.create_srq(4, 1)?))?;
    id.connect(&plain())?;
    assert!(server.events.next().await?.param.srq);
    Ok(())
}
