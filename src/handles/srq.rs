//! Shared receive queues.

use std::sync::Arc;

use super::{Cq, Pd, Xrcd, report_leak};
use crate::raw::{SrqHandle, SrqInit};
use crate::{PostError, Recv, Result, SrqAttr, SrqChange, Srqn, Tag};

/// A receive queue that many QPs draw from. Clones are the same queue.
///
/// Its requests use the keys of its own protection domain. A QP that fails does not flush them.
#[derive(Clone, Debug)]
pub struct Srq(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    pd: Pd,
    handle: SrqHandle,
    tag: Tag,
    _xrc: Option<(Xrcd, Cq)>,
}

impl Pd {
    /// Creates a shared receive queue for at least `max_wr` requests of `max_sge` entries.
    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<Srq> {
        self.create_any_srq(max_wr, max_sge, None)
    }

    /// Creates one that `xrcd`'s target QPs serve by its [number](Srq::number), completing on `cq`.
    pub fn create_xrc_srq(&self, xrcd: &Xrcd, cq: &Cq, max_wr: u32, max_sge: u32) -> Result<Srq> {
        self.context().check_owns(xrcd.context().id(), "create_srq", "XRC domain")?;
        self.context().check_owns(cq.context().id(), "create_srq", "CQ")?;
        self.create_any_srq(max_wr, max_sge, Some((xrcd.clone(), cq.clone())))
    }

    fn create_any_srq(&self, max_wr: u32, max_sge: u32, xrc: Option<(Xrcd, Cq)>) -> Result<Srq> {
        let mut init = SrqInit::default();
        (init.max_wr, init.max_sge, init.tag) = (max_wr, max_sge, self.context().fresh_tag());
        init.xrc = xrc.as_ref().map(|(xrcd, cq)| (xrcd.handle(), cq.handle()));
        // SAFETY: every handle is this context's, and the SRQ keeps it alive.
        let handle = unsafe { self.context().verbs().create_srq(self.handle(), &init) }?;
        Ok(Srq(Arc::new(Inner { pd: self.clone(), handle, tag: init.tag, _xrc: xrc })))
    }
}

impl Srq {
    /// Posts one receive; `ENOMEM` if the queue is full.
    pub fn post_recv(&self, request: Recv) -> Result<()> {
        Ok(self.post_recv_list(&[request])?)
    }

    /// Posts receives, up to the first bad one.
    pub fn post_recv_list(&self, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { self.pd().context().verbs().post_srq_recv(self.handle(), requests) }
    }

    /// Resizes it, or arms its limit event.
    pub fn modify(&self, change: SrqChange) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.pd().context().verbs().modify_srq(self.handle(), &change) }
    }

    /// Its real size, and its limit.
    pub fn query(&self) -> Result<SrqAttr> {
        // SAFETY: the handle is live.
        unsafe { self.pd().context().verbs().query_srq(self.handle()) }
    }

    /// An XRC SRQ's number, for [`Wr::to_srq`](crate::Wr::to_srq).
    pub fn number(&self) -> Result<Srqn> {
        // SAFETY: the handle is live.
        unsafe { self.pd().context().verbs().srq_number(self.handle()) }
    }

    /// What its events call it.
    pub fn tag(&self) -> Tag {
        self.0.tag
    }

    /// Its protection domain.
    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// Its name for [`Context::verbs`](crate::Context::verbs).
    pub fn handle(&self) -> SrqHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.pd.context().verbs().destroy_srq(self.handle) });
    }
}
