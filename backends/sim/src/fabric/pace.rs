//! How model time follows the wall clock.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use verbsim_api::Result;

use super::FabricBuilder;
use super::config::invalid;
use super::shared::Clock;
use crate::model::Time;

/// How many times as fast as the wall clock a fabric's can run.
pub const TIME_SCALES: RangeInclusive<f64> = 0.001..=10_000.0;
/// More would outlast the timers of rdma_cm.
const MOST_STRETCH: f64 = 1_000.0;

impl FabricBuilder {
    /// Has a threaded fabric's clock run this many times as fast as the wall clock, from 0.001 to
    /// 10,000. At 60, a timeout of a minute takes a second. A seeded fabric takes no notice.
    pub fn time_scale(self, time_scale: f64) -> Self {
        Self { time_scale, ..self }
    }

    pub(super) fn check_time_scale(&self) -> Result<()> {
        let (scale, (slowest, fastest)) = (self.time_scale, TIME_SCALES.into_inner());
        match TIME_SCALES.contains(&scale) {
            true => Ok(()),
            false => Err(invalid(format!(
                "the time scale is {scale}; it must be from {slowest} to {fastest}"
            ))),
        }
    }
}

impl Clock {
    /// The factor for a short delay that is there to let other things pass. A program is no faster
    /// for the time scale, and would not notice the delay otherwise.
    pub fn stretch(&self) -> u32 {
        match self {
            Self::Wall(clock) => clock.pace.scale.clamp(1.0, MOST_STRETCH).ceil() as u32,
            Self::Virtual(_) => 1,
        }
    }
}

/// One moment on both clocks, and how much faster the model's runs.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    wall: Instant,
    model: Time,
    scale: f64,
}

impl Pace {
    /// For a fabric that began `age` ago, by the wall clock.
    pub fn new(age: Duration, scale: f64) -> Self {
        Self { wall: Instant::now(), model: Time::ZERO + scaled(age, scale), scale }
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.model + self.model_span(self.wall.elapsed())
    }

    /// Has the model's clock read `now` at this moment.
    pub fn slip_to(&mut self, now: Time) {
        (self.wall, self.model) = (Instant::now(), now);
    }

    /// How much model time passes in this much of the wall clock's.
    #[inline]
    pub fn model_span(&self, span: Duration) -> Duration {
        scaled(span, self.scale)
    }

    /// How long it is, by the wall clock, from one time of the model's to another.
    pub fn wall_span(&self, from: Time, to: Time) -> Duration {
        scaled(to.elapsed().saturating_sub(from.elapsed()), self.scale.recip())
    }
}

#[inline]
fn scaled(span: Duration, scale: f64) -> Duration {
    if scale == 1.0 {
        return span;
    }
    Duration::try_from_secs_f64(span.as_secs_f64() * scale).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_holds_in_both_directions() {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        let pace = Pace::new(second, 60.0);
        assert!(pace.now().elapsed() >= minute);
        assert_eq!(pace.model_span(second), minute);
        assert_eq!(pace.wall_span(Time::ZERO + minute, Time::ZERO + 2 * minute), second);
        assert_eq!(pace.wall_span(Time::ZERO + minute, Time::ZERO), Duration::ZERO);
        assert_eq!(pace.model_span(Duration::MAX), Duration::MAX);
    }
}
