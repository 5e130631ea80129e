//! The usual posts and polls without the trait, so that they inline into their caller as C's do.
//!
//! A request that inlines is never built in memory. What these calls do not take, they leave
//! untouched, and it goes through the trait.

use std::any::Any;
use std::num::NonZeroU64;
use std::slice;

use verbsim_api::{Completion, CqHandle, PostError, QpHandle, Recv, Result, Verbs, Wr};

use crate::context::HwContext;
use crate::cq::Cq;
use crate::qp::Qp;
use crate::sys::unboxed;

fn is_ours(verbs: &dyn Verbs) -> bool {
    (verbs as &dyn Any).is::<HwContext>()
}

/// A QP's direct posts. Each `unsafe` method needs its handle to be live.
#[derive(Clone, Copy, Debug, Default)]
pub struct DirectQp {
    /// The handle, if it takes plain lists.
    sends: Option<NonZeroU64>,
    /// The handle, if it takes plain receives.
    receives: Option<NonZeroU64>,
}

#[expect(clippy::missing_safety_doc, reason = "it stands on the type")]
impl DirectQp {
    /// For a handle of `verbs`. If that is another backend, it takes nothing.
    pub unsafe fn of(verbs: &dyn Verbs, handle: QpHandle) -> Self {
        if !is_ours(verbs) {
            return Self::default();
        }
        // SAFETY: the caller's promise.
        let (qp, handle) = (unsafe { unboxed::<Qp>(handle.0) }, NonZeroU64::new(handle.0));
        Self {
            sends: handle.filter(|_| qp.takes_plain_lists),
            receives: handle.filter(|_| qp.takes_plain_receives),
        }
    }

    /// Posts a plain request with one entry, or with inline bytes.
    #[inline(always)]
    pub unsafe fn post(self, request: &Wr<'_>) -> Option<Result<(), PostError>> {
        // SAFETY: the caller's promise.
        unsafe { unboxed::<Qp>(self.sends?.get()).post_plain::<1>(slice::from_ref(request)) }
    }

    /// Posts a list if all of its requests are plain. Those name no object.
    #[inline]
    pub unsafe fn post_list(self, requests: &[Wr<'_>]) -> Option<Result<(), PostError>> {
        // SAFETY: the caller's promise.
        unsafe { unboxed::<Qp>(self.sends?.get()).post_plain_list(requests) }
    }

    /// Posts a receive with one entry.
    #[inline(always)]
    pub unsafe fn post_recv(self, request: &Recv) -> Option<Result<(), PostError>> {
        let (Some(qp), Some(&sge)) = (self.receives, request.sges.only()) else {
            std::hint::cold_path();
            return None;
        };
        // SAFETY: the caller's promise.
        Some(unsafe { unboxed::<Qp>(qp.get()).post_plain_recv(request.wr_id, sge) })
    }
}

/// A CQ of this backend.
#[derive(Clone, Copy, Debug)]
pub struct DirectCq(NonZeroU64);

impl DirectCq {
    /// For a handle of `verbs`, if that is this backend.
    pub fn of(verbs: &dyn Verbs, cq: CqHandle) -> Option<Self> {
        NonZeroU64::new(cq.0).filter(|_| is_ours(verbs)).map(Self)
    }

    /// The next completion, if there is one.
    ///
    /// # Safety
    ///
    /// The handle must be live.
    #[inline(always)]
    pub unsafe fn poll_one(self) -> Result<Option<Completion>> {
        // SAFETY: the caller's promise.
        unsafe { unboxed::<Cq>(self.0.get()).poll_one() }
    }
}
