//! Zeroed memory that no reference ever points into.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::{Errno, Error, Result};

const PAGE: usize = 4096;
/// The largest base page in common use. Memory and iova agree within it on any such system.
const LARGE_PAGE: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Pages {
    allocation: NonNull<u8>,
    layout: Layout,
    start: *mut u8,
}

impl Pages {
    /// Room for `len` bytes in whole pages, starting on a page or at `iova`'s offset in one.
    pub fn new(len: usize, iova: Option<u64>) -> Result<Self> {
        let (page, offset) =
            iova.map_or((PAGE, 0), |iova| (LARGE_PAGE, (iova % LARGE_PAGE as u64) as usize));
        let no_memory =
            || Error::new(Errno::ENOMEM, format!("cannot allocate {len} bytes")).in_call("reg_mr");
        // Aligned by hand: only an unaligned request gets zero pages lazily from the system.
        let size = len.checked_add(offset + 2 * page).ok_or_else(no_memory)?;
        let layout = Layout::array::<u8>(size).map_err(|_| no_memory())?;
        // SAFETY: the size is not zero.
        let allocation =
            NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(no_memory)?;
        let start = allocation.as_ptr().map_addr(|addr| addr.next_multiple_of(page) + offset);
        Ok(Self { allocation, layout, start })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: allocated in `new`, with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) };
    }
}
