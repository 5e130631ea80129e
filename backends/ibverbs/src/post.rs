//! Both ways of posting.

use std::ffi::c_int;
use std::ptr;

use rdma_sys::{
    atomic_t, ibv_ah, ibv_post_recv, ibv_post_send, ibv_qp_ex, ibv_recv_wr, ibv_send_flags,
    ibv_send_wr, ibv_sge, rdma_t, ud_t,
};
use smallvec::SmallVec;
use verbsim_api::{
    Errno, Error, Opcode, Payload, PostError, QpType, Recv, Result, SendFlags, SendOps, Sge, Wr,
};

use crate::qp::Qp;
use crate::sys::{Zeroed, check, int, object_of, unsupported};

/// More than any device takes. Providers add inline lengths up in an `int`, which must not wrap.
const MAX_INLINE: usize = 1 << 20;

const _: () =
    assert!(size_of::<Sge>() == size_of::<ibv_sge>() && align_of::<Sge>() == align_of::<ibv_sge>());

/// The inline bit makes a provider follow addresses, so only the payload's kind may set it.
#[inline]
fn flags(request: &Wr<'_>) -> u32 {
    let inline = match request.payload {
        Payload::Inline(_) => ibv_send_flags::IBV_SEND_INLINE.0,
        Payload::Registered(_) => 0,
    };
    (request.flags & SendFlags::all()).bits() | inline
}

