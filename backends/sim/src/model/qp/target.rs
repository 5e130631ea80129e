//! XRC targets of a device that several processes share.
//!
//! Only an SRQ's own process can reach its memory. So each process that holds a target, or gets a
//! request for it, has a copy of the QP, and the copies follow each other's changes. The initiator
//! hands the one thing that traffic changes, the expected PSN, from copy to copy: it lets all
//! requests to one process end before it turns to another, and tells that one where it goes on.

use serde::{Deserialize, Serialize};
use verbsim_api::{Cause, EventKind, Psn, QpAttr, QpCaps, QpState, QpType, Qpn, Srqn};

use super::{Engine, Qp};
use crate::model::packet::Request;
use crate::model::sharing::{Announcement, Block};
use crate::model::xrc::DomainName;
use crate::model::{Io, Neighbours, Nic, Why};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum TargetChange {
    Created(DomainName),
    /// A process has one more handle on it.
    Opened,
    /// A process has one fewer.
    Released,
    Modified(Box<QpAttr>),
    Failed(Box<Why>),
    Raised(EventKind, Option<Cause>),
    /// No process has a handle left.
    Gone,
}

/// A run of requests to one process, other than the connection's first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    serial: u64,
    first_psn: Psn,
}

impl Nic {
    pub fn has_qp(&self, qpn: Qpn) -> bool {
        self.qps.contains_key(&qpn)
    }

    pub(in crate::model) fn follow_target(
        &mut self,
        io: &mut Io,
        qpn: Qpn,
        change: &TargetChange,
        neighbours: &dyn Neighbours,
    ) {
        if let &TargetChange::Created(domain) = change {
            let (qp_type, xrc_domain) = (QpType::XRC_RECV, Some(domain));
            let attr = self.core.initial_attr(qp_type, QpCaps::default());
            let copy = Qp { qpn, qp_type, xrc_domain, is_shared: true, attr, ..Qp::default() };
            self.qps.entry(qpn).or_insert_with(|| Box::new(copy));
        }
        let is_unused =
            self.drive(io, qpn, |engine| engine.qp.is_shared && engine.follow(change, neighbours));
        if is_unused == Some(true) {
            self.qps.remove(&qpn);
        }
    }
}

impl Engine<'_> {
    pub(super) fn announce(&mut self, change: impl FnOnce() -> TargetChange) {
        if self.qp.is_shared {
            self.core.announce(|| Announcement::Target(self.qp.qpn, change()));
        }
    }

    /// Says whether the copy is to go.
    fn follow(&mut self, change: &TargetChange, neighbours: &dyn Neighbours) -> bool {
        match change {
            // If two processes have modified it at once, one of them loses.
            TargetChange::Modified(change) => {
                _ = self.modify(change, change.transition_from(self.state()), neighbours);
            }
            TargetChange::Failed(why) if self.state() != QpState::RESET => {
                self.enter_error(Why::clone(why));
            }
            TargetChange::Raised(kind, cause) => {
                self.qp.lane.responder.is_established |= *kind == EventKind::COMM_EST;
                self.tell_holders(*kind, cause.clone());
            }
            TargetChange::Gone => {
                self.wipe();
                self.qp.is_shared = false;
                return self.qp.holders.is_empty();
            }
            _ => {}
        }
        false
    }

    /// Whether an initiator may start a request for `srqn` now.
    #[inline]
    pub(super) fn take_turn(&mut self, srqn: Srqn) -> bool {
        if self.qp.qp_type != QpType::XRC_SEND || self.core.sharing.is_none() {
            return true;
        }
        let (lane, block) = (&mut self.qp.lane, Block::of(srqn.0));
        let turn = match lane.requester.turn.as_deref() {
            None => None,
            Some(&(current, _)) if current == block => return true,
            Some(_) if lane.requester.started > 0 => return false,
            Some(_) => {
                self.core.last_serial += 1;
                Some(Turn { serial: self.core.last_serial, first_psn: lane.sq_psn })
            }
        };
        lane.requester.turn = Some(Box::new((block, turn)));
        true
    }

    /// Goes on from where another copy of the target has stopped.
    pub(super) fn resume(&mut self, psn: Psn, request: &Request) {
        let lane = &mut self.qp.lane;
        if self.core.own_number_from(request.srqn.0) != request.srqn.0 {
            // No process has the SRQ. One that had it has taken the expected PSN with it.
            lane.rq_psn = psn;
        } else if let Some(turn) = request.turn.filter(|turn| turn.serial > lane.responder.turn) {
            lane.rq_psn = turn.first_psn;
            lane.responder.begin_turn(turn.serial);
        }
    }
}
