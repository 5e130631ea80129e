//! Creating, querying and destroying QPs.

use verbsim_api::{
    AtomicCap, PdHandle, QpAttr, QpCaps, QpHandle, QpInfo, QpInit, QpMask, QpState, QpType, Qpn,
    Result, SendOps,
};

use super::Qp;
use crate::model::cause::Refusal;
use crate::model::domain::Object;
use crate::model::{Core, Io, Nic, check_range, check_room};

/// 0 and 1 are the management QPs, and the last number means multicast.
const QPNS: std::ops::Range<u32> = 2..0xff_ffff;

impl Core {
    pub(super) fn send_ops(&self, qp_type: QpType) -> SendOps {
        match self.profile.atomic_cap {
            AtomicCap::NONE => SendOps::of_transport(qp_type) - SendOps::ATOMICS,
            _ => SendOps::of_transport(qp_type),
        }
    }

    fn grant_caps(&self, init: &QpInit) -> Result<QpCaps> {
        let limits = &self.profile.limits;
        let mut caps = init.caps;
        if init.srq.is_some() {
            (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        }
        check_range("max_send_wr", caps.max_send_wr, 0, limits.max_qp_wr)?;
        check_range("max_recv_wr", caps.max_recv_wr, 0, limits.max_qp_wr)?;
        check_range("max_send_sge", caps.max_send_sge, 0, limits.max_sge)?;
        check_range("max_recv_sge", caps.max_recv_sge, 0, limits.max_sge)?;
        check_range("max_inline_data", caps.max_inline_data, 0, self.profile.max_inline_data)?;
        caps.max_send_wr = self.queue_size(caps.max_send_wr, limits.max_qp_wr);
        caps.max_recv_wr = self.queue_size(caps.max_recv_wr, limits.max_qp_wr);
        Ok(caps)
    }

    fn check_qp_kind(
        &self,
        &QpInit { qp_type, send_ops, srq, .. }: &QpInit,
    ) -> Result<(), Refusal> {
        let ops = send_ops - self.send_ops(qp_type);
        if !matches!(qp_type, QpType::RC | QpType::UC | QpType::UD) {
            Err(Refusal::UnsupportedQpType { qp_type })
        } else if !ops.is_empty() {
            Err(Refusal::UnsupportedSendOps { ops, qp_type })
        } else if qp_type == QpType::UC && srq.is_some() {
            Err(Refusal::SrqOnUc)
        } else {
            Ok(())
        }
    }
}

impl Nic {
    fn fresh_qpn(&mut self) -> Qpn {
        loop {
            let qpn = Qpn(self.next_qpn);
            self.next_qpn = if qpn.0 + 1 < QPNS.end { qpn.0 + 1 } else { QPNS.start };
            if !self.qps.contains_key(&qpn) {
                return qpn;
            }
        }
    }

    pub fn create_qp(&mut self, init: &QpInit) -> Result<QpInfo> {
        let pd: PdHandle = init.pd.ok_or(Refusal::NoSuchObject { what: "PD" })?;
        self.core.check_qp_kind(init)?;
        let context = self.core.pds.get(pd)?.context;
        let (send_cq, recv_cq) = init.send_cq.zip(init.recv_cq).ok_or(Refusal::NeedsCqs)?;
        self.core.cqs.get(send_cq)?;
        self.core.cqs.get(recv_cq)?;
        let caps = self.core.grant_caps(init)?;
        check_room("QPs", self.qps.len(), self.core.profile.limits.max_qp)?;
        if let Some(srq) = init.srq {
            self.core.srqs.get_mut(srq)?.qps += 1;
        }

        let qpn = self.fresh_qpn();
        self.core.pds[pd].users += 1;
        self.core.cqs[send_cq].qps.insert(qpn);
        self.core.cqs[recv_cq].qps.insert(qpn);
        let qp = Qp {
            qpn,
            qp_type: init.qp_type,
            context,
            pd,
            tag: init.tag,
            send_cq,
            recv_cq,
            srq: init.srq,
            signal_all: init.signal_all,
            send_ops: init.send_ops,
            attr: QpAttr::new().with_caps(caps),
            path: None,
            sq: Default::default(),
            rq: Default::default(),
            requester: Default::default(),
            responder: Default::default(),
            timers: Default::default(),
            unpolled: 0,
            flush_cause: None,
            owes_last_wqe_event: false,
        };
        self.qps.insert(qpn, Box::new(qp));
        Ok(QpInfo::new(QpHandle(qpn.0.into()), qpn, caps))
    }

    pub fn query_qp(&self, handle: QpHandle) -> Result<QpAttr> {
        let qp = self.qp(handle)?;
        let mut attr = qp.attr.with_cur_state(qp.attr.state).with_mask(QpMask::empty());
        attr.sq_draining = attr.state == QpState::SQD && qp.requester.started > 0;
        Ok(attr)
    }

    pub fn destroy_qp(&mut self, io: &mut Io, handle: QpHandle) -> Result<()> {
        let qpn = self.drive_handle(io, handle, |engine| {
            engine.wipe();
            let (qp, core) = (&*engine.qp, &mut *engine.core);
            core.pds[qp.pd].users -= 1;
            core.cqs[qp.send_cq].qps.remove(&qp.qpn);
            core.cqs[qp.recv_cq].qps.remove(&qp.qpn);
            if let Some(srq) = qp.srq {
                core.srqs[srq].qps -= 1;
            }
            core.forget_events(qp.context, Object::Qp(qp.qpn));
            qp.qpn
        })?;
        self.qps.remove(&qpn);
        Ok(())
    }
}
