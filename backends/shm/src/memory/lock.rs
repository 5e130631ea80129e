//! A lock that a hook can take wherever it runs.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags, Timespec};

const NOBODY: usize = 0;
/// A collector may have stopped the holder with a signal, and now be mapping memory itself.
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// It knows its holder, so it refuses a signal handler that interrupts the holder.
pub(super) struct Lock<T> {
    holder: AtomicUsize,
    waiters: AtomicU32,
    releases: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(super) struct Locked<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let (holder, waiters, releases) = Default::default();
        Self { holder, waiters, releases, value: UnsafeCell::new(value) }
    }

    /// `None` if this thread holds it already.
    pub fn lock(&self) -> Option<Locked<'_, T>> {
        self.acquire(None)
    }

    /// Also `None` if the holder seems to have been stopped.
    pub fn lock_unless_stuck(&self) -> Option<Locked<'_, T>> {
        self.acquire(Some(&PATIENCE))
    }

    fn acquire(&self, patience: Option<&Timespec>) -> Option<Locked<'_, T>> {
        // SAFETY: it only reads the thread pointer.
        let this_thread = unsafe { libc::pthread_self() } as usize;
        loop {
            match self.holder.compare_exchange(NOBODY, this_thread, SeqCst, SeqCst) {
                Ok(_) => return Some(Locked(self)),
                Err(holder) if holder == this_thread => return None,
                Err(_) => {}
            }
            self.waiters.fetch_add(1, SeqCst);
            let releases = self.releases.load(SeqCst);
            let waited = match self.holder.load(SeqCst) {
                NOBODY => Ok(()),
                _ => futex::wait(&self.releases, Flags::PRIVATE, releases, patience),
            };
            self.waiters.fetch_sub(1, SeqCst);
            if waited == Err(Errno::TIMEDOUT) {
                return None;
            }
        }
    }
}

impl<T> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        self.0.holder.store(NOBODY, SeqCst);
        if self.0.waiters.load(SeqCst) > 0 {
            self.0.releases.fetch_add(1, SeqCst);
            _ = futex::wake(&self.0.releases, Flags::PRIVATE, i32::MAX.cast_unsigned());
        }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this thread is the holder.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this thread is the holder.
        unsafe { &mut *self.0.value.get() }
    }
}
