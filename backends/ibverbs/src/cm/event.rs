//! Events and connection parameters between their Rust and their C forms.

use std::slice;

use rdma_sys::{rdma_cm_event, rdma_conn_param, rdma_ud_param};
use verbsim_api::cm::{ConnParam, Event, EventKind, IdHandle, PortSpace, UdParam};
use verbsim_api::{Qpn, Result};

use super::invalid;
use crate::convert::ah_from_c;
use crate::sys::tag_of;

pub fn private_len(call: &'static str, data: &[u8]) -> Result<u8> {
    data.len().try_into().map_err(|_| invalid(call, "the private data has more than 255 bytes"))
}

/// The result points into `param`.
pub fn param_to_c(call: &'static str, param: &ConnParam) -> Result<rdma_conn_param> {
    Ok(rdma_conn_param {
        private_data: param.private_data.as_ptr().cast(),
        private_data_len: private_len(call, &param.private_data)?,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        flow_control: param.flow_control.into(),
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        srq: param.srq.into(),
        qp_num: param.qpn.0,
    })
}

fn param_from_c(c: &rdma_conn_param) -> ConnParam {
    ConnParam::zeroed()
        .with_responder_resources(c.responder_resources)
        .with_initiator_depth(c.initiator_depth)
        .with_flow_control(c.flow_control != 0)
        .with_retry_count(c.retry_count)
        .with_rnr_retry_count(c.rnr_retry_count)
        .with_srq(c.srq != 0)
        .with_qpn(Qpn(c.qp_num))
}

fn ud_from_c(c: &rdma_ud_param) -> UdParam {
    UdParam::new(ah_from_c(&c.ah_attr), Qpn(c.qp_num), c.qkey)
}

/// # Safety
///
/// `c` must be as librdmacm fills it for an id of `space`, and not acknowledged yet.
pub unsafe fn from_c(c: &rdma_cm_event, id: IdHandle, space: PortSpace) -> Event {
    let mut event = Event::new(EventKind(c.event), id);
    event.status = c.status;
    // SAFETY: both forms of the union are plain numbers, zeroed before they are filled, and both
    // start with the private data.
    let (conn, ud) = unsafe { (&c.param.conn, &c.param.ud) };
    if !space.is_datagram() {
        event.param = param_from_c(conn);
    } else if matches!(event.kind, EventKind::ESTABLISHED | EventKind::MULTICAST_JOIN) {
        event.ud = Some(ud_from_c(ud));
    }
    if matches!(event.kind, EventKind::MULTICAST_JOIN | EventKind::MULTICAST_ERROR) {
        event.tag = tag_of(ud.private_data.cast_mut());
    } else if !conn.private_data.is_null() {
        let (start, len) = (conn.private_data.cast(), conn.private_data_len.into());
        // SAFETY: the event holds that many bytes until it is acknowledged.
        event.param.private_data = unsafe { slice::from_raw_parts(start, len) }.to_vec();
    }
    event
}
