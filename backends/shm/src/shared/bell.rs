//! How one process wakes the thread of another, with no system call unless it sleeps.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

use super::{Arena, Window};

/// The most processes that can be in a fabric at once.
pub(crate) const MAX_MEMBERS: u16 = 4096;
/// A cache line for each.
const STRIDE: usize = 64;
pub(super) const LEN: usize = MAX_MEMBERS as usize * STRIDE;

const RUNG: u32 = 1;
const SLEEPING: u32 = 2;
/// Without it, only what is urgent rings.
const WANTS_EVERYTHING: u32 = 4;

#[derive(Clone)]
pub(crate) struct Bells(Arc<Window>);

impl Bells {
    pub fn map(arena: &Arena) -> io::Result<Self> {
        arena.map(0, LEN).map(Arc::new).map(Self)
    }

    pub fn get(&self, index: u16) -> Bell {
        Bell { window: Arc::clone(&self.0), offset: usize::from(index % MAX_MEMBERS) * STRIDE }
    }
}

#[derive(Clone)]
pub(crate) struct Bell {
    window: Arc<Window>,
    offset: usize,
}

impl Bell {
    fn state(&self) -> &AtomicU32 {
        self.window.word(self.offset)
    }

    fn has_notices(&self) -> &AtomicU32 {
        self.window.word(self.offset + size_of::<u32>())
    }

    fn is_watching(&self) -> &AtomicU32 {
        self.window.word(self.offset + 2 * size_of::<u32>())
    }

    /// Has the owner look at what has just been written.
    pub fn ring(&self, is_urgent: bool) {
        fence(SeqCst);
        self.wake(is_urgent);
    }

    /// The same for a message, unless the owner is watching its rings.
    #[inline]
    pub fn announce(&self, is_urgent: bool) {
        fence(SeqCst);
        if self.is_watching().load(SeqCst) == 0 {
            self.wake(is_urgent);
        }
    }

    /// No message wakes the owner during `watch`. Look for them once more after this.
    pub fn muffled<R>(&self, watch: impl FnOnce() -> R) -> R {
        self.is_watching().store(1, Relaxed);
        let result = watch();
        self.is_watching().store(0, Relaxed);
        fence(SeqCst);
        result
    }

    #[inline]
    fn wake(&self, is_urgent: bool) {
        let state = self.state().load(SeqCst);
        let is_wanted = is_urgent || state & WANTS_EVERYTHING != 0;
        // A sleeper is woken even if it has been rung: whoever did that may have died half way.
        if is_wanted
            && (state & RUNG == 0 || state & SLEEPING != 0)
            && self.state().fetch_or(RUNG, SeqCst) & SLEEPING != 0
        {
            _ = futex::wake(self.state(), Flags::empty(), 1);
        }
    }

    /// Tells the owner that the hub has notices for it.
    pub fn post(&self) {
        self.has_notices().store(1, SeqCst);
        self.ring(true);
    }

    #[inline]
    pub fn has_post(&self) -> bool {
        self.has_notices().load(SeqCst) != 0
    }

    /// Whether the hub has had notices since the last call.
    pub fn take_post(&self) -> bool {
        self.has_post() && self.has_notices().swap(0, SeqCst) != 0
    }

    /// Lasts until the end of the next sleep. Look for work once more after this.
    pub fn want_everything(&self) {
        self.state().fetch_or(WANTS_EVERYTHING, SeqCst);
        fence(SeqCst);
    }

    /// For a new owner. The last may have died while it was watching.
    pub fn take_over(&self) {
        self.is_watching().store(0, SeqCst);
    }

    /// Forgets earlier rings. Look for work after this.
    pub fn reset(&self) {
        self.state().store(0, SeqCst);
        fence(SeqCst);
    }

    /// Whether it has rung since the reset.
    pub fn has_rung(&self) -> bool {
        self.state().load(SeqCst) & RUNG != 0
    }

    /// Returns at once if it has rung since the reset.
    pub fn sleep(&self, longest: Option<Duration>) {
        let state = self.state().fetch_or(SLEEPING, SeqCst) | SLEEPING;
        if state & RUNG == 0 {
            let timeout = longest.and_then(|longest| Timespec::try_from(longest).ok());
            _ = futex::wait(self.state(), Flags::empty(), state, timeout.as_ref());
        }
    }
}
