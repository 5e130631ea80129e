//! What callers pass to create, change and query objects.

use std::ffi::{c_char, c_int, c_void};

use super::{
    ibv_comp_channel, ibv_cq, ibv_pd, ibv_rwq_ind_table, ibv_srq, ibv_td, ibv_wq, ibv_xrcd,
};

/// `union ibv_gid`, which its two 64-bit halves align.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ibv_gid {
    pub raw: [u8; 16],
    halves: [u64; 0],
}

impl From<verbsim_api::Gid> for ibv_gid {
    fn from(gid: verbsim_api::Gid) -> Self {
        Self { raw: gid.0, halves: [] }
    }
}

c_structs! {
    ibv_device_attr {
        fw_ver: [c_char; 64], node_guid: u64, sys_image_guid: u64, max_mr_size: u64,
        page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: c_int,
        max_qp_wr: c_int, device_cap_flags: u32, max_sge: c_int, max_sge_rd: c_int, max_cq: c_int,
        max_cqe: c_int, max_mr: c_int, max_pd: c_int, max_qp_rd_atom: c_int, max_ee_rd_atom: c_int,
        max_res_rd_atom: c_int, max_qp_init_rd_atom: c_int, max_ee_init_rd_atom: c_int,
        atomic_cap: u32, max_ee: c_int, max_rdd: c_int, max_mw: c_int, max_raw_ipv6_qp: c_int,
        max_raw_ethy_qp: c_int, max_mcast_grp: c_int, max_mcast_qp_attach: c_int,
        max_total_mcast_qp_attach: c_int, max_ah: c_int, max_fmr: c_int, max_map_per_fmr: c_int,
        max_srq: c_int, max_srq_wr: c_int, max_srq_sge: c_int, max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    ibv_query_device_ex_input { comp_mask: u32 }
    per_transport_caps as "MEMBER(ibv_odp_caps, per_transport_caps)" {
        rc_odp_caps: u32, uc_odp_caps: u32, ud_odp_caps: u32,
    }
    ibv_odp_caps { general_caps: u64, per_transport_caps: per_transport_caps }
    ibv_tso_caps { max_tso: u32, supported_qpts: u32 }
    ibv_rss_caps {
        supported_qpts: u32, max_rwq_indirection_tables: u32, max_rwq_indirection_table_size: u32,
        rx_hash_fields_mask: u64, rx_hash_function: u8,
    }
    ibv_packet_pacing_caps { qp_rate_limit_min: u32, qp_rate_limit_max: u32, supported_qpts: u32 }
    ibv_device_attr_ex {
        orig_attr: ibv_device_attr, comp_mask: u32, odp_caps: ibv_odp_caps,
        completion_timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64,
        tso_caps: ibv_tso_caps, rss_caps: ibv_rss_caps, max_wq_type_rq: u32,
        packet_pacing_caps: ibv_packet_pacing_caps, raw_packet_caps: u32, tm_caps: [u32; 5],
        cq_mod_caps: [u16; 2], max_dm_size: u64, pci_atomic_caps: [u16; 3], xrc_odp_caps: u32,
        phys_port_cnt_ex: u32,
    }
    ibv_values_ex { comp_mask: u32, raw_clock: libc::timespec }
    ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, port_cap_flags: u32,
        max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, pkey_tbl_len: u16, lid: u16,
        sm_lid: u16, lmc: u8, max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8,
        active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8,
        port_cap_flags2: u16, active_speed_ex: u32,
    }
    ibv_gid_entry { gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32 }

    ibv_td_init_attr { comp_mask: u32 }
    ibv_parent_domain_init_attr {
        pd: *mut ibv_pd, td: *mut ibv_td, comp_mask: u32, alloc: *mut c_void, free: *mut c_void,
        pd_context: *mut c_void,
    }
    ibv_xrcd_init_attr { comp_mask: u32, fd: c_int, oflags: c_int }
    ibv_alloc_dm_attr { length: usize, log_align_req: u32, comp_mask: u32 }
    ibv_mr_init_attr {
        length: usize, access: c_int, comp_mask: u64, iova: u64, addr: *mut c_void, fd: c_int,
        fd_offset: u64, dmah: *mut c_void, buf: *mut c_void,
    }

    ibv_global_route {
        dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8,
        is_global: u8, port_num: u8,
    }

    ibv_cq_init_attr_ex {
        cqe: u32, cq_context: *mut c_void, channel: *mut ibv_comp_channel, comp_vector: u32,
        wc_flags: u64, comp_mask: u32, flags: u32, parent_domain: *mut ibv_pd,
    }
    ibv_poll_cq_attr { comp_mask: u32 }

    ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    ibv_srq_init_attr { srq_context: *mut c_void, attr: ibv_srq_attr }
    ibv_srq_init_attr_ex {
        srq_context: *mut c_void, attr: ibv_srq_attr, comp_mask: u32, srq_type: u32,
        pd: *mut ibv_pd, xrcd: *mut ibv_xrcd, cq: *mut ibv_cq, tm_cap: [u32; 2],
    }

    ibv_wq_init_attr {
        wq_context: *mut c_void, wq_type: u32, max_wr: u32, max_sge: u32, pd: *mut ibv_pd,
        cq: *mut ibv_cq, comp_mask: u32, create_flags: u32,
    }
    ibv_wq_attr { attr_mask: u32, wq_state: u32, curr_wq_state: u32, flags: u32, flags_mask: u32 }
    ibv_rwq_ind_table_init_attr { log_ind_tbl_size: u32, ind_tbl: *mut *mut ibv_wq, comp_mask: u32 }
    ibv_rx_hash_conf {
        rx_hash_function: u8, rx_hash_key_len: u8, rx_hash_key: *mut u8, rx_hash_fields_mask: u64,
    }

    ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
    }
    ibv_qp_init_attr_ex {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int, comp_mask: u32, pd: *mut ibv_pd,
        xrcd: *mut ibv_xrcd, create_flags: u32, max_tso_header: u16,
        rwq_ind_tbl: *mut ibv_rwq_ind_table, rx_hash_conf: ibv_rx_hash_conf, source_qpn: u32,
        send_ops_flags: u64,
    }
    ibv_qp_open_attr {
        comp_mask: u32, qp_num: u32, xrcd: *mut ibv_xrcd, qp_context: *mut c_void, qp_type: u32,
    }
    ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }
    ibv_qp_rate_limit_attr {
        rate_limit: u32, max_burst_sz: u32, typical_pkt_sz: u16, comp_mask: u32,
    }

    ibv_counters_init_attr { comp_mask: u32 }
    ibv_counter_attach_attr { counter_desc: u32, index: u32, comp_mask: u32 }
}
