//! Completion queues: plain ones, and extended ones where more fields are wanted.

mod entry;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use rdma_sys::{
    ibv_cq, ibv_cq_init_attr_ex, ibv_create_cq, ibv_create_cq_wc_flags as Field, ibv_poll_cq,
    ibv_wc,
};
use smallvec::SmallVec;
use verbsim_api::{Completion, CqFields, CqInit, Errno, Error, Result};

use self::entry::{append, from_plain, poll_extended, with_completion};
use crate::nic::Nic;
use crate::provider::efa::SgidReader;
use crate::slots::CountedQps;
use crate::sys::{
    Zeroed, bit_if, call_extended, created, failure, int, object_of, unavailable, user_context,
};

const CHUNK: usize = 32;

/// The lock comes first, where a poll needs no sum to find it.
#[repr(C)]
pub struct Cq {
    polling: Mutex<Polling>,
    pub raw: *mut ibv_cq,
    /// With any, it is an extended CQ.
    fields: CqFields,
    sgid: Option<SgidReader>,
    /// How often in a row a task has waited for it in vain.
    pub vain_waits: AtomicU32,
    pub counted: Arc<CountedQps>,
    /// Whether efa may have left a destroyed QP's completions in it.
    pub is_stale: AtomicBool,
}

/// Held while polling.
#[derive(Default)]
struct Polling {
    /// Whether its completions come straight from `ibv_poll_cq`: it is not extended, nor counted.
    is_plain: bool,
    is_counted: bool,
    /// What `empty_after` has taken out. Only a counted CQ has any.
    backlog: VecDeque<Completion>,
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
        let polling = Mutex::new(Polling { is_plain: fields.is_empty(), ..Polling::default() });
        let (vain_waits, counted, is_stale) = Default::default();
        Ok(Self { raw, fields, sgid, polling, vain_waits, counted, is_stale })
    }

    /// Waits for any poll under way, which would take a completion without counting it.
    pub fn start_counting(&self) -> &Arc<CountedQps> {
        let mut polling = self.polling.lock();
        (polling.is_plain, polling.is_counted) = (false, true);
        &self.counted
    }

    /// # Safety
    ///
    /// The CQ must be live, and `each` must not panic.
    pub unsafe fn poll(&self, max: usize, each: &mut dyn FnMut(Completion)) -> Result<usize> {
        let Polling { backlog, is_counted, .. } = &mut *self.polling.lock();
        let old = max.min(backlog.len());
        if old > 0 {
            backlog.drain(..old).for_each(&mut *each);
        }
        // SAFETY: the caller's promise.
        match unsafe { self.take_counting(*is_counted, max - old, each) } {
            Err(_) if old > 0 => Ok(old),
            new => Ok(old + new?),
        }
    }

    /// # Safety
    ///
    /// The CQ must be live.
    #[inline]
    pub unsafe fn poll_into(&self, max: usize, into: &mut Vec<Completion>) -> Result<usize> {
        let polling = self.polling.lock();
        // SAFETY: the caller's promise.
        unsafe {
            if !polling.is_plain {
                drop(polling);
                return self.poll(max, &mut |completion| into.push(completion));
            }
            self.poll_plain(max, |entries| append(entries, into))
        }
    }

    /// # Safety
    ///
    /// The CQ must be live.
    #[inline(always)]
    pub unsafe fn poll_one(&self) -> Result<Option<Completion>> {
        let (polling, mut entry) = (self.polling.lock(), ibv_wc::zeroed());
        if !polling.is_plain {
            std::hint::cold_path();
            drop(polling);
            // SAFETY: the caller's promise.
            return unsafe { self.poll_any_one() };
        }
        // SAFETY: the caller's promise.
        let polled = unsafe { ibv_poll_cq(self.raw, 1, &mut entry) };
        drop(polling);
        match polled {
            1.. => {
                self.note_progress();
                with_completion(&entry, |completion| Ok(Some(completion)))
            }
            0 => Ok(None),
            ..0 => Err(poll_failure()),
        }
    }

    #[inline(never)]
    unsafe fn poll_any_one(&self) -> Result<Option<Completion>> {
        let mut next = None;
        // SAFETY: the caller's promise.
        unsafe { self.poll(1, &mut |completion| next = Some(completion)) }.map(|_| next)
    }

    /// Runs `destroy` while nobody polls. If it succeeds, moves the completions to the backlog,
    /// except those that the provider can no longer read.
    ///
    /// # Safety
    ///
    /// The CQ must be live.
    pub unsafe fn empty_after(&self, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        let backlog = &mut self.polling.lock().backlog;
        destroy()?;
        // SAFETY: the caller's promise.
        unsafe {
            // One at a time, because a poll that meets such an entry loses those before it.
            for _ in 0..=self.capacity() {
                if matches!(
                    self.take_counting(true, 1, &mut |taken| backlog.push_back(taken)),
                    Ok(0)
                ) {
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
    unsafe fn take_counting(
        &self,
        is_counted: bool,
        max: usize,
        each: &mut dyn FnMut(Completion),
    ) -> Result<usize> {
        if !is_counted {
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
        unsafe {
            match (max, self.fields.is_empty()) {
                (0, _) => Ok(0),
                (_, true) => self
                    .poll_plain(max, |entries| entries.iter().map(from_plain).for_each(&mut *each)),
                (_, false) => poll_extended(self, max, each),
            }
        }
    }

    #[inline]
    unsafe fn poll_plain(&self, max: usize, mut take: impl FnMut(&[ibv_wc])) -> Result<usize> {
        let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; CHUNK];
        let mut total = 0;
        while total < max {
            let entries = &mut entries[..CHUNK.min(max - total)];
            entries.fill_with(MaybeUninit::zeroed);
            // SAFETY: the CQ is live, and `entries` has the room that is asked for.
            let polled =
                unsafe { ibv_poll_cq(self.raw, int(entries.len()), entries.as_mut_ptr().cast()) };
            let polled = match usize::try_from(polled) {
                Err(_) if total == 0 => return Err(poll_failure()),
                Err(_) | Ok(0) => break,
                Ok(polled) => polled.min(entries.len()),
            };
            self.note_progress();
            // SAFETY: zeroed above, and all of their fields are numbers.
            take(unsafe { entries[..polled].assume_init_ref() });
            total += polled;
            if polled < entries.len() {
                break;
            }
        }
        Ok(total)
    }

    #[inline]
    fn note_progress(&self) {
        self.vain_waits.store(0, Ordering::Relaxed);
    }
}

#[cold]
fn poll_failure() -> Error {
    failure("poll_cq", Errno::EIO)
}
