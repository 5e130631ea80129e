//! What this process has registered, where the hooks can find it.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use rustix::process::{Pid, Resource, getpid, getrlimit};
use verbsim_api::{Errno, Error, Result};
use verbsim_sim::remote::{Hold, PinId};

use super::filter::Filter;
use super::invalidations::Invalidations;
use super::kernel::Kernel;
use super::lock::Lock;
use super::pins::Pins;
use super::probe::Pager;
use super::transfer::Copier;

/// Never freed, since a hook may be looking at it.
static CURRENT: AtomicPtr<Registry> = AtomicPtr::new(null_mut());
/// How many registrations it has.
static HOLDS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Registry {
    pid: Pid,
    pub pager: Pager,
    /// Held during each copy, so that no hook moves pages from under it.
    pub state: Lock<State>,
    pub pinned: &'static Filter,
    pub paged: Filter,
    pub invalidations: Invalidations,
    locked_bytes: AtomicUsize,
}

pub(super) struct State {
    pub pins: Pins,
    pub copier: Copier,
}

extern "C" fn forget_parent() {
    HOLDS.store(0, Ordering::Relaxed);
    crate::keep_in_sight(CURRENT.swap(null_mut(), Ordering::AcqRel));
}

impl Registry {
    fn new() -> Self {
        let (pid, pinned) = (getpid(), &*Box::leak(Box::new(Filter::new())));
        let state = State { pins: Pins::new(pinned), copier: Copier::new(Kernel::new(pid)) };
        Self {
            pid,
            pager: Pager::new(),
            state: Lock::new(state),
            pinned,
            paged: Filter::new(),
            invalidations: Invalidations::new(),
            locked_bytes: AtomicUsize::new(0),
        }
    }

    pub fn of_this_process() -> &'static Self {
        static FOLLOWS_FORKS: AtomicBool = AtomicBool::new(false);
        if !FOLLOWS_FORKS.swap(true, Ordering::Relaxed) {
            // SAFETY: the handler only stores to atomics.
            unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
        }
        loop {
            let current = CURRENT.load(Ordering::Acquire);
            // SAFETY: a registry is never freed once it is published.
            if let Some(registry) = unsafe { current.as_ref() }.filter(|found| found.is_ours()) {
                return registry;
            }
            let new = Box::into_raw(Box::new(Self::new()));
            if CURRENT.compare_exchange(current, new, Ordering::Release, Ordering::Relaxed).is_err()
            {
                // SAFETY: nobody else has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// The registry, if anything is registered. It may be the parent's.
    #[inline]
    pub fn in_use() -> Option<&'static Self> {
        if HOLDS.load(Ordering::Relaxed) == 0 {
            return None;
        }
        Self::current()
    }

    /// The registry, if there is one. It may be the parent's.
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: a registry is never freed once it is published.
        unsafe { CURRENT.load(Ordering::SeqCst).as_ref() }
    }

    /// A child of `vfork`, `_Fork` or `clone` runs no fork handlers.
    pub fn is_ours(&self) -> bool {
        self.pid == getpid()
    }

    /// Checks in the order that Linux does.
    pub fn pin(
        &'static self,
        range: Range<usize>,
        writable: bool,
        is_limited: bool,
    ) -> Result<Pin> {
        let wraps =
            || Error::new(Errno::EINVAL, "the region ends in the address space's last page");
        let pages = self.pager.pages_of(range).ok_or_else(wraps)?;
        let charge = is_limited.then(|| self.charge(pages.len())).transpose()?;
        if self.pager.populate(pages.clone(), writable).is_err() {
            let right = if writable { "writable" } else { "readable" };
            let cause = format!("not all of the memory is mapped and {right}");
            return Err(Error::new(Errno::EFAULT, cause));
        }
        let id = self.state.lock().and_then(|mut state| state.pins.insert(pages));
        let id =
            id.ok_or_else(|| Error::new(Errno::ENOMEM, "no memory is left to track the pin"))?;
        HOLDS.fetch_add(1, Ordering::Relaxed);
        Ok(Pin { registry: self, id, _charge: charge })
    }

    fn charge(&'static self, bytes: usize) -> Result<Charge> {
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        if limit == 0 {
            return Err(Error::new(Errno::EPERM, "RLIMIT_MEMLOCK is 0, so nothing can be pinned"));
        }
        let add = |locked: usize| locked.checked_add(bytes).filter(|&sum| sum as u64 <= limit);
        match self.locked_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(Charge { registry: self, bytes }),
            Err(locked) => Err(Error::new(
                Errno::ENOMEM,
                format!(
                    "pinning {bytes} bytes on top of {locked} exceeds RLIMIT_MEMLOCK of {limit}"
                ),
            )),
        }
    }

    pub fn watch(&'static self, range: Range<usize>) -> Watch {
        self.paged.add(&range);
        HOLDS.fetch_add(1, Ordering::Relaxed);
        Watch { registry: self, range }
    }
}

/// Bytes that count against `RLIMIT_MEMLOCK`.
struct Charge {
    registry: &'static Registry,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.registry.locked_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub(super) struct Pin {
    registry: &'static Registry,
    id: PinId,
    _charge: Option<Charge>,
}

impl Hold for Pin {
    fn pin(&self) -> PinId {
        self.id
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.registry.is_ours()
            && let Some(mut state) = self.registry.state.lock()
        {
            state.pins.remove(self.id);
            HOLDS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// The range of an on-demand region.
pub(super) struct Watch {
    registry: &'static Registry,
    range: Range<usize>,
}

impl Hold for Watch {}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.registry.is_ours() {
            self.registry.paged.remove(&self.range);
            HOLDS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
