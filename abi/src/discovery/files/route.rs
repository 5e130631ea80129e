//! Where a path that a program gives really leads.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags};
use verbsim_shm::machine::{Kind, Machine, Mount};

use super::path::{self, Buffer};
use crate::discovery::quietly;
use crate::entry::warn;

const UNKNOWN: u8 = 0;
const FAR: u8 = 1;
const NEAR: u8 = 2;

/// Whether the process may be in, or have open, a directory from which a relative path leads to a
/// simulated file. Until it is, relative paths cost no system call.
static WHEREABOUTS: AtomicU8 = AtomicU8::new(UNKNOWN);

/// What a simulated path is, where the file in the hub's directory does not tell all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Simulated {
    Plain,
    Counter,
    /// Its file is empty if its slot is.
    GidAttribute,
    /// A character device, with its major and minor numbers.
    Node(u32, u32),
}

/// A path for the next definition. It is absolute, unless it is the program's own.
#[derive(Clone, Copy)]
pub struct Route {
    pub path: *const c_char,
    pub simulated: Option<Simulated>,
}

pub fn is_near() -> bool {
    WHEREABOUTS.load(Relaxed) == NEAR
}

#[cold]
fn find_whereabouts() {
    // A working directory that needs more is neither the kernel's nor the hub's.
    let mut room = [0u8; 512];
    // SAFETY: there is that much room.
    let len =
        quietly(|| Some(unsafe { libc::syscall(libc::SYS_getcwd, room.as_mut_ptr(), room.len()) }));
    let here = len.and_then(|len| room.get(..usize::try_from(len - 1).ok()?)).unwrap_or_default();
    let is_near = path::starts_in_the_kernels(here) || path::simulated_part(here).is_some();
    WHEREABOUTS.fetch_max(if is_near { NEAR } else { FAR }, Relaxed);
}

/// Whether `path` needs more than a look at its text.
///
/// # Safety
///
/// It must be null, or a C string.
#[inline]
pub unsafe fn may_be_simulated(path: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    match (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes()) {
        None | Some([]) => false,
        Some(absolute @ [b'/', ..]) => path::is_near_a_place(absolute),
        Some(relative) => {
            if WHEREABOUTS.load(Relaxed) == UNKNOWN {
                find_whereabouts();
            }
            is_near() || path::starts_in_the_kernels(relative)
        }
    }
}

/// Has `call` pass on a path that is relative to `directory`.
///
/// # Safety
///
/// `path` must be null, or a C string.
#[inline]
pub unsafe fn routed<T>(
    directory: c_int,
    path: *const c_char,
    call: impl FnOnce(Route) -> T + Copy,
) -> T {
    #[cold]
    #[inline(never)]
    fn with_buffer<T>(directory: c_int, path: &CStr, call: impl FnOnce(Route) -> T + Copy) -> T {
        let mut buffer = Buffer::new();
        let route = quietly(|| resolve(&mut buffer, directory, path.to_bytes()));
        call(route.unwrap_or(Route { path: path.as_ptr(), simulated: None }))
    }
    // SAFETY: the caller's promise.
    unsafe {
        match may_be_simulated(path) {
            true => with_buffer(directory, CStr::from_ptr(path), call),
            false => call(Route { path, simulated: None }),
        }
    }
}

/// `None` if the path is right as it is.
fn resolve(buffer: &mut Buffer, directory: c_int, given: &[u8]) -> Option<Route> {
    let mut has_been_inside = !given.starts_with(b"/") && buffer.locate(directory)?;
    for name in path::components(given) {
        if name == b".." {
            has_been_inside |= step_up(buffer)?;
        } else {
            buffer.push(name)?;
        }
    }
    let simulated = mount_of(buffer).map(|mount| classify(mount, buffer.as_bytes()));
    if simulated.is_none() && !has_been_inside {
        return None;
    }
    if simulated.is_some() {
        buffer.prepend(hubs_directory()?)?;
    }
    // Such an end follows a link, and asks for a directory.
    if given.ends_with(b"/") || given.ends_with(b"/.") {
        buffer.push(b"")?;
    }
    Some(Route { path: buffer.as_c().as_ptr(), simulated })
}

/// `..` is the parent of where the links so far have led. Says whether that was simulated.
fn step_up(buffer: &mut Buffer) -> Option<bool> {
    if mount_of(buffer).is_some() {
        buffer.prepend(hubs_directory()?)?;
    }
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let reached = rustix::fs::open(buffer.as_c(), flags, Mode::empty()).ok()?;
    let was_inside = buffer.locate(reached.as_raw_fd())?;
    buffer.pop();
    Some(was_inside)
}

/// The innermost one that has the path.
fn mount_of(buffer: &Buffer) -> Option<&'static Mount> {
    let path = Some(buffer.as_bytes()).filter(|path| path::is_near_a_place(path))?;
    WHEREABOUTS.store(NEAR, Relaxed);
    let mounts = &Machine::current()?.mounts;
    mounts.iter().rfind(|mount| path::is_within(path, mount.path.as_bytes()))
}

fn classify(mount: &Mount, path: &[u8]) -> Simulated {
    let mut parents = path::components(path).rev().skip(1);
    match (mount.kind, parents.next(), parents.next()) {
        (Kind::Node(major, minor), ..) if path.len() == mount.path.len() => {
            Simulated::Node(major, minor)
        }
        (_, Some(b"counters" | b"hw_counters"), _) => Simulated::Counter,
        (_, _, Some(b"gid_attrs")) => Simulated::GidAttribute,
        _ => Simulated::Plain,
    }
}

fn hubs_directory() -> Option<&'static [u8]> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let directory = Machine::directory();
    if let Err(error) = &directory
        && !HAS_WARNED.swap(true, Relaxed)
    {
        warn(format_args!("the devices have no files in /sys and /dev: {error}"));
    }
    directory.ok()
}