impl Qp {
    /// Refuses what a provider would answer by following a pointer that is not there.
    #[inline]
    fn check_sound(&self, request: &Wr<'_>) -> Result<()> {
        let opcode = request.opcode;
        if !SendOps::of_transport(QpType::RC).allows(opcode) {
            let errno = if opcode.is_known() { Errno::EOPNOTSUPP } else { Errno::EINVAL };
            Err(Error::new(errno, format!("{opcode} cannot be posted")))
        } else if self.qp_type == QpType::UD && request.destination.is_none() {
            Err(Error::new(Errno::EINVAL, "a datagram needs a destination"))
        } else if matches!(request.payload, Payload::Inline(bytes) if bytes.len() > MAX_INLINE) {
            Err(Error::new(Errno::EINVAL, "more inline bytes than any device takes"))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn destination(&self, request: &Wr<'_>) -> Option<(*mut ibv_ah, u32, u32)> {
        let to = request.destination.filter(|_| self.qp_type == QpType::UD)?;
        Some((object_of(to.ah().0), to.qpn.0, to.qkey))
    }

    /// Fills `c`, which must stay where it is: an inline request points at its own entry.
    #[inline]
    fn translate(&self, request: &Wr<'_>, (c, inline): &mut (ibv_send_wr, ibv_sge)) {
        c.wr_id = request.wr_id;
        c.opcode = request.opcode.0;
        c.send_flags = flags(request);
        c.imm_data_invalidated_rkey_union.imm_data = request.imm.to_be();
        match &request.payload {
            Payload::Registered(sges) => {
                (c.sg_list, c.num_sge) = (sges.as_ptr().cast_mut().cast(), int(sges.len()))
            }
            Payload::Inline(bytes) => {
                (inline.addr, inline.length) =
                    (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u32);
                (c.sg_list, c.num_sge) = (inline, (!bytes.is_empty()).into());
            }
        }
        // These share a union. On UD the provider reads an address handle there, whatever the opcode.
        let (remote_addr, rkey) = (request.remote.addr, request.remote.rkey.0);
        match self.destination(request) {
            Some((ah, remote_qpn, remote_qkey)) => c.wr.ud = ud_t { ah, remote_qpn, remote_qkey },
            None if request.opcode.is_atomic() => {
                c.wr.atomic = atomic_t {
                    remote_addr,
                    compare_add: request.compare_add,
                    swap: request.swap,
                    rkey,
                };
            }
            None => c.wr.rdma = rdma_t { remote_addr, rkey },
        }
    }

    /// # Safety
    ///
    /// The QP and the requests' address handles must be live.
    #[inline]
    pub unsafe fn post_list(&self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let slots = self.batching.as_ref().map(|batching| batching.slots.lock());
        // SAFETY: the caller's promise.
        let posted = unsafe { self.hand_over_list(requests) };
        if let Some(mut slots) = slots {
            slots.take(
                &requests[..posted.as_ref().map_or_else(PostError::index, |()| requests.len())],
            );
        }
        posted
    }

    #[inline]
    unsafe fn hand_over_list(&self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let unsound = requests.iter().enumerate().find_map(|(index, request)| {
            let error = self.check_sound(request).err()?;
            Some(PostError::new(index, self.name(error.in_call("post_send"))))
        });
        let requests = &requests[..unsound.as_ref().map_or(requests.len(), PostError::index)];
        let empty = |_| (ibv_send_wr::zeroed(), ibv_sge { addr: 0, length: 0, lkey: 0 });
        let mut list: SmallVec<[_; 8]> = requests.iter().map(empty).collect();
        let mut first: *mut ibv_send_wr = ptr::null_mut();
        for (request, entry) in requests.iter().zip(list.iter_mut()).rev() {
            self.translate(request, entry);
            entry.0.next = first;
            first = &raw mut entry.0;
        }
        if !first.is_null() {
            let mut bad = ptr::null_mut();
            // SAFETY: the caller's promise; the list, its entries and their inline bytes outlive the call.
            check("post_send", unsafe { ibv_post_send(self.raw, first, &mut bad) }).map_err(
                |error| {
                    PostError::new(
                        list.iter().position(|entry| ptr::eq(&entry.0, bad)).unwrap_or(0),
                        self.name(error),
                    )
                },
            )?;
        }
        unsound.map_or(Ok(()), Err)
    }

    /// # Safety
    ///
    /// The QP and the requests' address handles must be live.
    pub unsafe fn post_batch(&self, requests: &[Wr<'_>]) -> Result<()> {
        let Some(batching) = &self.batching else {
            return Err(Error::new(
                Errno::EOPNOTSUPP,
                "the QP was created without send_ops, so it takes only lists",
            ));
        };
        for request in requests {
            // A provider need not fill the slots of operations that the QP was not created for.
            if !batching.send_ops.allows(request.opcode) {
                let cause = format!("{} is not among the QP's send_ops", request.opcode);
                return Err(Error::new(Errno::EOPNOTSUPP, cause));
            }
            self.check_sound(request)?;
        }
        let (qp, mut slots) = (batching.raw, batching.slots.lock());
        if slots.is_full() && !requests.is_empty() {
            return Err(Error::new(Errno::ENOMEM, "the send queue is full"));
        }
        // SAFETY: the caller's promise. `wr_start` locks the send queue until one of the other two.
        unsafe {
            let (Some(start), Some(complete), Some(abort)) =
                ((*qp).wr_start, (*qp).wr_complete, (*qp).wr_abort)
            else {
                return Err(unsupported("post_batch"));
            };
            start(qp);
            if requests.iter().try_for_each(|request| self.build(qp, request)).is_none() {
                abort(qp);
                return Err(unsupported("post_batch"));
            }
            check("post_batch", complete(qp))?;
        }
        slots.take(requests);
        Ok(())
    }

    /// # Safety
    ///
    /// The QP must be live.
    #[inline]
    pub unsafe fn post_recv(&self, requests: &[Recv]) -> Result<(), PostError> {
        // Such a QP has no receive ring, and not every provider checks before it writes to one.
        if self.has_srq {
            let error = Error::new(Errno::EINVAL, "the QP takes its receives from an SRQ");
            return Err(PostError::new(0, self.name(error.in_call("post_recv"))));
        }
        // SAFETY: the caller's promise; the list outlives the call.
        post_receives("post_recv", requests, |list, bad| unsafe {
            ibv_post_recv(self.raw, list, bad)
        })
        .map_err(|failed| failed.map_error(|error| self.name(error)))
    }

    /// Adds one request to the open batch, unless the provider lacks a call that it needs.
    unsafe fn build(&self, qp: *mut ibv_qp_ex, request: &Wr<'_>) -> Option<()> {
        let (addr, rkey, imm) = (request.remote.addr, request.remote.rkey.0, request.imm.to_be());
        // SAFETY: a batch is open on the live QP, which was created for this operation.
        unsafe {
            (*qp).wr_id = request.wr_id;
            (*qp).wr_flags = flags(request);
            match request.opcode {
                Opcode::SEND => (*qp).wr_send?(qp),
                Opcode::SEND_WITH_IMM => (*qp).wr_send_imm?(qp, imm),
                Opcode::RDMA_WRITE => (*qp).wr_rdma_write?(qp, rkey, addr),
                Opcode::RDMA_WRITE_WITH_IMM => (*qp).wr_rdma_write_imm?(qp, rkey, addr, imm),
                Opcode::RDMA_READ => (*qp).wr_rdma_read?(qp, rkey, addr),
                Opcode::ATOMIC_FETCH_AND_ADD => {
                    (*qp).wr_atomic_fetch_add?(qp, rkey, addr, request.compare_add)
                }
                Opcode::ATOMIC_CMP_AND_SWP => {
                    (*qp).wr_atomic_cmp_swp?(qp, rkey, addr, request.compare_add, request.swap);
                }
                _ => return None,
            }
            if let Some((ah, qpn, qkey)) = self.destination(request) {
                (*qp).wr_set_ud_addr?(qp, ah, qpn, qkey);
            }
            match &request.payload {
                Payload::Registered(sges) => {
                    (*qp).wr_set_sge_list?(qp, sges.len(), sges.as_ptr().cast())
                }
                Payload::Inline(bytes) => {
                    (*qp).wr_set_inline_data?(qp, bytes.as_ptr().cast_mut().cast(), bytes.len())
                }
            }
        }
        Some(())
    }
}

/// Links `requests` into a C list for `post`, which gets its head and the place for the bad one.
#[inline]
pub fn post_receives(
    call: &'static str,
    requests: &[Recv],
    post: impl FnOnce(*mut ibv_recv_wr, &mut *mut ibv_recv_wr) -> c_int,
) -> Result<(), PostError> {
    let translate = |request: &Recv| ibv_recv_wr {
        wr_id: request.wr_id,
        next: ptr::null_mut(),
        sg_list: request.sges.as_ptr().cast_mut().cast(),
        num_sge: int(request.sges.len()),
    };
    let mut list: SmallVec<[_; 16]> = requests.iter().map(translate).collect();
    let mut first: *mut ibv_recv_wr = ptr::null_mut();
    for entry in list.iter_mut().rev() {
        entry.next = first;
        first = entry;
    }
    if first.is_null() {
        return Ok(());
    }
    let mut bad = ptr::null_mut();
    check(call, post(first, &mut bad)).map_err(|error| {
        PostError::new(list.iter().position(|entry| ptr::eq(entry, bad)).unwrap_or(0), error)
    })
}
