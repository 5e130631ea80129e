//! One call's effect on a range, as the registry needs to hear of it. All of it keeps `errno`.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::memory::registry::{Registry, State};
use crate::memory::shelter::{Kept, Threat, Ticket};

/// A call that is under way.
#[must_use]
pub(super) struct Change {
    registry: &'static Registry,
    pages: Range<usize>,
    ticket: Option<Ticket>,
}

impl Change {
    /// # Safety
    ///
    /// The program must be about to do that to the pages.
    pub unsafe fn begin(
        registry: &'static Registry,
        pages: Range<usize>,
        threat: Option<Threat>,
    ) -> Self {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let ticket = threat.filter(|_| registry.pinned.may_overlap(&pages)).and_then(|threat| {
            let ticket = Ticket(CALLS.fetch_add(1, Ordering::Relaxed));
            // SAFETY: the caller's promise.
            let shelter =
                |state: &mut State| unsafe { state.shelter(pages.clone(), threat, ticket) };
            with_state(registry, shelter).map(|()| ticket)
        });
        Self { registry, pages, ticket }
    }

    /// The call has done what it threatened, or has failed and left the pages as they were.
    pub fn end(self, has_succeeded: bool) {
        let kept = Kept { range: self.pages.clone(), now_at: self.pages.start };
        if has_succeeded {
            invalidate(self.registry, self.pages.clone());
        }
        // SAFETY: the pages are the program's own, where it pinned them.
        unsafe { self.finish((!has_succeeded).then_some(&kept)) };
    }

    /// The call has made the pages the start of `new`, as far as they fit.
    ///
    /// # Safety
    ///
    /// That must be true.
    pub unsafe fn end_at(self, new: Range<usize>) {
        let (old, len) = (self.pages.clone(), self.pages.len().min(new.len()));
        let unmoved = if new.start == old.start { len } else { 0 };
        invalidate(self.registry, old.start + unmoved..old.end);
        note_new_mapping(self.registry, new.start + unmoved..new.end);
        // SAFETY: the caller's promise.
        unsafe {
            self.finish(Some(&Kept { range: old.start..old.start + len, now_at: new.start }))
        };
    }

    unsafe fn finish(self, kept: Option<&Kept>) {
        if let Some(ticket) = self.ticket {
            // SAFETY: the caller's promise.
            with_state(self.registry, |state| unsafe { state.finish(ticket, kept) });
        }
    }
}

/// A pin that still leads into a new mapping has lost its pages to a call that no hook saw.
pub(super) fn note_new_mapping(registry: &Registry, pages: Range<usize>) {
    if registry.pinned.may_overlap(&pages) {
        with_state(registry, |state| state.pins.lose(pages));
    }
}

/// The heap has shrunk from `old_end`, and it is too late to save its pages.
pub(super) fn note_trimmed_heap(registry: &Registry, old_end: usize, end: impl Fn() -> usize) {
    let trimmed = || end().next_multiple_of(registry.pager.page)..old_end;
    invalidate(registry, trimmed());
    if registry.pinned.may_overlap(&trimmed()) {
        // It asks again under the lock, since another thread may have grown the heap and pinned it.
        with_state(registry, |state| state.pins.lose(trimmed()));
    }
}

fn invalidate(registry: &Registry, pages: Range<usize>) {
    if registry.paged.may_overlap(&pages) && registry.is_ours() {
        registry.invalidations.push(pages);
    }
}

/// Signals wait meanwhile, since a handler might call a verb, or never return.
pub(in crate::memory) fn with_state<R>(
    registry: &Registry,
    work: impl FnOnce(&mut State) -> R,
) -> Option<R> {
    if !registry.is_ours() {
        return None;
    }
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
        let result = registry.state.lock_unless_stuck().map(|mut state| work(&mut state));
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        *libc::__errno_location() = errno;
        result
    }
}
