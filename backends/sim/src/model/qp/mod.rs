//! Queue pairs: a requester and a responder, which meet only through packets.
//!
//! | Step | Requester | Responder |
//! | --- | --- | --- |
//! | Validate | `post` | `ingress` |
//! | Sequence | `transmit` | `sequence` |
//! | Execute | `local` | `execute`, `datagram` |
//! | Acknowledge | `acknowledge` | `respond` |
//! | Complete | `complete` | `claim` |
//!
//! XRC, DC and SRD run on RC's machines. `lane` lets a QP have several, and `dynamic` connects them.
//! `train` and `express` are short cuts through these steps, for long and for small messages.

mod acknowledge;
mod burst;
mod checks;
mod claim;
mod complete;
mod create;
mod datagram;
mod dynamic;
mod execute;
mod express;
mod far_end;
mod forced;
mod ingress;
mod lane;
mod late;
mod local;
mod modify;
mod outage;
mod post;
mod raw;
mod relaxed;
mod report;
mod respond;
mod sequence;
mod target;
mod timers;
mod train;
mod transmit;

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;
use verbsim_api::{
    AsyncEvent, Cause, CqHandle, DcStreams, Error, EventKind, PdHandle, Psn, QpAttr, QpFlags,
    QpHandle, QpState, QpType, Qpn, Recv, Result, SendOps, SrqHandle, Subject, Tag, XrcdHandle,
};

pub(crate) use express::Convoy;
pub(crate) use far_end::Effect;
pub(crate) use target::{TargetChange, Turn};
pub(crate) use timers::Timer;

use super::Counter;
use super::cause::{Refusal, Why};
use super::check::Unpolled;
use super::domain::Object;
use super::memory::{Data, Scope};
use super::packet::{Body, Origin, Packet};
use super::port::{Path, Port};
use super::receive::RecvQueue;
use super::spares::Spares;
use super::{ContextId, Core, DomainName, Io, Nic};
use burst::{Burst, Stride};
use lane::{Lane, Lanes, Peer};

#[derive(Default)]
pub(super) struct Qp {
    pub qpn: Qpn,
    pub qp_type: QpType,
    /// One, but for an XRC target that others have opened, or that only other processes hold.
    holders: SmallVec<[Holder; 1]>,
    /// An XRC target's.
    xrc_domain: Option<DomainName>,
    /// Whether it is an XRC target of which other processes may have copies.
    is_shared: bool,
    pd: Option<PdHandle>,
    /// What its keys are checked against.
    domain: Option<PdHandle>,
    send_cq: Option<CqHandle>,
    recv_cq: Option<CqHandle>,
    srq: Option<SrqHandle>,
    has_own_receives: bool,
    signal_all: bool,
    send_ops: SendOps,
    flags: QpFlags,
    dc_key: u64,
    streams: Option<DcStreams>,
    pub raw: Option<Box<raw::RawQp>>,
    /// The multicast groups that it is attached to.
    pub groups: usize,
    /// The PSNs in it are those of the last modify. The live ones are a lane's.
    pub attr: QpAttr,
    path: Option<Path>,
    slots: post::SendSlots,
    rq: RecvQueue,
    lane: Lane,
    other_lanes: Option<Box<Lanes>>,
    /// Its entries in CQs.
    unpolled: u32,
    unpolled_sends: Unpolled,
    /// What flushed requests point to.
    flush_cause: Option<Cause>,
    owes_last_wqe_event: bool,
    owes_drained_event: bool,
}

/// What the queues of all QPs borrow their memory from.
#[derive(Default)]
pub(crate) struct SpareQueues {
    sends: Spares<post::Wqe>,
    pub(super) receives: Spares<Recv>,
    answers: Spares<respond::Pending>,
    inline: BytesMut,
}

impl SpareQueues {
    /// A copy of a request's inline data. Its block is used again once all that lay in it have ended.
    #[inline]
    fn keep_inline(&mut self, bytes: &[u8]) -> Bytes {
        const BLOCK: usize = 4096;
        if self.inline.capacity() < bytes.len() {
            self.inline.reserve(BLOCK);
        }
        self.inline.extend_from_slice(bytes);
        self.inline.split().freeze()
    }
}

/// One handle on a QP, and where that handle's events go.
struct Holder {
    handle: QpHandle,
    context: ContextId,
    tag: Tag,
    xrcd: Option<XrcdHandle>,
}

impl Qp {
    /// Its SRQ's queue if it has one, and else its own.
    fn recv_queue<'a>(&'a self, core: &'a Core) -> &'a RecvQueue {
        self.srq.map_or(&self.rq, |srq| &core.srqs[srq].queue)
    }

    #[inline]
    fn scope(&self) -> Scope {
        Scope { domain: self.domain, qpn: self.qpn }
    }

    fn cqs(&self) -> impl Iterator<Item = CqHandle> + use<> {
        self.send_cq.into_iter().chain(self.recv_cq)
    }

    pub fn blocks_own_multicasts(&self) -> bool {
        self.flags.contains(QpFlags::BLOCK_SELF_MCAST_LB)
    }

    fn is_held_by(&self, handle: QpHandle) -> bool {
        self.holders.iter().any(|holder| holder.handle == handle)
    }
}

