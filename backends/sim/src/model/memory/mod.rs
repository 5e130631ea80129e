//! Registered memory: the model's only way to the host's, and payloads that point into it.

mod device;
mod host;
mod keys;
mod overlap;
mod paging;
mod region;
mod window;

use bytes::Bytes;
use smallvec::SmallVec;
use verbsim_api::Result;

pub(super) use device::DeviceMemory;
pub use host::{Hold, HostMemory, Mapping, Unmapped};
pub(super) use keys::{Grant, Key, Keys, Scope};
pub(super) use window::BindRequest;

/// The host's name for the pages that it pinned for one registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinId(pub u32);

impl PinId {
    /// No pin is needed: whoever owns the memory keeps it at its address.
    pub const NONE: Self = Self(u32::MAX);
}

/// What keeps a span's memory there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// A pin, which keeps the pages even if their addresses come to mean others.
    Pinned(PinId),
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
    /// The address that its first byte had when it was registered.
    pub start: usize,
    /// Its length in bytes.
    pub len: usize,
    /// What keeps it there.
    pub backing: Backing,
}

impl Span {
    /// Memory that stays at its address.
    pub fn pinned(start: usize, len: usize) -> Self {
        Self { start, len, backing: Backing::Pinned(PinId::NONE) }
    }

    /// Whether copies to and from it always succeed.
    pub fn is_pinned(self) -> bool {
        matches!(self.backing, Backing::Pinned(_))
    }

    /// Whether it belongs to an on-demand region.
    pub fn is_paged(self) -> bool {
        matches!(self.backing, Backing::Paged(_))
    }

    /// Whether `part` starts inside it, and is kept there in the same way.
    pub(crate) fn has(self, part: Self) -> bool {
        self.backing == part.backing && part.start.wrapping_sub(self.start) < self.len
    }

    fn part(self, offset: usize, len: usize) -> Self {
        Self { start: self.start + offset, len, ..self }
    }

    /// Removes the first `len` bytes, and returns them.
    pub fn split_off_front(&mut self, len: usize) -> Self {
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
    #[inline]
    pub fn gather(spans: Spans, memory: &mut dyn HostMemory) -> Result<Self, Unmapped> {
        if spans.iter().all(|span| span.is_pinned()) {
            return Ok(Self::Gather(spans));
        }
        Self::Gather(spans).to_bytes(memory).map(Self::Owned)
    }

    #[inline]
    pub fn len(&self) -> u32 {
        match self {
            Self::Gather(spans) => match spans[..] {
                [only] => only.len as u32,
                _ => spans.iter().map(|span| span.len as u32).sum(),
            },
            Self::Owned(bytes) => bytes.len() as u32,
        }
    }

    /// `len` of its bytes, from `offset` on.
    pub fn part(&self, offset: u32, len: u32) -> Self {
        let (mut skip, mut len) = (offset as usize, len as usize);
        match self {
            Self::Owned(bytes) => Self::Owned(bytes.slice(skip..skip + len)),
            Self::Gather(spans) => {
                let parts = spans.iter().map(|span| {
                    let skipped = skip.min(span.len);
                    let taken = len.min(span.len - skipped);
                    (skip, len) = (skip - skipped, len - taken);
                    span.part(skipped, taken)
                });
                Self::Gather(parts.filter(|part| part.len > 0).collect())
            }
        }
    }

    /// The data as it is now, to keep.
    pub fn to_bytes(&self, memory: &mut dyn HostMemory) -> Result<Bytes, Unmapped> {
        let mut bytes = Vec::new();
        match self {
            Self::Owned(bytes) => Ok(bytes.clone()),
            Self::Gather(spans) => append_bytes(spans, &mut bytes, memory).map(|()| bytes.into()),
        }
    }

    /// Copies the data into `targets`, whose lengths add up to its own, in ascending order.
    #[inline]
    pub fn place(&self, targets: &[Span], memory: &mut dyn HostMemory) -> Result<(), Unmapped> {
        match self {
            Self::Owned(bytes) => memory.scatter(bytes, targets),
            Self::Gather(sources) => memory.copy_all(sources, targets),
        }
    }
}

/// Cuts two lists that hold equally many bytes into pairs of equally long spans.
#[inline]
pub fn pair_up(
    sources: &[Span],
    targets: &[Span],
    mut each: impl FnMut(Span, Span) -> Result<(), Unmapped>,
) -> Result<(), Unmapped> {
    let mut sources = sources.iter().copied();
    let mut source = Span::pinned(0, 0);
    for &(mut target) in targets {
        while target.len > 0 {
            if source.len == 0 {
                source = sources.next().ok_or(Unmapped)?;
            }
            let len = source.len.min(target.len);
            each(source.split_off_front(len), target.split_off_front(len))?;
        }
    }
    Ok(())
}

/// Copies `bytes` into `targets`, whose lengths add up to its own.
pub(crate) fn place_bytes(
    bytes: &[u8],
    targets: &[Span],
    memory: &mut dyn HostMemory,
) -> Result<(), Unmapped> {
    memory.scatter(bytes, targets)
}

/// Appends what `sources` hold to `bytes`.
pub(crate) fn append_bytes(
    sources: &[Span],
    bytes: &mut Vec<u8>,
    memory: &mut dyn HostMemory,
) -> Result<(), Unmapped> {
    let start = bytes.len();
    bytes.resize(start + sources.iter().map(|source| source.len).sum::<usize>(), 0);
    memory.gather(sources, &mut bytes[start..])
}
