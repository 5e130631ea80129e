//! The parts of `<infiniband/mlx5dv.h>` that are used, and what libmlx5 is known to do.

use std::ffi::{CStr, c_int};

use rdma_sys::{ibv_ah, ibv_context, ibv_device, ibv_qp, ibv_qp_ex, ibv_qp_init_attr_ex};
use verbsim_api::{DeviceAttr, OdpOps, QpFlags, QpInit, QpType, Result, SendOps};

use crate::sys::{LIBIBVERBS, check, loaded_function};

const LIBRARY: &CStr = c"libmlx5.so.1";

pub const HAS_CREATE_FLAGS: u64 = 1;
pub const HAS_DC: u64 = 1 << 1;
pub const HAS_DCI_STREAMS: u64 = 1 << 3;
pub const DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;
pub const TYPE_DCT: u32 = 1;
pub const TYPE_DCI: u32 = 2;

pub const QUERY_DC_ODP_CAPS: u64 = 1 << 7;
pub const QUERY_DCI_STREAMS: u64 = 1 << 11;
pub const QUERY_MAX_DC_RD_ATOM: u64 = 1 << 14;

/// `mlx5dv_qp_init_attr`.
#[repr(C)]
#[derive(Default)]
pub struct QpInitAttr {
    pub comp_mask: u64,
    pub create_flags: u32,
    pub dc: DcInitAttr,
    pub send_ops_flags: u64,
}

/// `mlx5dv_dc_init_attr`.
#[repr(C)]
#[derive(Default)]
pub struct DcInitAttr {
    pub dc_type: u32,
    /// A union: a DCT's key, or in the first two bytes a DCI's stream sizes.
    pub key_or_streams: u64,
}

/// `mlx5dv_context`, as far as it is asked for. An older library fills less, and says so.
#[repr(C)]
#[derive(Default)]
pub struct DeviceInfo {
    version: u8,
    flags: u64,
    pub comp_mask: u64,
    offloads: [u32; 11],
    clock_update: u64,
    flow_action_flags: u32,
    pub dc_odp_caps: u32,
    core_clock: usize,
    lag_ports: u8,
    signatures: [u64; 2],
    pub max_log_concurrent: u8,
    pub max_log_errored: u8,
    max_memcpy: usize,
    crypto: [u32; 3],
    pub max_dc_rd_atom: u64,
    max_dc_init_rd_atom: u64,
}

/// The start of `mlx5dv_qp_ex`.
#[repr(C)]
pub struct QpEx {
    comp_mask: u64,
    pub set_dc_addr: Option<unsafe extern "C" fn(*mut Self, *mut ibv_ah, u32, u64)>,
    other_calls: [usize; 8],
    pub set_dc_addr_stream: Option<unsafe extern "C" fn(*mut Self, *mut ibv_ah, u32, u64, u16)>,
}

pub struct Mlx5 {
    pub is_supported: unsafe extern "C" fn(*mut ibv_device) -> bool,
    pub create_qp: unsafe extern "C" fn(
        *mut ibv_context,
        *mut ibv_qp_init_attr_ex,
        *mut QpInitAttr,
    ) -> *mut ibv_qp,
    pub query_device: Option<unsafe extern "C" fn(*mut ibv_context, *mut DeviceInfo) -> c_int>,
    pub qp_ex_of: Option<unsafe extern "C" fn(*mut ibv_qp_ex) -> *mut QpEx>,
    pub reset_stream: Option<unsafe extern "C" fn(*mut ibv_qp, u16) -> c_int>,
    pub map_ah_to_qp: Option<unsafe extern "C" fn(*mut ibv_ah, u32) -> c_int>,
    /// What libibverbs offers its providers for destroying a QP.
    pub destroy_in_kernel: Option<unsafe extern "C" fn(*mut ibv_qp) -> c_int>,
}

impl Mlx5 {
    pub fn find() -> Option<Self> {
        // SAFETY: the fields have the types that rdma-core declares.
        unsafe {
            Some(Self {
                is_supported: loaded_function(LIBRARY, c"mlx5dv_is_supported")?,
                create_qp: loaded_function(LIBRARY, c"mlx5dv_create_qp")?,
                query_device: loaded_function(LIBRARY, c"mlx5dv_query_device"),
                qp_ex_of: loaded_function(LIBRARY, c"mlx5dv_qp_ex_from_ibv_qp_ex"),
                reset_stream: loaded_function(LIBRARY, c"mlx5dv_dci_stream_id_reset"),
                map_ah_to_qp: loaded_function(LIBRARY, c"mlx5dv_map_ah_to_qp"),
                destroy_in_kernel: loaded_function(LIBIBVERBS, c"ibv_cmd_destroy_qp"),
            })
        }
    }

    /// # Safety
    ///
    /// `context` must be open, and mlx5's.
    pub unsafe fn add_dc_attributes(
        &self,
        context: *mut ibv_context,
        attr: &mut DeviceAttr,
    ) -> Result<()> {
        let Some(query) = self.query_device else { return Ok(()) };
        let comp_mask = QUERY_DC_ODP_CAPS | QUERY_DCI_STREAMS | QUERY_MAX_DC_RD_ATOM;
        let mut info = DeviceInfo { comp_mask, ..DeviceInfo::default() };
        // SAFETY: the caller's promise; `info` reaches past every field that its mask names.
        check("query_device", unsafe { query(context, &mut info) })?;
        attr.odp.dc = OdpOps::from_bits_retain(info.dc_odp_caps);
        attr.limits.max_dc_log_concurrent = info.max_log_concurrent.into();
        attr.limits.max_dc_log_errored = info.max_log_errored.into();
        attr.limits.max_dc_rd_atom = info.max_dc_rd_atom.try_into().unwrap_or(u32::MAX);
        Ok(())
    }
}

/// The `mlx5dv_qp_create_flags` among `flags`.
pub fn create_flags(flags: QpFlags) -> u32 {
    (flags.bits() >> u32::BITS) as u32
}

impl QpInitAttr {
    /// Every type of QP takes the flag that turns scatter-to-CQE off.
    pub fn of(init: &QpInit) -> Self {
        let (dc_mask, dc_type, key_or_streams) = match (init.qp_type, init.dc_streams) {
            (QpType::DCT, _) => (HAS_DC, TYPE_DCT, init.dc_key),
            (QpType::DCI, None) => (HAS_DC, TYPE_DCI, 0),
            (QpType::DCI, Some(streams)) => {
                let sizes = [streams.log_concurrent, streams.log_errored, 0, 0, 0, 0, 0, 0];
                (HAS_DC | HAS_DCI_STREAMS, TYPE_DCI, u64::from_ne_bytes(sizes))
            }
            _ => (0, 0, 0),
        };
        Self {
            comp_mask: HAS_CREATE_FLAGS | dc_mask,
            create_flags: create_flags(init.flags) | DISABLE_SCATTER_TO_CQE,
            dc: DcInitAttr { dc_type, key_or_streams },
            send_ops_flags: 0,
        }
    }
}

/// The batch calls that mlx5 fills in whether or not a QP was created for them.
pub fn ops_always_filled(qp_type: QpType) -> SendOps {
    SendOps::of_transport(qp_type)
        | match qp_type {
            QpType::RC | QpType::UC | QpType::XRC_SEND | QpType::DCI => SendOps::WINDOWS,
            QpType::RAW_PACKET => SendOps::TSO,
            _ => SendOps::empty(),
        }
}
