//! The short way for the usual list: sends, writes and reads on an RC or UC QP.
//!
//! Such a request names no object, and a provider follows no pointer in it but its entries. So it
//! needs no lock but the gate, and none of `Posting`'s checks but that of its inline length.

use std::mem::MaybeUninit;
use std::ptr;

use rdma_sys::{ibv_post_send, ibv_send_flags, ibv_send_wr, ibv_sge, rdma_t};
use verbsim_api::{Opcode, Payload, PostError, SendFlags, Wr};

use crate::qp::Qp;
use crate::sys::{MAX_COUNT, refused};

#[repr(C)]
struct Slot {
    request: ibv_send_wr,
    /// The entry for its inline bytes.
    inline: ibv_sge,
}

impl Qp {
    /// Posts `requests` if they fit `ROOM` and all are plain, and otherwise none.
    ///
    /// # Safety
    ///
    /// The QP must be live and take plain lists, and `requests` must not be empty.
    #[inline(always)]
    pub(super) unsafe fn post_plain<const ROOM: usize>(
        &self,
        requests: &[Wr<'_>],
    ) -> Option<Result<(), PostError>> {
        let mut slots = [const { MaybeUninit::<Slot>::uninit() }; ROOM];
        let first = slots.get_mut(..requests.len())?.as_mut_ptr().cast::<Slot>();
        let mut slot = first;
        // SAFETY: there is a slot for each request, and at least one.
        unsafe {
            for request in requests {
                translate(request, slot)?;
                slot = slot.add(1);
            }
            (*slot.sub(1)).request.next = ptr::null_mut();
        }
        let (_gate, mut bad) = (self.gate.lock(), ptr::null_mut());
        // SAFETY: the caller's promise. The list, its entries and their bytes outlive the call.
        Some(match unsafe { ibv_post_send(self.raw, first.cast(), &mut bad) } {
            0 => Ok(()),
            code => {
                let list = (0..requests.len()).map(|at| first.wrapping_add(at).cast_const().cast());
                Err(self.name_refused(refused("post_send", code, list, bad)))
            }
        })
    }
}

/// Links the request to the next slot. The unions' parts for other operations and transports stay
/// unwritten, as they may in C.
///
/// # Safety
///
/// `slot` must be valid for writes.
#[inline(always)]
unsafe fn translate(request: &Wr<'_>, slot: *mut Slot) -> Option<()> {
    // The opcodes before this one are the sends and the writes.
    if request.opcode > Opcode::RDMA_READ {
        return None;
    }
    let count = |len: usize| (len <= MAX_COUNT as usize).then_some(len as u32);
    let flags = (request.flags & SendFlags::all()).bits();
    // SAFETY: the caller's promise. No field is read, or has anything to drop.
    unsafe {
        let c = &raw mut (*slot).request;
        match &request.payload {
            Payload::Registered(sges) => {
                (*c).num_sge = count(sges.len())?.cast_signed();
                ((*c).sg_list, (*c).send_flags) = (sges.as_ptr().cast_mut().cast(), flags);
            }
            Payload::Inline(bytes) => {
                let (addr, length) =
                    (bytes.as_ptr().expose_provenance() as u64, count(bytes.len())?);
                (*slot).inline = ibv_sge { addr, length, lkey: 0 };
                ((*c).sg_list, (*c).num_sge) = (&raw mut (*slot).inline, (length > 0).into());
                (*c).send_flags = flags | ibv_send_flags::IBV_SEND_INLINE.0;
            }
        }
        ((*c).wr_id, (*c).opcode, (*c).next) =
            (request.wr_id, request.opcode.0, slot.add(1).cast());
        (*c).imm_data_invalidated_rkey_union.imm_data = request.imm.to_be();
        (*c).wr.rdma = rdma_t { remote_addr: request.remote.addr, rkey: request.remote.rkey.0 };
    }
    Some(())
}
