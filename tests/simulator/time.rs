//! Virtual time: timers, waits that cannot end, and replay.

use std::collections::BTreeSet;
use std::time::Duration;

use verbsim::sim::{Fabric, Profile};
use verbsim::{Completion, Cq};

use crate::net;
use crate::support::*;

/// The virtual time until a send fails, less a microsecond or three for each trip.
fn micros_until(net: &Net, client: &Peer, status: Status) -> Result<u128> {
    let start = net.now();
    client.qp.post(empty_send(0))?;
    assert_eq!(client.cq.wait()?.status(), status);
    Ok((net.now() - start).as_micros() / 100 * 100)
}

#[test]
fn n_retries_are_n_plus_one_timeouts() -> Result<()> {
    for (retry_cnt, micros) in [(0, 67_100), (7, 536_800)] {
        let net = net(0);
        let (client, _) = pair_with(&net, &rc(), |client, _| {
            (client.timeout, client.retry_cnt) = (14, retry_cnt)
        })?;
        assert_eq!(micros_until(&net, &client, Status::RETRY_EXC_ERR)?, micros);
        assert_eq!(net.device(0).unwrap().counters().retransmissions, retry_cnt.into());
    }
    Ok(())
}

#[test]
fn the_rnr_wait_is_the_responders_timer() -> Result<()> {
    for (code, micros) in [(14, 3 * 1280), (0, 3 * 655_360)] {
        let net = net(0);
        let (client, _server) = pair_with(&net, &rc(), |client, server| {
            (client.rnr_retry, client.min_rnr_timer, server.min_rnr_timer) = (3, 31, code);
        })?;
        assert_eq!(micros_until(&net, &client, Status::RNR_RETRY_EXC_ERR)?, micros / 100 * 100);
        assert_eq!(net.device(1).unwrap().counters().rnr_naks, 4);
    }
    Ok(())
}

#[test]
fn progress_refills_the_rnr_retries() -> Result<()> {
    let net = net(0);
    let (client, server) = pair_with(&net, &rc(), |client, server| {
        (client.rnr_retry, server.min_rnr_timer) = (1, 20)
    })?;
    for _ in 0..3 {
        client.qp.post(empty_send(0))?;
        net.block_on(net.sleep(Duration::from_millis(1)))?;
        server.qp.post_recv(empty_recv(0))?;
        client.cq.wait()?.success()?;
    }
    assert_eq!(net.device(1).unwrap().counters().rnr_naks, 3);
    Ok(())
}

#[test]
fn a_long_message_is_cut_at_the_mtu_and_outlives_a_short_timeout() -> Result<()> {
    let net = net(0);
    let (client, server) =
        pair_with(&net, &rc(), |client, _| (client.timeout, client.retry_cnt) = (2, 0))?;
    let (local, remote) = (
        client.region((1 << 20) + 1, Access::LOCAL_WRITE)?,
        server.region((1 << 20) + 1, Access::FULL)?,
    );
    client.qp.post(Wr::write(local.slice(..), remote.remote()).signaled())?;
    client.cq.wait()?.success()?;
    let sent = net.device(0).unwrap().counters();
    assert_eq!((sent.packets, sent.payload_bytes), (1025, (1 << 20) + 1));

    client.qp.post(Wr::read(local.slice(..), remote.remote()).signaled())?;
    client.cq.wait()?.success()?;
    assert_eq!(net.device(0).unwrap().counters().packets, 1026);
    assert_eq!(client.qp.query()?.sq_psn, client.qp.endpoint()?.psn.plus(2 * 1025));
    assert!(net.fabric().unwrap().drops().is_empty());
    Ok(())
}

#[test]
fn a_long_write_takes_its_time_on_the_wire_in_strides_or_in_bursts() -> Result<()> {
    let net = net(0);
    let (client, server) = net.rc_pair()?;
    let (local, remote) =
        (client.region(1 << 20, Access::empty())?, server.region(1 << 20, Access::FULL)?);
    let acks_of_a_write = || -> Result<u64> {
        let acks = || net.device(1).unwrap().counters().packets;
        let (start, before) = (net.now(), acks());
        client.qp.post(Wr::write(local.slice(..), remote.remote()).signaled())?;
        client.cq.wait()?.success()?;
        let micros = (net.now() - start).as_micros();
        assert!((84..94).contains(&micros), "1 MiB took {micros} µs at 100 Gbit/s");
        Ok(acks() - before)
    };
    assert_eq!(acks_of_a_write()?, 2);
    // A fault on the links, even one that never strikes, has it go burst by burst until it is healed.
    net.fabric().unwrap().inject(verbsim::sim::Fault::drop().nth(1_000_000))?;
    assert_eq!(acks_of_a_write()?, 17);
    net.fabric().unwrap().heal_all();
    assert_eq!(acks_of_a_write()?, 2);
    Ok(())
}

