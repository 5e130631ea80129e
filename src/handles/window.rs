//! Memory windows.

use std::ops::RangeBounds;

use parking_lot::Mutex;

use super::{Mr, Pd, Qp, report_leak};
use crate::raw::MwHandle;
use crate::{Access, Bind, Operands, RemoteAddr, Result, Rkey, WindowType, Wr};

/// A key of its own onto part of a region, which a QP grants and revokes with no system call.
///
/// ```
/// # use verbsim::*;
/// /// Lets `qp`'s peer read the first 64 bytes, until `Wr::invalidate` revokes the key.
/// fn lend(qp: &Qp, window: &Window, region: &Region) -> Result<RemoteAddr> {
///     let bind = window.bind(region, ..64, Access::REMOTE_READ);
///     qp.post(Wr::bind(bind))?;
///     Ok(bind.remote())
/// }
/// ```
#[derive(Debug)]
pub struct Window {
    pd: Pd,
    handle: MwHandle,
    /// The key of the latest [`Window::bind`].
    rkey: Mutex<Rkey>,
}

impl Pd {
    /// Creates a window that is not bound.
    pub fn alloc_window(&self, kind: WindowType) -> Result<Window> {
        // SAFETY: the handle is live.
        let (handle, rkey) = unsafe { self.context().verbs().alloc_mw(self.handle(), kind) }?;
        self.context().leftovers().note_new_window();
        Ok(Window { pd: self.clone(), handle, rkey: Mutex::new(rkey) })
    }
}

impl Window {
    /// Describes a bind to `range` of `region`, which needs `MW_BIND`, under the window's next key.
    /// Make it a request with [`Wr::bind`]. Type 2 posts that; type 1 takes [`Qp::bind_window`].
    pub fn bind<'a>(
        &'a self,
        region: &'a Mr,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> Bind<'a> {
        let window = (self.handle, self.pd.context().id());
        // SAFETY: the value borrows both, and context ids are unique in the process.
        let mut bind = unsafe { Bind::new(window, (region.handle(), region.pd().context().id())) };
        let mut rkey = self.rkey.lock();
        *rkey = rkey.next();
        ((bind.addr, bind.len), bind.access, bind.rkey) = (region.locate(range), access, *rkey);
        bind
    }

    /// Its name for [`Context::verbs`](crate::Context::verbs).
    pub fn handle(&self) -> MwHandle {
        self.handle
    }
}

impl Qp {
    /// Posts a type 1 window's [`Wr::bind`], and gives what a peer needs once that has run.
    pub fn bind_window(&self, request: Wr<'_>) -> Result<RemoteAddr> {
        self.check_borrowed("bind_mw", &request)?;
        // SAFETY: the QP is live, and so is what the request borrows, which is this context's.
        let rkey = unsafe { self.context().verbs().bind_mw(self.handle(), &request) }?;
        let addr = if let Operands::Bind(bind) = request.operands { bind.addr } else { 0 };
        Ok(RemoteAddr { addr, rkey })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let context = self.pd.context();
        // SAFETY: the handle is live, and this is its only holder.
        report_leak(unsafe { context.verbs().dealloc_mw(self.handle) });
        context.leftovers().note_window_gone();
    }
}
