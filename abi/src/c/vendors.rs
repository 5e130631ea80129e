//! The structs of `mlx5dv.h` and `efadv.h`. Most of them have grown since version 44.

use std::ffi::{c_int, c_void};

use super::{Absent, ibv_ah, ibv_gid};

c_structs! {
    mlx5dv_context_attr { flags: u32, comp_mask: u64, fds: *mut c_void }
    mlx5dv_dci_streams { log_num_concurent: u8, log_num_errored: u8 }
    mlx5dv_dci_streams_caps { max_log_num_concurent: u8, max_log_num_errored: u8 }
    mlx5dv_context {
        version: u8, flags: u64, comp_mask: u64, cqe_comp_caps: [u32; 2], sw_parsing_caps: [u32; 2],
        striding_rq_caps: [u32; 5], tunnel_offloads_caps: u32, max_dynamic_bfregs: u32,
        max_clock_info_update_nsec: u64, flow_action_flags: u32, dc_odp_caps: u32,
        hca_core_clock: *mut c_void, num_lag_ports: u8, sig_caps: [u64; 2],
        dci_streams_caps: mlx5dv_dci_streams_caps, max_wr_memcpy_length: usize,
        crypto_caps: [u32; 3], max_dc_rd_atom: u64, max_dc_init_rd_atom: u64, reg_c0: [u32; 2],
        ooo_recv_wrs_caps: [u32; 5],
    }
    mlx5dv_clock_info { nsec: u64, last_cycles: u64, frac: u64, mult: u32, shift: u32, mask: u64 }
    mlx5dv_cq_init_attr { comp_mask: u64, cqe_comp_res_format: u8, flags: u32, cqe_size: u16 }
    // `dct_access_key` is also `dci_streams`.
    mlx5dv_dc_init_attr { dc_type: u32, dct_access_key: u64 }
    mlx5dv_qp_init_attr {
        comp_mask: u64, create_flags: u32, dc_init_attr: mlx5dv_dc_init_attr, send_ops_flags: u64,
    }
    mlx5dv_qp_ex {
        comp_mask: u64,
        wr_set_dc_addr: c_fn!((*mut mlx5dv_qp_ex, *mut ibv_ah, u32, u64)),
        wr_mr_interleaved: Refused, wr_mr_list: Refused, wr_mkey_configure: Refused,
        wr_set_mkey_access_flags: Refused, wr_set_mkey_layout_list: Refused,
        wr_set_mkey_layout_interleaved: Refused, wr_set_mkey_sig_block: Refused,
        wr_raw_wqe: Refused,
        wr_set_dc_addr_stream: c_fn!((*mut mlx5dv_qp_ex, *mut ibv_ah, u32, u64, u16)),
        wr_memcpy: Refused, wr_set_mkey_crypto: Refused,
    }

    efadv_device_attr {
        comp_mask: u64, max_sq_wr: u32, max_rq_wr: u32, max_sq_sge: u16, max_rq_sge: u16,
        inline_buf_size: u16, inline_buf_size_ex: u16, device_caps: u32, max_rdma_size: u32,
    }
    efadv_sq_depth_attr {
        comp_mask: u64, flags: u32, max_send_sge: u32, max_rdma_sge: u32, max_inline_data: u32,
    }
    efadv_rq_depth_attr { comp_mask: u64, max_recv_sge: u32 }
    efadv_ah_attr { comp_mask: u64, ahn: u16, reserved: [u8; 6] }
    efadv_mr_attr {
        comp_mask: u64, ic_id_validity: u16, recv_ic_id: u16, rdma_read_ic_id: u16,
        rdma_recv_ic_id: u16,
    }
    efadv_qp_init_attr {
        comp_mask: u64, driver_qp_type: u32, flags: u16, sl: u8, reserved: u8, wr_flags: u64,
    }
    efadv_cq_init_attr { comp_mask: u64, wc_flags: u64, flags: u64, ext_mem_dmabuf: [u64; 4] }
    efadv_cq {
        comp_mask: u64,
        wc_read_sgid: c_fn!((*mut efadv_cq, *mut ibv_gid) -> c_int),
        wc_is_unsolicited: Absent,
    }
}

/// A builder that only fails its batch, and so ignores the arguments after the first.
pub type Refused = c_fn!((*mut mlx5dv_qp_ex));