#[test]
fn timestamps_tick_at_the_profiles_rate() -> Result<()> {
    let net = Net::simulated(&Fabric::new(0), Profile::mlx5_roce())?;
    let cq = net.host(0)?.create_cq(verbsim::CqConfig::new(2).timestamps())?;
    let client = net.peer(0, &rc().cq(&cq))?;
    client.qp.connect(&client.qp.endpoint()?)?;
    let stamp = || {
        net.block_on(net.sleep(Duration::from_secs(1)))?;
        client.qp.post(empty_write(0))?;
        Result::<u64>::Ok(cq.wait()?.success()?.timestamp.unwrap())
    };
    let (first, second) = (stamp()?, stamp()?);
    assert_eq!(client.context.attr().time_between(first, second).unwrap().as_millis(), 1000);
    Ok(())
}

#[test]
fn a_wait_that_nothing_can_end_says_what_each_qp_waits_for() -> Result<()> {
    let net = net(0);
    let (client, server) = pair_with(&net, &rc(), |client, _| client.timeout = 0)?;
    server.qp.modify(&to(QpState::RESET))?;
    client.qp.post(empty_send(7))?;
    let error = client.cq.wait().unwrap_err();
    let (ours, theirs) = (client.qp.qpn(), server.qp.qpn());
    assert_eq!(error.errno(), Errno::EDEADLK);
    assert_eq!(
        error.to_string().lines().skip(1).map(str::trim).collect::<Vec<_>>(),
        [
            "host0/sim0: a task waits for a completion".to_owned(),
            format!(
                "host0/sim0: RC QP {ours} in RTS: SEND wr_id 7 waits for an answer from QP {theirs} for ever (timeout is 0) \
                 (the request was dropped: QP {theirs} is in RESET); receives posted: 0"
            ),
            format!("host1/sim0: RC QP {theirs} in RESET: no send is pending; receives posted: 0"),
            format!("packets dropped: 1, the latest because QP {theirs} is in RESET"),
        ]
    );
    Ok(())
}

#[test]
fn waiting_for_an_unsignalled_request_fails_at_once() -> Result<()> {
    let net = net(0);
    // A timer that was cancelled must not count as something still to come.
    let (client, _server) = pair_with(&net, &rc(), |client, _| client.timeout = 31)?;
    client.qp.post(Wr::write(SgList::empty(), Default::default()))?;
    let error = client.cq.wait().unwrap_err();
    assert!(
        error.errno() == Errno::EDEADLK && error.to_string().contains("ended unsignalled"),
        "{error}"
    );
    assert!(net.now() < Duration::from_millis(1));
    Ok(())
}

