//! Protection domains.

use std::sync::Arc;

use super::{Context, report_leak};
use crate::Result;
use crate::raw::PdHandle;

/// A protection domain: a QP can use only the regions of its own. Clones are the same domain.
#[derive(Clone, Debug)]
pub struct Pd(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    handle: PdHandle,
}

impl Context {
    /// Creates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        Ok(Pd(Arc::new(Inner { handle: self.verbs().alloc_pd()?, context: self.clone() })))
    }
}

impl Pd {
    /// The context that it is on.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> PdHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().dealloc_pd(self.handle) });
    }
}
