//! Completion queues and channels.

use verbsim::{Arm, Channel, Cq, CqConfig, Qp};

use crate::support::*;

/// A pair whose server puts its receive completions in `cq`, and has eight receives posted.
fn pair_into(net: &Net, cq: &Cq) -> Result<(Peer, Peer)> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc().recv_cq(cq))?);
    Qp::connect_pair(&client.qp, &server.qp)?;
    server.qp.post_recv_list(&(0..8).map(empty_recv).collect::<Vec<_>>())?;
    Ok((client, server))
}

/// Returns once the receive completion has had time to appear.
async fn deliver(client: &Peer, request: Wr<'_>) -> Result<()> {
    client.qp.post(request.signaled())?;
    client.cq.next().await?.success()?;
    client.context.sleep(QUIET).await
}

fn notifying_cq(net: &Net) -> Result<(Channel, Cq)> {
    let channel = net.host(1)?.create_channel()?;
    let cq = net.host(1)?.create_cq(CqConfig::new(16).channel(&channel))?;
    Ok((channel, cq))
}

#[verbsim::test]
fn size_and_vector_are_checked(net: Net) -> Result<()> {
    let context = net.host(0)?;
    let limits = context.attr().limits;
    let foreign = net.host(1)?.create_channel()?;
    for config in [
        CqConfig::new(0),
        CqConfig::new(limits.max_cqe + 1),
        CqConfig::new(1).comp_vector(limits.num_comp_vectors),
        CqConfig::new(1).channel(&foreign),
    ] {
        assert_eq!(errno(context.create_cq(config)), Errno::EINVAL);
    }
    assert!(
        context
            .create_cq(CqConfig::new(100).comp_vector(limits.num_comp_vectors - 1))?
            .capacity()?
            >= 100
    );
    Ok(())
}

#[verbsim::test(needs(rc))]
fn a_poll_takes_at_most_what_it_asks_for(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    client.qp.post_list(&(0..50).map(empty_write).collect::<Vec<_>>())?;
    let (mut all, deadline) = (Vec::new(), net.now() + PATIENCE);
    while all.len() < 50 {
        assert!(net.now() < deadline, "only {} completions came", all.len());
        assert_eq!(client.cq.poll(&mut all, 0)?, 0);
        let (before, count) = (all.len(), client.cq.poll(&mut all, 35)?);
        assert!(count <= 35 && all.len() == before + count);
    }
    assert!(all.iter().map(|completion| completion.wr_id()).eq(0..50));
    assert!(client.cq.wait_timeout(QUIET)?.is_none());
    Ok(())
}

#[verbsim::test(needs(rc, timestamps))]
async fn timestamps_rise_and_come_only_when_asked_for(net: Net) -> Result<()> {
    let cq = net.host(1)?.create_cq(CqConfig::new(8).timestamps())?;
    let (client, _server) = pair_into(&net, &cq)?;
    deliver(&client, empty_send(0).with_imm(0x0102_0304)).await?;
    client.qp.post(empty_send(0))?;
    assert_eq!(succeeds(&client.cq, 0, WcOpcode::SEND).await?.timestamp, None);
    let (first, second) =
        (succeeds(&cq, 0, WcOpcode::RECV).await?, succeeds(&cq, 1, WcOpcode::RECV).await?);
    assert_eq!((first.imm, second.imm), (Some(0x0102_0304), None));
    assert!(first.timestamp.unwrap() < second.timestamp.unwrap());
    Ok(())
}

