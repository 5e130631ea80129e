//! Shared receive queues.

use verbsim::{Pd, Qp, Srq, SrqChange};

use crate::support::*;

fn srq_with(net: &Net, size: u32, posted: u64) -> Result<Srq> {
    let srq = net.host(1)?.alloc_pd()?.create_srq(size, 1)?;
    srq.post_recv_list(&(0..posted).map(empty_recv).collect::<Vec<_>>())?;
    Ok(srq)
}

/// The server's QP is in another PD than `srq`.
fn pair_on(net: &Net, srq: &Srq, config: QpConfig) -> Result<(Peer, Peer)> {
    let (client, server) = (net.peer(0, &config)?, net.peer(1, &config.srq(srq))?);
    Qp::connect_pair(&client.qp, &server.qp).map(|()| (client, server))
}

/// The domain whose keys a server's shared receives take (`srq-uses-qps-pd`).
fn domain_of<'a>(srq: &'a Srq, server: &'a Peer) -> &'a Pd {
    unless_rxe(&server.context, srq.pd(), &server.pd)
}

async fn takes(client: &Peer, server: &Peer, wr_id: u64) -> Result<()> {
    client.qp.post(Wr::send(SgList::empty()))?;
    let completion = server.cq.next().await?;
    assert_eq!(
        (completion.wr_id(), completion.qpn(), completion.status()),
        (wr_id, server.qp.qpn(), Status::SUCCESS)
    );
    Ok(())
}

#[verbsim::test(needs(rc, srq))]
async fn qps_take_receives_in_turn(net: Net) -> Result<()> {
    let srq = srq_with(&net, 8, 4)?;
    let pairs = [pair_on(&net, &srq, rc())?, pair_on(&net, &srq, rc())?];
    for (wr_id, pair) in [0, 1, 1, 0].into_iter().enumerate() {
        takes(&pairs[pair].0, &pairs[pair].1, wr_id as u64).await?;
    }
    assert_eq!(errno(pairs[0].1.qp.post_recv(empty_recv(9))), Errno::EINVAL);

    pairs[0].0.qp.post(empty_send(1))?;
    stays_empty(&pairs[0].0.cq).await?;
    srq.post_recv(empty_recv(4))?;
    succeeds(&pairs[0].1.cq, 4, WcOpcode::RECV).await.map(drop)
}

#[verbsim::test(needs(rc, srq))]
async fn interleaved_long_messages_keep_their_own_receives(net: Net) -> Result<()> {
    const LEN: usize = 200_000;
    let srq = srq_with(&net, 8, 0)?;
    let inbox = srq.pd().region(2 * LEN, Access::LOCAL_WRITE)?;
    srq.post_recv_list(&[
        Recv::new(inbox.slice(..LEN)).id(0),
        Recv::new(inbox.slice(LEN..)).id(LEN as u64),
    ])?;
    let (cq, served) = (srq.pd().context().create_cq(2)?, rc().srq(&srq));
    let connect = || -> Result<(Peer, Qp)> {
        let (client, server) = (net.peer(0, &rc())?, srq.pd().create_qp(&served.clone().cq(&cq))?);
        Qp::connect_pair(&client.qp, &server).map(|()| (client, server))
    };
    let pairs = [connect()?, connect()?];
    let outboxes =
        [0, 1].map(|n| pairs[n].0.region_from(&pattern(LEN, n as u8), Access::empty()).unwrap());
    (0..2).try_for_each(|n| pairs[n].0.qp.post(Wr::send(outboxes[n].slice(..))))?;
    let mut received = [cq.next().await?, cq.next().await?];
    received.sort_by_key(|completion| completion.qpn() != pairs[0].1.qpn());
    for (n, completion) in received.iter().enumerate() {
        let start = completion.wr_id() as usize;
        assert!(inbox.to_vec(start..start + LEN)? == pattern(LEN, n as u8));
    }
    Ok(())
}

#[verbsim::test(needs(rc, srq))]
async fn a_receive_uses_the_keys_of_the_srqs_pd(net: Net) -> Result<()> {
    let srq = srq_with(&net, 8, 0)?;
    let (client, server) = pair_on(&net, &srq, rc())?;
    let other_domain = unless_rxe(&server.context, &server.pd, srq.pd());
    let elsewhere = other_domain.region(1, Access::LOCAL_WRITE)?;
    srq.post_recv(Recv::new(elsewhere.slice(..)).id(1))?;
    client.qp.post(Wr::send(Payload::Inline(b"x")))?;
    fails(&server.cq, 1, bad_receive_key(&server.context)).await?;
    fails(&client.cq, 0, Status::REM_OP_ERR).await
}

