//! Faulting pages in, and asking which are in. Neither changes what they hold.

use std::ops::Range;

use libc::c_int;
use rustix::io::Errno;
use rustix::mm::{self, Advice};
use verbsim_sim::remote::Unmapped;

use super::pointer;

#[derive(Clone, Copy)]
pub(super) struct Pager {
    pub page: usize,
    /// Linux has had `MADV_POPULATE_READ` and `MADV_POPULATE_WRITE` since 5.14.
    can_populate: bool,
}

impl Pager {
    pub fn new() -> Self {
        // SAFETY: advice for no bytes only checks that the kernel knows it.
        let known = unsafe { mm::madvise(pointer(0), 0, Advice::LinuxPopulateRead) };
        Self { page: rustix::param::page_size(), can_populate: known.is_ok() }
    }

    /// The whole pages that a range touches.
    pub fn pages_of(self, range: Range<usize>) -> Option<Range<usize>> {
        Some(range.start - range.start % self.page..range.end.checked_next_multiple_of(self.page)?)
    }

    pub fn populate(self, pages: Range<usize>, writes: bool) -> Result<(), Unmapped> {
        if !self.can_populate {
            return pages.step_by(self.page).try_for_each(|page| touch(page, writes));
        }
        let advice = if writes { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
        // SAFETY: this advice changes no contents, and the kernel checks the range.
        let advise = || unsafe { mm::madvise(pointer(pages.start), pages.len(), advice) };
        rustix::io::retry_on_intr(advise).map_err(|_| Unmapped)
    }

    /// Visits the pages that are in memory.
    pub fn resident(
        self,
        pages: Range<usize>,
        mut visit: impl FnMut(Range<usize>),
    ) -> Result<(), Unmapped> {
        let mut flags = [0u8; 1024];
        for start in pages.clone().step_by(flags.len() * self.page) {
            let len = (flags.len() * self.page).min(pages.end - start);
            // SAFETY: there is a flag for each page, and the kernel checks the range.
            if unsafe { libc::mincore(pointer(start), len, flags.as_mut_ptr()) } != 0 {
                return Err(Unmapped);
            }
            let flagged = (start..start + len).step_by(self.page).zip(&flags);
            flagged
                .filter(|(_, flag)| *flag & 1 != 0)
                .for_each(|(at, _)| visit(at..at + self.page));
        }
        Ok(())
    }
}

/// Has the kernel compare the page's first word, or add 0 to it atomically. Writing back what was
/// read could undo another thread's store.
fn touch(page: usize, writes: bool) -> Result<(), Unmapped> {
    let unwatched = &raw const page;
    let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0x7a5);
    let futex = |first: usize, op: c_int, second: usize, argument: c_int| {
        let op = op | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: neither operation changes a word. At worst one wakes a waiter, as futexes may.
        unsafe { libc::syscall(libc::SYS_futex, first, op, 0usize, 0usize, second, argument) }
    };
    let result = match writes {
        true => futex(unwatched.addr(), libc::FUTEX_WAKE_OP, page, add_nothing),
        false => futex(page, libc::FUTEX_CMP_REQUEUE, unwatched.addr(), 0),
    };
    let differs = || super::kernel::last_error() == Errno::AGAIN;
    if result >= 0 || differs() { Ok(()) } else { Err(Unmapped) }
}
