//! Creating, querying and modifying queue pairs.

use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rdma_sys::{
    ibv_create_qp, ibv_modify_qp, ibv_pd, ibv_qp, ibv_qp_attr, ibv_qp_ex, ibv_qp_init_attr,
    ibv_qp_init_attr_ex, ibv_qp_init_attr_mask as InitMask, ibv_qp_to_qp_ex, ibv_query_qp,
};
use verbsim_api::{
    Errno, Error, QpAttr, QpCaps, QpInit, QpMask, QpState, QpType, Qpn, Result, SendOps, transition,
};

use crate::convert::{caps_from_c, caps_to_c, qp_attr_from_c, qp_attr_to_c};
use crate::cq::Cq;
use crate::provider::{Mlx5QpInit, Provider};
use crate::slots::{CountedQps, SendSlots};
use crate::sys::{Zeroed, check, created, extended_op, object_of, unsupported, user_context};

const DATAGRAM_ATTRS: QpMask = QpMask::STATE
    .union(QpMask::PKEY_INDEX)
    .union(QpMask::PORT)
    .union(QpMask::QKEY)
    .union(QpMask::SQ_PSN)
    .union(QpMask::CAP);

pub struct Qp {
    pub raw: *mut ibv_qp,
    pub qp_type: QpType,
    pub qpn: Qpn,
    pub has_srq: bool,
    pub batching: Option<Batching>,
}

/// What a QP has that was created for batches.
pub struct Batching {
    pub raw: *mut ibv_qp_ex,
    pub send_ops: SendOps,
    /// Held while posting, so that the count follows the queue's order.
    pub slots: Arc<Mutex<SendSlots>>,
    pub counted_by: Arc<CountedQps>,
}

impl Drop for Qp {
    fn drop(&mut self) {
        if let Some(batching) = &self.batching {
            batching.counted_by.remove(self.qpn, &batching.slots);
        }
    }
}

/// # Safety
///
/// The objects in `attr` must be live.
pub unsafe fn create_raw(
    provider: Provider,
    attr: &mut ibv_qp_init_attr_ex,
) -> Result<*mut ibv_qp> {
    // SAFETY: the caller's promise. The extended attributes start with the plain ones.
    let raw = unsafe {
        let context = (*attr.pd).context;
        match provider {
            Provider::Hns => {
                let cause = "the hns provider writes received data without checking its key";
                return Err(Error::new(Errno::EOPNOTSUPP, cause).in_call("create_qp"));
            }
            Provider::Mlx5(create) => create(context, attr, &mut Mlx5QpInit::checking_every_key()),
            Provider::Other if attr.send_ops_flags == 0 => {
                ibv_create_qp(attr.pd, ptr::from_mut(attr).cast())
            }
            Provider::Other => extended_op!(context, create_qp_ex)
                .ok_or_else(|| unsupported("create_qp"))?(
                context, attr
            ),
        }
    };
    created("create_qp", raw)
}

/// Starts a request and takes it back. Then mlx5 has somewhere to build, even if `SendSlots` has
/// lost count and lets a batch at a full queue: it would follow a null pointer otherwise.
///
/// # Safety
///
/// The QP must be live, and mlx5's, and have an empty send queue with room.
unsafe fn prime(qp: *mut ibv_qp_ex) {
    // SAFETY: the caller's promise; mlx5 has these calls on every transport that gets here.
    unsafe {
        if let (Some(start), Some(send), Some(abort)) =
            ((*qp).wr_start, (*qp).wr_send, (*qp).wr_abort)
        {
            start(qp);
            send(qp);
            abort(qp);
        }
    }
}

impl Qp {
    /// # Safety
    ///
    /// `pd`, both CQs and the SRQ in `init` must be live, and `provider` theirs.
    pub unsafe fn create(
        provider: Provider,
        pd: *mut ibv_pd,
        init: &QpInit,
        [send_cq, recv_cq]: [&Cq; 2],
    ) -> Result<(Self, QpCaps)> {
        let &QpInit { qp_type, send_ops, .. } = init;
        // Other transports, and other operations, read parts of a request that are not filled here.
        if !matches!(qp_type, QpType::RC | QpType::UC | QpType::UD)
            || !SendOps::of_transport(QpType::RC).contains(send_ops)
        {
            return Err(unsupported("create_qp"));
        }
        let mut attr = ibv_qp_init_attr_ex::zeroed();
        attr.qp_context = user_context(init.tag);
        (attr.pd, attr.send_cq, attr.recv_cq) = (pd, send_cq.raw, recv_cq.raw);
        attr.srq = init.srq.map_or(ptr::null_mut(), |srq| object_of(srq.0));
        attr.cap = caps_to_c(init.caps);
        attr.qp_type = qp_type.0;
        attr.sq_sig_all = init.signal_all.into();
        attr.comp_mask = InitMask::IBV_QP_INIT_ATTR_PD.0;
        if !send_ops.is_empty() {
            attr.comp_mask |= InitMask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS.0;
            attr.send_ops_flags = send_ops.bits();
        }
        // SAFETY: the caller's promise; the QP is new.
        unsafe {
            let raw = create_raw(provider, &mut attr)?;
            let (qpn, caps) = (Qpn((*raw).qp_num), caps_from_c(attr.cap));
            let extended =
                (!send_ops.is_empty()).then(|| ibv_qp_to_qp_ex(raw)).filter(|raw| !raw.is_null());
            let batching = extended.map(|raw| {
                if matches!(provider, Provider::Mlx5(_)) && caps.max_send_wr > 0 {
                    prime(raw);
                }
                let slots = Arc::new(Mutex::new(SendSlots::new(caps.max_send_wr, init.signal_all)));
                send_cq.counted.add(qpn, &slots);
                Batching { raw, send_ops, slots, counted_by: Arc::clone(&send_cq.counted) }
            });
            Ok((Self { raw, qp_type, qpn, has_srq: init.srq.is_some(), batching }, caps))
        }
    }

    pub fn name(&self, error: Error) -> Error {
        error.on_qp(self.qp_type, self.qpn)
    }

    /// # Safety
    ///
    /// The QP must be live.
    pub unsafe fn query(&self) -> Result<QpAttr> {
        let query = |mask: QpMask| {
            let (mut attr, mut init) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr::zeroed());
            // SAFETY: the caller's promise; both structs are valid for writes.
            let code =
                unsafe { ibv_query_qp(self.raw, &mut attr, mask.bits().cast_signed(), &mut init) };
            check("query_qp", code).map(|()| qp_attr_from_c(&attr))
        };
        // Asking for what a device lacks is an error: the rate limit on many, and most on efa.
        let queried = match query(QpMask::all() - QpMask::RATE_LIMIT) {
            Err(error) if error.errno() == Errno::EOPNOTSUPP => query(DATAGRAM_ATTRS),
            queried => queried,
        };
        queried.map_err(|error| self.name(error))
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
        if let Err(error) = check("modify_qp", code) {
            // SAFETY: the caller's promise.
            return Err(self.explain(error, attr, unsafe { self.query() }.ok()));
        }
        let is_reset = attr.mask.contains(QpMask::STATE) && attr.state == QpState::RESET;
        if let Some(batching) = self.batching.as_ref().filter(|_| is_reset) {
            batching.slots.lock().reset();
        }
        Ok(())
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
}
