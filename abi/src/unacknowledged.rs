//! The events that a destroy has to wait for.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::entry::{lock, warn};

/// How many of an object's events have been read and not acknowledged.
#[derive(Default)]
pub struct Unacknowledged {
    count: Mutex<Count>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Count {
    events: i64,
    is_awaited: bool,
}

impl Unacknowledged {
    pub fn add(&self) {
        lock(&self.count).events += 1;
    }

    /// `note` is the last chance to touch the object, which a waiting destroy may then free.
    pub fn acknowledge(&self, events: u32, note: impl FnOnce()) {
        let mut count = lock(&self.count);
        count.events -= i64::from(events);
        note();
        if count.is_awaited {
            self.has_changed.notify_all();
        }
    }

    /// Blocks until as many have been acknowledged as were read.
    pub fn wait(&self) {
        let mut count = lock(&self.count);
        if count.events < 0 {
            warn("more events were acknowledged than read, so this destroy blocks, as on hardware");
        }
        count.is_awaited = true;
        let done = self.has_changed.wait_while(count, |count| count.events != 0);
        drop(done.unwrap_or_else(PoisonError::into_inner));
    }
}
