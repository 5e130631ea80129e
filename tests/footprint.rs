//! What the simulator takes from the heap. It is one test, since the allocator counts for all threads.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use verbsim::sim::{Fabric, Hashing, Profile};
use verbsim::{Access, Net, Payload, Peer, Qp, QpConfig, QpType, Recv, Region, Result, Wr};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const LEN: usize = 16;

fn allocations() -> usize {
    HEAP.stats().allocations + HEAP.stats().reallocations
}

fn bytes() -> usize {
    HEAP.stats().bytes_allocated - HEAP.stats().bytes_deallocated
}

struct Rig {
    peers: [Peer; 2],
    regions: [Region; 2],
}

impl Rig {
    fn new() -> Result<Self> {
        let fabric = Fabric::builder().hashing(Hashing::Off).build()?;
        let peers: [Peer; 2] = Net::simulated(&fabric, Profile::roce())?.rc_pair()?.into();
        let region = |side: usize| peers[side].region(8 * LEN, Access::FULL);
        Ok(Self { regions: [region(0)?, region(1)?], peers })
    }

    /// Sends, an inline send, a write and a read, until all have been polled.
    fn exchange(&self, [from, to]: [&Qp; 2]) -> Result<()> {
        let slot = |side: usize, at: usize| self.regions[side].slice(at * LEN..(at + 1) * LEN);
        (0..3).try_for_each(|at| to.post_recv(Recv::new(slot(1, at))))?;
        let far = self.regions[1].remote().offset(4 * LEN as u64);
        let requests = [
            Wr::send(slot(0, 0)),
            Wr::send(slot(0, 1)),
            Wr::send(Payload::Inline(&[7; LEN])),
            Wr::write(slot(0, 2), far),
            Wr::read(slot(0, 3), far),
        ];
        from.post_list(&requests.map(Wr::signaled))?;
        let take = |side: usize| self.peers[side].cq.wait()?.success().map(drop);
        [0, 0, 0, 0, 0, 1, 1, 1].into_iter().try_for_each(take)
    }
}

fn steady_traffic_allocates_nothing(rig: &Rig) -> Result<()> {
    let exchange = |_| rig.exchange([&rig.peers[0].qp, &rig.peers[1].qp]);
    (0..600).try_for_each(exchange)?;
    let before = allocations();
    (0..600).try_for_each(exchange)?;
    assert_eq!(allocations() - before, 0);
    Ok(())
}

fn a_qp_that_is_idle_again_takes_at_most_2_kib(rig: &Rig) -> Result<()> {
    const PAIRS: usize = 500;
    let (mut qps, before) = (Vec::with_capacity(2 * PAIRS), bytes());
    for _ in 0..PAIRS {
        let create = |peer: &Peer| peer.pd.create_qp(&QpConfig::new(QpType::RC).cq(&peer.cq));
        let pair = [create(&rig.peers[0])?, create(&rig.peers[1])?];
        Qp::connect_pair(&pair[0], &pair[1])?;
        rig.exchange([&pair[0], &pair[1]])?;
        qps.extend(pair);
    }
    let each = (bytes() - before) / qps.len();
    assert!((512..=2048).contains(&each), "{each} bytes");
    Ok(())
}

#[test]
fn busy_qps_allocate_nothing_and_idle_ones_stay_small() -> Result<()> {
    let rig = Rig::new()?;
    steady_traffic_allocates_nothing(&rig)?;
    a_qp_that_is_idle_again_takes_at_most_2_kib(&rig)
}
