//! The faults that a fabric has been given, and the decision whether one strikes.
//!
//! Each occasion to strike has an id, made of what it is about and of how often that has come up.
//! A draw is a function of the seed and that id. So no link's draws move another's, and a run can
//! be repeated with any subset of its strikes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use verbsim_api::{Errno, Opcode, Psn, Qpn, Status};

use super::recent::Recent;
use super::{Aim, Effect, Fault, calls};
use crate::model::{PortId, Time};
use crate::random::{Stream, digest};

/// A place, as the devices that it covers so far.
#[derive(Default)]
pub(crate) struct Zone {
    pub nics: BTreeSet<u32>,
    pub port: Option<u8>,
}

/// One fault in a fabric.
pub(crate) struct Active {
    pub fault: Fault,
    /// Its place in the order of injection.
    pub serial: u64,
    /// For `from`, `to` and `on`; `None` is everywhere.
    pub zones: [Option<Zone>; 3],
    /// Whether it has come as far as a draw.
    pub was_met: bool,
    pub is_healed: bool,
    /// For a fault that strikes once and then holds: whether it has.
    holds: Option<bool>,
    call: Option<&'static str>,
    begins: Time,
    ends: Option<Time>,
    occasions: u64,
    strikes: u64,
}

/// A strike whose places are yet to be put into words.
pub(crate) struct Blow {
    pub id: u64,
    pub at: Time,
    pub what: String,
    pub from: Option<PortId>,
    pub to: Option<PortId>,
}

/// What an aim can be narrowed to, as far as it is known of a packet, a call or a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject {
    pub qpn: Option<Qpn>,
    pub wr_id: Option<u64>,
    pub opcode: Option<Opcode>,
}

/// Whether a content has come up before.
#[derive(Clone, Copy)]
pub(crate) enum Turn {
    First {
        generation: u32,
    },
    /// It may have, as a first.
    Repeat,
    /// Each time is counted.
    Unknown,
}

#[derive(Default)]
pub(crate) struct Faults {
    pub list: Vec<Active>,
    /// The places in the list of those that had not ended when they were last looked at.
    pub open: Vec<usize>,
    /// Whether one has ever named a request.
    pub name_requests: bool,
    /// Which kinds there are, so that each path pays one branch for the others.
    pub hit_links: bool,
    pub hit_calls: bool,
    pub hit_requests: bool,
    /// The fabric takes these away.
    pub blows: Vec<Blow>,
    seed: u64,
    /// The strikes to repeat, in place of any draw.
    only: Option<Arc<BTreeSet<u64>>>,
    /// How often each content has come up. One that was forgotten starts from another number, or
    /// it would meet the same fate for ever.
    seen: Recent<u64, u64>,
    /// For each stream, the first PSN that has not come up, and the same other number.
    streams: Recent<u64, (Psn, u32)>,
}

impl Zone {
    /// Port 0 stands for a whole device.
    fn has(&self, at: PortId) -> bool {
        self.nics.contains(&at.nic) && (at.port == 0 || self.port.is_none_or(|it| it == at.port))
    }
}

impl Active {
    pub fn is_in_force(&self, now: Time) -> bool {
        self.begins <= now && !self.has_ended(now)
    }

    pub fn has_ended(&self, now: Time) -> bool {
        self.is_healed || self.ends.is_some_and(|end| end <= now)
    }

    pub fn covers_link(&self, from: PortId, to: PortId) -> bool {
        let [sources, targets, either] = &self.zones;
        let has = |zone: &Option<Zone>, port| zone.as_ref().is_none_or(|zone| zone.has(port));
        has(sources, from) && has(targets, to) && (has(either, from) || has(either, to))
    }

    pub fn is_aimed_at(&self, subject: Subject) -> bool {
        let aim = &self.fault.aim;
        (aim.qpn.is_none() || aim.qpn == subject.qpn)
            && (aim.wr_id.is_none() || aim.wr_id == subject.wr_id)
            && (aim.opcode.is_none() || aim.opcode == subject.opcode)
    }
}

impl Faults {
    pub fn new(seed: u64, only: Option<Arc<BTreeSet<u64>>>) -> Self {
        Self { seed, only, ..Self::default() }
    }

