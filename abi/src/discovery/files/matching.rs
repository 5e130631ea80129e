//! `scandir` and `glob`. libc's own read directories without passing any hook.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use libc::{AT_FDCWD, DIR, dirent};

use super::path::starts_in_the_kernels;
use super::route::may_be_simulated;
use crate::discovery::fail;

type Filter = Option<unsafe extern "C-unwind" fn(*const dirent) -> c_int>;
type Order = Option<unsafe extern "C" fn(*const c_void, *const c_void) -> c_int>;
type Complaint = *const c_void;

const GLOB_ALTDIRFUNC: c_int = 1 << 9;

/// glibc's `glob_t`.
#[repr(C)]
struct Matches {
    count: usize,
    paths: *mut *mut c_char,
    reserved: usize,
    flags: c_int,
    closedir: unsafe extern "C" fn(*mut DIR) -> c_int,
    readdir: unsafe extern "C" fn(*mut DIR) -> *mut dirent,
    opendir: unsafe extern "C" fn(*const c_char) -> *mut DIR,
    lstat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
    stat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
}

/// Has `glob` work through the hooks, where its pattern may match what is simulated.
///
/// # Safety
///
/// The arguments must be as for `glob`.
unsafe fn expand(
    (pattern, flags, matches): (*const c_char, c_int, *mut Matches),
    glob: impl FnOnce(c_int) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let is_ours = !pattern.is_null()
            && (may_be_simulated(pattern)
                || starts_in_the_kernels(CStr::from_ptr(pattern).to_bytes()));
        if !is_ours || matches.is_null() || flags & GLOB_ALTDIRFUNC != 0 {
            return glob(flags);
        }
        ((*matches).opendir, (*matches).readdir) = (libc::opendir, libc::readdir);
        ((*matches).closedir, (*matches).lstat) = (libc::closedir, libc::lstat);
        (*matches).stat = libc::stat;
        let result = glob(flags | GLOB_ALTDIRFUNC);
        if result == 0 {
            (*matches).flags &= !GLOB_ALTDIRFUNC;
        }
        result
    }
}

/// # Safety
///
/// The arguments must be as for `scandirat`.
unsafe fn scan(
    (at, path): (c_int, *const c_char),
    (into, filter, order): (*mut *mut *mut dirent, Filter, Order),
    next: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. The list has room for `count` entries, each from `malloc`.
    unsafe {
        if !may_be_simulated(path) {
            return next();
        }
        let directory = libc::openat(at, path, libc::O_DIRECTORY | libc::O_CLOEXEC);
        let stream = if directory < 0 { return -1 } else { libc::fdopendir(directory) };
        if stream.is_null() {
            libc::close(directory);
            return fail(libc::ENOMEM);
        }
        let (mut list, mut count, mut has_room) = (null_mut::<*mut dirent>(), 0, true);
        while has_room
            && let entry = libc::readdir(stream)
            && !entry.is_null()
        {
            if filter.is_none_or(|wants| wants(entry) != 0) {
                has_room = append_copy(&mut list, count, entry);
                count += usize::from(has_room);
            }
        }
        libc::closedir(stream);
        if !has_room {
            (0..count).for_each(|index| libc::free(list.add(index).read().cast()));
            libc::free(list.cast());
            return fail(libc::ENOMEM);
        }
        if order.is_some() && count > 0 {
            libc::qsort(list.cast(), count, size_of::<*mut dirent>(), order);
        }
        *into = list;
        count as c_int
    }
}

/// Says whether there was memory for it.
///
/// # Safety
///
/// `list` must be null or from `malloc` with `count` entries, and `entry` from `readdir`.
unsafe fn append_copy(list: &mut *mut *mut dirent, count: usize, entry: *const dirent) -> bool {
    // SAFETY: the caller's promise; an entry reaches to the end of its name.
    unsafe {
        let longer = libc::realloc(list.cast(), (count + 1) * size_of::<*mut dirent>());
        if longer.is_null() {
            return false;
        }
        *list = longer.cast();
        let name = CStr::from_ptr((&raw const (*entry).d_name).cast());
        let copy = libc::calloc(1, size_of::<dirent>());
        if !copy.is_null() {
            copy.copy_from(entry.cast(), offset_of!(dirent, d_name) + name.count_bytes());
            *list.add(count) = copy.cast();
        }
        !copy.is_null()
    }
}

/// Each function has a twin for large files.
macro_rules! matching {
    ($glob:ident, $scandir:ident, $scandirat:ident) => {
        interpose! {
            fn $glob @ "GLIBC_2.27" (
                pattern: *const c_char, flags: c_int, complain: Complaint, into: *mut Matches
            ) -> c_int,
            |next| expand((pattern, flags, into), |flags| next(pattern, flags, complain, into));

            fn $scandir(
                path: *const c_char, into: *mut *mut *mut dirent, filter: Filter, order: Order
            ) -> c_int,
            |next| scan((AT_FDCWD, path), (into, filter, order), || next(path, into, filter, order));

            fn $scandirat(
                at: c_int, path: *const c_char, into: *mut *mut *mut dirent, filter: Filter,
                order: Order
            ) -> c_int,
            |next| scan((at, path), (into, filter, order), || next(at, path, into, filter, order));
        }
    };
}

matching!(glob, scandir, scandirat);
matching!(glob64, scandir64, scandirat64);
