//! The responder's execution of one request packet that is in sequence.
//!
//! The checks run in the specified order: opcode sequence, the QP's rights, the receive or read
//! resource, length, and last the key.

use verbsim_api::{Access, AtomicCap, EventKind, PdHandle, RemoteAddr, Status, Success, WcOpcode};

use super::Engine;
use crate::model::Why;
use crate::model::memory::{Data, Spans, place_bytes};
use crate::model::packet::{Atomic, Nak, Operation, Position, RemoteRange, Request};

#[derive(Clone, Copy)]
pub(super) enum Message {
    Send { received: u32 },
    Write { whole: RemoteRange, written: u32 },
}

pub(super) enum Done {
    Placed,
    /// Checked, with its data still to be sent.
    Read(RemoteRange),
    Atomic {
        old: u64,
    },
}

pub(super) enum Stop {
    NoReceive,
    Violation(Fault, Why),
}

/// The classes of responder errors, and what each side learns of one.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    InvalidRequest,
    RemoteKey,
    ReceiveLength,
    ReceiveKey,
}

impl Fault {
    pub fn nak(self) -> Nak {
        match self {
            Self::InvalidRequest | Self::ReceiveLength => Nak::InvalidRequest,
            Self::RemoteKey => Nak::RemoteAccess,
            Self::ReceiveKey => Nak::RemoteOperation,
        }
    }

    /// For the receive that the message has claimed.
    pub fn receive_status(self) -> Status {
        match self {
            Self::InvalidRequest => Status::REM_INV_REQ_ERR,
            Self::RemoteKey => Status::LOC_ACCESS_ERR,
            Self::ReceiveLength => Status::LOC_LEN_ERR,
            Self::ReceiveKey => Status::LOC_PROT_ERR,
        }
    }

    /// For when there is no receive to tell it through.
    pub fn event(self) -> EventKind {
        match self {
            Self::InvalidRequest | Self::ReceiveLength => EventKind::QP_REQ_ERR,
            Self::RemoteKey => EventKind::QP_ACCESS_ERR,
            Self::ReceiveKey => EventKind::QP_FATAL,
        }
    }

    fn because(self, why: impl Into<Why>) -> Stop {
        Stop::Violation(self, why.into())
    }
}

