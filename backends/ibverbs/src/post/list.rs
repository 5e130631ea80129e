//! Posting sends as a list, and binding a type 1 window, which providers post as one.

use std::ptr;

use rdma_sys::{
    atomic_t, bind_mw_t, ibv_mw_bind, ibv_post_send, ibv_send_wr, ibv_sge, rdma_t, tso_t, ud_t,
    xrc_t,
};
use smallvec::SmallVec;
use verbsim_api::{
    Errno, Error, Opcode, Operands, Payload, PostError, QpType, Result, Rkey, WindowType, Wr,
};

use super::{Posting, STACK_ROOM, flags, payload, refuse};
use crate::nic::Nic;
use crate::qp::Qp;
use crate::sys::{Zeroed, check, int, object_of, refused};
use crate::window::{advance_key, bind_of, bind_to_c};

/// Whether a provider can take these two in one call. A window's key changes after a bind, and
/// mlx5 starts a TSO request's payload where the header of the frame before ended.
#[inline]
fn can_share_a_call(earlier: &Wr<'_>, later: &Wr<'_>) -> bool {
    earlier.opcode != Opcode::BIND_MW && later.opcode != Opcode::TSO
}

impl Qp {
    /// # Safety
    ///
    /// The QP and the handles in the requests must be live, and `nic`'s.
    #[inline]
    pub unsafe fn post_list(&self, nic: &Nic, requests: &[Wr<'_>]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.post_plain_list(requests).unwrap_or_else(|| self.post_any(nic, requests)) }
    }

    /// # Safety
    ///
    /// As for `post_list`.
    #[inline(never)]
    pub unsafe fn post_any(&self, nic: &Nic, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let posted = Posting::begin(self, nic, requests)
            .map_err(|error| PostError::new(0, error))
            // SAFETY: the caller's promise.
            .and_then(|mut posting| unsafe { posting.post_list(requests) });
        posted.map_err(|failed| failed.map_error(|error| self.name(error.in_call("post_send"))))
    }

    /// # Safety
    ///
    /// As for `post_list`.
    pub unsafe fn bind_type_1(&self, nic: &Nic, request: &Wr<'_>) -> Result<Rkey> {
        Posting::begin(self, nic, std::slice::from_ref(request))
            // SAFETY: the caller's promise.
            .and_then(|mut posting| unsafe { posting.bind_type_1(request) })
            .map_err(|error| self.name(error.in_call("bind_mw")))
    }
}

impl Posting<'_> {
    #[inline]
    fn check_listable(&self, request: &Wr<'_>) -> Result<()> {
        if self.qp.qp_type == QpType::DCI {
            refuse("a list cannot name a DC target, so a DCI takes only batches")
        } else if matches!(request.opcode, Opcode::FLUSH | Opcode::ATOMIC_WRITE) {
            refuse("flushes and atomic writes can be posted only in a batch")
        } else {
            self.check_sound(request)
        }
    }

    #[inline]
    unsafe fn post_list(&mut self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let unsound = requests.iter().enumerate().find_map(|(index, request)| {
            Some(PostError::new(index, self.check_listable(request).err()?))
        });
        let sound = &requests[..unsound.as_ref().map_or(requests.len(), PostError::index)];
        let mut done = 0;
        for part in sound.chunk_by(can_share_a_call) {
            // SAFETY: the handles are live, and the requests were checked.
            if let Err(failed) = unsafe { self.hand_over(part) } {
                self.count(&part[..failed.index()]);
                return Err(PostError::new(done + failed.index(), failed.into()));
            }
            self.count(part);
            if let Some(bind) = part.last().and_then(bind_of) {
                // SAFETY: the window is live, and `begin` has taken the lock.
                unsafe { advance_key(bind) };
            }
            done += part.len();
        }
        unsound.map_or(Ok(()), Err)
    }

    /// `requests` must not be empty.
    #[inline]
    unsafe fn hand_over(&self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let empty = || (ibv_send_wr::zeroed(), ibv_sge { addr: 0, length: 0, lkey: 0 });
        let mut list = SmallVec::<[_; STACK_ROOM]>::new();
        requests.iter().for_each(|_| list.push(empty()));
        let (mut first, mut bad) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the handles are live; the list, its entries and their bytes outlive the call.
        let code = unsafe {
            for (request, entry) in requests.iter().zip(list.iter_mut()).rev() {
                translate(self.qp.qp_type, request, entry);
                entry.0.next = first;
                first = &raw mut entry.0;
            }
            ibv_post_send(self.qp.raw, first, &mut bad)
        };
        match code {
            0 => Ok(()),
            _ => Err(refused("post_send", code, list.iter().map(|entry| &raw const entry.0), bad)),
        }
    }

