//! What the model asks of the host's memory.

use verbsim_api::Result;

use super::{Backing, PinId, Span, pair_up};

/// The memory is not there.
#[derive(Clone, Copy, Debug)]
pub struct Unmapped;

/// A file's pages in host memory, which stay there until it is dropped.
pub trait Mapping: Send {
    /// The address of the first byte that was asked for.
    fn start(&self) -> usize;
}

/// What the host does for one registration, until this is dropped.
pub trait Hold: Send {
    /// The pin that the registration's spans name.
    fn pin(&self) -> PinId {
        PinId::NONE
    }
}

/// Host memory. The model passes only spans that it has just resolved through a live key, and void
/// ones only in lists. The defaults suit a host whose callers keep their memory valid.
pub trait HostMemory: Send {
    /// Fills `into`, which is as long as the span.
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), Unmapped>;

    /// Fills the span, which is as long as `from`.
    fn write(&mut self, from: &[u8], to: Span) -> Result<(), Unmapped>;

    /// Copies between spans that are equally long, and may overlap.
    fn copy(&mut self, from: Span, to: Span) -> Result<(), Unmapped>;

    /// Fills `into` from spans whose lengths add up to its own.
    fn gather(&mut self, from: &[Span], mut into: &mut [u8]) -> Result<(), Unmapped> {
        for &source in from {
            let part = into.split_off_mut(..source.len).ok_or(Unmapped)?;
            match source.backing {
                Backing::Void => part.fill(0),
                _ => self.read(source, part)?,
            }
        }
        Ok(())
    }

    /// Fills spans whose lengths add up to that of `from`, in their order.
    fn scatter(&mut self, mut from: &[u8], to: &[Span]) -> Result<(), Unmapped> {
        for &target in to {
            let part = from.split_off(..target.len).ok_or(Unmapped)?;
            if target.backing != Backing::Void {
                self.write(part, target)?;
            }
        }
        Ok(())
    }

    /// Copies between lists that hold equally many bytes, in their order. No source is void.
    fn copy_all(&mut self, from: &[Span], to: &[Span]) -> Result<(), Unmapped> {
        let mut copy = |from: Span, to: Span| match to.backing {
            Backing::Void => Ok(()),
            _ => self.copy(from, to),
        };
        match (from, to) {
            (&[from], &[to]) if from.len == to.len => copy(from, to),
            _ => pair_up(from, to, copy),
        }
    }

    /// Pins the pages of a new region, or says why they cannot be.
    fn pin(&mut self, _range: Span, _writable: bool) -> Result<Option<Box<dyn Hold>>> {
        Ok(None)
    }

    /// Starts to report the range of a new on-demand region to
    /// [`drain_invalidations`](Self::drain_invalidations).
    fn watch(&mut self, _range: Span) -> Option<Box<dyn Hold>> {
        None
    }

    /// Called before any span that is not pinned is used.
    fn expect_unpinned(&mut self) -> Result<()>;

    /// Brings in the page of a one-byte span, for writing if `writes` and the page allows it. Says
    /// whether it did so for writing.
    fn fault(&mut self, byte: Span, writes: bool) -> Result<bool, Unmapped> {
        self.read(byte, &mut [0]).map(|()| writes)
    }

    /// Hands over the parts of `range` whose pages the CPU has, if the host can tell.
    fn resident(&mut self, _range: Span, _each: &mut dyn FnMut(Span)) -> Result<(), Unmapped> {
        Ok(())
    }

    /// Maps the bytes of a dma-buf that an offset and a length name.
    fn map_file(
        &mut self,
        fd: i32,
        range: (u64, usize),
        writable: bool,
    ) -> Result<Box<dyn Mapping>>;

    /// Whether some of a pinned span's pages are no longer the ones at their address.
    fn is_stale(&mut self, _span: Span) -> bool {
        false
    }

    /// Hands over the ranges whose pages the host has taken away since the last call.
    fn drain_invalidations(&mut self, _each: &mut dyn FnMut(Span)) {}
}
