//! Multicast groups.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Context, Qp, report_leak};
use crate::raw::QpHandle;
use crate::{Gid, Lid, Result};

/// The groups that a QP is attached to. A device will not destroy it before it has left them.
#[derive(Debug, Default)]
pub(super) struct Attachments(Mutex<BTreeMap<Gid, Lid>>);

impl Attachments {
    /// # Safety
    ///
    /// `qp` must be `context`'s, and live.
    pub unsafe fn detach_all(&mut self, context: &Context, qp: QpHandle) {
        for (gid, lid) in std::mem::take(self.0.get_mut()) {
            // SAFETY: the caller's promise.
            report_leak(unsafe { context.verbs().detach_mcast(qp, gid, lid) });
        }
    }
}

impl Qp {
    /// Has this UD QP receive a group's datagrams, which go to [`Qpn::MULTICAST`](crate::Qpn::MULTICAST).
    /// Doing so twice changes nothing, and dropping the QP detaches it.
    ///
    /// RoCE ignores `lid`. On InfiniBand, other ports' datagrams arrive only once this port has
    /// joined the group, as [`cm`](crate::cm) does.
    pub fn attach_multicast(&self, gid: Gid, lid: Lid) -> Result<()> {
        let mut attached = self.attachments().0.lock();
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().attach_mcast(self.handle(), gid, lid) }?;
        attached.entry(gid).or_insert(lid);
        Ok(())
    }

    /// Leaves a group; `EINVAL` if it was not attached with this GID and LID.
    pub fn detach_multicast(&self, gid: Gid, lid: Lid) -> Result<()> {
        let mut attached = self.attachments().0.lock();
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().detach_mcast(self.handle(), gid, lid) }?;
        attached.remove(&gid);
        Ok(())
    }
}
