//! A queue of messages from one process to one other.
//!
//! Each side counts the bytes that it has passed, keeps that count to itself, and publishes a copy.
//! A record starts on a cache line, with a word that has its lengths and is written last. Until then
//! the word is zero, so the consumer waits on the very line that brings a short message.
//!
//! | Part of a record | What the consumer does with it |
//! | --- | --- |
//! | The word, and the message | Copies it out, and checks it then |
//! | The *bulk*, from the next line on | Uses it where it lies, as bytes that may be anything |
//!
//! No record is cut at the ring's end. It runs on into an overhang.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use verbsim_sim::remote::{Bulk, Span, Unmapped};

use super::{Arena, GRANULE, RingPlace, Window};

const CAPACITY: u64 = 512 << 10;
pub(super) const LEN: usize = GRANULE + 2 * CAPACITY as usize;
/// Senders pause here. The rest is for the burst under way, and for answers, which cannot pause.
const HIGH_WATER: u64 = CAPACITY / 2;
const LOW_WATER: u64 = HIGH_WATER / 2;
/// The consumer looks for a request for room once in this many bytes, since that takes a fence.
const STRETCH: u64 = LOW_WATER / 8;

/// The header's fields, each in a cache line of its own.
const WRITTEN: usize = 0;
const READ: usize = 128;
const WANTS_ROOM: usize = 256;

const LINE: u64 = 64;
const WORD: usize = size_of::<u64>();

fn offset_of(position: u64) -> usize {
    GRANULE + (position % CAPACITY) as usize
}

fn word_at(window: &Window, position: u64) -> &AtomicU64 {
    window.counter(offset_of(position))
}

#[derive(Clone, Copy)]
struct Lengths {
    /// With the word, so it is never zero.
    head: u32,
    bulk: u32,
}

impl Lengths {
    fn from_word(word: u64) -> Self {
        Self { head: word as u32, bulk: (word >> 32) as u32 }
    }

    fn word(self) -> u64 {
        u64::from(self.bulk) << 32 | u64::from(self.head)
    }

    fn bulk_start(self) -> u64 {
        u64::from(self.head).next_multiple_of(LINE)
    }

    fn whole(self) -> u64 {
        self.bulk_start() + u64::from(self.bulk).next_multiple_of(LINE)
    }
}

pub(crate) struct Producer {
    window: Window,
    written: u64,
    /// The consumer's count when it was last looked at. Each look may take a line from its cache.
    read: u64,
    /// A position whose word has been zeroed ahead of need.
    cleared: u64,
}

impl Producer {
    pub fn map(arena: &Arena, RingPlace(offset): RingPlace) -> io::Result<Self> {
        Ok(Self { window: arena.map(offset, LEN)?, written: 0, read: 0, cleared: 0 })
    }

    /// How many bytes the consumer has taken.
    pub fn progress(&self) -> u64 {
        self.window.counter(READ).load(Ordering::Acquire)
    }

    #[inline]
    fn has_unread_up_to(&mut self, most: u64) -> bool {
        self.written.wrapping_sub(self.read) <= most || {
            self.read = self.progress();
            self.written.wrapping_sub(self.read) <= most
        }
    }

