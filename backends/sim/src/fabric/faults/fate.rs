//! What the faults of a link do to one packet, frame or message.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use verbsim_api::Qpn;

use crate::fabric::world::World;
use crate::fault::Effect;
use crate::fault::active::{Active, Blow, Subject, Turn};
use crate::model::{Nic, PortId, Why};
use crate::random::digest;

/// A packet that is reordered waits from once to thrice this long. Between processes, less would
/// be skipped.
const REORDERING: Duration = Duration::from_micros(12);
/// A copy follows its packet within this time.
const COPY_SPREAD: Duration = Duration::from_micros(20);

/// Something on its way over a link, as far as faults look at it.
pub(super) struct Crossing<'a> {
    pub from: PortId,
    pub to: PortId,
    pub subject: Subject,
    /// Its place in its message, from 1.
    pub number: Option<u32>,
    pub is_reply: bool,
    /// For a message of rdma_cm, its name.
    pub cm: Option<&'static str>,
    /// What tells it from others on the link. Ids that programs choose may be addresses, so they
    /// are no part of it.
    pub content: u64,
    pub turn: Turn,
    pub len: &'a dyn Fn() -> u32,
    pub words: &'a dyn Fn(&[Nic]) -> String,
}

/// What keeps its order on a link: one QP's packets, or the messages of rdma_cm.
pub(super) type Flow = (PortId, PortId, Option<Qpn>);

/// How much longer than usual something takes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::fabric) struct Lateness {
    /// The part that holds up the rest of its flow too.
    pub in_order: Duration,
    /// The part in which others pass it.
    pub alone: Duration,
    /// If it arrives twice, how much later the copy does.
    pub copy: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) enum Loss {
    Dropped,
    Corrupted,
    Partitioned,
}

#[derive(Default)]
pub(super) struct Fate {
    pub loss: Option<Loss>,
    pub lateness: Lateness,
    /// How long it is until it has left, over a link that is slower than its sender.
    pub backlog: Duration,
}

impl From<Loss> for Why {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Dropped => Self::Lost,
            Loss::Corrupted => Self::Corrupted,
            Loss::Partitioned => Self::Partitioned,
        }
    }
}

impl Crossing<'_> {
    pub fn flow(&self) -> Flow {
        (self.from, self.to, self.subject.qpn)
    }

    fn is_target_of(&self, active: &Active) -> bool {
        let aim = &active.fault.aim;
        let is_named = |name: &str| {
            self.cm.is_some_and(|own| [own, "any"].iter().any(|it| it.eq_ignore_ascii_case(name)))
        };
        active.fault.effect.is_on_links()
            && active.covers_link(self.from, self.to)
            && active.is_aimed_at(self.subject)
            && (aim.packet.is_none() || aim.packet == self.number)
            && (aim.replies == self.is_reply || !(aim.replies || aim.names_request()))
            && aim.cm.as_deref().is_none_or(is_named)
    }
}

impl World {
    pub(super) fn fate_of(&mut self, crossing: &Crossing<'_>) -> Fate {
        let (mut fate, now) = (Fate::default(), self.io.now);
        for place in 0..self.io.faults.open.len() {
            let index = self.io.faults.open[place];
            let active = &self.io.faults.list[index];
            if !active.is_in_force(now) || !crossing.is_target_of(active) {
                continue;
            }
            match active.fault.effect {
                Effect::Latency(_) | Effect::Bandwidth(_) | Effect::Partition => {
                    if self.io.faults.holds(index, now) {
                        self.apply_steady(index, crossing, &mut fate);
                    }
                }
                _ => self.try_strike(index, crossing, &mut fate),
            }
        }
        self.note_strikes();
        fate
    }

    #[inline(never)]
    fn apply_steady(&mut self, index: usize, crossing: &Crossing<'_>, fate: &mut Fate) {
        let now = self.io.now;
        match self.io.faults.list[index].fault.effect {
            Effect::Latency(extra) => {
                fate.lateness.in_order = fate.lateness.in_order.saturating_add(extra);
            }
            Effect::Bandwidth(rate) => {
                let takes =
                    Duration::from_nanos((u64::from((crossing.len)()) * 8_000_000_000) / rate);
                let free_at = self.links.late.free_at.entry((index, crossing.from, crossing.to));
                let free_at = free_at.or_insert(now);
                *free_at = now.max(*free_at) + takes;
                // Of several limits on a link, the tightest counts.
                let more = (free_at.elapsed() - now.elapsed()).saturating_sub(fate.backlog);
                fate.backlog += more;
                fate.lateness.in_order = fate.lateness.in_order.saturating_add(more);
            }
            _ => _ = fate.loss.get_or_insert(Loss::Partitioned),
        }
    }

    fn try_strike(&mut self, index: usize, crossing: &Crossing<'_>, fate: &mut Fate) {
        let (faults, from, to) = (&mut self.io.faults, crossing.from, crossing.to);
        let port = |at: PortId| u64::from(at.nic) << 8 | u64::from(at.port);
        let qpn = crossing.subject.qpn.unwrap_or_default().0.into();
        // A sending counts even if another fault has taken it, so that its id does not depend on that.
        let id = faults.occasion_in(
            crossing.turn,
            index,
            digest([port(from), port(to), qpn, crossing.content]),
        );
        if fate.loss.is_some() || !faults.strikes(index, id) {
            return;
        }
        self.strike(index, id, crossing, fate);
    }

    #[cold]
    fn strike(&mut self, index: usize, id: u64, crossing: &Crossing<'_>, fate: &mut Fate) {
        let (faults, from, to) = (&mut self.io.faults, crossing.from, crossing.to);
        let up_to =
            |most: Duration| Duration::from_nanos(faults.amount(id, most.as_nanos() as u64));
        let (words, lateness) = ((crossing.words)(&self.nics), &mut fate.lateness);
        let what = match faults.list[index].fault.effect {
            Effect::Duplicate => {
                lateness.copy = Some(up_to(COPY_SPREAD));
                format!("duplicated {words}")
            }
            Effect::Reorder => {
                let least = REORDERING * self.clock.stretch();
                lateness.alone = lateness.alone.saturating_add(least + up_to(2 * least));
                format!("reordered {words}")
            }
            Effect::Delay(by) => {
                lateness.alone = lateness.alone.saturating_add(by);
                format!("delayed by {by:?} {words}")
            }
            Effect::Corrupt => {
                fate.loss = Some(Loss::Corrupted);
                format!("corrupted {words}")
            }
            _ => {
                fate.loss = Some(Loss::Dropped);
                format!("dropped {words}")
            }
        };
        faults.blows.push(Blow { id, at: self.io.now, what, from: Some(from), to: Some(to) });
    }
}
