//! Creating, opening, querying and destroying QPs.

use smallvec::smallvec;
use verbsim_api::{
    AtomicCap, DeviceCaps, QpAttr, QpCaps, QpFlags, QpHandle, QpInfo, QpInit, QpMask, QpState,
    QpType, Qpn, Result, SendOps, Tag, XrcdHandle,
};

use super::{Holder, Qp, TargetChange};
use crate::model::cause::Refusal;
use crate::model::domain::Object;
use crate::model::{Announcement, ContextId, Core, Io, Nic, check_range, check_room, check_unused};

/// 0 and 1 are the management QPs, and the last number means multicast.
const QPNS: std::ops::Range<u32> = 2..0xff_ffff;
const SGE_BYTES: u32 = 16;

/// The queues that a QP has. An SRQ counts as its receive queue.
#[derive(Clone, Copy)]
struct Queues {
    sends: bool,
    receives: bool,
}

impl Queues {
    fn of(init: &QpInit) -> Self {
        let (sends, receives) = match init.qp_type {
            _ if init.rss.is_some() => (false, false),
            QpType::XRC_RECV => (false, false),
            QpType::XRC_SEND | QpType::DCI => (true, false),
            QpType::DCT => (false, true),
            _ => (true, true),
        };
        Self { sends, receives }
    }
}

impl Core {
    /// What QPs of this type can do on this device.
    #[inline]
    pub(super) fn send_ops(&self, qp_type: QpType) -> SendOps {
        let (profile, caps) = (&self.profile, self.profile.caps);
        let mut ops = SendOps::of_transport(qp_type);
        if profile.atomic_cap == AtomicCap::NONE {
            ops -= SendOps::ATOMICS;
        }
        match qp_type {
            QpType::RC | QpType::UC | QpType::XRC_SEND | QpType::DCI => {
                ops.set(SendOps::WINDOWS, profile.limits.max_mw > 0);
            }
            QpType::RAW_PACKET => ops.set(SendOps::TSO, profile.limits.max_tso > 0),
            QpType::SRD if profile.limits.max_srd_rdma_size == 0 => {
                ops &= SendOps::of_transport(QpType::UD);
            }
            _ => {}
        }
        if qp_type == QpType::RC {
            let flushes = DeviceCaps::FLUSH_GLOBAL | DeviceCaps::FLUSH_PERSISTENT;
            ops.set(SendOps::FLUSH, caps.intersects(flushes));
            ops.set(SendOps::ATOMIC_WRITE, caps.contains(DeviceCaps::ATOMIC_WRITE));
        }
        ops
    }

    /// A QP's attributes in RESET. SRD's timers are the device's, but for `rnr_retry`.
    pub(super) fn initial_attr(&self, qp_type: QpType, caps: QpCaps) -> QpAttr {
        let mut attr = QpAttr::new().with_caps(caps);
        match qp_type {
            QpType::SRD => {
                (attr.timeout, attr.retry_cnt, attr.rnr_retry) = (10, 7, 7);
                (attr.min_rnr_timer, attr.max_dest_rd_atomic) = (7, 1);
            }
            QpType::DCT => attr.max_dest_rd_atomic = self.profile.limits.max_dc_rd_atom as u8,
            _ => {}
        }
        attr
    }

