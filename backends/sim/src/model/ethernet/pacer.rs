//! Rate limits.

use std::time::Duration;

use verbsim_api::RateLimit;

/// A token bucket that holds `max_burst` bytes, or else one frame. It starts full.
#[derive(Default)]
pub(in crate::model) struct Pacer {
    limit: RateLimit,
    /// When the bucket is full again.
    full_at: Duration,
}

impl Pacer {
    pub fn set(&mut self, limit: RateLimit) {
        if limit != self.limit {
            *self = Self { limit, full_at: Duration::ZERO };
        }
    }

    /// Lets a frame of `len` bytes leave, or says how long it must wait.
    pub fn admit(&mut self, now: Duration, len: u32) -> Result<(), Duration> {
        if self.limit.kbits == 0 {
            return Ok(());
        }
        let time_for = |bytes: u32| {
            Duration::from_nanos((u64::from(bytes) * 8_000_000).div_ceil(self.limit.kbits.into()))
        };
        let (cost, bucket) = (time_for(len), time_for(self.limit.max_burst.max(len)));
        let full_at = self.full_at.max(now) + cost;
        match full_at.saturating_sub(now + bucket) {
            Duration::ZERO => self.full_at = full_at,
            wait => return Err(wait),
        }
        Ok(())
    }
}