    /// If there is none for a burst, the consumer is asked to say when there is.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        if self.has_unread_up_to(HIGH_WATER) {
            return true;
        }
        let wants_room = self.window.word(WANTS_ROOM);
        if wants_room.load(Ordering::Relaxed) == 0 {
            wants_room.store(1, Ordering::SeqCst);
        }
        fence(Ordering::SeqCst);
        self.has_unread_up_to(HIGH_WATER)
    }

    /// Says whether the record fitted.
    #[inline]
    pub fn push(&mut self, message: &[u8], bulk: Option<&mut Bulk<'_>>) -> Result<bool, Unmapped> {
        let head = (WORD + message.len()) as u32;
        let lengths = Lengths { head, bulk: bulk.as_ref().map_or(0, |bulk| bulk.len) };
        // The two words that follow it must be free too.
        let most = CAPACITY.checked_sub(lengths.whole() + 2 * LINE);
        if !most.is_some_and(|most| self.has_unread_up_to(most)) {
            return Ok(false);
        }
        let (start, end) = (offset_of(self.written), self.written + lengths.whole());
        if let Some(Bulk { len, fill }) = bulk {
            self.cleared = 0;
            fill(self.window.lend(start + lengths.bulk_start() as usize, *len as usize))?;
        }
        if self.cleared != end {
            word_at(&self.window, end).store(0, Ordering::Relaxed);
        }
        self.window.write(start + WORD, message);
        // First, so that a mark covers whatever can be seen.
        self.window.counter(WRITTEN).store(end, Ordering::Relaxed);
        self.window.counter(start).store(lengths.word(), Ordering::Release);
        // If the next record takes one line, it need not wait for another.
        (self.written, self.cleared) = (end, end + LINE);
        word_at(&self.window, self.cleared).store(0, Ordering::Relaxed);
        Ok(true)
    }
}

/// The ring does not hold what a producer writes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Garbled;

pub(crate) struct Consumer {
    window: Window,
    read: u64,
    /// The end of the record that was last looked at.
    next: u64,
    mark: u64,
}

impl Consumer {
    pub fn map(arena: &Arena, RingPlace(offset): RingPlace) -> io::Result<Self> {
        Ok(Self { window: arena.map(offset, LEN)?, read: 0, next: 0, mark: 0 })
    }

    fn unread(&self) -> u64 {
        self.window.counter(WRITTEN).load(Ordering::Acquire).saturating_sub(self.read)
    }

    /// Notes how far it is filled now.
    pub fn mark(&mut self) {
        self.mark = self.read + if self.is_empty() { 0 } else { self.unread().min(CAPACITY) };
    }

    pub fn is_before_mark(&self) -> bool {
        self.read < self.mark
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        word_at(&self.window, self.read).load(Ordering::Acquire) == 0
    }

    /// Replaces `message` by the first one, if there is one, and says where its bulk lies.
    #[inline]
    pub fn peek(&mut self, message: &mut Vec<u8>) -> Result<Option<Span>, Garbled> {
        let start = offset_of(self.read);
        let lengths = match self.window.counter(start).load(Ordering::Acquire) {
            0 => return Ok(None),
            word => Lengths::from_word(word),
        };
        // It is looked at as soon as this record has been handled.
        self.window.prefetch(offset_of(self.read + lengths.whole()));
        let len = (lengths.head as usize).checked_sub(WORD);
        message.resize(len.filter(|_| lengths.whole() < CAPACITY).ok_or(Garbled)?, 0);
        self.window.read(start + WORD, message);
        self.next = self.read + lengths.whole();
        Ok(Some(self.window.span(start + lengths.bulk_start() as usize, lengths.bulk as usize)))
    }

    /// Gives up the record that was last looked at. Says whether the producer has asked for the
    /// room that there now is.
    #[inline]
    pub fn pass(&mut self) -> bool {
        let before = std::mem::replace(&mut self.read, self.next);
        self.window.counter(READ).store(self.read, Ordering::Release);
        if before / STRETCH == self.read / STRETCH {
            return false;
        }
        fence(Ordering::SeqCst);
        let wants_room = self.window.word(WANTS_ROOM);
        wants_room.load(Ordering::SeqCst) != 0
            && self.unread() <= LOW_WATER
            && wants_room.swap(0, Ordering::SeqCst) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring() -> (Producer, Consumer) {
        let mut arena = Arena::create().unwrap();
        let place = arena.add_ring().unwrap();
        (Producer::map(&arena, place).unwrap(), Consumer::map(&arena, place).unwrap())
    }

    /// No byte is zero, so whatever is left from an earlier lap could pass for a record.
    fn bytes(number: usize, most: usize) -> Vec<u8> {
        (0..number * 7 % most).map(|index| (index + number) as u8 | 1).collect()
    }

    /// Runs of short messages, long ones, and ones with a bulk.
    fn record(number: usize) -> (Vec<u8>, Vec<u8>) {
        match number / 5 % 3 {
            0 => (bytes(number, 57), Vec::new()),
            1 => (bytes(number, 9001), Vec::new()),
            _ => (bytes(number, 130), bytes(number, 20_001)),
        }
    }

    fn push(producer: &mut Producer, (message, bulk): &(Vec<u8>, Vec<u8>)) -> bool {
        let fill = &mut |into: &mut [u8]| {
            into.copy_from_slice(bulk);
            Ok(())
        };
        let mut bulk = (!bulk.is_empty()).then_some(Bulk { len: bulk.len() as u32, fill });
        producer.push(message, bulk.as_mut()).unwrap()
    }

    fn pop(consumer: &mut Consumer) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut message = Vec::new();
        let span = consumer.peek(&mut message).unwrap()?;
        let mut bulk = vec![0; span.len];
        verbsim_sim::remote::trusted_memory().read(span, &mut bulk).unwrap();
        consumer.pass();
        Some((message, bulk))
    }