    fn grant_caps(&self, init: &QpInit, queues: Queues) -> Result<QpCaps> {
        let (limits, quirks) = (&self.profile.limits, &self.profile.quirks);
        let mut caps = init.caps;
        if init.srq.is_some() || !queues.receives {
            (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        }
        if !queues.sends {
            (caps.max_send_wr, caps.max_send_sge, caps.max_inline_data) = (0, 0, 0);
        }
        check_range("max_send_wr", caps.max_send_wr, 0, limits.max_qp_wr)?;
        check_range("max_recv_wr", caps.max_recv_wr, 0, limits.max_qp_wr)?;
        check_range("max_send_sge", caps.max_send_sge, 0, limits.max_sge)?;
        check_range("max_recv_sge", caps.max_recv_sge, 0, limits.max_sge)?;
        check_range("max_inline_data", caps.max_inline_data, 0, self.profile.max_inline_data)?;
        caps.max_send_wr = quirks.qp_sizes.apply(caps.max_send_wr, limits.max_qp_wr);
        caps.max_recv_wr = quirks.qp_sizes.apply(caps.max_recv_wr, limits.max_qp_wr);
        if quirks.inline_shares_sge_room {
            let room = caps.max_inline_data.max(caps.max_send_sge.saturating_mul(SGE_BYTES));
            caps.max_inline_data = room.min(self.profile.max_inline_data);
            caps.max_send_sge = (room / SGE_BYTES).min(limits.max_sge);
        }
        Ok(caps)
    }

    fn check_supported(&self, init: &QpInit) -> Result<(), Refusal> {
        let qp_type = init.qp_type;
        let (ops, flags) =
            (init.send_ops - self.send_ops(qp_type), init.flags - self.profile.qp_flags);
        if !self.profile.has_qp_type(qp_type) {
            Err(Refusal::UnsupportedQpType { qp_type })
        } else if qp_type == QpType::DCT && !ops.is_empty() {
            Err(Refusal::NotForType { what: "send_ops", qp_type })
        } else if !ops.is_empty() {
            Err(Refusal::UnsupportedSendOps { ops, qp_type })
        } else if !flags.is_empty() {
            Err(Refusal::UnsupportedQpFlags { flags })
        } else if init.rss.is_some() && qp_type != QpType::RAW_PACKET {
            Err(Refusal::NotForType { what: "an indirection table", qp_type })
        } else {
            Ok(())
        }
    }

    /// Checks that a QP is given what its type needs, and nothing that belongs to another type.
    fn check_parts(&self, init: &QpInit, queues: Queues) -> Result<()> {
        use QpType as T;
        let (qp_type, caps) = (init.qp_type, init.caps);
        let srq = init.srq.map(|srq| self.srqs.get(srq)).transpose()?;
        let needs_recv_cq = queues.receives || qp_type == T::DCI;
        let lacking = [
            ("a protection domain", qp_type != T::XRC_RECV && init.pd.is_none()),
            ("an XRC domain", qp_type == T::XRC_RECV && init.xrcd.is_none()),
            ("a send CQ", queues.sends && init.send_cq.is_none()),
            ("a receive CQ", needs_recv_cq && init.recv_cq.is_none()),
            ("an SRQ", qp_type == T::DCT && srq.is_none()),
        ];
        if let Some(&(what, _)) = lacking.iter().find(|(_, lacks)| *lacks) {
            return Err(Refusal::Needs { qp_type, what }.into());
        }
        let takes_srq = matches!(qp_type, T::RC | T::UD | T::DCI | T::DCT)
            || (qp_type == T::UC && self.profile.quirks.has_srq_on_uc);
        let has_receives = srq.is_none() && (caps.max_recv_wr > 0 || caps.max_recv_sge > 0);
        let (is_raw, blocks) = (qp_type == T::RAW_PACKET, QpFlags::BLOCK_SELF_MCAST_LB);
        let surplus = [
            ("an SRQ", srq.is_some() && !takes_srq),
            ("an XRC SRQ", srq.is_some_and(|srq| srq.xrc.is_some())),
            ("a receive queue", qp_type == T::DCI && has_receives),
            ("a stream", qp_type != T::DCI && init.dc_streams.is_some()),
            ("a TSO header", !is_raw && init.max_tso_header > 0),
            ("an offload", !is_raw && !blocks.contains(init.flags)),
        ];
        if let Some(&(what, _)) = surplus.iter().find(|(_, has)| *has) {
            return Err(Refusal::NotForType { what, qp_type }.into());
        }
        let (streams, limits) = (init.dc_streams.unwrap_or_default(), &self.profile.limits);
        check_range(
            "log_concurrent",
            streams.log_concurrent.into(),
            0,
            limits.max_dc_log_concurrent,
        )?;
        check_range("log_errored", streams.log_errored.into(), 0, limits.max_dc_log_errored)
    }
}

impl Nic {
    pub(in crate::model) fn fresh_qpn(&mut self) -> Qpn {
        loop {
            let qpn = Qpn(self.core.own_number_from(self.next_qpn));
            self.next_qpn = if qpn.0 + 1 < QPNS.end { qpn.0 + 1 } else { QPNS.start };
            if !self.qps.contains_key(&qpn) && !self.reserved_qpns.contains_key(&qpn) {
                return qpn;
            }
        }
    }

