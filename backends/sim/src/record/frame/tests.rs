use std::net::IpAddr;

use bytes::Bytes;
use verbsim_api::{FlushLevel, Gid, Placement, Psn, QpType, Qpn, RemoteAddr, Rkey, Srqn};

use super::*;
use crate::model::memory::Data;
use crate::model::{
    Atomic, Body, Nak, Operation, Origin, PortId, Position, RemoteRange, Request, Response, Route,
    Why,
};

const FCS_LEN: usize = 4;
const RANGE: RemoteRange = RemoteRange {
    start: RemoteAddr { addr: 11_104_011_393_315_758_080, rkey: Rkey(1_879_114_618) },
    len: 4015,
};

fn request(operation: Operation) -> Request {
    Request {
        operation,
        position: Position::ONLY,
        ack_requested: true,
        solicited: false,
        imm: None,
        invalidate: None,
        srqn: Srqn(0x12_3456),
        turn: None,
        terms: None,
        work: Default::default(),
    }
}

fn packet(body: Body) -> Packet {
    let link = Link::Infiniband { slid: Lid(5), dlid: Lid(11) };
    Packet {
        route: Route { from: PortId { nic: 0, port: 1 }, link, sl: 0, grh: None },
        transport: QpType::RC,
        connection: None,
        pkey: 0xffff,
        dest_qpn: Qpn(0x240),
        psn: Psn::new(10_385_453),
        msn: 0x1ab_cdef,
        is_resent: false,
        body,
        data: Data::EMPTY,
        origin: Origin::default(),
    }
}

fn behind_bth(packet: &Packet) -> Vec<u8> {
    let (_, bytes) = encode(packet, &[]).unwrap();
    bytes[LRH_LEN + 12..bytes.len() - ICRC_LEN - VCRC_LEN].to_vec()
}

/// The fields and both CRCs are those of a real adapter's packet, as Wireshark listed it on a
/// public mailing list. The listing has no PSN: it is the one that gives its ICRC.
#[test]
fn an_infiniband_packet_has_the_checksums_of_a_real_one() {
    let (medium, bytes) =
        encode(&packet(Body::Request(request(Operation::Read(RANGE)))), &[]).unwrap();
    assert_eq!((medium, bytes.len()), (Medium::Infiniband, 42));
    assert_eq!(bytes[36..], [0xd4, 0x92, 0xa3, 0xe1, 0x87, 0x36]);
}

#[test]
fn a_flush_and_an_atomic_write_have_their_headers() {
    let flush = Operation::Flush(RANGE, Placement::PERSISTENT, FlushLevel::MR);
    let reth = behind_bth(&packet(Body::Request(request(Operation::Read(RANGE)))));
    assert_eq!(
        behind_bth(&packet(Body::Request(request(flush)))),
        [&[0, 0, 0, 0x12], &reth[..]].concat()
    );
    let write = packet(Body::Request(request(Operation::AtomicWrite(RANGE.start, *b"abcdefgh"))));
    assert_eq!(behind_bth(&write), [&reth[..12], &[0, 0, 0, 8], b"abcdefgh"].concat());
    assert_eq!(behind_bth(&packet(Body::Response(Response::Done))), [0x1f, 0xab, 0xcd, 0xef]);
}

fn every_body() -> Vec<Body> {
    let operations = [
        Operation::Send,
        Operation::Datagram { qkey: 1, src_qpn: Qpn(2) },
        Operation::Write(None),
        Operation::Write(Some(RANGE)),
        Operation::Read(RANGE),
        Operation::Atomic(RANGE.start, Atomic::FetchAdd(1)),
        Operation::AtomicWrite(RANGE.start, [0; 8]),
        Operation::Flush(RANGE, Placement::GLOBAL, FlushLevel::RANGE),
    ];
    let send = request(Operation::Send);
    let special = [Request { imm: Some(1), ..send }, Request { invalidate: Some(Rkey(1)), ..send }];
    let responses = [
        Response::Ack,
        Response::Read(Position::ONLY),
        Response::Read(Position::new(false, false)),
        Response::AtomicAck { old: 1 },
        Response::Done,
        Response::NotReady { wait_code: 1, is_paging: false },
        Response::SequenceError,
        Response::Refused { code: Nak::RemoteAccess, why: Box::new(Why::BadSequence) },
    ];
    let requests = operations.map(request).into_iter().chain(special).map(Body::Request);
    requests.chain(responses.map(Body::Response)).collect()
}

#[test]
fn port_counters_count_the_bytes_that_are_captured() {
    let grh = |ip: &str, gid_type| {
        let gid = Gid::from(ip.parse::<IpAddr>().unwrap());
        Some(Grh::new(gid, gid, gid_type))
    };
    let (ethernet, infiniband) =
        (Link::Ethernet(NextHop::Router), Link::Infiniband { slid: Lid(1), dlid: Lid(2) });
    for (link, grh) in [
        (infiniband, None),
        (infiniband, grh("fe80::1", GidType::IB)),
        (ethernet, grh("10.0.0.1", GidType::ROCE_V1)),
        (ethernet, grh("10.0.0.1", GidType::ROCE_V2)),
        (ethernet, grh("fd00::1", GidType::ROCE_V2)),
    ] {
        for (body, len) in every_body().into_iter().zip([0, 1, 2, 3, 1024].into_iter().cycle()) {
            for transport in [QpType::RC, QpType::XRC_RECV] {
                let (mut packet, payload) = (packet(body.clone()), Bytes::from(vec![7; len]));
                (packet.route.link, packet.route.grh, packet.transport) = (link, grh, transport);
                packet.data = Data::Owned(payload.clone());
                let counted = match encode(&packet, &payload).unwrap() {
                    (Medium::Ethernet, bytes) => bytes.len() + FCS_LEN,
                    (Medium::Infiniband, bytes) => bytes.len() - VCRC_LEN,
                };
                assert_eq!(counted, packet.wire_len() as usize, "{packet:?}");
            }
        }
    }
}