    #[test]
    fn records_arrive_whole_and_in_order_across_the_wrap() {
        let (mut producer, mut consumer) = ring();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for record in (0..3000).map(record) {
                    while !push(&mut producer, &record) {
                        std::thread::yield_now();
                    }
                }
            });
            for number in 0..3000 {
                while consumer.is_empty() {
                    std::thread::yield_now();
                }
                assert!(pop(&mut consumer) == Some(record(number)), "record {number}");
            }
        });
        assert!(producer.progress() > 10 * CAPACITY);
    }

    #[test]
    fn neither_an_earlier_lap_nor_a_failed_push_passes_for_a_record() {
        let (mut producer, mut consumer) = ring();
        for number in 0..1000 {
            assert!(push(&mut producer, &record(number)));
            let fill = &mut |into: &mut [u8]| {
                into.fill(1);
                Err(Unmapped)
            };
            assert!(
                number % 2 == 0 || producer.push(&[], Some(&mut Bulk { len: 999, fill })).is_err()
            );
            assert!(pop(&mut consumer) == Some(record(number)) && consumer.is_empty(), "{number}");
        }
        assert!(producer.progress() > 2 * CAPACITY);
    }

    #[test]
    fn a_ring_that_is_filled_to_the_brim_loses_nothing() {
        let (mut producer, mut consumer) = ring();
        let record = |number| (bytes(number, 57), Vec::new());
        let count = (0..).take_while(|&number| push(&mut producer, &record(number))).count();
        assert!(std::iter::from_fn(|| pop(&mut consumer)).eq((0..count).map(record)));
    }

    #[test]
    fn a_producer_that_lacks_room_is_told_once_when_there_is_plenty() {
        let (mut producer, mut consumer) = ring();
        while producer.has_room() {
            assert!(producer.push(&[0; 1016], None).unwrap());
        }
        let mut reliefs = Vec::new();
        while consumer.peek(&mut Vec::new()).unwrap().is_some() {
            reliefs.extend(consumer.pass().then(|| consumer.unread()));
        }
        assert!(matches!(reliefs[..], [at] if (LOW_WATER - STRETCH..=LOW_WATER).contains(&at)));
    }

    #[test]
    fn counts_and_lengths_that_cannot_be_are_refused() {
        for (head, bulk) in [(3, 0), (0, 1), (CAPACITY as u32, 0), (8, u32::MAX), (u32::MAX, 8)] {
            let (producer, mut consumer) = ring();
            word_at(&producer.window, 0).store(Lengths { head, bulk }.word(), Ordering::Release);
            assert_eq!(consumer.peek(&mut Vec::new()).err(), Some(Garbled), "{head}, {bulk}");
        }
        let (mut producer, consumer) = ring();
        consumer.window.counter(READ).store(2 * CAPACITY, Ordering::Release);
        let taken = (0..).take_while(|_| producer.push(&[0], None).unwrap()).count();
        assert!(taken as u64 * LINE < CAPACITY);
    }

    #[test]
    fn a_place_outside_the_file_is_refused() {
        assert!(Consumer::map(&Arena::create().unwrap(), RingPlace(1 << 30)).is_err());
    }
}
