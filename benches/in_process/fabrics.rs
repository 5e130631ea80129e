//! What a seed costs: a fabric from start to end, and a sweep over many.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use criterion::{Criterion, SamplingMode, Throughput};
use verbsim::sim::Profile;
use verbsim::{Access, Net, Recv, Result, Test, Wr};
use workloads::rc::{connect, send_one};
use workloads::{SMALL, fabric};

use crate::must;

const SEEDS: u64 = 2000;
/// The messages of one seed.
const MESSAGES: u8 = 16;

pub fn new_fabric(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("new_fabric");
    crate::rc::channel(&mut group);
    let mut seed = 0;
    group.throughput(Throughput::Elements(1)).bench_function("one_send", |bencher| {
        bencher.iter(|| {
            seed += 1;
            let mut ends =
                must(connect(&must(fabric().seed(seed).build()), Profile::roce(), SMALL));
            must(send_one(&mut ends, &[seed as u8 | 1; SMALL]));
        });
    });
}

pub fn sweep(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sweep");
    group.throughput(Throughput::Elements(SEEDS)).sampling_mode(SamplingMode::Flat).sample_size(10);
    for (name, threads) in [("1_core", "1"), ("2_cores", "2")] {
        #[expect(unsafe_code)]
        // SAFETY: this is the only thread, since a sweep waits for its own.
        unsafe {
            std::env::set_var("VERBSIM_THREADS", threads)
        };
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let passed = AtomicU64::new(0);
                must(Test::new().seeds(SEEDS).run(async |net| {
                    a_small_test(net).await.map(|()| _ = passed.fetch_add(1, Relaxed))
                }));
                assert_eq!(passed.into_inner(), SEEDS);
            });
        });
    }
}

async fn a_small_test(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (outbox, inbox) =
        (client.region(SMALL, Access::FULL)?, server.region(SMALL, Access::FULL)?);
    for number in 1..=MESSAGES {
        outbox.write(0, &[number; SMALL])?;
        server.qp.post_recv(Recv::new(inbox.slice(..)))?;
        client.qp.post(Wr::send(outbox.slice(..)).signaled())?;
        server.cq.next().await?.success()?;
        client.cq.next().await?.success()?;
        assert_eq!(inbox.to_vec(..)?, [number; SMALL]);
    }
    Ok(())
}
