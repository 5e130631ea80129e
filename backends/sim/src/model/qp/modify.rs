//! `modify_qp`. The checks run in the kernel's order: addresses, the table, then values.

use verbsim_api::{
    Errno, Error, GidType, MigState, QpAttr, QpHandle, QpMask, QpState, QpType, Result, transition,
};

use super::lane::Peer;
use super::{Engine, TargetChange, Timer};
use crate::model::cause::{Refusal, Why};
use crate::model::packet::{Link, NextHop};
use crate::model::port::Path;
use crate::model::{Io, Neighbours, Nic, check_range};

/// That of an IP route, by default.
const ROUTE_HOP_LIMIT: u8 = 64;

/// All that a device with few attributes has.
const DATAGRAM_ATTRS: QpMask = QpMask::STATE
    .union(QpMask::CUR_STATE)
    .union(QpMask::EN_SQD_ASYNC_NOTIFY)
    .union(QpMask::PKEY_INDEX)
    .union(QpMask::PORT)
    .union(QpMask::QKEY)
    .union(QpMask::SQ_PSN)
    .union(QpMask::RNR_RETRY);

impl Nic {
    pub fn modify_qp(
        &mut self,
        io: &mut Io,
        handle: QpHandle,
        change: &QpAttr,
        neighbours: &dyn Neighbours,
    ) -> Result<()> {
        self.drive_handle(io, handle, |engine| {
            engine.report_all_that_is_late();
            let (from, to) = change.transition_from(engine.state());
            let change = &change.with_mask(change.mask - transition::ignored(engine.qp.qp_type));
            engine
                .modify(change, (from, to), neighbours)
                .map_err(|error| engine.name_qp(error.in_transition(from, to)))
        })?
    }
}

