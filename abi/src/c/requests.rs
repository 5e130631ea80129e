//! Work requests and completions.

use std::ffi::{c_int, c_void};

use super::{ibv_ah, ibv_gid, ibv_mr, ibv_mw};

#[repr(C)]
#[derive(Clone, Copy)]
pub union SendTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: DatagramTarget,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union BindOrTso {
    pub bind: BindOperands,
    pub tso: TsoOperands,
}

c_structs! {
    ibv_sge { addr: u64, length: u32, lkey: u32 }
    ibv_data_buf { addr: *mut c_void, length: usize }
    ibv_mw_bind_info { mr: *mut ibv_mr, addr: u64, length: u64, mw_access_flags: u32 }
    ibv_mw_bind { wr_id: u64, send_flags: u32, bind_info: ibv_mw_bind_info }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }

    // `imm_data` is also `invalidate_rkey`, `qp_type` holds only `remote_srqn`, and `bind_mw` is
    // also `tso`.
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, wr: SendTarget, qp_type: u32, bind_mw: BindOrTso,
    }
    RdmaTarget as "MEMBER(ibv_send_wr, wr.rdma)" { remote_addr: u64, rkey: u32 }
    AtomicTarget as "MEMBER(ibv_send_wr, wr.atomic)" {
        remote_addr: u64, compare_add: u64, swap: u64, rkey: u32,
    }
    DatagramTarget as "MEMBER(ibv_send_wr, wr.ud)" {
        ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32,
    }
    BindOperands as "MEMBER(ibv_send_wr, bind_mw)" {
        mw: *mut ibv_mw, rkey: u32, bind_info: ibv_mw_bind_info,
    }
    TsoOperands as "MEMBER(ibv_send_wr, tso)" { hdr: *mut c_void, hdr_sz: u16, mss: u16 }

    // `imm_data` is also `invalidated_rkey`.
    ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8,
        dlid_path_bits: u8,
    }
    ibv_grh {
        version_tclass_flow: u32, paylen: u16, next_hdr: u8, hop_limit: u8, sgid: ibv_gid,
        dgid: ibv_gid,
    }
}
