//! One RC connection: bandwidth, small messages, and loss.

use std::hint::black_box;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use workloads::rc::{Bulk, Mover, SmallSends, Stream};
use workloads::{BATCH, SMALL, fabric, pattern};

use crate::{must, time, timed};

pub fn bulk(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("bulk");
    group.throughput(Throughput::Bytes(Bulk::LEN as u64));
    let mut bulk = must(Bulk::new(&must(fabric().build())));
    for (name, mover) in [("write", Mover::Write), ("memcpy", Mover::Memcpy), ("read", Mover::Read)]
    {
        bulk.mover = mover;
        group.bench_function(name, |bencher| time(bencher, &mut bulk));
    }
}

pub fn small_sends(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("send");
    channel(&mut group);
    group.bench_function("rc", timed(|| SmallSends::new(&fabric().build()?)));
}

/// The baseline of several groups: a batch of small messages into a bounded channel, and out again.
pub fn channel(group: &mut BenchmarkGroup<'_, WallTime>) {
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("channel", |bencher| {
        let (sender, receiver) = crossbeam_channel::bounded::<[u8; SMALL]>(BATCH);
        let (outbox, mut inbox) = (pattern(BATCH * SMALL, 0), vec![0; BATCH * SMALL]);
        bencher.iter(|| {
            for message in black_box(&outbox).as_chunks().0 {
                sender.send(*message).expect("the receiver lives");
            }
            for message in black_box(&mut inbox).as_chunks_mut().0 {
                *message = receiver.recv().expect("the sender lives");
            }
        });
        assert_eq!(inbox, outbox);
    });
}

pub fn loss(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("loss");
    group.throughput(Throughput::Elements(Stream::MESSAGES as u64));
    group.bench_function("none", timed(|| Stream::new(&fabric().build()?)));
    let lossy = must(fabric().loss(0.01).build());
    let mut stream = timed(|| Stream::new(&lossy));
    group.bench_function("1_percent", |bencher| {
        stream(bencher);
        assert!(lossy.strike_count() > 0, "no packet was lost");
    });
}
