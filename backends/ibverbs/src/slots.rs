//! Knowing when a send queue is full, for mlx5's QPs that take batches.
//!
//! When a batch's *first* request finds the queue full, mlx5 notes the error and still builds the
//! request, over the last one of the batch before. Nothing in its interface asks whether there is
//! room, so the slots are counted here, and such a batch never starts.
//!
//! The count is mlx5's own: a completion frees its slot and all before it, whatever their DC
//! streams. SRD completes in any order, but efa checks for room before it builds.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use parking_lot::Mutex;
use verbsim_api::{Completion, Qpn, SendFlags, Status, Wr};

struct Slot {
    wr_id: u64,
    is_signaled: bool,
}

pub struct SendSlots {
    size: u32,
    signal_all: bool,
    /// Whether a failed completion may be a receive's: it does not say.
    may_receive: bool,
    /// Oldest first. `None` from a failure that cannot be placed until the next reset.
    taken: Option<VecDeque<Slot>>,
}

impl SendSlots {
    pub fn new(size: u32, signal_all: bool, may_receive: bool) -> Self {
        Self { size, signal_all, may_receive, taken: Some(VecDeque::new()) }
    }

    pub fn is_full(&self) -> bool {
        self.taken.as_ref().map_or(0, VecDeque::len) >= self.size as usize
    }

    pub fn take(&mut self, requests: &[Wr<'_>]) {
        let Some(taken) = &mut self.taken else { return };
        taken.extend(requests.iter().map(|request| Slot {
            wr_id: request.wr_id,
            is_signaled: self.signal_all || request.flags.contains(SendFlags::SIGNALED),
        }));
    }

    pub fn reset(&mut self) {
        self.taken = Some(VecDeque::new());
    }

    fn free(&mut self, completion: &Completion) {
        let Some(taken) = &mut self.taken else { return };
        let next_signaled = || taken.iter().position(|slot| slot.is_signaled);
        let completed = if completion.status() == Status::SUCCESS {
            if completion.success().is_ok_and(|success| success.opcode.is_recv()) {
                return;
            }
            // With none, it is from before a reset.
            let Some(index) = next_signaled() else { return };
            Some(index)
        } else if self.may_receive {
            None
        } else {
            // A DC initiator outlives a stream's errors, so it is worth finding the request. It
            // need not be signalled, but cannot lie past one that is.
            let mut candidates = (0..next_signaled().map_or(taken.len(), |index| index + 1))
                .filter(|&index| taken[index].wr_id == completion.wr_id());
            candidates.next().filter(|_| candidates.next().is_none())
        };
        match completed {
            Some(index) => drop(taken.drain(..=index)),
            None => self.taken = None,
        }
    }
}

/// The counted QPs that complete on one CQ.
#[derive(Default)]
pub struct CountedQps {
    by_qpn: Mutex<HashMap<Qpn, Arc<Mutex<SendSlots>>>>,
    /// For `unfinished`.
    requests: Mutex<HashMap<Qpn, Arc<AtomicIsize>>>,
}

impl CountedQps {
    pub fn add(&self, qpn: Qpn, slots: &Arc<Mutex<SendSlots>>) {
        self.by_qpn.lock().insert(qpn, Arc::clone(slots));
    }

    /// A new QP may have the number already.
    pub fn remove(&self, qpn: Qpn, slots: &Arc<Mutex<SendSlots>>) {
        let mut by_qpn = self.by_qpn.lock();
        if by_qpn.get(&qpn).is_some_and(|held| Arc::ptr_eq(held, slots)) {
            by_qpn.remove(&qpn);
        }
    }

    pub fn add_requests(&self, qpn: Qpn, count: &Arc<AtomicIsize>) {
        self.requests.lock().insert(qpn, Arc::clone(count));
    }

    pub fn remove_requests(&self, qpn: Qpn) {
        self.requests.lock().remove(&qpn);
    }

    /// Posting takes the provider's CQ lock inside ours, so this must be called outside of that.
    pub fn note(&self, completion: &Completion) {
        if let Some(count) = self.requests.lock().get(&completion.qpn()) {
            count.fetch_sub(1, Ordering::Relaxed);
        }
        let Some(slots) = self.by_qpn.lock().get(&completion.qpn()).cloned() else { return };
        slots.lock().free(completion);
    }
}
