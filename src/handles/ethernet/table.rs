//! Indirection tables, and the hash QPs that use them.

use std::sync::Arc;

use super::WorkQueue;
use crate::handles::report_leak;
use crate::raw::{Rss, TableHandle};
use crate::{Context, HashFields, QpCaps, QpConfig, Result};

/// The work queues among which a hash QP chooses. Clones are the same table.
#[derive(Clone, Debug)]
pub struct IndirectionTable(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    handle: TableHandle,
    entries: Vec<WorkQueue>,
}

impl Context {
    /// Creates an indirection table, in which a work queue may stand more than once. `EINVAL` unless
    /// its length is a power of two within the device's limit.
    pub fn create_indirection_table(&self, entries: &[WorkQueue]) -> Result<IndirectionTable> {
        for wq in entries {
            self.check_owns(wq.pd().context().id(), "create_rwq_ind_table", "work queue")?;
        }
        let handles: Vec<_> = entries.iter().map(WorkQueue::handle).collect();
        // SAFETY: every handle is this context's, and the table keeps it alive.
        let handle = unsafe { self.verbs().create_table(&handles) }?;
        let (context, entries) = (self.clone(), entries.to_vec());
        Ok(IndirectionTable(Arc::new(Inner { context, handle, entries })))
    }
}

impl QpConfig {
    /// Makes a raw packet QP a hash QP, which spreads its frames over `table` by the Toeplitz hash of
    /// `fields`, with a `key` of 40 bytes. It has no queues and no states, and must be given no CQ.
    pub fn rss(mut self, table: &IndirectionTable, key: &[u8], fields: HashFields) -> Self {
        self.init.rss = Some(Rss::toeplitz(table.handle(), key, fields));
        self.init.caps = QpCaps::default();
        self.table = Some((table.context().id(), table.0.clone()));
        self
    }
}

impl IndirectionTable {
    /// Its work queues. A frame goes to the one at the low bits of its hash.
    pub fn entries(&self) -> &[WorkQueue] {
        &self.0.entries
    }

    /// The context that it is on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> TableHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().destroy_table(self.handle) });
    }
}
