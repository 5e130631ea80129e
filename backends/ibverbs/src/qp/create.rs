//! Creating queue pairs, and opening them by number.

use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rdma_sys::{
    ibv_qp, ibv_qp_ex, ibv_qp_init_attr_ex, ibv_qp_init_attr_mask as InitMask, ibv_qp_open_attr,
    ibv_qp_open_attr_mask as OpenMask, ibv_qp_to_qp_ex, ibv_qp_type, ibv_rx_hash_conf,
};
use verbsim_api::{
    CqHandle, QpCaps, QpFlags, QpHandle, QpInfo, QpInit, QpType, Qpn, Result, Tag, XrcdHandle,
};

use super::{Batching, Counting, Qp};
use crate::convert::{caps_from_c, caps_to_c};
use crate::cq::Cq;
use crate::domain::Parent;
use crate::nic::Nic;
use crate::provider::{Provider, mlx5};
use crate::slots::SendSlots;
use crate::sys::{
    MAX_COUNT, Zeroed, bit_if, boxed, call_extended, invalid, object_of, unavailable, unboxed,
    user_context,
};
use crate::unfinished::{Unfinished, check_cqs_are_clean};

const CALL: &str = "create_qp";

/// `init` with exactly the objects that libibverbs follows for its type. It would remember the
/// others too, though the kernel does not keep them alive.
fn with_needed_objects(init: &QpInit) -> Result<QpInit> {
    let mut init = init.clone();
    match init.qp_type {
        QpType::XRC_RECV => {
            (init.pd, init.send_cq, init.recv_cq, init.srq) = (None, None, None, None);
            init.xrcd.ok_or_else(|| invalid(CALL, "an XRC_RECV QP needs an XRC domain"))?;
            return Ok(init);
        }
        QpType::XRC_SEND => {
            (init.recv_cq, init.srq) = (None, None);
            (init.caps.max_recv_wr, init.caps.max_recv_sge) = (0, 0);
        }
        // Each has one queue, and libibverbs still wants two CQs.
        QpType::DCI => init.recv_cq = init.recv_cq.or(init.send_cq),
        QpType::DCT => init.send_cq = init.send_cq.or(init.recv_cq),
        _ => {}
    }
    init.xrcd = None;
    let needs_send_cq = init.rss.is_none() || init.caps.max_send_wr > 0;
    let needs_recv_cq = init.rss.is_none() && init.qp_type != QpType::XRC_SEND;
    if init.pd.is_none() {
        Err(invalid(CALL, "the QP needs a protection domain"))
    } else if needs_send_cq && init.send_cq.is_none() {
        Err(invalid(CALL, "the QP needs a send CQ"))
    } else if needs_recv_cq && init.recv_cq.is_none() {
        Err(invalid(CALL, "the QP needs a receive CQ"))
    } else {
        Ok(init)
    }
}

/// Other types and flags make providers read parts of a request that are not filled here, take
/// addresses for pointers, or turn scatter-to-CQE back on.
fn check_sound(init: &QpInit) -> Result<()> {
    if !init.qp_type.is_known() {
        Err(unavailable(CALL, "an unknown type of QP"))
    } else if !QpFlags::all().contains(init.flags) {
        Err(invalid(CALL, "an unknown flag"))
    } else if init.rss.is_some() && init.qp_type != QpType::RAW_PACKET {
        Err(unavailable(CALL, "only a raw packet QP can hash"))
    } else if init.caps.max_send_sge.max(init.caps.max_recv_sge) > MAX_COUNT {
        Err(invalid(CALL, "more scatter/gather entries than any device takes"))
    } else {
        Ok(())
    }
}