/// A handle's low 24 bits are its QP's number, which is not used again until all others have been.
pub(crate) fn qpn_of(handle: QpHandle) -> Qpn {
    Qpn(handle.0 as u32 & 0xff_ffff)
}

/// One QP at work, with the rest of its device.
struct Engine<'a> {
    qp: &'a mut Qp,
    core: &'a mut Core,
    io: &'a mut Io,
}

impl Nic {
    pub(super) fn qp(&self, handle: QpHandle) -> Result<&Qp> {
        let qp = self.qps.get(&qpn_of(handle)).filter(|qp| qp.is_held_by(handle));
        Ok(qp.ok_or(Refusal::NoSuchObject { what: "QP" })?)
    }

    /// Runs `work` on a QP, and then fails the QPs of any CQ that it made overrun.
    #[inline]
    fn drive<R>(
        &mut self,
        io: &mut Io,
        qpn: Qpn,
        work: impl FnOnce(&mut Engine) -> R,
    ) -> Option<R> {
        let qp = self.qps.get_mut(&qpn)?;
        let result = work(&mut Engine { qp, core: &mut self.core, io });
        if !self.core.overrun.is_empty() {
            self.fail_overrun_queues(io);
        }
        Some(result)
    }

    pub(super) fn fail_overrun_queues(&mut self, io: &mut Io) {
        while let Some(cq) = self.core.overrun.pop() {
            for qpn in self.core.cqs[cq].qps.clone() {
                self.fail_for_overrun(io, qpn, cq);
            }
            self.fail_work_queues(io, cq);
        }
        while let Some((qpn, cq)) = self.core.overrun_targets.pop() {
            self.fail_for_overrun(io, qpn, cq);
        }
    }

    fn fail_for_overrun(&mut self, io: &mut Io, qpn: Qpn, cq: CqHandle) {
        if let Some(qp) = self.qps.get_mut(&qpn) {
            let capacity = self.core.cqs[cq].capacity;
            Engine { qp, core: &mut self.core, io }.fail_for_overrun(capacity);
        }
    }

    fn drive_handle<R>(
        &mut self,
        io: &mut Io,
        handle: QpHandle,
        work: impl FnOnce(&mut Engine) -> R,
    ) -> Result<R> {
        let held = |engine: &mut Engine| engine.qp.is_held_by(handle).then(|| work(engine));
        Ok(self
            .drive(io, qpn_of(handle), held)
            .flatten()
            .ok_or(Refusal::NoSuchObject { what: "QP" })?)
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
        !matches!(self.qp.qp_type, QpType::UC | QpType::UD | QpType::RAW_PACKET)
    }

    /// From INIT on, the port number is valid.
    fn port(&mut self) -> &mut Port {
        &mut self.core.ports[usize::from(self.qp.attr.port) - 1]
    }

    fn mtu(&mut self) -> u32 {
        match self.qp.qp_type {
            QpType::UD | QpType::SRD => self.port().max_payload(),
            _ => self.qp.attr.path_mtu.bytes(),
        }
    }

    fn longest_rdma(&self) -> u32 {
        match self.qp.qp_type {
            QpType::SRD => self.core.profile.limits.max_srd_rdma_size,
            _ => self.core.profile.max_msg_sz,
        }
    }

    fn pkey(&mut self) -> u16 {
        let index = self.qp.attr.pkey_index;
        self.port().pkey(index)
    }

    #[inline(always)]
    fn emit(&mut self, to: Peer, psn: Psn, body: Body, data: Data) {
        let (nic, qpn, lane) = (self.core.id, self.qp.qpn, self.qp.lane.id);
        let origin = match body {
            Body::Request(_) => Origin { nic, qpn, lane },
            Body::Response(_) => self.qp.lane.responder.serving,
        };
        let transport = match self.qp.qp_type {
            QpType::XRC_SEND => QpType::XRC_RECV,
            QpType::XRC_RECV => QpType::XRC_SEND,
            QpType::DCI => QpType::DCT,
            QpType::DCT => QpType::DCI,
            same => same,
        };
        let (Peer { route, qpn: dest_qpn, connection }, pkey) = (to, self.pkey());
        let packet = Packet {
            route,
            transport,
            connection,
            pkey,
            dest_qpn,
            psn,
            msn: self.qp.lane.responder.answered_msn,
            is_resent: false,
            body,
            data,
            origin,
        };
        self.core.counters.packets += u64::from(packet.count());
        self.core.counters.payload_bytes += u64::from(packet.data.len());
        self.io.packets.push_back(packet);
    }

    fn note(&mut self, counter: Counter) {
        self.io.incidents.push((self.core.id, counter));
    }

    fn raise(&mut self, kind: EventKind, why: Option<Why>) {
        let cause = why.map(Cause::new);
        // Each copy of a target raises this one for itself.
        if kind != EventKind::QP_LAST_WQE_REACHED {
            self.announce(|| TargetChange::Raised(kind, cause.clone()));
        }
        self.tell_holders(kind, cause);
    }

    fn tell_holders(&mut self, kind: EventKind, cause: Option<Cause>) {
        for &Holder { handle, context, tag, .. } in &self.qp.holders {
            let mut event = AsyncEvent::new(kind, Subject::Qp(tag));
            event.cause = cause.clone();
            self.core.raise(self.io, context, Some(Object::Qp(handle)), event);
        }
    }
}
