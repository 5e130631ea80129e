//! Memory that may not be there, on Windows.

use std::ptr;

use verbsim_api::{Errno, Error, Result};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::model::{Mapping, Unmapped};

/// Copies through the kernel, which answers a bad address on either side with an error.
pub struct Guard;

impl Guard {
    /// Never fails.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self)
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
        // SAFETY: the caller's promise; the kernel checks the rest.
        let copied = unsafe {
            ReadProcessMemory(GetCurrentProcess(), from.cast(), to.cast(), len, ptr::null_mut())
        };
        if copied == 0 { Err(Unmapped) } else { Ok(()) }
    }
}

/// Always fails.
pub fn map_file(_: i32, _: (u64, usize), _: bool) -> Result<Box<dyn Mapping>> {
    Err(Error::new(Errno::EOPNOTSUPP, "Windows has no dma-bufs"))
}

/// Windows has no call that leaves zeros and keeps the pages usable.
pub(super) unsafe fn give_back(_: *mut u8, _: usize) -> bool {
    false
}
