//! XRC domains.

use std::sync::Arc;

use super::{Context, Qp, QpConfig, report_leak};
use crate::raw::XrcdHandle;
use crate::{QpType, Qpn, Result, XrcdInit};

/// An open XRC domain: its target QPs serve all of its SRQs, in whichever context or process those
/// are. Clones are the same handle.
#[derive(Clone, Debug)]
pub struct Xrcd(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    handle: XrcdHandle,
}

impl Context {
    /// Opens an XRC domain. A file that has none gives `EAGAIN` unless one is to be created, and
    /// one that has gives `EINVAL` if the open is exclusive.
    pub fn open_xrcd(&self, init: XrcdInit<'_>) -> Result<Xrcd> {
        Ok(Xrcd(Arc::new(Inner { handle: self.verbs().open_xrcd(&init)?, context: self.clone() })))
    }
}

impl Xrcd {
    /// Creates an `XRC_RECV` QP, in RESET. It has no protection domain and no queues.
    pub fn create_qp(&self, config: &QpConfig) -> Result<Qp> {
        Qp::create(self.context(), None, QpConfig { xrcd: Some(self.clone()), ..config.clone() })
    }

    /// Opens the domain's `XRC_RECV` QP with this number, which then lives until every handle on
    /// it has gone. `EINVAL` if there is none.
    pub fn open_qp(&self, qpn: Qpn) -> Result<Qp> {
        let mut config = QpConfig { xrcd: Some(self.clone()), ..QpConfig::new(QpType::XRC_RECV) };
        config.init.tag = self.context().fresh_tag();
        // SAFETY: the handle is live, and the QP keeps it so.
        let info = unsafe { self.context().verbs().open_qp(self.handle(), qpn, config.init.tag) }?;
        Ok(Qp::adopt(self.context(), None, info, config))
    }

    /// The context that it is on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> XrcdHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().close_xrcd(self.handle) });
    }
}
