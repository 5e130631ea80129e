//! Work queues: their states, their limits, and how they fail.

use verbsim::Qpn;
use verbsim::ethernet::WqConfig;

use super::rig::*;

#[verbsim::test(needs(raw_packet, rss))]
fn a_work_queue_takes_only_its_five_transitions(net: Net) -> Result<()> {
    let (client, [reset, ready, failed]) =
        (Sender::new(&net)?, [WqState::RESET, WqState::RDY, WqState::ERR]);
    let cases = [
        (&[][..], &[ready][..]),
        (&[ready], &[reset, ready, failed]),
        (&[ready, failed], &[reset]),
    ];
    for (way, legal) in cases {
        for target in [reset, ready, failed, WqState(3)] {
            let wq = Queue::new(&net, &client, 1, |config| config)?.wq;
            way.iter().try_for_each(|&state| wq.modify(wq_to(state)))?;
            let expected = if legal.contains(&target) { Ok(()) } else { Err(Errno::EINVAL) };
            let outcome = wq.modify(wq_to(target)).map_err(|error| error.errno());
            assert_eq!(outcome, expected, "{way:?} to {target}");
        }
    }
    let wq = Queue::ready(&net, &client)?.wq;
    assert_eq!(errno(wq.modify(WqChange::new())), Errno::EINVAL);
    assert_eq!(errno(wq.modify(wq_to(ready).with_cur_state(reset))), Errno::EINVAL);
    wq.modify(wq_to(ready).with_cur_state(ready))
}

/// mlx5 has one field for this number and for the flow tag, which here is 0.
#[verbsim::test(needs(raw_packet, rss))]
async fn a_completion_names_its_work_queue(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let queue = Queue::ready(&net, &client)?;
    queue.post(5..6)?;
    client.send(&[&client.frame]).await?;
    let completion = queue.cq.next().await?;
    assert_eq!(completion.wr_id(), 5);
    assert!([queue.wq.number(), Qpn(0)].contains(&completion.qpn()), "{completion}");
    Ok(())
}

#[verbsim::test(needs(raw_packet, rss))]
async fn leaving_reset_discards_receives_and_completions(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (queue, [old, dropped, new]) =
        (Queue::ready(&net, &client)?, [1, 2, 3].map(|port| client.frame.to_port(port)));
    queue.post(0..2)?;
    client.send(&[&old]).await?;
    net.sleep(QUIET).await?;
    queue.wq.modify(wq_to(WqState::RESET))?;
    queue.post(2..3)?;
    client.send(&[&dropped]).await?;
    net.sleep(QUIET).await?;

    queue.wq.modify(wq_to(WqState::RDY))?;
    queue.post(3..4)?;
    client.send(&[&new]).await?;
    let (slot, _, bytes) = queue.next().await?;
    assert_eq!((slot, bytes), (3, new.bytes()));
    assert_eq!(queue.inbox.to_vec(SLOT..3 * SLOT)?, [0; 2 * SLOT]);
    stays_empty(&queue.cq).await
}

#[verbsim::test(needs(raw_packet, rss))]
async fn err_flushes_old_and_new_receives(net: Net) -> Result<()> {
    let queue = Queue::ready(&net, &Sender::new(&net)?)?;
    queue.post(0..2)?;
    queue.wq.modify(wq_to(WqState::ERR))?;
    fails(&queue.cq, 0, Status::WR_FLUSH_ERR).await?;
    fails(&queue.cq, 1, Status::WR_FLUSH_ERR).await?;
    queue.post(2..3)?;
    fails(&queue.cq, 2, Status::WR_FLUSH_ERR).await?;
    raises_nothing(queue.cq.context()).await
}

#[verbsim::test(needs(raw_packet, rss))]
async fn a_short_receive_fails_alone_and_a_bad_key_fails_the_queue(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let queue = Queue::ready(&net, &client)?;
    queue.wq.post_recv(Recv::new(queue.inbox.slice(..64)))?;
    queue.post(1..2)?;
    queue.wq.post_recv(Recv::new(bad_lkey(queue.inbox.slice(..SLOT))).id(2))?;
    queue.post(3..4)?;
    client.send(&[&client.frame; 3]).await?;
    fails(&queue.cq, 0, Status::LOC_LEN_ERR).await?;
    assert_eq!(queue.next().await?.2, client.frame.bytes());
    fails(&queue.cq, 2, Status::LOC_PROT_ERR).await?;
    fails(&queue.cq, 3, Status::WR_FLUSH_ERR).await
}

#[verbsim::test(needs(raw_packet, rss))]
async fn a_slot_is_free_once_its_completion_is_polled(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let queue = Queue::new(&net, &client, 16, |config| config.depth(4).sges(1))?;
    queue.wq.modify(wq_to(WqState::RDY))?;
    let sges = vec![queue.inbox.slice(..1); queue.wq.max_sge() as usize + 1];
    assert_eq!(errno(queue.wq.post_recv(Recv::new(&sges[..]))), Errno::EINVAL);
    queue.post(0..queue.wq.max_wr() as usize)?;
    client.send(&[&client.frame]).await?;
    net.sleep(QUIET).await?;
    assert_eq!(errno(queue.post(0..1)), Errno::ENOMEM);
    queue.next().await?;
    queue.post(0..1)
}

#[verbsim::test(needs(raw_packet, rss))]
async fn a_cq_overrun_fails_its_work_queue(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let queue = Queue::new(&net, &client, 1, |config| config)?;
    queue.wq.modify(wq_to(WqState::RDY))?;
    let too_many = queue.cq.capacity()? as usize + 2;
    queue.post(0..too_many)?;
    client.send(&vec![&client.frame; too_many]).await?;
    raises(queue.cq.context(), EventKind::CQ_ERR, Subject::Cq(queue.cq.tag())).await?;
    raises(queue.cq.context(), EventKind::WQ_FATAL, Subject::Wq(queue.wq.tag())).await
}

#[verbsim::test(needs(raw_packet, rss))]
fn a_work_queues_sizes_are_checked(net: Net) -> Result<()> {
    let context = net.host(0)?;
    let (pd, config) = (context.alloc_pd()?, WqConfig::new(&context.create_cq(1)?));
    for bad in
        [config.clone().depth(0), config.clone().depth(1 << 20), config.clone().sges(1 << 10)]
    {
        assert_eq!(errno(pd.create_wq(&bad)), Errno::EINVAL, "{bad:?}");
    }
    let wq = pd.create_wq(&config.depth(5).sges(0))?;
    assert!(wq.max_wr() >= 5 && wq.max_sge() >= 1, "{wq:?}");
    Ok(())
}
