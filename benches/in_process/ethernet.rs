//! Raw Ethernet: the hash alone, and a frame's whole way.

/// The model's own file. No API gives a hash, since no NIC's verbs do.
#[path = "../../backends/sim/src/model/ethernet/toeplitz.rs"]
mod model;

use std::hint::black_box;

use criterion::{Bencher, Criterion, Throughput};
use model::{MOST_WORDS, Toeplitz};
use workloads::raw::Frames;
use workloads::rss::{KEY, bit_by_bit};
use workloads::{fabric, pattern};

use crate::timed;

const FLOWS: usize = 256;
/// Two IPv6 addresses and two ports.
const INPUT: usize = 4 * MOST_WORDS;

pub fn toeplitz(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("toeplitz");
    group.throughput(Throughput::Elements(FLOWS as u64));
    let (key, tables) = (black_box(KEY), Toeplitz::new(&KEY));
    group.bench_function("bit_by_bit", |bencher| hash_flows(bencher, |it| bit_by_bit(&key, it)));
    group.bench_function("tables", |bencher| {
        hash_flows(bencher, |it| tables.hash(it.as_chunks().0))
    });
}

fn hash_flows(bencher: &mut Bencher<'_>, hash: impl Fn(&[u8]) -> u32) {
    let (inputs, mut hashes) = (pattern(FLOWS * INPUT, 0), [0; FLOWS]);
    bencher.iter(|| {
        for (input, into) in black_box(&inputs).chunks_exact(INPUT).zip(&mut hashes) {
            *into = hash(input);
        }
        black_box(&mut hashes);
    });
    assert!(inputs.chunks(INPUT).map(|input| bit_by_bit(&KEY, input)).eq(hashes));
}

pub fn raw(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("raw");
    crate::rc::channel(&mut group);
    group.bench_function("rss", timed(|| Frames::new(&fabric().privileged(true).build()?)));
}
