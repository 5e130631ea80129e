//! The memory of a program that verbsim knows nothing about.
//!
//! No address can crash the library: a copy goes through the kernel, unless its fault would be
//! caught. No process can pin its own pages, so [`calls`] stands around the calls that would take
//! them away, and moves them to a *shelter* first.
//!
//! Those calls come from inside allocators. So nothing under the registry's lock allocates, calls
//! a function that can be hooked, or waits for another lock.
#![allow(unsafe_code)]

pub mod calls;
mod direct;
mod filter;
mod invalidations;
mod kernel;
mod lock;
mod maps;
mod pins;
mod probe;
mod registry;
mod shelter;
mod storage;
#[cfg(test)]
mod tests;
mod transfer;

use std::ops::Range;

use verbsim_api::{Errno, Error, Result};
use verbsim_sim::remote::{Backing, Hold, HostMemory, Mapping, Span, Unmapped, map_file};

use kernel::Direction;
use registry::Registry;

/// The way to this process's memory, for a new member. In the child of a `fork` it starts afresh.
pub(crate) fn open(enforces_memlock: bool) -> Result<Box<dyn HostMemory>> {
    let registry = Registry::of_this_process();
    let next_invalidation = registry.invalidations.end();
    let mut memory = ProgramMemory { registry, enforces_memlock, next_invalidation };
    // The kernel's first copy finds out whether it takes sockets, while an error can be explained.
    let byte = [0u8];
    let unpinned =
        Span { start: byte.as_ptr().expose_provenance(), len: 1, backing: Backing::File };
    _ = memory.read(unpinned, &mut [0]);
    match registry.state.lock().and_then(|state| state.copier.kernel.obstacle()) {
        None => Ok(Box::new(memory)),
        Some(obstacle) => Err(Error::new(
            Errno::ENOMEM,
            format!(
                "process_vm_readv is refused, and so is a socket pair to copy through: {obstacle}"
            ),
        )),
    }
}

struct ProgramMemory {
    registry: &'static Registry,
    enforces_memlock: bool,
    next_invalidation: u64,
}

impl ProgramMemory {
    fn transfer(&self, from: &[Span], to: &[Span], direction: Direction) -> Result<(), Unmapped> {
        // A thread-local's first use may allocate, so this comes before the lock.
        let is_open_to_faults = direct::is_open_to_faults();
        let mut state = self.registry.state.lock().ok_or(Unmapped)?;
        // SAFETY: the lock is held.
        let direct = is_open_to_faults.then(|| unsafe { direct::Direct::get() }).flatten();
        let registry::State { pins, copier } = &mut *state;
        // SAFETY: each span is a borrowed slice or registered memory, which the program has left
        // to the device.
        unsafe { copier.transfer(pins, (from, to), direction, direct) }
    }
}

impl HostMemory for ProgramMemory {
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), Unmapped> {
        self.gather(&[from], into)
    }

    fn write(&mut self, from: &[u8], to: Span) -> Result<(), Unmapped> {
        self.scatter(from, &[to])
    }

    fn copy(&mut self, from: Span, to: Span) -> Result<(), Unmapped> {
        self.copy_all(&[from], &[to])
    }

    fn gather(&mut self, from: &[Span], into: &mut [u8]) -> Result<(), Unmapped> {
        let into = Span::pinned(into.as_mut_ptr().expose_provenance(), into.len());
        self.transfer(from, &[into], Direction::FromProgram)
    }

    fn scatter(&mut self, from: &[u8], to: &[Span]) -> Result<(), Unmapped> {
        let from = Span::pinned(from.as_ptr().expose_provenance(), from.len());
        self.transfer(&[from], to, Direction::ToProgram)
    }

    fn copy_all(&mut self, from: &[Span], to: &[Span]) -> Result<(), Unmapped> {
        let is_overwritten = |source: &Span| {
            let mut targets = to.iter().filter(|target| target.backing != Backing::Void);
            targets.any(|target| !overlap(&range_of(*source), &range_of(*target)).is_empty())
        };
        if !from.iter().any(is_overwritten) {
            return self.transfer(from, to, Direction::ToProgram);
        }
        let mut bytes = vec![0; from.iter().map(|source| source.len).sum()];
        self.gather(from, &mut bytes)?;
        self.scatter(&bytes, to)
    }

    fn pin(&mut self, range: Span, writable: bool) -> Result<Option<Box<dyn Hold>>> {
        let pin = self.registry.pin(range_of(range), writable, self.enforces_memlock)?;
        Ok(Some(Box::new(pin)))
    }

    fn watch(&mut self, range: Span) -> Option<Box<dyn Hold>> {
        Some(Box::new(self.registry.watch(range_of(range))))
    }

    fn expect_unpinned(&mut self) -> Result<()> {
        Ok(())
    }

    fn fault(&mut self, byte: Span, writes: bool) -> Result<bool, Unmapped> {
        let pager = self.registry.pager;
        let page = pager.pages_of(range_of(byte)).ok_or(Unmapped)?;
        if writes && pager.populate(page.clone(), true).is_ok() {
            return Ok(true);
        }
        pager.populate(page, false).map(|()| false)
    }

    fn resident(&mut self, range: Span, each: &mut dyn FnMut(Span)) -> Result<(), Unmapped> {
        let (pager, range) = (self.registry.pager, range_of(range));
        let pages = pager.pages_of(range.clone()).ok_or(Unmapped)?;
        pager.resident(pages, |page| each(span_of(overlap(&page, &range))))
    }

    fn map_file(
        &mut self,
        fd: i32,
        range: (u64, usize),
        writable: bool,
    ) -> Result<Box<dyn Mapping>> {
        map_file(fd, range, writable)
    }

    fn is_stale(&mut self, span: Span) -> bool {
        self.registry.state.lock().is_some_and(|state| state.pins.is_stale(span))
    }

    fn drain_invalidations(&mut self, each: &mut dyn FnMut(Span)) {
        let invalidations = &self.registry.invalidations;
        if invalidations.end() != self.next_invalidation {
            invalidations.read(&mut self.next_invalidation, |range| each(span_of(range)));
        }
    }
}

fn range_of(span: Span) -> Range<usize> {
    span.start..span.start.saturating_add(span.len)
}

fn span_of(range: Range<usize>) -> Span {
    Span::pinned(range.start, range.len())
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn pointer(address: usize) -> *mut std::ffi::c_void {
    std::ptr::with_exposed_provenance_mut(address)
}
