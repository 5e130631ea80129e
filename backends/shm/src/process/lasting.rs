//! A value that is made once, and serves the children of a `fork` too.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Unlike a `OnceLock`, a `fork` cannot catch it while another thread fills it. It is never freed.
pub struct Lasting<T>(AtomicPtr<T>);

impl<T: Send + Sync> Lasting<T> {
    /// An empty one.
    #[expect(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Several threads may `make` it at once. All get the first one's.
    pub fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        if self.0.load(Ordering::Acquire).is_null() {
            let (none, made) = (null_mut(), Box::into_raw(Box::new(make()?)));
            if self.0.compare_exchange(none, made, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(made) });
            }
        }
        // SAFETY: it is set by now, and never changes again.
        Ok(unsafe { &*self.0.load(Ordering::Acquire) })
    }
}
