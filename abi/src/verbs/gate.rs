//! The lock that is held from one call to another, as from `ibv_wr_start` to `ibv_wr_complete`.

use std::sync::atomic::{AtomicUsize, Ordering};

const OPEN: usize = 0;

/// Like a provider's spin lock, any thread may leave it, whether or not it is held. It only makes
/// threads take turns; the data that they share has a mutex too.
#[derive(Default)]
pub struct Gate {
    holder: AtomicUsize,
}

impl Gate {
    /// The thread that holds it passes at once.
    #[inline]
    pub fn enter(&self) {
        // SAFETY: it has no conditions.
        let this = unsafe { libc::pthread_self() } as usize;
        let take =
            || self.holder.compare_exchange(OPEN, this, Ordering::Acquire, Ordering::Relaxed);
        while take().is_err_and(|holder| holder != this) {
            std::thread::yield_now();
        }
    }

    #[inline]
    pub fn leave(&self) {
        self.holder.store(OPEN, Ordering::Release);
    }
}
