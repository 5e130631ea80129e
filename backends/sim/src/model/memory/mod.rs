//! Registered memory: the model's only way to the host's, and payloads that point into it.

mod device;
mod keys;
mod overlap;
mod paging;
mod region;
mod window;

use bytes::Bytes;
use smallvec::SmallVec;
use verbsim_api::Result;

pub(super) use device::DeviceMemory;
pub(super) use keys::{Key, Keys, Scope};
pub(super) use window::BindRequest;

/// The memory is not there.
#[derive(Clone, Copy, Debug)]
pub struct Unmapped;

/// A file's pages in host memory, which stay there until it is dropped.
pub trait Mapping: Send {
    fn start(&self) -> usize;
}

/// Host memory. The model passes only spans that it has just resolved through a live key, and
/// never a void one.
pub trait HostMemory: Send {
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), Unmapped>;
    fn write(&mut self, from: &[u8], to: Span) -> Result<(), Unmapped>;
    /// The spans are equally long, and may overlap.
    fn copy(&mut self, from: Span, to: Span) -> Result<(), Unmapped>;
    /// Called before any span that is not pinned is used.
    fn expect_unpinned(&mut self) -> Result<()>;
    fn map_file(
        &mut self,
        fd: i32,
        range: (u64, usize),
        writable: bool,
    ) -> Result<Box<dyn Mapping>>;
    /// Hands over the ranges whose pages the host has taken away since the last call.
    fn drain_invalidations(&mut self, _each: &mut dyn FnMut(Span)) {}
}

/// What keeps a span's memory there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Pinned,
    /// A file, which may shrink.
    File,
    /// Nothing does: it belongs to the on-demand region with this key.
    Paged(u32),
    /// The null region's. It reads as zeros, and swallows writes.
    Void,
}

/// A range of host memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub len: usize,
    pub backing: Backing,
}

impl Span {
    pub fn pinned(start: usize, len: usize) -> Self {
        Self { start, len, backing: Backing::Pinned }
    }

    pub fn is_pinned(self) -> bool {
        self.backing == Backing::Pinned
    }

    pub fn is_paged(self) -> bool {
        matches!(self.backing, Backing::Paged(_))
    }

    fn part(self, offset: usize, len: usize) -> Self {
        Self { start: self.start + offset, len, ..self }
    }

    fn split_off_front(&mut self, len: usize) -> Self {
        let front = self.part(0, len);
        *self = self.part(len, self.len - len);
        front
    }
}

pub(crate) type Spans = SmallVec<[Span; 1]>;

/// The data of one packet.
#[derive(Clone, Debug)]
pub(crate) enum Data {
    /// Still in the sender's pinned memory, and valid only until the next verb.
    Gather(Spans),
    Owned(Bytes),
}

impl Data {
    pub const EMPTY: Self = Self::Owned(Bytes::new());

    /// Memory that may go away is read now, so that its fault is the sender's.
    pub fn gather(spans: Spans, memory: &mut dyn HostMemory) -> Result<Self, Unmapped> {
        if spans.iter().all(|span| span.is_pinned()) {
            return Ok(Self::Gather(spans));
        }
        let mut bytes = Vec::new();
        append_bytes(&spans, &mut bytes, memory).map(|()| Self::Owned(bytes.into()))
    }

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
        let mut source = Span::pinned(0, 0);
        for &(mut target) in targets {
            while target.len > 0 {
                if source.len == 0 {
                    source = sources.next().ok_or(Unmapped)?;
                }
                let len = source.len.min(target.len);
                let (from, to) = (source.split_off_front(len), target.split_off_front(len));
                if to.backing != Backing::Void {
                    memory.copy(from, to)?;
                }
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
    for &target in targets {
        let part = bytes.split_off(..target.len).ok_or(Unmapped)?;
        if target.backing != Backing::Void {
            memory.write(part, target)?;
        }
    }
    Ok(())
}

/// Appends what `sources` hold to `bytes`.
pub(crate) fn append_bytes(
    sources: &[Span],
    bytes: &mut Vec<u8>,
    memory: &mut dyn HostMemory,
) -> Result<(), Unmapped> {
    for &source in sources {
        let start = bytes.len();
        bytes.resize(start + source.len, 0);
        if source.backing != Backing::Void {
            memory.read(source, &mut bytes[start..])?;
        }
    }
    Ok(())
}
