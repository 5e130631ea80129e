//! The calls of libmlx5 that the model has. Its structs have grown, so only the fields that a
//! mask names are touched.

use std::ffi::c_int;
use std::mem::offset_of;

use verbsim_api::{CqFields, DcStreams, Errno, HashFields, QpFlags, QpInit, QpType, Qpn, Result};

use super::address::Ah;
use super::context::Context;
use super::device::{Device, Family};
use super::object::Kind;
use super::qp::{Qp, QpLayout};
use super::{cq, qp_create};
use crate::c::{self, ibv_context, ibv_cq_ex, ibv_device, ibv_qp, ibv_qp_ex, mlx5dv_qp_ex};
use crate::entry::{
    check_mask, given, guard, invalid, or_errno, or_null, put, required, unsupported,
};

/// The bits after the point in a tick's length.
const CLOCK_SHIFT: u32 = 23;
/// For how many nanoseconds a `mlx5dv_clock_info` holds, well before its product overflows.
const CLOCK_INFO_LIFE: u64 = 1 << (u64::BITS - 1 - CLOCK_SHIFT);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_is_supported(device: *mut ibv_device) -> bool {
    // SAFETY: the caller's promise.
    guard(|| unsafe { Device::of(device) }).is_ok_and(|device| device.family == Family::Mlx5)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_open_device(
    device: *mut ibv_device,
    attr: *mut c::mlx5dv_context_attr,
) -> *mut ibv_context {
    // SAFETY: the caller's promise.
    or_null(|| unsafe {
        let device = Device::of(device)?.of_family(Family::Mlx5)?;
        if !attr.is_null() && ((*attr).flags != 0 || (*attr).comp_mask != 0) {
            return Err(unsupported("DEVX is not modelled"));
        }
        Context::open(device)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_query_device(
    context: *mut ibv_context,
    to: *mut c::mlx5dv_context,
) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        let (attr, to) = (&Context::of_family(context, Family::Mlx5)?.attr, required(to)?);
        let (limits, asked) = (&attr.limits, (*to).comp_mask);
        ((*to).version, (*to).flags, (*to).comp_mask) = (0, 0, 0);
        let answers = move |bit| {
            (*to).comp_mask |= asked & bit;
            asked & bit != 0
        };
        if answers(c::MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS) {
            let tunnels = c::MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN
                | c::MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE;
            let looks_inside = attr.hash_fields.contains(HashFields::INNER);
            (*to).tunnel_offloads_caps = if looks_inside { tunnels } else { 0 };
        }
        if answers(c::MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE) {
            (*to).max_clock_info_update_nsec = CLOCK_INFO_LIFE;
        }
        if answers(c::MLX5DV_CONTEXT_MASK_DC_ODP_CAPS) {
            (*to).dc_odp_caps = attr.odp.dc.bits();
        }
        if answers(c::MLX5DV_CONTEXT_MASK_DCI_STREAMS) {
            (*to).dci_streams_caps = c::mlx5dv_dci_streams_caps {
                max_log_num_concurent: limits.max_dc_log_concurrent as u8,
                max_log_num_errored: limits.max_dc_log_errored as u8,
            };
        }
        if answers(c::MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM) {
            (*to).max_dc_rd_atom = limits.max_dc_rd_atom.into();
            (*to).max_dc_init_rd_atom = limits.max_qp_init_rd_atom.into();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_get_clock_info(
    context: *mut ibv_context,
    to: *mut c::mlx5dv_clock_info,
) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        let context = Context::of_family(context, Family::Mlx5)?;
        let last_cycles = context.ticks()?;
        let info = c::mlx5dv_clock_info {
            nsec: context.wall_clock_at(last_cycles),
            last_cycles,
            frac: 0,
            mult: ((1_000_000 << CLOCK_SHIFT) / context.attr.clock_khz) as u32,
            shift: CLOCK_SHIFT,
            mask: context.attr.timestamp_mask,
        };
        put(to, info)
    })
}

/// The size of a CQ's entries, which `MLX5_CQE_SIZE` gives unless the caller does. It shows only in
/// the CQ's own memory, which no call hands out, so it is only checked.
pub fn check_entry_size(asked: Option<u16>) -> Result<()> {
    let from_environment =
        || Some(std::env::var("MLX5_CQE_SIZE").ok()?.trim().parse().unwrap_or(0));
    match asked.or_else(from_environment) {
        None | Some(64 | 128) => Ok(()),
        Some(_) => Err(invalid("a CQ's entry has 64 or 128 bytes")),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_create_cq(
    context: *mut ibv_context,
    attr: *mut c::ibv_cq_init_attr_ex,
    own: *mut c::mlx5dv_cq_init_attr,
) -> *mut ibv_cq_ex {
    // SAFETY: the caller's promise.
    or_null(|| unsafe {
        let context = Context::of_family(context, Family::Mlx5)?;
        let mask = if own.is_null() { 0 } else { (*own).comp_mask };
        let has = |bit| mask & bit != 0;
        check_mask(mask, (c::MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE << 1) - 1, Errno::EINVAL)?;
        check_entry_size(has(c::MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE).then(|| (*own).cqe_size))?;
        let flags = if has(c::MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) { (*own).flags } else { 0 };
        check_mask(flags, c::MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD, Errno::EINVAL)?;
        if flags != 0 || has(c::MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE) {
            return Err(unsupported("compressed and padded entries are not modelled"));
        }
        cq::create(context, given(attr)?, CqFields::empty())
    })
}

/// # Safety
///
/// The caller's promise, for `own`.
unsafe fn add_own_attributes(init: &mut QpInit, own: *const c::mlx5dv_qp_init_attr) -> Result<()> {
    // The model never delivers data inside a completion, and the second flag only allows that.
    const NO_SCATTER: u32 = c::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    const SCATTER: u32 = NO_SCATTER | c::MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
    // SAFETY: the caller's promise.
    unsafe {
        let mask = if own.is_null() { 0 } else { (*own).comp_mask };
        let has = |bit| mask & bit != 0;
        check_mask(mask, (c::MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS << 1) - 1, Errno::EINVAL)?;
        if has(c::MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) && (*own).send_ops_flags != 0 {
            return Err(unsupported("mlx5's own send operations are not modelled"));
        }
        if has(c::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) {
            let flags = (*own).create_flags;
            if flags & SCATTER == SCATTER {
                return Err(invalid("scatter to CQE is both allowed and disabled"));
            }
            init.flags |= QpFlags::from_bits_retain(u64::from(flags & !SCATTER) << u32::BITS);
        }
        if !has(c::MLX5DV_QP_INIT_ATTR_MASK_DC) {
            return Ok(());
        }
        if init.qp_type.0 != c::IBV_QPT_DRIVER {
            return Err(invalid("a DC QP has the type IBV_QPT_DRIVER"));
        }
        let dc = &(*own).dc_init_attr;
        match dc.dc_type {
            c::MLX5DV_DCTYPE_DCT => (init.qp_type, init.dc_key) = (QpType::DCT, dc.dct_access_key),
            c::MLX5DV_DCTYPE_DCI => {
                let streams = (&raw const dc.dct_access_key).cast::<c::mlx5dv_dci_streams>();
                init.qp_type = QpType::DCI;
                init.dc_streams = has(c::MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS).then(|| DcStreams {
                    log_concurrent: (*streams).log_num_concurent,
                    log_errored: (*streams).log_num_errored,
                });
            }
            _ => return Err(invalid("an unknown type of DC QP")),
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_create_qp(
    context: *mut ibv_context,
    attr: *mut c::ibv_qp_init_attr_ex,
    own: *mut c::mlx5dv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the caller's promise.
    or_null(|| unsafe {
        let context = Context::of_family(context, Family::Mlx5)?;
        qp_create::create(context, &mut *required(attr)?, |init| add_own_attributes(init, own))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mlx5dv_qp_ex_from_ibv_qp_ex(qp: *mut ibv_qp_ex) -> *mut mlx5dv_qp_ex {
    or_null(|| Ok(required(qp)?.wrapping_byte_add(offset_of!(QpLayout, mlx5)).cast()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_dci_stream_id_reset(qp: *mut ibv_qp, stream: u16) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        let qp = Qp::find(qp)?;
        qp.context.device.of_family(Family::Mlx5)?;
        qp.verbs()?.reset_stream(qp.handle, stream)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_map_ah_to_qp(ah: *mut c::ibv_ah, qpn: u32) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        Ah::find(ah).and_then(|ah| ah.verbs()?.map_ah_to_qp(ah.handle, Qpn(qpn)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_reserved_qpn_alloc(
    context: *mut ibv_context,
    to: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        let (context, to) = (Context::of_family(context, Family::Mlx5)?, required(to)?);
        put(to, context.verbs()?.reserve_qpn()?.0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mlx5dv_reserved_qpn_dealloc(context: *mut ibv_context, qpn: u32) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        Context::of_family(context, Family::Mlx5)?.verbs()?.release_qpn(Qpn(qpn))
    })
}
