//! Memory that may not be there, on Unix.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;

use memmap2::{MmapOptions, MmapRaw};
use verbsim_api::{Errno, Error, Result};

use super::PAGE;
use crate::model::{Mapping, Unmapped};

/// Copies through a socket pair. The kernel answers a bad address with `EFAULT`, not a signal, and
/// this needs no right that a container could withhold.
pub(super) struct Guard {
    inlet: UnixStream,
    outlet: UnixStream,
}

impl Guard {
    pub fn new() -> Result<Self> {
        let (inlet, outlet) = UnixStream::pair()?;
        inlet.set_nonblocking(true)?;
        outlet.set_nonblocking(true)?;
        Ok(Self { inlet, outlet })
    }

    /// # Safety
    ///
    /// What is mapped of the ranges must be the caller's to read and to write.
    pub unsafe fn copy(
        &mut self,
        from: *const u8,
        to: *mut u8,
        len: usize,
    ) -> Result<(), Unmapped> {
        for offset in (0..len).step_by(PAGE) {
            let (from, to) = (from.wrapping_add(offset), to.wrapping_add(offset));
            let len = PAGE.min(len - offset);
            // SAFETY: the caller's promise; the kernel checks the rest.
            let is_copied = unsafe {
                libc::write(self.inlet.as_raw_fd(), from.cast(), len) == len.cast_signed()
                    && libc::read(self.outlet.as_raw_fd(), to.cast(), len) == len.cast_signed()
            };
            if !is_copied {
                while self.outlet.read(&mut [0; PAGE]).is_ok_and(|drained| drained > 0) {}
                return Err(Unmapped);
            }
        }
        Ok(())
    }
}

impl Mapping for MmapRaw {
    fn start(&self) -> usize {
        self.as_mut_ptr().expose_provenance()
    }
}

pub(super) fn map_file(
    fd: i32,
    (offset, len): (u64, usize),
    writable: bool,
) -> Result<Box<dyn Mapping>> {
    // SAFETY: any number may be duplicated, and the copy is nobody else's.
    let file = match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) } {
        -1 if io::Error::last_os_error().raw_os_error() == Some(libc::EBADF) => {
            return Err(Error::new(Errno::EBADF, format!("descriptor {fd} is not open")));
        }
        -1 => return Err(io::Error::last_os_error().into()),
        // SAFETY: as above.
        copy => unsafe { File::from_raw_fd(copy) },
    };
    let size = file.metadata()?.len();
    if offset.checked_add(len as u64).is_none_or(|end| end > size) {
        let cause = format!("{len} bytes at offset {offset} are not inside a buffer of {size}");
        return Err(Error::new(Errno::EINVAL, cause));
    }
    let mut options = MmapOptions::new();
    options.offset(offset).len(len);
    let mapped = if writable { options.map_raw(&file) } else { options.map_raw_read_only(&file) };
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
