//! A queue of messages from one process to one other.
//!
//! Each side counts the bytes that it has passed, keeps that count to itself, and publishes a copy.
//! A message is its length and its bytes, and is published whole.

use std::io;
use std::sync::atomic::{Ordering, fence};

use super::{Arena, GRANULE, RingPlace, Window};

const CAPACITY: usize = 512 << 10;
pub(super) const LEN: usize = GRANULE + CAPACITY;
/// Senders pause here. The rest is for the burst under way, and for answers, which cannot pause.
const HIGH_WATER: u64 = CAPACITY as u64 / 2;
const LOW_WATER: u64 = HIGH_WATER / 2;

/// The header's fields, each in a cache line of its own.
const WRITTEN: usize = 0;
const READ: usize = 128;
const WANTS_ROOM: usize = 256;
const LENGTH: usize = size_of::<u32>();

/// The one or two parts of the window that `len` bytes at `position` take: an offset, and a split.
fn wrap(position: u64, len: usize) -> (usize, usize) {
    let start = (position % CAPACITY as u64) as usize;
    (GRANULE + start, len.min(CAPACITY - start))
}

pub(crate) struct Producer {
    window: Window,
    written: u64,
}

impl Producer {
    pub fn map(arena: &Arena, RingPlace(offset): RingPlace) -> io::Result<Self> {
        Ok(Self { window: arena.map(offset, LEN)?, written: 0 })
    }

    /// How many bytes the consumer has taken.
    pub fn progress(&self) -> u64 {
        self.window.counter(READ).load(Ordering::Acquire)
    }

    fn unread(&self) -> u64 {
        self.written.wrapping_sub(self.progress())
    }

    /// If there is none for a burst, the consumer is asked to say when there is.
    pub fn has_room(&self) -> bool {
        if self.unread() <= HIGH_WATER {
            return true;
        }
        self.window.word(WANTS_ROOM).store(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.unread() <= HIGH_WATER
    }

    /// Says whether the message fitted.
    pub fn push(&mut self, message: &[u8]) -> bool {
        if self.unread().saturating_add((LENGTH + message.len()) as u64) > CAPACITY as u64 {
            return false;
        }
        for bytes in [&(message.len() as u32).to_ne_bytes(), message] {
            let (offset, split) = wrap(self.written, bytes.len());
            self.window.write(offset, &bytes[..split]);
            self.window.write(GRANULE, &bytes[split..]);
            self.written += bytes.len() as u64;
        }
        self.window.counter(WRITTEN).store(self.written, Ordering::Release);
        true
    }
}

/// The ring does not hold what a producer writes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Garbled;

pub(crate) struct Consumer {
    window: Window,
    read: u64,
    mark: u64,
}

impl Consumer {
    pub fn map(arena: &Arena, RingPlace(offset): RingPlace) -> io::Result<Self> {
        Ok(Self { window: arena.map(offset, LEN)?, read: 0, mark: 0 })
    }

    fn unread(&self) -> u64 {
        self.window.counter(WRITTEN).load(Ordering::Acquire).wrapping_sub(self.read)
    }

    /// Notes how far it is filled now.
    pub fn mark(&mut self) {
        self.mark = self.read.saturating_add(self.unread());
    }

    pub fn is_before_mark(&self) -> bool {
        self.read < self.mark
    }

    pub fn is_empty(&self) -> bool {
        self.unread() == 0
    }

    fn take(&mut self, into: &mut [u8]) {
        let (offset, split) = wrap(self.read, into.len());
        self.window.read(offset, &mut into[..split]);
        self.window.read(GRANULE, &mut into[split..]);
        self.read += into.len() as u64;
    }

    /// Replaces `message` by the next one, and says whether there was one.
    pub fn pop(&mut self, message: &mut Vec<u8>) -> Result<bool, Garbled> {
        let unread = match self.unread() {
            0 => return Ok(false),
            unread if unread <= CAPACITY as u64 => unread as usize,
            _ => return Err(Garbled),
        };
        let mut length = [0; LENGTH];
        self.take(&mut length);
        let len = u32::from_ne_bytes(length) as usize;
        if unread.checked_sub(LENGTH).is_none_or(|rest| len > rest) {
            return Err(Garbled);
        }
        message.resize(len, 0);
        self.take(message);
        self.window.counter(READ).store(self.read, Ordering::SeqCst);
        Ok(true)
    }

    /// Whether the producer has asked for the room that there now is.
    pub fn has_relieved(&self) -> bool {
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

    fn message(number: usize) -> Vec<u8> {
        (0..number * 7 % 9001).map(|index| (index + number) as u8).collect()
    }

    #[test]
    fn messages_arrive_whole_and_in_order_across_the_wrap() {
        let (mut producer, mut consumer) = ring();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..3000 {
                    while !producer.push(&message(number)) {
                        std::thread::yield_now();
                    }
                }
            });
            let mut got = Vec::new();
            for number in 0..3000 {
                while !consumer.pop(&mut got).unwrap() {
                    std::thread::yield_now();
                }
                assert!(got == message(number), "message {number}");
            }
        });
        assert!(producer.progress() > 10 * CAPACITY as u64);
    }

    #[test]
    fn a_producer_that_lacks_room_is_told_once_when_there_is_plenty() {
        let (mut producer, mut consumer) = ring();
        while producer.has_room() {
            assert!(producer.push(&[0; 1020]));
        }
        let mut reliefs = Vec::new();
        while consumer.pop(&mut Vec::new()).unwrap() {
            reliefs.extend(consumer.has_relieved().then(|| consumer.unread()));
        }
        assert_eq!(reliefs, [LOW_WATER]);
    }

    #[test]
    fn counts_and_lengths_that_cannot_be_are_refused() {
        for (written, len) in [(CAPACITY as u64 + 1, 0), (3, 0), (8, 5), (8, u32::MAX)] {
            let (producer, mut consumer) = ring();
            producer.window.write(GRANULE, &u32::to_ne_bytes(len));
            producer.window.counter(WRITTEN).store(written, Ordering::Release);
            assert_eq!(consumer.pop(&mut Vec::new()), Err(Garbled), "{written}, {len}");
        }
        let (mut producer, consumer) = ring();
        consumer.window.counter(READ).store(1, Ordering::Release);
        assert!(!producer.push(&[0]));
    }

    #[test]
    fn a_place_outside_the_file_is_refused() {
        assert!(Consumer::map(&Arena::create().unwrap(), RingPlace(1 << 30)).is_err());
    }
}
