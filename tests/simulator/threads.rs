//! The threaded mode, and what a seeded fabric says to a second thread.

use std::thread;

use verbsim::sim::{Fabric, Mode, Profile};
use verbsim::{Ah, Arm, Channel, Context, Cq, CqConfig, Pd, Qp, Region, Srq};

use crate::net;
use crate::support::*;

fn threaded() -> Result<Net> {
    Net::simulated(&Fabric::builder().mode(Mode::Threaded).build()?, Profile::roce())
}

const _: fn() = || {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Context, Pd, Region, Cq, Qp, Srq, Ah, Channel, Net, Fabric, verbsim::Error)>();
};

#[test]
fn a_second_thread_may_drop_but_not_drive_a_seeded_fabric() -> Result<()> {
    let net = net(0);
    let (client, _server) = net.rc_pair()?;
    let errors = thread::spawn(move || {
        [
            client.qp.post(empty_write(0)).err(),
            client.cq.try_next().err(),
            client.cq.wait().err(),
            client.qp.modify(&to(QpState::ERR)).err(),
        ]
    });
    for error in errors.join().unwrap() {
        let error = error.unwrap();
        assert!(
            error.errno() == Errno::EPERM && error.to_string().contains("Mode::Threaded"),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn threads_block_on_their_own_queues() -> Result<()> {
    let net = threaded()?;
    let counter = net.host(0)?.alloc_pd()?.region(8, Access::FULL)?;
    let add_500 = |host| {
        let (client, _served) = client_of(&net, host, counter.pd())?;
        let old = client.region(8, Access::LOCAL_WRITE)?;
        (0..500).try_for_each(|_| {
            client.qp.post(Wr::fetch_add(old.slice(..), counter.remote(), 1).signaled())?;
            client.cq.wait()?.success().map(drop)
        })
    };
    thread::scope(|scope| {
        [1, 2, 3, 4]
            .map(|host| scope.spawn(move || add_500(host)))
            .map(|thread| thread.join().unwrap())
    })
    .into_iter()
    .collect::<Result<()>>()?;
    assert_eq!(counter.read_u64(0)?, 2000);
    Ok(())
}

#[test]
fn timers_wake_a_sleeping_thread_under_any_executor() -> Result<()> {
    let net = threaded()?;
    let channel = net.host(0)?.create_channel()?;
    let cq = net.host(0)?.create_cq(CqConfig::new(1).channel(&channel))?;
    let client = net.peer(0, &rc().cq(&cq))?;
    let mut attr = client.qp.connection_attr(&net.peer(1, &rc())?.qp.endpoint()?)?;
    be_impatient(&mut attr);
    client.qp.advance_to(QpState::RTS, &attr)?;
    cq.arm(Arm::Any)?;
    let sleeper = thread::spawn(move || futures_executor::block_on(channel.next()));
    client.qp.post(empty_write(0))?;
    assert_eq!(sleeper.join().unwrap()?, cq.tag());
    assert_eq!(cq.wait()?.status(), Status::RETRY_EXC_ERR);
    Ok(())
}

#[test]
fn endless_fast_retries_do_not_starve_the_program() -> Result<()> {
    let net = threaded()?;
    let pairs = (0..200)
        .map(|_| pair_with(&net, &rc(), |_, server| server.min_rnr_timer = 1))
        .collect::<Result<Vec<_>>>()?;
    pairs.iter().try_for_each(|(client, _)| client.qp.post(empty_send(0)))?;
    pairs.iter().try_for_each(|(_, server)| server.qp.post_recv(empty_recv(0)))?;
    pairs.iter().try_for_each(|(client, _)| client.cq.wait()?.success().map(drop))
}
