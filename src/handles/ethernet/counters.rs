//! Flow counters.

use std::sync::Arc;

use crate::handles::report_leak;
use crate::raw::CountersHandle;
use crate::{Context, CounterKind, Result};

/// Numbered counters of the frames that some flows match. Clones are the same set.
#[derive(Clone, Debug)]
pub struct Counters(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    handle: CountersHandle,
}

impl Context {
    /// Creates a set of flow counters, which is empty until [`attach`](Counters::attach) fills it.
    pub fn create_counters(&self) -> Result<Counters> {
        let handle = self.verbs().create_counters()?;
        Ok(Counters(Arc::new(Inner { context: self.clone(), handle })))
    }
}

impl Counters {
    /// Adds `kind` to the counter at `index`; `EBUSY` while a flow uses the set.
    pub fn attach(&self, index: u32, kind: CounterKind) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().attach_counter(self.handle(), index, kind) }
    }

    /// Reads the counters, by their index. `EINVAL` unless a flow uses the set, and `into` reaches
    /// every attached index.
    pub fn read(&self, into: &mut [u64]) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().read_counters(self.handle(), into) }
    }

    /// The context that it is on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> CountersHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().destroy_counters(self.handle) });
    }
}
