//! The alarms that the models have asked for, in the order in which they ring.
//!
//! A heap of a million misses the cache at each of its levels. So one that has grown large is sorted
//! into a list, which is read from its end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{Alarm, is_oversized};

const LARGE_HEAP: usize = 1024;

#[derive(Default)]
pub(super) struct Alarms {
    recent: BinaryHeap<Reverse<Alarm>>,
    /// The first is last.
    sorted: Vec<Reverse<Alarm>>,
}

impl Alarms {
    #[inline]
    pub fn push(&mut self, alarm: Alarm) {
        self.recent.push(Reverse(alarm));
    }

    #[inline]
    pub fn first(&self) -> Option<&Alarm> {
        let first = match (self.recent.peek(), self.sorted.last()) {
            (Some(recent), Some(sorted)) => Some(recent.max(sorted)),
            (recent, sorted) => recent.or(sorted),
        };
        first.map(|Reverse(alarm)| alarm)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Alarm> {
        // Each alarm is then sorted a bounded number of times.
        if self.recent.len() > LARGE_HEAP.max(self.sorted.len() / 2) {
            self.sort();
        }
        if self.sorted.last() <= self.recent.peek() {
            return self.recent.pop().map(|Reverse(alarm)| alarm);
        }
        let first = self.sorted.pop();
        if self.sorted.is_empty() && is_oversized::<Alarm>(self.sorted.capacity()) {
            self.sorted = Vec::new();
        }
        first.map(|Reverse(alarm)| alarm)
    }

    #[cold]
    fn sort(&mut self) {
        let mut all = std::mem::take(&mut self.recent).into_vec();
        all.append(&mut self.sorted);
        all.shrink_to_fit();
        all.sort_unstable();
        self.sorted = all;
    }
}

impl Extend<Alarm> for Alarms {
    fn extend<I: IntoIterator<Item = Alarm>>(&mut self, alarms: I) {
        self.recent.extend(alarms.into_iter().map(Reverse));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use verbsim_api::Qpn;

    use super::*;
    use crate::model::{Time, Timer};
    use crate::random::{Purpose, Stream};

    #[test]
    fn they_ring_in_the_order_of_one_heap() {
        let (mut alarms, mut heap) = (Alarms::default(), BinaryHeap::new());
        let mut random = Stream::new(0, Purpose::Scheduler);
        for (pushes, pops) in [(3000, 100), (1600, 2000), (10, 1000), (5000, 7000)] {
            for _ in 0..pushes {
                let at = Time::ZERO + Duration::from_nanos(random.below(500));
                let qpn = Qpn(random.below(9) as u32);
                let alarm = Alarm { at, nic: 0, qpn, lane: 0, timer: Timer::Doorbell };
                alarms.push(alarm);
                heap.push(Reverse(alarm));
            }
            for _ in 0..pops {
                let next = heap.pop().map(|Reverse(alarm)| alarm);
                assert_eq!((alarms.first().copied(), alarms.pop()), (next, next));
            }
        }
    }
}
