//! What a fault keeps on the wire.
//!
//! Between processes it waits at its receiver, so that it arrives even if its sender has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use verbsim_api::Qpn;

use super::fate::{Flow, Lateness};
use crate::fabric::world::World;
use crate::fault::recent::Recent;
use crate::model::cm::Message;
use crate::model::ethernet::Frame;
use crate::model::{Alarm, Effect, Origin, Packet, PortId, Time, Timer, Why, Work};

/// The most memory that late packets take. Past it, more are dropped.
const MOST_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(in crate::fabric) enum Cargo {
    /// It owns its payload.
    Packet(Packet),
    /// One port's copy.
    Multicast(Packet, PortId),
    Frame(Frame, PortId),
    Message(Message),
    /// That of a QP that waits for a slow link.
    Alarm(Alarm),
    /// These follow the packets that they must not pass; see `remote/hold.rs`.
    Probe(Qpn, Alarm),
    Echo(Alarm),
}

/// A QP's requests, or its read responses.
pub(super) type Sender = (u32, Qpn, Timer);

#[derive(Default)]
pub(in crate::fabric) struct Late {
    /// By time of arrival, and then in order. Each is there with how late it is.
    queue: BTreeMap<(Time, u64), (Cargo, Duration)>,
    count: u64,
    bytes: usize,
    /// When the latest of a flow arrives, for flows that have been held up.
    clear_at: Recent<Flow, Time>,
    /// For each limit on bandwidth and each link: when it can take the next packet.
    pub(super) free_at: FxHashMap<(usize, PortId, PortId), Time>,
    /// When a sender's latest packet has left, and how long it had to wait for that.
    busy: Recent<Sender, (Time, Duration)>,
    /// Whose alarm has rung last.
    pub(super) ringing: Option<Sender>,
    /// The requests that replies answer.
    pub(super) works: Recent<u64, Work>,
}

impl Cargo {
    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Packet(packet) | Self::Multicast(packet, _) => packet.data.len() as usize,
                Self::Frame(frame, _) => frame.bytes.len(),
                _ => 0,
            }
    }
}

impl Late {
    #[inline]
    pub fn next_arrival(&self) -> Option<Time> {
        self.queue.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn hold(&mut self, until: Time, cargo: Cargo, lateness: Duration) {
        self.count += 1;
        self.bytes += cargo.size();
        self.queue.insert((until, self.count), (cargo, lateness));
    }

    /// When the last of a requester's requests, or of the replies to it, arrives that is less than
    /// `timeout` late.
    pub fn last_in_time(&self, (of, replies): (Origin, bool), timeout: Duration) -> Option<Time> {
        let is_in_time = |(cargo, lateness): &(Cargo, Duration)| {
            matches!(cargo, Cargo::Packet(it) if (it.origin, it.is_response()) == (of, replies))
                && *lateness < timeout
        };
        self.queue.iter().rev().find(|(_, held)| is_in_time(held)).map(|(&(at, _), _)| at)
    }
}

impl World {
    /// Whether something may go its usual way.
    pub(super) fn is_on_time(&self, flow: Flow, lateness: Lateness) -> bool {
        let Lateness { in_order, alone, copy } = lateness;
        (in_order.is_zero() && alone.is_zero() && copy.is_none())
            && self.links.late.clear_at.get(&flow).is_none_or(|at| *at < self.io.now)
    }

    /// Keeps something on the wire for `usual`, and for as long as it is late.
    pub(super) fn keep_on_wire(
        &mut self,
        (flow, lateness): (Flow, Lateness),
        usual: Duration,
        cargo: Cargo,
    ) -> Result<(), Why> {
        let (late, now) = (&mut self.links.late, self.io.now);
        if late.bytes > MOST_BYTES {
            return Err(Why::WireFull);
        }
        let clear_at = late.clear_at.entry(flow, |_| now);
        *clear_at = (now + lateness.in_order).max(*clear_at);
        let at = *clear_at + lateness.alone + usual;
        let total = lateness.in_order.saturating_add(lateness.alone);
        let copy = lateness.copy.map(|after| (after, cargo.clone()));
        late.hold(at, cargo, total);
        if let Some((after, copy)) = copy {
            late.hold(at + after, copy, total.saturating_add(after));
        }
        Ok(())
    }

    /// Hands over the first of what is late.
    pub fn land_late(&mut self) {
        let Some((_, (cargo, lateness))) = self.links.late.queue.pop_first() else { return };
        self.links.late.bytes -= cargo.size();
        match cargo {
            Cargo::Packet(mut packet) => {
                let to = self.network.destination(&packet).ok();
                if let Some(nic) = to.and_then(|to| self.nics.get(to.nic as usize)) {
                    nic.excuse_if_stale(&mut packet, self.io.now, lateness);
                }
                self.deliver(packet);
            }
            Cargo::Multicast(packet, to) => self.deliver_multicast_at(&packet, to),
            Cargo::Frame(frame, to) => self.land_frame(&frame, to),
            Cargo::Message(message) => self.land_message(&message),
            Cargo::Alarm(alarm) => self.alarms.push(alarm),
            Cargo::Probe(qpn, alarm) => self.take_probe(qpn, alarm),
            Cargo::Echo(alarm) => self.take_echo(alarm),
        }
        self.settle();
        self.flush_uplink();
    }

    pub(super) fn note_backlog(&mut self, sender: Sender, backlog: Duration) {
        let busy = &mut self.links.late.busy;
        if !backlog.is_zero() || busy.get(&sender).is_some() {
            busy.insert(sender, (self.io.now + backlog, backlog));
        }
    }

    /// Keeps an alarm from ringing while its QP's packets queue for a slow link. Links are lossless,
    /// so they slow their senders, and a timeout runs from when a packet has left.
    #[inline]
    pub fn waits_for_link(&mut self, alarm: Alarm) -> bool {
        self.io.faults.hit_links && self.postpone(alarm)
    }

    fn postpone(&mut self, alarm: Alarm) -> bool {
        let (late, has_faults) = (&mut self.links.late, self.io.faults.close_ended(self.io.now));
        // Nothing may pass what is still held up, and another process may hold up more.
        self.io.faults.hit_links = has_faults || !late.queue.is_empty() || self.remote.is_some();
        late.ringing = Some((alarm.nic, alarm.qpn, alarm.timer));
        let timer = if alarm.timer == Timer::Retry { Timer::Doorbell } else { alarm.timer };
        let Some(&(left_at, backlog)) = late.busy.get(&(alarm.nic, alarm.qpn, timer)) else {
            return false;
        };
        let until = match self.nics[alarm.nic as usize].effect_of(alarm) {
            Effect::Local => return false,
            Effect::GivesUp(..) => alarm.at + backlog,
            _ => left_at,
        };
        if until > self.io.now {
            late.hold(until, Cargo::Alarm(alarm), Duration::ZERO);
        }
        until > self.io.now
    }
}