    pub fn add(&mut self, fault: Fault, injected: Time, zones: [Option<Zone>; 3]) {
        let begins = injected + fault.after;
        self.open.push(self.list.len());
        self.name_requests |= fault.aim.names_request();
        self.list.push(Active {
            serial: self.list.len() as u64,
            zones,
            was_met: false,
            is_healed: false,
            holds: None,
            call: match &fault.effect {
                Effect::FailCall(name, _) => calls::named(name),
                _ => None,
            },
            begins,
            ends: fault.lasting.map(|lasting| begins + lasting),
            occasions: 0,
            strikes: 0,
            fault,
        });
        self.note_kinds();
    }

    /// Ends the faults that equal `which`, or all, and says how many that were.
    pub fn heal(&mut self, which: Option<&Fault>) -> usize {
        let open = self.list.iter_mut().filter(|active| !active.is_healed);
        let chosen = open.filter(|active| which.is_none_or(|fault| *fault == active.fault));
        let count = chosen.map(|active| active.is_healed = true).count();
        self.note_kinds();
        count
    }

    fn note_kinds(&mut self) {
        self.open.retain(|&index| !self.list[index].is_healed);
        let effects = || self.open.iter().map(|&index| &self.list[index].fault.effect);
        // What a healed fault has held up must still not be passed.
        self.hit_links |= effects().any(Effect::is_on_links);
        self.hit_calls = effects().any(|effect| matches!(effect, Effect::FailCall(..)));
        self.hit_requests = effects().any(|effect| matches!(effect, Effect::FailRequest(_)));
    }

    /// Stops looking at those that have ended, and says whether any on a link is left.
    pub fn close_ended(&mut self, now: Time) -> bool {
        self.open.retain(|&index| !self.list[index].has_ended(now));
        self.open.iter().any(|&index| self.list[index].fault.effect.is_on_links())
    }

    /// Says what is known of how often a packet has come up, without remembering each. Its `stream`
    /// is a run of packets whose PSNs rise.
    pub fn turn_of(&mut self, stream: u64, psn: Psn) -> Turn {
        const NEAR: u32 = 1 << 16;
        let (next, generation) = self.streams.entry(stream, |generation| (psn, generation));
        if psn.since(*next) >= NEAR {
            return Turn::Repeat;
        }
        *next = psn.plus(1);
        Turn::First { generation: *generation }
    }

    /// Names one more occasion for the fault at `index`, which is about `content`.
    pub fn occasion(&mut self, index: usize, content: u64) -> u64 {
        self.occasion_in(Turn::Unknown, index, content)
    }

    #[inline]
    pub fn occasion_in(&mut self, turn: Turn, index: usize, content: u64) -> u64 {
        let content = digest([self.list[index].serial, content]);
        let start = |generation: u32| u64::from(generation) << 32;
        let count = match turn {
            Turn::First { generation } => start(generation) + 1,
            Turn::Repeat | Turn::Unknown => {
                let earlier = u64::from(matches!(turn, Turn::Repeat));
                let count = self.seen.entry(content, |generation| start(generation) + earlier);
                *count += 1;
                *count
            }
        };
        digest([content, count])
    }

    /// Whether the fault at `index` strikes on the occasion `id`.
    pub fn strikes(&mut self, index: usize, id: u64) -> bool {
        let active = &mut self.list[index];
        let Fault { chance, nth, times, .. } = active.fault;
        active.occasions += 1;
        let is_due = nth.is_none_or(|nth| nth == active.occasions)
            && times.is_none_or(|times| active.strikes < times);
        active.was_met |= is_due;
        let strikes = match &self.only {
            Some(only) => only.contains(&id),
            None => is_due && chance.is_none_or(|it| Stream::of_occasion(self.seed, id).chance(it)),
        };
        active.strikes += u64::from(strikes);
        strikes
    }

    /// A number in `0..bound` that belongs to the strike `id`.
    pub fn amount(&self, id: u64, bound: u64) -> u64 {
        Stream::of_occasion(self.seed, !id).below(bound)
    }

