//! A completion as C has it.

use verbsim_api::{Completion, Status, Success, WcOpcode};

use crate::c::ibv_wc;

/// Of both queues, and none that the model ever gives.
const WRONG_OPCODES: [WcOpcode; 4] =
    [WcOpcode(0x5a), WcOpcode(0x7f), WcOpcode::TM_SYNC, WcOpcode::DRIVER3];

#[inline]
pub fn success_of(completion: &Completion) -> Option<Success> {
    (completion.status() == Status::SUCCESS).then(|| completion.success().ok()).flatten()
}

#[inline]
pub fn wc_of(completion: &Completion) -> ibv_wc {
    let (wr_id, qp_num) = (completion.wr_id(), completion.qpn().0);
    let Some(success) = success_of(completion) else { return failed(completion) };
    let key = success.invalidated.map(|key| key.0);
    ibv_wc {
        wr_id,
        status: Status::SUCCESS.0,
        opcode: success.opcode.0,
        vendor_err: 0,
        byte_len: success.byte_len,
        imm_data: success.imm.map(u32::to_be).or(key).unwrap_or(0),
        qp_num,
        src_qp: success.src_qp.0,
        wc_flags: success.flags.bits(),
        pkey_index: 0,
        slid: success.slid.0,
        sl: success.sl,
        dlid_path_bits: success.dlid_path_bits,
    }
}

/// Most devices define only four fields of a failure. The rest hold noise, so that a program that
/// relies on them fails here and not later.
#[cold]
fn failed(completion: &Completion) -> ibv_wc {
    let (wr_id, qp_num) = (completion.wr_id(), completion.qpn().0);
    let mixed = (!wr_id ^ u64::from(qp_num) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let noise = (mixed >> 32) as u32 | 0x8080_8080;
    let wrong_opcode = WRONG_OPCODES[noise as usize % WRONG_OPCODES.len()];
    ibv_wc {
        wr_id,
        status: completion.status().0,
        opcode: completion.failed_opcode().unwrap_or(wrong_opcode).0,
        vendor_err: completion.vendor_err(),
        byte_len: noise,
        imm_data: noise.rotate_left(8),
        qp_num,
        src_qp: noise.rotate_left(16),
        wc_flags: noise.rotate_left(24),
        pkey_index: noise as u16,
        slid: (noise >> 16) as u16,
        sl: (noise >> 8) as u8,
        dlid_path_bits: (noise >> 24) as u8,
    }
}
