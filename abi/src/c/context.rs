//! Devices, contexts, and the tables of functions that inline calls go through.

use std::ffi::{c_char, c_int, c_void};

use super::*;

c_structs! {
    ibv_device {
        _ops: [Absent; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64],
        dev_name: [c_char; 64], dev_path: [c_char; 256], ibdev_path: [c_char; 256],
    }

    ibv_context_ops {
        _compat_query_device: c_fn!((*mut ibv_context, *mut ibv_device_attr) -> c_int),
        _compat_query_port: c_fn!((*mut ibv_context, u8, *mut ibv_port_attr) -> c_int),
        _compat_alloc_pd: Absent, _compat_dealloc_pd: Absent, _compat_reg_mr: Absent,
        _compat_rereg_mr: Absent, _compat_dereg_mr: Absent,
        alloc_mw: c_fn!((*mut ibv_pd, u32) -> *mut ibv_mw),
        bind_mw: c_fn!((*mut ibv_qp, *mut ibv_mw, *mut ibv_mw_bind) -> c_int),
        dealloc_mw: c_fn!((*mut ibv_mw) -> c_int),
        _compat_create_cq: Absent,
        poll_cq: c_fn!((*mut ibv_cq, c_int, *mut ibv_wc) -> c_int),
        req_notify_cq: c_fn!((*mut ibv_cq, c_int) -> c_int),
        _compat_cq_event: Absent, _compat_resize_cq: Absent, _compat_destroy_cq: Absent,
        _compat_create_srq: Absent, _compat_modify_srq: Absent, _compat_query_srq: Absent,
        _compat_destroy_srq: Absent,
        post_srq_recv: c_fn!((*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _compat_create_qp: Absent, _compat_query_qp: Absent, _compat_modify_qp: Absent,
        _compat_destroy_qp: Absent,
        post_send: c_fn!((*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int),
        post_recv: c_fn!((*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _compat_create_ah: Absent, _compat_destroy_ah: Absent, _compat_attach_mcast: Absent,
        _compat_detach_mcast: Absent, _compat_async_event: Absent,
    }

    ibv_context {
        device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: libc::pthread_mutex_t, abi_compat: *mut c_void,
    }

    // It grows at its start, and callers find it backwards from `context`.
    verbs_context {
        free_buf: Absent, alloc_buf: Absent, dm_export_dmabuf_fd: Absent,
        reg_mr_ex: c_fn!((*mut ibv_pd, *mut ibv_mr_init_attr) -> *mut ibv_mr),
        dealloc_dmah: Absent, alloc_dmah: Absent,
        query_port: c_fn!((*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int),
        advise_mr: c_fn!((*mut ibv_pd, u32, u32, *mut ibv_sge, u32) -> c_int),
        alloc_null_mr: c_fn!((*mut ibv_pd) -> *mut ibv_mr),
        read_counters: c_fn!((*mut ibv_counters, *mut u64, u32, u32) -> c_int),
        attach_counters_point_flow:
            c_fn!((*mut ibv_counters, *mut ibv_counter_attach_attr, *mut ibv_flow) -> c_int),
        create_counters:
            c_fn!((*mut ibv_context, *mut ibv_counters_init_attr) -> *mut ibv_counters),
        destroy_counters: c_fn!((*mut ibv_counters) -> c_int),
        reg_dm_mr: c_fn!((*mut ibv_pd, *mut ibv_dm, u64, usize, u32) -> *mut ibv_mr),
        alloc_dm: c_fn!((*mut ibv_context, *mut ibv_alloc_dm_attr) -> *mut ibv_dm),
        free_dm: c_fn!((*mut ibv_dm) -> c_int),
        modify_flow_action_esp: Absent, destroy_flow_action: Absent, create_flow_action_esp: Absent,
        modify_qp_rate_limit: c_fn!((*mut ibv_qp, *mut ibv_qp_rate_limit_attr) -> c_int),
        alloc_parent_domain:
            c_fn!((*mut ibv_context, *mut ibv_parent_domain_init_attr) -> *mut ibv_pd),
        dealloc_td: c_fn!((*mut ibv_td) -> c_int),
        alloc_td: c_fn!((*mut ibv_context, *mut ibv_td_init_attr) -> *mut ibv_td),
        modify_cq: Absent, post_srq_ops: Absent,
        destroy_rwq_ind_table: c_fn!((*mut ibv_rwq_ind_table) -> c_int),
        create_rwq_ind_table:
            c_fn!((*mut ibv_context, *mut ibv_rwq_ind_table_init_attr) -> *mut ibv_rwq_ind_table),
        destroy_wq: c_fn!((*mut ibv_wq) -> c_int),
        modify_wq: c_fn!((*mut ibv_wq, *mut ibv_wq_attr) -> c_int),
        create_wq: c_fn!((*mut ibv_context, *mut ibv_wq_init_attr) -> *mut ibv_wq),
        query_rt_values: c_fn!((*mut ibv_context, *mut ibv_values_ex) -> c_int),
        create_cq_ex: c_fn!((*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex),
        r#priv: *mut c_void,
        query_device_ex: c_fn!(
            (*mut ibv_context, *const ibv_query_device_ex_input, *mut ibv_device_attr_ex, usize)
                -> c_int
        ),
        ibv_destroy_flow: c_fn!((*mut ibv_flow) -> c_int),
        ABI_placeholder2: Absent,
        ibv_create_flow: c_fn!((*mut ibv_qp, *mut ibv_flow_attr) -> *mut ibv_flow),
        ABI_placeholder1: Absent,
        open_qp: c_fn!((*mut ibv_context, *mut ibv_qp_open_attr) -> *mut ibv_qp),
        create_qp_ex: c_fn!((*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp),
        get_srq_num: c_fn!((*mut ibv_srq, *mut u32) -> c_int),
        create_srq_ex: c_fn!((*mut ibv_context, *mut ibv_srq_init_attr_ex) -> *mut ibv_srq),
        open_xrcd: c_fn!((*mut ibv_context, *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd),
        close_xrcd: c_fn!((*mut ibv_xrcd) -> c_int),
        _ABI_placeholder3: u64, sz: usize, context: ibv_context,
    }
}
