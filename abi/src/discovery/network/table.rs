//! What this process remembers about its sockets. `close` is not hooked, so a record may outlive one.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::kernel::{Identity, Socket};
use crate::entry::lock;

#[derive(Clone)]
pub struct Record<T> {
    pub fd: c_int,
    pub socket: Identity,
    pub value: T,
}

impl<T> Record<T> {
    /// Its socket, if the descriptor is still that.
    pub fn open_socket(&self) -> Option<Socket> {
        Socket::new(self.fd).filter(|socket| socket.identity() == Some(self.socket))
    }
}

pub struct Table<T>(AtomicPtr<Records<T>>);

/// They are never freed. The child of a `fork` makes its own, and waits for no lock of its parent's.
struct Records<T> {
    process: u32,
    all: Mutex<Vec<Record<T>>>,
}

impl<T: Clone + Send + 'static> Table<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Signals wait meanwhile, since a handler may use sockets too.
    pub fn with<R>(&self, work: impl FnOnce(&mut Vec<Record<T>>) -> R) -> Option<R> {
        self.locked(true, work)
    }

    /// The same, but where there are no records it may give `None`, and allocates nothing.
    pub fn with_existing<R>(&self, work: impl FnOnce(&mut Vec<Record<T>>) -> R) -> Option<R> {
        self.locked(false, work)
    }

    fn locked<R>(&self, creates: bool, work: impl FnOnce(&mut Vec<Record<T>>) -> R) -> Option<R> {
        let records = self.own(creates)?;
        let _blocked = BlockedSignals::new();
        Some(work(&mut lock(&records.all)))
    }

    fn own(&self, creates: bool) -> Option<&'static Records<T>> {
        loop {
            let old = self.0.load(Ordering::Acquire);
            // SAFETY: those that have been stored are never freed.
            let inherited = match unsafe { old.as_ref() } {
                Some(records) if records.process == std::process::id() => return Some(records),
                // If they were locked at the `fork`, they may be half changed.
                parents => parents.and_then(|it| Some(it.all.try_lock().ok()?.clone())),
            };
            let all =
                Some(inherited.unwrap_or_default()).filter(|all| creates || !all.is_empty())?;
            verbsim_shm::keep_in_sight(old);
            let new = Records { process: std::process::id(), all: Mutex::new(all) };
            let new = Box::into_raw(Box::new(new));
            if self.0.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    fn new() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: zeros are a set, and both are valid for writes.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            // The program's buffers are written meanwhile, and it may handle faults in them.
            libc::sigdelset(all.as_mut_ptr(), libc::SIGSEGV);
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is whole.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}
