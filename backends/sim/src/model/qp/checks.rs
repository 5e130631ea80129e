//! What a QP tells the checker.

use std::time::Duration;

use verbsim_api::{OdpOps, Psn, QpState, QpType, SendFlags, Sge};

use super::local::Usage;
use super::post::{Buffer, Extra, Wqe};
use super::{Engine, Qp};
use crate::model::check::{Ends, FindingKind, Named, Posted, Severity, Terms};
use crate::model::memory::{Scope, Span};
use crate::model::packet::{Body, Operation, Packet, Request};
use crate::model::receive::RecvQueue;
use crate::model::{ContextId, Nic, Time};

/// How many requests back a missing fence is looked for.
const FENCE_HORIZON: usize = 64;

impl Qp {
    pub(in crate::model) fn own_receives(&self) -> (&RecvQueue, Scope) {
        (&self.rq, self.scope())
    }

    pub(in crate::model) fn is_held_in(&self, context: ContextId) -> bool {
        self.holders.iter().any(|holder| holder.context == context)
    }
}

impl Nic {
    /// A packet that left before its QP was connected may be of an earlier connection, so it says
    /// nothing about the present peer's attributes.
    pub fn excuse_if_stale(&self, packet: &mut Packet, now: Time, lateness: Duration) {
        if let Body::Request(request) = &mut packet.body
            && self
                .qps
                .get(&packet.dest_qpn)
                .is_some_and(|qp| qp.lane.responder.connected_at + lateness > now)
        {
            request.terms = None;
        }
    }
}

