//! The memory of queues that are empty. A queue borrows some when it gets an entry and gives it back
//! with its last, so an idle QP holds none, and a busy one allocates none.

use std::collections::VecDeque;

/// What the spares of one kind may take. Queues that give back more have theirs freed.
const MOST_BYTES: usize = 4 << 20;

pub(crate) struct Spares<T> {
    queues: Vec<VecDeque<T>>,
    /// The entries that they have room for.
    room: usize,
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self { queues: Vec::new(), room: 0 }
    }
}

impl<T> Spares<T> {
    /// Call it before `queue` gets an entry.
    #[inline]
    pub fn lend(&mut self, queue: &mut VecDeque<T>) {
        if queue.capacity() == 0 {
            self.lend_one(queue);
        }
    }

    /// Call it after `queue` has lost an entry.
    #[inline]
    pub fn reclaim(&mut self, queue: &mut VecDeque<T>) {
        if queue.is_empty() {
            self.take_back(std::mem::take(queue));
        }
    }

    fn lend_one(&mut self, queue: &mut VecDeque<T>) {
        *queue = self.queues.pop().unwrap_or_else(|| VecDeque::with_capacity(1));
        self.room = self.room.saturating_sub(queue.capacity());
    }

    fn take_back(&mut self, queue: VecDeque<T>) {
        let room = self.room + queue.capacity();
        if queue.capacity() > 0 && room * size_of::<T>() <= MOST_BYTES {
            self.room = room;
            self.queues.push(queue);
        }
    }
}

/// Whether a collection that is now empty has room for so many entries that it should be freed. A
/// million QPs may have been busy at once.
#[inline]
pub(crate) fn is_oversized<T>(capacity: usize) -> bool {
    capacity * size_of::<T>() > MOST_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_queue_holds_nothing_and_the_spares_are_bounded() {
        let mut spares = Spares::default();
        let mut queues = vec![VecDeque::new(); 2 * MOST_BYTES / 1024];
        for queue in &mut queues {
            spares.lend(queue);
            queue.push_back([0_u8; 1024]);
            spares.reclaim(queue);
            assert_eq!(queue.len(), 1);
        }
        for queue in &mut queues {
            queue.pop_front();
            spares.reclaim(queue);
            assert_eq!(queue.capacity(), 0);
        }
        assert_eq!(spares.queues.iter().map(VecDeque::capacity).sum::<usize>(), MOST_BYTES / 1024);
    }
}
