//! Completion queues: plain ones, and extended ones where more fields are wanted.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use rdma_sys::{
    ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_create_cq, ibv_create_cq_wc_flags as Field,
    ibv_poll_cq, ibv_poll_cq_attr, ibv_wc,
};
use smallvec::SmallVec;
use verbsim_api::{
    Completion, CqFields, CqInit, Errno, Lid, Qpn, Result, Rkey, Status, Success, WcFlags, WcOpcode,
};

use crate::nic::Nic;
use crate::provider::efa::SgidReader;
use crate::slots::CountedQps;
use crate::sys::{
    Zeroed, bit_if, call_extended, check, created, failure, int, object_of, unavailable,
    unsupported, user_context,
};

const CHUNK: usize = 32;

pub struct Cq {
    pub raw: *mut ibv_cq,
    /// With any, it is an extended CQ.
    fields: CqFields,
    sgid: Option<SgidReader>,
    /// What `empty_after` has taken out. Held while polling.
    backlog: Mutex<VecDeque<Completion>>,
    /// How often in a row a task has waited for it in vain.
    pub vain_waits: AtomicU32,
    pub counted: Arc<CountedQps>,
    /// Whether efa may have left a destroyed QP's completions in it.
    pub is_stale: AtomicBool,
}

fn wc_flags(fields: CqFields) -> u32 {
    let usual = Field::IBV_WC_EX_WITH_BYTE_LEN
        | Field::IBV_WC_EX_WITH_IMM
        | Field::IBV_WC_EX_WITH_QP_NUM
        | Field::IBV_WC_EX_WITH_SRC_QP
        | Field::IBV_WC_EX_WITH_SLID
        | Field::IBV_WC_EX_WITH_SL
        | Field::IBV_WC_EX_WITH_DLID_PATH_BITS;
    let optional = |ours, theirs: Field| bit_if(fields.contains(ours), theirs.0);
    usual.0
        | optional(CqFields::TIMESTAMP, Field::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
        | optional(CqFields::CVLAN, Field::IBV_WC_EX_WITH_CVLAN)
        | optional(CqFields::FLOW_TAG, Field::IBV_WC_EX_WITH_FLOW_TAG)
}

impl Cq {
    /// # Safety
    ///
    /// The channel in `init` must be live.
    pub unsafe fn create(nic: &Nic, init: &CqInit) -> Result<Self> {
        let fields = init.fields;
        if !CqFields::all().contains(fields) {
            return Err(unavailable("create_cq", "an unknown field was asked for"));
        }
        let channel = init.channel.map_or(ptr::null_mut(), |channel| object_of(channel.0));
        let tag = user_context(init.tag);
        let mut attr = ibv_cq_init_attr_ex::zeroed();
        (attr.cqe, attr.cq_context, attr.channel) = (init.entries, tag, channel);
        (attr.comp_vector, attr.wc_flags) = (init.comp_vector, wc_flags(fields).into());
        // SAFETY: the caller's promise. An extended CQ starts with the fields of a plain one.
        let (raw, sgid) = unsafe {
            if fields.is_empty() {
                let raw =
                    ibv_create_cq(nic.raw, int(init.entries), tag, channel, int(init.comp_vector));
                (created("create_cq", raw)?, None)
            } else if fields.contains(CqFields::SGID) {
                let (raw, sgid) = nic.provider.create_cq_with_sgid(nic.raw, &mut attr)?;
                (raw.cast(), Some(sgid))
            } else {
                let raw =
                    call_extended!(created("create_cq"), nic.raw, create_cq_ex(nic.raw, &mut attr));
                (raw?.cast(), None)
            }
        };
        let (backlog, vain_waits, counted, is_stale) = Default::default();
        Ok(Self { raw, fields, sgid, backlog, vain_waits, counted, is_stale })
    }

    /// # Safety
    ///
    /// The CQ must be live, and `each` must not panic.
    #[inline]
    pub unsafe fn poll(&self, max: usize, each: &mut dyn FnMut(Completion)) -> Result<usize> {
        let mut backlog = self.backlog.lock();
        let old = max.min(backlog.len());
        if old > 0 {
            backlog.drain(..old).for_each(&mut *each);
        }
        // SAFETY: the caller's promise.
        match unsafe { self.take_counting(max - old, each) } {
            Err(_) if old > 0 => Ok(old),
            new => Ok(old + new?),
        }
    }

    /// Runs `destroy` while nobody polls. If it succeeds, moves the completions to the backlog,
    /// except those that the provider can no longer read.
    ///
    /// # Safety
    ///
    /// The CQ must be live.
    pub unsafe fn empty_after(&self, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut backlog = self.backlog.lock();
        destroy()?;
        // SAFETY: the caller's promise.
        unsafe {
            // One at a time, because a poll that meets such an entry loses those before it.
            for _ in 0..=self.capacity() {
                if matches!(self.take_counting(1, &mut |taken| backlog.push_back(taken)), Ok(0)) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The CQ must be live.
    pub unsafe fn capacity(&self) -> u32 {
        // SAFETY: the caller's promise. A resize on another thread may write the field.
        unsafe { (&raw const (*self.raw).cqe).read_volatile() }.unsigned_abs()
    }

    #[inline]
    unsafe fn take_counting(&self, max: usize, each: &mut dyn FnMut(Completion)) -> Result<usize> {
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
            match (max, self.fields.is_empty()) {
                (0, _) => 0,
                (_, true) => poll_plain(self.raw, max, each)?,
                (_, false) => poll_extended(self, max, each)?,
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
    /// Immediate data in network byte order, or a key in the host's.
    imm_or_key: u32,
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
        let carried = |flag| arrival.flags.contains(flag).then_some(arrival.imm_or_key);
        success.imm = carried(WcFlags::WITH_IMM).map(u32::from_be);
        success.invalidated = carried(WcFlags::WITH_INV).map(Rkey);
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
        imm_or_key: unsafe { wc.imm_data_invalidated_rkey_union.imm_data },
        src_qp: wc.src_qp,
        slid: wc.slid,
        sl: wc.sl,
        dlid_path_bits: wc.dlid_path_bits,
    };
    Completion::succeeded(wc.wr_id, Qpn(wc.qp_num), success(wc.opcode, || wc.byte_len, arrival))
}

unsafe fn poll_extended(queue: &Cq, max: usize, each: &mut dyn FnMut(Completion)) -> Result<usize> {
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
            let carries = flags.intersects(WcFlags::WITH_IMM | WcFlags::WITH_INV);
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
