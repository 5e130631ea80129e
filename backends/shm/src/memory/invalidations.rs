//! The ranges that on-demand regions have lost, on their way from the hooks to the model.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub(super) const CAPACITY: u64 = 4096;

#[derive(Default)]
struct Entry {
    /// One more than its position in the queue, once it is complete.
    stamp: AtomicU64,
    start: AtomicUsize,
    end: AtomicUsize,
}

/// A ring whose writers never wait. A reader that they overtake loses every page instead, which
/// costs only faults.
pub(super) struct Invalidations {
    end: AtomicU64,
    entries: Box<[Entry]>,
}

impl Invalidations {
    pub fn new() -> Self {
        Self { end: AtomicU64::new(0), entries: (0..CAPACITY).map(|_| Entry::default()).collect() }
    }

    /// The position of the next range to come.
    pub fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    fn entry(&self, position: u64) -> &Entry {
        &self.entries[(position % CAPACITY) as usize]
    }

    pub fn push(&self, range: Range<usize>) {
        let position = self.end.fetch_add(1, SeqCst);
        let entry = self.entry(position);
        entry.start.store(range.start, SeqCst);
        entry.end.store(range.end, SeqCst);
        entry.stamp.store(position + 1, SeqCst);
    }

    /// Hands over the ranges from `next` on, and moves it past them.
    #[inline(never)]
    pub fn read(&self, next: &mut u64, mut each: impl FnMut(Range<usize>)) {
        for position in *next..self.end() {
            let entry = self.entry(position);
            let is_complete = entry.stamp.load(SeqCst) == position + 1;
            let range = entry.start.load(SeqCst)..entry.end.load(SeqCst);
            let end = self.end();
            if end - position > CAPACITY {
                *next = end;
                return each(0..usize::MAX);
            }
            if !is_complete {
                return;
            }
            *next = position + 1;
            each(range);
        }
    }
}
