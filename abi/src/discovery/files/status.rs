//! Asking about files.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, stat, statx};

use super::route::{Simulated, routed};

const NODE_MODE: u16 = libc::S_IFCHR as u16 | 0o666;

trait Status {
    fn make_node(&mut self, major: u32, minor: u32);
}

impl Status for stat {
    fn make_node(&mut self, major: u32, minor: u32) {
        (self.st_mode, self.st_rdev) = (NODE_MODE.into(), libc::makedev(major, minor));
    }
}

impl Status for statx {
    fn make_node(&mut self, major: u32, minor: u32) {
        (self.stx_mode, self.stx_rdev_major, self.stx_rdev_minor) = (NODE_MODE, major, minor);
    }
}

/// # Safety
///
/// `path` must be null or a C string, and `ask` must have filled `into` if it gives 0.
#[inline]
unsafe fn status(
    (directory, path): (c_int, *const c_char),
    into: *mut impl Status,
    ask: impl FnOnce(*const c_char) -> c_int + Copy,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        routed(directory, path, |route| {
            let result = ask(route.path);
            if let (0, Some(Simulated::Node(major, minor))) = (result, route.simulated) {
                (*into).make_node(major, minor);
            }
            result
        })
    }
}

/// Before 2.33 glibc had only the `__xstat` family, and since then `dlsym` finds only the other.
/// Programs get both from here, so the kernel serves the one that is missing.
unsafe fn by_kernel(at: c_int, path: *const c_char, into: *mut stat, flags: c_int) -> c_int {
    // SAFETY: these are the program's own arguments. glibc's struct is the kernel's.
    unsafe { libc::syscall(libc::SYS_newfstatat, at, path, into, flags) as c_int }
}

/// Each has a twin for large files, and both have an old form that begins with the struct's version.
macro_rules! statuses {
    ($stat:ident, $lstat:ident, $fstatat:ident $(, $version:ident)?) => {
        interpose! {
            fn $stat($($version: c_int,)? path: *const c_char, into: *mut stat) -> c_int,
            or by_kernel(AT_FDCWD, path, into, 0),
            |next| status((AT_FDCWD, path), into, |path| next($($version,)? path, into));

            fn $lstat($($version: c_int,)? path: *const c_char, into: *mut stat) -> c_int,
            or by_kernel(AT_FDCWD, path, into, AT_SYMLINK_NOFOLLOW),
            |next| status((AT_FDCWD, path), into, |path| next($($version,)? path, into));

            fn $fstatat(
                $($version: c_int,)? at: c_int, path: *const c_char, into: *mut stat, flags: c_int
            ) -> c_int,
            or by_kernel(at, path, into, flags),
            |next| status((at, path), into, |path| next($($version,)? at, path, into, flags));
        }
    };
}

statuses!(stat, lstat, fstatat);
statuses!(stat64, lstat64, fstatat64);
statuses!(__xstat, __lxstat, __fxstatat, version);
statuses!(__xstat64, __lxstat64, __fxstatat64, version);

/// For functions that need only the right path.
macro_rules! redirect {
    ($([$($name:ident),+] $arguments:tt -> $result:ty;)*) => {
        $($(redirect!($name $arguments $result);)+)*
    };
    ($name:ident ($($argument:ident: $type:ty),*) $result:ty) => {
        interpose! {
            fn $name(path: *const c_char, $($argument: $type),*) -> $result,
            |next| routed(AT_FDCWD, path, |route| next(route.path, $($argument),*));
        }
    };
}

redirect! {
    [access, eaccess, euidaccess] (mode: c_int) -> c_int;
    [statfs, statfs64, statvfs, statvfs64] (into: *mut c_void) -> c_int;
    [getxattr, lgetxattr] (name: *const c_char, into: *mut c_void, room: usize) -> isize;
    [listxattr, llistxattr] (into: *mut c_char, room: usize) -> isize;
}

interpose! {
    fn statx(at: c_int, path: *const c_char, flags: c_int, mask: c_uint, into: *mut statx) -> c_int,
    |next| status((at, path), into, |path| next(at, path, flags, mask, into));

    fn faccessat(at: c_int, path: *const c_char, mode: c_int, flags: c_int) -> c_int,
    |next| routed(at, path, |route| next(at, route.path, mode, flags));
}
