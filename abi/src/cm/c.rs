//! The structs and constants of `<rdma/rdma_cma.h>`, as of version 65.
#![allow(non_camel_case_types, reason = "the names are C's")]

use std::ffi::{c_char, c_int, c_void};

use libc::{sockaddr, sockaddr_storage, socklen_t};

use crate::c::{
    ibv_ah_attr, ibv_comp_channel, ibv_context, ibv_cq, ibv_gid, ibv_pd, ibv_qp, ibv_sa_path_rec,
    ibv_srq,
};

#[repr(C)]
#[derive(Clone, Copy)]
pub union EventParam {
    pub conn: rdma_conn_param,
    pub ud: rdma_ud_param,
    pub arg: u64,
}

c_structs! {
    rdma_ib_addr { sgid: ibv_gid, dgid: ibv_gid, pkey: u16 }
    rdma_addr { src_storage: sockaddr_storage, dst_storage: sockaddr_storage, addr: rdma_ib_addr }
    rdma_route { addr: rdma_addr, path_rec: *mut ibv_sa_path_rec, num_paths: c_int }
    rdma_event_channel { fd: c_int }
    rdma_cm_id {
        verbs: *mut ibv_context, channel: *mut rdma_event_channel, context: *mut c_void,
        qp: *mut ibv_qp, route: rdma_route, ps: u32, port_num: u8, event: *mut rdma_cm_event,
        send_cq_channel: *mut ibv_comp_channel, send_cq: *mut ibv_cq,
        recv_cq_channel: *mut ibv_comp_channel, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        pd: *mut ibv_pd, qp_type: u32,
    }
    rdma_conn_param {
        private_data: *const c_void, private_data_len: u8, responder_resources: u8,
        initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8,
        qp_num: u32,
    }
    rdma_ud_param {
        private_data: *const c_void, private_data_len: u8, ah_attr: ibv_ah_attr, qp_num: u32,
        qkey: u32,
    }
    rdma_cm_event {
        id: *mut rdma_cm_id, listen_id: *mut rdma_cm_id, event: u32, status: c_int,
        param: EventParam,
    }
    rdma_addrinfo {
        ai_flags: c_int, ai_family: c_int, ai_qp_type: u32, ai_port_space: u32,
        ai_src_len: socklen_t, ai_dst_len: socklen_t, ai_src_addr: *mut sockaddr,
        ai_dst_addr: *mut sockaddr, ai_src_canonname: *mut c_char, ai_dst_canonname: *mut c_char,
        ai_route_len: usize, ai_route: *mut c_void, ai_connect_len: usize, ai_connect: *mut c_void,
        ai_next: *mut rdma_addrinfo,
    }
    rdma_cm_join_mc_attr_ex { comp_mask: u32, join_flags: u32, addr: *mut sockaddr }
    ibv_ece { vendor_id: u32, options: u32, comp_mask: u32 }
}

c_constants! {
    c_int {
        RAI_PASSIVE = 1, RAI_NUMERICHOST = 1 << 1, RAI_FAMILY = 1 << 3, RAI_SA = 1 << 4,
        RDMA_OPTION_ID = 0, RDMA_OPTION_IB = 1,
        RDMA_OPTION_ID_TOS = 0, RDMA_OPTION_ID_REUSEADDR = 1, RDMA_OPTION_ID_AFONLY = 2,
        RDMA_OPTION_ID_ACK_TIMEOUT = 3, RDMA_OPTION_IB_PATH = 1,
    }
    u32 {
        RDMA_CM_EVENT_ADDRINFO_RESOLVED = 16, RDMA_CM_EVENT_USER = 18,
        RDMA_CM_JOIN_MC_ATTR_ADDRESS = 1, RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS = 1 << 1,
    }
}
