//! How a completion stores the usual success.

use super::{Success, WcFlags, WcOpcode};
use crate::{Lid, Qpn, Rkey};

/// A [`Success`] that has no GID, and whose flags say what it has carried, with its QP. Fields that
/// are neighbours in an `ibv_wc` are so here, and those that are mostly empty come last.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Packed {
    pub opcode: WcOpcode,
    pub qpn: Qpn,
    src_qp: Qpn,
    flags: WcFlags,
    byte_len: u32,
    slid: Lid,
    sl: u8,
    dlid_path_bits: u8,
    imm_or_key: u32,
    timestamp: u64,
    flow_tag: u32,
    cvlan: u16,
    stamp: Stamp,
}

/// As wide as the rest of the line, so that the empty fields are written together.
#[derive(Clone, Copy)]
#[repr(u16)]
enum Stamp {
    Absent,
    Present,
}

impl Packed {
    #[inline(always)]
    pub fn holds(&Success { flags, imm, invalidated, sgid, .. }: &Success) -> bool {
        (imm.is_some(), invalidated.is_some())
            == (flags.contains(WcFlags::WITH_IMM), flags.contains(WcFlags::WITH_INV))
            && (imm.is_none() || invalidated.is_none())
            && sgid.is_none()
    }

    #[inline(always)]
    pub fn new(qpn: Qpn, success: Success) -> Self {
        let Success {
            opcode,
            byte_len,
            flags,
            imm,
            invalidated,
            src_qp,
            slid,
            sl,
            dlid_path_bits,
            timestamp,
            flow_tag,
            cvlan,
            sgid: _,
        } = success;
        Self {
            opcode,
            qpn,
            byte_len,
            flags,
            src_qp,
            slid,
            sl,
            dlid_path_bits,
            imm_or_key: imm.or(invalidated.map(|key| key.0)).unwrap_or(0),
            timestamp: timestamp.unwrap_or(0),
            flow_tag,
            cvlan,
            stamp: if timestamp.is_some() { Stamp::Present } else { Stamp::Absent },
        }
    }

    #[inline(always)]
    pub fn unpack(self) -> Success {
        let carried = |flag| { self.flags }.contains(flag).then_some(self.imm_or_key);
        Success {
            opcode: self.opcode,
            byte_len: self.byte_len,
            flags: self.flags,
            imm: carried(WcFlags::WITH_IMM),
            invalidated: carried(WcFlags::WITH_INV).map(Rkey),
            src_qp: self.src_qp,
            slid: self.slid,
            sl: self.sl,
            dlid_path_bits: self.dlid_path_bits,
            timestamp: matches!(self.stamp, Stamp::Present).then_some(self.timestamp),
            flow_tag: self.flow_tag,
            cvlan: self.cvlan,
            sgid: None,
        }
    }
}
