//! Registrations, whatever memory lies behind them.

use std::ops::{Bound, RangeBounds};
#[cfg(unix)]
use std::os::fd::{AsFd, AsRawFd};

use super::pages::Pages;
use super::{DeviceMemory, Pd};
use crate::raw::{MrHandle, MrInfo, MrInit, MrSource};
use crate::{Access, Advice, AdviseFlags, Lkey, RemoteAddr, Result, Rkey, Sge};

/// A registration: the keys to some memory. A [`Region`](crate::Region) is one that owns its memory.
///
/// Dropping it revokes its keys, so a request that still names it only fails. Where a device will
/// not do that while a [`Window`](crate::Window) is bound to it, that waits for the window.
#[derive(Debug)]
pub struct Mr {
    pub(super) pd: Pd,
    pub(super) info: MrInfo,
    pub(super) access: Access,
    pub(super) len: usize,
    pub(super) memory: Memory,
}

/// What must stay until the keys are gone.
#[derive(Debug, Default)]
pub(super) struct Memory {
    /// None if the memory is foreign, and more than one after a failed re-registration.
    pub pages: Vec<Pages>,
    _on_device: Option<DeviceMemory>,
}

impl Pd {
    /// Registers any kind of memory.
    ///
    /// # Safety
    ///
    /// As for [`Verbs::reg_mr`](crate::raw::Verbs::reg_mr), until the result and every window that
    /// was bound to it have been dropped. Device memory must be this context's, and outlive them.
    pub unsafe fn register_mr(&self, init: &MrInit) -> Result<Mr> {
        // SAFETY: the handle is live, and the caller vouches for the memory.
        let info = unsafe { self.context().verbs().reg_mr(self.handle(), init) }?;
        Ok(Mr {
            pd: self.clone(),
            info,
            access: init.access,
            len: init.len,
            memory: Memory::default(),
        })
    }

    /// Registers the whole address space, paged on demand. Offsets in it are real addresses.
    ///
    /// # Safety
    ///
    /// Its keys reach all memory of the process. No request, local or a peer's, may use them on
    /// memory that is not the caller's to use in that way, or to which a reference is live.
    pub unsafe fn implicit_region(&self, access: Access) -> Result<Mr> {
        // SAFETY: the caller's promise.
        unsafe { self.register_mr(&MrInit::implicit(access)) }
    }

    /// A region of nothing, for local requests: it reads as zeros, and what lands in it is lost.
    pub fn null_region(&self) -> Result<Mr> {
        // SAFETY: it covers no memory.
        unsafe { self.register_mr(&MrInit::of(MrSource::Null, usize::MAX, Access::LOCAL_WRITE)) }
    }

    /// Registers `len` bytes of device memory from `offset` on. `access` needs `ZERO_BASED`.
    pub fn device_region(
        &self,
        memory: &DeviceMemory,
        offset: u64,
        len: usize,
        access: Access,
    ) -> Result<Mr> {
        self.context().check_owns(memory.context().id(), "reg_dm_mr", "device memory")?;
        let source = MrSource::Device { memory: memory.handle(), offset };
        // SAFETY: the memory is this context's, and the registration keeps it alive.
        let mut mr = unsafe { self.register_mr(&MrInit::of(source, len, access)) }?;
        mr.memory._on_device = Some(memory.clone());
        Ok(mr)
    }

    /// Registers `len` bytes of a dma-buf from `offset` on, the first of which requests name as
    /// `iova`. The simulator takes any descriptor that can be mapped.
    #[cfg(unix)]
    pub fn dmabuf_region(
        &self,
        buffer: impl AsFd,
        (offset, len): (u64, usize),
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        let source = MrSource::DmaBuf { fd: buffer.as_fd().as_raw_fd(), offset };
        let mut init = MrInit::of(source, len, access);
        init.iova = Some(iova);
        // SAFETY: the backend holds the buffer, which is no memory of the program's unless the
        // program maps it, and that is unsafe in itself.
        unsafe { self.register_mr(&init) }
    }

    /// Brings pages of on-demand regions in before a request needs them. With
    /// [`AdviseFlags::FLUSH`] it waits, and gives `EFAULT` for a range that is not there.
    pub fn advise(&self, advice: Advice, flags: AdviseFlags, ranges: &[Sge]) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().advise_mr(self.handle(), advice, flags, ranges) }
    }
}

impl Mr {
    /// Its size in bytes.
    #[allow(clippy::len_without_is_empty, reason = "devices refuse empty regions")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its rights.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The address by which requests name its first byte.
    pub fn iova(&self) -> u64 {
        self.info.iova
    }

    /// Its key for local requests.
    pub fn lkey(&self) -> Lkey {
        self.info.lkey
    }

    /// Its key for peers.
    pub fn rkey(&self) -> Rkey {
        self.info.rkey
    }

    /// Its protection domain.
    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// Its name for [`Context::verbs`](crate::Context::verbs).
    pub fn handle(&self) -> MrHandle {
        self.info.handle
    }

    /// What a peer needs to reach its first byte.
    pub fn remote(&self) -> RemoteAddr {
        RemoteAddr { addr: self.iova(), rkey: self.rkey() }
    }

    /// An entry for a request. A range that is not inside the region is passed on, for the device
    /// to fail; one that is reversed or exceeds 4 GiB gets the largest length.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Sge {
        let (addr, len) = self.locate(range);
        Sge { addr, len: len.try_into().unwrap_or(u32::MAX), lkey: self.lkey() }
    }

    /// A range's address and length. A reversed one gets the largest length.
    pub(super) fn locate(&self, range: impl RangeBounds<usize>) -> (u64, u64) {
        let (start, end) = self.bounds(range);
        let len = end.checked_sub(start).map_or(u64::MAX, |len| len as u64);
        (self.iova().wrapping_add(start as u64), len)
    }

    pub(super) fn bounds(&self, range: impl RangeBounds<usize>) -> (usize, usize) {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        (start, end)
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        let (pd, handle, memory) =
            (self.pd.clone(), self.handle(), std::mem::take(&mut self.memory));
        self.pd.context().leftovers().destroy(move || {
            let _kept = &memory;
            // SAFETY: the handle is live until the first success, and this is its only holder.
            unsafe { pd.context().verbs().dereg_mr(handle) }
        });
    }
}
