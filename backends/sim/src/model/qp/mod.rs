//! Queue pairs: a requester and a responder, which meet only through packets.
//!
//! | Step | Requester | Responder |
//! | --- | --- | --- |
//! | Validate | `post` | `ingress` |
//! | Sequence | `transmit` | `sequence` |
//! | Execute | | `execute`, `datagram` |
//! | Acknowledge | `acknowledge` | `respond` |
//! | Complete | `complete` | `complete` |

mod acknowledge;
mod complete;
mod create;
mod datagram;
mod execute;
mod ingress;
mod modify;
mod post;
mod report;
mod respond;
mod sequence;
mod timers;
mod transmit;

use verbsim_api::{
    AsyncEvent, Cause, CqHandle, Error, EventKind, PdHandle, Psn, QpAttr, QpHandle, QpState,
    QpType, Qpn, Result, SendOps, SrqHandle, Subject, Tag,
};

pub(crate) use timers::Timer;

use super::cause::{Refusal, Why};
use super::domain::Object;
use super::memory::Data;
use super::packet::{Body, Origin, Packet, Route};
use super::port::{Path, Port};
use super::receive::RecvQueue;
use super::{ContextId, Core, Io, Nic};

pub(super) struct Qp {
    qpn: Qpn,
    qp_type: QpType,
    context: ContextId,
    pub pd: PdHandle,
    tag: Tag,
    send_cq: CqHandle,
    recv_cq: CqHandle,
    srq: Option<SrqHandle>,
    signal_all: bool,
    send_ops: SendOps,
    /// Its `sq_psn` and `rq_psn` move with the traffic: the next new PSN, and the expected one.
    attr: QpAttr,
    path: Option<Path>,
    sq: post::SendQueue,
    rq: RecvQueue,
    requester: transmit::Requester,
    responder: sequence::Responder,
    timers: timers::Timers,
    /// Its entries in CQs.
    unpolled: u32,
    /// What flushed requests point to.
    flush_cause: Option<Cause>,
    owes_last_wqe_event: bool,
}

impl Qp {
    /// Its SRQ's queue if it has one, and else its own.
    fn recv_queue<'a>(&'a self, core: &'a Core) -> &'a RecvQueue {
        self.srq.map_or(&self.rq, |srq| &core.srqs[srq].queue)
    }
}

/// One QP at work, with the rest of its device.
struct Engine<'a> {
    qp: &'a mut Qp,
    core: &'a mut Core,
    io: &'a mut Io,
}

/// The most that a QP sends before it lets time pass, so that a long message lands gradually.
struct Burst {
    packets: u32,
    bytes: u32,
}

impl Burst {
    const HEADER_BYTES: u32 = 64;

    fn new() -> Self {
        Self { packets: 0, bytes: 0 }
    }

    fn add(&mut self, payload_len: u32) {
        self.packets += 1;
        self.bytes += Self::HEADER_BYTES + payload_len;
    }

    fn is_full(&self) -> bool {
        self.packets >= 64 || self.bytes >= 64 << 10
    }
}

impl Nic {
    /// A QP's handle is its number, which is not used again until all others have been.
    fn qp(&self, handle: QpHandle) -> Result<&Qp> {
        let qp = u32::try_from(handle.0).ok().and_then(|qpn| self.qps.get(&Qpn(qpn)));
        Ok(qp.ok_or(Refusal::NoSuchObject { what: "QP" })?)
    }

    /// Runs `work` on a QP, and then fails the QPs of any CQ that it made overrun.
    fn drive<R>(
        &mut self,
        io: &mut Io,
        qpn: Qpn,
        work: impl FnOnce(&mut Engine) -> R,
    ) -> Option<R> {
        let qp = self.qps.get_mut(&qpn)?;
        let result = work(&mut Engine { qp, core: &mut self.core, io });
        while let Some(cq) = self.core.overrun.pop() {
            let capacity = self.core.cqs[cq].capacity;
            for qpn in self.core.cqs[cq].qps.clone() {
                if let Some(qp) = self.qps.get_mut(&qpn) {
                    Engine { qp, core: &mut self.core, io }.fail_for_overrun(capacity);
                }
            }
        }
        Some(result)
    }

    fn drive_handle<R>(
        &mut self,
        io: &mut Io,
        handle: QpHandle,
        work: impl FnOnce(&mut Engine) -> R,
    ) -> Result<R> {
        let result = u32::try_from(handle.0).ok().and_then(|qpn| self.drive(io, Qpn(qpn), work));
        Ok(result.ok_or(Refusal::NoSuchObject { what: "QP" })?)
    }
}

impl Engine<'_> {
    fn state(&self) -> QpState {
        self.qp.attr.state
    }

    fn name_qp(&self, error: Error) -> Error {
        error.on_qp(self.qp.qp_type, self.qp.qpn)
    }

    fn is_reliable(&self) -> bool {
        self.qp.qp_type == QpType::RC
    }

    /// From INIT on, the port number is valid.
    fn port(&mut self) -> &mut Port {
        &mut self.core.ports[usize::from(self.qp.attr.port) - 1]
    }

    fn mtu(&mut self) -> u32 {
        match self.qp.qp_type {
            QpType::UD => self.port().mtu.bytes(),
            _ => self.qp.attr.path_mtu.bytes(),
        }
    }

    fn pkey(&mut self) -> u16 {
        let index = self.qp.attr.pkey_index;
        self.port().pkey(index)
    }

    /// Where a connected QP's packets go, from RTR on.
    fn peer(&self) -> Option<(Route, Qpn)> {
        Some((self.qp.path.as_ref()?.route, self.qp.attr.dest_qpn))
    }

    fn emit(&mut self, (route, dest_qpn): (Route, Qpn), psn: Psn, body: Body, data: Data) {
        let origin = match body {
            Body::Request(_) => Origin { nic: self.core.id, qpn: self.qp.qpn },
            Body::Response(_) => self.qp.responder.serving,
        };
        self.core.counters.packets += 1;
        self.core.counters.payload_bytes += u64::from(data.len());
        let (transport, pkey) = (self.qp.qp_type, self.pkey());
        self.io.packets.push_back(Packet {
            route,
            transport,
            pkey,
            dest_qpn,
            psn,
            body,
            data,
            origin,
        });
    }

    fn raise(&mut self, kind: EventKind, why: Option<Why>) {
        let mut event = AsyncEvent::new(kind, Subject::Qp(self.qp.tag));
        event.cause = why.map(Cause::new);
        self.core.raise(self.io, self.qp.context, Some(Object::Qp(self.qp.qpn)), event);
    }
}
