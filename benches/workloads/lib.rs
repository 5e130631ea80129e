//! The work that the benchmarks time and weigh. All of it goes through verbsim's public API.

pub mod cluster;
pub mod raw;
pub mod rc;
pub mod rss;

use std::time::Duration;

use verbsim::sim::{DeviceConfig, Fabric, FabricBuilder, Hashing};
use verbsim::{Completion, Context, Cq, Pd, Region, Result};

/// The bytes of a small message or frame.
pub const SMALL: usize = 64;
/// How many small messages are posted together.
pub const BATCH: usize = 32;

/// Work that can be repeated, and then shown to have been done.
pub trait Workload {
    /// Puts bytes at the source that the destination does not have yet.
    fn refill(&mut self) -> Result<()>;

    /// Does the work once, and checks each completion. Only this is timed.
    fn run(&mut self) -> Result<()>;

    /// Panics unless the bytes of the last [`refill`](Self::refill) have arrived.
    fn verify(&mut self) -> Result<()>;
}

/// The default fabric, without the checker's buffer hashing, and with virtual time to spare.
pub fn fabric() -> FabricBuilder {
    Fabric::builder().hashing(Hashing::Off).time_budget(Duration::from_secs(365 * 86_400))
}

/// A host with one device, opened.
pub struct Node {
    /// Its only protection domain.
    pub pd: Pd,
    /// Its only CQ.
    pub cq: Cq,
    polled: Vec<Completion>,
}

impl Node {
    /// Adds a host to `fabric`, with a CQ of `entries`.
    pub fn new(
        fabric: &Fabric,
        name: &str,
        device: impl Into<DeviceConfig>,
        entries: usize,
    ) -> Result<Self> {
        let context = Context::open(&fabric.add_host(name).add_device(device)?)?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(entries as u32)?);
        Ok(Self { pd, cq, polled: Vec::with_capacity(BATCH) })
    }

    /// Takes from one to `most` completions, which `check` sees, and returns how many.
    pub fn reap_some(
        &mut self,
        most: usize,
        mut check: impl FnMut(&Completion) -> Result<()>,
    ) -> Result<usize> {
        self.polled.clear();
        if self.cq.poll(&mut self.polled, most.min(BATCH))? == 0 {
            self.polled.push(self.cq.wait()?);
        }
        self.polled.iter().try_for_each(&mut check).map(|()| self.polled.len())
    }

    /// Takes `count` completions, which `check` sees.
    pub fn reap(
        &mut self,
        mut count: usize,
        mut check: impl FnMut(&Completion) -> Result<()>,
    ) -> Result<()> {
        while count > 0 {
            count -= self.reap_some(count, &mut check)?;
        }
        Ok(())
    }
}

fn succeeded(completion: &Completion) -> Result<()> {
    completion.success().map(drop)
}

fn received(len: usize) -> impl Fn(&Completion) -> Result<()> {
    move |completion| completion.success().map(|it| assert_eq!(it.byte_len as usize, len))
}

/// `len` bytes that differ from place to place, and from one `round` to the next.
pub fn pattern(len: usize, round: u64) -> Vec<u8> {
    let word = |at: u64| (at + (round << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..).flat_map(|at| (word(at) ^ word(at) >> 32).to_le_bytes()).take(len).collect()
}

/// Fills `region` with bytes that follow from its first ones, and differ from them.
fn scramble(region: &Region) -> Result<()> {
    region.write(0, &pattern(region.len(), region.read_u64(0)? >> 33))
}

fn assert_same(source: &Region, destination: &Region) -> Result<()> {
    assert!(source.to_vec(..)? == destination.to_vec(..)?, "the bytes have not arrived");
    Ok(())
}

/// The `index`-th piece of `len` bytes.
fn slot(region: &Region, index: usize, len: usize) -> verbsim::Sge {
    region.slice(index * len..(index + 1) * len)
}
