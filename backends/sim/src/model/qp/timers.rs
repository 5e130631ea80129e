//! A lane's timers.
//!
//! The retry timer moves with every ACK, so moving or cancelling a timer leaves its alarm alone.
//! An alarm that rings early asks for another, and one that is not wanted is ignored.

use std::time::Duration;

use verbsim_api::QpState;

use super::Engine;
use crate::model::{Alarm, Io, LATENCY, Late, Nic, Time};

/// With few, the QPs of a large cluster run device by device, and find their device in the cache.
const JITTER_STEPS: u64 = 10;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub(crate) enum Timer {
    /// The device looks at the work queues: to send, or to flush.
    Doorbell,
    /// An ACK is overdue, or an RNR wait is over. On a DCT, the rest of a message is overdue.
    Retry,
    /// The next read responses are due.
    Respond,
    /// A completion that was held back is due. It has no slot, as few runs have any.
    Report,
}

/// Either time may be [`Time::NEVER`]. As options they would take twice the room, in every QP.
#[derive(Clone, Copy)]
struct Slot {
    deadline: Time,
    alarm: Time,
}

impl Default for Slot {
    fn default() -> Self {
        Self { deadline: Time::NEVER, alarm: Time::NEVER }
    }
}

#[derive(Default)]
pub(super) struct Timers([Slot; 3]);

impl Timers {
    pub fn is_running(&self, timer: Timer) -> bool {
        self.0[timer as usize].deadline != Time::NEVER
    }

    pub fn cancel(&mut self, timer: Timer) {
        self.0[timer as usize].deadline = Time::NEVER;
    }
}

impl Engine<'_> {
    pub(super) fn start_timer(&mut self, timer: Timer, after: Duration) {
        self.set_timer(timer, self.io.now + after);
    }

    pub(super) fn set_timer(&mut self, timer: Timer, at: Time) {
        let lane = &mut self.qp.lane;
        let slot = &mut lane.timers.0[timer as usize];
        slot.deadline = at;
        if slot.alarm > at {
            slot.alarm = at;
            let (nic, qpn) = (self.core.id, self.qp.qpn);
            self.io.timers.push(Alarm { at, nic, qpn, lane: lane.id, timer });
        }
    }

    /// Runs `timer` one trip through the fabric from now, give or take, unless it already runs.
    #[inline]
    pub(super) fn schedule(&mut self, timer: Timer) {
        if !self.qp.lane.timers.is_running(timer) {
            let step = LATENCY.as_nanos() as u64 / JITTER_STEPS;
            let jitter = step * self.core.random.below(JITTER_STEPS);
            let what = if timer == Timer::Respond { Late::Answer } else { Late::Start };
            let late = self.io.lateness(what).unwrap_or_default();
            self.start_timer(timer, LATENCY + Duration::from_nanos(jitter) + late);
        }
    }

    /// Has the device look at the queues soon, even if it was waiting for a page or a rate limit.
    pub(super) fn restart_doorbell(&mut self) {
        self.qp.lane.timers.cancel(Timer::Doorbell);
        self.schedule(Timer::Doorbell);
    }

    fn ring(&mut self, Alarm { at, lane, timer, .. }: Alarm) {
        if self.qp.find_lane(lane).is_none() {
            return;
        }
        self.qp.switch_to(lane);
        if timer == Timer::Report {
            return self.report_what_is_due(at);
        }
        let slot = &mut self.qp.lane.timers.0[timer as usize];
        if slot.alarm != at {
            return;
        }
        match (std::mem::take(slot).deadline, timer) {
            (Time::NEVER, _) | (_, Timer::Report) => {}
            (later, _) if later > at => self.set_timer(timer, later),
            (_, Timer::Doorbell) if matches!(self.state(), QpState::SQE | QpState::ERR) => {
                self.flush()
            }
            (_, Timer::Doorbell) if self.qp.lane.failure.is_some() => self.flush_lane(),
            (_, Timer::Doorbell) if self.qp.raw.is_some() => self.transmit_frames(),
            (_, Timer::Doorbell) => self.transmit(),
            (_, Timer::Retry) if !self.qp.lane.is_sending() => self.abandon_message(),
            (_, Timer::Retry) => self.retry_timer_expired(),
            (_, Timer::Respond) => self.send_responses(),
        }
    }
}

impl Nic {
    pub fn handle_timer(&mut self, io: &mut Io, alarm: Alarm) {
        self.flush_work_queue(io, alarm);
        self.drive(io, alarm.qpn, |engine| engine.ring(alarm));
    }

    /// Whether the alarm still stands for a deadline. One that does not can be handled at any time.
    pub fn is_due_at(&self, alarm: Alarm) -> bool {
        self.qps.get(&alarm.qpn).and_then(|qp| qp.find_lane(alarm.lane)).is_some_and(|lane| {
            let Some(slot) = lane.timers.0.get(alarm.timer as usize) else {
                return lane.withheld.as_ref().is_some_and(|it| it.is_due_at(alarm.at));
            };
            slot.alarm == alarm.at && slot.deadline == alarm.at
        }) || self.core.ethernet.awaits(alarm)
    }
}
