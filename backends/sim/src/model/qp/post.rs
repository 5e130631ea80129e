//! Posting. Only the shape of a request is checked here; keys and rights wait until it runs.

use std::collections::VecDeque;

use bytes::Bytes;
use verbsim_api::{
    AhHandle, Error, Opcode, Payload, PostError, Psn, QpHandle, QpState, QpType, Qpn, Recv,
    RemoteAddr, Result, SendFlags, SendOps, SgList, Wr,
};

use super::{Engine, Timer};
use crate::model::cause::Refusal;
use crate::model::packet::Route;
use crate::model::{Io, Nic};

pub(super) enum Buffer {
    Registered(SgList),
    Inline(Bytes),
}

pub(super) struct Datagram {
    pub ah: AhHandle,
    pub route: Route,
    pub qpn: Qpn,
    pub qkey: u32,
}

/// A posted send request.
pub(super) struct Wqe {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub buffer: Buffer,
    pub remote: RemoteAddr,
    pub imm: u32,
    pub compare_add: u64,
    pub swap: u64,
    pub datagram: Option<Datagram>,
    /// These three are set when it starts.
    pub len: u32,
    pub first_psn: Psn,
    pub packets: u32,
}

impl Wqe {
    /// Whether it is a read or an atomic: answered with data, and limited in depth.
    pub fn is_fetch(&self) -> bool {
        self.opcode == Opcode::RDMA_READ || self.opcode.is_atomic()
    }

    pub fn end_psn(&self) -> Psn {
        self.first_psn.plus(self.packets)
    }
}

/// Requests are numbered from the last reset: `freed ≤ ended ≤ posted()`.
#[derive(Default)]
pub(super) struct SendQueue {
    /// Those that have not ended, oldest first.
    pub wqes: VecDeque<Wqe>,
    pub ended: u64,
    pub freed: u64,
    unsignaled_run: u64,
}

impl SendQueue {
    fn posted(&self) -> u64 {
        self.ended + self.wqes.len() as u64
    }
}

