//! The calling conventions of libibverbs, and what `rdma-sys` lacks or gets wrong.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use rdma_sys::{ibv_context, ibv_gid_entry, verbs_context};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
pub use verbsim_api::invalid;
use verbsim_api::{Errno, Error, PostError, Result, Tag};

/// More bytes, requests or entries than any device takes where this bounds them. Providers add
/// and multiply such counts in an `int`, which must not wrap.
pub const MAX_COUNT: u32 = 1 << 20;

unsafe extern "C" {
    /// What the header's inline `ibv_query_gid_table` calls.
    pub fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        max_entries: usize,
        flags: u32,
        entry_size: usize,
    ) -> isize;
}

/// `ibv_async_event` with its type as a number: `rdma-sys` has an enum, which a newer event breaks.
#[repr(C)]
pub struct RawAsyncEvent {
    pub element: rdma_sys::ibv_async_event_element_t,
    pub event_type: u32,
}

/// The extended context that surrounds `context`, if it is long enough to reach back to `offset`.
///
/// `rdma-sys` compares the marker as 32 bits, so its own extended calls always fail on 64.
///
/// # Safety
///
/// `context` must be open.
pub unsafe fn extended_context(
    context: *mut ibv_context,
    offset: usize,
) -> Option<*mut verbs_context> {
    let extended = context
        .wrapping_byte_sub(std::mem::offset_of!(verbs_context, context))
        .cast::<verbs_context>();
    // SAFETY: the marker says that the context is the tail of a `verbs_context`, whose `sz` lies
    // just before it. The struct grows at its front, and `sz` says how far.
    let reaches = unsafe {
        (*context).abi_compat.addr() == usize::MAX
            && (*extended).sz >= size_of::<verbs_context>() - offset
    };
    reaches.then_some(extended)
}

/// A provider's extended operation, if it has it. To be used in `unsafe`, on an open context.
macro_rules! extended_op {
    ($context:expr, $op:ident) => {
        $crate::sys::extended_context($context, std::mem::offset_of!(rdma_sys::verbs_context, $op))
            .and_then(|extended| (*extended).$op)
    };
}
pub(crate) use extended_op;

/// Calls an extended operation, or returns `EOPNOTSUPP`. `$judge` is `check` or `created`.
macro_rules! call_extended {
    ($judge:ident($call:expr), $context:expr, $op:ident($($argument:expr),* $(,)?)) => {
        match $crate::sys::extended_op!($context, $op) {
            Some(op) => $crate::sys::$judge($call, op($($argument),*)),
            None => Err($crate::sys::unsupported($call)),
        }
    };
}
pub(crate) use call_extended;

/// A function of a library that is loaded already. It loads nothing.
///
/// # Safety
///
/// `F` must be the function's type.
pub unsafe fn loaded_function<F: Copy>(library: &CStr, name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    // SAFETY: the caller's promise. The handle is never closed, so the function stays mapped.
    unsafe {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let library = NonNull::new(libc::dlopen(library.as_ptr(), flags))?;
        let function = NonNull::new(libc::dlsym(library.as_ptr(), name.as_ptr()))?;
        Some(std::mem::transmute_copy(&function))
    }
}

pub const LIBIBVERBS: &CStr = c"libibverbs.so.1";

pub fn last_errno() -> Errno {
    io::Error::last_os_error().raw_os_error().filter(|&errno| errno != 0).map_or(Errno::EIO, Errno)
}

pub fn failure(call: &'static str, errno: Errno) -> Error {
    Error::from_errno(errno).in_call(call)
}

pub fn unsupported(call: &'static str) -> Error {
    failure(call, Errno::EOPNOTSUPP)
}

/// An `EOPNOTSUPP` of this crate's own.
pub fn unavailable(call: &'static str, cause: &'static str) -> Error {
    Error::new(Errno::EOPNOTSUPP, cause).in_call(call)
}

/// Calls return an errno, or its negative, or -1 with `errno` set, depending on the provider.
#[inline]
pub fn check(call: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(failure_of(call, code)),
    }
}

