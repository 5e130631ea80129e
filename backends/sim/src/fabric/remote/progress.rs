//! Who drives a node. Posting transmits, a poll that finds nothing takes what has arrived, and a
//! thread does both for a program that is not polling.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Remote;
use crate::fabric::pace::Pace;
use crate::fabric::shared::Clock;
use crate::fabric::world::World;
use crate::model::Time;

/// The most messages, and the most timers, that one call handles. More could use up a program's
/// receives before it has had the chance to post new ones.
const BATCH: usize = 16;
/// The model's own delays are shorter than this. Between processes they are skipped, not slept.
const HORIZON: Duration = Duration::from_micros(10);
/// How long the thread leaves the work to a program that has been polling.
const NAP: Duration = Duration::from_millis(1);
/// The empty polls, with no request for a notification between them, that count as polling.
const POLLS_TO_TRUST: u32 = 16;
/// The polls in a row that find nothing before each further one gives up its core.
const POLLS_TO_YIELD: u32 = 16;

/// What a node's thread is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// Serve again at once.
    Not,
    /// Sleep this long, unless it is woken.
    For(Duration),
    /// Sleep until it is woken.
    UntilWoken,
}

#[derive(Default)]
pub(super) struct Polls {
    since_arming: u32,
    in_vain: u32,
    /// Until when the program counts as polling.
    trusted_until: Option<Time>,
    /// The same in nanoseconds, or 0.
    shown: Arc<AtomicU64>,
    dialogue: Dialogue,
}

/// Until when the program counts as polling, for a thread that does not have the lock.
pub(super) struct Trust {
    until: Arc<AtomicU64>,
    pace: Option<Pace>,
}

impl Trust {
    pub fn time_left(&self) -> Option<Duration> {
        let until = Time::ZERO + Duration::from_nanos(self.until.load(Relaxed));
        self.pace.map(|pace| pace.wall_span(pace.now(), until)).filter(|left| !left.is_zero())
    }
}

/// Programs that talk by one-sided requests wait on their memory, where only the thread can serve them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Dialogue {
    #[default]
    None,
    /// Such a request has come.
    OurTurn,
    /// The program has sent one since, so the next may be about to come.
    TheirTurn,
}

impl Polls {
    #[inline]
    fn trust_until(&mut self, until: Option<Time>) -> Option<Time> {
        self.shown.store(until.map_or(0, |at| at.elapsed().as_nanos() as u64), Relaxed);
        std::mem::replace(&mut self.trusted_until, until)
    }

    #[inline]
    pub fn note_one_sided(&mut self, is_ours: bool) {
        self.dialogue = match (is_ours, self.dialogue) {
            (false, _) => Dialogue::OurTurn,
            (true, Dialogue::None) => Dialogue::None,
            (true, _) => Dialogue::TheirTurn,
        };
    }
}

impl Remote {
    /// When the thread must act on something that is due at `at`.
    pub(in crate::fabric) fn thread_deadline(&self, at: Time) -> Time {
        self.polls.trusted_until.map_or(at, |until| at.max(until))
    }

    pub(in crate::fabric) fn wake_thread(&mut self) {
        self.uplink.wake();
    }
}

impl World {
    pub(super) fn trust(&self) -> Trust {
        let until = self.remote.as_ref().map(|remote| Arc::clone(&remote.polls.shown));
        let pace = if let Clock::Wall(clock) = &self.clock { Some(clock.pace) } else { None };
        Trust { until: until.unwrap_or_default(), pace }
    }

    /// Before a call. Unlike a threaded fabric's, a node's clock never lags: peers wait in real time.
    pub(in crate::fabric) fn catch_up_node(&mut self, now: Time) {
        self.io.now = self.io.now.max(now);
        self.follow_news();
        self.catch_up_with_outages();
    }

    /// After a call: does what is due, or would be by the time that a thread had woken for it.
    pub(in crate::fabric) fn hurry(&mut self) {
        let (Some(_), Clock::Wall(clock)) = (&self.remote, &self.clock) else { return };
        let horizon = clock.last_reading + clock.pace.model_span(HORIZON);
        self.release_senders();
        _ = (0..BATCH).all(|_| self.step(horizon));
        self.echo_probes();
        self.flush_uplink();
    }