    /// Whether a fault holds that is one strike however many packets it meets.
    pub fn holds(&mut self, index: usize, now: Time) -> bool {
        if let Some(holds) = self.list[index].holds {
            return holds;
        }
        let id = self.occasion(index, 0);
        let holds = self.strikes(index, id);
        self.list[index].holds = Some(holds);
        if holds {
            let what = format!("`{}` met its first packet", self.list[index].fault);
            self.blows.push(Blow { id, at: now, what, from: None, to: None });
        }
        holds
    }

    /// The first fault at `at` that `outcome` takes and that strikes, with the strike's id.
    fn strike_at<T>(
        &mut self,
        (now, at): (Time, PortId),
        subject: Subject,
        outcome: impl Fn(&Active) -> Option<T>,
    ) -> Option<(u64, T)> {
        let qpn = subject.qpn.unwrap_or_default().0.into();
        (0..self.open.len()).find_map(|place| {
            let index = self.open[place];
            let active = &self.list[index];
            let is_open = active.is_in_force(now)
                && active.covers_link(at, at)
                && active.is_aimed_at(subject);
            let outcome = outcome(active).filter(|_| is_open)?;
            let id = self.occasion(index, digest([at.nic.into(), qpn]));
            self.strikes(index, id).then_some((id, outcome))
        })
    }

    /// The errno with which a call on a device must fail, if it must.
    pub fn fail_call(&mut self, now: Time, nic: u32, call: &str, on: Subject) -> Option<Errno> {
        let at = PortId { nic, port: 0 };
        let (id, errno) = self.strike_at((now, at), on, |active| {
            let Fault { effect: Effect::FailCall(_, errno), aim, .. } = &active.fault else {
                return None;
            };
            // One that names no request counts a list as one occasion.
            let names_request = aim.wr_id.is_some() || aim.opcode.is_some();
            (active.call == Some(call) && names_request == on.wr_id.is_some()).then_some(*errno)
        })?;
        let wr_id = on.wr_id.map(|wr_id| format!(" of wr_id {wr_id}")).unwrap_or_default();
        let qp = on.qpn.map(|qpn| format!(", QP {qpn}")).unwrap_or_default();
        let what = format!("failed {call}{wr_id} with {errno}{qp}");
        self.blows.push(Blow { id, at: now, what, from: Some(at), to: None });
        Some(errno)
    }

    /// How much longer a page fault on a device takes.
    pub fn slow_paging(&mut self, now: Time, nic: u32) -> Duration {
        let at = PortId { nic, port: 0 };
        let struck = self.strike_at((now, at), Subject::default(), |it| match it.fault.effect {
            Effect::SlowPaging(by) => Some(by),
            _ => None,
        });
        let Some((id, by)) = struck else { return Duration::ZERO };
        let what = format!("slowed a page fault by {by:?}");
        self.blows.push(Blow { id, at: now, what, from: Some(at), to: None });
        by
    }

    /// The status with which a request must end, if it must. A receive has no opcode.
    pub fn fail_request(
        &mut self,
        (now, at): (Time, PortId),
        (qpn, wr_id, opcode): (Qpn, u64, Option<Opcode>),
    ) -> Option<Status> {
        let subject = Subject { qpn: Some(qpn), wr_id: Some(wr_id), opcode };
        let (id, status) = self.strike_at((now, at), subject, |it| match it.fault.effect {
            Effect::FailRequest(status) if it.fault.aim.receives == opcode.is_none() => {
                Some(status)
            }
            _ => None,
        })?;
        let request = opcode.map_or("receive".to_owned(), |opcode| opcode.to_string());
        let what = format!("failed {request} wr_id {wr_id} with {status}, QP {qpn}");
        self.blows.push(Blow { id, at: now, what, from: Some(at), to: None });
        Some(status)
    }
}

impl Aim {
    pub(crate) fn names_request(&self) -> bool {
        self.wr_id.is_some() || self.opcode.is_some() || self.packet.is_some()
    }
}

impl Effect {
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::PortDown | Self::Crash | Self::RemoveDevice)
    }

    pub(crate) fn is_on_links(&self) -> bool {
        matches!(
            self,
            Self::Drop
                | Self::Duplicate
                | Self::Reorder
                | Self::Delay(_)
                | Self::Corrupt
                | Self::Latency(_)
                | Self::Bandwidth(_)
                | Self::Partition
        )
    }
}
