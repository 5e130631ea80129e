//! Queue pairs: creating, modifying, and both ways of posting.

use std::ffi::c_int;
use std::ptr;

use rdma_sys::{
    atomic_t, ibv_ah, ibv_create_qp, ibv_modify_qp, ibv_pd, ibv_post_recv, ibv_post_send, ibv_qp,
    ibv_qp_attr, ibv_qp_ex, ibv_qp_init_attr, ibv_qp_init_attr_ex,
    ibv_qp_init_attr_mask as InitMask, ibv_qp_to_qp_ex, ibv_query_qp, ibv_recv_wr, ibv_send_flags,
    ibv_send_wr, ibv_sge, rdma_t, ud_t,
};
use smallvec::SmallVec;
use verbsim_api::{
    Errno, Error, Opcode, Payload, PostError, QpAttr, QpCaps, QpInit, QpMask, QpType, Qpn, Recv,
    Result, SendFlags, SendOps, Sge, Wr, transition,
};

use crate::convert::{caps_from_c, caps_to_c, qp_attr_from_c, qp_attr_to_c};
use crate::sys::{Zeroed, check, created, extended_op, int, object_of, unsupported, user_context};

/// More than any device takes. Providers add inline lengths up in an `int`, which must not wrap.
const MAX_INLINE: usize = 1 << 20;

const _: () =
    assert!(size_of::<Sge>() == size_of::<ibv_sge>() && align_of::<Sge>() == align_of::<ibv_sge>());

pub struct Qp {
    pub raw: *mut ibv_qp,
    /// Null unless it was created for batches.
    pub extended: *mut ibv_qp_ex,
    pub qp_type: QpType,
    pub qpn: Qpn,
    pub send_ops: SendOps,
    pub has_srq: bool,
}

impl Qp {
    /// # Safety
    ///
    /// `pd`, the send and the receive CQ in `cqs`, and the SRQ in `init` must be live.
    pub unsafe fn create(
        pd: *mut ibv_pd,
        init: &QpInit,
        cqs: (*mut rdma_sys::ibv_cq, *mut rdma_sys::ibv_cq),
    ) -> Result<(Self, QpCaps)> {
        // Other transports, and other operations, read parts of a request that are not filled here.
        if !init.qp_type.is_known() || !SendOps::all().contains(init.send_ops) {
            return Err(unsupported("create_qp"));
        }
        let mut attr = ibv_qp_init_attr_ex::zeroed();
        attr.qp_context = user_context(init.tag);
        (attr.send_cq, attr.recv_cq) = cqs;
        attr.srq = init.srq.map_or(ptr::null_mut(), |srq| object_of(srq.0));
        attr.cap = caps_to_c(init.caps);
        attr.qp_type = init.qp_type.0;
        attr.sq_sig_all = init.signal_all.into();
        attr.comp_mask =
            (InitMask::IBV_QP_INIT_ATTR_PD | InitMask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).0;
        attr.pd = pd;
        attr.send_ops_flags = init.send_ops.bits();
        // SAFETY: the caller's promise. The extended attributes start with the plain ones.
        unsafe {
            let (raw, extended) = if init.send_ops.is_empty() {
                (created("create_qp", ibv_create_qp(pd, (&raw mut attr).cast()))?, ptr::null_mut())
            } else {
                let create = extended_op!((*pd).context, create_qp_ex)
                    .ok_or_else(|| unsupported("create_qp"))?;
                let raw = created("create_qp", create((*pd).context, &mut attr))?;
                (raw, ibv_qp_to_qp_ex(raw))
            };
            let (qp_type, qpn, send_ops) = (init.qp_type, Qpn((*raw).qp_num), init.send_ops);
            let has_srq = init.srq.is_some();
            Ok((Self { raw, extended, qp_type, qpn, send_ops, has_srq }, caps_from_c(attr.cap)))
        }
    }

    pub fn name(&self, error: Error) -> Error {
        error.on_qp(self.qp_type, self.qpn)
    }