#[cold]
pub fn failure_of(call: &'static str, code: c_int) -> Error {
    failure(call, if code == -1 { last_errno() } else { Errno(code.saturating_abs()) })
}

/// The error of a post that has returned `code`, and has named `bad` among the requests of `list`.
#[cold]
pub fn refused<T>(
    call: &'static str,
    code: c_int,
    mut list: impl Iterator<Item = *const T>,
    bad: *const T,
) -> PostError {
    PostError::new(list.position(|request| request == bad).unwrap_or(0), failure_of(call, code))
}

/// For calls that read a non-blocking descriptor: whether there was something.
pub fn check_read(call: &'static str, code: c_int) -> Result<bool> {
    match check(call, code) {
        Err(error) if error.errno() == Errno::EAGAIN => Ok(false),
        other => other.map(|()| true),
    }
}

pub fn created<T>(call: &'static str, object: *mut T) -> Result<*mut T> {
    NonNull::new(object).map(NonNull::as_ptr).ok_or_else(|| failure(call, last_errno()))
}

/// # Safety
///
/// `fd` must be open.
pub unsafe fn set_nonblocking(fd: c_int) -> Result<()> {
    // SAFETY: the caller's promise.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    let flags = fcntl_getfl(fd).map_err(io::Error::from)?;
    Ok(fcntl_setfl(fd, flags | OFlags::NONBLOCK).map_err(io::Error::from)?)
}

/// A handle is the address of its object.
pub fn handle_of<T>(object: *mut T) -> u64 {
    object.expose_provenance() as u64
}

#[inline]
pub fn object_of<T>(handle: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(handle as usize)
}

/// The handle of an object that holds more than the library remembers.
pub fn boxed<T>(object: T) -> u64 {
    handle_of(Box::into_raw(Box::new(object)))
}

/// # Safety
///
/// `handle` must come from `boxed::<T>`, and stay live for `'a`.
#[inline]
pub unsafe fn unboxed<'a, T>(handle: u64) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*object_of(handle) }
}

/// Destroys the library's object and, if that works, the box around it.
///
/// # Safety
///
/// `handle` must come from `boxed::<T>`, and nothing else may be using it.
pub unsafe fn destroy_boxed<T>(
    call: &'static str,
    handle: u64,
    destroy: impl FnOnce(&T) -> i32,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        check(call, destroy(unboxed(handle)))?;
        drop(Box::from_raw(object_of::<T>(handle)));
    }
    Ok(())
}

/// A tag travels as an object's user context, which the library never follows.
pub fn user_context(tag: Tag) -> *mut c_void {
    ptr::without_provenance_mut(tag.0 as usize)
}

pub fn tag_of(user_context: *mut c_void) -> Tag {
    Tag(user_context.addr() as u64)
}

/// A count as C's `int`. One too large stays too large.
#[inline]
pub fn int(count: impl TryInto<c_int>) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// A mask's bit, if what it stands for is given.
pub fn bit_if(is_given: bool, bit: u32) -> u32 {
    if is_given { bit } else { 0 }
}

/// C structs for which all zeros is a valid value, and the empty one.
///
/// # Safety
///
/// The type must hold only numbers, raw pointers and optional function pointers.
pub unsafe trait Zeroed: Sized {
    #[inline]
    fn zeroed() -> Self {
        // SAFETY: the implementer's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! zeroed {
    ($($type:ident)*) => {$(
        // SAFETY: `rdma-sys` gives each of these only numbers and pointers that may be null.
        unsafe impl Zeroed for rdma_sys::$type {}
    )*};
}

zeroed! {
    ibv_cq_init_attr_ex ibv_device_attr_ex ibv_gid_entry ibv_parent_domain_init_attr ibv_port_attr
    ibv_qp_attr ibv_qp_init_attr ibv_qp_init_attr_ex ibv_send_wr ibv_srq_attr ibv_srq_init_attr_ex
    ibv_wc
}

// SAFETY: a union of pointers and a number, and a number.
unsafe impl Zeroed for RawAsyncEvent {}
