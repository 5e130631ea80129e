//! Providers that write memory without checking its key.
//!
//! Some deliver a small message inside the completion entry, and copy it to the scatter entry's
//! address *when it is polled*: with the CPU, taking the address for a pointer, whether or not the
//! region still exists. Safe posting rests on the key, so that has to be off.

use std::ffi::{CStr, c_void};

use rdma_sys::{ibv_context, ibv_device, ibv_qp, ibv_qp_init_attr_ex};

const HISILICON: u32 = 0x19e5;
const MLX5_HAS_CREATE_FLAGS: u64 = 1;
const MLX5_DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;

/// `mlx5dv_qp_init_attr`. The mask keeps the provider from reading past the flags.
#[repr(C)]
pub struct Mlx5QpInit {
    pub comp_mask: u64,
    pub create_flags: u32,
    rest: [u32; 15],
}

impl Mlx5QpInit {
    pub fn checking_every_key() -> Self {
        Self {
            comp_mask: MLX5_HAS_CREATE_FLAGS,
            create_flags: MLX5_DISABLE_SCATTER_TO_CQE,
            rest: [0; 15],
        }
    }
}

type Mlx5CreateQp = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut Mlx5QpInit,
) -> *mut ibv_qp;
type Mlx5IsSupported = unsafe extern "C" fn(*mut ibv_device) -> bool;

#[derive(Clone, Copy)]
pub enum Provider {
    /// Does it by default, and can create a QP without it.
    Mlx5(Mlx5CreateQp),
    /// Does it, with no switch.
    Hns,
    Other,
}

impl Provider {
    /// # Safety
    ///
    /// `device` must be an open context's.
    pub unsafe fn of(device: *mut ibv_device, vendor_id: u32) -> Self {
        match mlx5_calls() {
            // SAFETY: the caller's promise.
            Some((is_supported, create)) if unsafe { is_supported(device) } => Self::Mlx5(create),
            _ if vendor_id == HISILICON => Self::Hns,
            _ => Self::Other,
        }
    }
}

/// libibverbs has loaded libmlx5 if any device needs it, so this loads nothing.
pub fn mlx5_calls() -> Option<(Mlx5IsSupported, Mlx5CreateQp)> {
    // SAFETY: the names end in a NUL, the handle is never closed, and the types are mlx5dv.h's.
    unsafe {
        let library = libc::dlopen(c"libmlx5.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let find = |name: &CStr| {
            Some(libc::dlsym(library, name.as_ptr())).filter(|found| !found.is_null())
        };
        Some((
            std::mem::transmute::<*mut c_void, Mlx5IsSupported>(find(c"mlx5dv_is_supported")?),
            std::mem::transmute::<*mut c_void, Mlx5CreateQp>(find(c"mlx5dv_create_qp")?),
        ))
    }
}
