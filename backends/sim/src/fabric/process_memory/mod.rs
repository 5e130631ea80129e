//! Host memory, when the host is this process.
#![allow(unsafe_code)]

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use verbsim_api::Result;

use crate::model::{HostMemory, Mapping, Span, Unmapped};
pub use system::{Guard, map_file};

/// The model's page.
const PAGE: usize = 4096;

/// The model passes only ranges of regions that are registered at this moment, and writes only
/// where the region's rights allow. `Verbs::reg_mr` makes its caller keep those free of references,
/// and valid if they are pinned. Copies in and out take the fabric's lock, which is held here, so
/// none races.
#[derive(Default)]
pub(crate) struct ProcessMemory {
    guard: Option<Guard>,
}

impl ProcessMemory {
    /// # Safety
    ///
    /// What is mapped of the ranges must be the caller's to read and to write. If `is_pinned`,
    /// all of both is. They may overlap.
    #[inline]
    unsafe fn transfer(
        &mut self,
        (from, to, len): (*const u8, *mut u8, usize),
        is_pinned: bool,
    ) -> Result<(), Unmapped> {
        // SAFETY: the caller's promise.
        unsafe {
            if is_pinned {
                to.copy_from(from, len);
                return Ok(());
            }
            self.transfer_unpinned(from, to, len)
        }
    }

    /// Out of line, so that the usual copy sets up no frame for it.
    #[inline(never)]
    unsafe fn transfer_unpinned(
        &mut self,
        from: *const u8,
        to: *mut u8,
        len: usize,
    ) -> Result<(), Unmapped> {
        // SAFETY: as for `transfer`.
        unsafe { self.guard.as_mut().ok_or(Unmapped)?.copy(from, to, len) }
    }
}

impl HostMemory for ProcessMemory {
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), Unmapped> {
        let copy =
            (with_exposed_provenance(from.start), into.as_mut_ptr(), from.len.min(into.len()));
        // SAFETY: `from` is registered memory, as above, and `into` is borrowed.
        unsafe { self.transfer(copy, from.is_pinned()) }
    }

    fn write(&mut self, from: &[u8], to: Span) -> Result<(), Unmapped> {
        let copy = (from.as_ptr(), with_exposed_provenance_mut(to.start), from.len().min(to.len));
        // SAFETY: `to` is writable registered memory, as above, and `from` is borrowed.
        unsafe { self.transfer(copy, to.is_pinned()) }
    }

    fn copy(&mut self, from: Span, to: Span) -> Result<(), Unmapped> {
        let (source, target) =
            (with_exposed_provenance(from.start), with_exposed_provenance_mut(to.start));
        // SAFETY: both are registered memory, as above.
        unsafe {
            self.transfer(
                (source, target, from.len.min(to.len)),
                from.is_pinned() && to.is_pinned(),
            )
        }
    }

    fn expect_unpinned(&mut self) -> Result<()> {
        if self.guard.is_none() {
            self.guard = Some(Guard::new()?);
        }
        Ok(())
    }

    fn map_file(
        &mut self,
        fd: i32,
        range: (u64, usize),
        writable: bool,
    ) -> Result<Box<dyn Mapping>> {
        map_file(fd, range, writable)
    }
}

/// Zeroes the pages that a range touches, and says which those are.
///
/// # Safety
///
/// The pages must be private and anonymous, and the caller's to write.
pub(super) unsafe fn discard(start: *mut u8, len: usize) -> Span {
    let first = start.map_addr(|addr| addr - addr % PAGE);
    let len = if len == 0 { 0 } else { (start.addr() % PAGE + len).next_multiple_of(PAGE) };
    // SAFETY: the caller's promise.
    unsafe {
        if !system::give_back(first, len) {
            first.write_bytes(0, len);
        }
    }
    Span::pinned(first.addr(), len)
}
