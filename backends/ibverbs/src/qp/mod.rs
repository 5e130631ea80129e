//! Queue pairs: querying, modifying and destroying them.

mod create;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use rdma_sys::{
    ibv_destroy_qp, ibv_gid, ibv_modify_qp, ibv_qp, ibv_qp_attr, ibv_qp_ex, ibv_qp_init_attr,
    ibv_qp_rate_limit_attr, ibv_query_qp,
};
use verbsim_api::{
    Errno, Error, Gid, Lid, PostError, QpAttr, QpMask, QpState, QpType, Qpn, RateLimit, Result,
    SendOps, transition,
};

use crate::convert::{qp_attr_from_c, qp_attr_to_c};
use crate::domain::{Gate, Parent};
use crate::nic::Nic;
use crate::provider::mlx5;
use crate::slots::{CountedQps, SendSlots};
use crate::sys::{Zeroed, call_extended, check, invalid, unavailable};
use crate::unfinished::Unfinished;

const DATAGRAM_ATTRS: QpMask = QpMask::STATE
    .union(QpMask::PKEY_INDEX)
    .union(QpMask::PORT)
    .union(QpMask::QKEY)
    .union(QpMask::SQ_PSN)
    .union(QpMask::CAP);

const DCT_ATTRS: QpMask = QpMask::STATE
    .union(QpMask::ACCESS_FLAGS)
    .union(QpMask::PKEY_INDEX)
    .union(QpMask::PORT)
    .union(QpMask::AV)
    .union(QpMask::PATH_MTU)
    .union(QpMask::MIN_RNR_TIMER);

pub struct Qp {
    pub raw: *mut ibv_qp,
    pub qp_type: QpType,
    /// A DCT's changes on the way to RTR.
    qpn: AtomicU32,
    pub gate: Gate,
    pub has_send_queue: bool,
    /// Whether it is RC or UC, and nothing counts its requests.
    pub takes_plain_lists: bool,
    /// Whether it has a receive queue, and nothing counts its receives.
    pub takes_plain_receives: bool,
    /// Why it has none.
    pub lacks_receive_queue: Option<&'static str>,
    pub max_tso_header: u16,
    /// What its modifies have set.
    pub applied: Mutex<QpAttr>,
    pub batching: Option<Batching>,
    pub counting: Option<Counting>,
    /// On efa.
    unfinished: Option<Unfinished>,
    /// Whether it is a further handle on another's QP. mlx5 gives that no doorbell, yet uses one.
    is_opened: bool,
    _parent: Option<Parent>,
}

/// What a QP has that was created for batches.
pub struct Batching {
    pub raw: *mut ibv_qp_ex,
    /// The operations whose calls are there. A provider need not fill the others, or have them.
    pub ops: SendOps,
    pub dc: Option<*mut mlx5::QpEx>,
}

/// A QP's entry among those whose send slots are counted.
pub struct Counting {
    qpn: Qpn,
    /// Held while posting, so that the count follows the queue's order.
    pub slots: Arc<Mutex<SendSlots>>,
    counted_by: Arc<CountedQps>,
}

impl Drop for Counting {
    fn drop(&mut self) {
        self.counted_by.remove(self.qpn, &self.slots);
    }
}

impl Qp {
    fn qpn(&self) -> Qpn {
        Qpn(self.qpn.load(Ordering::Relaxed))
    }

    pub fn name(&self, error: Error) -> Error {
        error.on_qp(self.qp_type, self.qpn())
    }

    #[cold]
    pub fn name_refused(&self, refused: PostError) -> PostError {
        refused.map_error(|error| self.name(error))
    }

    #[inline]
    pub fn count_unfinished(&self, posted: usize) {
        if let Some(unfinished) = &self.unfinished {
            unfinished.add(posted);
        }
    }

