//! `rdma_set_option`.

use std::ffi::{c_int, c_void};

use verbsim_api::cm::IdOption;
use verbsim_api::{Errno, Error, Result};

use super::c::{self, rdma_cm_id};
use super::id::Id;
use crate::entry::{invalid, or_minus_one, unsupported};

/// # Safety
///
/// `value` must be null, or have `len` bytes.
unsafe fn read<T>(value: *const c_void, len: usize) -> Result<T> {
    if len != size_of::<T>() {
        return Err(invalid("the option's value has the wrong size"));
    }
    if value.is_null() {
        return Err(Error::new(Errno::EFAULT, "the option's value is null"));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { value.cast::<T>().read_unaligned() })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let (id, flag) = (Id::of(id)?, || read::<c_int>(value, len).map(|on| on != 0));
        let option = match (level, name) {
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_TOS) => IdOption::Tos(read(value, len)?),
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_REUSEADDR) => IdOption::ReuseAddr(flag()?),
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_AFONLY) => IdOption::AfOnly(flag()?),
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_ACK_TIMEOUT) => {
                IdOption::AckTimeout(read(value, len)?)
            }
            (c::RDMA_OPTION_IB, c::RDMA_OPTION_IB_PATH) => {
                return Err(unsupported("a path of the program's own is not modelled"));
            }
            _ => return Err(Error::new(Errno::ENOSYS, "there is no such option")),
        };
        id.manager().set_option(id.handle, option)
    })
}
