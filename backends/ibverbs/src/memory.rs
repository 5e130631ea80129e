//! Regions, paging and device memory.

use std::ffi::{c_int, c_void};
use std::ptr;

use rdma_sys::{self as c, ibv_rereg_mr_flags as Rereg};
use verbsim_api::{
    Access, Advice, AdviseFlags, DmHandle, Errno, Error, Lkey, MrChange, MrHandle, MrInfo, MrInit,
    MrSource, PdHandle, Result, Rkey, Sge,
};

use crate::nic::Nic;
use crate::sys::{
    LIBIBVERBS, bit_if, boxed, call_extended, check, created, destroy_boxed, failure, handle_of,
    int, invalid, last_errno, loaded_function, object_of, unavailable, unboxed, unsupported,
};

pub const HAS_IOVA: u64 = 1;
pub const HAS_ADDR: u64 = 1 << 1;
pub const HAS_FD: u64 = 1 << 2;
pub const HAS_FD_OFFSET: u64 = 1 << 3;

/// `ibv_mr_init_attr`, which older headers lack.
#[repr(C)]
#[derive(Default)]
pub struct MrInitAttr {
    pub length: usize,
    pub access: c_int,
    pub comp_mask: u64,
    pub iova: u64,
    pub addr: *mut c_void,
    pub fd: c_int,
    pub fd_offset: u64,
    /// Later fields, which the mask leaves out.
    unused: [usize; 2],
}

impl MrInitAttr {
    pub fn of(init: &MrInit, iova: u64) -> Result<Self> {
        let access = init.access.bits().cast_signed();
        let attr = Self { length: init.len, access, iova, ..Self::default() };
        match init.source {
            MrSource::Host(start) => {
                Ok(Self { comp_mask: HAS_IOVA | HAS_ADDR, addr: start.cast(), ..attr })
            }
            MrSource::DmaBuf { fd, offset } => Ok(Self {
                comp_mask: HAS_IOVA | HAS_FD | HAS_FD_OFFSET,
                fd,
                fd_offset: offset,
                ..attr
            }),
            _ => Err(invalid("reg_mr", "ibv_reg_mr_ex takes only host memory and dma-bufs")),
        }
    }
}

pub struct Mr {
    pub raw: *mut c::ibv_mr,
    iova: u64,
    /// Its first byte and its length, if it is host memory.
    host: Option<(*mut u8, usize)>,
    access: Access,
}

/// The address by which requests name the first byte. A device ignores `ZERO_BASED` unless it is 0.
fn iova_of(init: &MrInit) -> Result<u64> {
    let natural = match init.source {
        MrSource::Host(start) => start.addr() as u64,
        MrSource::DmaBuf { offset, .. } => offset,
        MrSource::Device { .. } if init.iova.is_some_and(|iova| iova != 0) => {
            return Err(invalid("reg_mr", "device memory is addressed from 0"));
        }
        _ => return Ok(0),
    };
    Ok(init.iova.unwrap_or(if init.access.contains(Access::ZERO_BASED) { 0 } else { natural }))
}

/// # Safety
///
/// `pd` must be live, and the memory as `Verbs::reg_mr` wants it.
unsafe fn register_extended(pd: *mut c::ibv_pd, mut attr: MrInitAttr) -> Result<*mut c::ibv_mr> {
    type Register = unsafe extern "C" fn(*mut c::ibv_pd, *mut MrInitAttr) -> *mut c::ibv_mr;
    // SAFETY: the caller's promise; the type is the header's.
    unsafe {
        let register: Register = loaded_function(LIBIBVERBS, c"ibv_reg_mr_ex")
            .ok_or_else(|| unavailable("reg_mr", "this libibverbs has no ibv_reg_mr_ex"))?;
        created("reg_mr", register(pd, &mut attr))
    }
}

impl Nic {
    /// # Safety
    ///
    /// As for `Verbs::reg_mr`.
    pub unsafe fn reg_mr(&self, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        const CALL: &str = "reg_mr";
        let (pd, len, access, iova) =
            (object_of(pd.0), init.len, init.access.bits(), iova_of(init)?);
        // SAFETY: the caller's promise; the region is new.
        unsafe {
            let raw = match init.source {
                _ if init.extended => register_extended(pd, MrInitAttr::of(init, iova)?),
                MrSource::Host(start) => {
                    created(CALL, c::ibv_reg_mr_iova2(pd, start.cast(), len, iova, access))
                }
                MrSource::DmaBuf { fd, offset } => created(
                    CALL,
                    c::ibv_reg_dmabuf_mr(pd, offset, len, iova, fd, access.cast_signed()),
                ),
                MrSource::Device { memory, offset } => {
                    let dm = object_of(memory.0);
                    call_extended!(created(CALL), self.raw, reg_dm_mr(pd, dm, offset, len, access))
                }
                MrSource::Null => call_extended!(created(CALL), self.raw, alloc_null_mr(pd)),
                _ => Err(unsupported(CALL)),
            }?;
            let host =
                if let MrSource::Host(start) = init.source { Some((start, len)) } else { None };
            Ok(self.publish(MrHandle(boxed(Mr { raw, iova, host, access: init.access }))))
        }
    }

    /// Notes whether a provider may read the region with the CPU, and describes it.
    ///
    /// # Safety
    ///
    /// The region must be live.
    unsafe fn publish(&self, handle: MrHandle) -> MrInfo {
        // SAFETY: the caller's promise.
        let (mr, lkey, rkey) = unsafe {
            let mr = unboxed::<Mr>(handle.0);
            (mr, Lkey((*mr.raw).lkey), Rkey((*mr.raw).rkey))
        };
        if let Some((start, len)) = mr.host
            && start.expose_provenance() as u64 == mr.iova
            && !mr.access.contains(Access::ON_DEMAND)
        {
            self.readable.write().add(lkey, mr.iova..mr.iova.saturating_add(len as u64));
        }
        MrInfo::new(handle, lkey, rkey, mr.iova)
    }