impl Engine<'_> {
    pub(super) fn execute(&mut self, request: &Request, data: &Data) -> Result<Done, Stop> {
        match (request.operation, request.position.first, self.qp.responder.message) {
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
            _ => Err(Fault::InvalidRequest.because(Why::BadSequence)),
        }
    }

    fn send(&mut self, request: &Request, data: &Data, received: u32) -> Result<Done, Stop> {
        let (wr_id, room) = self.claim_receive().ok_or(Stop::NoReceive)?;
        let len = data.len();
        self.check_packet_length(request.position, len)
            .map_err(|why| Fault::ReceiveLength.because(why))?;
        let needed = u64::from(received) + u64::from(len);
        if needed > room {
            return Err(Fault::ReceiveLength.because(Why::ReceiveTooSmall { wr_id, room, needed }));
        }
        let targets =
            self.receive_memory(received, len).map_err(|why| Fault::ReceiveKey.because(why))?;
        data.place(&targets, &mut *self.io.memory).map_err(|why| Fault::ReceiveKey.because(why))?;
        let received = received + len;
        self.qp.responder.message = (!request.position.last).then_some(Message::Send { received });
        if request.position.last {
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
        self.check_qp_right(Access::REMOTE_WRITE)?;
        if request.imm.is_some() {
            self.claim_receive().ok_or(Stop::NoReceive)?;
        }
        let (len, rest) = (data.len(), whole.after(written));
        self.check_packet_length(request.position, len)
            .map_err(|why| Fault::InvalidRequest.because(why))?;
        if len > rest.len || request.position.last != (len == rest.len) {
            return Err(Fault::InvalidRequest.because(Why::WriteLength { announced: whole.len }));
        }
        // The first packet has the whole range checked, so that none of a bad write lands.
        if request.position.first && !request.position.last {
            self.remote_memory(whole, Access::REMOTE_WRITE)?;
        }
        let targets = self.remote_memory(RemoteRange { len, ..rest }, Access::REMOTE_WRITE)?;
        data.place(&targets, &mut *self.io.memory).map_err(|why| Fault::RemoteKey.because(why))?;
        let message = Message::Write { whole, written: written + len };
        self.qp.responder.message = (!request.position.last).then_some(message);
        if request.imm.is_some() {
            self.complete_receive(request, Success::new(WcOpcode::RECV_RDMA_WITH_IMM, whole.len));
        }
        Ok(Done::Placed)
    }

    fn read(&mut self, range: RemoteRange) -> Result<Done, Stop> {
        self.check_qp_right(Access::REMOTE_READ)?;
        self.check_fetch_slot()?;
        let most = self.core.profile.max_msg_sz;
        if range.len > most {
            return Err(Fault::InvalidRequest.because(Why::TooLong { len: range.len.into(), most }));
        }
        self.remote_memory(range, Access::REMOTE_READ)?;
        Ok(Done::Read(range))
    }

    fn atomic(&mut self, start: RemoteAddr, atomic: Atomic) -> Result<Done, Stop> {
        if self.core.profile.atomic_cap == AtomicCap::NONE {
            return Err(Fault::InvalidRequest.because(Why::NoAtomics));
        }
        self.check_qp_right(Access::REMOTE_ATOMIC)?;
        self.check_fetch_slot()?;
        if !start.addr.is_multiple_of(8) {
            return Err(Fault::InvalidRequest.because(Why::Misaligned { addr: start.addr }));
        }
        let word = self.remote_memory(RemoteRange { start, len: 8 }, Access::REMOTE_ATOMIC)?;
        let (memory, mut bytes) = (&mut *self.io.memory, [0; 8]);
        memory.read(word[0].start, &mut bytes).map_err(|why| Fault::RemoteKey.because(why))?;
        let old = u64::from_ne_bytes(bytes);
        let new = match atomic {
            Atomic::FetchAdd(add) => Some(old.wrapping_add(add)),
            Atomic::CompareSwap { compare, swap } => (old == compare).then_some(swap),
        };
        if let Some(new) = new {
            place_bytes(&new.to_ne_bytes(), &word, memory)
                .map_err(|why| Fault::RemoteKey.because(why))?;
        }
        Ok(Done::Atomic { old })
    }

    pub(super) fn check_qp_right(&self, right: Access) -> Result<(), Stop> {
        if self.qp.attr.access.contains(right) {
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
        let least = if position.last { u32::from(!position.first) } else { mtu };
        if (least..=mtu).contains(&len) { Ok(()) } else { Err(Why::PacketLength { len, mtu }) }
    }

    fn remote_memory(&self, range: RemoteRange, right: Access) -> Result<Spans, Stop> {
        let spans = self.core.regions.remote(self.qp.pd, range.start, range.len, right);
        spans.map_err(|why| Fault::RemoteKey.because(why))
    }

    /// The id and the room of the receive that the current message uses, taking one if need be.
    pub(super) fn claim_receive(&mut self) -> Option<(u64, u64)> {
        if self.qp.responder.receive.is_none() {
            self.qp.responder.receive = match self.qp.srq {
                Some(srq) => self.core.take_shared_receive(self.io, srq),
                None => self.qp.rq.waiting.pop_front(),
            };
        }
        let receive = self.qp.responder.receive.as_ref()?;
        Some((receive.wr_id, receive.sges.total_len().min(u32::MAX.into())))
    }

    /// A range of the claimed receive. A shared receive's keys belong to the SRQ's domain.
    pub(super) fn receive_memory(&self, offset: u32, len: u32) -> Result<Spans, Why> {
        let pd: PdHandle = self.qp.srq.map_or(self.qp.pd, |srq| self.core.srqs[srq].pd);
        let sges = self.qp.responder.receive.as_ref().map_or(&[][..], |receive| &receive.sges);
        self.core.regions.local(pd, sges, (offset, len), Access::LOCAL_WRITE)
    }
}