    /// # Safety
    ///
    /// The QP must be live.
    pub unsafe fn query(&self) -> Result<QpAttr> {
        let (mut attr, mut init) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr::zeroed());
        // Asking for the rate limit is an error on devices that have none.
        let mask = (QpMask::all() - QpMask::RATE_LIMIT).bits().cast_signed();
        // SAFETY: the caller's promise; both structs are valid for writes.
        check("query_qp", unsafe { ibv_query_qp(self.raw, &mut attr, mask, &mut init) })
            .map_err(|error| self.name(error))?;
        Ok(qp_attr_from_c(&attr))
    }

    /// The device judges first. Only a refusal is then explained, from the table.
    ///
    /// # Safety
    ///
    /// The QP must be live.
    pub unsafe fn modify(&self, attr: &QpAttr) -> Result<()> {
        // SAFETY: the caller's promise.
        let code = unsafe {
            ibv_modify_qp(self.raw, &mut qp_attr_to_c(attr), attr.mask.bits().cast_signed())
        };
        // SAFETY: the caller's promise.
        check("modify_qp", code)
            .map_err(|error| self.explain(error, attr, unsafe { self.query() }.ok()))
    }

    pub fn explain(&self, error: Error, attr: &QpAttr, current: Option<QpAttr>) -> Error {
        let Some((from, to)) = current.map(|current| attr.transition_from(current.state)) else {
            return self.name(error);
        };
        let dgid = attr.av.grh.filter(|_| attr.mask.contains(QpMask::AV)).map(|grh| grh.dgid);
        let error =
            match (error.errno(), transition::check(self.qp_type, from, to, attr.mask), dgid) {
                (Errno::EINVAL, Err(violation), _) => Error::new(Errno::EINVAL, violation),
                (Errno::ETIMEDOUT, _, Some(dgid)) => {
                    Error::new(Errno::ETIMEDOUT, format!("{dgid} could not be resolved"))
                }
                _ => error,
            };
        self.name(error.in_call("modify_qp").in_transition(from, to))
    }

    /// Refuses what a provider would answer by following a pointer that is not there.
    #[inline]
    fn check_sound(&self, request: &Wr<'_>) -> Result<()> {
        let opcode = request.opcode;
        if !SendOps::all().allows(opcode) {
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
        c.send_flags = (request.flags & SendFlags::all()).bits();
        c.imm_data_invalidated_rkey_union.imm_data = request.imm.to_be();
        match &request.payload {
            Payload::Registered(sges) => {
                (c.sg_list, c.num_sge) = (sges.as_ptr().cast_mut().cast(), int(sges.len()))
            }
            Payload::Inline(bytes) => {
                (inline.addr, inline.length) =
                    (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u32);
                (c.sg_list, c.num_sge) = (inline, (!bytes.is_empty()).into());
                c.send_flags |= ibv_send_flags::IBV_SEND_INLINE.0;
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
        let qp = self.extended;
        if qp.is_null() {
            return Err(Error::new(
                Errno::EOPNOTSUPP,
                "the QP was created without send_ops, so it takes only lists",
            ));
        }
        for request in requests {
            // A provider need not fill the slots of operations that the QP was not created for.
            if !self.send_ops.allows(request.opcode) {
                let cause = format!("{} is not among the QP's send_ops", request.opcode);
                return Err(Error::new(Errno::EOPNOTSUPP, cause));
            }
            self.check_sound(request)?;
        }
        // SAFETY: the caller's promise. `wr_start` locks the send queue until one of the other two.
        unsafe {
            let (Some(start), Some(complete), Some(abort)) =
                ((*qp).wr_start, (*qp).wr_complete, (*qp).wr_abort)
            else {
                return Err(unsupported("post_batch"));
            };
            start(qp);
            if requests.iter().try_for_each(|request| self.build(request)).is_none() {
                abort(qp);
                return Err(unsupported("post_batch"));
            }
            check("post_batch", complete(qp))
        }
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
        .map_err(|failed| PostError::new(failed.index(), self.name(failed.into())))
    }

    /// Adds one request to the open batch, unless the provider lacks a call that it needs.
    unsafe fn build(&self, request: &Wr<'_>) -> Option<()> {
        let qp = self.extended;
        let (addr, rkey, imm) = (request.remote.addr, request.remote.rkey.0, request.imm.to_be());
        // SAFETY: a batch is open on the live QP, which was created for this operation.
        unsafe {
            (*qp).wr_id = request.wr_id;
            (*qp).wr_flags = (request.flags & SendFlags::all()).bits();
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