/// The result points into `init`.
///
/// # Safety
///
/// The CQs in `init` must be live.
unsafe fn init_to_c(init: &QpInit) -> Result<ibv_qp_init_attr_ex> {
    // SAFETY: the caller's promise.
    let raw_cq = |cq: CqHandle| unsafe { unboxed::<Cq>(cq.0) }.raw;
    let mut attr = ibv_qp_init_attr_ex::zeroed();
    attr.qp_context = user_context(init.tag);
    attr.qp_type = match init.qp_type {
        QpType::DCI | QpType::DCT | QpType::SRD => ibv_qp_type::IBV_QPT_DRIVER,
        standard => standard.0,
    };
    attr.pd = init.pd.map_or(ptr::null_mut(), |pd| object_of(pd.0));
    attr.xrcd = init.xrcd.map_or(ptr::null_mut(), |xrcd| object_of(xrcd.0));
    attr.send_cq = init.send_cq.map_or(ptr::null_mut(), raw_cq);
    attr.recv_cq = init.recv_cq.map_or(ptr::null_mut(), raw_cq);
    attr.srq = init.srq.map_or(ptr::null_mut(), |srq| object_of(srq.0));
    attr.cap = caps_to_c(init.caps);
    attr.sq_sig_all = init.signal_all.into();
    attr.send_ops_flags = init.send_ops.bits();
    // The upper half is mlx5's.
    attr.create_flags = init.flags.bits() as u32;
    attr.max_tso_header = init.max_tso_header;
    attr.comp_mask = bit_if(init.pd.is_some(), InitMask::IBV_QP_INIT_ATTR_PD.0)
        | bit_if(init.xrcd.is_some(), InitMask::IBV_QP_INIT_ATTR_XRCD.0)
        | bit_if(attr.send_ops_flags != 0, InitMask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS.0)
        | bit_if(attr.create_flags != 0, InitMask::IBV_QP_INIT_ATTR_CREATE_FLAGS.0)
        | bit_if(attr.max_tso_header != 0, InitMask::IBV_QP_INIT_ATTR_MAX_TSO_HEADER.0);
    if let Some(rss) = &init.rss {
        attr.comp_mask |=
            (InitMask::IBV_QP_INIT_ATTR_IND_TABLE | InitMask::IBV_QP_INIT_ATTR_RX_HASH).0;
        attr.rwq_ind_tbl = object_of(rss.table.0);
        attr.rx_hash_conf = ibv_rx_hash_conf {
            rx_hash_function: rss.function.bits(),
            rx_hash_key_len: u8::try_from(rss.key.len())
                .map_err(|_| invalid(CALL, "a hash key of more than 255 bytes"))?,
            rx_hash_key: rss.key.as_ptr().cast_mut(),
            rx_hash_fields_mask: rss.fields.bits(),
        };
    }
    Ok(attr)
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
    /// `raw` must be new, and made from `init`.
    unsafe fn new(raw: *mut ibv_qp, init: &QpInit, parent: Option<Parent>) -> Self {
        let is_hash = init.rss.is_some();
        let is_target = matches!(init.qp_type, QpType::XRC_RECV | QpType::DCT);
        Self {
            raw,
            qp_type: init.qp_type,
            // SAFETY: the caller's promise.
            qpn: unsafe { (*raw).qp_num }.into(),
            gate: parent.as_ref().and_then(Parent::gate).unwrap_or_default(),
            has_send_queue: !is_hash && !is_target,
            takes_plain_lists: false,
            takes_plain_receives: false,
            lacks_receive_queue: match init.qp_type {
                QpType::XRC_SEND | QpType::DCI => Some("the QP only sends"),
                _ if is_hash => Some("the QP takes its receives from work queues"),
                _ if is_target || init.srq.is_some() => {
                    Some("the QP takes its receives from an SRQ")
                }
                _ => None,
            },
            max_tso_header: init.max_tso_header,
            applied: Mutex::default(),
            batching: None,
            counting: None,
            unfinished: None,
            is_opened: false,
            _parent: parent,
        }
    }

    /// # Safety
    ///
    /// The QP must be new, and made on `nic` from `init`, with `size` send slots.
    unsafe fn prepare_for_batches(&mut self, nic: &Nic, init: &QpInit, size: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            let raw = ibv_qp_to_qp_ex(self.raw);
            let Some(send_cq) = init.send_cq.filter(|_| !raw.is_null()) else { return };
            let batching = self.batching.insert(Batching { raw, ops: init.send_ops, dc: None });
            let Some(mlx5) = nic.provider.mlx5() else { return };
            batching.ops |= mlx5::ops_always_filled(init.qp_type);
            if init.qp_type == QpType::DCI {
                batching.dc = mlx5.qp_ex_of.map(|of| of(raw)).filter(|dc| !dc.is_null());
            }
            if size > 0 {
                let _gate = self.gate.lock();
                prime(raw);
            }
            let may_receive = !matches!(init.qp_type, QpType::XRC_SEND | QpType::DCI);
            let slots = Arc::new(Mutex::new(SendSlots::new(size, init.signal_all, may_receive)));
            let counted_by = Arc::clone(unboxed::<Cq>(send_cq.0).start_counting());
            counted_by.add(self.qpn(), &slots);
            self.counting = Some(Counting { qpn: self.qpn(), slots, counted_by });
        }
    }

    fn into_info(self, caps: QpCaps) -> QpInfo {
        let qpn = self.qpn();
        QpInfo::new(QpHandle(boxed(self)), qpn, caps)
    }
}