    pub(in crate::fabric) fn flush_uplink(&mut self) {
        if let Some(remote) = &mut self.remote {
            remote.uplink.flush();
        }
    }

    /// Takes a batch of messages. Says how many, and whether any was urgent.
    fn import_batch(&mut self) -> (usize, bool) {
        let batch = (0..BATCH).map_while(|_| self.import(false));
        batch.fold((0, false), |(count, any), is_urgent| (count + 1, any || is_urgent))
    }

    /// Handles all that has arrived, as a NIC would have by now. It comes before any call that
    /// would change what becomes of a packet.
    pub(in crate::fabric) fn drain(&mut self) {
        let Some(remote) = &mut self.remote else { return };
        remote.uplink.mark();
        while self.import(true).is_some() {}
        self.hurry();
    }

    /// A poll has found nothing. Does what there is to do, and says whether to look again.
    pub(in crate::fabric) fn help_poll(&mut self) -> bool {
        let (Some(remote), Clock::Wall(clock)) = (&mut self.remote, &self.clock) else {
            return false;
        };
        let polls = &mut remote.polls;
        polls.since_arming = polls.since_arming.saturating_add(1);
        if polls.since_arming >= POLLS_TO_TRUST {
            polls.trust_until(Some(self.io.now + clock.pace.model_span(NAP)));
        }
        polls.in_vain = polls.in_vain.saturating_add(1);
        if (2..POLLS_TO_YIELD).contains(&polls.in_vain) {
            remote.uplink.linger();
        }
        if let ((1.., _), Some(remote)) = (self.import_batch(), &mut self.remote) {
            // The rest is done when the call ends.
            remote.polls.in_vain = 0;
        } else {
            self.hurry();
        }
        true
    }

    /// Ends a poll, and says whether its thread should give up its core.
    pub(in crate::fabric) fn is_polling_in_vain(&mut self, has_found: bool) -> bool {
        let Some(Remote { polls, .. }) = self.remote.as_deref_mut() else { return false };
        if !has_found {
            return polls.in_vain >= POLLS_TO_YIELD;
        }
        polls.in_vain = 0;
        // This may be the last poll for a while, and can spare the thread a wake-up.
        if polls.dialogue == Dialogue::TheirTurn {
            polls.dialogue = Dialogue::None;
            self.keep_watch();
        }
        false
    }

    fn keep_watch(&mut self) {
        self.hurry();
        if self.remote.as_mut().is_some_and(|remote| remote.uplink.keep_watch())
            && self.import_batch().0 == BATCH
        {
            self.remote.iter_mut().for_each(|remote| remote.wake_thread());
        }
    }

    /// The program has asked for a notification, so it may stop polling at any moment.
    pub(in crate::fabric) fn expect_sleep(&mut self) {
        let Some(remote) = &mut self.remote else { return };
        remote.polls.since_arming = 0;
        if remote.polls.trust_until(None).is_some() {
            remote.uplink.wake();
        }
    }

    pub(super) fn serve(&mut self) -> (Rest, bool) {
        let (count, was_urgent) = self.import_batch();
        self.hurry();
        let (now, next) = (self.io.now, self.next_event());
        let (Some(remote), Clock::Wall(clock)) = (&mut self.remote, &mut self.clock) else {
            return (Rest::UntilWoken, false);
        };
        remote.polls.trust_until(remote.polls.trusted_until.filter(|until| *until > now));
        let has_more = match remote.polls.trusted_until {
            Some(_) => was_urgent && count == BATCH,
            None => remote.uplink.wake_for_everything() || remote.has_room_again(),
        };
        clock.wakes_at = if has_more { Some(now) } else { remote.polls.trusted_until.or(next) };
        let rest = match clock.wakes_at.map(|at| clock.pace.wall_span(now, at)) {
            Some(Duration::ZERO) => Rest::Not,
            Some(rest) => Rest::For(rest),
            None => Rest::UntilWoken,
        };
        (rest, was_urgent || count > 0 && remote.polls.trusted_until.is_none())
    }
}
