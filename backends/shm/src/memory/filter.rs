//! Telling, without a lock, that a range has nothing registered.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

const CHUNK_SHIFT: u32 = 18;
const SLOTS: usize = 4096;

/// Counts the ranges that touch each chunk of the address space. Distant chunks share a counter.
pub(super) struct Filter([AtomicU32; SLOTS]);

impl Filter {
    pub fn new() -> Self {
        Self([const { AtomicU32::new(0) }; SLOTS])
    }

    fn slots(&self, range: &Range<usize>) -> impl Iterator<Item = &AtomicU32> {
        let end = if range.is_empty() { 0 } else { range.end.div_ceil(1 << CHUNK_SHIFT) };
        (range.start >> CHUNK_SHIFT..end).take(SLOTS).map(|chunk| &self.0[chunk % SLOTS])
    }

    pub fn add(&self, range: &Range<usize>) {
        self.slots(range).for_each(|slot| _ = slot.fetch_add(1, Ordering::Relaxed));
    }

    pub fn remove(&self, range: &Range<usize>) {
        self.slots(range).for_each(|slot| _ = slot.fetch_sub(1, Ordering::Relaxed));
    }

    pub fn may_overlap(&self, range: &Range<usize>) -> bool {
        self.slots(range).any(|slot| slot.load(Ordering::Relaxed) > 0)
    }
}
