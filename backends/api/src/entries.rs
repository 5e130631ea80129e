//! Scatter/gather entries: a request's local bytes.

use std::ops::Deref;
use std::{fmt, slice};

use crate::Lkey;

/// A scatter/gather entry: a range of a local region, laid out as `ibv_sge`.
///
/// Any value is safe to post. The device checks key and bounds when it runs the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// The first byte, in the region's address space.
    pub addr: u64,
    /// How many bytes.
    pub len: u32,
    /// The region's key.
    pub lkey: Lkey,
}

/// The entries of one request. Make it from an [`Sge`], or an array, slice or iterator of them.
#[derive(Default)]
pub struct SgList(Entries);

/// Nearly every list has one entry, which a single comparison then tells.
#[derive(Default)]
enum Entries {
    One(Sge),
    Two([Sge; 2]),
    #[default]
    None,
    More(Box<[Sge]>),
}

impl SgList {
    /// No entries: a message of no bytes.
    #[inline]
    pub fn empty() -> Self {
        Self::default()
    }

    /// Its entry, if it has exactly one.
    #[doc(hidden)]
    #[inline]
    pub fn only(&self) -> Option<&Sge> {
        if let Entries::One(only) = &self.0 { Some(only) } else { None }
    }

    /// Out of line, or every look at a list would go through a jump table.
    #[cold]
    #[inline(never)]
    fn several(&self) -> &[Sge] {
        match &self.0 {
            Entries::One(only) => slice::from_ref(only),
            Entries::Two(both) => both,
            Entries::None => &[],
            Entries::More(all) => all,
        }
    }

    /// The sum of the entries' lengths.
    #[inline]
    pub fn total_len(&self) -> u64 {
        match self.only() {
            Some(only) => only.len.into(),
            None => self.iter().map(|sge| u64::from(sge.len)).sum(),
        }
    }
}

impl Deref for SgList {
    type Target = [Sge];

    #[inline]
    fn deref(&self) -> &[Sge] {
        self.only().map_or_else(|| self.several(), slice::from_ref)
    }
}

impl Clone for SgList {
    #[inline]
    fn clone(&self) -> Self {
        self.only().map_or_else(|| self.several().into(), |&only| only.into())
    }
}

impl fmt::Debug for SgList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SgList").field(&&self[..]).finish()
    }
}

impl PartialEq for SgList {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl Eq for SgList {}

impl From<&[Sge]> for SgList {
    #[inline]
    fn from(sges: &[Sge]) -> Self {
        Self(match *sges {
            [] => Entries::None,
            [only] => Entries::One(only),
            [first, second] => Entries::Two([first, second]),
            _ => Entries::More(sges.into()),
        })
    }
}

impl From<Sge> for SgList {
    #[inline]
    fn from(sge: Sge) -> Self {
        Self(Entries::One(sge))
    }
}

impl<const N: usize> From<[Sge; N]> for SgList {
    #[inline]
    fn from(sges: [Sge; N]) -> Self {
        sges.as_slice().into()
    }
}

impl From<Vec<Sge>> for SgList {
    fn from(sges: Vec<Sge>) -> Self {
        if sges.len() > 2 { Self(Entries::More(sges.into())) } else { sges.as_slice().into() }
    }
}

impl FromIterator<Sge> for SgList {
    fn from_iter<I: IntoIterator<Item = Sge>>(sges: I) -> Self {
        let mut rest = sges.into_iter();
        let Some(first) = rest.next() else { return Self::empty() };
        let Some(second) = rest.next() else { return first.into() };
        let Some(third) = rest.next() else { return [first, second].into() };
        Self(Entries::More([first, second, third].into_iter().chain(rest).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_making_a_list_keeps_its_entries() {
        for count in 0..6 {
            let all: Vec<_> =
                (1..=count).map(|len| Sge { addr: len.into(), len, lkey: Lkey(7) }).collect();
            let lists: [SgList; 3] =
                [all[..].into(), all.clone().into(), all.iter().copied().collect()];
            for list in lists {
                assert_eq!(list.clone()[..], all);
                assert_eq!(list.only(), all.first().filter(|_| count == 1));
                assert_eq!(list.total_len(), u64::from(count * (count + 1) / 2));
                assert_eq!(list == SgList::empty(), count == 0);
            }
        }
    }
}
