//! The figures of `docs/performance.md` that are not times. Each is a line `NAME VALUE [UNIT]`.
//!
//! An argument selects the groups whose names contain it.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use verbsim::sim::Profile;
use verbsim::{Access, Result, Wr};
use workloads::cluster::AllToAll;
use workloads::rc::{SmallSends, connect};
use workloads::{BATCH, Workload, fabric};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const PAGE: usize = 4096;

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    // The resident size is read first, while the heap has no freed pages to hide growth in.
    let groups = [("odp", odp as fn() -> _), ("send", send), ("all_to_all", all_to_all)];
    groups
        .into_iter()
        .filter(|(name, _)| filter.as_ref().is_none_or(|filter| name.contains(filter)))
        .try_for_each(|(_, group)| group())
}

fn allocations() -> usize {
    let stats = HEAP.stats();
    stats.allocations + stats.reallocations
}

fn heap_bytes() -> f64 {
    let stats = HEAP.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

fn resident_bytes() -> f64 {
    memory_stats::memory_stats().expect("the system tells the resident size").physical_mem as f64
}

fn send() -> Result<()> {
    const MESSAGES: usize = 320_000;
    let mut sends = SmallSends::new(&fabric().build()?)?;
    (0..100).try_for_each(|_| sends.run())?;
    sends.refill()?;
    let before = allocations();
    (0..MESSAGES / BATCH).try_for_each(|_| sends.run())?;
    let made = allocations() - before;
    println!("send/messages {MESSAGES}\nsend/allocations {made}");
    sends.verify()
}

/// The heap that a QP takes, with its handle: when it is new, and when it is idle again.
fn all_to_all() -> Result<()> {
    const HOSTS: usize = 1024;
    let cluster = AllToAll::unconnected(&fabric().build()?, HOSTS)?;
    let before = heap_bytes();
    let per_qp = || (heap_bytes() - before) / AllToAll::qps_of(HOSTS) as f64;
    let mut cluster = cluster.connect()?;
    println!("all_to_all/connected {:.0} bytes per QP", per_qp());
    cluster.refill()?;
    cluster.run()?;
    println!("all_to_all/used {:.0} bytes per QP", per_qp());
    cluster.verify()
}

/// The heap that a registration takes. Then the resident memory of one, with pages all over it that
/// a peer has written, divided by their number.
fn odp() -> Result<()> {
    const TOUCHED: usize = 16_384;
    const HUGE: usize = 64 << 30;
    let [client, server] = connect(&fabric().build()?, Profile::roce(), PAGE)?;
    let register = |len| server.node.pd.region(len, Access::FULL | Access::ON_DEMAND);
    let heap_of = |len| {
        let before = heap_bytes();
        register(len).map(|_region| heap_bytes() - before)
    };
    // Now and then one grows a table of the device, whatever its own size.
    for (name, len) in [("4_KiB", PAGE), ("64_GiB", HUGE)] {
        let least = (0..8).try_fold(f64::MAX, |least, _| heap_of(len).map(|it| it.min(least)))?;
        println!("odp/{name} {least} bytes");
    }

    let before = resident_bytes();
    let region = register(HUGE)?;
    let touch = |offset: usize| {
        client.region.write(0, &(offset as u64 + 1).to_ne_bytes())?;
        let to = region.remote().offset(offset as u64);
        client.qp.post(Wr::write(client.region.slice(..), to).signaled())?;
        client.node.cq.wait()?.success()?;
        region.read_u64(offset).map(|word| assert_eq!(word, offset as u64 + 1))
    };
    (0..HUGE).step_by(HUGE / TOUCHED).try_for_each(touch)?;
    println!("odp/touched {:.0} bytes per page", (resident_bytes() - before) / TOUCHED as f64);
    Ok(())
}
