//! The usual packets in few bytes, which are quick to write and to read.
//!
//! A route is most of a header, and seldom changes, so it travels apart. A short packet then fits one
//! cache line. Every other packet goes whole, as a [`Message`](super::message::Message).

use verbsim_api::{Opcode, Psn, QpType, Qpn, RemoteAddr, Rkey, Srqn};

use crate::model::memory::Data;
use crate::model::{
    Body, Operation, Origin, Packet, Position, RemoteRange, Request, Response, Route, Work,
};

pub const LONGEST: usize = 64;

// The first byte. No whole message starts with one of these.
const ACK: u8 = 0x70;
const ACKS: u8 = 0x71;
const READ_RESPONSE: u8 = 0x72;
const SEND: u8 = 0x73;
const DATAGRAM: u8 = 0x74;
const WRITE_BEGINS: u8 = 0x75;
const WRITE_GOES_ON: u8 = 0x76;

// The second.
const IS_RESENT: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;
const ACK_REQUESTED: u8 = 8;
const SOLICITED: u8 = 16;
const HAS_IMM: u8 = 32;

struct Writer<'a>(&'a mut [u8; LONGEST], usize);

impl Writer<'_> {
    #[inline]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.0[self.1..self.1 + N].copy_from_slice(&bytes);
        self.1 += N;
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (front, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*front)
}

#[inline]
fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_le_bytes)
}

#[inline]
fn flag(bit: u8, is_set: bool) -> u8 {
    if is_set { bit } else { 0 }
}

/// Writes all but the route and the payload, and gives the length, if the packet is a usual one.
#[inline]
pub fn write(packet: &Packet, into: &mut [u8; LONGEST]) -> Option<usize> {
    let Packet {
        route: _,
        transport,
        connection: None,
        pkey,
        dest_qpn,
        psn,
        msn,
        is_resent,
        ref body,
        data: _,
        origin: Origin { nic, qpn, lane: 0 },
    } = *packet
    else {
        return None;
    };
    let mut out = Writer(into, 4);
    out.put(pkey.to_le_bytes());
    out.put([transport.0.try_into().ok()?, nic.try_into().ok()?]);
    [dest_qpn.0, qpn.0, psn.get(), msn].into_iter().for_each(|word| out.put(word.to_le_bytes()));
    let nowhere = Position::new(false, false);
    let (kind, position, [flags, opcode]) = match *body {
        Body::Response(Response::Ack) => (ACK, nowhere, [0; 2]),
        Body::Response(Response::Acks { coupled }) => {
            (ACKS, Position { coupled: coupled.into(), ..nowhere }, [0; 2])
        }
        Body::Response(Response::Read(position)) => (READ_RESPONSE, position, [0; 2]),
        Body::Response(_) => return None,
        Body::Request(ref request) => write_request(request, &mut out)?,
    };
    let Position { first, last, coupled } = position;
    let flags = flags | flag(IS_RESENT, is_resent) | flag(FIRST, first) | flag(LAST, last);
    out.0[..4].copy_from_slice(&[kind, flags, coupled.try_into().ok()?, opcode]);
    Some(out.1)
}

#[inline]
fn write_request(request: &Request, out: &mut Writer<'_>) -> Option<(u8, Position, [u8; 2])> {
    let Request {
        operation,
        position,
        ack_requested,
        solicited,
        imm,
        invalidate: None,
        srqn: Srqn(0),
        turn: None,
        terms: None,
        work: Work { wr_id, opcode, index, refusal: None },
    } = *request
    else {
        return None;
    };
    out.put(wr_id.to_le_bytes());
    if !position.first {
        out.put(index.to_le_bytes());
    } else if index != 0 {
        return None;
    }
    imm.into_iter().for_each(|imm| out.put(imm.to_le_bytes()));
    let kind = match operation {
        Operation::Send => SEND,
        Operation::Datagram { qkey, src_qpn } => {
            out.put(qkey.to_le_bytes());
            out.put(src_qpn.0.to_le_bytes());
            DATAGRAM
        }
        Operation::Write(Some(RemoteRange { start: RemoteAddr { addr, rkey }, len })) => {
            out.put(addr.to_le_bytes());
            out.put(rkey.0.to_le_bytes());
            out.put(len.to_le_bytes());
            WRITE_BEGINS
        }
        Operation::Write(None) => WRITE_GOES_ON,
        _ => return None,
    };
    let flags = flag(ACK_REQUESTED, ack_requested)
        | flag(SOLICITED, solicited)
        | flag(HAS_IMM, imm.is_some());
    Some((kind, position, [flags, opcode.0.try_into().ok()?]))
}

#[inline]
pub fn starts(bytes: &[u8]) -> bool {
    matches!(bytes.first(), Some(ACK..=WRITE_GOES_ON))
}

/// Takes a packet off the front of `bytes`, which may be anything.
#[inline]
pub fn read(bytes: &mut &[u8], route: &Route) -> Option<Packet> {
    let [kind, flags, coupled, opcode, pkey @ .., transport, nic] = take::<8>(bytes)?;
    let (dest_qpn, qpn) = (Qpn(take_u32(bytes)?), Qpn(take_u32(bytes)?));
    let (psn, msn) = (Psn::new(take_u32(bytes)?), take_u32(bytes)?);
    let position =
        Position { first: flags & FIRST != 0, last: flags & LAST != 0, coupled: coupled.into() };
    let body = match kind {
        ACK => Body::Response(Response::Ack),
        ACKS => Body::Response(Response::Acks { coupled }),
        READ_RESPONSE => Body::Response(Response::Read(position)),
        _ => Body::Request(read_request(bytes, (kind, position, [flags, opcode]))?),
    };
    Some(Packet {
        route: *route,
        transport: QpType(transport.into()),
        connection: None,
        pkey: u16::from_le_bytes(pkey),
        dest_qpn,
        psn,
        msn,
        is_resent: flags & IS_RESENT != 0,
        body,
        data: Data::EMPTY,
        origin: Origin { nic: nic.into(), qpn, lane: 0 },
    })
}

#[inline]
fn read_request(
    bytes: &mut &[u8],
    (kind, position, [flags, opcode]): (u8, Position, [u8; 2]),
) -> Option<Request> {
    let wr_id = u64::from_le_bytes(take(bytes)?);
    let index = if position.first { 0 } else { take_u32(bytes)? };
    let imm = if flags & HAS_IMM != 0 { Some(take_u32(bytes)?) } else { None };
    let operation = match kind {
        SEND => Operation::Send,
        DATAGRAM => Operation::Datagram { qkey: take_u32(bytes)?, src_qpn: Qpn(take_u32(bytes)?) },
        WRITE_BEGINS => {
            let (addr, rkey) = (u64::from_le_bytes(take(bytes)?), Rkey(take_u32(bytes)?));
            let (start, len) = (RemoteAddr { addr, rkey }, take_u32(bytes)?);
            Operation::Write(Some(RemoteRange { start, len }))
        }
        WRITE_GOES_ON => Operation::Write(None),
        _ => return None,
    };
    Some(Request {
        operation,
        position,
        ack_requested: flags & ACK_REQUESTED != 0,
        solicited: flags & SOLICITED != 0,
        imm,
        invalidate: None,
        srqn: Srqn(0),
        turn: None,
        terms: None,
        work: Work { wr_id, opcode: Opcode(opcode.into()), index, refusal: None },
    })
}

#[cfg(test)]
mod tests;
