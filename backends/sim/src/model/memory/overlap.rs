//! Finding the regions that overlap a range, without looking at the others.

use std::collections::{BTreeMap, BTreeSet};

use super::Span;

/// Regions' starts and keys, by the power of two that their length is below. That bounds how far
/// before a range one of them can start.
#[derive(Default)]
pub(super) struct OverlapIndex(BTreeMap<u32, BTreeSet<(usize, u32)>>);

fn class_of(span: Span) -> u32 {
    span.len.leading_zeros()
}

impl OverlapIndex {
    pub fn insert(&mut self, span: Span, key: u32) {
        self.0.entry(class_of(span)).or_default().insert((span.start, key));
    }

    pub fn remove(&mut self, span: Span, key: u32) {
        if let Some(class) = self.0.get_mut(&class_of(span)) {
            class.remove(&(span.start, key));
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        self.0.values_mut().for_each(|class| class.retain(|&(_, key)| keep(key)));
    }

    /// The keys of all that overlap `range`, and of a few that end shortly before it.
    pub fn near(&self, range: Span) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(move |(&class, starts)| {
            let earliest = range.start.saturating_sub(usize::MAX.unbounded_shr(class));
            starts.range((earliest, 0)..(range.start + range.len, 0)).map(|&(_, key)| key)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_every_overlap_and_nothing_far_away() {
        let spans = [(0, usize::MAX), (100, 7), (100, 8), (107, 1), (108, 64), (10, 8), (900, 8)];
        let mut index = OverlapIndex::default();
        for (key, (start, len)) in (0..).zip(spans) {
            index.insert(Span::pinned(start, len), key);
        }
        let near = |index: &OverlapIndex| index.near(Span::pinned(106, 2)).collect::<BTreeSet<_>>();
        assert_eq!(near(&index), [0, 1, 2, 3].into());
        index.remove(Span::pinned(100, 8), 2);
        index.retain(|key| key != 0);
        assert_eq!(near(&index), [1, 3].into());
    }
}
