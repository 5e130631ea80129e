//! Posting receives.

use std::ffi::c_int;
use std::ptr;

use rdma_sys::{ibv_post_recv, ibv_recv_wr};
use smallvec::SmallVec;
use verbsim_api::{PostError, Recv};

use crate::qp::Qp;
use crate::sys::{check, int, invalid};

impl Qp {
    /// # Safety
    ///
    /// The QP must be live.
    #[inline]
    pub unsafe fn post_recv(&self, requests: &[Recv]) -> Result<(), PostError> {
        // Not every provider checks that there is a ring before it writes to one.
        if let Some(cause) = self.lacks_receive_queue {
            return Err(PostError::new(0, self.name(invalid("post_recv", cause))));
        }
        let _gate = self.gate.lock();
        // SAFETY: the caller's promise; the list outlives the call.
        let posted = post_receives("post_recv", requests, |list, bad| unsafe {
            ibv_post_recv(self.raw, list, bad)
        });
        self.count_unfinished(posted.as_ref().map_or_else(PostError::index, |()| requests.len()));
        posted.map_err(|failed| failed.map_error(|error| self.name(error)))
    }
}

/// Links `requests` into a C list for `post`, which gets its head and the place for the bad one.
#[inline]
pub fn post_receives(
    call: &'static str,
    requests: &[Recv],
    post: impl FnOnce(*mut ibv_recv_wr, &mut *mut ibv_recv_wr) -> c_int,
) -> Result<(), PostError> {
    let translate = |request: &Recv| ibv_recv_wr {
        wr_id: request.wr_id,
        next: ptr::null_mut(),
        sg_list: request.sges.as_ptr().cast_mut().cast(),
        num_sge: int(request.sges.len()),
    };
    let mut list: SmallVec<[_; 16]> = requests.iter().map(translate).collect();
    let mut first: *mut ibv_recv_wr = ptr::null_mut();
    for entry in list.iter_mut().rev() {
        entry.next = first;
        first = entry;
    }
    if first.is_null() {
        return Ok(());
    }
    let mut bad = ptr::null_mut();
    check(call, post(first, &mut bad)).map_err(|error| {
        PostError::new(list.iter().position(|entry| ptr::eq(entry, bad)).unwrap_or(0), error)
    })
}
