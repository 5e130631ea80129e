//! What must not grow with the size of a cluster or a region.

use criterion::{Criterion, SamplingMode, Throughput};
use verbsim::Access;
use verbsim::sim::Profile;
use workloads::cluster::AllToAll;
use workloads::rc::SmallSends;
use workloads::{BATCH, Node, fabric};

use crate::{must, timed};

pub fn idle_qps(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("idle_qps");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (name, idle) in [("none", 0), ("100000", 100_000)] {
        let make = || SmallSends::new(&fabric().build()?)?.beside_idle_qps(idle);
        group.bench_function(name, timed(make));
    }
}

/// Each sample is one more round on the same cluster.
pub fn all_to_all(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("all_to_all");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for hosts in [320, 1024] {
        let make = || AllToAll::unconnected(&fabric().build()?, hosts)?.connect();
        group.throughput(Throughput::Elements(AllToAll::qps_of(hosts) as u64));
        group.bench_function(format!("{hosts}_hosts"), timed(make));
    }
}

/// Mapping, registering, deregistering and unmapping.
pub fn odp(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("odp");
    group.throughput(Throughput::Elements(1));
    let node = must(Node::new(&must(fabric().build()), "host", Profile::roce(), 1));
    for (name, len) in [("4_KiB", 4 << 10), ("64_GiB", 64 << 30)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| must(node.pd.region(len, Access::FULL | Access::ON_DEMAND)));
        });
    }
}
