//! Endpoints: synchronous ids that come bound or resolved, and with a QP.
//!
//! A thread may be cancelled in these calls, so everything alive across a wait is `Copy`.

use std::ffi::c_int;
use std::ptr;

use verbsim_api::Errno;
use verbsim_api::cm::EventKind;

use super::c::{self, rdma_addrinfo, rdma_cm_id};
use super::id::{Id, rdma_destroy_id};
use super::queues::{rdma_create_qp, rdma_destroy_qp, rdma_destroy_srq};
use super::route::{rdma_resolve_addr, rdma_resolve_route};
use super::{address, synchronous};
use crate::c::{ibv_pd, ibv_qp_init_attr};
use crate::entry::{
    given, given_slice, guard, invalid, or_minus_one, required, set_errno, unsupported,
};

const TIMEOUT_MS: c_int = 2000;

unsafe fn prepare_passive(
    id: *mut rdma_cm_id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
) -> bool {
    // SAFETY: the caller's promise.
    let prepared = guard(|| unsafe {
        let listener = Id::of(id)?;
        listener.bind(address::from_c(info.ai_src_addr)?)?;
        if !pd.is_null() {
            (*id).pd = pd;
        }
        let attr = attr.as_ref().map(|&attr| ibv_qp_init_attr { qp_type: info.ai_qp_type, ..attr });
        listener.state().qp_of_requests = attr;
        Ok(())
    });
    prepared.is_ok()
}

unsafe fn prepare_active(
    id: *mut rdma_cm_id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let keep_header = || {
            if info.ai_route_len > 0 {
                return Err(unsupported("a path of the program's own is not modelled"));
            }
            let header = given_slice(info.ai_connect.cast(), info.ai_connect_len)?;
            Id::of(id).map(|id| id.state().request_header = header.to_vec())
        };
        guard(keep_header).is_ok()
            && rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, TIMEOUT_MS) == 0
            && rdma_resolve_route(id, TIMEOUT_MS) == 0
            && attr.as_mut().is_none_or(|attr| {
                attr.qp_type = info.ai_qp_type;
                rdma_create_qp(id, pd, attr) == 0
            })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_create_ep(
    result: *mut *mut rdma_cm_id,
    info: *const rdma_addrinfo,
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the caller's promise; errno is this thread's own.
    unsafe {
        let created = guard(|| {
            let info = required(result).and(given(info))?;
            let (ps, qp_type) = (info.ai_port_space, info.ai_qp_type);
            let id = Id::create(None, rdma_cm_id { ps, qp_type, ..rdma_cm_id::default() })?;
            Ok((id.publish(), info))
        });
        let Ok((id, info)) = created else { return -1 };
        let is_passive = info.ai_flags & c::RAI_PASSIVE != 0;
        let prepare = if is_passive { prepare_passive } else { prepare_active };
        if prepare(id, info, pd, attr) {
            result.write(id);
            return 0;
        }
        let errno = Errno(*libc::__errno_location());
        rdma_destroy_ep(id);
        set_errno(errno);
        -1
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    // SAFETY: the caller's promise.
    unsafe {
        if !id.is_null() && !(*id).qp.is_null() {
            rdma_destroy_qp(id);
        }
        if !id.is_null() && !(*id).srq.is_null() {
            rdma_destroy_srq(id);
        }
        rdma_destroy_id(id);
    }
}

/// The request stays in the new id's `event` field, and any other event in the listener's.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_get_request(
    listener: *mut rdma_cm_id,
    result: *mut *mut rdma_cm_id,
) -> c_int {
    // SAFETY: the caller's promise; a request's id is alive.
    unsafe {
        let checked = guard(|| {
            let listener = required(result).and(Id::of(listener))?;
            let is_synchronous = listener.state().is_synchronous;
            is_synchronous.then_some(listener).ok_or_else(|| invalid("the id has a channel"))
        });
        let Ok(listener) = checked else { return -1 };
        let Ok(event) = synchronous::next_event(listener) else { return -1 };
        let is_request = || match EventKind(event.event) {
            EventKind::CONNECT_REQUEST => Ok(()),
            _ => Err(invalid("the event is not a request")),
        };
        if synchronous::check(listener, event).is_err() || or_minus_one(is_request) != 0 {
            return -1;
        }
        let (c, attr) = (listener.c(), listener.state().qp_of_requests);
        if attr.is_some_and(|mut attr| rdma_create_qp(event.id, (*c).pd, &mut attr) != 0) {
            return -1;
        }
        (*event.id).event = ptr::replace(&raw mut (*c).event, ptr::null_mut());
        result.write(event.id);
        0
    }
}