impl Nic {
    pub fn post_send(
        &mut self,
        io: &mut Io,
        qp: QpHandle,
        requests: &[Wr<'_>],
    ) -> Result<(), PostError> {
        self.drive_handle(io, qp, |engine| engine.post_list(requests))
            .map_err(|error| PostError::new(0, error))?
    }

    pub fn post_batch(&mut self, io: &mut Io, qp: QpHandle, requests: &[Wr<'_>]) -> Result<()> {
        self.drive_handle(io, qp, |engine| {
            engine.post_batch(requests).map_err(|error| engine.name_qp(error))
        })?
    }

    pub fn post_recv(
        &mut self,
        io: &mut Io,
        qp: QpHandle,
        requests: &[Recv],
    ) -> Result<(), PostError> {
        self.drive_handle(io, qp, |engine| {
            engine
                .post_recv(requests)
                .map_err(|failed| failed.map_error(|error| engine.name_qp(error)))
        })
        .map_err(|error| PostError::new(0, error))?
    }
}

impl Engine<'_> {
    fn post_list(&mut self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        requests.iter().enumerate().try_for_each(|(index, request)| {
            let checked = match self.check_can_send() {
                Err(refusal) => Err(Error::new(self.core.profile.quirks.bad_send_errno, refusal)),
                Ok(()) => self.check_request(request, 0),
            };
            checked.map_err(|error| PostError::new(index, self.name_qp(error)))?;
            self.enqueue(request);
            Ok(())
        })
    }

    fn post_batch(&mut self, requests: &[Wr<'_>]) -> Result<()> {
        if self.qp.send_ops.is_empty() {
            return Err(Refusal::NoBatches.into());
        }
        self.check_can_send()?;
        for (ahead, request) in requests.iter().enumerate() {
            if !self.qp.send_ops.allows(request.opcode) {
                return Err(Refusal::UndeclaredOpcode { opcode: request.opcode }.into());
            }
            self.check_request(request, ahead as u64)?;
        }
        requests.iter().for_each(|request| self.enqueue(request));
        Ok(())
    }

    fn check_can_send(&self) -> Result<(), Refusal> {
        match self.state() {
            state @ (QpState::RESET | QpState::INIT | QpState::RTR) => {
                Err(Refusal::CannotPost { state })
            }
            _ => Ok(()),
        }
    }

    /// `ahead` requests of the same batch are still to be queued before this one.
    fn check_request(&self, request: &Wr<'_>, ahead: u64) -> Result<()> {
        let (sq, caps, opcode) = (&self.qp.sq, self.qp.attr.caps, request.opcode);
        if !opcode.is_known() {
            return Err(Refusal::UnknownOpcode { opcode }.into());
        }
        if !SendOps::of_transport(QpType::RC).allows(opcode) {
            return Err(Refusal::UnsupportedOpcode { opcode }.into());
        }
        if sq.posted() + ahead - sq.freed >= caps.max_send_wr.into() {
            let unsignaled = sq.unsignaled_run;
            return Err(Refusal::SendQueueFull { size: caps.max_send_wr, unsignaled }.into());
        }
        if self.qp.qp_type == QpType::UD {
            self.core.ahs.get(request.destination.ok_or(Refusal::NeedsDestination)?.ah())?;
        }
        let most = match opcode {
            Opcode::RDMA_READ => caps.max_send_sge.min(self.core.profile.limits.max_sge_rd),
            _ => caps.max_send_sge,
        };
        let refusal = match &request.payload {
            Payload::Registered(sges) if sges.len() > most as usize => {
                Refusal::TooManySges { count: sges.len(), most }
            }
            Payload::Inline(bytes) if bytes.len() > caps.max_inline_data as usize => {
                Refusal::InlineTooLong { len: bytes.len(), most: caps.max_inline_data }
            }
            _ => return Ok(()),
        };
        Err(Error::new(self.core.profile.quirks.bad_send_errno, refusal))
    }

    fn enqueue(&mut self, request: &Wr<'_>) {
        let &Wr { wr_id, opcode, mut flags, remote, imm, compare_add, swap, .. } = request;
        if self.qp.signal_all {
            flags |= SendFlags::SIGNALED;
        }
        let forced_to_8 = opcode.is_atomic() && self.core.profile.quirks.ignores_atomic_length;
        let buffer = match &request.payload {
            Payload::Inline(bytes) => Buffer::Inline(Bytes::copy_from_slice(bytes)),
            Payload::Registered(sges) if forced_to_8 => Buffer::Registered(
                sges.iter().map(|&sge| verbsim_api::Sge { len: 8, ..sge }).collect(),
            ),
            Payload::Registered(sges) => Buffer::Registered(sges.clone()),
        };
        let destination = request.destination.filter(|_| self.qp.qp_type == QpType::UD);
        let datagram = destination.map(|to| Datagram {
            ah: to.ah(),
            route: self.core.ahs[to.ah()].path.route,
            qpn: Qpn(to.qpn.0 & 0xff_ffff),
            qkey: to.qkey,
        });
        let sq = &mut self.qp.sq;
        sq.unsignaled_run =
            if flags.contains(SendFlags::SIGNALED) { 0 } else { sq.unsignaled_run + 1 };
        let (len, first_psn, packets) = Default::default();
        sq.wqes.push_back(Wqe {
            wr_id,
            opcode,
            flags,
            buffer,
            remote,
            imm,
            compare_add,
            swap,
            datagram,
            len,
            first_psn,
            packets,
        });
        self.schedule(Timer::Doorbell);
    }

    fn post_recv(&mut self, requests: &[Recv]) -> Result<(), PostError> {
        let (state, caps) = (self.state(), self.qp.attr.caps);
        if self.qp.srq.is_some() {
            return Err(PostError::new(0, Refusal::UsesSrq.into()));
        }
        if state == QpState::RESET {
            return Err(PostError::new(0, Refusal::CannotPost { state }.into()));
        }
        if state == QpState::ERR {
            self.schedule(Timer::Doorbell);
        }
        self.qp.rq.post(requests, caps.max_recv_wr, caps.max_recv_sge)
    }
}