impl Engine<'_> {
    /// For the request that has just been queued.
    #[inline]
    pub(super) fn check_posted(&mut self) {
        if matches!(self.state(), QpState::SQE | QpState::ERR) {
            return;
        }
        let scope = self.scope();
        let Some(wqe) = self.qp.lane.wqes.back_mut() else { return };
        if let Some(request) = describe(wqe, scope) {
            wqe.watch = self.io.watch_send(self.core, || request);
        }
        let (is_fetch, lane) = (wqe.is_fetch(), &mut self.qp.lane);
        if is_fetch {
            lane.last_fetch = lane.ended + lane.wqes.len() as u64;
        } else if lane.last_fetch > lane.ended {
            self.check_fence();
        }
        self.check_filling();
    }

    #[inline]
    pub(super) fn check_filling(&mut self) {
        // One unsignalled request in a queue of one is no sign of a habit.
        if self.qp.slots.unsignaled_run > 0 && self.qp.attr.caps.max_send_wr > 1 {
            self.check_unsignaled(Severity::Warning, "the next post will fail");
        }
    }

    /// A fence holds back its own request and all later ones, so the search ends at one.
    fn check_fence(&mut self) {
        let wqes = &self.qp.lane.wqes;
        let Some(newest) = wqes.back() else { return };
        let overtaking = wqes.iter().rev().take_while(|wqe| !wqe.flags.contains(SendFlags::FENCE));
        let mut overtaken = overtaking
            .zip(wqes.iter().rev().skip(1))
            .map(|(_, earlier)| earlier)
            .take(FENCE_HORIZON);
        let delivers_to_newest = |earlier: &&Wqe| {
            let shares = |to: &Sge| sges_of(newest).iter().any(|from| overlap(to, from));
            earlier.is_fetch() && sges_of(earlier).iter().any(shares)
        };
        let Some(fetch) = overtaken.find(delivers_to_newest) else { return };
        let qpn = self.qp.qpn;
        self.io.find(
            (Severity::Warning, FindingKind::MissingFence),
            (self.core.id, qpn.0.into()),
            format_args!(
                "{} wr_id {} on QP {qpn} sends bytes that {} wr_id {} has yet to deliver; with no \
                 fence it does not wait for them",
                newest.opcode, newest.wr_id, fetch.opcode, fetch.wr_id
            ),
        );
    }

    /// For a request that finds no room.
    pub(super) fn check_refused(&mut self) {
        self.check_unsignaled(Severity::Error, "a post has failed, and every later one will");
    }

    fn check_unsignaled(&mut self, severity: Severity, outcome: &str) {
        let (qpn, size, slots) = (self.qp.qpn, self.qp.attr.caps.max_send_wr, &self.qp.slots);
        if size > 0
            && slots.occupied == size
            && slots.unsignaled_run >= size.into()
            && self.state() == QpState::RTS
        {
            self.io.find(
                (severity, FindingKind::UnsignalledSendQueue),
                (self.core.id, qpn.0.into()),
                format_args!(
                    "all {size} send slots of QP {qpn} hold unsignalled requests, and only a polled \
                     completion frees one; {outcome}"
                ),
            );
        }
    }

    /// For a packet of the request at the cursor. Gives what it is to carry to the peer's checker.
    #[inline]
    pub(super) fn check_leaving(&mut self, psn: Psn, request: &Request) -> Option<Terms> {
        let wqe = self.qp.lane.wqes.get(self.qp.lane.requester.cursor)?;
        if request.position.last && !wqe.is_fetch() {
            self.io.note_sent(wqe.watch);
        }
        let is_connected = matches!(self.qp.qp_type, QpType::RC | QpType::UC | QpType::XRC_SEND);
        Terms::of(&self.qp.attr, psn, wqe.is_fetch()).filter(|_| is_connected)
    }

    pub(super) fn check_terms(&mut self, packet: &Packet, request: &Request, terms: Terms) {
        let qp = &mut *self.qp;
        let (from, nic) = (packet.origin.qpn, self.core.id);
        let ends = Ends { from, nic, qpn: qp.qpn, qp_type: qp.qp_type, attr: &qp.attr };
        let is_fetch = !matches!(request.operation, Operation::Send | Operation::Write(_));
        let is_new =
            terms.is_first && !std::mem::replace(&mut qp.lane.responder.has_met_peer, true);
        if is_new {
            terms.check_first(self.io, &ends, packet.psn, qp.lane.rq_psn);
        }
        if is_new || is_fetch {
            terms.check_depth(self.io, &ends, is_fetch);
        }
    }

    #[inline]
    pub(super) fn check_memory(&mut self, spans: &[Span], usage: Usage) {
        self.core.check_use(self.io, self.qp.qpn, spans, usage.writes);
        // Only a C program sees memory without a call.
        let is_by_peer = (OdpOps::WRITE | OdpOps::ATOMIC | OdpOps::ATOMIC_WRITE).contains(usage.op);
        if usage.writes && is_by_peer && self.core.sharing.is_some() {
            let from = self.qp.lane.responder.serving;
            self.io.before_peer_is_heard(self.core, (from.nic, from.qpn));
        }
    }

    /// The QP has failed or is reset, so none of its requests uses anything any more.
    pub(super) fn forget_sends(&mut self) {
        for lane in self.qp.all_lanes() {
            let late = lane.withheld.iter().flat_map(|withheld| withheld.sends());
            let watches = lane.wqes.iter().map(|wqe| wqe.watch).chain(late.map(|it| it.watch));
            watches.for_each(|watch| self.io.forget_send(watch));
        }
        self.io.forget_unpolled(&mut self.qp.unpolled_sends);
    }
}

/// The registered memory that a request reads or writes.
#[inline]
fn sges_of(wqe: &Wqe) -> &[Sge] {
    let has_none =
        wqe.is_local() || matches!(wqe.extra, Extra::Flush { .. } | Extra::AtomicWrite(_));
    match &wqe.buffer {
        Buffer::Registered(sges) if !has_none => sges,
        _ => &[],
    }
}

fn overlap(one: &Sge, other: &Sge) -> bool {
    let end = |sge: &Sge| sge.addr.saturating_add(sge.len.into());
    one.lkey == other.lkey && one.addr.max(other.addr) < end(one).min(end(other))
}

/// `None` if it borrows nothing.
#[inline(always)]
fn describe(wqe: &Wqe, scope: Scope) -> Option<Posted> {
    let (&Wqe { wr_id, opcode, .. }, sges) = (wqe, sges_of(wqe));
    let has_bytes = sges.iter().any(|sge| sge.len > 0);
    let named = match (&wqe.extra, &wqe.address) {
        (Extra::Bind(bind), _) => Named::Bind { window: bind.window, region: bind.region },
        (_, Some(address)) => Named::Ah(address.ah),
        _ if has_bytes => Named::Nothing,
        _ => return None,
    };
    let (is_signaled, has_source) =
        (wqe.flags.contains(SendFlags::SIGNALED), has_bytes && !wqe.is_fetch());
    Some(Posted { scope, wr_id, opcode, is_signaled, has_source, sges: sges.into(), named })
}
