//! Finding and opening devices.

use std::ffi::CStr;
use std::sync::Arc;

use rdma_sys::{ibv_device, ibv_free_device_list, ibv_get_device_list, ibv_get_device_name};
use verbsim_api::{Errno, Result, Verbs};

use crate::context::HwContext;
use crate::nic::Nic;
use crate::sys::created;

struct DeviceList(*mut *mut ibv_device);

// SAFETY: the list never changes, and the library lets any thread open its devices or free it.
unsafe impl Send for DeviceList {}
// SAFETY: as above.
unsafe impl Sync for DeviceList {}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list came from `ibv_get_device_list`; open contexts keep their own devices.
        unsafe { ibv_free_device_list(self.0) };
    }
}

/// An RDMA device of this machine.
#[derive(Clone)]
pub struct Device {
    list: Arc<DeviceList>,
    index: usize,
    name: String,
}

/// The machine's RDMA devices. There are none if its kernel has no RDMA support.
pub fn devices() -> Result<Vec<Device>> {
    let mut count = 0;
    // SAFETY: `count` is valid for the write.
    let list = match created("get_device_list", unsafe { ibv_get_device_list(&mut count) }) {
        Err(error) if error.errno() == Errno::ENOSYS => return Ok(Vec::new()),
        list => Arc::new(DeviceList(list?)),
    };
    let device = |index: usize| {
        // SAFETY: the list has `count` devices, each with a name that ends in a NUL.
        let name = unsafe { CStr::from_ptr(ibv_get_device_name(*list.0.add(index))) };
        Device { list: Arc::clone(&list), index, name: name.to_string_lossy().into_owned() }
    };
    Ok((0..usize::try_from(count).unwrap_or(0)).map(device).collect())
}

impl verbsim_api::Device for Device {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> Result<Box<dyn Verbs>> {
        // SAFETY: `index` is inside the list, which `self` keeps alive.
        Ok(Box::new(HwContext::new(unsafe { Nic::open(*self.list.0.add(self.index)) }?)))
    }
}
