//! Links, canonical paths and the working directory. None of them may give the hub's away.

use std::ffi::{CStr, c_char, c_int};

use libc::AT_FDCWD;

use super::path::simulated_part;
use super::route::{routed, simulated_start};
use crate::discovery::quietly;

/// Cuts off what comes before the part of a function's result that `start_of` finds.
///
/// # Safety
///
/// `path` must be null, or a C string that may be changed.
unsafe fn cut(path: *mut c_char, start_of: fn(&[u8]) -> Option<usize>) -> *mut c_char {
    // SAFETY: the caller's promise.
    unsafe {
        if !path.is_null() {
            let real = CStr::from_ptr(path).to_bytes();
            if let (Some(start), len) = (quietly(|| start_of(real)), real.len()) {
                path.copy_from(path.add(start), len + 1 - start);
            }
        }
    }
    path
}

/// # Safety
///
/// `path` must be null or a C string, and so must what `resolve` gives.
unsafe fn canonical(
    path: *const c_char,
    resolve: impl FnOnce(*const c_char) -> *mut c_char + Copy,
) -> *mut c_char {
    // SAFETY: the caller's promise.
    unsafe {
        routed(AT_FDCWD, path, |route| match route.simulated {
            Some(_) => cut(resolve(route.path), simulated_part),
            None => resolve(route.path),
        })
    }
}

interpose! {
    fn readlink(path: *const c_char, into: *mut c_char, room: usize) -> isize,
    or libc::syscall(libc::SYS_readlinkat, AT_FDCWD, path, into, room) as isize,
    |next| routed(AT_FDCWD, path, |route| next(route.path, into, room));

    fn readlinkat(at: c_int, path: *const c_char, into: *mut c_char, room: usize) -> isize,
    |next| routed(at, path, |route| next(at, route.path, into, room));

    fn __readlink_chk(path: *const c_char, into: *mut c_char, room: usize, size: usize) -> isize,
    |next| routed(AT_FDCWD, path, |route| next(route.path, into, room, size));

    fn __readlinkat_chk(
        at: c_int, path: *const c_char, into: *mut c_char, room: usize, size: usize
    ) -> isize,
    |next| routed(at, path, |route| next(at, route.path, into, room, size));

    fn realpath @ "GLIBC_2.3" (path: *const c_char, into: *mut c_char) -> *mut c_char,
    |next| canonical(path, |path| next(path, into));

    fn __realpath_chk(path: *const c_char, into: *mut c_char, size: usize) -> *mut c_char,
    |next| canonical(path, |path| next(path, into, size));

    fn canonicalize_file_name(path: *const c_char) -> *mut c_char,
    |next| canonical(path, |path| next(path));

    fn chdir(path: *const c_char) -> c_int,
    |next| routed(AT_FDCWD, path, |route| next(route.path));

    fn getcwd(into: *mut c_char, room: usize) -> *mut c_char,
    |next| cut(next(into, room), simulated_start);

    fn __getcwd_chk(into: *mut c_char, room: usize, size: usize) -> *mut c_char,
    |next| cut(next(into, room, size), simulated_start);

    fn get_current_dir_name() -> *mut c_char,
    |next| cut(next(), simulated_start);
}
