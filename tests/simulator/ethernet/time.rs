//! Rates and delays, in virtual time.

use std::time::Duration;

use verbsim::RateLimit;

use super::rig::*;
use super::{listener, run};

/// The nanoseconds between each of the next `count` frames and the one before it.
async fn gaps(server: &Receiver, count: usize) -> Result<Vec<u64>> {
    let mut times = Vec::new();
    for _ in 0..count {
        times.push(server.next().await?.0.timestamp.unwrap());
    }
    Ok(times.windows(2).map(|pair| pair[1] - pair[0]).collect())
}

#[test]
fn a_rate_limit_sets_the_gaps_between_frames() -> Result<()> {
    run(async |net, client| {
        let (server, qp) = (listener(net, 1, &client.rule())?, &client.peer.qp);
        let five = vec![client.request(&client.frame.as_in_rdma_core(996))?; 5];
        let mut bursty = RateLimit::new(8000);
        bursty.max_burst = 3000;
        for (limit, expected) in [
            (RateLimit::new(8000), [1_000_000; 4]),
            (bursty, [0, 0, 1_000_000, 1_000_000]),
            (RateLimit::new(0), [0; 4]),
        ] {
            qp.set_rate_limit(limit)?;
            qp.post_list(&five)?;
            assert_eq!(gaps(&server, 5).await?, expected, "{limit:?}");
        }
        qp.modify(&QpAttr::new().with_rate_limit(80_000))?;
        for request in five {
            qp.post(request)?;
            net.sleep(Duration::from_micros(30)).await?;
        }
        assert_eq!(gaps(&server, 5).await?, [100_000; 4], "a post does not jump the queue");
        Ok(())
    })
}

#[test]
fn a_rate_limit_holds_for_tso_segments_until_it_is_lifted_or_reset() -> Result<()> {
    run(async |net, client| {
        let (server, qp) = (listener(net, 1, &client.rule())?, &client.peer.qp);
        let header = client.frame.tcp().carrying(&[]).bytes();
        let post = || qp.post(Wr::tso(&header, client.outbox.slice(..4 * 942), 942));
        qp.set_rate_limit(RateLimit::new(8))?;
        post()?;
        assert_eq!(gaps(&server, 2).await?, [1_000_000_000]);
        let start = net.now();
        qp.set_rate_limit(RateLimit::new(0))?;
        assert_eq!(gaps(&server, 2).await?, [0]);
        assert!(net.now() - start < QUIET);

        qp.set_rate_limit(RateLimit::new(8))?;
        post()?;
        server.next().await?;
        qp.modify(&to(QpState::RESET))?;
        qp.advance_to(QpState::RTS, &QpAttr::new().with_port(1))?;
        post()?;
        assert_eq!(gaps(&server, 4).await?, [0; 3]);
        server.gets(&[]).await
    })
}

#[test]
fn high_rate_send() -> Result<()> {
    run(async |net, client| {
        let (request, end) =
            (client.request(&client.frame.as_in_rdma_core(1024))?, net.now() + QUIET);
        let mut bytes = 0.0;
        while net.now() < end {
            client.run(request.clone()).await?;
            bytes += 1024.0;
        }
        assert!(bytes / QUIET.as_secs_f64() > 30e6, "{bytes}");
        Ok(())
    })
}

#[test]
fn sqd_finishes_a_paced_request_and_err_does_not_wait_for_one() -> Result<()> {
    run(async |net, client| {
        let (server, Peer { qp, cq, context, .. }) =
            (listener(net, 1, &client.rule())?, &client.peer);
        let header = client.frame.tcp().carrying(&[]).bytes();
        let request = |id| Wr::tso(&header, client.outbox.slice(..2000), 1000).id(id).signaled();
        qp.set_rate_limit(RateLimit::new(8))?;
        qp.post_list(&[request(1), request(2)])?;
        server.next().await?;
        qp.modify(&to(QpState::SQD).with_en_sqd_async_notify(true))?;
        raises_nothing(context).await?;
        succeeds(cq, 1, WcOpcode::TSO).await?;
        raises(context, EventKind::SQ_DRAINED, Subject::Qp(qp.tag())).await?;

        qp.modify(&to(QpState::RTS))?;
        stays_empty(cq).await?;
        qp.modify(&to(QpState::ERR))?;
        assert_eq!(net.timeout(QUIET, fails(cq, 2, Status::WR_FLUSH_ERR)).await?, Some(()));
        Ok(())
    })
}

#[test]
fn a_work_queue_is_flushed_a_moment_after_it_fails() -> Result<()> {
    run(async |net, client| {
        let queue = Queue::ready(net, &client)?;
        queue.wq.modify(wq_to(WqState::ERR))?;
        let posted = net.now();
        queue.post(0..1)?;
        fails(&queue.cq, 0, Status::WR_FLUSH_ERR).await?;
        assert!(net.now() >= posted + Duration::from_micros(1));
        Ok(())
    })
}
