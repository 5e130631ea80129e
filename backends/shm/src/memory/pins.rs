//! Where the pages of each pin are now.

use std::ops::Range;

use verbsim_sim::remote::{Backing, PinId, Span};

use super::filter::Filter;
use super::shelter::Shelter;
use super::storage::{self, Slab};
use super::transfer::{Place, Reach};
use super::{overlap, range_of};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    /// The program has the pages mapped.
    Program,
    Shelter(u32),
    /// They went unseen, and their addresses now mean others.
    Lost,
}

/// Pages of one pin that lie together. A pin starts as one piece, whose number is the pin's.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// Where they were when they were pinned.
    registered: usize,
    pub address: usize,
    len: usize,
    pub home: Home,
    pub is_protected: bool,
    next: Option<u32>,
}

impl Piece {
    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.len
    }

    pub fn reach(&self) -> Reach {
        match self.home {
            Home::Lost => Reach::Nothing,
            Home::Program if self.is_protected => Reach::Protected,
            Home::Program | Home::Shelter(_) => Reach::Pinned,
        }
    }
}

pub(super) struct Pins {
    pieces: Slab<Piece>,
    pub shelters: Slab<Shelter>,
    /// Holds the pieces that the program has mapped.
    filter: &'static Filter,
}

impl Pins {
    pub fn new(filter: &'static Filter) -> Self {
        Self { pieces: Slab::new(), shelters: Slab::new(), filter }
    }

    /// `None` if memory has run out.
    pub fn insert(&mut self, pages: Range<usize>) -> Option<PinId> {
        let (address, len, home) = (pages.start, pages.len(), Home::Program);
        let piece =
            Piece { registered: address, address, len, home, is_protected: false, next: None };
        let index = self.pieces.insert(piece)?;
        self.settle(&piece);
        Some(PinId(index))
    }

    pub fn remove(&mut self, pin: PinId) {
        let mut next = Some(pin.0);
        while let Some((index, &piece)) = next.and_then(|at| Some((at, self.pieces.get(at)?))) {
            self.pieces.remove(index);
            self.leave(&piece);
            next = piece.next;
        }
    }

    /// Where a span starts now, and how many of its bytes lie together there.
    #[inline]
    pub fn locate(&mut self, span: Span, writes: bool) -> (Place, usize) {
        let in_place = |reach| (Place { address: span.start, reach }, span.len);
        let pin = match span.backing {
            Backing::Void => return in_place(Reach::Nothing),
            Backing::File | Backing::Paged(_) => return in_place(Reach::Unpinned),
            Backing::Pinned(PinId::NONE) => return in_place(Reach::Own),
            Backing::Pinned(pin) => pin,
        };
        let pieces = &self.pieces;
        let found = std::iter::successors(pieces.get(pin.0), |piece| pieces.get(piece.next?))
            .map(|piece| (piece, span.start.wrapping_sub(piece.registered)))
            .find(|(piece, offset)| *offset < piece.len);
        let Some((piece, offset)) = found else { return in_place(Reach::Nothing) };
        if let Home::Shelter(index) = piece.home
            && let Some(shelter) = self.shelters.get_mut(index)
        {
            shelter.is_newer |= writes;
        }
        let place = Place { address: piece.address + offset, reach: piece.reach() };
        (place, span.len.min(piece.len - offset))
    }

    /// Whether the program no longer has all of a span's pages where it registered them.
    pub fn is_stale(&self, span: Span) -> bool {
        let Backing::Pinned(pin) = span.backing else { return false };
        let first = (pin != PinId::NONE).then(|| self.pieces.get(pin.0)).flatten();
        let pieces = std::iter::successors(first, |piece| self.pieces.get(piece.next?));
        let is_used = |piece: &&Piece| {
            !overlap(&(piece.registered..piece.registered + piece.len), &range_of(span)).is_empty()
        };
        pieces.filter(is_used).any(|piece| match piece.home {
            Home::Program => piece.address != piece.registered,
            Home::Shelter(index) => self.shelters.get(index).is_some_and(|it| it.is_given_up),
            Home::Lost => true,
        })
    }

    /// The pieces of `home`, cut down to what lies in `range`.
    pub fn within(&self, home: Home, range: Range<usize>) -> impl Iterator<Item = Piece> {
        self.pieces.values().filter(move |piece| piece.home == home).filter_map(move |piece| {
            let part = overlap(&piece.range(), &range);
            (!part.is_empty()).then(|| Piece { address: part.start, len: part.len(), ..*piece })
        })
    }

    /// The smallest range that has all pinned pages of the program's `range`.
    pub fn hull(&self, range: Range<usize>) -> Option<Range<usize>> {
        let ranges = self.within(Home::Program, range).map(|piece| piece.range());
        ranges.reduce(|hull, next| hull.start.min(next.start)..hull.end.max(next.end))
    }

    /// Gives up the pinned pages that were in the program's `range`.
    pub fn lose(&mut self, range: Range<usize>) {
        self.change(Home::Program, range, |piece| piece.home = Home::Lost);
    }

    /// Changes what `home` has in `range`. It may meet a piece twice, unless that leaves `home`.
    pub fn change(&mut self, home: Home, range: Range<usize>, change: impl Fn(&mut Piece)) {
        for index in 0..self.pieces.end() {
            let Some(piece) = self.pieces.get(index).filter(|piece| piece.home == home) else {
                continue;
            };
            let part = overlap(&piece.range(), &range);
            if !part.is_empty()
                && let Some(index) = self.split(index, part.start)
                && self.split(index, part.end).is_some()
            {
                self.update(index, &change);
            }
        }
    }

    /// Makes sure that no piece runs across `address`, and finds the one that starts there, if any.
    fn split(&mut self, index: u32, address: usize) -> Option<u32> {
        let whole = *self.pieces.get(index)?;
        let offset = address - whole.address;
        if offset == 0 || offset == whole.len {
            return Some(index);
        }
        let registered = whole.registered + offset;
        let back = Piece { registered, address, len: whole.len - offset, ..whole };
        let next = self.pieces.insert(back)?;
        self.settle(&back);
        self.update(index, |front| (front.len, front.next) = (offset, Some(next)));
        Some(next)
    }

    fn update(&mut self, index: u32, change: impl FnOnce(&mut Piece)) {
        let Some(piece) = self.pieces.get_mut(index) else { return };
        let old = *piece;
        change(piece);
        let new = *piece;
        self.settle(&new);
        self.leave(&old);
    }

    fn settle(&mut self, piece: &Piece) {
        match piece.home {
            Home::Program => self.filter.add(&piece.range()),
            Home::Shelter(index) => {
                self.shelters.get_mut(index).into_iter().for_each(|at| at.users += 1)
            }
            Home::Lost => {}
        }
    }

    fn leave(&mut self, piece: &Piece) {
        match piece.home {
            Home::Program => self.filter.remove(&piece.range()),
            Home::Shelter(index) => self.leave_shelter(index),
            Home::Lost => {}
        }
    }

    pub fn leave_shelter(&mut self, index: u32) {
        let Some(shelter) = self.shelters.get_mut(index) else { return };
        shelter.users -= 1;
        if shelter.users == 0 {
            // SAFETY: it was mapped for the shelter, and no piece leads there any more.
            unsafe { storage::unmap(shelter.range.clone()) };
            self.shelters.remove(index);
        }
    }
}
