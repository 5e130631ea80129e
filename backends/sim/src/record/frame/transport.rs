//! The base transport header, and the extension headers behind it.

use bytes::BufMut;
use verbsim_api::{QpType, RemoteAddr};

use crate::model::{
    Atomic, Body, Nak, Operation, Packet, Position, RemoteRange, Request, Response,
};

const SOLICITED: u8 = 0x80;
/// A QP with no alternate path is in the migrated state.
const MIGRATED: u8 = 0x40;
const ACK_REQUESTED: u32 = 1 << 31;
/// An ACK that gives no credit count: the model has no end-to-end flow control.
const ACK: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;
const NAK: u8 = 0x60;
const LOW_24_BITS: u32 = 0xff_ffff;

/// Appends the headers, the payload and its padding. `None` if no public format holds the packet.
pub(super) fn encode(packet: &Packet, payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let padding = payload.len().next_multiple_of(4) - payload.len();
    let (solicited, ack_requested) = match &packet.body {
        Body::Request(request) => (request.solicited, request.ack_requested),
        Body::Response(_) => (false, false),
    };
    out.put_u8(opcode(packet)?);
    out.put_u8((u8::from(solicited) * SOLICITED) | MIGRATED | (padding as u8) << 4);
    out.put_u16(packet.pkey);
    out.put_u32(packet.dest_qpn.0 & LOW_24_BITS);
    out.put_u32((u32::from(ack_requested) * ACK_REQUESTED) | packet.psn.get());
    match &packet.body {
        Body::Request(request) => put_request(request, packet.transport, out),
        Body::Response(response) => put_response(response, packet.msn, out)?,
    }
    out.put_slice(payload);
    out.put_bytes(0, padding);
    Some(())
}

fn opcode(packet: &Packet) -> Option<u8> {
    let code = match &packet.body {
        Body::Request(request) => request_code(request),
        Body::Response(Response::Read(Position { first, last, .. })) => match (first, last) {
            (true, false) => 0x0d,
            (false, false) => 0x0e,
            (false, true) => 0x0f,
            (true, true) => 0x10,
        },
        Body::Response(Response::Done) => 0x10,
        Body::Response(Response::AtomicAck { .. }) => 0x12,
        Body::Response(_) => 0x11,
    };
    match packet.transport {
        QpType::RC => Some(code),
        // The rest, which only a send with invalidate would need, is reserved.
        QpType::UC if code <= 0x0b => Some(0x20 + code),
        QpType::UD => Some(0x60 + code),
        QpType::XRC_SEND | QpType::XRC_RECV => Some(0xa0 + code),
        _ => None,
    }
}

fn request_code(request: &Request) -> u8 {
    let imm = u8::from(request.imm.is_some());
    let place = match (request.position.first, request.position.last) {
        (true, false) => 0,
        (false, false) => 1,
        (false, true) => 2 + imm,
        (true, true) => 4 + imm,
    };
    match request.operation {
        Operation::Send if request.invalidate.is_some() => 0x16 + u8::from(request.position.first),
        Operation::Send | Operation::Datagram { .. } => place,
        Operation::Write(_) => 0x06 + place,
        Operation::Read(_) => 0x0c,
        Operation::Atomic(_, Atomic::CompareSwap { .. }) => 0x13,
        Operation::Atomic(_, Atomic::FetchAdd(_)) => 0x14,
        Operation::Flush(..) => 0x1c,
        Operation::AtomicWrite(..) => 0x1d,
    }
}

fn put_request(request: &Request, transport: QpType, out: &mut Vec<u8>) {
    if transport == QpType::XRC_RECV {
        out.put_u32(request.srqn.0 & LOW_24_BITS);
    }
    match request.operation {
        Operation::Send | Operation::Write(None) => {}
        Operation::Datagram { qkey, src_qpn } => {
            out.put_u32(qkey);
            out.put_u32(src_qpn.0);
        }
        Operation::Write(Some(range)) | Operation::Read(range) => put_range(range, out),
        Operation::Atomic(word, atomic) => {
            let (swap_or_add, compare) = match atomic {
                Atomic::CompareSwap { compare, swap } => (swap, compare),
                Atomic::FetchAdd(add) => (add, 0),
            };
            put_address(word, out);
            out.put_u64(swap_or_add);
            out.put_u64(compare);
        }
        Operation::AtomicWrite(start, bytes) => {
            put_range(RemoteRange { start, len: bytes.len() as u32 }, out);
            out.put_slice(&bytes);
        }
        Operation::Flush(range, placement, level) => {
            out.put_u32(u32::from((level.0 & 3) << 4 | placement.bits() & 0xf));
            put_range(range, out);
        }
    }
    for word in request.imm.into_iter().chain(request.invalidate.map(|rkey| rkey.0)) {
        out.put_u32(word);
    }
}

fn put_address(RemoteAddr { addr, rkey, .. }: RemoteAddr, out: &mut Vec<u8>) {
    out.put_u64(addr);
    out.put_u32(rkey.0);
}

fn put_range(RemoteRange { start, len }: RemoteRange, out: &mut Vec<u8>) {
    put_address(start, out);
    out.put_u32(len);
}

fn put_response(response: &Response, msn: u32, out: &mut Vec<u8>) -> Option<()> {
    let syndrome = match response {
        Response::Read(Position { first: false, last: false, .. }) => return Some(()),
        Response::Ack
        | Response::Acks { .. }
        | Response::Read(_)
        | Response::AtomicAck { .. }
        | Response::Done => ACK,
        Response::NotReady { wait_code, .. } => RNR_NAK | wait_code,
        Response::SequenceError => NAK,
        Response::Refused { code: Nak::InvalidRequest, .. } => NAK + 1,
        Response::Refused { code: Nak::RemoteAccess, .. } => NAK + 2,
        Response::Refused { code: Nak::RemoteOperation, .. } => NAK + 3,
        Response::Refused { code: Nak::BadDestination, .. } => return None,
    };
    out.put_u32(u32::from(syndrome) << 24 | msn & LOW_24_BITS);
    if let Response::AtomicAck { old } = response {
        out.put_u64(*old);
    }
    Some(())
}
