//! What must not cross a `fork`: a member, and its descriptors.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, Ordering::SeqCst};

use crate::member::Slot;

/// Descriptors from these on are out of the way of those that programs and scripts choose.
const HIGH_DESCRIPTORS: [i32; 4] = [700, 100, 10, 3];
const VACANT: i32 = -1;

/// How many forks lie between the process that loaded this code and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);
static SLOT: AtomicPtr<Slot> = AtomicPtr::new(null_mut());
/// A child that kept its parent's line to the hub would hide the parent's `exec`.
static PARENTS_OWN: [AtomicI32; 32] = [const { AtomicI32::new(VACANT) }; 32];

/// Changes in the child of a `fork`, once the process has asked for its member.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

/// For what a child can neither use nor free. A leak checker would blame the program for it.
pub fn keep_in_sight<T>(inherited: *mut T) {
    #[used]
    static KEPT: [AtomicPtr<()>; 64] = [const { AtomicPtr::new(null_mut()) }; 64];
    _ = KEPT
        .iter()
        .any(|kept| kept.compare_exchange(null_mut(), inherited.cast(), SeqCst, SeqCst).is_ok());
}

extern "C" fn start_afresh() {
    GENERATION.fetch_add(1, SeqCst);
    keep_in_sight(SLOT.swap(null_mut(), SeqCst));
    for fd in PARENTS_OWN.iter().map(|own| own.swap(VACANT, SeqCst)).filter(|fd| *fd != VACANT) {
        // SAFETY: its owner is the parent's, which the child neither uses nor drops.
        unsafe { rustix::io::close(fd) };
    }
}

fn watch_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(SeqCst) {
        // SAFETY: the handler is safe in a forked child, and does no harm if it runs twice.
        unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
        IS_WATCHING.store(true, SeqCst);
    }
}

/// Where this process keeps its member, if it has asked for one.
pub(crate) fn existing_slot() -> Option<&'static Slot> {
    // SAFETY: a slot is never freed.
    unsafe { SLOT.load(SeqCst).as_ref() }
}

/// The child of a `fork` gets a new one, which is not locked.
pub(crate) fn slot() -> &'static Slot {
    watch_forks();
    existing_slot().unwrap_or_else(|| {
        _ = SLOT.compare_exchange(
            null_mut(),
            Box::leak(Box::new(Mutex::default())),
            SeqCst,
            SeqCst,
        );
        slot()
    })
}

/// A copy of `fd` with a high number. In a program that has closed a standard stream, the lowest
/// free one would get what is written there.
pub(crate) fn high_copy(fd: impl AsFd) -> rustix::io::Result<OwnedFd> {
    let copy = |&least: &i32| rustix::io::fcntl_dupfd_cloexec(&fd, least).ok();
    HIGH_DESCRIPTORS.iter().find_map(copy).ok_or(rustix::io::Errno::MFILE)
}

/// An open file of the fabric's.
pub(crate) struct Descriptor {
    fd: OwnedFd,
    entry: Option<&'static AtomicI32>,
}

impl Descriptor {
    /// For one in a program's process: it gets a high number, and is closed in forked children.
    pub fn hidden(fd: OwnedFd) -> rustix::io::Result<Self> {
        watch_forks();
        let fd = high_copy(fd)?;
        let takes =
            |own: &&AtomicI32| own.compare_exchange(VACANT, fd.as_raw_fd(), SeqCst, SeqCst).is_ok();
        Ok(Self { entry: PARENTS_OWN.iter().find(takes), fd })
    }
}

impl From<OwnedFd> for Descriptor {
    fn from(fd: OwnedFd) -> Self {
        Self { fd, entry: None }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.entry.inspect(|entry| entry.store(VACANT, SeqCst));
    }
}
