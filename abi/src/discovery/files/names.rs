//! Links, canonical paths and the working directory. None of them may give the hub's away.

use std::ffi::{CStr, c_char, c_int};

use libc::AT_FDCWD;

use super::path::simulated_part;
use super::route::routed;

/// Cuts the hub's directory off a function's result.
///
/// # Safety
///
/// `path` must be null, or a C string that may be changed.
unsafe fn as_simulated(path: *mut c_char) -> *mut c_char {
    // SAFETY: the caller's promise.
    unsafe {
        if !path.is_null() {
            let real = CStr::from_ptr(path).to_bytes();
            if let (Some(start), len) = (simulated_part(real), real.len()) {
                path.copy_from(path.add(start), len + 1 - start);
            }
        }
    }
    path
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
    |next| as_simulated(routed(AT_FDCWD, path, |route| next(route.path, into)));

    fn __realpath_chk(path: *const c_char, into: *mut c_char, size: usize) -> *mut c_char,
    |next| as_simulated(routed(AT_FDCWD, path, |route| next(route.path, into, size)));

    fn canonicalize_file_name(path: *const c_char) -> *mut c_char,
    |next| as_simulated(routed(AT_FDCWD, path, |route| next(route.path)));

    fn chdir(path: *const c_char) -> c_int,
    |next| routed(AT_FDCWD, path, |route| next(route.path));

    fn getcwd(into: *mut c_char, room: usize) -> *mut c_char,
    |next| as_simulated(next(into, room));

    fn __getcwd_chk(into: *mut c_char, room: usize, size: usize) -> *mut c_char,
    |next| as_simulated(next(into, room, size));

    fn get_current_dir_name() -> *mut c_char,
    |next| as_simulated(next());
}
