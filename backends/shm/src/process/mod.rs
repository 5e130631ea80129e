//! What the fabric needs of a process beyond safe calls: forks, signals, exits and credentials.
#![allow(unsafe_code)]

mod forks;
mod lasting;
mod thread;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use forks::{Descriptor, existing_slot, high_copy, slot};
pub use forks::{generation, keep_in_sight};
pub use lasting::Lasting;
pub(crate) use thread::DeafThread;

/// Has `exit` call `handler`. Only the first call counts, and it holds for forked children too.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    static HAS_ONE: AtomicBool = AtomicBool::new(false);
    if !HAS_ONE.swap(true, Ordering::Relaxed) {
        // SAFETY: the library that has the handler is never unloaded.
        unsafe { libc::atexit(handler) };
    }
}

/// Who is at the other end of a socket. The pid is 0 if that lies in another PID namespace, which
/// rustix's type for this cannot hold.
pub(crate) fn peer_of(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (into, mut len) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `peer` has the room that is stated.
    match unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len)
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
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
