//! Copies by the kernel, which answers a bad address with an error. None is a cancellation point.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use verbsim_sim::remote::Guard;

use super::pointer;

/// What goes through the sockets at once. It fits their default buffer several times over.
const SOCKET_STEP: usize = 32 << 10;

/// An `iovec`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Extent {
    pub start: usize,
    pub len: usize,
}

/// Which side is the program's. The kernel cuts a copy at that side's pages, and so never inside
/// one of its aligned words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    FromProgram,
    ToProgram,
}

pub(super) struct Kernel {
    pid: Pid,
    /// Tried once `process_vm_readv` or `process_vm_writev` has been refused.
    sockets: Option<Result<Guard, Errno>>,
}

impl Kernel {
    pub fn new(pid: Pid) -> Self {
        Self { pid, sockets: None }
    }

    /// Why no copy can succeed just now, if that is so.
    pub fn obstacle(&self) -> Option<Errno> {
        self.sockets.as_ref()?.as_ref().err().copied()
    }

    /// Copies each extent to its equally long partner, in order, and counts the bytes that are
    /// sure to have arrived before the first fault.
    ///
    /// # Safety
    ///
    /// What is mapped of the extents must be the caller's to read and to write.
    pub unsafe fn copy(&mut self, from: &[Extent], to: &[Extent], direction: Direction) -> usize {
        if !matches!(self.sockets, Some(Ok(_))) {
            let (call, local, remote) = match direction {
                Direction::FromProgram => (libc::SYS_process_vm_readv, to, from),
                Direction::ToProgram => (libc::SYS_process_vm_writev, from, to),
            };
            let pid = libc::c_long::from(self.pid.as_raw_pid());
            // SAFETY: the caller's promise; the kernel checks the rest.
            let copied = unsafe {
                libc::syscall(
                    call,
                    pid,
                    local.as_ptr(),
                    local.len(),
                    remote.as_ptr(),
                    remote.len(),
                    0usize,
                )
            };
            self.sockets = None;
            match usize::try_from(copied) {
                Ok(copied) => return copied,
                Err(_) if last_error() == Errno::FAULT => return 0,
                Err(_) => self.sockets = Some(Guard::new().map_err(|_| last_error())),
            }
        }
        let Some(Ok(sockets)) = &mut self.sockets else { return 0 };
        let mut copied = 0;
        for (from, to) in from.iter().zip(to) {
            let mut offset = 0;
            while offset < to.len {
                let (source, target) = (from.start + offset, to.start + offset);
                let len = (SOCKET_STEP - target % 8).min(to.len - offset);
                let (source, target) = (pointer(source).cast(), pointer(target).cast());
                // SAFETY: the caller's promise.
                if unsafe { sockets.copy_at_once(source, target, len) }.is_err() {
                    return copied + offset;
                }
                offset += len;
            }
            copied += offset;
        }
        copied
    }
}

/// Opened for each use, so that no child inherits a way into its parent.
fn own_memory(access: OFlags) -> Option<OwnedFd> {
    rustix::fs::open(c"/proc/thread-self/mem", access | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Reads pages whatever their protection.
pub(super) fn read_protected(from: usize, into: &mut [u8]) -> bool {
    let (file, len) = (own_memory(OFlags::RDONLY), into.len());
    file.is_some_and(|file| rustix::io::pread(file, into, from as u64) == Ok(len))
}

/// Writes private pages whatever their protection.
///
/// # Safety
///
/// What is mapped of the range must be the caller's to write.
pub(super) unsafe fn write_protected(from: &[u8], to: usize) -> bool {
    let file = own_memory(OFlags::WRONLY);
    file.is_some_and(|file| rustix::io::pwrite(file, from, to as u64) == Ok(from.len()))
}

pub(super) fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