    /// # Safety
    ///
    /// As for `Verbs::rereg_mr`.
    pub unsafe fn rereg_mr(&self, handle: MrHandle, change: &MrChange) -> Result<MrInfo> {
        let flags = bit_if(change.pd.is_some(), Rereg::IBV_REREG_MR_CHANGE_PD.0)
            | bit_if(change.access.is_some(), Rereg::IBV_REREG_MR_CHANGE_ACCESS.0)
            | bit_if(change.memory.is_some(), Rereg::IBV_REREG_MR_CHANGE_TRANSLATION.0);
        let pd = change.pd.map_or(ptr::null_mut(), |pd| object_of(pd.0));
        let (start, len) = change.memory.unwrap_or((ptr::null_mut(), 0));
        let access = change.access.unwrap_or_default().bits().cast_signed();
        // SAFETY: the caller's promise.
        unsafe {
            let mr = &mut *object_of::<Mr>(handle.0);
            self.readable.write().remove(Lkey((*mr.raw).lkey));
            match c::ibv_rereg_mr(mr.raw, flags.cast_signed(), pd, start.cast(), len, access) {
                // The second says that only the fork protection of the old pages was not lifted.
                0 | c::ibv_rereg_mr_err_code::IBV_REREG_MR_ERR_DO_FORK_OLD => {}
                _ => {
                    let error = failure("rereg_mr", last_errno());
                    // The old memory must stay valid after a failure.
                    self.publish(handle);
                    return Err(error);
                }
            }
            mr.access = change.access.unwrap_or(mr.access);
            if change.memory.is_some() {
                // The call has no iova, so providers use the address, even with `ZERO_BASED`.
                (mr.host, mr.iova) = (change.memory, start.addr() as u64);
            }
            Ok(self.publish(handle))
        }
    }

    /// # Safety
    ///
    /// The region must be live.
    pub unsafe fn dereg_mr(&self, handle: MrHandle) -> Result<()> {
        // SAFETY: the caller's promise. After a failure the region is still live.
        unsafe {
            self.readable.write().remove(Lkey((*unboxed::<Mr>(handle.0).raw).lkey));
            destroy_boxed("dereg_mr", handle.0, |mr: &Mr| c::ibv_dereg_mr(mr.raw))
                .inspect_err(|_| _ = self.publish(handle))
        }
    }

    /// # Safety
    ///
    /// `pd` must be live.
    pub unsafe fn advise_mr(
        &self,
        pd: PdHandle,
        advice: Advice,
        flags: AdviseFlags,
        ranges: &[Sge],
    ) -> Result<()> {
        let (pd, count) = (object_of(pd.0), int(ranges.len()).cast_unsigned());
        let ranges = ranges.as_ptr().cast_mut().cast();
        // SAFETY: the caller's promise. The entries have the C layout, and are only read.
        unsafe {
            call_extended!(
                check("advise_mr"),
                self.raw,
                advise_mr(pd, advice.0, flags.bits(), ranges, count)
            )
        }
    }

    pub fn alloc_dm(&self, len: usize, log_align: u32) -> Result<DmHandle> {
        let mut attr = c::ibv_alloc_dm_attr { length: len, log_align_req: log_align, comp_mask: 0 };
        // SAFETY: the context is open.
        let raw = unsafe {
            call_extended!(created("alloc_dm"), self.raw, alloc_dm(self.raw, &mut attr))
        }?;
        Ok(DmHandle(handle_of(raw)))
    }
}

/// mlx5 checks where a copy ends, with a sum that may wrap.
fn check_end(call: &'static str, offset: u64, len: usize) -> Result<()> {
    match offset.checked_add(len as u64) {
        Some(_) => Ok(()),
        None => Err(Error::new(Errno::EFAULT, "the range ends past every address").in_call(call)),
    }
}

/// # Safety
///
/// `dm` must be live.
pub unsafe fn read_dm(dm: DmHandle, offset: u64, into: &mut [u8]) -> Result<()> {
    const CALL: &str = "memcpy_from_dm";
    check_end(CALL, offset, into.len())?;
    let dm = object_of::<c::ibv_dm>(dm.0);
    // SAFETY: the caller's promise; `into` has the length that is passed.
    unsafe {
        let copy = (*dm).memcpy_from_dm.ok_or_else(|| unsupported(CALL))?;
        check(CALL, copy(into.as_mut_ptr().cast(), dm, offset, into.len()))
    }
}

/// # Safety
///
/// `dm` must be live.
pub unsafe fn write_dm(dm: DmHandle, offset: u64, from: &[u8]) -> Result<()> {
    const CALL: &str = "memcpy_to_dm";
    check_end(CALL, offset, from.len())?;
    let dm = object_of::<c::ibv_dm>(dm.0);
    // SAFETY: the caller's promise; `from` has the length that is passed.
    unsafe {
        let copy = (*dm).memcpy_to_dm.ok_or_else(|| unsupported(CALL))?;
        check(CALL, copy(dm, offset, from.as_ptr().cast(), from.len()))
    }
}

/// # Safety
///
/// As for `Verbs::discard_memory`.
pub unsafe fn discard(start: *mut u8, len: usize) -> Result<()> {
    if len == 0 {
        return Ok(());
    }
    let lead = start.addr() % rustix::param::page_size();
    // SAFETY: the caller's promise, for every page that is touched. The kernel rounds the end up.
    check("discard", unsafe {
        libc::madvise(
            start.wrapping_sub(lead).cast(),
            len.saturating_add(lead),
            libc::MADV_DONTNEED,
        )
    })
}
