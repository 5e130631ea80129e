//! What a task can wait for, and the plain way to block on one.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::{ChannelHandle, CqHandle};

/// Something to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// A completion in this CQ.
    Cq(CqHandle),
    /// A notification on this channel.
    Channel(ChannelHandle),
    /// An asynchronous event on the context.
    AsyncEvent,
    /// This reading of [`Verbs::now`](crate::Verbs::now).
    Time(Duration),
}

/// Names one [`Verbs::watch`](crate::Verbs::watch).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub u64);

struct Unparker {
    thread: Thread,
    // A nested wait on the same thread may use up the park token, so the wake-up is kept here.
    woken: AtomicBool,
}

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

/// Runs `task` to its end on this thread, which sleeps whenever the task does.
pub fn park_until_done(mut task: Pin<&mut dyn Future<Output = ()>>) {
    let unparker = Arc::new(Unparker { thread: thread::current(), woken: AtomicBool::new(false) });
    let waker = Waker::from(Arc::clone(&unparker));
    while task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        while !unparker.woken.swap(false, Ordering::Acquire) {
            thread::park();
        }
    }
}
