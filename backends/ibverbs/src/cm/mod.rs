//! rdma_cm, through librdmacm.

use rdma_sys::ibv_context;
use verbsim_api::Result;
use verbsim_api::cm::Manager;

/// # Safety
///
/// `context` must stay open for as long as the result lives.
pub unsafe fn open(_context: *mut ibv_context) -> Result<Box<dyn Manager>> {
    Err(crate::sys::unsupported("create_event_channel"))
}
