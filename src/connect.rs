//! Bringing QPs up with sane defaults. All of it is plain [`Qp::modify`] calls.

use verbsim_api::invalid;

use crate::raw::transition;
use crate::{
    Access, Ah, AhAttr, AtomicCap, DeviceCaps, Endpoint, Errno, Error, GlobalRoute, LocalPort, Psn,
    Qp, QpAttr, QpMask, QpState, QpType, Result,
};

const WAY_UP: [QpState; 4] = [QpState::RESET, QpState::INIT, QpState::RTR, QpState::RTS];

impl Qp {
    /// Connects two QPs of this process to each other.
    pub fn connect_pair(a: &Self, b: &Self) -> Result<()> {
        let (for_a, for_b) =
            (a.connection_attr(&b.endpoint()?)?, b.connection_attr(&a.endpoint()?)?);
        a.advance_to(a.working_state(), &for_a)?;
        b.advance_to(b.working_state(), &for_b)
    }

    /// Takes it from RESET or INIT to RTS, connected to `remote`, which must connect back.
    ///
    /// To change an attribute, edit [`connection_attr`](Self::connection_attr) and pass that to
    /// [`advance_to`](Self::advance_to).
    pub fn connect(&self, remote: &Endpoint) -> Result<()> {
        self.advance_to(self.working_state(), &self.connection_attr(remote)?)
    }

    /// Takes it as far as it gets without a peer. RC, UC and XRC go to INIT, where receives can be
    /// posted ahead of the connection. The others are then ready for work.
    pub fn prepare(&self) -> Result<()> {
        let state = match self.qp_type() {
            // DC has a connection's attributes, and takes only the local half of its path.
            QpType::DCI | QpType::DCT => return self.connect(&self.endpoint()?),
            QpType::UD | QpType::SRD | QpType::RAW_PACKET => QpState::RTS,
            _ => QpState::INIT,
        };
        self.advance_to(state, &self.local_attr(&self.local_port()?))
    }

    fn working_state(&self) -> QpState {
        if self.qp_type() == QpType::DCT { QpState::RTR } else { QpState::RTS }
    }

    /// What a peer needs to reach it.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let port = self.local_port()?;
        let attr = self.local_attr(&port);
        let mut endpoint = Endpoint::new(self.qpn(), attr.sq_psn, port.attr.lid, port.gid.gid);
        endpoint.uses_grh = port.uses_grh;
        endpoint.mtu = port.attr.active_mtu;
        endpoint.max_dest_rd_atomic = attr.max_dest_rd_atomic;
        endpoint.qkey = attr.qkey;
        Ok(endpoint)
    }

    /// Every attribute that [`connect`](Self::connect) uses.
    ///
    /// It allows the peer all operations that the transport and device have, takes the smaller MTU
    /// and the largest read depths, waits 67 ms for an ACK with 7 retries, and waits for a receive
    /// without end, 0.64 ms at a time.
    pub fn connection_attr(&self, remote: &Endpoint) -> Result<QpAttr> {
        let port = self.local_port()?;
        let limits = &self.context().attr().limits;
        Ok(self
            .local_attr(&port)
            .with_av(path(&port, remote))
            .with_path_mtu(port.attr.active_mtu.min(remote.mtu))
            .with_dest_qpn(remote.qpn)
            .with_rq_psn(remote.psn)
            .with_max_rd_atomic(depth(limits.max_qp_init_rd_atom).min(remote.max_dest_rd_atomic))
            .with_timeout(14)
            .with_retry_cnt(7)
            .with_rnr_retry(7)
            .with_min_rnr_timer(12))
    }

    /// Steps along RESET, INIT, RTR, RTS until it is in `state`. Each step takes the attributes
    /// of `attr` that it needs, and those that it allows and no earlier step has set.
    pub fn advance_to(&self, state: QpState, attr: &QpAttr) -> Result<()> {
        let current = self.state()?;
        let position = |state: QpState| WAY_UP.iter().position(|&step| step == state);
        let Some((from, to)) =
            position(current).zip(position(state)).filter(|(from, to)| from < to)
        else {
            let error = Error::new(Errno::EINVAL, "that is no way up; move the QP to RESET first");
            return Err(error
                .in_call("connect")
                .in_transition(current, state)
                .on_qp(self.qp_type(), self.qpn()));
        };
        let mut unused = attr.mask - QpMask::CUR_STATE;
        for step in WAY_UP[from..=to].windows(2) {
            let rule = transition::rule(self.qp_type(), step[0], step[1]);
            let mask = rule.map_or(QpMask::empty(), |rule| {
                (rule.required & attr.mask) | (rule.optional & unused)
            });
            self.modify(&attr.with_mask(mask).with_state(step[1]))?;
            unused -= mask;
        }
        Ok(())
    }

    /// An address handle for UD, DC or SRD requests from this QP to `remote`'s port.
    pub fn ah_to(&self, remote: &Endpoint) -> Result<Ah> {
        let no_pd = || invalid("create_ah", "an XRC target has no PD");
        self.pd().ok_or_else(no_pd)?.create_ah(&path(&self.local_port()?, remote))
    }

    fn local_port(&self) -> Result<LocalPort> {
        let context = self.context();
        self.config()
            .selector
            .map_or_else(|| context.local_port(), |selector| selector.select(context))
    }

    fn local_attr(&self, port: &LocalPort) -> QpAttr {
        let device = self.context().attr();
        let (qp_type, caps) = (self.qp_type(), device.caps);
        let has_fetches = matches!(qp_type, QpType::RC | QpType::XRC_RECV | QpType::DCT);
        let mut access = Access::REMOTE_WRITE;
        access.set(Access::REMOTE_READ, has_fetches);
        access.set(Access::REMOTE_ATOMIC, has_fetches && device.atomic_cap != AtomicCap::NONE);
        if qp_type == QpType::RC {
            access.set(Access::FLUSH_GLOBAL, caps.contains(DeviceCaps::FLUSH_GLOBAL));
            access.set(Access::FLUSH_PERSISTENT, caps.contains(DeviceCaps::FLUSH_PERSISTENT));
        }
        // Spread over the PSN space, so that a stray packet of another connection is not in sequence.
        let psn =
            self.config().psn.unwrap_or(Psn::new(self.qpn().0.wrapping_mul(0x9e37_79b1) >> 8));
        QpAttr::new()
            .with_port(port.number)
            .with_pkey_index(0)
            .with_access(access)
            .with_qkey(self.config().qkey)
            .with_sq_psn(psn)
            .with_max_dest_rd_atomic(depth(device.limits.max_qp_rd_atom))
    }
}

/// The largest read depth within `limit` that a device will not round up.
fn depth(limit: u32) -> u8 {
    limit.min(128).checked_ilog2().map_or(0, |log| 1 << log)
}

fn path(port: &LocalPort, remote: &Endpoint) -> AhAttr {
    let route = GlobalRoute::new(remote.gid, port.gid.index as u8);
    AhAttr::new(port.number, remote.lid, (port.uses_grh || remote.uses_grh).then_some(route))
}
