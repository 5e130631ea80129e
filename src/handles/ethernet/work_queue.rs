//! Work queues.

use std::sync::Arc;

use crate::handles::report_leak;
use crate::raw::{WqHandle, WqInfo, WqInit};
use crate::{Cq, Pd, PostError, Qpn, Recv, Result, Tag, WqChange, WqFlags};

/// A work queue to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct WqConfig {
    init: WqInit,
    cq: Cq,
}

impl WqConfig {
    /// A queue for 64 receives of 2 entries each, which complete on `cq`.
    pub fn new(cq: &Cq) -> Self {
        Self { init: WqInit::new(cq.handle(), 64, 2), cq: cq.clone() }
    }

    /// How many receives it holds.
    pub fn depth(mut self, receives: u32) -> Self {
        self.init.max_wr = receives;
        self
    }

    /// How many scatter entries a receive may have.
    pub fn sges(mut self, receive: u32) -> Self {
        self.init.max_sge = receive;
        self
    }

    /// Adds offloads; `EOPNOTSUPP` if the device lacks one.
    pub fn flags(mut self, flags: WqFlags) -> Self {
        self.init.flags |= flags;
        self
    }
}

/// A receive queue that belongs to no QP, and gets frames through an
/// [`IndirectionTable`](super::IndirectionTable). Clones are the same queue.
#[derive(Clone, Debug)]
pub struct WorkQueue(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    pd: Pd,
    info: WqInfo,
    /// Holds the CQ.
    config: WqConfig,
}

impl Pd {
    /// Creates a work queue, in RESET; `EINVAL` for no receives, or more than the device's limits.
    pub fn create_wq(&self, config: &WqConfig) -> Result<WorkQueue> {
        let (context, mut config) = (self.context(), config.clone());
        context.check_owns(config.cq.context().id(), "create_wq", "CQ")?;
        config.init.tag = context.fresh_tag();
        // SAFETY: both handles are this context's, and the queue keeps them alive.
        let info = unsafe { context.verbs().create_wq(self.handle(), &config.init) }?;
        Ok(WorkQueue(Arc::new(Inner { pd: self.clone(), info, config })))
    }
}

impl WorkQueue {
    /// Changes its state or offloads. It goes from RESET to RDY, from there to any state, and from
    /// ERR to RESET; all else gives `EINVAL`. Leaving RESET discards its receives and completions.
    pub fn modify(&self, change: WqChange) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.pd().context().verbs().modify_wq(self.handle(), &change) }
    }

    /// Posts one receive; `ENOMEM` if the queue is full. One posted in RESET is lost.
    #[inline]
    pub fn post_recv(&self, request: Recv) -> Result<()> {
        Ok(self.post_recv_list(&[request])?)
    }

    /// Posts receives, up to the first bad one.
    #[inline]
    pub fn post_recv_list(&self, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { self.pd().context().verbs().post_wq_recv(self.handle(), requests) }
    }

    /// Its number, which its completions give as their [`qpn`](crate::Completion::qpn). mlx5 may
    /// put the flow tag there instead, so tell queues apart by their CQs or their requests' ids.
    pub fn number(&self) -> Qpn {
        self.0.info.number
    }

    /// How many receives it really holds.
    pub fn max_wr(&self) -> u32 {
        self.0.info.max_wr
    }

    /// How many scatter entries a receive may really have.
    pub fn max_sge(&self) -> u32 {
        self.0.info.max_sge
    }

    /// What its events call it.
    pub fn tag(&self) -> Tag {
        self.0.config.init.tag
    }

    /// Its protection domain.
    #[inline]
    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// Its name for [`Context::verbs`](crate::Context::verbs).
    #[inline]
    pub fn handle(&self) -> WqHandle {
        self.0.info.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.pd.context().verbs().destroy_wq(self.info.handle) });
    }
}
