//! The times of the in-process rows of `docs/performance.md`, each beside its baseline.
//!
//! A benchmark's throughput says how many messages or bytes one iteration has. `scripts/performance`
//! divides by that, and works out the ratios.

mod ethernet;
mod fabrics;
mod rc;
mod scale;

use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion};
use verbsim::Result;
use workloads::Workload;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .nresamples(5000)
        .configure_from_args();
    let groups = [
        rc::bulk,
        rc::small_sends,
        rc::loss,
        fabrics::new_fabric,
        fabrics::sweep,
        ethernet::toeplitz,
        ethernet::raw,
        scale::odp,
        scale::idle_qps,
        scale::all_to_all,
    ];
    groups.into_iter().for_each(|group| group(&mut criterion));
    criterion.final_summary();
}

#[track_caller]
fn must<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error}"))
}

/// Times the runs of `workload`, and checks after each sample that its bytes have arrived.
fn time(bencher: &mut Bencher<'_>, workload: &mut impl Workload) {
    bencher.iter_custom(|runs| {
        must(workload.refill());
        let start = Instant::now();
        (0..runs).for_each(|_| must(workload.run()));
        let elapsed = start.elapsed();
        must(workload.verify());
        elapsed
    });
}

/// The same for a workload that is made when it is first timed, so never if a filter leaves it out.
fn timed<W: Workload>(make: impl Fn() -> Result<W>) -> impl FnMut(&mut Bencher<'_>) {
    let mut workload = None;
    move |bencher| time(bencher, workload.get_or_insert_with(|| must(make())))
}
