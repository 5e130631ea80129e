//! The same calls through `rdma-sys`.

use std::mem::{self, MaybeUninit};
use std::ptr;

use rdma_sys::*;

use crate::{LEN, LIST, LKEY, Shape};

pub fn run(shape: Shape, requests: u64) -> u64 {
    // SAFETY: the provider's calls cannot fail, and its objects live for ever.
    unsafe {
        let context = ibv_open_device(*ibv_get_device_list(&mut 0));
        let cq = ibv_create_cq(context, LIST as i32, ptr::null_mut(), ptr::null_mut(), 0);
        let qp = ibv_create_qp(ibv_alloc_pd(context), &mut mem::zeroed());
        let post_send = |list| ibv_post_send(qp, list, &mut ptr::null_mut());
        let post_recv = |list| ibv_post_recv(qp, list, &mut ptr::null_mut());
        match shape {
            Shape::Send => in_lists::<_, 1>(cq, requests, send, post_send),
            Shape::Recv => in_lists::<_, 1>(cq, requests, recv, post_recv),
            Shape::SendList => in_lists::<_, LIST>(cq, requests, send, post_send),
            Shape::RecvList => in_lists::<_, LIST>(cq, requests, recv, post_recv),
        }
    }
}

fn send(wr_id: u64, sg_list: *mut ibv_sge, next: *mut ibv_send_wr) -> ibv_send_wr {
    let (opcode, send_flags) = (ibv_wr_opcode::IBV_WR_SEND, ibv_send_flags::IBV_SEND_SIGNALED.0);
    // SAFETY: the struct is made of numbers and pointers.
    ibv_send_wr { wr_id, next, sg_list, num_sge: 1, opcode, send_flags, ..unsafe { mem::zeroed() } }
}

fn recv(wr_id: u64, sg_list: *mut ibv_sge, next: *mut ibv_recv_wr) -> ibv_recv_wr {
    ibv_recv_wr { wr_id, next, sg_list, num_sge: 1 }
}

/// # Safety
///
/// `cq` must be live.
#[inline(never)]
unsafe fn in_lists<R, const N: usize>(
    cq: *mut ibv_cq,
    requests: u64,
    make: impl Fn(u64, *mut ibv_sge, *mut R) -> R,
    post: impl Fn(*mut R) -> i32,
) -> u64 {
    let mut list = [const { (MaybeUninit::<R>::uninit(), MaybeUninit::<ibv_sge>::uninit()) }; N];
    let (mut sum, mut polled) = (0, [const { MaybeUninit::<ibv_wc>::uninit() }; N]);
    for first in (0..requests).step_by(N) {
        let mut head = ptr::null_mut();
        for (index, (request, entry)) in list.iter_mut().enumerate().rev() {
            let id = first + index as u64;
            let entry = entry.write(ibv_sge { addr: id, length: LEN, lkey: LKEY });
            head = request.write(make(id, entry, head));
        }
        assert!(post(head) == 0);
        // SAFETY: the caller's promise. The provider fills as many entries as it counts.
        unsafe {
            let count = ibv_poll_cq(cq, N as i32, polled.as_mut_ptr().cast());
            for entry in polled[..usize::try_from(count).expect("a poll")].assume_init_ref() {
                assert!(entry.status == ibv_wc_status::IBV_WC_SUCCESS);
                sum += entry.wr_id;
            }
        }
    }
    sum
}