#[verbsim::test(needs(ud, srq))]
async fn datagrams_can_use_an_srq(net: Net) -> Result<()> {
    let srq = srq_with(&net, 8, 0)?;
    let (client, server) = pair_on(&net, &srq, QpConfig::new(QpType::UD))?;
    let (inbox, remote) =
        (domain_of(&srq, &server).region(42, Access::LOCAL_WRITE)?, server.qp.endpoint()?);
    srq.post_recv(Recv::new(inbox.slice(..)).id(1))?;
    let ah = client.qp.ah_to(&remote)?;
    client.qp.post(Wr::send(Payload::Inline(b"hi")).to(ah.to(remote.qpn, remote.qkey)))?;
    succeeds(&server.cq, 1, WcOpcode::RECV).await?;
    assert_eq!(inbox.to_vec(40..)?, b"hi");
    Ok(())
}

#[verbsim::test(needs(srq))]
fn sizes_are_checked(net: Net) -> Result<()> {
    let srq = srq_with(&net, 5, 0)?;
    let (pd, limits, attr) = (srq.pd(), srq.pd().context().attr().limits, srq.query()?);
    for (max_wr, max_sge) in [(limits.max_srq_wr + 1, 1), (1, 1000)] {
        assert_eq!(errno(pd.create_srq(max_wr, max_sge)), Errno::EINVAL);
    }
    assert_eq!(errno(srq.modify(SrqChange::new().with_limit(attr.max_wr + 1))), Errno::EINVAL);
    assert_eq!(
        errno(srq.post_recv(Recv::new(vec![Default::default(); attr.max_sge as usize + 1]))),
        Errno::EINVAL
    );
    let refused = srq.post_recv_list(&vec![empty_recv(0); attr.max_wr as usize + 1]).unwrap_err();
    assert!(attr.max_wr >= 5);
    assert_eq!((refused.index(), refused.errno()), (attr.max_wr as usize, Errno::ENOMEM));
    Ok(())
}

#[verbsim::test(needs(srq))]
fn one_of_no_size_takes_no_receive(net: Net) -> Result<()> {
    let pd = net.host(0)?.alloc_pd()?;
    if is_rxe(pd.context()) {
        assert_eq!(errno(pd.create_srq(0, 0)), Errno::EINVAL);
        return Ok(());
    }
    let srq = pd.create_srq(0, 0)?;
    assert_eq!(errno(srq.post_recv(empty_recv(0))), Errno::ENOMEM);
    Ok(())
}

#[verbsim::test(needs(rc, srq))]
async fn the_limit_fires_once_strictly_below_it(net: Net) -> Result<()> {
    let srq = srq_with(&net, 8, 4)?;
    let (client, server) = pair_on(&net, &srq, rc())?;
    srq.modify(SrqChange::new().with_limit(3))?;
    takes(&client, &server, 0).await?;
    raises_nothing(&server.context).await?;
    assert_eq!(srq.query()?.limit, 3);

    takes(&client, &server, 1).await?;
    raises(&server.context, EventKind::SRQ_LIMIT_REACHED, Subject::Srq(srq.tag())).await?;
    assert_eq!(srq.query()?.limit, 0);
    takes(&client, &server, 2).await?;
    raises_nothing(&server.context).await
}

#[verbsim::test(needs(rc, srq_resize))]
async fn resizing_keeps_the_requests_or_changes_nothing(net: Net) -> Result<()> {
    let srq = srq_with(&net, 4, 4)?;
    let before = srq.query()?;
    assert_eq!(errno(srq.modify(SrqChange::new().with_max_wr(1))), Errno::EINVAL);
    assert_eq!(errno(srq.modify(SrqChange::new().with_max_wr(40).with_limit(1000))), Errno::EINVAL);
    assert_eq!(srq.query()?, before);

    srq.modify(SrqChange::new().with_max_wr(40))?;
    srq.post_recv_list(&(4..40).map(empty_recv).collect::<Vec<_>>())?;
    let (client, server) = pair_on(&net, &srq, rc())?;
    for wr_id in 0..40 {
        takes(&client, &server, wr_id).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, srq))]
async fn a_failed_qp_leaves_the_receives_to_the_others(net: Net) -> Result<()> {
    let srq = srq_with(&net, 8, 2)?;
    let ((_, failed), (client, server)) = (pair_on(&net, &srq, rc())?, pair_on(&net, &srq, rc())?);
    failed.qp.modify(&to(QpState::ERR))?;
    raises(&failed.context, EventKind::QP_LAST_WQE_REACHED, Subject::Qp(failed.qp.tag())).await?;
    // `last-wqe-repeats`
    if !is_rxe(&failed.context) {
        failed.qp.modify(&to(QpState::ERR))?;
        raises_nothing(&failed.context).await?;
    }
    assert!(failed.cq.try_next()?.is_none());
    takes(&client, &server, 0).await
}