    /// Makes the checks of the header's inline `ibv_bind_mw`, on which providers rely.
    unsafe fn bind_type_1(&mut self, request: &Wr<'_>) -> Result<Rkey> {
        let Some(bind) = bind_of(request) else { return refuse("the request is not a bind") };
        // On the others, a provider looks for an address or a frame in the request that it makes.
        if !matches!(self.qp.qp_type, QpType::RC | QpType::UC | QpType::XRC_SEND) {
            return refuse("only RC, UC and XRC_SEND QPs bind type 1 windows");
        }
        // SAFETY: the handles are live, and `begin` has taken the lock on the window's key.
        let rkey = unsafe {
            let (mw, bind_info) = bind_to_c(bind);
            if WindowType((*mw).type_) != WindowType::TYPE_1 {
                return refuse("the window is not of type 1");
            }
            if (*mw).pd != (*bind_info.mr).pd {
                return Err(Error::new(Errno::EPERM, "the region is in another domain"));
            }
            let mut attr =
                ibv_mw_bind { wr_id: request.wr_id, send_flags: flags(request), bind_info };
            let post = (*self.nic.raw).ops.bind_mw;
            check(
                "bind_mw",
                post.map_or(libc::EOPNOTSUPP, |post| post(self.qp.raw, mw, &mut attr)),
            )?;
            Rkey((*mw).rkey)
        };
        self.count(std::slice::from_ref(request));
        Ok(rkey)
    }
}

/// Fills `c`, which must stay where it is: an inline request points at its own entry.
///
/// # Safety
///
/// A bind's region must be live.
#[inline]
unsafe fn translate(qp_type: QpType, request: &Wr<'_>, (c, inline): &mut (ibv_send_wr, ibv_sge)) {
    c.wr_id = request.wr_id;
    c.opcode = request.opcode.0;
    c.send_flags = flags(request);
    c.qp_type.xrc = xrc_t { remote_srqn: request.srqn.0 };
    match payload(request) {
        Some(Payload::Registered(sges)) => {
            (c.sg_list, c.num_sge) = (sges.as_ptr().cast_mut().cast(), int(sges.len()))
        }
        Some(Payload::Inline(bytes)) => {
            (inline.addr, inline.length) =
                (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u32);
            (c.sg_list, c.num_sge) = (inline, (!bytes.is_empty()).into());
        }
        None => c.sg_list = inline,
    }
    match (request.opcode, &request.operands) {
        (Opcode::LOCAL_INV | Opcode::SEND_WITH_INV, Operands::Invalidate(rkey)) => {
            c.imm_data_invalidated_rkey_union.invalidated_rkey = rkey.0;
        }
        (Opcode::BIND_MW, Operands::Bind(bind)) => {
            // SAFETY: the caller's promise.
            let (mw, bind_info) = unsafe { bind_to_c(bind) };
            c.bind_mw_tso_union.bind_mw = bind_mw_t { mw, rkey: bind.rkey.0, bind_info };
        }
        (Opcode::TSO, &Operands::Tso { header, mss, .. }) => {
            let hdr = header.as_ptr().cast_mut().cast();
            c.bind_mw_tso_union.tso = tso_t { hdr, hdr_sz: header.len() as u16, mss };
        }
        _ => c.imm_data_invalidated_rkey_union.imm_data = request.imm.to_be(),
    }
    // These share a union. On UD and SRD the provider reads an address handle there, whatever the
    // opcode.
    let (remote_addr, rkey) = (request.remote.addr, request.remote.rkey.0);
    match request.destination.filter(|_| qp_type.needs_destination()) {
        Some(to) => {
            c.wr.ud = ud_t { ah: object_of(to.ah().0), remote_qpn: to.qpn.0, remote_qkey: to.qkey };
        }
        None if request.opcode.is_atomic() => {
            let (compare_add, swap) = (request.compare_add, request.swap);
            c.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey };
        }
        None => c.wr.rdma = rdma_t { remote_addr, rkey },
    }
}