impl Nic {
    /// # Safety
    ///
    /// The handles in `init` must be live.
    pub unsafe fn create_qp(&self, init: &QpInit) -> Result<QpInfo> {
        check_sound(init)?;
        let init = &with_needed_objects(init)?;
        // SAFETY: the caller's promise; the QP is new.
        unsafe {
            let mut attr = init_to_c(init)?;
            let raw = {
                let _xrc_srqs = self.xrc_srqs.read();
                check_cqs_are_clean(init)?;
                self.provider.create_qp(self.raw, &mut attr, init)?
            };
            let mut qp = Qp::new(raw, init, init.pd.and_then(|pd| self.parent(pd)));
            if matches!(self.provider, Provider::Efa(_)) {
                qp.unfinished = Some(Unfinished::new(qp.qpn(), init));
            }
            if qp.has_send_queue && !init.send_ops.is_empty() {
                qp.prepare_for_batches(self, init, attr.cap.max_send_wr);
            }
            qp.takes_plain_lists = matches!(init.qp_type, QpType::RC | QpType::UC)
                && qp.counting.is_none()
                && qp.unfinished.is_none();
            qp.takes_plain_receives = qp.lacks_receive_queue.is_none() && qp.unfinished.is_none();
            Ok(qp.into_info(caps_from_c(attr.cap)))
        }
    }

    /// # Safety
    ///
    /// `xrcd` must be live.
    pub unsafe fn open_qp(&self, xrcd: XrcdHandle, qpn: Qpn, tag: Tag) -> Result<QpInfo> {
        let mut init = QpInit::default();
        init.qp_type = QpType::XRC_RECV;
        let mask = OpenMask::IBV_QP_OPEN_ATTR_NUM
            | OpenMask::IBV_QP_OPEN_ATTR_XRCD
            | OpenMask::IBV_QP_OPEN_ATTR_CONTEXT
            | OpenMask::IBV_QP_OPEN_ATTR_TYPE;
        let mut attr = ibv_qp_open_attr {
            comp_mask: mask.0,
            qp_num: qpn.0,
            xrcd: object_of(xrcd.0),
            qp_context: user_context(tag),
            qp_type: init.qp_type.0,
        };
        // SAFETY: the caller's promise; the handle is new.
        let qp = unsafe {
            let raw = call_extended!(created("open_qp"), self.raw, open_qp(self.raw, &mut attr))?;
            Qp { is_opened: true, ..Qp::new(raw, &init, None) }
        };
        Ok(qp.into_info(QpCaps::default()))
    }
}
