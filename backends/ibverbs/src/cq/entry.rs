//! Reading a CQ's entries.

use rdma_sys::{ibv_cq_ex, ibv_poll_cq_attr, ibv_wc};
use verbsim_api::{
    Completion, CqFields, Lid, Qpn, Result, Rkey, Status, Success, WcFlags, WcOpcode,
};

use super::Cq;
use crate::sys::{check, unsupported};

/// With either of these, an entry's 32 bits of immediate data or key mean something.
const CARRIES: WcFlags = WcFlags::WITH_IMM.union(WcFlags::WITH_INV);

/// The fields that only a receive defines.
struct Arrival {
    flags: WcFlags,
    /// Immediate data in network byte order, or a key in the host's.
    imm_or_key: u32,
    src_qp: u32,
    slid: u16,
    sl: u8,
    dlid_path_bits: u8,
}

/// A provider leaves the fields that an opcode does not define unwritten, so they are not read.
#[inline(always)]
fn success(
    opcode: u32,
    byte_len: impl FnOnce() -> u32,
    arrival: impl FnOnce() -> Arrival,
) -> Success {
    let opcode = WcOpcode(opcode);
    let is_fetch =
        matches!(opcode, WcOpcode::RDMA_READ | WcOpcode::COMP_SWAP | WcOpcode::FETCH_ADD);
    let mut success =
        Success::new(opcode, if is_fetch || opcode.is_recv() { byte_len() } else { 0 });
    if opcode.is_recv() {
        let arrival = arrival();
        success.flags = arrival.flags;
        let carried = |flag| arrival.flags.contains(flag).then_some(arrival.imm_or_key);
        if arrival.flags.intersects(CARRIES) {
            success.imm = carried(WcFlags::WITH_IMM).map(u32::from_be);
            success.invalidated = carried(WcFlags::WITH_INV).map(Rkey);
        }
        success.src_qp = Qpn(arrival.src_qp);
        success.slid = Lid(arrival.slid);
        success.sl = arrival.sl;
        success.dlid_path_bits = arrival.dlid_path_bits;
    }
    success
}

#[inline]
pub(super) fn append(entries: &[ibv_wc], into: &mut Vec<Completion>) {
    into.reserve(entries.len());
    for (wc, place) in entries.iter().zip(into.spare_capacity_mut()) {
        match is_plain_send(wc) {
            true => _ = place.write(from_plain(wc)),
            false => with_completion(wc, |completion| _ = place.write(completion)),
        }
    }
    // SAFETY: there was room for all, and each has been written.
    unsafe { into.set_len(into.len() + entries.len()) };
}

#[inline(always)]
fn is_plain_send(wc: &ibv_wc) -> bool {
    Status(wc.status) == Status::SUCCESS
        && matches!(WcOpcode(wc.opcode), WcOpcode::SEND | WcOpcode::RDMA_WRITE)
}

/// The arms are alike on purpose: in the first two, most fields are then constants.
#[inline(always)]
pub(super) fn with_completion<T>(wc: &ibv_wc, take: impl FnOnce(Completion) -> T) -> T {
    #[inline(never)]
    fn unusual<T>(wc: &ibv_wc, take: impl FnOnce(Completion) -> T) -> T {
        take(from_plain(wc))
    }
    if Status(wc.status) == Status::SUCCESS && WcOpcode(wc.opcode).is_recv() {
        if wc.wc_flags & CARRIES.bits() == 0 {
            return take(from_plain(wc));
        }
    } else if is_plain_send(wc) {
        return take(from_plain(wc));
    }
    unusual(wc, take)
}

#[inline(always)]
pub(super) fn from_plain(wc: &ibv_wc) -> Completion {
    if Status(wc.status) != Status::SUCCESS {
        return Completion::failed(
            wc.wr_id,
            Qpn(wc.qp_num),
            Status(wc.status),
            wc.vendor_err,
            None,
        );
    }
    let arrival = || Arrival {
        flags: WcFlags::from_bits_retain(wc.wc_flags),
        // SAFETY: both forms of the union are a `u32`.
        imm_or_key: unsafe { wc.imm_data_invalidated_rkey_union.imm_data },
        src_qp: wc.src_qp,
        slid: wc.slid,
        sl: wc.sl,
        dlid_path_bits: wc.dlid_path_bits,
    };
    Completion::succeeded(wc.wr_id, Qpn(wc.qp_num), success(wc.opcode, || wc.byte_len, arrival))
}

pub(super) unsafe fn poll_extended(
    queue: &Cq,
    max: usize,
    each: &mut dyn FnMut(Completion),
) -> Result<usize> {
    let cq = queue.raw.cast::<ibv_cq_ex>();
    // SAFETY: the CQ is live. Entries are read only after a step that found one, and `end_poll`
    // follows only a `start_poll` that succeeded.
    unsafe {
        let (Some(start), Some(next), Some(end)) =
            ((*cq).start_poll, (*cq).next_poll, (*cq).end_poll)
        else {
            return Err(unsupported("poll_cq"));
        };
        match start(cq, &mut ibv_poll_cq_attr { comp_mask: 0 }) {
            libc::ENOENT => return Ok(0),
            code => check("poll_cq", code)?,
        }
        let mut total = 0;
        while total == 0 || (total < max && next(cq) == 0) {
            each(from_extended(queue));
            total += 1;
        }
        end(cq);
        queue.note_progress();
        Ok(total)
    }
}

unsafe fn from_extended(queue: &Cq) -> Completion {
    let cq = queue.raw.cast::<ibv_cq_ex>();
    macro_rules! read {
        ($reader:ident) => {
            (*cq).$reader.map_or(0, |read| read(cq))
        };
    }
    // SAFETY: the CQ is on an entry, and was created with each field that is read.
    unsafe {
        let (wr_id, status, qpn) = ((*cq).wr_id, Status((*cq).status), Qpn(read!(read_qp_num)));
        if status != Status::SUCCESS {
            return Completion::failed(wr_id, qpn, status, read!(read_vendor_err), None);
        }
        let arrival = || {
            let flags = WcFlags::from_bits_retain(read!(read_wc_flags));
            let carries = flags.intersects(CARRIES);
            Arrival {
                flags,
                imm_or_key: if carries { read!(read_imm_data) } else { 0 },
                src_qp: read!(read_src_qp),
                slid: read!(read_slid) as u16,
                sl: read!(read_sl),
                dlid_path_bits: read!(read_dlid_path_bits),
            }
        };
        let mut success = success(read!(read_opcode), || read!(read_byte_len), arrival);
        let has = |field| queue.fields.contains(field);
        success.timestamp = has(CqFields::TIMESTAMP).then(|| read!(read_completion_ts));
        if success.opcode.is_recv() {
            success.cvlan = if has(CqFields::CVLAN) { read!(read_cvlan) } else { 0 };
            success.flow_tag = if has(CqFields::FLOW_TAG) { read!(read_flow_tag) } else { 0 };
            success.sgid = queue.sgid.and_then(|reader| reader.read());
        }
        Completion::succeeded(wr_id, qpn, success)
    }
}
