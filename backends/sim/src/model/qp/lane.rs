//! Lanes: the sequences of requests that a QP has, each with its own PSNs, retries and timers.
//!
//! Most QPs have one. A DC initiator has one for each stream, and SRD one for each request under
//! way, which is why it keeps no order. A DC target and SRD have one more for each lane of a peer
//! that has reached them. The engine works on the current lane, and the others are parked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use verbsim_api::{Cause, Psn, Qpn};

use super::late::Withheld;
use super::post::Wqe;
use super::sequence::Responder;
use super::timers::Timers;
use super::transmit::Requester;
use super::{Engine, Qp};
use crate::model::packet::{Connection, PortId, Route};

/// Lanes that serve a peer are numbered from here on.
const FIRST_SERVING: u32 = 1 << 31;

/// Where a lane's packets go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    pub route: Route,
    pub qpn: Qpn,
    pub connection: Option<Connection>,
}

#[derive(Default)]
pub(super) struct Lane {
    pub id: u32,
    pub peer: Option<Peer>,
    /// The send requests that have not ended, oldest first.
    pub wqes: VecDeque<Wqe>,
    pub ended: u64,
    /// For the checker: what `ended` will be once the latest read or atomic has ended.
    pub last_fetch: u64,
    /// Those that have ended since the last completion. The next one frees their slots.
    pub ended_silently: u64,
    /// The next new PSN.
    pub sq_psn: Psn,
    /// The expected one.
    pub rq_psn: Psn,
    pub requester: Requester,
    pub responder: Responder,
    pub timers: Timers,
    pub withheld: Option<Box<Withheld>>,
    /// What the flushed requests of a DC stream in error point to.
    pub failure: Option<Cause>,
}

/// What a QP has once it uses more than one lane.
#[derive(Default)]
pub(super) struct Lanes {
    parked: BTreeMap<u32, Lane>,
    serving: BTreeMap<(PortId, Qpn, u32), u32>,
    /// SRD: the lanes that have been used, and those of them that are free again.
    pub used: u32,
    pub free: Vec<u32>,
    /// DC: the streams that run, those that wait for one of them to pause, and how many have failed.
    pub running: BTreeSet<u32>,
    pub waiting: VecDeque<u32>,
    pub errored: u32,
    /// The lane whose receive may be ending late. The next message, on any lane, ends it.
    pub late_receiver: Option<u32>,
}

impl Lane {
    /// Whether it is one of the QP's own, and not one that serves a peer.
    pub fn is_sending(&self) -> bool {
        self.id < FIRST_SERVING
    }
}

impl Qp {
    pub(super) fn lanes(&mut self) -> &mut Lanes {
        self.other_lanes.get_or_insert_default()
    }

    pub(super) fn all_lanes(&self) -> impl Iterator<Item = &Lane> {
        let parked = self.other_lanes.iter().flat_map(|lanes| lanes.parked.values());
        std::iter::once(&self.lane).chain(parked)
    }

    pub(super) fn all_lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        let parked = self.other_lanes.iter_mut().flat_map(|lanes| lanes.parked.values_mut());
        std::iter::once(&mut self.lane).chain(parked)
    }

    pub(super) fn find_lane(&self, id: u32) -> Option<&Lane> {
        if self.lane.id == id {
            Some(&self.lane)
        } else {
            self.other_lanes.as_ref()?.parked.get(&id)
        }
    }

    /// Makes a lane the current one, creating it if need be.
    pub(super) fn switch_to(&mut self, id: u32) {
        if self.lane.id != id {
            let lane = self.lanes().parked.remove(&id).unwrap_or(Lane { id, ..Lane::default() });
            let left = std::mem::replace(&mut self.lane, lane);
            self.lanes().parked.insert(left.id, left);
        }
    }

    /// The lane that serves a peer's.
    pub(super) fn serving_lane(&mut self, from: PortId, connection: Connection) -> u32 {
        let serving = &mut self.lanes().serving;
        let fresh = FIRST_SERVING + serving.len() as u32;
        *serving.entry((from, connection.initiator, connection.lane)).or_insert(fresh)
    }

    /// Whether any request has started and not ended.
    pub(super) fn has_started(&self) -> bool {
        self.all_lanes().any(|lane| lane.requester.started > 0)
    }
}

impl Engine<'_> {
    /// Runs `work` on one lane, and comes back to the current one.
    pub(super) fn on_lane(&mut self, id: u32, work: impl FnOnce(&mut Self)) {
        let current = self.qp.lane.id;
        self.qp.switch_to(id);
        work(self);
        self.qp.switch_to(current);
    }

    /// Runs `work` on each lane, in the order of their numbers.
    pub(super) fn on_every_lane(&mut self, mut work: impl FnMut(&mut Self)) {
        if self.qp.other_lanes.is_none() {
            return work(self);
        }
        for id in self.qp.all_lanes().map(|lane| lane.id).collect::<BTreeSet<_>>() {
            self.on_lane(id, &mut work);
        }
    }
}
