//! The responder's execution of one request packet that is in sequence.
//!
//! The checks run in the specified order: opcode sequence, the QP's rights, the receive or read
//! resource, length, and last the key.

use verbsim_api::{
    Access, AtomicCap, EventKind, FlushLevel, OdpOps, Opcode, Placement, QpType, RemoteAddr, Srqn,
    Status, Success, WcOpcode,
};

use super::Engine;
use super::forced::{nak_for, refuse_with};
use super::local::{Denied, Usage};
use crate::model::Why;
use crate::model::memory::{Data, Scope, Spans, place_bytes};
use crate::model::packet::{Atomic, Nak, Operation, Position, RemoteRange, Request};
use crate::profile::Quirks;

#[derive(Clone, Copy)]
pub(super) enum Message {
    Send { received: u32 },
    Write { whole: RemoteRange, written: u32 },
}

pub(super) enum Done {
    Placed,
    /// Checked, with its data still to be sent.
    Read(RemoteRange),
    /// An atomic, with the old value; or a flush or an atomic write, with none.
    Answered(Option<u64>),
}

pub(super) enum Stop {
    NoReceive,
    Paging,
    Violation(Fault, Why),
}

/// The classes of responder errors, and what each side learns of one.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    InvalidRequest,
    RemoteKey,
    ReceiveLength,
    ReceiveKey,
    /// A send with invalidate has arrived whole, and its key cannot be invalidated.
    Invalidate,
    UnknownSrq,
    UnknownPeer,
    /// An injected fault ends the receive with this status.
    Forced(Status),
}

impl Fault {
    pub fn nak(self) -> Option<Nak> {
        Some(match self {
            Self::InvalidRequest | Self::ReceiveLength | Self::UnknownSrq => Nak::InvalidRequest,
            Self::RemoteKey => Nak::RemoteAccess,
            Self::ReceiveKey | Self::UnknownPeer => Nak::RemoteOperation,
            Self::Forced(status) => nak_for(status),
            Self::Invalidate => return None,
        })
    }

    /// For the receive that the message has claimed.
    pub fn receive_status(self, quirks: &Quirks) -> Status {
        match self {
            Self::InvalidRequest | Self::UnknownSrq | Self::UnknownPeer => Status::REM_INV_REQ_ERR,
            Self::RemoteKey => quirks.receive_bad_rkey,
            Self::ReceiveLength => quirks.receive_too_small,
            Self::ReceiveKey => quirks.receive_bad_key,
            Self::Invalidate => quirks.receive_bad_invalidate,
            Self::Forced(status) => status,
        }
    }

    /// For when there is no receive to tell it through.
    pub fn event(self) -> EventKind {
        match self {
            Self::InvalidRequest | Self::ReceiveLength => EventKind::QP_REQ_ERR,
            Self::RemoteKey | Self::UnknownSrq | Self::UnknownPeer => EventKind::QP_ACCESS_ERR,
            Self::ReceiveKey | Self::Invalidate | Self::Forced(_) => EventKind::QP_FATAL,
        }
    }

    fn because(self, why: impl Into<Denied>) -> Stop {
        match why.into() {
            Denied::Refused(why) => Stop::Violation(self, why),
            Denied::Until(_) => Stop::Paging,
        }
    }
}

