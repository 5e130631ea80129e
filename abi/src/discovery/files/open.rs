//! Opening files.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{AT_FDCWD, FILE, mode_t};
use rustix::event::epoll;
use rustix::io::FdFlags;
use verbsim_shm::machine::Machine;

use super::route::{Route, Simulated, routed};
use crate::discovery::{Failure, fail, quietly};

/// Like a device's file, it can be read and written. Unlike `/dev/null`, it takes no command for done.
const STAND_IN: &CStr = c"/dev/full";

/// An open file, as a descriptor or as a stream.
trait Opened: Failure + Copy {
    fn descriptor(self) -> c_int;
}

impl Opened for c_int {
    fn descriptor(self) -> c_int {
        self
    }
}

impl Opened for *mut FILE {
    fn descriptor(self) -> c_int {
        // SAFETY: it has just been opened.
        if self.is_null() { -1 } else { unsafe { libc::fileno(self) } }
    }
}

fn open_route<T: Opened>(
    route: Route,
    writes: bool,
    open: impl FnOnce(*const c_char) -> T + Copy,
) -> T {
    match route.simulated {
        Some(Simulated::Node(..)) => return open(STAND_IN.as_ptr()),
        Some(_) if writes => return fail(libc::EACCES),
        Some(Simulated::Counter) => _ = quietly(|| Machine::refresh().ok()),
        _ => {}
    }
    let opened = open(route.path);
    if route.simulated == Some(Simulated::GidAttribute) && opened.descriptor() >= 0 {
        // SAFETY: it has just been opened.
        quietly(|| fail_reads_if_empty(unsafe { BorrowedFd::borrow_raw(opened.descriptor()) }));
    }
    opened
}

/// The attributes of an empty GID slot can be opened, and give `EINVAL` when they are read. So does
/// an epoll instance.
fn fail_reads_if_empty(file: BorrowedFd<'_>) -> Option<()> {
    rustix::fs::fstat(file).ok().filter(|status| status.st_size == 0)?;
    let closes = rustix::io::fcntl_getfd(file).ok()?.contains(FdFlags::CLOEXEC);
    let unreadable = epoll::create(epoll::CreateFlags::CLOEXEC).ok()?;
    let flags = if closes { libc::O_CLOEXEC } else { 0 };
    // SAFETY: the program has not yet seen the descriptor that this replaces.
    unsafe { libc::dup3(unreadable.as_raw_fd(), file.as_raw_fd(), flags) };
    Some(())
}

/// # Safety
///
/// `path` must be null, or a C string.
#[inline]
unsafe fn descriptor(
    (directory, path): (c_int, *const c_char),
    flags: c_int,
    open: impl FnOnce(*const c_char) -> c_int + Copy,
) -> c_int {
    let writes = flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != libc::O_RDONLY;
    // SAFETY: the caller's promise.
    unsafe { routed(directory, path, |route| open_route(route, writes, open)) }
}

/// # Safety
///
/// `path` must be null or a C string, and `mode` a C string.
#[inline]
unsafe fn stream(
    (path, mode): (*const c_char, *const c_char),
    open: impl FnOnce(*const c_char) -> *mut FILE + Copy,
) -> *mut FILE {
    // SAFETY: the caller's promise.
    unsafe {
        let writes = || {
            let mode = CStr::from_ptr(mode).to_bytes();
            !mode.starts_with(b"r") || mode.contains(&b'+')
        };
        routed(AT_FDCWD, path, |it| open_route(it, it.simulated.is_some() && writes(), open))
    }
}

/// Each function has a twin for large files.
macro_rules! opening {
    ($open:ident, $openat:ident, $open_2:ident, $openat_2:ident, $fopen:ident, $freopen:ident) => {
        // Two are variadic, but x86-64 and AArch64 pass `mode` as they would a fixed argument.
        interpose! {
            fn $open(path: *const c_char, flags: c_int, mode: mode_t) -> c_int,
            or libc::syscall(libc::SYS_openat, AT_FDCWD, path, flags, mode) as c_int,
            |next| descriptor((AT_FDCWD, path), flags, |path| next(path, flags, mode));

            fn $openat(at: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int,
            |next| descriptor((at, path), flags, |path| next(at, path, flags, mode));

            fn $open_2(path: *const c_char, flags: c_int) -> c_int,
            |next| descriptor((AT_FDCWD, path), flags, |path| next(path, flags));

            fn $openat_2(at: c_int, path: *const c_char, flags: c_int) -> c_int,
            |next| descriptor((at, path), flags, |path| next(at, path, flags));

            fn $fopen(path: *const c_char, mode: *const c_char) -> *mut FILE,
            |next| stream((path, mode), |path| next(path, mode));

            fn $freopen(path: *const c_char, mode: *const c_char, old: *mut FILE) -> *mut FILE,
            |next| stream((path, mode), |path| next(path, mode, old));
        }
    };
}

opening!(open, openat, __open_2, __openat_2, fopen, freopen);
opening!(open64, openat64, __open64_2, __openat64_2, fopen64, freopen64);
