//! The receive that an arriving message uses: taking it, reaching its memory, and ending it.

use verbsim_api::{
    Access, Cause, CqFields, GidType, Grh, OdpOps, Recv, SrqHandle, Status, Success, WcFlags,
};

use super::Engine;
use super::complete::Outcome;
use super::local::{Denied, Usage};
use crate::model::Why;
use crate::model::cq::Release;
use crate::model::memory::{Scope, Spans};
use crate::model::packet::{Link, Request, Route};

/// A receive that a message has taken, and the SRQ that it came from.
pub(super) struct Claimed {
    pub request: Recv,
    pub srq: Option<SrqHandle>,
}

#[inline]
fn id_and_room(receive: &Recv) -> (u64, u64) {
    (receive.wr_id, receive.sges.total_len().min(u32::MAX.into()))
}

impl Engine<'_> {
    /// The id and the room of the receive that `claim_receive` would give.
    pub(super) fn next_receive(&self) -> Option<(u64, u64)> {
        let claimed = self.qp.lane.responder.receive.as_ref().map(|claimed| &claimed.request);
        claimed.or(self.qp.recv_queue(self.core).waiting.front()).map(id_and_room)
    }

    /// The id and the room of the receive that the current message uses, taking one if need be.
    #[inline]
    pub(super) fn claim_receive(&mut self) -> Option<(u64, u64)> {
        let responder = &mut self.qp.lane.responder;
        if responder.receive.is_none() {
            let srq = self.qp.srq.or(responder.xrc_srq);
            let request = match srq {
                Some(srq) => self.core.take_shared_receive(self.io, srq),
                None => self.qp.rq.take(self.io),
            };
            responder.receive = Some(Claimed { request: request?, srq });
        }
        responder.receive.as_ref().map(|claimed| id_and_room(&claimed.request))
    }

    /// A message that could not begin may never come again, so it keeps no shared receive.
    pub(super) fn return_unused_receive(&mut self) {
        let responder = &mut self.qp.lane.responder;
        let is_unused =
            |claimed: &mut Claimed| claimed.srq.is_some() && responder.message.is_none();
        if let Some(Claimed { request, srq: Some(srq) }) = responder.receive.take_if(is_unused)
            && let Ok(srq) = self.core.srqs.get_mut(srq)
        {
            srq.queue.waiting.push_front(request);
        }
    }

    /// A range of the claimed receive. A page fault brings in all of it, however short the message.
    #[inline]
    pub(super) fn receive_memory(&mut self, offset: u32, len: u32) -> Result<Spans, Denied> {
        let is_shared = self.qp.lane.responder.receive.as_ref().is_some_and(|r| r.srq.is_some());
        let usage = Usage::writing(if is_shared { OdpOps::SRQ_RECV } else { OdpOps::RECV });
        let spans = self.resolve_receive(offset, len)?;
        if self.would_fault(&spans, usage) {
            self.demand(&self.resolve_receive(offset, u32::MAX)?, usage)?;
        }
        self.demand(&spans, usage).map(|()| spans)
    }

    /// A shared receive's keys belong to the SRQ's domain.
    #[inline]
    pub(super) fn resolve_receive(&self, offset: u32, len: u32) -> Result<Spans, Why> {
        let Some(Claimed { request, srq }) = &self.qp.lane.responder.receive else {
            return Err(Why::NoReceive { qpn: self.qp.qpn });
        };
        let srq = srq.filter(|_| !self.core.profile.quirks.shared_receives_use_qps_domain);
        let domain = srq.map_or(self.qp.domain, |srq| Some(self.core.srqs.find(srq)?.domain));
        let scope = Scope { domain, ..self.scope() };
        self.core.keys.local(scope, &request.sges, (offset, len), Access::LOCAL_WRITE)
    }

    /// Says who sent a message that came by `route`, where no connection does.
    pub(super) fn describe_sender(&self, route: &Route, success: &mut Success) {
        if let Link::Infiniband { slid, .. } = route.link {
            (success.slid, success.sl) = (slid, route.sl);
        } else if self.core.profile.quirks.reports_headers_as_sl {
            success.sl = route.grh.as_ref().map_or(0, header_code);
        }
        if self.qp.recv_cq.is_some_and(|cq| self.core.cqs[cq].fields.contains(CqFields::SGID)) {
            success.sgid = route.grh.map(|grh| grh.sgid).filter(|&gid| !self.knows(gid));
        }
    }

    #[inline]
    pub(super) fn complete_receive(&mut self, request: &Request, mut success: Success) {
        (success.imm, success.invalidated) = (request.imm, request.invalidate);
        success.flags.set(WcFlags::WITH_IMM, request.imm.is_some());
        if request.invalidate.is_some() {
            match self.core.profile.quirks.flags_invalidation {
                true => success.flags |= WcFlags::WITH_INV,
                false => {
                    success.flags |= WcFlags::IP_CSUM_OK;
                    success.invalidated = None;
                }
            }
        }
        if let Some(peer) = self.qp.lane.peer.filter(|_| self.connects_on_demand()) {
            success.src_qp = peer.qpn;
            self.describe_sender(&peer.route.reversed(peer.route.from, 0), &mut success);
        }
        if self.io.unkindness.is_none() || !self.withholds_receive(success, request.solicited) {
            self.push_receive(Ok(success), request.solicited);
        }
    }

    /// Fails the claimed receive, and with it the QP, unless that serves many peers reliably.
    pub(super) fn fail_receive(&mut self, status: Status, why: Why) {
        self.core.check_failed_receive(self.io, &why);
        let (cause, solicited) = (Cause::new(why), self.qp.lane.responder.is_solicited);
        let ended = self.end_receive(Err((status, Some(cause.clone()))), solicited);
        if let Some(wr_id) = ended.filter(|_| !self.connects_on_demand()) {
            self.enter_error(Why::ReceiveFailed { wr_id, cause });
        }
    }

    /// Completes the claimed receive, if there is one, and gives its id.
    pub(super) fn end_receive(&mut self, outcome: Outcome, solicited: bool) -> Option<u64> {
        self.push_receive(outcome, solicited)
    }

    #[inline(always)]
    fn push_receive(&mut self, outcome: Outcome, solicited: bool) -> Option<u64> {
        let Claimed { request: Recv { wr_id, .. }, srq } = self.qp.lane.responder.receive.take()?;
        // An XRC SRQ can be destroyed in the middle of a message, and its receive goes with it.
        let place = match srq.map(|handle| (handle, self.core.srqs.find(handle))) {
            None => self.qp.recv_cq.zip(Some(Release::Receive)),
            Some((_, None)) => None,
            Some((handle, Some(srq))) => match srq.xrc {
                Some(xrc) => Some((xrc.cq, Release::Xrc(handle))),
                None => self.qp.recv_cq.zip(Some(Release::Shared(handle))),
            },
        };
        if let Some((cq, release)) = place {
            self.push(cq, (wr_id, None), outcome, release, solicited);
        }
        Some(wr_id)
    }
}

/// A ConnectX's code for the headers of a RoCE packet.
fn header_code(grh: &Grh) -> u8 {
    let (ipv6, ipv4, udp) = (1, 2, 8);
    match grh.gid_type {
        GidType::ROCE_V2 if grh.sgid.ip().is_ipv4() => udp | ipv4,
        GidType::ROCE_V2 => udp | ipv6,
        _ => 0,
    }
}
