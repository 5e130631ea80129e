//! Posting receives.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use rdma_sys::{ibv_post_recv, ibv_recv_wr};
use verbsim_api::{PostError, Recv, Sge};

use super::{STACK_ROOM, entry_to_c};
use crate::qp::Qp;
use crate::sys::{failure_of, int, invalid, refused};

impl Qp {
    /// # Safety
    ///
    /// The QP must be live.
    #[inline]
    pub unsafe fn post_recv(&self, requests: &[Recv]) -> Result<(), PostError> {
        // Not every provider checks that there is a ring before it writes to one.
        if let Some(cause) = self.lacks_receive_queue {
            return Err(self.refuse_receives(cause));
        }
        // SAFETY: the caller's promise; the list outlives the call.
        let post = |list, bad: &mut _| unsafe { ibv_post_recv(self.raw, list, bad) };
        let _gate = self.gate.lock();
        match post_receives("post_recv", requests, post) {
            Ok(()) => {
                self.count_unfinished(requests.len());
                Ok(())
            }
            Err(refused) => {
                self.count_unfinished(refused.index());
                Err(self.name_refused(refused))
            }
        }
    }

    /// # Safety
    ///
    /// The QP must be live, and take plain receives.
    #[inline(always)]
    pub unsafe fn post_plain_recv(&self, wr_id: u64, sge: Sge) -> Result<(), PostError> {
        let sg_list = &mut entry_to_c(sge);
        let request = &mut ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge: 1 };
        // Which one was bad needs no saying, so the provider only writes this.
        let (gate, mut bad) = (self.gate.lock(), MaybeUninit::uninit());
        // SAFETY: the caller's promise; the request and its entry outlive the call.
        let code = unsafe { ibv_post_recv(self.raw, request, bad.as_mut_ptr()) };
        drop(gate);
        match code {
            0 => Ok(()),
            code => Err(self.name_refused(PostError::new(0, failure_of("post_recv", code)))),
        }
    }

    #[cold]
    fn refuse_receives(&self, cause: &'static str) -> PostError {
        PostError::new(0, self.name(invalid("post_recv", cause)))
    }
}

/// Links `requests` into a C list for `post`, which gets its head and the place for the bad one.
pub fn post_receives(
    call: &'static str,
    requests: &[Recv],
    post: impl FnOnce(*mut ibv_recv_wr, &mut *mut ibv_recv_wr) -> c_int,
) -> Result<(), PostError> {
    // SAFETY: the room is as long as the list, which is not empty.
    unsafe {
        match [const { MaybeUninit::uninit() }; STACK_ROOM].get_mut(..requests.len()) {
            Some([]) => Ok(()),
            Some(room) => post_from(room, call, requests, post),
            None => post_from(&mut Box::new_uninit_slice(requests.len()), call, requests, post),
        }
    }
}

/// # Safety
///
/// `room` must have a place for each request, and there must be one.
#[inline(always)]
unsafe fn post_from(
    room: &mut [MaybeUninit<ibv_recv_wr>],
    call: &'static str,
    requests: &[Recv],
    post: impl FnOnce(*mut ibv_recv_wr, &mut *mut ibv_recv_wr) -> c_int,
) -> Result<(), PostError> {
    let (first, mut bad) = (room.as_mut_ptr().cast::<ibv_recv_wr>(), ptr::null_mut());
    let mut place = first;
    // SAFETY: the caller's promise.
    unsafe {
        for Recv { wr_id, sges, .. } in requests {
            let (sg_list, num_sge) = (sges.as_ptr().cast_mut().cast(), int(sges.len()));
            place.write(ibv_recv_wr { wr_id: *wr_id, next: place.add(1), sg_list, num_sge });
            place = place.add(1);
        }
        (*place.sub(1)).next = ptr::null_mut();
    }
    match post(first, &mut bad) {
        0 => Ok(()),
        code => Err(refused(call, code, room.iter().map(MaybeUninit::as_ptr), bad)),
    }
}
