//! Address handles.

use super::{Pd, report_leak};
use crate::raw::AhHandle;
use crate::{AhAttr, Destination, Qpn, Result};

/// A path that datagrams can take. Keep it until they have completed: some devices look it up late.
#[derive(Debug)]
pub struct Ah {
    pd: Pd,
    handle: AhHandle,
}

impl Pd {
    /// Creates an address handle. RoCE gives `EINVAL` without a global route, and `ETIMEDOUT` if
    /// the peer's address cannot be resolved.
    pub fn create_ah(&self, attr: &AhAttr) -> Result<Ah> {
        // SAFETY: the handle is live.
        let handle = unsafe { self.context().verbs().create_ah(self.handle(), attr) }?;
        Ok(Ah { pd: self.clone(), handle })
    }
}

impl Ah {
    /// A QP at the far end of the path, for [`Wr::to`](crate::Wr::to).
    pub fn to(&self, qpn: Qpn, qkey: u32) -> Destination<'_> {
        // SAFETY: the value borrows `self`, and context ids are unique in the process.
        unsafe { Destination::new(self.handle, self.pd.context().id(), qpn, qkey) }
    }

    /// A DC target at the far end of the path, with its access key.
    pub fn to_dct(&self, number: Qpn, key: u64) -> Destination<'_> {
        let mut destination = self.to(number, 0);
        destination.dc_key = key;
        destination
    }

    /// Has DC requests on this path share their congestion control with a QP. It needs a global route.
    pub fn map_to_qp(&self, qpn: Qpn) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.pd.context().verbs().map_ah_to_qp(self.handle, qpn) }
    }

    /// Its name for [`Context::verbs`](crate::Context::verbs).
    pub fn handle(&self) -> AhHandle {
        self.handle
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only holder.
        report_leak(unsafe { self.pd.context().verbs().destroy_ah(self.handle) });
    }
}
