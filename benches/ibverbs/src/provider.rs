//! A device that does nothing: it takes any list, and each poll finds all that it asks for.
//!
//! The linker prefers these functions to those of libibverbs.

use std::ffi::{c_char, c_int};
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{mem, ptr};

use rdma_sys::*;

/// How many requests have been posted.
pub static POSTED: AtomicU64 = AtomicU64::new(0);
/// That of the next completions.
static OPCODE: AtomicU32 = AtomicU32::new(0);

/// A zeroed C struct that lives for ever.
fn leak<T>() -> *mut T {
    // SAFETY: each `T` here is made of numbers, pointers and optional functions.
    Box::into_raw(Box::new(unsafe { mem::zeroed() }))
}

/// Never inlined, so that it costs each caller the same.
#[inline(never)]
unsafe extern "C" fn post_send(
    _: *mut ibv_qp,
    list: *mut ibv_send_wr,
    _: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller passes a list.
    count(list, |request| unsafe { (*request).next }, ibv_wc_opcode::IBV_WC_SEND)
}

#[inline(never)]
unsafe extern "C" fn post_recv(
    _: *mut ibv_qp,
    list: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a list.
    count(list, |request| unsafe { (*request).next }, ibv_wc_opcode::IBV_WC_RECV)
}

fn count<T>(mut request: *mut T, next: impl Fn(*mut T) -> *mut T, opcode: u32) -> c_int {
    while !request.is_null() {
        POSTED.fetch_add(1, Relaxed);
        request = next(request);
    }
    OPCODE.store(opcode, Relaxed);
    0
}

#[inline(never)]
unsafe extern "C" fn poll_cq(_: *mut ibv_cq, most: c_int, entries: *mut ibv_wc) -> c_int {
    for index in 0..most as usize {
        // SAFETY: the caller has room for so many.
        unsafe {
            let entry = entries.add(index);
            entry.write(mem::zeroed());
            ((*entry).wr_id, (*entry).opcode) = (1, OPCODE.load(Relaxed));
        }
    }
    most
}

macro_rules! replace {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: each pointer is the caller's, for this call, or has come from `leak`.
            unsafe { $body }
        }
    )*};
}

replace! {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        *count = 1;
        Box::into_raw(Box::new([leak::<ibv_device>(), ptr::null_mut()])).cast()
    }

    fn ibv_free_device_list(_: *mut *mut ibv_device) -> () {}

    fn ibv_get_device_name(_: *mut ibv_device) -> *const c_char { c"null0".as_ptr() }

    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
        let context = leak::<ibv_context>();
        (*context).device = device;
        (*context).async_fd = std::io::pipe().map_or(-1, |(reader, _)| reader.into_raw_fd());
        let ops = &mut (*context).ops;
        ops.post_send = Some(post_send);
        ops.post_recv = Some(post_recv);
        ops.poll_cq = Some(poll_cq);
        context
    }

    fn ibv_query_device(_: *mut ibv_context, _: *mut ibv_device_attr) -> c_int { 0 }

    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
        let pd = leak::<ibv_pd>();
        (*pd).context = context;
        pd
    }

    fn ibv_create_cq(
        context: *mut ibv_context, _: c_int, _: usize, _: usize, _: c_int,
    ) -> *mut ibv_cq {
        let cq = leak::<ibv_cq>();
        (*cq).context = context;
        cq
    }

    fn ibv_create_qp(pd: *mut ibv_pd, _: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        let qp = leak::<ibv_qp>();
        (*qp).context = (*pd).context;
        qp
    }

    fn ibv_destroy_qp(_: *mut ibv_qp) -> c_int { 0 }

    fn ibv_destroy_cq(_: *mut ibv_cq) -> c_int { 0 }

    fn ibv_dealloc_pd(_: *mut ibv_pd) -> c_int { 0 }

    fn ibv_close_device(_: *mut ibv_context) -> c_int { 0 }
}
