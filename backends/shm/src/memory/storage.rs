//! Memory for the registry, straight from the kernel.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use allocator_api2::alloc::{AllocError, Allocator};
use allocator_api2::vec::Vec;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::pointer;

/// A multiple of every page size.
const GRAIN: usize = 64 << 10;
const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const FLAGS: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// An address in the first thread's stack, which is at the top of the address space.
pub(super) fn first_stack() -> usize {
    // SAFETY: it only reads what the process started with.
    unsafe { libc::getauxval(libc::AT_RANDOM) as usize }
}

/// Maps zeros far from where the kernel puts the program's mappings. Else they would fill the hole
/// that the program has just made, and that it may expect to find empty.
pub(super) fn map_far_away(len: usize) -> Option<Range<usize>> {
    static USED: AtomicUsize = AtomicUsize::new(0);
    let top = first_stack().max(1 << 30).checked_next_power_of_two().unwrap_or(usize::MAX);
    let used = USED.fetch_add(len.checked_next_multiple_of(GRAIN)?, Ordering::Relaxed);
    let hint = top / 8 * 3 + used % (top / 8);
    // SAFETY: without `FIXED`, it replaces nothing.
    let start = unsafe { mm::mmap_anonymous(pointer(hint), len, RIGHTS, FLAGS) }.ok()?;
    Some(start.expose_provenance()..start.addr() + len)
}

/// Puts fresh zeros in the place of a range.
///
/// # Safety
///
/// As for [`unmap`].
pub(super) unsafe fn map_again(range: Range<usize>) {
    let flags = FLAGS | MapFlags::FIXED;
    // SAFETY: the caller's promise.
    _ = unsafe { mm::mmap_anonymous(pointer(range.start), range.len(), RIGHTS, flags) };
}

/// # Safety
///
/// The range must have come from [`map_far_away`], and be used no more.
pub(super) unsafe fn unmap(range: Range<usize>) {
    // SAFETY: the caller's promise.
    _ = unsafe { mm::munmap(pointer(range.start), range.len()) };
}

#[derive(Clone, Copy)]
pub(super) struct FarAway;

// SAFETY: each block is a mapping of its own, and a page is aligned enough for what is kept here.
unsafe impl Allocator for FarAway {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = map_far_away(layout.size()).ok_or(AllocError)?;
        let start = NonNull::new(pointer(block.start).cast()).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, block.len()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { unmap(block.addr().get()..block.addr().get() + layout.size()) }
    }
}

enum Slot<T> {
    Used(T),
    Free { next: Option<u32> },
}

/// Values under small numbers, which are used again.
pub(super) struct Slab<T> {
    slots: Vec<Slot<T>, FarAway>,
    first_free: Option<u32>,
}

impl<T> Slab<T> {
    pub fn new() -> Self {
        Self { slots: Vec::new_in(FarAway), first_free: None }
    }

    /// Every number in use is below this.
    pub fn end(&self) -> u32 {
        self.slots.len() as u32
    }

    /// `None` if memory has run out.
    pub fn insert(&mut self, value: T) -> Option<u32> {
        let Some(index) = self.first_free else {
            let index = Some(self.end()).filter(|&end| end < u32::MAX)?;
            self.slots.try_reserve(1).ok()?;
            self.slots.push(Slot::Used(value));
            return Some(index);
        };
        let slot = &mut self.slots[index as usize];
        if let Slot::Free { next } = std::mem::replace(slot, Slot::Used(value)) {
            self.first_free = next;
        }
        Some(index)
    }

    pub fn remove(&mut self, index: u32) {
        if let Some(slot @ Slot::Used(_)) = self.slots.get_mut(index as usize) {
            *slot = Slot::Free { next: self.first_free.replace(index) };
        }
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        let Slot::Used(value) = self.slots.get(index as usize)? else { return None };
        Some(value)
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        let Slot::Used(value) = self.slots.get_mut(index as usize)? else { return None };
        Some(value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        (0..self.end()).filter_map(|index| self.get(index))
    }
}