    /// # Safety
    ///
    /// The QP must be live.
    unsafe fn collect(&self, unfinished: &Unfinished) {
        let fail = QpAttr::new().with_state(QpState::ERR);
        unfinished.collect(|| {
            let _gate = self.gate.lock();
            // SAFETY: the caller's promise. If it fails, the count stays as it is.
            unsafe {
                ibv_modify_qp(self.raw, &mut qp_attr_to_c(&fail), fail.mask.bits().cast_signed())
            };
        });
    }

    pub fn dct_number(&self) -> Result<Qpn> {
        let cause = match (self.qp_type, self.applied.lock().state) {
            (QpType::DCT, QpState::RESET | QpState::INIT) => "a DCT has no number before RTR",
            (QpType::DCT, _) => return Ok(self.qpn()),
            _ => "the QP is not a DCT",
        };
        Err(self.name(invalid("dct_number", cause)))
    }

    /// # Safety
    ///
    /// The QP must be live.
    pub unsafe fn query(&self) -> Result<QpAttr> {
        let _gate = self.gate.lock();
        // SAFETY: the caller's promise.
        unsafe { self.query_behind_gate() }.map_err(|error| self.name(error))
    }

    unsafe fn query_behind_gate(&self) -> Result<QpAttr> {
        let query = |mask: QpMask| {
            let (mut attr, mut init) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr::zeroed());
            // SAFETY: the QP is live; both structs are valid for writes.
            let code =
                unsafe { ibv_query_qp(self.raw, &mut attr, mask.bits().cast_signed(), &mut init) };
            check("query_qp", code).map(|()| qp_attr_from_c(&attr))
        };
        // Asking for what a device lacks is an error: the rate limit on many, and most on efa.
        let query_either = |more, less| match query(more) {
            Err(error) if error.errno() == Errno::EOPNOTSUPP => query(less),
            queried => queried,
        };
        let usual = QpMask::all() - QpMask::RATE_LIMIT;
        match self.qp_type {
            QpType::DCT => {
                // Only in RTR does it exist on the device.
                let applied = *self.applied.lock();
                let attr = if applied.state == QpState::RTR { query(DCT_ATTRS)? } else { applied };
                Ok(attr.with_cur_state(attr.state).with_mask(QpMask::empty()))
            }
            QpType::SRD => query_either(DATAGRAM_ATTRS | QpMask::RNR_RETRY, DATAGRAM_ATTRS),
            QpType::RAW_PACKET => query_either(QpMask::all(), usual),
            _ => query_either(usual, DATAGRAM_ATTRS),
        }
    }

    /// The device judges first. Only a refusal is then explained, from the table.
    ///
    /// # Safety
    ///
    /// The QP must be live, and `nic`'s.
    pub unsafe fn modify(&self, nic: &Nic, attr: &QpAttr) -> Result<()> {
        let is_reset = attr.mask.contains(QpMask::STATE) && attr.state == QpState::RESET;
        if nic.provider.is_mlx5() {
            self.check_mlx5_can_modify(nic, attr, is_reset).map_err(|error| self.name(error))?;
        }
        let unfinished = self.unfinished.as_ref().filter(|_| is_reset);
        if let Some(unfinished) = unfinished {
            // SAFETY: the caller's promise.
            unsafe { self.collect(unfinished) };
        }
        let _gate = self.gate.lock();
        if unfinished.is_some_and(Unfinished::any) {
            let cause = "efa cannot reset a QP until all of its requests have completed";
            return Err(self.name(Error::new(Errno::EBUSY, cause).in_call("modify_qp")));
        }
        // SAFETY: the caller's promise; nobody else is past the gate.
        unsafe {
            let code =
                ibv_modify_qp(self.raw, &mut qp_attr_to_c(attr), attr.mask.bits().cast_signed());
            if let Err(error) = check("modify_qp", code) {
                return Err(self.explain(error, attr, self.query_behind_gate().ok()));
            }
            self.qpn.store((*self.raw).qp_num, Ordering::Relaxed);
        }
        self.applied.lock().merge(attr);
        if let Some(counting) = self.counting.as_ref().filter(|_| is_reset) {
            counting.slots.lock().reset();
        }
        Ok(())
    }

    fn check_mlx5_can_modify(&self, nic: &Nic, attr: &QpAttr, is_reset: bool) -> Result<()> {
        // It indexes an array with a raw packet QP's port before the kernel has checked it.
        let has_bad_port = self.qp_type == QpType::RAW_PACKET
            && attr.mask.contains(QpMask::PORT)
            && !(1..=nic.port_count).contains(&attr.port);
        if has_bad_port {
            Err(invalid("modify_qp", "the device has no such port"))
        } else if self.is_opened && is_reset {
            Err(unavailable("modify_qp", "mlx5 can reset a QP only through its first handle"))
        } else {
            Ok(())
        }
    }

    fn explain(&self, error: Error, attr: &QpAttr, current: Option<QpAttr>) -> Error {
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

    /// # Safety
    ///
    /// The QP must be live, and `nic`'s.
    pub unsafe fn reset_stream(&self, nic: &Nic, stream: u16) -> Result<()> {
        let reset = nic.provider.mlx5().and_then(|mlx5| mlx5.reset_stream);
        let _gate = self.gate.lock();
        // SAFETY: the caller's promise.
        let code = reset.map_or(libc::EOPNOTSUPP, |reset| unsafe { reset(self.raw, stream) });
        check("dci_stream_id_reset", code).map_err(|error| self.name(error))
    }

    /// # Safety
    ///
    /// The QP must be live, and `nic`'s.
    pub unsafe fn set_rate_limit(&self, nic: &Nic, limit: &RateLimit) -> Result<()> {
        const CALL: &str = "modify_qp_rate_limit";
        let attr = &mut ibv_qp_rate_limit_attr {
            rate_limit: limit.kbits,
            max_burst_sz: limit.max_burst,
            typical_pkt_sz: limit.typical_frame,
            comp_mask: 0,
        };
        let _gate = self.gate.lock();
        // SAFETY: the caller's promise.
        unsafe { call_extended!(check(CALL), nic.raw, modify_qp_rate_limit(self.raw, attr)) }
            .map_err(|error| self.name(error))
    }

    /// # Safety
    ///
    /// The QP must be live, and `change` the call that attaches or detaches it.
    pub unsafe fn change_group(
        &self,
        call: &'static str,
        change: unsafe extern "C" fn(*mut ibv_qp, *const ibv_gid, u16) -> c_int,
        gid: Gid,
        lid: Lid,
    ) -> Result<()> {
        let _gate = self.gate.lock();
        // SAFETY: the caller's promise.
        check(call, unsafe { change(self.raw, &ibv_gid { raw: gid.0 }, lid.0) })
            .map_err(|error| self.name(error))
    }

    /// # Safety
    ///
    /// The QP must be live, and `nic`'s. After a result of 0 it is not.
    pub unsafe fn destroy(&self, nic: &Nic) -> c_int {
        // mlx5 would free the doorbell that an opened QP lacks. Going round it leaks its struct.
        let mlx5 = nic.provider.mlx5().filter(|_| self.is_opened);
        let destroy = mlx5.and_then(|mlx5| mlx5.destroy_in_kernel).unwrap_or(ibv_destroy_qp);
        let Some(unfinished) = &self.unfinished else {
            let _gate = self.gate.lock();
            // SAFETY: the caller's promise.
            return unsafe { destroy(self.raw) };
        };
        // SAFETY: the caller's promise. efa has no thread domains, so nobody shares the gate.
        unsafe {
            self.collect(unfinished);
            let _no_new_queues = nic.xrc_srqs.write();
            let destroyed = unfinished.destroy(&|| check("destroy_qp", destroy(self.raw)));
            destroyed.map_or_else(|error| error.errno().0, |()| 0)
        }
    }
}
