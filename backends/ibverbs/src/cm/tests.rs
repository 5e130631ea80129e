//! The translations, which need no device.

use std::ptr;

use rdma_sys::{param_t, rdma_cm_event, rdma_ud_param};
use verbsim_api::cm::{EventKind, UdParam};
use verbsim_api::{AhAttr, GlobalRoute, Lid, Qpn};

use super::*;
use crate::convert::ah_to_c;

fn translate(kind: EventKind, status: i32, space: PortSpace, fill: impl Fn(&mut param_t)) -> Event {
    // SAFETY: the struct holds only numbers and raw pointers.
    let mut raw: rdma_cm_event = unsafe { std::mem::zeroed() };
    (raw.event, raw.status) = (kind.0, status);
    fill(&mut raw.param);
    // SAFETY: each caller's private data outlives the call.
    unsafe { event::from_c(&raw, IdHandle(1), space) }
}

#[test]
fn addresses_are_in_network_order_and_survive_the_round_trip() {
    for (text, start) in
        [("10.1.2.3:258", [1, 2, 10, 1, 2, 3]), ("[fe80::9%3]:258", [1, 2, 0, 0, 0, 0])]
    {
        let address: SocketAddr = text.parse().unwrap();
        let mut c = SockAddr::new(address);
        // SAFETY: the pointer is to a whole address, which is at least as long as a `sockaddr`.
        let (bytes, back) = unsafe { ((*c.as_ptr()).sa_data, address::read(c.as_ptr())) };
        assert_eq!((&bytes[..6], back), (&start[..], Some(address)));
    }
}

#[test]
fn a_request_keeps_every_parameter() {
    let sent = ConnParam::new()
        .with_private_data(b"hello")
        .with_responder_resources(2)
        .with_initiator_depth(3)
        .with_retry_count(4)
        .with_rnr_retry_count(5)
        .with_srq(true)
        .with_qpn(Qpn(0x123));
    let c = event::param_to_c("connect", &sent).unwrap();
    assert_eq!((c.responder_resources, c.initiator_depth, c.retry_count), (2, 3, 4));
    let event = translate(EventKind::CONNECT_REQUEST, 0, PortSpace::TCP, |param| param.conn = c);
    assert_eq!((event.param, event.ud), (sent, None));
}

#[test]
fn private_data_that_overflows_its_length_field_is_refused() {
    let long = ConnParam::new().with_private_data(&[1; 256]);
    assert_eq!(event::param_to_c("connect", &long).err().map(|e| e.errno()), Some(Errno::EINVAL));
}

#[test]
fn a_join_carries_its_tag_in_place_of_private_data() {
    let route = GlobalRoute::new(IpAddr::from([230, 0, 0, 1]).into(), 3);
    let group = UdParam::new(AhAttr::new(1, Lid(0xc001), Some(route)), Qpn(0xff_ffff), 7);
    let ud = rdma_ud_param {
        private_data: ptr::without_provenance(42),
        private_data_len: 0,
        ah_attr: ah_to_c(&group.ah_attr),
        qp_num: group.qpn.0,
        qkey: group.qkey,
    };
    let joined = translate(EventKind::MULTICAST_JOIN, 0, PortSpace::UDP, |param| param.ud = ud);
    assert_eq!((joined.tag, joined.ud, joined.param), (Tag(42), Some(group), ConnParam::zeroed()));
    let failed = translate(EventKind::MULTICAST_ERROR, -22, PortSpace::UDP, |param| param.ud = ud);
    assert_eq!((failed.tag, failed.ud, failed.status), (Tag(42), None, -22));
}
