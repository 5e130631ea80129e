//! What a process's relative paths may lead to, going by where it has been.

use std::sync::atomic::{AtomicI32, AtomicU8, Ordering::Relaxed};

use super::path;
use crate::discovery::quietly;

const UNKNOWN: u8 = 0;
const FAR: u8 = 1;
const NEAR: u8 = 2;

static DISTANCE: AtomicU8 = AtomicU8::new(UNKNOWN);
/// The thread that has entered a hub's directory by its real name, as `rm -r /dev/shm` does.
static BACKSTAGE: AtomicI32 = AtomicI32::new(0);

/// Whether the process may be in, or have open, a directory from which a relative path leads to a
/// simulated file. Until it is, relative paths cost no system call.
#[inline]
pub fn is_near() -> bool {
    if DISTANCE.load(Relaxed) == UNKNOWN {
        look_around();
    }
    DISTANCE.load(Relaxed) == NEAR
}

#[cold]
fn look_around() {
    // A working directory that needs more is neither the kernel's nor the hub's.
    let mut room = [0u8; 512];
    // SAFETY: there is that much room.
    let ask = || Some(unsafe { libc::syscall(libc::SYS_getcwd, room.as_mut_ptr(), room.len()) });
    let len = quietly(ask).and_then(|len| usize::try_from(len - 1).ok()).unwrap_or(0);
    let here = &room[..len];
    let is_near = path::starts_in_the_kernels(here) || path::simulated_part(here).is_some();
    DISTANCE.fetch_max(if is_near { NEAR } else { FAR }, Relaxed);
}

pub fn come_near() {
    DISTANCE.store(NEAR, Relaxed);
}

/// Whether the hub's directory is to be taken for what it is. A walk through it that climbed out into
/// the real `/sys` or `/dev` would go on with its work there.
pub fn is_backstage() -> bool {
    BACKSTAGE.load(Relaxed) != 0
}

pub fn enter_by_real_name() {
    BACKSTAGE.store(rustix::thread::gettid().as_raw_pid(), Relaxed);
}

/// That ends this thread's walk, and no other's.
pub fn enter_by_simulated_name() {
    if is_backstage() {
        _ = BACKSTAGE.compare_exchange(rustix::thread::gettid().as_raw_pid(), 0, Relaxed, Relaxed);
    }
}
