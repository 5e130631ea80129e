//! Knowing when a send queue is full, for QPs that take batches.
//!
//! When a batch's *first* request finds the queue full, mlx5 notes the error and still builds the
//! request, over the last one of the batch before. Nothing in its interface asks whether there is
//! room, so the slots are counted here, and such a batch never starts.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use verbsim_api::{Completion, Qpn, SendFlags, Status, Wr};

pub struct SendSlots {
    size: u64,
    signal_all: bool,
    posted: u64,
    freed: u64,
    /// What `freed` becomes as each signalled request is polled.
    signaled: VecDeque<u64>,
    /// A failure does not say which queue it is from. The count is then off until the next reset.
    has_lost_count: bool,
}

impl SendSlots {
    pub fn new(size: u32, signal_all: bool) -> Self {
        Self {
            size: size.into(),
            signal_all,
            posted: 0,
            freed: 0,
            signaled: VecDeque::new(),
            has_lost_count: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.size == 0 || (!self.has_lost_count && self.posted - self.freed >= self.size)
    }

    pub fn take(&mut self, requests: &[Wr<'_>]) {
        for request in requests {
            self.posted += 1;
            if !self.has_lost_count
                && (self.signal_all || request.flags.contains(SendFlags::SIGNALED))
            {
                self.signaled.push_back(self.posted);
            }
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.size as u32, self.signal_all);
    }
}

/// The counted QPs whose sends complete on one CQ.
#[derive(Default)]
pub struct CountedQps {
    /// Spares other CQs the lock.
    was_ever_used: AtomicBool,
    by_qpn: Mutex<HashMap<Qpn, Arc<Mutex<SendSlots>>>>,
}

impl CountedQps {
    #[inline]
    pub fn may_have_any(&self) -> bool {
        self.was_ever_used.load(Ordering::Acquire)
    }

    pub fn add(&self, qpn: Qpn, slots: &Arc<Mutex<SendSlots>>) {
        self.by_qpn.lock().insert(qpn, Arc::clone(slots));
        self.was_ever_used.store(true, Ordering::Release);
    }

    /// A new QP may have the number already.
    pub fn remove(&self, qpn: Qpn, slots: &Arc<Mutex<SendSlots>>) {
        let mut by_qpn = self.by_qpn.lock();
        if by_qpn.get(&qpn).is_some_and(|held| Arc::ptr_eq(held, slots)) {
            by_qpn.remove(&qpn);
        }
    }

    /// Posting takes the provider's CQ lock inside ours, so this must be called outside of that.
    pub fn note(&self, completion: &Completion) {
        let Some(slots) = self.by_qpn.lock().get(&completion.qpn()).cloned() else { return };
        let mut slots = slots.lock();
        if completion.status() != Status::SUCCESS {
            slots.has_lost_count = true;
        } else if completion.success().is_ok_and(|success| !success.opcode.is_recv()) {
            slots.freed = slots.signaled.pop_front().unwrap_or(slots.freed);
        }
    }
}
