//! glibc's `malloc`, which unmaps big blocks and trims its heap past every hook.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::change::{Change, note_trimmed_heap};
use crate::memory::registry::Registry;
use crate::memory::shelter::Threat;

const IS_MAPPED: usize = 2;
const FLAGS: usize = 7;

/// What glibc keeps just before a block.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    /// In a mapped block, how far into the mapping the header is.
    offset: usize,
    /// The bytes from the header on, with flags.
    size: usize,
}

fn header_of(block: *mut c_void) -> *mut Header {
    block.cast::<Header>().wrapping_sub(1)
}

/// The mapping that a block has to itself, if it has one.
unsafe fn mapping_of(block: *mut c_void, page: usize) -> Option<Range<usize>> {
    let header = header_of(block);
    // SAFETY: the caller's promise that it is glibc's. The offset is only read where it is one.
    let Header { offset, size } = unsafe {
        if block.is_null() || (*header).size & IS_MAPPED == 0 {
            return None;
        }
        header.read()
    };
    let pages = header.addr().checked_sub(offset)?..header.addr().checked_add(size & !FLAGS)?;
    (pages.start | pages.end).is_multiple_of(page).then_some(pages)
}

/// Makes a call that may trim the heap.
fn in_heap<R>(registry: &Registry, next: impl FnOnce() -> R) -> R {
    let (old_end, result) = (end_of_heap(), next());
    if end_of_heap() < old_end {
        note_trimmed_heap(registry, old_end.next_multiple_of(registry.pager.page), end_of_heap);
    }
    result
}

/// What `sbrk(0)` gives. UCX overwrites that function with one that takes its locks.
fn end_of_heap() -> usize {
    unsafe extern "C" {
        static __curbrk: AtomicUsize;
    }
    // SAFETY: glibc defines it as a pointer, and changes it with plain stores.
    unsafe { __curbrk.load(Ordering::Relaxed) }
}

/// Stands around glibc's `free`.
///
/// # Safety
///
/// `block` must be null or glibc's, and `next` must free it.
pub unsafe fn free(block: *mut c_void, next: impl FnOnce()) {
    let Some(registry) = Registry::in_use() else { return next() };
    let page = registry.pager.page;
    // SAFETY: the caller's promise.
    unsafe {
        let Some(pages) = mapping_of(block, page) else { return in_heap(registry, next) };
        // glibc still has to read the header.
        let body = block.addr().next_multiple_of(page);
        let head = Change::begin(registry, pages.start..body, Some(Threat::Remap));
        let body = Change::begin(registry, body..pages.end, Some(Threat::Unmap));
        next();
        head.end(true);
        body.end(true);
    }
}

/// Stands around glibc's `realloc`.
///
/// # Safety
///
/// `block` must be null or glibc's, and `next` must reallocate it to `size`.
pub unsafe fn realloc(
    block: *mut c_void,
    size: usize,
    next: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    let Some(registry) = Registry::in_use() else { return next() };
    let page = registry.pager.page;
    // SAFETY: the caller's promise. A block that keeps its place in a mapping was remapped.
    unsafe {
        let Some(old) = mapping_of(block, page) else { return in_heap(registry, next) };
        let offset = block.addr() - old.start;
        let change = Change::begin(registry, old, Some(Threat::Remap));
        let resized = next();
        match mapping_of(resized, page).filter(|new| resized.addr() - new.start == offset) {
            Some(new) => {
                // The shelter's copy of the first page has the old header.
                let header = header_of(resized).read();
                change.end_at(new);
                if (*header_of(resized)).size != header.size {
                    header_of(resized).write(header);
                }
            }
            None => change.end(!resized.is_null() || size == 0),
        }
        resized
    }
}