    pub fn reserve_qpn(&mut self, context: ContextId) -> Result<Qpn> {
        let profile = &self.core.profile;
        if !profile.has_qp_type(QpType::DCT) {
            return Err(Refusal::Unsupported { what: "reserved QP numbers" }.into());
        }
        check_room("reserved QP numbers", self.reserved_qpns.len(), profile.limits.max_qp)?;
        self.core.contexts.get_mut(context)?.objects += 1;
        let qpn = self.fresh_qpn();
        self.reserved_qpns.insert(qpn, context);
        Ok(qpn)
    }

    pub fn release_qpn(&mut self, context: ContextId, qpn: Qpn) -> Result<()> {
        if self.reserved_qpns.get(&qpn) != Some(&context) {
            return Err(Refusal::NotReserved { qpn }.into());
        }
        self.reserved_qpns.remove(&qpn);
        self.core.contexts[context].objects -= 1;
        Ok(())
    }

    pub fn create_qp(&mut self, context: ContextId, init: &QpInit) -> Result<QpInfo> {
        let (core, qp_type, queues) = (&mut self.core, init.qp_type, Queues::of(init));
        core.check_supported(init)?;
        core.check_parts(init, queues)?;
        let is_target = qp_type == QpType::XRC_RECV;
        let (pd, xrcd) = (init.pd.filter(|_| !is_target), init.xrcd.filter(|_| is_target));
        let domain = pd.map(|pd| core.pds.get(pd).map(|found| found.domain(pd))).transpose()?;
        let xrc_domain = xrcd.map(|xrcd| core.xrcds.get(xrcd)).transpose()?.map(|xrcd| xrcd.domain);
        let send_cq = init.send_cq.filter(|_| queues.sends);
        let recv_cq = init.recv_cq.filter(|_| queues.receives || qp_type == QpType::DCI);
        send_cq.iter().chain(&recv_cq).try_for_each(|&cq| core.cqs.get(cq).map(drop))?;
        let caps = core.grant_caps(init, queues)?;
        check_room("QPs", self.qps.len(), core.profile.limits.max_qp)?;
        let raw = (qp_type == QpType::RAW_PACKET).then(|| core.adopt_raw_qp(init)).transpose()?;

        let qpn = self.fresh_qpn();
        let handle = QpHandle(qpn.0.into());
        let qp = Qp {
            qpn,
            qp_type,
            holders: smallvec![Holder { handle, context, tag: init.tag, xrcd }],
            xrc_domain,
            is_shared: is_target && self.core.sharing.is_some(),
            pd,
            domain,
            send_cq,
            recv_cq,
            srq: init.srq,
            has_own_receives: queues.receives && init.srq.is_none(),
            signal_all: init.signal_all,
            send_ops: init.send_ops,
            flags: init.flags,
            dc_key: init.dc_key,
            streams: init.dc_streams,
            raw,
            attr: self.core.initial_attr(qp_type, caps),
            ..Qp::default()
        };
        self.core.count_users(&qp, true);
        self.core.count_holder(xrcd, true);
        if let Some(domain) = xrc_domain {
            self.core.announce(|| Announcement::Target(qpn, TargetChange::Created(domain)));
        }
        self.qps.insert(qpn, Box::new(qp));
        Ok(QpInfo::new(handle, if qp_type == QpType::DCT { Qpn(0) } else { qpn }, caps))
    }

    pub fn open_qp(&mut self, xrcd: XrcdHandle, qpn: Qpn, tag: Tag) -> Result<QpInfo> {
        let core = &mut self.core;
        let opener = core.xrcds.get(xrcd)?;
        let is_in_domain = |qp: &&mut Box<Qp>| qp.xrc_domain == Some(opener.domain);
        let qp =
            self.qps.get_mut(&qpn).filter(is_in_domain).ok_or(Refusal::NoSuchTarget { qpn })?;
        let context = opener.context;
        core.last_serial += 1;
        let handle = QpHandle(core.last_serial << 24 | u64::from(qpn.0));
        qp.holders.push(Holder { handle, context, tag, xrcd: Some(xrcd) });
        core.count_holder(Some(xrcd), true);
        core.announce(|| Announcement::Target(qpn, TargetChange::Opened));
        Ok(QpInfo::new(handle, qpn, qp.attr.caps))
    }