#[test]
fn every_way_of_waiting_ends_with_the_budget() -> Result<()> {
    let ways: [fn(&Peer) -> Result<()>; 6] = [
        |client| client.cq.wait().map(drop),
        |client| futures_executor::block_on(client.cq.next()).map(drop),
        |client| loop {
            client.cq.try_next()?;
        },
        |client| loop {
            client.qp.state()?;
        },
        |client| {
            client.region(8, Access::FULL).and_then(|flag| {
                loop {
                    flag.read_u64(0)?;
                }
            })
        },
        |client| {
            client.context.block_on(std::future::poll_fn(|cx| {
                cx.waker().wake_by_ref();
                std::task::Poll::Pending
            }))
        },
    ];
    for wait in ways {
        let net = Net::simulated(
            &Fabric::builder().time_budget(Duration::from_millis(20)).build()?,
            Profile::roce(),
        )?;
        let (client, server) = net.rc_pair()?;
        client.qp.post(empty_send(7))?;
        let error = wait(&client).unwrap_err();
        let waiting = format!("SEND wr_id 7 waits for QP {} to post a receive", server.qp.qpn());
        assert!(
            error.errno() == Errno::ETIMEDOUT && error.to_string().contains(&waiting),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn another_executor_drives_a_seeded_fabric() -> Result<()> {
    let net = net(0);
    let (client, server) = net.rc_pair()?;
    futures_executor::block_on(async {
        client.qp.post(empty_send(1))?;
        net.sleep(Duration::from_millis(5)).await?;
        server.qp.post_recv(empty_recv(2))?;
        succeeds(&client.cq, 1, WcOpcode::SEND).await.map(drop)
    })
}

#[test]
fn a_blocking_wait_ends_when_and_as_a_task_s_does() -> Result<()> {
    let run = |seed: u64, wait: fn(&Cq) -> Result<Completion>| -> Result<Vec<String>> {
        let fabric = Fabric::builder().seed(seed).loss((seed % 2) as f64 / 10.0).build()?;
        let (client, server) = Net::simulated(&fabric, Profile::roce())?.rc_pair()?;
        let bytes = client.region(200_000, Access::empty())?;
        let inbox = server.region(200_000, Access::LOCAL_WRITE)?;
        let mut seen = Vec::new();
        for len in [8, 64, 200_000] {
            for id in 0..4 {
                server.qp.post_recv(Recv::new(inbox.slice(..)).id(id))?;
                client.qp.post(Wr::send(bytes.slice(..len)).id(id).signaled())?;
            }
            for cq in [&client.cq, &server.cq] {
                let mut taken = Vec::new();
                while taken.len() < 4 {
                    taken.push(wait(cq)?);
                    cq.poll(&mut taken, 4)?;
                    seen.push(format!("{taken:?} at {:?}", fabric.now()));
                }
            }
        }
        Ok(seen)
    };
    for seed in 0..20 {
        assert_eq!(run(seed, Cq::wait)?, run(seed, |cq| cq.context().block_on(cq.next())?)?);
    }
    Ok(())
}

/// Everything that three racing clients can observe, under loss.
fn story(seed: u64) -> Result<Vec<String>> {
    let net = Net::simulated(&Fabric::builder().seed(seed).loss(0.05).build()?, Profile::roce())?;
    let counter = net.host(0)?.alloc_pd()?.region(8, Access::FULL)?;
    let mut tasks = Vec::new();
    for host in 1..=3 {
        let (client, served) = client_of(&net, host, counter.pd())?;
        let target = counter.remote();
        tasks.push(net.spawn(async move {
            let (old, mut told) =
                (client.region(8, Access::LOCAL_WRITE)?, format!("{} {target:?}", served.qpn()));
            for _ in 0..10 {
                client.qp.post(Wr::fetch_add(old.slice(..), target, 1).signaled())?;
                told += &format!(
                    " {} {} {:?}",
                    client.cq.next().await?,
                    old.read_u64(0)?,
                    client.context.now()
                );
            }
            Ok(told)
        }));
    }
    net.block_on(async {
        let mut lines = Vec::new();
        for task in tasks {
            lines.push(task.await);
        }
        Ok(lines)
    })
}

#[test]
fn a_seed_gives_one_run_and_other_seeds_others() -> Result<()> {
    let stories = (0..20).map(story).collect::<Result<Vec<_>>>()?;
    assert_eq!(stories, (0..20).map(story).collect::<Result<Vec<_>>>()?);
    assert_eq!(BTreeSet::from_iter(stories).len(), 20);
    Ok(())
}

#[test]
fn the_seed_picks_the_order_of_ready_tasks() {
    let order = |seed| {
        let (net, (sender, receiver)) = (net(seed), std::sync::mpsc::channel());
        let tasks = [0, 1, 2].map(|n| {
            let sender = sender.clone();
            net.spawn(async move { Ok(sender.send(n)) })
        });
        let [a, b, c] = tasks;
        net.block_on(async { Ok(a.await.and(b.await).and(c.await)) }).unwrap().unwrap();
        receiver.try_iter().collect::<Vec<_>>()
    };
    assert_eq!((0..64).map(order).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn without_loss_responses_keep_their_order_and_long_writes_are_acknowledged_on_the_way()
-> Result<()> {
    verbsim::run(async |net| {
        let (client, server) = net.rc_pair()?;
        let (local, remote) =
            (client.region(1 << 18, Access::LOCAL_WRITE)?, server.region(1 << 18, Access::FULL)?);
        client.qp.post(Wr::write(local.slice(..), remote.remote()).signaled())?;
        client.cq.next().await?.success()?;
        assert!(net.device(1).unwrap().counters().packets >= 2);

        let (read, add) = (
            Wr::read(local.slice(..8), remote.remote()),
            Wr::fetch_add(local.slice(..8), remote.remote(), 1),
        );
        client.qp.post_list(&[add.clone(), read.clone(), add, read.signaled()])?;
        client.cq.next().await?.success()?;
        assert!(net.fabric().unwrap().drops().is_empty());
        Ok(())
    })
}
