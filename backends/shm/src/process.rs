//! What the fabric needs of a process beyond safe calls: forks, signals and descriptors.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, Ordering::SeqCst};

use crate::member::Slot;

/// How many forks lie between the process that loaded this code and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);
static SLOT: AtomicPtr<Slot> = AtomicPtr::new(null_mut());
/// A member's line and its shared memory. A child that kept the line would hide its parent's end.
static PARENTS_OWN: [AtomicI32; 2] = [const { AtomicI32::new(-1) }; 2];

pub(crate) fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

extern "C" fn start_afresh() {
    GENERATION.fetch_add(1, SeqCst);
    SLOT.store(null_mut(), SeqCst);
    for descriptor in PARENTS_OWN.iter().map(|own| own.swap(-1, SeqCst)).filter(|fd| *fd >= 0) {
        // SAFETY: its owner is the parent's member, which the child neither uses nor drops.
        unsafe { rustix::io::close(descriptor) };
    }
}

/// Where this process keeps its member. The child of a `fork` gets a new one, which is not locked.
pub(crate) fn slot() -> &'static Slot {
    static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
    if !WATCHES_FORKS.load(SeqCst) {
        // SAFETY: the handler is safe in a forked child, and does no harm if it runs twice.
        unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
        WATCHES_FORKS.store(true, SeqCst);
    }
    if SLOT.load(SeqCst).is_null() {
        _ = SLOT.compare_exchange(
            null_mut(),
            Box::leak(Box::new(Mutex::default())),
            SeqCst,
            SeqCst,
        );
    }
    // SAFETY: a slot is never freed, and only a child's one thread, inside `fork`, clears this.
    unsafe { &*SLOT.load(SeqCst) }
}

/// They must stay open for good.
pub(crate) fn close_in_children(descriptors: [BorrowedFd<'static>; 2]) {
    PARENTS_OWN.iter().zip(descriptors).for_each(|(own, fd)| own.store(fd.as_raw_fd(), SeqCst));
}

/// Starts a thread that never gets a signal, since a program expects those on threads of its own.
pub(crate) fn spawn_deaf(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (mut all, mut usual) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills the set that the next one reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), usual.as_mut_ptr());
    }
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, usual.as_ptr(), null_mut()) };
    spawned.map(drop)
}

/// Runs a command that is nobody's child, in a session of its own: no `wait` of the program's
/// meets it, and no signal from a terminal.
pub(crate) fn spawn_detached(mut command: Command) -> io::Result<()> {
    let detach = || {
        // SAFETY: these calls are safe between `fork` and `exec`.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(rustix::process::setsid().map(drop)?),
            // SAFETY: as above.
            _ => unsafe { libc::_exit(0) },
        }
    };
    // A subreaper would get the orphan back.
    let reaper = rustix::process::child_subreaper().ok().flatten();
    _ = rustix::process::set_child_subreaper(None);
    // SAFETY: it neither allocates nor locks.
    let between = unsafe { command.pre_exec(detach) }.spawn();
    // If SIGCHLD is ignored, there is nothing to wait for.
    let spawned = between.map(|mut between| _ = between.wait());
    _ = rustix::process::set_child_subreaper(reaper);
    spawned
}

/// Closes all but the standard streams, or a hub would keep the pipes of its starter open. Has
/// `RLIMIT_FSIZE` give an error instead of a signal.
///
/// # Safety
///
/// Nothing in the process may own a descriptor yet.
pub(crate) unsafe fn shed_inheritance() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the caller's promise. The listing's own descriptor is among them, and gives EBADF.
    unsafe {
        open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO).for_each(|fd| _ = libc::close(fd));
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}
