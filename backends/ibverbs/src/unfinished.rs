//! Keeping efa's provider from a completion that has outlived its queue.
//!
//! It leaves a QP's completions in the CQ across a reset or a destroy. Polling one then returns an
//! index to a full pool, of that QP or of the next with its number, and writes out of bounds. On
//! efa every request completes, so counting them tells whether any can be left.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use verbsim_api::{CqHandle, Errno, Error, QpInit, Qpn, Result};

use crate::cq::Cq;
use crate::sys::unboxed;

const LOOKS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(1);

/// A QP's requests whose completions the provider has not yet read.
pub struct Unfinished {
    qpn: Qpn,
    /// Below zero only while a post has yet to count what has completed already.
    count: Arc<AtomicIsize>,
    /// Without repeats.
    cqs: Vec<CqHandle>,
}

fn cqs_of(init: &QpInit) -> Vec<CqHandle> {
    let mut cqs: Vec<_> = init.send_cq.into_iter().chain(init.recv_cq).collect();
    cqs.dedup();
    cqs
}

/// A new QP would make the provider read parts of the CQ that it has stopped looking at.
///
/// # Safety
///
/// The CQs in `init` must be live.
pub unsafe fn check_cqs_are_clean(init: &QpInit) -> Result<()> {
    // SAFETY: the caller's promise.
    let is_stale = |cq: &CqHandle| unsafe { unboxed::<Cq>(cq.0) }.is_stale.load(Ordering::Relaxed);
    if cqs_of(init).iter().any(is_stale) {
        let cause = "the CQ may hold completions of a destroyed QP, which efa cannot skip";
        return Err(Error::new(Errno::EBUSY, cause).in_call("create_qp"));
    }
    Ok(())
}

impl Unfinished {
    /// # Safety
    ///
    /// The CQs in `init` must stay live until [`Self::destroy`] succeeds.
    pub unsafe fn new(qpn: Qpn, init: &QpInit) -> Self {
        let unfinished = Self { qpn, count: Arc::default(), cqs: cqs_of(init) };
        unfinished.cqs().for_each(|cq| cq.start_counting().add_requests(qpn, &unfinished.count));
        unfinished
    }

    fn cqs(&self) -> impl Iterator<Item = &Cq> {
        // SAFETY: the promise made to `new`.
        self.cqs.iter().map(|cq| unsafe { unboxed::<Cq>(cq.0) })
    }

    #[inline]
    pub fn add(&self, posted: usize) {
        self.count.fetch_add(posted.cast_signed(), Ordering::Relaxed);
    }

    pub fn any(&self) -> bool {
        self.count.load(Ordering::Relaxed) != 0
    }

    /// Has `flush` end the requests, and for a moment moves completions to the CQs' backlogs.
    pub fn collect(&self, flush: impl FnOnce()) {
        if self.any() {
            flush();
        }
        for look in (0..LOOKS).take_while(|_| self.any()) {
            std::thread::sleep(if look == 0 { Duration::ZERO } else { PAUSE });
            // SAFETY: the promise made to `new`.
            self.cqs().for_each(|cq| _ = unsafe { cq.empty_after(|| Ok(())) });
        }
    }

    /// Runs `destroy`. No QP may be created meanwhile, since it could take the number.
    pub fn destroy(&self, destroy: &dyn Fn() -> Result<()>) -> Result<()> {
        let is_stale = self.any();
        let cqs: Vec<_> = self.cqs().collect();
        // SAFETY: the promise made to `new`.
        unsafe {
            match cqs[..] {
                [only] if is_stale => only.empty_after(destroy),
                [first, second] if is_stale => first.empty_after(|| second.empty_after(destroy)),
                _ => destroy(),
            }?;
        }
        for cq in cqs {
            cq.counted.remove_requests(self.qpn);
            cq.is_stale.fetch_or(is_stale, Ordering::Relaxed);
        }
        Ok(())
    }
}
