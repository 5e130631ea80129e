//! How many watched requests use each object, so that destroying an unused one costs no search.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Used;

/// An object, with its device.
type Object = (u32, Used);

pub(super) struct Users {
    /// Only ever looked up. None is 0.
    counts: FxHashMap<Object, isize>,
    /// What is still to be added for the latest object. Runs of requests mostly use the same.
    latest: (Object, isize),
}

impl Default for Users {
    fn default() -> Self {
        Self { counts: FxHashMap::default(), latest: ((0, Used::Region(0)), 0) }
    }
}

impl Users {
    #[inline(always)]
    pub fn add(&mut self, object: Object, change: isize) {
        if self.latest.0 != object {
            self.turn_to(object);
        }
        self.latest.1 += change;
    }

    pub fn count(&mut self, object: Object) -> usize {
        self.turn_to(object);
        self.counts.get(&object).map_or(0, |&count| count as usize)
    }

    fn turn_to(&mut self, object: Object) {
        let (earlier, change) = std::mem::replace(&mut self.latest, (object, 0));
        if change == 0 {
            return;
        }
        match self.counts.entry(earlier) {
            Entry::Occupied(count) if count.get() + change == 0 => _ = count.remove(),
            count => *count.or_default() += change,
        }
    }
}
