//! What has to happen around the libc calls that take pages away, or that deal with signals.
//!
//! Each function takes the call's arguments, and `next`, which makes the call. It returns what
//! `next` does, with its `errno`. None allocates, or takes the fabric's lock.
//!
//! # Safety
//!
//! `next` must make that very call, and the call must be sound.
#![allow(clippy::missing_safety_doc, reason = "the condition that all share stands above")]

mod change;
mod heap;

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;

use libc::{MAP_FAILED, MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};

use super::direct;
use super::maps::segment_at;
use super::registry::Registry;
use super::shelter::Threat;
pub(super) use change::with_state;
use change::{Change, note_new_mapping};
pub use heap::{free, realloc};

const MADV_GUARD_INSTALL: c_int = 102;

/// Whether anything is registered. If not, a call needs nothing around it.
#[inline]
pub fn is_watching() -> bool {
    Registry::in_use().is_some()
}

/// The pages that a call names, unless nothing is registered, or the kernel will refuse them.
fn pages(start: *const c_void, len: usize) -> Option<(&'static Registry, Range<usize>)> {
    let (registry, start) = (Registry::in_use()?, start.addr());
    let pages = registry.pager.pages_of(start..start.checked_add(len)?)?;
    (pages.start == start && pages.end <= isize::MAX.cast_unsigned()).then_some((registry, pages))
}

unsafe fn begin(start: *const c_void, len: usize, threat: Option<Threat>) -> Option<Change> {
    // SAFETY: the caller's promise.
    pages(start, len).map(|(registry, pages)| unsafe { Change::begin(registry, pages, threat) })
}

fn end(change: Option<Change>, has_succeeded: bool) {
    if let Some(change) = change {
        change.end(has_succeeded);
    }
}

/// Ends a call that maps `len` bytes, perhaps over others.
fn end_mapping(replaced: Option<Change>, start: *mut c_void, len: usize) -> *mut c_void {
    end(replaced, start != MAP_FAILED);
    if let Some((registry, pages)) = pages(start, len) {
        note_new_mapping(registry, pages);
    }
    start
}

/// Stands around `munmap`.
pub unsafe fn munmap(start: *mut c_void, len: usize, next: impl FnOnce() -> c_int) -> c_int {
    // A length that runs past the address space fails, and must find the pages untouched.
    let is_sure = start.addr().saturating_add(len) <= super::storage::first_stack();
    // SAFETY: the caller's promise.
    let change =
        unsafe { begin(start, len, Some(if is_sure { Threat::Unmap } else { Threat::Remap })) };
    let result = next();
    end(change, result == 0);
    result
}

/// Stands around `mmap`.
pub unsafe fn mmap(
    (start, len): (*mut c_void, usize),
    flags: c_int,
    next: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    let replaces = flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED;
    // SAFETY: the caller's promise.
    let replaced = replaces.then(|| unsafe { begin(start, len, Some(Threat::Remap)) }).flatten();
    end_mapping(replaced, next(), len)
}

/// Stands around `mremap`. `target` counts only with `MREMAP_FIXED`.
pub unsafe fn mremap(
    (start, len): (*mut c_void, usize),
    (target, new_len): (*mut c_void, usize),
    flags: c_int,
    next: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    let Some((registry, old)) = pages(start, len) else { return next() };
    let Some((_, new)) = pages(start, new_len) else { return next() };
    let may_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) != 0
        || flags & MREMAP_MAYMOVE != 0 && new.len() > old.len();
    // SAFETY: the caller's promise.
    unsafe {
        if !may_move {
            let cut = Change::begin(registry, new.end.min(old.end)..old.end, Some(Threat::Remap));
            let result = next();
            cut.end(result != MAP_FAILED);
            if result != MAP_FAILED {
                note_new_mapping(registry, old.end..new.end);
            }
            return result;
        }
        let is_fixed = flags & MREMAP_FIXED != 0;
        let replaced = is_fixed.then(|| begin(target, new_len, Some(Threat::Remap))).flatten();
        let moved = Change::begin(registry, old, Some(Threat::Remap));
        let result = next();
        end(replaced, result != MAP_FAILED);
        match result {
            MAP_FAILED => moved.end(false),
            _ => moved.end_at(result.addr()..result.addr() + new.len()),
        }
        result
    }
}

/// Stands around `madvise`.
pub unsafe fn madvise(
    (start, len): (*mut c_void, usize),
    advice: c_int,
    next: impl FnOnce() -> c_int,
) -> c_int {
    let threat = match advice {
        libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | MADV_GUARD_INSTALL => {
            Some(Threat::Discard)
        }
        libc::MADV_REMOVE => Some(Threat::Punch),
        // These leave pinned pages where they are.
        libc::MADV_FREE | libc::MADV_PAGEOUT => None,
        _ => return next(),
    };
    // SAFETY: the caller's promise.
    let change = unsafe { begin(start, len, threat) };
    let result = next();
    // It reports a hole in the range, but has dealt with the rest.
    end(change, result == 0 || super::kernel::last_error() == rustix::io::Errno::NOMEM);
    result
}

/// Stands around `mprotect` and `pkey_mprotect`.
pub unsafe fn mprotect(
    (start, len): (*mut c_void, usize),
    protection: c_int,
    next: impl FnOnce() -> c_int,
) -> c_int {
    let threat =
        (!protection & (libc::PROT_READ | libc::PROT_WRITE) != 0).then_some(Threat::Protect);
    // SAFETY: the caller's promise.
    let change = unsafe { begin(start, len, threat) };
    let result = next();
    // Even a call that fails may have changed some pages.
    end(change, true);
    result
}

/// Stands around `shmat`.
pub unsafe fn shmat(
    (id, start): (c_int, *const c_void),
    flags: c_int,
    next: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    let Some(registry) = Registry::in_use() else { return next() };
    let mut status = MaybeUninit::<libc::shmid_ds>::uninit();
    // SAFETY: the caller's promise, and the status is read only once it is filled.
    unsafe {
        if libc::shmctl(id, libc::IPC_STAT, status.as_mut_ptr()) != 0 {
            return next();
        }
        let len = status.assume_init().shm_segsz;
        let start = start.map_addr(|address| address - address % registry.pager.page);
        let replaces = flags & libc::SHM_REMAP != 0;
        let replaced = replaces.then(|| begin(start, len, Some(Threat::Remap))).flatten();
        end_mapping(replaced, next(), len)
    }
}

/// Stands around `shmdt`.
pub unsafe fn shmdt(start: *const c_void, next: impl FnOnce() -> c_int) -> c_int {
    let Some(registry) = Registry::in_use() else { return next() };
    let Some(pages) = segment_at(start.addr()) else { return next() };
    // SAFETY: the caller's promise.
    let change = unsafe { Change::begin(registry, pages, Some(Threat::Remap)) };
    let result = next();
    change.end(result == 0);
    result
}

/// Promises that [`change_action`] and [`change_mask`] stand around the program's calls.
pub fn follow_signals() {
    direct::permit();
    direct::note_new_mask();
}

/// Stands around `sigaction`, `signal` and their like.
pub fn change_action<R>(signal: c_int, next: impl FnOnce() -> R) -> R {
    direct::around_change(signal, next)
}

/// Stands around `sigprocmask` and `pthread_sigmask`.
pub fn change_mask(new: *const libc::sigset_t, next: impl FnOnce() -> c_int) -> c_int {
    let result = next();
    if !new.is_null() {
        direct::note_new_mask();
    }
    result
}
