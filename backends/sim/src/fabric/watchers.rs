//! Tasks that wait for a queue or a time.
//!
//! A waker is the user's code, and waking or dropping one may call back into the fabric. So neither
//! happens here, under the lock: wakers are handed out.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use verbsim_api::WatchId;
use verbsim_api::cm::ChannelHandle;

use crate::model::{Queue, Time};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Awaited {
    Queue(u32, Queue),
    /// An event channel of this host's rdma_cm.
    Cm(usize, ChannelHandle),
    Time(Time),
    /// This device's going or coming.
    Presence(u32),
}

#[derive(Default)]
pub(super) struct Watchers {
    last_id: u64,
    all: BTreeMap<WatchId, (Awaited, Waker)>,
    by_queue: FxHashMap<Awaited, SmallVec<[WatchId; 1]>>,
    by_time: BTreeSet<(Time, WatchId)>,
    /// To be woken once the lock is released.
    pub woken: SmallVec<[Waker; 2]>,
}

impl Watchers {
    /// With nothing left to await, the waker is woken at once.
    pub fn add(&mut self, awaited: Option<Awaited>, waker: Waker) -> WatchId {
        self.last_id += 1;
        let id = WatchId(self.last_id);
        let Some(awaited) = awaited else {
            self.woken.push(waker);
            return id;
        };
        match awaited {
            Awaited::Time(at) => self.by_time.extend([(at, id)]),
            queue => self.by_queue.entry(queue).or_default().push(id),
        }
        self.all.insert(id, (awaited, waker));
        id
    }

    pub fn remove(&mut self, id: WatchId) -> Option<Waker> {
        let (awaited, waker) = self.all.remove(&id)?;
        match awaited {
            Awaited::Time(at) => _ = self.by_time.remove(&(at, id)),
            queue => {
                if let Entry::Occupied(mut ids) = self.by_queue.entry(queue) {
                    ids.get_mut().retain(|other| *other != id);
                    if ids.get().is_empty() {
                        ids.remove();
                    }
                }
            }
        }
        Some(waker)
    }

    pub fn queue_is_ready(&mut self, queue: Awaited) {
        if self.by_queue.is_empty() {
            return;
        }
        for id in self.by_queue.remove(&queue).unwrap_or_default() {
            self.wake(id);
        }
    }

    /// Wakes those that wait for `queue`, which is ready: now, or as `late` as that.
    #[inline]
    pub fn wake_for(&mut self, queue: Awaited, late: Option<Time>) {
        let Some(at) = late else { return self.queue_is_ready(queue) };
        for id in self.by_queue.remove(&queue).unwrap_or_default() {
            self.all.entry(id).and_modify(|(awaited, _)| *awaited = Awaited::Time(at));
            self.by_time.insert((at, id));
        }
    }

    /// Wakes all that wait for something of a device.
    pub fn wake_all_on(&mut self, nic: u32) {
        let is_on_it = |awaited: &Awaited| matches!(*awaited, Awaited::Queue(of, _) | Awaited::Presence(of) if of == nic);
        for awaited in self.awaited().filter(is_on_it).collect::<Vec<_>>() {
            self.queue_is_ready(awaited);
        }
    }

    pub fn time_is(&mut self, now: Time) {
        while let Some(&(_, id)) = self.by_time.first().filter(|(at, _)| *at <= now) {
            self.wake(id);
        }
    }

    fn wake(&mut self, id: WatchId) {
        let waker = self.remove(id);
        self.woken.extend(waker);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// What is waited for, in the order in which the waits began.
    pub fn awaited(&self) -> impl Iterator<Item = Awaited> {
        self.all.values().map(|&(awaited, _)| awaited)
    }
}
