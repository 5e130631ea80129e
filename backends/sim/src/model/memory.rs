//! The model's only way to host memory, and payloads that point into it.

use bytes::Bytes;
use smallvec::SmallVec;

/// The memory is not there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unmapped;

/// Host memory. The model passes only ranges that it has just resolved through a live key.
pub(crate) trait HostMemory: Send {
    fn read(&mut self, from: usize, into: &mut [u8]) -> Result<(), Unmapped>;
    fn write(&mut self, from: &[u8], to: usize) -> Result<(), Unmapped>;
    /// The ranges may overlap.
    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<(), Unmapped>;
}

/// A range of host memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: usize,
    pub len: usize,
}

pub(crate) type Spans = SmallVec<[Span; 1]>;

/// The data of one packet.
#[derive(Clone, Debug)]
pub(crate) enum Data {
    /// Still in the sender's memory, and valid only until the next verb.
    Gather(Spans),
    Owned(Bytes),
}

impl Data {
    pub const EMPTY: Self = Self::Owned(Bytes::new());

    pub fn len(&self) -> u32 {
        match self {
            Self::Gather(spans) => spans.iter().map(|span| span.len as u32).sum(),
            Self::Owned(bytes) => bytes.len() as u32,
        }
    }

    /// Copies the data into `targets`, whose lengths add up to its own, in ascending order.
    pub fn place(&self, targets: &[Span], memory: &mut dyn HostMemory) -> Result<(), Unmapped> {
        let sources = match self {
            Self::Owned(bytes) => return place_bytes(bytes, targets, memory),
            Self::Gather(sources) => sources,
        };
        let mut sources = sources.iter().copied();
        let mut source = Span { start: 0, len: 0 };
        for &(mut target) in targets {
            while target.len > 0 {
                if source.len == 0 {
                    source = sources.next().ok_or(Unmapped)?;
                }
                let len = source.len.min(target.len);
                memory.copy(source.start, target.start, len)?;
                source = Span { start: source.start + len, len: source.len - len };
                target = Span { start: target.start + len, len: target.len - len };
            }
        }
        Ok(())
    }
}

/// Copies `bytes` into `targets`, whose lengths add up to its own.
pub(crate) fn place_bytes(
    mut bytes: &[u8],
    targets: &[Span],
    memory: &mut dyn HostMemory,
) -> Result<(), Unmapped> {
    for target in targets {
        memory.write(bytes.split_off(..target.len).ok_or(Unmapped)?, target.start)?;
    }
    Ok(())
}
