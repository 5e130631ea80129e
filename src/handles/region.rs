//! Memory regions.

use std::ops::{Bound, RangeBounds};

use parking_lot::RwLock;

use super::pages::Pages;
use super::{Pd, report_leak};
use crate::raw::{MrChange, MrHandle, MrInfo, MrInit};
use crate::{Access, Errno, Error, Lkey, RemoteAddr, Result, Rkey, Sge};

/// Registered memory.
///
/// A peer may write it at any time, so it lends no reference: it copies in and out. Dropping it
/// revokes its keys before its pages are freed, so a request that still names it only fails.
#[derive(Debug)]
pub struct Region {
    pd: Pd,
    info: MrInfo,
    access: Access,
    start: *mut u8,
    len: usize,
    /// What it frees: nothing if the memory is foreign, and more after a failed re-registration.
    pages: Vec<Pages>,
    /// Keeps this program's own copies from racing with each other.
    copying: RwLock<()>,
}

// SAFETY: the memory is reached only through `copying`, or through `&mut self`.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

/// What [`Region::reregister`] changes. At least one thing must.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Rereg {
    pd: Option<Pd>,
    access: Option<Access>,
    len: Option<usize>,
}

impl Rereg {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves it to another protection domain of the same context.
    pub fn pd(self, pd: &Pd) -> Self {
        Self { pd: Some(pd.clone()), ..self }
    }

    /// Replaces its rights.
    pub fn access(self, access: Access) -> Self {
        Self { access: Some(access), ..self }
    }

    /// Replaces its memory with `len` zeroed bytes, at a new iova.
    pub fn memory(self, len: usize) -> Self {
        Self { len: Some(len), ..self }
    }
}

impl Pd {
    /// Registers `len` zeroed bytes. Remote writes and atomics need `LOCAL_WRITE` too, or `EINVAL`.
    pub fn region(&self, len: usize, access: Access) -> Result<Region> {
        self.allocate(len, access, None)
    }

    /// Registers a copy of `bytes`.
    pub fn region_from(&self, bytes: &[u8], access: Access) -> Result<Region> {
        let region = self.region(bytes.len(), access)?;
        region.write(0, bytes).map(|()| region)
    }

    /// Registers `len` zeroed bytes, the first of which requests name as `iova`.
    pub fn region_at(&self, iova: u64, len: usize, access: Access) -> Result<Region> {
        self.allocate(len, access, Some(iova))
    }

    fn allocate(&self, len: usize, access: Access, iova: Option<u64>) -> Result<Region> {
        let pages = Pages::new(len, iova)?;
        let mut init = MrInit::new(pages.start(), len, access);
        init.iova = iova;
        // SAFETY: the pages are nobody else's, and the region frees them only once deregistered.
        let mut region = unsafe { self.register(&init) }?;
        region.pages.push(pages);
        Ok(region)
    }

    /// Registers memory that belongs to the caller.
    ///
    /// # Safety
    ///
    /// Until the region has been dropped, the memory must stay valid for reads and writes, no
    /// reference to it may be live while a request or the region uses it, and nothing else may
    /// write it during the region's own copies. If the region is leaked, that holds for ever.
    pub unsafe fn register(&self, init: &MrInit) -> Result<Region> {
        let crate::raw::MrSource::Host(start) = init.source else {
            return Err(Error::new(Errno::EINVAL, "not host memory").in_call("reg_mr"));
        };
        Ok(Region {
            // SAFETY: the handle is live, and the caller vouches for the memory.
            info: unsafe { self.context().verbs().reg_mr(self.handle(), init) }?,
            pd: self.clone(),
            access: init.access,
            start,
            len: init.len,
            pages: Vec::new(),
            copying: RwLock::new(()),
        })
    }
}

impl Region {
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

    /// Its first byte, for access without a copy. The device may be using the memory meanwhile.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// What a peer needs to reach its first byte.
    pub fn remote(&self) -> RemoteAddr {
        RemoteAddr { addr: self.iova(), rkey: self.rkey() }
    }

    /// An entry for a request. A range that is not inside the region is passed on, for the device
    /// to fail; one that is reversed or exceeds 4 GiB gets the largest length.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Sge {
        let (start, end) = self.bounds(range);
        let len = end.checked_sub(start).and_then(|len| u32::try_from(len).ok());
        Sge {
            addr: self.iova().wrapping_add(start as u64),
            len: len.unwrap_or(u32::MAX),
            lkey: self.lkey(),
        }
    }

    /// Fills `into` from `offset` on. On a seeded fabric this moves time, as an empty poll does,
    /// so a loop can wait for a peer's write.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.check_range("read", offset, offset.saturating_add(into.len()))?;
        let _shared = self.copying.read();
        // SAFETY: the range is inside the memory, and the lock keeps this program's writes out.
        unsafe { self.pd.context().verbs().read_memory(self.start.add(offset), into) }
    }

    /// A copy of `range`, as [`read`](Self::read) gives it.
    pub fn to_vec(&self, range: impl RangeBounds<usize>) -> Result<Vec<u8>> {
        let (start, end) = self.bounds(range);
        self.check_range("read", start, end)?;
        let mut bytes = vec![0; end - start];
        self.read(start, &mut bytes).map(|()| bytes)
    }

    /// The eight bytes at `offset`, in the host's byte order, which is the one that atomics use.
    pub fn read_u64(&self, offset: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(offset, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    }

    /// Stores `bytes` from `offset` on.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_range("write", offset, offset.saturating_add(bytes.len()))?;
        let _exclusive = self.copying.write();
        // SAFETY: the range is inside the memory, and the lock keeps this program's other copies out.
        unsafe { self.pd.context().verbs().write_memory(bytes, self.start.add(offset)) }
    }

    /// Changes the registration. Take keys and iova anew afterwards. After a failure the contents
    /// are still there, but the device may no longer honour the keys.
    pub fn reregister(&mut self, change: Rereg) -> Result<()> {
        let context = self.pd.context().clone();
        if let Some(pd) = &change.pd {
            context.check_owns(pd.context().id(), "rereg_mr", "PD")?;
        }
        let mut raw = MrChange::default();
        raw.pd = change.pd.as_ref().map(Pd::handle);
        raw.access = change.access;
        if let Some(len) = change.len {
            let pages = Pages::new(len, None)?;
            raw.memory = Some((pages.start(), len));
            self.pages.push(pages);
        }
        // SAFETY: the handles are live, `&mut self` excludes other calls, and `pages` keeps both
        // the old and the new memory until the device is known to have let go of one.
        self.info = unsafe { context.verbs().rereg_mr(self.handle(), &raw) }?;
        if let Some(memory) = raw.memory {
            (self.start, self.len) = memory;
            self.pages.drain(..self.pages.len() - 1);
        }
        self.access = change.access.unwrap_or(self.access);
        self.pd = change.pd.unwrap_or_else(|| self.pd.clone());
        Ok(())
    }

    fn bounds(&self, range: impl RangeBounds<usize>) -> (usize, usize) {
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

    fn check_range(&self, call: &'static str, start: usize, end: usize) -> Result<()> {
        if start <= end && end <= self.len && end != usize::MAX {
            return Ok(());
        }
        let cause = format!("{start}..{end} is not inside a region of {} bytes", self.len);
        Err(Error::new(Errno::EINVAL, cause).in_call(call))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only holder.
        let deregistered = unsafe { self.pd.context().verbs().dereg_mr(self.handle()) };
        if deregistered.is_err() {
            // The device may still reach them.
            std::mem::forget(std::mem::take(&mut self.pages));
        }
        report_leak(deregistered);
    }
}
