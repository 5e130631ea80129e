//! Timers that must wait for another process.
//!
//! A NIC answers at once, and a process may be descheduled, or stopped in a debugger. So a QP sends
//! only while its peer's ring has room, and an ACK timeout counts only once the peer has echoed a
//! probe. The echo follows every answer to what was sent before, so what is still missing is lost.
//! A packet that a fault holds up for less than the timeout is not lost, so neither passes one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use verbsim_api::Qpn;

use super::message::Message;
use super::{MemberId, Pressure, Remote};
use crate::fabric::faults::Cargo;
use crate::fabric::world::World;
use crate::model::{Alarm, Block, Effect, Origin, Time};

/// How often waiting senders look again. One may have failed meanwhile, or its peer got stuck.
const PATROL: Duration = Duration::from_millis(100);
/// How many senders get their turn when a ring has room again.
const SENDERS_AT_ONCE: usize = 4;

#[derive(Default)]
pub(super) struct Held {
    /// Senders, by the process whose ring is full.
    senders: BTreeMap<MemberId, VecDeque<Alarm>>,
    patrol_at: Option<Time>,
    /// Timeouts, with the process that has been probed.
    timeouts: BTreeMap<Alarm, MemberId>,
    /// The probes of others, for QPs that still have responses to send.
    probes: Vec<(Qpn, Alarm)>,
}

impl Remote {
    pub(in crate::fabric) fn next_patrol(&self) -> Option<Time> {
        self.held.patrol_at
    }

    /// The process that has `block`, if its pressure is one to wait for.
    fn in_the_way(&mut self, block: Block, waits_for: &[Pressure]) -> Option<MemberId> {
        self.reach(block).filter(|&member| waits_for.contains(&self.uplink.pressure(member)))
    }

    /// Whether a sender that waits could go on.
    pub(super) fn has_room_again(&mut self) -> bool {
        self.held.senders.keys().any(|&member| self.uplink.pressure(member) == Pressure::Clear)
    }
}

fn requester_of(Alarm { nic, qpn, lane, .. }: Alarm) -> Origin {
    Origin { nic, qpn, lane }
}

impl World {
    /// Keeps an alarm that is due from ringing, if it must wait.
    pub(in crate::fabric) fn holds_back(&mut self, alarm: Alarm) -> bool {
        let Some(remote) = &mut self.remote else { return false };
        let full = match self.nics[alarm.nic as usize].effect_of(alarm) {
            Effect::Local => None,
            Effect::Sends(block) => remote.in_the_way(block, &[Pressure::Full, Pressure::Stuck]),
            Effect::SendsDatagrams(block) => remote.in_the_way(block, &[Pressure::Full]),
            Effect::Floods => {
                let mut blocks = remote.flooded().into_iter();
                blocks.find_map(|block| remote.in_the_way(block, &[Pressure::Full]))
            }
            Effect::GivesUp(qpn, block) => {
                let Some(member) = remote.reach(block) else { return false };
                remote.held.timeouts.insert(alarm, member);
                let timeout = self.nics[alarm.nic as usize].ack_timeout_of(alarm);
                remote.tell(member, &Message::Probe(qpn, alarm, timeout));
                return true;
            }
        };
        let Some(member) = full else { return false };
        remote.held.senders.entry(member).or_default().push_back(alarm);
        remote.held.patrol_at.get_or_insert(self.io.now + PATROL);
        true
    }

    /// Has senders look again: a few of those that have room, or on a patrol all.
    #[inline]
    pub(in crate::fabric) fn release_senders(&mut self) {
        if self.remote.as_ref().is_some_and(|remote| remote.held.patrol_at.is_some()) {
            self.release_waiting_senders();
        }
    }

    #[inline(never)]
    fn release_waiting_senders(&mut self) {
        let Some(Remote { held, uplink, .. }) = self.remote.as_deref_mut() else { return };
        let is_patrol = held.patrol_at.take_if(|at| *at <= self.io.now).is_some();
        held.senders.retain(|&member, alarms| {
            let count = match uplink.pressure(member) {
                _ if is_patrol => alarms.len(),
                Pressure::Clear => alarms.len().min(SENDERS_AT_ONCE),
                _ => 0,
            };
            self.alarms.extend(alarms.drain(..count));
            !alarms.is_empty()
        });
    }

    pub(super) fn meet_probe(&mut self, qpn: Qpn, alarm: Alarm, timeout: Duration) {
        match self.links.late.last_in_time((requester_of(alarm), false), timeout) {
            Some(at) => self.links.late.hold(at, Cargo::Probe(qpn, alarm), Duration::ZERO),
            None => self.take_probe(qpn, alarm),
        }
    }

    pub(super) fn meet_echo(&mut self, alarm: Alarm) {
        let timeout = self.nics[alarm.nic as usize].ack_timeout_of(alarm);
        match self.links.late.last_in_time((requester_of(alarm), true), timeout) {
            Some(at) => self.links.late.hold(at, Cargo::Echo(alarm), Duration::ZERO),
            None => self.take_echo(alarm),
        }
    }

    pub(in crate::fabric) fn take_probe(&mut self, qpn: Qpn, alarm: Alarm) {
        if let Some(remote) = &mut self.remote {
            remote.held.probes.push((qpn, alarm));
        }
    }

    #[inline]
    pub(super) fn echo_probes(&mut self) {
        if self.remote.as_ref().is_some_and(|remote| !remote.held.probes.is_empty()) {
            self.echo_answered_probes();
        }
    }

    #[cold]
    fn echo_answered_probes(&mut self) {
        let Some(remote) = &mut self.remote else { return };
        for (qpn, alarm) in std::mem::take(&mut remote.held.probes) {
            let asker = requester_of(alarm);
            if self.nics.iter().any(|nic| nic.owes_responses(qpn, asker)) {
                remote.held.probes.push((qpn, alarm));
            } else if let Some(member) = remote.reach(Block::of(asker.qpn.0)) {
                remote.tell(member, &Message::Echo(alarm));
            }
        }
    }

    pub(in crate::fabric) fn take_echo(&mut self, alarm: Alarm) {
        if self.remote.as_mut().is_some_and(|remote| remote.held.timeouts.remove(&alarm).is_some())
        {
            self.nics[alarm.nic as usize].handle_timer(&mut self.io, alarm);
        }
    }

    /// Nothing waits for a process that has ended.
    pub(super) fn stop_waiting_for(&mut self, gone: MemberId) {
        let Some(Remote { held, reached, routes, .. }) = self.remote.as_deref_mut() else { return };
        *reached = None;
        routes.forget(gone);
        let timeouts = held.timeouts.extract_if(.., |_, member| *member == gone);
        self.alarms.extend(timeouts.map(|(alarm, _)| alarm));
        self.alarms.extend(held.senders.remove(&gone).into_iter().flatten());
    }
}