    pub fn dct_number(&self, handle: QpHandle) -> Result<Qpn> {
        let qp = self.qp(handle)?;
        match (qp.qp_type, qp.attr.state) {
            (QpType::DCT, QpState::RESET | QpState::INIT) => Err(Refusal::NoNumberYet.into()),
            _ => Ok(qp.qpn),
        }
    }

    pub fn query_qp(&self, handle: QpHandle) -> Result<QpAttr> {
        let qp = self.qp(handle)?;
        qp.check_has_states()?;
        let mut attr = qp.attr.with_cur_state(qp.attr.state).with_mask(QpMask::empty());
        if qp.other_lanes.is_none() {
            (attr.sq_psn, attr.rq_psn) = (qp.lane.sq_psn, qp.lane.rq_psn);
        }
        attr.sq_draining = attr.state == QpState::SQD && qp.has_started();
        Ok(attr)
    }

    /// Gives up one handle. The QP goes with its last.
    pub fn destroy_qp(&mut self, io: &mut Io, handle: QpHandle) -> Result<()> {
        check_unused("QP", self.qp(handle)?.groups, "multicast groups")?;
        if self.core.profile.quirks.windows_hold_their_qp {
            let windows = self.core.keys.windows_bound_through(self.qp(handle)?.qpn);
            check_unused("QP", windows, "bound windows")?;
        }
        let gone = self.drive_handle(io, handle, |engine| -> Result<Option<Qpn>> {
            if engine.qp.raw.is_some() {
                engine.release_raw_qp()?;
            }
            // A shared one stays until no process holds it.
            let is_last = engine.qp.holders.len() == 1 && !engine.qp.is_shared;
            engine.announce(|| TargetChange::Released);
            if is_last {
                engine.report_all_that_is_late();
                engine.wipe();
                engine.core.count_users(engine.qp, false);
            }
            for holder in engine.qp.holders.iter().filter(|holder| holder.handle == handle) {
                engine.core.forget_events(holder.context, Object::Qp(handle));
                engine.core.count_holder(holder.xrcd, false);
            }
            engine.qp.holders.retain(|holder| holder.handle != handle);
            Ok(is_last.then_some(engine.qp.qpn))
        })??;
        gone.and_then(|qpn| self.qps.remove(&qpn));
        Ok(())
    }

    pub(in crate::model) fn close_qps(&mut self, io: &mut Io, context: ContextId) {
        let mut doomed: Vec<(QpHandle, Qpn, usize)> = Vec::new();
        for qp in self.qps.values() {
            let held = qp.holders.iter().filter(|holder| holder.context == context);
            doomed.extend(held.map(|holder| (holder.handle, qp.qpn, qp.groups)));
        }
        doomed.sort_unstable();
        for (handle, qpn, groups) in doomed {
            if groups > 0 {
                self.leave_all_groups(io, qpn);
            }
            _ = self.destroy_qp(io, handle);
        }
    }
}

fn count(users: &mut usize, is_added: bool) {
    *users = if is_added { *users + 1 } else { *users - 1 };
}

impl Core {
    /// Enters a QP with the objects that it keeps alive, or takes it out.
    fn count_users(&mut self, qp: &Qp, is_added: bool) {
        qp.pd.into_iter().for_each(|pd| count(&mut self.pds[pd].users, is_added));
        qp.srq.into_iter().for_each(|srq| count(&mut self.srqs[srq].qps, is_added));
        for cq in qp.cqs() {
            let qps = &mut self.cqs[cq].qps;
            _ = if is_added { qps.insert(qp.qpn) } else { qps.remove(&qp.qpn) };
        }
    }

    fn count_holder(&mut self, xrcd: Option<XrcdHandle>, is_added: bool) {
        xrcd.into_iter().for_each(|xrcd| count(&mut self.xrcds[xrcd].users, is_added));
    }
}
