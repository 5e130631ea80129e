//! Completion queues: plain ones, and extended ones where timestamps are wanted.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rdma_sys::{
    ibv_context, ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_create_cq,
    ibv_create_cq_wc_flags as Field, ibv_poll_cq, ibv_poll_cq_attr, ibv_wc,
};
use smallvec::SmallVec;
use verbsim_api::{
    Completion, CqInit, Errno, Lid, Qpn, Result, Status, Success, WcFlags, WcOpcode,
};

use crate::slots::CountedQps;
use crate::sys::{
    Zeroed, check, created, extended_op, failure, int, object_of, unsupported, user_context,
};

const CHUNK: usize = 32;

pub struct Cq {
    pub raw: *mut ibv_cq,
    pub is_extended: bool,
    /// How often in a row a task has waited for it in vain.
    pub vain_waits: AtomicU32,
    pub counted: Arc<CountedQps>,
}

impl Cq {
    /// # Safety
    ///
    /// `context` and the channel in `init` must be live.
    pub unsafe fn create(context: *mut ibv_context, init: &CqInit) -> Result<Self> {
        let channel = init.channel.map_or(ptr::null_mut(), |channel| object_of(channel.0));
        let tag = user_context(init.tag);
        let is_extended = !init.fields.is_empty();
        let raw = if is_extended {
            let mut attr = ibv_cq_init_attr_ex::zeroed();
            (attr.cqe, attr.cq_context, attr.channel) = (init.entries, tag, channel);
            attr.comp_vector = init.comp_vector;
            let fields = Field::IBV_WC_EX_WITH_BYTE_LEN
                | Field::IBV_WC_EX_WITH_IMM
                | Field::IBV_WC_EX_WITH_QP_NUM
                | Field::IBV_WC_EX_WITH_SRC_QP
                | Field::IBV_WC_EX_WITH_SLID
                | Field::IBV_WC_EX_WITH_SL
                | Field::IBV_WC_EX_WITH_DLID_PATH_BITS
                | Field::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
            attr.wc_flags = fields.0.into();
            // SAFETY: the caller's promise. An extended CQ starts with the fields of a plain one.
            unsafe {
                extended_op!(context, create_cq_ex).ok_or_else(|| unsupported("create_cq"))?(
                    context, &mut attr,
                )
                .cast()
            }
        } else {
            // SAFETY: the caller's promise.
            unsafe {
                ibv_create_cq(context, int(init.entries), tag, channel, int(init.comp_vector))
            }
        };
        Ok(Self {
            raw: created("create_cq", raw)?,
            is_extended,
            vain_waits: AtomicU32::new(0),
            counted: Arc::default(),
        })
    }

    /// # Safety
    ///
    /// The CQ must be live, and `each` must not panic.
    #[inline]
    pub unsafe fn poll(&self, max: usize, each: &mut dyn FnMut(Completion)) -> Result<usize> {
        if !self.counted.may_have_any() {
            // SAFETY: the caller's promise.
            return unsafe { self.take(max, each) };
        }
        let mut polled = SmallVec::<[Completion; 16]>::new();
        // SAFETY: the caller's promise.
        let count = unsafe { self.take(max, &mut |completion| polled.push(completion)) }?;
        for completion in polled {
            self.counted.note(&completion);
            each(completion);
        }
        Ok(count)
    }

    #[inline]
    unsafe fn take(&self, max: usize, each: &mut dyn FnMut(Completion)) -> Result<usize> {
        // SAFETY: the caller's promise.
        let count = unsafe {
            match (max, self.is_extended) {
                (0, _) => 0,
                (_, true) => poll_extended(self.raw.cast(), max, each)?,
                (_, false) => poll_plain(self.raw, max, each)?,
            }
        };
        if count > 0 {
            self.vain_waits.store(0, Ordering::Relaxed);
        }
        Ok(count)
    }
}

/// The fields that only a receive defines.
struct Arrival {
    flags: WcFlags,
    imm: u32,
    src_qp: u32,
    slid: u16,
    sl: u8,
    dlid_path_bits: u8,
}

/// A provider leaves the fields that an opcode does not define unwritten, so they are not read.
#[inline]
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
        success.imm = arrival.flags.contains(WcFlags::WITH_IMM).then(|| u32::from_be(arrival.imm));
        success.src_qp = Qpn(arrival.src_qp);
        success.slid = Lid(arrival.slid);
        success.sl = arrival.sl;
        success.dlid_path_bits = arrival.dlid_path_bits;
    }
    success
}

unsafe fn poll_plain(
    cq: *mut ibv_cq,
    max: usize,
    each: &mut dyn FnMut(Completion),
) -> Result<usize> {
    let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; CHUNK];
    let mut total = 0;
    while total < max {
        let entries = &mut entries[..CHUNK.min(max - total)];
        entries.fill_with(MaybeUninit::zeroed);
        // SAFETY: the CQ is live, and `entries` has the room that is asked for.
        let polled = unsafe { ibv_poll_cq(cq, int(entries.len()), entries.as_mut_ptr().cast()) };
        let Ok(polled) = usize::try_from(polled) else {
            return if total > 0 { Ok(total) } else { Err(failure("poll_cq", Errno::EIO)) };
        };
        for entry in entries.iter().take(polled) {
            // SAFETY: zeroed above, and all of its fields are numbers.
            each(from_plain(unsafe { entry.assume_init_ref() }));
        }
        total += polled;
        if polled < entries.len() {
            break;
        }
    }
    Ok(total)
}

#[inline]
fn from_plain(wc: &ibv_wc) -> Completion {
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
        imm: unsafe { wc.imm_data_invalidated_rkey_union.imm_data },
        src_qp: wc.src_qp,
        slid: wc.slid,
        sl: wc.sl,
        dlid_path_bits: wc.dlid_path_bits,
    };
    Completion::succeeded(wc.wr_id, Qpn(wc.qp_num), success(wc.opcode, || wc.byte_len, arrival))
}

unsafe fn poll_extended(
    cq: *mut ibv_cq_ex,
    max: usize,
    each: &mut dyn FnMut(Completion),
) -> Result<usize> {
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
            each(from_extended(cq));
            total += 1;
        }
        end(cq);
        Ok(total)
    }
}

unsafe fn from_extended(cq: *mut ibv_cq_ex) -> Completion {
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
            Arrival {
                flags,
                imm: if flags.contains(WcFlags::WITH_IMM) { read!(read_imm_data) } else { 0 },
                src_qp: read!(read_src_qp),
                slid: read!(read_slid) as u16,
                sl: read!(read_sl),
                dlid_path_bits: read!(read_dlid_path_bits),
            }
        };
        let mut success = success(read!(read_opcode), || read!(read_byte_len), arrival);
        success.timestamp = (*cq).read_completion_ts.map(|read| read(cq));
        Completion::succeeded(wr_id, qpn, success)
    }
}
