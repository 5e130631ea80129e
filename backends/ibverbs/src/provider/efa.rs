//! The parts of `<infiniband/efadv.h>` that are used. Each call is told the size of its struct.

use std::ffi::{CStr, c_int};

use rdma_sys::{ibv_context, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_gid, ibv_qp, ibv_qp_init_attr_ex};
use verbsim_api::{DeviceAttr, Gid, Result};

use crate::convert::gid_from_c;
use crate::sys::{check, created, loaded_function, unsupported};

const LIBRARY: &CStr = c"libefa.so.1";

pub const TYPE_SRD: u32 = 0;
pub const CAN_READ: u32 = 1;
pub const CAN_WRITE: u32 = 1 << 3;
pub const WITH_SGID: u64 = 1;

/// `efadv_device_attr`.
#[repr(C)]
#[derive(Default)]
pub struct DeviceInfo {
    comp_mask: u64,
    queue_sizes: [u32; 4],
    pub device_caps: u32,
    pub max_rdma_size: u32,
}

/// The start of `efadv_qp_init_attr`.
#[repr(C)]
pub struct QpInitAttr {
    pub comp_mask: u64,
    pub driver_qp_type: u32,
    options: u32,
}

/// The start of `efadv_cq_init_attr`.
#[repr(C)]
pub struct CqInitAttr {
    pub comp_mask: u64,
    pub wc_flags: u64,
}

/// The start of `efadv_cq`.
#[repr(C)]
pub struct CqEx {
    comp_mask: u64,
    pub read_sgid: Option<unsafe extern "C" fn(*mut Self, *mut ibv_gid) -> c_int>,
}

type Create<Attr, OwnAttr, Object> =
    unsafe extern "C" fn(*mut ibv_context, *mut Attr, *mut OwnAttr, u32) -> *mut Object;

pub struct Efa {
    pub query_device: unsafe extern "C" fn(*mut ibv_context, *mut DeviceInfo, u32) -> c_int,
    pub create_qp: Create<ibv_qp_init_attr_ex, QpInitAttr, ibv_qp>,
    pub create_cq: Option<Create<ibv_cq_init_attr_ex, CqInitAttr, ibv_cq_ex>>,
    pub cq_ex_of: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> *mut CqEx>,
}

impl Efa {
    pub fn find() -> Option<Self> {
        // SAFETY: the fields have the types that rdma-core declares.
        unsafe {
            Some(Self {
                query_device: loaded_function(LIBRARY, c"efadv_query_device")?,
                create_qp: loaded_function(LIBRARY, c"efadv_create_qp_ex")?,
                create_cq: loaded_function(LIBRARY, c"efadv_create_cq"),
                cq_ex_of: loaded_function(LIBRARY, c"efadv_cq_from_ibv_cq_ex"),
            })
        }
    }

    /// # Safety
    ///
    /// `context` must be open.
    pub unsafe fn add_srd_attributes(
        &self,
        context: *mut ibv_context,
        attr: &mut DeviceAttr,
    ) -> Result<()> {
        let (mut info, size) = (DeviceInfo::default(), size_of::<DeviceInfo>() as u32);
        // SAFETY: the caller's promise; `info` has the size that is passed.
        check("query_device", unsafe { (self.query_device)(context, &mut info, size) })?;
        if info.device_caps & (CAN_READ | CAN_WRITE) != 0 {
            attr.limits.max_srd_rdma_size = info.max_rdma_size;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `context` and the objects in `attr` must be live.
    pub unsafe fn create_srd_qp(
        &self,
        context: *mut ibv_context,
        attr: &mut ibv_qp_init_attr_ex,
    ) -> Result<*mut ibv_qp> {
        let mut own = QpInitAttr { comp_mask: 0, driver_qp_type: TYPE_SRD, options: 0 };
        let size = size_of::<QpInitAttr>() as u32;
        // SAFETY: the caller's promise; `own` has the size that is passed.
        created("create_qp", unsafe { (self.create_qp)(context, attr, &mut own, size) })
    }

    /// # Safety
    ///
    /// `context` and the channel in `attr` must be live.
    pub unsafe fn create_cq_with_sgid(
        &self,
        context: *mut ibv_context,
        attr: &mut ibv_cq_init_attr_ex,
    ) -> Result<(*mut ibv_cq_ex, SgidReader)> {
        let (create, cq_ex_of) =
            self.create_cq.zip(self.cq_ex_of).ok_or_else(|| unsupported("create_cq"))?;
        let mut own = CqInitAttr { comp_mask: 0, wc_flags: WITH_SGID };
        // SAFETY: the caller's promise; `own` has the size that is passed, and the CQ is new.
        unsafe {
            let raw = create(context, attr, &mut own, size_of::<CqInitAttr>() as u32);
            Ok((created("create_cq", raw)?, SgidReader(cq_ex_of(raw))))
        }
    }
}

/// Part of a CQ that was created with source GIDs.
#[derive(Clone, Copy)]
pub struct SgidReader(*mut CqEx);

impl SgidReader {
    /// # Safety
    ///
    /// The CQ must be live, and on the entry of a successful receive.
    pub unsafe fn read(self) -> Option<Gid> {
        let mut gid = ibv_gid { raw: [0; 16] };
        // SAFETY: the caller's promise.
        let code = unsafe { (*self.0).read_sgid?(self.0, &mut gid) };
        (code == 0).then(|| gid_from_c(gid))
    }
}
