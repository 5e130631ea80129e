//! Memory that may not be there, on Unix.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;

#[cfg(not(target_os = "linux"))]
use libc::{read, write};
use memmap2::{MmapOptions, MmapRaw};
use verbsim_api::{Errno, Error, Result};

use super::PAGE;
use crate::model::{Mapping, Unmapped};

/// Copies through a socket pair. The kernel answers a bad address with `EFAULT`, not a signal, and
/// this needs no right that a container could withhold. It never allocates.
pub struct Guard {
    inlet: UnixStream,
    outlet: UnixStream,
}

impl Guard {
    /// Opens the sockets.
    pub fn new() -> io::Result<Self> {
        let (inlet, outlet) = UnixStream::pair()?;
        inlet.set_nonblocking(true)?;
        outlet.set_nonblocking(true)?;
        Ok(Self { inlet, outlet })
    }

    /// Copies in ascending order, a page's worth at a time.
    ///
    /// # Safety
    ///
    /// What is mapped of the ranges must be the caller's to read and to write.
    pub unsafe fn copy(
        &mut self,
        from: *const u8,
        to: *mut u8,
        len: usize,
    ) -> Result<(), Unmapped> {
        (0..len).step_by(PAGE).try_for_each(|offset| {
            let (from, to) = (from.wrapping_add(offset), to.wrapping_add(offset));
            // SAFETY: the caller's promise.
            unsafe { self.copy_at_once(from, to, PAGE.min(len - offset)) }
        })
    }

    /// Copies with one write and one read. It fails too if the socket's buffer is too small.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    pub unsafe fn copy_at_once(
        &mut self,
        from: *const u8,
        to: *mut u8,
        len: usize,
    ) -> Result<(), Unmapped> {
        let (inlet, outlet) = (self.inlet.as_raw_fd(), self.outlet.as_raw_fd());
        // SAFETY: the caller's promise; the kernel checks the rest.
        unsafe {
            if write(inlet, from.cast(), len) == len.cast_signed()
                && read(outlet, to.cast(), len) == len.cast_signed()
            {
                return Ok(());
            }
            let mut rest = [0u8; 1024];
            while read(outlet, rest.as_mut_ptr().cast(), rest.len()) > 0 {}
        }
        Err(Unmapped)
    }
}

/// libc's own would act on a pending `pthread_cancel`.
#[cfg(target_os = "linux")]
unsafe fn read(fd: i32, to: *mut libc::c_void, len: usize) -> isize {
    // SAFETY: the caller's promise, as for libc's.
    unsafe { libc::syscall(libc::SYS_read, fd, to, len) as isize }
}

#[cfg(target_os = "linux")]
unsafe fn write(fd: i32, from: *const libc::c_void, len: usize) -> isize {
    // SAFETY: the caller's promise, as for libc's.
    unsafe { libc::syscall(libc::SYS_write, fd, from, len) as isize }
}

impl Mapping for MmapRaw {
    fn start(&self) -> usize {
        self.as_mut_ptr().expose_provenance()
    }
}

/// Maps `len` bytes of a file, shared, in place of a dma-buf.
pub fn map_file(fd: i32, (offset, len): (u64, usize), writable: bool) -> Result<Box<dyn Mapping>> {
    // SAFETY: any number may be asked about.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } == -1 {
        return Err(Error::new(Errno::EBADF, format!("descriptor {fd} is not open")));
    }
    // SAFETY: it is open, and is only looked at, never closed.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    let size = file.metadata()?.len();
    if offset.checked_add(len as u64).is_none_or(|end| end > size) {
        let cause = format!("{len} bytes at offset {offset} are not inside a buffer of {size}");
        return Err(Error::new(Errno::EINVAL, cause));
    }
    let mut options = MmapOptions::new();
    options.offset(offset).len(len);
    let mapped = if writable { options.map_raw(fd) } else { options.map_raw_read_only(fd) };
    let unmappable = |error: io::Error| {
        Error::new(Errno::EINVAL, format!("descriptor {fd} cannot be mapped: {error}"))
    };
    Ok(Box::new(mapped.map_err(unmappable)?))
}

/// Has the system drop whole pages, if that leaves zeros in them.
///
/// # Safety
///
/// The pages must be private and anonymous, and the caller's to write.
pub(super) unsafe fn give_back(start: *mut u8, len: usize) -> bool {
    // SAFETY: the caller's promise. With larger pages, the call would round up and take more.
    unsafe {
        cfg!(target_os = "linux")
            && libc::sysconf(libc::_SC_PAGESIZE) == PAGE as libc::c_long
            && libc::madvise(start.cast(), len, libc::MADV_DONTNEED) == 0
    }
}