#[verbsim::test(needs(rc, cq_resize))]
async fn resizing_keeps_the_entries_or_is_refused(net: Net) -> Result<()> {
    let cq = net.host(1)?.create_cq(4)?;
    let (client, _server) = pair_into(&net, &cq)?;
    let send_four = async || {
        client.qp.post_list(&vec![Wr::send(SgList::empty()); 3])?;
        deliver(&client, empty_send(0)).await
    };
    send_four().await?;
    for entries in [0, 1, cq.context().attr().limits.max_cqe + 1] {
        assert_eq!(errno(cq.resize(entries)), Errno::EINVAL);
    }
    cq.resize(100)?;
    assert!(cq.capacity()? >= 100);
    send_four().await?;
    for id in 0..8 {
        succeeds(&cq, id, WcOpcode::RECV).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn an_overrun_fails_the_cq_and_every_qp_on_it(net: Net) -> Result<()> {
    let (context, server) = (net.host(0)?, net.peer(1, &rc())?);
    let cq = context.create_cq(4)?;
    let (client, bystander) = (net.peer(0, &rc().cq(&cq))?, net.peer(0, &rc().recv_cq(&cq))?);
    Qp::connect_pair(&client.qp, &server.qp)?;
    bystander.qp.prepare()?;
    // A ring may have a spare entry or two beyond what it reports.
    client.qp.post_list(&vec![empty_write(1); cq.capacity()? as usize + 4])?;

    let mut expected = vec![
        (EventKind::CQ_ERR, Subject::Cq(cq.tag())),
        (EventKind::QP_FATAL, Subject::Qp(client.qp.tag())),
        (EventKind::QP_FATAL, Subject::Qp(bystander.qp.tag())),
    ];
    // `overrun-spares-qps`
    expected.truncate(unless_rxe(&context, 3, 1));
    while !expected.is_empty() {
        let event = context.next_event().await?;
        expected.retain(|&wanted| wanted != (event.kind, event.subject));
    }
    if !is_rxe(&context) {
        assert_eq!((client.qp.state()?, bystander.qp.state()?), (QpState::ERR, QpState::ERR));
    }
    assert_eq!(server.qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_cq_that_is_exactly_full_has_not_overrun(net: Net) -> Result<()> {
    let cq = net.host(0)?.create_cq(4)?;
    let (client, server) = (net.peer(0, &rc().cq(&cq))?, net.peer(1, &rc())?);
    Qp::connect_pair(&client.qp, &server.qp)?;
    client.qp.post_list(&vec![empty_write(1); cq.capacity()? as usize])?;
    raises_nothing(&client.context).await?;
    for _ in 0..cq.capacity()? {
        succeeds(&cq, 1, WcOpcode::RDMA_WRITE).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn arming_fires_once_and_only_for_later_entries(net: Net) -> Result<()> {
    let (channel, cq) = notifying_cq(&net)?;
    let (client, _server) = pair_into(&net, &cq)?;
    deliver(&client, empty_send(0)).await?;
    succeeds(&cq, 0, WcOpcode::RECV).await?;
    assert_eq!(channel.try_next()?, None, "it was not armed");

    cq.arm(Arm::Any)?;
    assert_eq!(net.timeout(QUIET, channel.next()).await?, None);
    client.qp.post(Wr::send(SgList::empty()))?;
    assert_eq!(channel.next().await?, cq.tag());
    deliver(&client, empty_send(0)).await?;
    assert_eq!(channel.try_next()?, None, "it was armed for one");
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn solicited_arming_waits_for_the_solicited_bit(net: Net) -> Result<()> {
    let (channel, cq) = notifying_cq(&net)?;
    let (client, _server) = pair_into(&net, &cq)?;
    for request in [empty_send(0), empty_write(0).with_imm(1)] {
        cq.arm(Arm::Solicited)?;
        deliver(&client, request.clone()).await?;
        assert_eq!(channel.try_next()?, None);
        deliver(&client, request.solicited()).await?;
        assert_eq!(channel.next().await?, cq.tag());
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn solicited_arming_fires_on_a_failure(net: Net) -> Result<()> {
    let (channel, cq) = notifying_cq(&net)?;
    let (_client, server) = pair_into(&net, &cq)?;
    cq.arm(Arm::Solicited)?;
    server.qp.modify(&to(QpState::ERR))?;
    if is_rxe(&server.context) {
        // `failure-not-solicited`
        assert_eq!(net.timeout(QUIET, channel.next()).await?, None);
    } else {
        assert_eq!(channel.next().await?, cq.tag());
    }
    fails(&cq, 0, Status::WR_FLUSH_ERR).await
}

#[verbsim::test(needs(rc))]
fn arming_for_any_wins_over_arming_for_solicited(net: Net) -> Result<()> {
    let (channel, cq) = notifying_cq(&net)?;
    let (client, _server) = pair_into(&net, &cq)?;
    for (first, second) in [(Arm::Any, Arm::Solicited), (Arm::Solicited, Arm::Any)] {
        cq.arm(first).and(cq.arm(second))?;
        client.qp.post(Wr::send(SgList::empty()))?;
        assert_eq!(channel.wait()?, cq.tag());
        cq.wait()?.success()?;
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_shared_channel_names_the_cq_that_fired(net: Net) -> Result<()> {
    let (channel, first) = notifying_cq(&net)?;
    let second = net.host(1)?.create_cq(CqConfig::new(16).channel(&channel))?;
    let pairs = [pair_into(&net, &first)?, pair_into(&net, &second)?];
    first.arm(Arm::Any).and(second.arm(Arm::Any))?;
    for (cq, (client, _)) in [&first, &second].into_iter().zip(&pairs).rev() {
        client.qp.post(empty_send(0))?;
        assert_eq!(channel.next().await?, cq.tag());
    }
    Ok(())
}