impl Engine<'_> {
    pub(super) fn execute(&mut self, request: &Request, data: &Data) -> Result<Done, Stop> {
        self.select_srq(request.srqn)?;
        if let Some(nak) = request.work.refusal {
            return Err(refuse_with(nak));
        }
        match (request.operation, request.position.first, self.qp.lane.responder.message) {
            (Operation::Send, true, None) => self.send(request, data, 0),
            (Operation::Send, false, Some(Message::Send { received })) => {
                self.send(request, data, received)
            }
            (Operation::Write(Some(whole)), true, None) => self.write(request, data, whole, 0),
            (Operation::Write(None), false, Some(Message::Write { whole, written })) => {
                self.write(request, data, whole, written)
            }
            (Operation::Read(range), true, None) => self.read(range),
            (Operation::Atomic(target, atomic), true, None) => self.atomic(target, atomic),
            (Operation::AtomicWrite(target, bytes), true, None) => self.atomic_write(target, bytes),
            (Operation::Flush(range, placement, level), true, None) => {
                self.flush_memory(range, placement, level)
            }
            _ => Err(Fault::InvalidRequest.because(Why::BadSequence)),
        }
    }

    /// On an XRC target, the request's SRQ supplies the receives, the CQ and the protection domain.
    #[inline]
    pub(super) fn select_srq(&mut self, srqn: Srqn) -> Result<(), Stop> {
        let Some(domain) = self.qp.xrc_domain else { return Ok(()) };
        let core = &*self.core;
        let is_in_domain =
            |srq: &_| core.srqs[*srq].xrc.is_some_and(|xrc| core.xrcds[xrc.xrcd].domain == domain);
        let srq = core.srq_numbers.get(&srqn).copied().filter(is_in_domain);
        self.qp.lane.responder.xrc_srq = srq;
        srq.map(drop).ok_or_else(|| Fault::UnknownSrq.because(Why::NoSuchSrq { srqn }))
    }

    /// Who a peer's keys are checked for.
    pub(super) fn remote_scope(&self) -> Scope {
        let srq = self.qp.lane.responder.xrc_srq.and_then(|srq| self.core.srqs.find(srq));
        Scope { domain: self.qp.domain.or(srq.map(|srq| srq.domain)), ..self.scope() }
    }

    fn send(&mut self, request: &Request, data: &Data, received: u32) -> Result<Done, Stop> {
        let (wr_id, room) = self.claim_receive().ok_or(Stop::NoReceive)?;
        let len = data.len();
        self.check_packet_length(request.position, len)
            .map_err(|why| Fault::ReceiveLength.because(why))?;
        let needed = u64::from(received) + u64::from(len);
        if needed > room {
            let as_bad_key = self.core.profile.quirks.short_receive_is_bad_key;
            let fault = if as_bad_key { Fault::ReceiveKey } else { Fault::ReceiveLength };
            return Err(fault.because(Why::ReceiveTooSmall { wr_id, room, needed }));
        }
        let targets =
            self.receive_memory(received, len).map_err(|why| Fault::ReceiveKey.because(why))?;
        let ends_plainly = request.position.last && request.invalidate.is_none();
        if !(ends_plainly && self.withholds_tail(received, data, &targets)) {
            let placed = data.place(&targets, &mut *self.io.memory);
            placed.map_err(|why| Fault::ReceiveKey.because(why))?;
        }
        if let Some(rkey) = request.invalidate {
            let scope = self.remote_scope();
            self.core.keys.invalidate(scope, rkey).map_err(|why| Fault::Invalidate.because(why))?;
        }
        let received = received + len;
        self.qp.lane.responder.message =
            (!request.position.last).then_some(Message::Send { received });
        if request.position.last {
            self.admit_receive()?;
            self.complete_receive(request, Success::new(WcOpcode::RECV, received));
        }
        Ok(Done::Placed)
    }

    fn write(
        &mut self,
        request: &Request,
        data: &Data,
        whole: RemoteRange,
        written: u32,
    ) -> Result<Done, Stop> {
        const RIGHT: Access = Access::REMOTE_WRITE;
        self.check_qp_right(RIGHT)?;
        if request.imm.is_some() {
            self.claim_receive().ok_or(Stop::NoReceive)?;
        }
        let (len, rest, usage) = (data.len(), whole.after(written), Usage::writing(OdpOps::WRITE));
        self.check_packet_length(request.position, len)
            .map_err(|why| Fault::InvalidRequest.because(why))?;
        if len > rest.len || request.position.last != (len == rest.len) {
            return Err(Fault::InvalidRequest.because(Why::WriteLength { announced: whole.len }));
        }
        // The first packet has the whole range checked, so that none of a bad write lands.
        if request.position.first && !request.position.last {
            self.remote_memory(whole, RIGHT, usage)?;
        }
        let targets = self.remote_memory(RemoteRange { len, ..rest }, RIGHT, usage)?;
        let placed = match self.io.unkindness {
            Some(_) => self.place_unkindly(request, (rest.start, data), &targets),
            None => data.place(&targets, &mut *self.io.memory).map_err(Why::from),
        };
        placed.map_err(|why| Fault::RemoteKey.because(why))?;
        let message = Message::Write { whole, written: written + len };
        self.qp.lane.responder.message = (!request.position.last).then_some(message);
        if request.imm.is_some() {
            self.admit_receive()?;
            self.complete_receive(request, Success::new(WcOpcode::RECV_RDMA_WITH_IMM, whole.len));
        }
        Ok(Done::Placed)
    }

    fn read(&mut self, range: RemoteRange) -> Result<Done, Stop> {
        self.check_qp_right(Access::REMOTE_READ)?;
        self.check_fetch_slot()?;
        let most = self.longest_rdma();
        if range.len > most {
            return Err(Fault::InvalidRequest.because(Why::TooLong { len: range.len.into(), most }));
        }
        self.remote_memory(range, Access::REMOTE_READ, Usage::reading(OdpOps::READ))?;
        Ok(Done::Read(range))
    }

    /// The checks of all that works on one aligned word.
    fn word(&mut self, start: RemoteAddr, right: Access, op: OdpOps) -> Result<Spans, Stop> {
        self.check_qp_right(right)?;
        self.check_fetch_slot()?;
        if !start.addr.is_multiple_of(8) {
            if self.core.profile.quirks.checks_key_before_alignment {
                self.remote_memory(RemoteRange { start, len: 8 }, right, Usage::writing(op))?;
            }
            return Err(Fault::InvalidRequest.because(Why::Misaligned { addr: start.addr }));
        }
        let word = self.remote_memory(RemoteRange { start, len: 8 }, right, Usage::writing(op))?;
        // A zero-based key can start anywhere.
        if !word[0].start.is_multiple_of(8) {
            return Err(Fault::InvalidRequest.because(Why::MisalignedMemory { rkey: start.rkey }));
        }
        Ok(word)
    }

    fn atomic(&mut self, start: RemoteAddr, atomic: Atomic) -> Result<Done, Stop> {
        if self.core.profile.atomic_cap == AtomicCap::NONE {
            return Err(Fault::InvalidRequest.because(Why::NoAtomics));
        }
        let word = self.word(start, Access::REMOTE_ATOMIC, OdpOps::ATOMIC)?;
        let (memory, mut bytes) = (&mut *self.io.memory, [0; 8]);
        memory.read(word[0], &mut bytes).map_err(|why| Fault::RemoteKey.because(why))?;
        let old = u64::from_ne_bytes(bytes);
        let new = match atomic {
            Atomic::FetchAdd(add) => Some(old.wrapping_add(add)),
            Atomic::CompareSwap { compare, swap } => (old == compare).then_some(swap),
        };
        if let Some(new) = new {
            place_bytes(&new.to_ne_bytes(), &word, memory)
                .map_err(|why| Fault::RemoteKey.because(why))?;
        }
        Ok(Done::Answered(Some(old)))
    }

    fn atomic_write(&mut self, start: RemoteAddr, bytes: [u8; 8]) -> Result<Done, Stop> {
        self.check_supported_here(Opcode::ATOMIC_WRITE)?;
        let word = self.word(start, Access::REMOTE_WRITE, OdpOps::ATOMIC_WRITE)?;
        place_bytes(&bytes, &word, &mut *self.io.memory)
            .map_err(|why| Fault::RemoteKey.because(why))?;
        Ok(Done::Answered(None))
    }

    /// Writes land at once in the model, so a flush has only its checks and its faults.
    fn flush_memory(
        &mut self,
        range: RemoteRange,
        placement: Placement,
        level: FlushLevel,
    ) -> Result<Done, Stop> {
        self.check_supported_here(Opcode::FLUSH)?;
        let mut right = Access::empty();
        right.set(Access::FLUSH_GLOBAL, placement.contains(Placement::GLOBAL));
        right.set(Access::FLUSH_PERSISTENT, placement.contains(Placement::PERSISTENT));
        self.check_qp_right(right)?;
        self.check_fetch_slot()?;
        // Only reads and writes of no bytes go unchecked.
        let place = (range.start.rkey, (level != FlushLevel::MR).then_some(range.start.addr));
        let keyed = self.core.keys.check_remote_key(self.remote_scope(), place, right);
        keyed.map_err(|why| Fault::RemoteKey.because(why))?;
        if level != FlushLevel::MR {
            self.remote_memory(range, right, Usage::reading(OdpOps::FLUSH))?;
        }
        Ok(Done::Answered(None))
    }

    fn check_supported_here(&self, opcode: Opcode) -> Result<(), Stop> {
        match self.core.send_ops(self.qp.qp_type).allows(opcode) {
            true => Ok(()),
            false => Err(Fault::InvalidRequest.because(Why::NotSupported { opcode })),
        }
    }

    /// SRD has no access flags. It serves the peers that it has an address handle for.
    pub(super) fn check_qp_right(&self, right: Access) -> Result<(), Stop> {
        if self.qp.qp_type == QpType::SRD {
            let unknown = self.unknown_sender().map(|gid| Why::UnknownPeer { gid });
            return unknown.map_or(Ok(()), |why| Err(Fault::UnknownPeer.because(why)));
        }
        let right = right - self.qp.attr.access;
        if right.is_empty() {
            return Ok(());
        }
        Err(Fault::InvalidRequest.because(Why::QpLacksRight { qpn: self.qp.qpn, right }))
    }

    fn check_fetch_slot(&self) -> Result<(), Stop> {
        let most = self.qp.attr.max_dest_rd_atomic;
        if self.unanswered_fetches() < most.into() {
            return Ok(());
        }
        Err(Fault::InvalidRequest.because(Why::TooManyFetches { most }))
    }

    /// Every packet but the last is exactly one MTU, and the last of several is not empty.
    fn check_packet_length(&mut self, position: Position, len: u32) -> Result<(), Why> {
        let mtu = self.mtu();
        let most = position.count() * mtu;
        let least = if position.last { u32::from(!position.first) } else { most };
        if (least..=most).contains(&len) { Ok(()) } else { Err(Why::PacketLength { len, mtu }) }
    }

    fn remote_memory(
        &mut self,
        range: RemoteRange,
        right: Access,
        usage: Usage,
    ) -> Result<Spans, Stop> {
        let spans = self.core.keys.remote(self.remote_scope(), range.start, range.len, right);
        let spans = spans.map_err(|why| Fault::RemoteKey.because(why))?;
        self.demand(&spans, usage).map_err(|denied| Fault::RemoteKey.because(denied))?;
        Ok(spans)
    }
}
