//! The handshake, and its end.

use std::ffi::{c_int, c_void};

use verbsim_api::cm::{ConnParam, PortSpace};
use verbsim_api::{EventKind, QpState, Qpn, Result};

use super::c::{ibv_ece, rdma_cm_id, rdma_conn_param};
use super::id::Id;
use super::synchronous;
use crate::c::ibv_qp_attr;
use crate::convert::qp_attr_to_c;
use crate::entry::{given, given_slice, invalid, or_minus_one, put, required};

/// Null data is empty, whatever its length.
unsafe fn private_data<'a>(start: *const c_void, len: u8) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { given_slice(start.cast(), len.into()) }.unwrap_or_default()
}

unsafe fn param_from_c(id: &Id, c: *const rdma_conn_param) -> Result<ConnParam> {
    // SAFETY: the caller's promise; the id is alive.
    unsafe {
        let Some(c) = c.as_ref() else {
            if (*id.c()).ps == PortSpace::TCP.0 && (*id.c()).qp.is_null() {
                return Err(invalid("an id with no QP needs parameters that name one"));
            }
            return Ok(ConnParam::new());
        };
        Ok(ConnParam::new()
            .with_private_data(private_data(c.private_data, c.private_data_len))
            .with_responder_resources(c.responder_resources)
            .with_initiator_depth(c.initiator_depth)
            .with_flow_control(c.flow_control != 0)
            .with_retry_count(c.retry_count)
            .with_rnr_retry_count(c.rnr_retry_count)
            .with_srq(c.srq != 0)
            .with_qpn(Qpn(c.qp_num)))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_connect(
    id: *mut rdma_cm_id,
    param: *const rdma_conn_param,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        synchronous::call(id, |id| {
            let mut param = param_from_c(id, param)?;
            param.private_data.splice(..0, id.state().request_header.clone());
            id.library.connect(id.handle, &param)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_accept(
    id: *mut rdma_cm_id,
    param: *const rdma_conn_param,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let accept = |id: &Id| id.library.accept(id.handle, &param_from_c(id, param)?);
        if id.is_null() || !PortSpace((*id).ps).is_datagram() {
            return synchronous::call(id, accept);
        }
        // No event follows the answer to a lookup.
        or_minus_one(|| {
            let id = Id::of(id)?;
            accept(id)?;
            if id.state().is_synchronous {
                id.release_event();
            }
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let id = Id::of(id)?;
        id.manager().reject(id.handle, private_data(data, len))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { Id::of(id) }.and_then(|id| id.library.establish(id.handle)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_notify(id: *mut rdma_cm_id, event: u32) -> c_int {
    or_minus_one(|| {
        // SAFETY: the caller's promise.
        let id = unsafe { Id::of(id) }?;
        id.manager().notify(id.handle, EventKind(event))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { synchronous::call(id, |id| id.library.disconnect(id.handle)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    attr: *mut ibv_qp_attr,
    mask: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let (id, state) = (Id::of(id)?, QpState((*required(attr)?).qp_state));
        let wanted = id.manager().init_qp_attr(id.handle, state)?;
        put(mask, wanted.mask.bits().cast_signed())?;
        put(attr, qp_attr_to_c(&wanted))
    })
}

/// The ECE calls are for ids whose QP the program drives.
unsafe fn check_has_no_qp(id: *mut rdma_cm_id) -> Result<()> {
    // SAFETY: the caller's promise.
    match unsafe { (*required(id)?).qp }.is_null() {
        true => Ok(()),
        false => Err(invalid("the id has a QP, whose ECE options are the library's")),
    }
}

/// The options are an offer, which no device here takes up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *const ibv_ece) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| match unsafe { check_has_no_qp(id).and(given(ece)) }? {
        ibv_ece { vendor_id: 1.., comp_mask: 0, .. } => Ok(()),
        _ => Err(invalid("ECE options need a vendor, and an empty mask")),
    })
}

/// Zeros, as from a peer that has no ECE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { check_has_no_qp(id).and_then(|()| put(ece, ibv_ece::default())) })
}

/// A kernel without ECE gives the peer the ordinary reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject_ece(
    id: *mut rdma_cm_id,
    data: *const c_void,
    len: u8,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { rdma_reject(id, data, len) }
}
