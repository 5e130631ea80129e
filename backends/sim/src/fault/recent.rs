//! A map that forgets what has not been used for a long time.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It remembers at least this many keys, and at most twice as many.
const GENERATION: usize = 1 << 17;

/// It is only ever looked up by key, so hash order decides nothing.
pub(crate) struct Recent<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
    generation: u32,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default(), generation: 0 }
    }
}

impl<K: Hash + Eq, V> Recent<K, V> {
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// The key's value. `fresh` makes one, and is told how often keys have been forgotten.
    pub fn entry(&mut self, key: K, fresh: impl FnOnce(u32) -> V) -> &mut V {
        if self.young.len() == GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.generation = self.generation.wrapping_add(1);
        }
        let Self { young, old, generation } = self;
        young.entry(key).or_insert_with_key(|key| old.remove(key).unwrap_or(fresh(*generation)))
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        *self.entry(key, |_| value) = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_in_use_stays() {
        let mut recent = Recent::default();
        for key in 1..3 * GENERATION {
            recent.entry(key, |generation| generation);
            if key % 1000 == 1 {
                recent.entry(0, |generation| generation);
            }
        }
        assert_eq!((recent.get(&0), recent.get(&1)), (Some(&0), None));
        assert!(recent.young.len() + recent.old.len() <= 2 * GENERATION);
        assert!(*recent.entry(1, |generation| generation) > 0);
    }
}
