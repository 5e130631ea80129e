//! The model's time, and the protocol's timer codes.

use std::ops::Add;
use std::time::Duration;

/// The one-way latency of the fabric.
pub(crate) const LATENCY: Duration = Duration::from_micros(1);

/// Nanoseconds since the fabric was made.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub(crate) struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    /// Later than any sum.
    pub const NEVER: Self = Self(u64::MAX);
    const LAST: Self = Self(u64::MAX - 1);

    /// The first of two times, either of which may be never.
    #[inline]
    pub fn earlier(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) => Some(one.min(other)),
            _ => one.or(other),
        }
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    pub fn ticks(self, clock_khz: u64) -> u64 {
        (u128::from(self.0) * u128::from(clock_khz) / 1_000_000) as u64
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        let nanos = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos).min(Self::LAST.0))
    }
}

/// How long `bytes` occupy a link of 100 Gbit/s.
pub(super) fn wire_time(bytes: u32) -> Duration {
    Duration::from_nanos(u64::from(bytes) * 8 / 100)
}

/// The wait for an ACK; `None` is for ever.
pub(super) fn ack_timeout(code: u8) -> Option<Duration> {
    (code != 0).then(|| Duration::from_nanos(4096 << code))
}

/// The wait after an RNR NAK. The wire has five bits for it, whatever another process has sent.
pub(super) fn rnr_wait(code: u8) -> Duration {
    let code = code % 32;
    // From code 2 on, the waits alternate between powers of two and one and a half times them.
    let tens_of_micros: u64 = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_give_the_specified_waits() {
        let micros = [
            655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560,
            3840, 5120, 7680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
            163_840, 245_760, 327_680, 491_520,
        ];
        assert_eq!((0..32).map(|code| rnr_wait(code).as_micros()).collect::<Vec<_>>(), micros);
    }

    #[test]
    fn an_rnr_code_has_five_bits() {
        assert_eq!([33, 255].map(rnr_wait), [1, 31].map(rnr_wait));
    }

    #[test]
    fn ack_timeout_doubles_from_4096_ns() {
        assert_eq!(ack_timeout(0), None);
        assert_eq!(ack_timeout(14), Some(Duration::from_nanos(67_108_864)));
    }
}
