//! The public parts of objects.

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::{
    Absent, ibv_context, ibv_data_buf, ibv_mw_bind_info, ibv_poll_cq_attr, ibv_recv_wr, ibv_sge,
};

#[repr(C)]
#[derive(Clone, Copy)]
pub union Element {
    /// A CQ, QP, SRQ or WQ.
    pub object: *mut c_void,
    pub port_num: c_int,
}

c_structs! {
    ibv_pd { context: *mut ibv_context, handle: u32 }
    ibv_td { context: *mut ibv_context }
    ibv_xrcd { context: *mut ibv_context }
    ibv_counters { context: *mut ibv_context }
    ibv_ah { context: *mut ibv_context, pd: *mut ibv_pd, handle: u32 }
    ibv_flow { comp_mask: u32, context: *mut ibv_context, handle: u32 }
    ibv_comp_channel { context: *mut ibv_context, fd: c_int, refcnt: c_int }
    ibv_async_event { element: Element, event_type: u32 }
    ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize, handle: u32,
        lkey: u32, rkey: u32,
    }
    ibv_mw { context: *mut ibv_context, pd: *mut ibv_pd, rkey: u32, handle: u32, r#type: u32 }
    ibv_dm {
        context: *mut ibv_context,
        memcpy_to_dm: c_fn!((*mut ibv_dm, u64, *const c_void, usize) -> c_int),
        memcpy_from_dm: c_fn!((*mut c_void, *mut ibv_dm, u64, usize) -> c_int),
        comp_mask: u32, handle: u32,
    }
    ibv_srq {
        context: *mut ibv_context, srq_context: *mut c_void, pd: *mut ibv_pd, handle: u32,
        mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }
    ibv_wq {
        context: *mut ibv_context, wq_context: *mut c_void, pd: *mut ibv_pd, cq: *mut ibv_cq,
        wq_num: u32, handle: u32, state: u32, wq_type: u32,
        post_recv: c_fn!((*mut ibv_wq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32, comp_mask: u32,
    }
    ibv_rwq_ind_table {
        context: *mut ibv_context, ind_tbl_handle: u32, ind_tbl_num: u32, comp_mask: u32,
    }

    ibv_cq {
        context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void,
        handle: u32, cqe: c_int, mutex: pthread_mutex_t, cond: pthread_cond_t,
        comp_events_completed: u32, async_events_completed: u32,
    }
    ibv_cq_ex {
        context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void,
        handle: u32, cqe: c_int, mutex: pthread_mutex_t, cond: pthread_cond_t,
        comp_events_completed: u32, async_events_completed: u32,
        comp_mask: u32, status: u32, wr_id: u64,
        start_poll: c_fn!((*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int),
        next_poll: c_fn!((*mut ibv_cq_ex) -> c_int),
        end_poll: c_fn!((*mut ibv_cq_ex)),
        read_opcode: c_fn!((*mut ibv_cq_ex) -> u32),
        read_vendor_err: c_fn!((*mut ibv_cq_ex) -> u32),
        read_byte_len: c_fn!((*mut ibv_cq_ex) -> u32),
        read_imm_data: c_fn!((*mut ibv_cq_ex) -> u32),
        read_qp_num: c_fn!((*mut ibv_cq_ex) -> u32),
        read_src_qp: c_fn!((*mut ibv_cq_ex) -> u32),
        read_wc_flags: c_fn!((*mut ibv_cq_ex) -> u32),
        read_slid: c_fn!((*mut ibv_cq_ex) -> u32),
        read_sl: c_fn!((*mut ibv_cq_ex) -> u8),
        read_dlid_path_bits: c_fn!((*mut ibv_cq_ex) -> u8),
        read_completion_ts: c_fn!((*mut ibv_cq_ex) -> u64),
        read_cvlan: c_fn!((*mut ibv_cq_ex) -> u16),
        read_flow_tag: c_fn!((*mut ibv_cq_ex) -> u32),
        read_tm_info: Absent,
        read_completion_wallclock_ns: c_fn!((*mut ibv_cq_ex) -> u64),
    }

    ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd, send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq, srq: *mut ibv_srq, handle: u32, qp_num: u32, state: u32,
        qp_type: u32, mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }
    ibv_qp_ex {
        qp_base: ibv_qp, comp_mask: u64, wr_id: u64, wr_flags: u32,
        wr_atomic_cmp_swp: c_fn!((*mut ibv_qp_ex, u32, u64, u64, u64)),
        wr_atomic_fetch_add: c_fn!((*mut ibv_qp_ex, u32, u64, u64)),
        wr_bind_mw: c_fn!((*mut ibv_qp_ex, *mut ibv_mw, u32, *const ibv_mw_bind_info)),
        wr_local_inv: c_fn!((*mut ibv_qp_ex, u32)),
        wr_rdma_read: c_fn!((*mut ibv_qp_ex, u32, u64)),
        wr_rdma_write: c_fn!((*mut ibv_qp_ex, u32, u64)),
        wr_rdma_write_imm: c_fn!((*mut ibv_qp_ex, u32, u64, u32)),
        wr_send: c_fn!((*mut ibv_qp_ex)),
        wr_send_imm: c_fn!((*mut ibv_qp_ex, u32)),
        wr_send_inv: c_fn!((*mut ibv_qp_ex, u32)),
        wr_send_tso: c_fn!((*mut ibv_qp_ex, *mut c_void, u16, u16)),
        wr_set_ud_addr: c_fn!((*mut ibv_qp_ex, *mut ibv_ah, u32, u32)),
        wr_set_xrc_srqn: c_fn!((*mut ibv_qp_ex, u32)),
        wr_set_inline_data: c_fn!((*mut ibv_qp_ex, *mut c_void, usize)),
        wr_set_inline_data_list: c_fn!((*mut ibv_qp_ex, usize, *const ibv_data_buf)),
        wr_set_sge: c_fn!((*mut ibv_qp_ex, u32, u64, u32)),
        wr_set_sge_list: c_fn!((*mut ibv_qp_ex, usize, *const ibv_sge)),
        wr_start: c_fn!((*mut ibv_qp_ex)),
        wr_complete: c_fn!((*mut ibv_qp_ex) -> c_int),
        wr_abort: c_fn!((*mut ibv_qp_ex)),
        wr_atomic_write: c_fn!((*mut ibv_qp_ex, u32, u64, *const c_void)),
        wr_flush: c_fn!((*mut ibv_qp_ex, u32, u64, usize, u8, u8)),
    }
}
