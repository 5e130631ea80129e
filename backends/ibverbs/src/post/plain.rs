//! The short way for the usual list: sends, writes and reads on an RC or UC QP.
//!
//! Such a request names no object, and a provider follows no pointer in it but its entries. So it
//! needs no lock but the gate, and none of `Posting`'s checks but that of its inline length.

use std::mem::{MaybeUninit, offset_of};
use std::ptr;

use rdma_sys::{ibv_post_send, ibv_send_flags, ibv_send_wr, ibv_sge, rdma_t};
use verbsim_api::{Opcode, Payload, PostError, RemoteAddr, SendFlags, Wr};

use super::{STACK_ROOM, entry_to_c};
use crate::qp::Qp;
use crate::sys::{MAX_COUNT, refused};

const _: () = assert!(
    size_of::<RemoteAddr>() == size_of::<rdma_t>()
        && offset_of!(RemoteAddr, rkey) == offset_of!(rdma_t, rkey)
);

#[repr(C)]
struct Slot {
    request: ibv_send_wr,
    /// For its inline bytes, or a copy of its only entry.
    entry: ibv_sge,
}

impl Qp {
    /// # Safety
    ///
    /// The QP must be live.
    #[inline(never)]
    pub unsafe fn post_plain_list(&self, requests: &[Wr<'_>]) -> Option<Result<(), PostError>> {
        // SAFETY: the caller's promise.
        self.takes_plain_lists.then(|| unsafe { self.post_plain::<STACK_ROOM>(requests) })?
    }

    /// Posts `requests` if they fit `ROOM` and all are plain, and otherwise none.
    ///
    /// # Safety
    ///
    /// The QP must be live, and take plain lists.
    #[inline(always)]
    pub unsafe fn post_plain<const ROOM: usize>(
        &self,
        requests: &[Wr<'_>],
    ) -> Option<Result<(), PostError>> {
        if requests.is_empty() {
            return None;
        }
        let mut slots = [const { MaybeUninit::<Slot>::uninit() }; ROOM];
        let first = slots.get_mut(..requests.len())?.as_mut_ptr().cast::<Slot>();
        let mut slot = first;
        // SAFETY: there is a slot for each request, and at least one.
        unsafe {
            for request in requests {
                let next = slot.add(1);
                translate(request, slot, next.cast(), ROOM == 1)?;
                slot = next;
            }
            (*slot.sub(1)).request.next = ptr::null_mut();
        }
        let (gate, mut bad) = (self.gate.lock(), ptr::null_mut());
        // SAFETY: the caller's promise. The list, its entries and their bytes outlive the call.
        let code = unsafe { ibv_post_send(self.raw, first.cast(), &mut bad) };
        drop(gate);
        Some(match code {
            0 => Ok(()),
            code => {
                let list = (0..requests.len()).map(|at| first.wrapping_add(at).cast_const().cast());
                Err(self.name_refused(refused("post_send", code, list, bad)))
            }
        })
    }
}

/// The unions' parts for other operations and transports stay
/// unwritten, as they may in C. Nothing points into a request that `is_alone`, so that it can stay
/// in registers.
///
/// # Safety
///
/// `slot` must be valid for writes.
#[inline(always)]
unsafe fn translate(
    request: &Wr<'_>,
    slot: *mut Slot,
    next: *mut ibv_send_wr,
    is_alone: bool,
) -> Option<()> {
    // The opcodes before this one are the sends and the writes.
    if request.opcode > Opcode::RDMA_READ || request.destination.is_some() {
        return None;
    }
    let count = |len: usize| (len <= MAX_COUNT as usize).then_some(len as u32);
    let flags = (request.flags & SendFlags::all()).bits();
    // SAFETY: the caller's promise. No field is read, or has anything to drop.
    unsafe {
        let c = &raw mut (*slot).request;
        if let Payload::Registered(sges) = &request.payload
            && let Some(only) = sges.only()
        {
            let entry = if is_alone {
                (*slot).entry = entry_to_c(*only);
                &raw mut (*slot).entry
            } else {
                ptr::from_ref(only).cast_mut().cast()
            };
            ((*c).sg_list, (*c).num_sge, (*c).send_flags) = (entry, 1, flags);
        } else if let Payload::Inline(bytes) = request.payload {
            let (addr, length) = (bytes.as_ptr().expose_provenance() as u64, count(bytes.len())?);
            (*slot).entry = ibv_sge { addr, length, lkey: 0 };
            ((*c).sg_list, (*c).num_sge) = (&raw mut (*slot).entry, (length > 0).into());
            (*c).send_flags = flags | ibv_send_flags::IBV_SEND_INLINE.0;
        } else if let Payload::Registered(sges) = &request.payload
            && !is_alone
        {
            (*c).num_sge = count(sges.len())?.cast_signed();
            ((*c).sg_list, (*c).send_flags) = (sges.as_ptr().cast_mut().cast(), flags);
        } else {
            return None;
        }
        ((*c).wr_id, (*c).opcode, (*c).next) = (request.wr_id, request.opcode.0, next);
        (*c).imm_data_invalidated_rkey_union.imm_data = request.imm.to_be();
        (&raw mut (*c).wr.rdma).cast::<RemoteAddr>().copy_from_nonoverlapping(&request.remote, 1);
    }
    Some(())
}
