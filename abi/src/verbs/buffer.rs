//! Buffers that the library allocates for a protection domain. They are ordinary memory.

use std::ffi::{c_int, c_void};
use std::ptr;

use verbsim_api::{Errno, Error, Result};

use super::domain::Pd;
use super::object::Kind;
use super::region::ibv_reg_mr;
use crate::c::{ibv_mr, ibv_pd};
use crate::entry::{given, guard, invalid, or_minus_one, or_null, put, required};

/// `struct ibv_buf`, which is opaque to C.
pub struct Buffer {
    pd: *mut ibv_pd,
    start: *mut c_void,
    len: usize,
}

impl Buffer {
    /// Refuses a region that is in another domain than the buffer, or reaches outside it.
    pub fn check_region(&self, pd: *mut ibv_pd, addr: *mut c_void, len: usize) -> Result<()> {
        let end = addr.addr().checked_sub(self.start.addr()).and_then(|at| at.checked_add(len));
        if pd != self.pd || end.is_none_or(|end| end > self.len) {
            return Err(invalid("the region is not within the buffer, or not in its domain"));
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_alloc_buf(
    pd: *mut ibv_pd,
    len: usize,
    buffer: *mut *mut Buffer,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    or_null(|| unsafe {
        Pd::find(pd)?.verbs()?;
        required(buffer)?;
        let mut start = ptr::null_mut();
        match libc::posix_memalign(&mut start, rustix::param::page_size(), len) {
            0 => put(buffer, Box::into_raw(Box::new(Buffer { pd, start, len }))).map(|()| start),
            errno => Err(Error::from_errno(Errno(errno))),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_free_buf(buffer: *mut Buffer) {
    if !buffer.is_null() {
        // SAFETY: the caller's promise: `ibv_alloc_buf` made both.
        unsafe { libc::free(Box::from_raw(buffer).start) };
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_buf_mr(
    pd: *mut ibv_pd,
    buffer: *mut Buffer,
    addr: *mut c_void,
    len: usize,
    access: c_int,
) -> *mut ibv_mr {
    // SAFETY: the caller's promise.
    unsafe {
        let checked = guard(|| given(buffer)?.check_region(pd, addr, len));
        checked.map_or(ptr::null_mut(), |()| ibv_reg_mr(pd, addr, len, access))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_export_buf_dmabuf_fd(buffer: *mut Buffer) -> c_int {
    or_minus_one(|| {
        required(buffer)?;
        Err(Error::new(Errno(libc::ENODATA), "the buffer is not a dma-buf"))
    })
}
