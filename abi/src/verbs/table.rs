//! The functions that the header's inline calls go through. They refuse by themselves what is null.

use super::{
    cq, device_memory, domain, flow, list, port, qp, qp_create, query, region, srq, window,
    work_queue,
};
use crate::c::{ibv_context, ibv_context_ops, verbs_context};

pub fn functions() -> verbs_context {
    let ops = ibv_context_ops {
        _compat_query_device: Some(query::ibv_query_device),
        _compat_query_port: Some(port::ibv_query_port),
        alloc_mw: Some(window::alloc_mw),
        bind_mw: Some(window::bind_mw),
        dealloc_mw: Some(window::dealloc_mw),
        poll_cq: Some(cq::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),
        post_srq_recv: Some(srq::post_srq_recv),
        post_send: Some(list::post_send),
        post_recv: Some(list::post_recv),
        ..ibv_context_ops::default()
    };
    verbs_context {
        reg_mr_ex: Some(region::ibv_reg_mr_ex),
        query_port: Some(port::query_port),
        advise_mr: Some(region::advise_mr),
        alloc_null_mr: Some(region::alloc_null_mr),
        read_counters: Some(flow::read_counters),
        attach_counters_point_flow: Some(flow::attach_counter),
        create_counters: Some(flow::create_counters),
        destroy_counters: Some(flow::destroy_counters),
        reg_dm_mr: Some(region::reg_dm_mr),
        alloc_dm: Some(device_memory::alloc_dm),
        free_dm: Some(device_memory::free_dm),
        modify_qp_rate_limit: Some(qp::modify_qp_rate_limit),
        alloc_parent_domain: Some(domain::alloc_parent_domain),
        dealloc_td: Some(domain::dealloc_td),
        alloc_td: Some(domain::alloc_td),
        destroy_rwq_ind_table: Some(work_queue::destroy_table),
        create_rwq_ind_table: Some(work_queue::create_table),
        destroy_wq: Some(work_queue::destroy_wq),
        modify_wq: Some(work_queue::modify_wq),
        create_wq: Some(work_queue::create_wq),
        query_rt_values: Some(query::query_rt_values),
        create_cq_ex: Some(cq::create_cq_ex),
        query_device_ex: Some(query::query_device_ex),
        ibv_destroy_flow: Some(flow::destroy_flow),
        ibv_create_flow: Some(flow::create_flow),
        open_qp: Some(qp_create::open_qp),
        create_qp_ex: Some(qp_create::create_qp_ex),
        get_srq_num: Some(srq::get_srq_num),
        create_srq_ex: Some(srq::create_srq_ex),
        open_xrcd: Some(domain::open_xrcd),
        close_xrcd: Some(domain::close_xrcd),
        context: ibv_context { ops, ..ibv_context::default() },
        ..verbs_context::default()
    }
}
