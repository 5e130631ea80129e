//! The helpers for `fork` and for sysfs.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use verbsim_api::{Errno, Error};

use crate::c;
use crate::entry::{guard, int, required};

/// Regions follow the parent's pages across a `fork`, as in kernels since 5.13.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_is_fork_initialized() -> c_int {
    c::IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dontfork_range(_start: *mut c_void, _len: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dofork_range(_start: *mut c_void, _len: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    // SAFETY: the name ends with a zero.
    let chosen = unsafe { libc::getenv(c"SYSFS_PATH".as_ptr()) };
    if chosen.is_null() { c"/sys".as_ptr() } else { chosen }
}

/// Reads a short file as a C string, without its newline, and returns its length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    file: *const c_char,
    text: *mut c_char,
    room: usize,
) -> c_int {
    let read = guard(|| {
        // SAFETY: the caller's promise.
        let (directory, file, text) = unsafe {
            let text = std::slice::from_raw_parts_mut(required(text)?.cast::<u8>(), room);
            (CStr::from_ptr(required(directory)?), CStr::from_ptr(required(file)?), text)
        };
        let path = [directory.to_bytes(), file.to_bytes()].join(&b'/');
        let len = File::open(OsStr::from_bytes(&path))?.read(text)?;
        let len = len - usize::from(text[..len].ends_with(b"\n"));
        *text.get_mut(len).ok_or_else(|| Error::from_errno(Errno::EOVERFLOW))? = 0;
        Ok(len)
    });
    read.map_or(-1, int)
}
