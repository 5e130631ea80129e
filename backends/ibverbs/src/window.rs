//! Memory windows.
//!
//! A bind names its window by the key in the `ibv_mw`, which rxe wants to be the current one.
//! Providers update it for `ibv_bind_mw`. For a posted bind, that is left to the poster.

use rdma_sys::{ibv_mw, ibv_mw_bind_info};
use verbsim_api::{Bind, MwHandle, Opcode, Operands, PdHandle, Result, Rkey, WindowType, Wr};

use crate::memory::Mr;
use crate::nic::Nic;
use crate::sys::{check, created, handle_of, object_of, unboxed, unsupported};

/// The bits of a key that a bind chooses. The others say which window it is.
const VARIANT: u32 = 0xff;

impl Nic {
    /// # Safety
    ///
    /// `pd` must be live.
    pub unsafe fn alloc_mw(&self, pd: PdHandle, kind: WindowType) -> Result<(MwHandle, Rkey)> {
        // SAFETY: the caller's promise; the window is new.
        unsafe {
            let alloc = (*self.raw).ops.alloc_mw.ok_or_else(|| unsupported("alloc_mw"))?;
            let raw = created("alloc_mw", alloc(object_of(pd.0), kind.0))?;
            Ok((MwHandle(handle_of(raw)), Rkey((*raw).rkey)))
        }
    }

    /// # Safety
    ///
    /// `mw` must be live.
    pub unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let free = (*self.raw).ops.dealloc_mw.ok_or_else(|| unsupported("dealloc_mw"))?;
            check("dealloc_mw", free(object_of(mw.0)))
        }
    }
}

/// The request's operands, if it is a bind.
#[inline]
pub fn bind_of<'a>(request: &'a Wr<'_>) -> Option<&'a Bind<'a>> {
    match &request.operands {
        Operands::Bind(bind) if request.opcode == Opcode::BIND_MW => Some(bind),
        _ => None,
    }
}

/// # Safety
///
/// The bind's region must be live.
pub unsafe fn bind_to_c(bind: &Bind<'_>) -> (*mut ibv_mw, ibv_mw_bind_info) {
    let info = ibv_mw_bind_info {
        // SAFETY: the caller's promise.
        mr: unsafe { unboxed::<Mr>(bind.region().0) }.raw,
        addr: bind.addr,
        length: bind.len,
        mw_access_flags: bind.access.bits(),
    };
    (object_of(bind.window().0), info)
}

/// Gives the window the key of a bind that the provider has read. Returns where, and the old key.
///
/// # Safety
///
/// The bind's window must be live, and `Nic::window_keys` held.
pub unsafe fn advance_key(bind: &Bind<'_>) -> (*mut u32, u32) {
    // SAFETY: the caller's promise.
    unsafe {
        let key = &raw mut (*object_of::<ibv_mw>(bind.window().0)).rkey;
        (key, key.replace(*key & !VARIANT | bind.rkey.0 & VARIANT))
    }
}
