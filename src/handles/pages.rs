//! Zeroed memory that no reference ever points into.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use super::Context;
use crate::{Access, Errno, Error, Result};

const PAGE: usize = 4096;
/// The largest base page in common use. Memory and iova agree within it on any such system.
const LARGE_PAGE: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug)]
enum Allocation {
    Heap(NonNull<u8>, Layout),
    /// Pages of its own, which can be given back to the system one by one.
    Mapped(MmapRaw),
}

#[derive(Debug)]
pub(super) struct Pages {
    allocation: Allocation,
    start: *mut u8,
    is_huge: bool,
}

// SAFETY: it owns its memory, and only hands out the address.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Room for `len` bytes in whole pages, starting on a page or at `iova`'s offset in one.
    pub fn new(context: &Context, len: usize, access: Access, iova: Option<u64>) -> Result<Self> {
        let is_huge = access.contains(Access::ON_DEMAND | Access::HUGETLB);
        let iova = iova.or(access.contains(Access::ZERO_BASED).then_some(0));
        let page = if is_huge { HUGE_PAGE } else { iova.map_or(PAGE, |_| LARGE_PAGE) };
        let offset = iova.map_or(0, |iova| (iova % page as u64) as usize);
        let is_reserved = is_huge && context.verbs().needs_real_huge_pages();
        // Aligned by hand: only an unaligned request gets zero pages lazily from the system.
        let whole =
            len.checked_add(offset).and_then(|end| end.max(1).checked_next_multiple_of(page));
        let size = whole.and_then(|whole| whole.checked_add(if is_reserved { 0 } else { page }));
        let allocation = size.and_then(|size| match access.contains(Access::ON_DEMAND) {
            true => map(size, is_reserved).ok().map(Allocation::Mapped),
            false => allocate(size),
        });
        let Some(allocation) = allocation else {
            let kind = if is_reserved { " in huge pages; are any reserved?" } else { "" };
            let cause = format!("cannot allocate {len} bytes{kind}");
            return Err(Error::new(Errno::ENOMEM, cause).in_call("reg_mr"));
        };
        let base = match &allocation {
            Allocation::Heap(base, _) => base.as_ptr(),
            Allocation::Mapped(mapping) => mapping.as_mut_ptr(),
        };
        let start = base.map_addr(|addr| addr.next_multiple_of(page) + offset);
        Ok(Self { allocation, start, is_huge })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// What to discard for `len` bytes from `offset`, if these pages can be discarded at all.
    pub fn discardable(&self, offset: usize, len: usize) -> Option<(*mut u8, usize)> {
        let Allocation::Mapped(_) = self.allocation else { return None };
        let (start, page) =
            (self.start.wrapping_add(offset), if self.is_huge { HUGE_PAGE } else { 1 });
        let before = start.addr() % page;
        Some((start.wrapping_sub(before), (before + len).next_multiple_of(page)))
    }
}

fn allocate(size: usize) -> Option<Allocation> {
    let layout = Layout::array::<u8>(size).ok()?;
    // SAFETY: the size is not zero.
    NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).map(|base| Allocation::Heap(base, layout))
}

fn map(size: usize, is_huge: bool) -> io::Result<MmapRaw> {
    let mut options = MmapOptions::new();
    match is_huge {
        true => options.huge(Some(HUGE_PAGE.ilog2() as u8)),
        false => options.no_reserve_swap(),
    };
    options.len(size).map_anon().map(MmapRaw::from)
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Allocation::Heap(base, layout) = self.allocation {
            // SAFETY: allocated in `allocate`, with this layout.
            unsafe { alloc::dealloc(base.as_ptr(), layout) };
        }
    }
}
