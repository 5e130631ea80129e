//! Memory on the device.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Context, report_leak};
use crate::Result;
use crate::raw::DmHandle;

/// Memory on the device, which requests reach through [`Pd::device_region`](crate::Pd::device_region).
/// It starts with undefined contents. Clones are the same memory.
#[derive(Clone, Debug)]
pub struct DeviceMemory(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    handle: DmHandle,
    /// Keeps this program's own copies from racing with each other.
    copying: Mutex<()>,
}

impl Context {
    /// Allocates `len` bytes on the device, aligned to 2^`log_align`. More than the device has in
    /// all gives `EINVAL`, and more than is left `ENOMEM`.
    pub fn alloc_device_memory(&self, len: usize, log_align: u32) -> Result<DeviceMemory> {
        let handle = self.verbs().alloc_dm(len, log_align)?;
        Ok(DeviceMemory(Arc::new(Inner { context: self.clone(), handle, copying: Mutex::new(()) })))
    }
}

impl DeviceMemory {
    /// Fills `into` from `offset` on; `EFAULT` past the end, and `EINVAL` unless both the offset
    /// and the length are multiples of 4.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let _exclusive = self.0.copying.lock();
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().read_dm(self.handle(), offset, into) }
    }

    /// Stores `bytes` from `offset` on, under the same rules.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let _exclusive = self.0.copying.lock();
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().write_dm(self.handle(), offset, bytes) }
    }

    /// The context that it is on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> DmHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().free_dm(self.handle) });
    }
}