impl Engine<'_> {
    pub(super) fn modify(
        &mut self,
        change: &QpAttr,
        (from, to): (QpState, QpState),
        neighbours: &dyn Neighbours,
    ) -> Result<()> {
        let mut attr = self.qp.attr;
        attr.merge(change);
        let has_few = self.core.profile.quirks.has_few_attributes;
        if has_few && !DATAGRAM_ATTRS.contains(change.mask) {
            return Err(Refusal::UnsupportedAttrs { mask: change.mask - DATAGRAM_ATTRS }.into());
        }
        if self.qp.raw.is_some() {
            self.check_raw_modify(change)?;
        }
        let path = self.resolve_path(change, to, &mut attr, neighbours)?;
        transition::check(self.qp.qp_type, from, to, change.mask)
            .map_err(|violation| Error::new(Errno::EINVAL, violation))?;
        self.check_states(from, to)?;
        if has_few && attr.pkey_index != 0 {
            return Err(Refusal::OnePkey.into());
        }
        self.check_values(change.mask, &attr)?;
        self.encode(change.mask, &mut attr);

        attr.state = from;
        self.qp.attr = attr;
        self.qp.path = path.or(self.qp.path.take());
        self.update_lane(change.mask);
        self.enter(to, change);
        if self.qp.raw.is_some() {
            self.note_raw_modify(change);
        }
        self.announce(|| TargetChange::Modified(Box::new(*change)));
        Ok(())
    }

    /// Hands new attributes to the one lane of a QP that does not connect on demand.
    fn update_lane(&mut self, mask: QpMask) {
        if self.connects_on_demand() {
            return;
        }
        let (attr, lane) = (&self.qp.attr, &mut self.qp.lane);
        let peer = |path: &Path| Peer { route: path.route, qpn: attr.dest_qpn, connection: None };
        lane.peer = self.qp.path.as_ref().map(peer);
        if mask.contains(QpMask::SQ_PSN) {
            lane.sq_psn = attr.sq_psn;
        }
        if mask.contains(QpMask::RQ_PSN) {
            lane.rq_psn = attr.rq_psn;
        }
        if mask.intersects(QpMask::RETRY_CNT | QpMask::RNR_RETRY) {
            self.refill_retries();
        }
    }

    fn resolve_path(
        &self,
        change: &QpAttr,
        to: QpState,
        attr: &mut QpAttr,
        neighbours: &dyn Neighbours,
    ) -> Result<Option<Path>> {
        if change.mask.contains(QpMask::PORT) {
            self.core.port(change.port)?;
        }
        if !change.mask.contains(QpMask::AV) {
            // A connected QP that moves to another port keeps its destination.
            if self.qp.path.is_none() || attr.av.port == attr.port {
                return Ok(None);
            }
            attr.av.port = attr.port;
            return self.core.resolve(&attr.av, neighbours).map(routed_by_kernel).map(Some);
        }
        self.core.port(change.av.port)?;
        // On a drained QP, an address vector alone also moves the QP to its port.
        if to != QpState::RTR && !change.mask.contains(QpMask::PORT) {
            attr.port = change.av.port;
        }
        if change.av.port != attr.port {
            return Err(Refusal::AvPortDiffers { av: change.av.port, qp: attr.port }.into());
        }
        // DC has no one peer. A target takes from this only what goes into its answers.
        if matches!(self.qp.qp_type, QpType::DCI | QpType::DCT) {
            return self.core.check_source(&change.av).map(|()| None);
        }
        self.core.resolve(&change.av, neighbours).map(routed_by_kernel).map(Some)
    }

    fn check_states(&self, from: QpState, to: QpState) -> Result<(), Refusal> {
        let is_draining = from == QpState::SQD && self.qp.has_started();
        if from != self.state() {
            Err(Refusal::WrongCurState { real: self.state() })
        } else if to == QpState::SQD && !self.core.profile.quirks.has_sqd {
            Err(Refusal::NoSqd)
        } else if is_draining && matches!(to, QpState::SQD | QpState::RTS) {
            Err(Refusal::StillDraining)
        } else {
            Ok(())
        }
    }

    fn check_values(&self, mask: QpMask, attr: &QpAttr) -> Result<()> {
        let limits = &self.core.profile.limits;
        check_range("timeout", attr.timeout.into(), 0, 31)?;
        check_range("max_rd_atomic", attr.max_rd_atomic.into(), 0, limits.max_qp_init_rd_atom)?;
        if mask.contains(QpMask::MAX_DEST_RD_ATOMIC) {
            let depth = attr.max_dest_rd_atomic.into();
            check_range("max_dest_rd_atomic", depth, 0, limits.max_qp_rd_atom)?;
        }
        if mask.intersects(QpMask::PKEY_INDEX | QpMask::PORT | QpMask::AV) {
            self.core.port(attr.port)?.query_pkey(attr.pkey_index)?;
        }
        let migration = mask & (QpMask::ALT_PATH | QpMask::PATH_MIG_STATE);
        let has_alt_path = mask.contains(QpMask::ALT_PATH);
        let refusal = if mask.contains(QpMask::PATH_MTU) && !attr.path_mtu.is_known() {
            Refusal::UnknownMtu { mtu: attr.path_mtu }
        } else if attr.qkey >> 31 == 1 && !self.core.privileged {
            Refusal::ControlledQkey { qkey: attr.qkey }
        } else if has_alt_path && self.core.port(attr.port)?.is_ethernet() {
            Refusal::AltPathOnRoce
        } else if has_alt_path || attr.path_mig_state != MigState::MIGRATED {
            Refusal::NoMigration { mask: migration }
        } else {
            return Ok(());
        };
        Err(refusal.into())
    }

    /// Cuts values to what the device's fields hold.
    fn encode(&self, mask: QpMask, attr: &mut QpAttr) {
        let limits = &self.core.profile.limits;
        let round_up = |depth: u8, most: u32| depth.next_power_of_two().min(most as u8);
        let depth = attr.max_rd_atomic.max(self.core.profile.quirks.least_read_depth);
        if mask.contains(QpMask::MAX_QP_RD_ATOMIC) && depth != 0 {
            attr.max_rd_atomic = round_up(attr.max_rd_atomic, limits.max_qp_init_rd_atom);
        }
        if mask.contains(QpMask::MAX_DEST_RD_ATOMIC) && attr.max_dest_rd_atomic != 0 {
            attr.max_dest_rd_atomic = round_up(attr.max_dest_rd_atomic, limits.max_qp_rd_atom);
        }
        attr.retry_cnt &= 7;
        attr.rnr_retry &= 7;
        attr.min_rnr_timer &= 31;
        attr.dest_qpn.0 &= 0xff_ffff;
    }

    fn enter(&mut self, to: QpState, change: &QpAttr) {
        let quirks = &self.core.profile.quirks;
        match (self.state(), to) {
            (_, QpState::RESET) => self.wipe(),
            (QpState::ERR, QpState::ERR) if change.mask.contains(QpMask::STATE) => {
                self.stir_if_failed()
            }
            (_, QpState::ERR) => self.enter_error(Why::MovedToErr),
            (QpState::INIT, QpState::RTR) => self.qp.lane.responder.connected_at = self.io.now,
            (QpState::RTR, QpState::RTS) => self.restart_requester(),
            (QpState::SQE, QpState::RTS) => {
                self.flush();
                self.qp.flush_cause = None;
            }
            (QpState::SQD, QpState::RTS) if quirks.resumes_after_sqd => {
                self.on_every_lane(|engine| engine.schedule(Timer::Doorbell));
            }
            (_, QpState::SQD) if quirks.always_reports_drained => {
                self.qp.owes_drained_event |= change.mask.contains(QpMask::STATE);
            }
            (QpState::RTS, QpState::SQD) => {
                self.qp.owes_drained_event =
                    change.mask.contains(QpMask::EN_SQD_ASYNC_NOTIFY) && change.en_sqd_async_notify;
            }
            _ => {}
        }
        self.set_state(to);
        self.report_drained();
    }
}

/// Linux gives a connected QP on RoCE v2 the hop limit of its IP route, whatever was asked for.
fn routed_by_kernel(mut path: Path) -> Path {
    if let Link::Ethernet(NextHop::Neighbour(_) | NextHop::Router) = path.route.link
        && let Some(grh) = path.route.grh.as_mut().filter(|grh| grh.gid_type == GidType::ROCE_V2)
    {
        grh.hop_limit = ROUTE_HOP_LIMIT;
    }
    path
}
