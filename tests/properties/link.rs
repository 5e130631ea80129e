//! A sender and its target, alike for every transport.

use verbsim::sim::Profile;
use verbsim::{
    Access, Ah, Channel, Context, Cq, CqConfig, DcStreams, Endpoint, Pd, Qp, QpAttr, QpConfig,
    QpState, QpType, Recv, Result, SendOps, Srq, Srqn, Wr, Xrcd, XrcdInit,
};

/// By the type of their sender.
pub const TRANSPORTS: [QpType; 6] =
    [QpType::RC, QpType::XRC_SEND, QpType::DCI, QpType::SRD, QpType::UC, QpType::UD];
/// How many requests each queue holds.
pub const DEPTH: u32 = 32;

/// The profiles that have a transport.
pub fn profiles(transport: QpType) -> Vec<fn() -> Profile> {
    let all = [
        Profile::roce,
        Profile::ib,
        Profile::mlx5_roce,
        Profile::mlx5_ib,
        Profile::rxe,
        Profile::efa,
    ];
    match transport {
        QpType::SRD => all[5..].to_vec(),
        QpType::UD => all.to_vec(),
        QpType::RC | QpType::UC => all[..5].to_vec(),
        _ => all[..4].to_vec(),
    }
}

/// All that a region can allow on any device with this transport.
pub fn rights(transport: QpType) -> Access {
    match transport {
        QpType::SRD | QpType::UD => Access::FULL - Access::REMOTE_ATOMIC,
        _ => Access::FULL,
    }
}

/// What a host's QPs share.
#[derive(Clone)]
pub struct End {
    pub pd: Pd,
    pub cq: Cq,
    #[allow(dead_code, reason = "the fuzz targets share this file")]
    pub channel: Channel,
    pub srq: Option<Srq>,
    xrcd: Option<Xrcd>,
    transport: QpType,
}

impl End {
    pub fn new(context: &Context, transport: QpType) -> Result<Self> {
        let (pd, channel) = (context.alloc_pd()?, context.create_channel()?);
        let config = CqConfig::new(8 * DEPTH).channel(&channel);
        let has_clock = context.attr().timestamp_mask != 0;
        let cq = context.create_cq(if has_clock { config.timestamps() } else { config })?;
        let is_xrc = transport == QpType::XRC_SEND;
        let xrcd = is_xrc.then(|| context.open_xrcd(XrcdInit::private())).transpose()?;
        let srq = match &xrcd {
            Some(xrcd) => Some(pd.create_xrc_srq(xrcd, &cq, DEPTH, 2)?),
            None => (transport == QpType::DCI).then(|| pd.create_srq(DEPTH, 2)).transpose()?,
        };
        Ok(Self { pd, cq, channel, srq, xrcd, transport })
    }

    fn create_sender(&self) -> Result<Qp> {
        let config = QpConfig::new(self.transport).cq(&self.cq);
        self.pd.create_qp(&match self.transport {
            QpType::DCI => {
                config.depth(DEPTH, 0).streams(DcStreams { log_concurrent: 1, log_errored: 1 })
            }
            QpType::SRD => config.depth(DEPTH, DEPTH).send_ops(SendOps::of_transport(QpType::SRD)),
            _ => config.depth(DEPTH, DEPTH),
        })
    }

    fn create_target(&self) -> Result<Qp> {
        match (&self.xrcd, &self.srq) {
            (Some(xrcd), _) => xrcd.create_qp(&QpConfig::new(QpType::XRC_RECV)),
            (_, Some(srq)) => self.pd.create_qp(&QpConfig::new(QpType::DCT).cq(&self.cq).srq(srq)),
            _ => self.create_sender(),
        }
    }
}

pub struct Link {
    pub sender: Qp,
    pub target: Qp,
    srq: Option<Srq>,
    srqn: Srqn,
    remote: Endpoint,
    ah: Ah,
    /// SRD serves reads and writes only for a peer that it has an address handle for.
    _way_back: Option<Ah>,
}

impl Link {
    /// `tune` edits the attributes of both QPs.
    pub fn new(from: &End, to: &End, tune: impl Fn(&mut QpAttr)) -> Result<Self> {
        let (sender, target) = (from.create_sender()?, to.create_target()?);
        for (qp, other) in [(&sender, &target), (&target, &sender)] {
            let is_dc = from.transport == QpType::DCI;
            let mut attr = qp.connection_attr(&if is_dc { qp } else { other }.endpoint()?)?;
            tune(&mut attr);
            let state = if qp.qp_type() == QpType::DCT { QpState::RTR } else { QpState::RTS };
            qp.advance_to(state, &attr)?;
        }
        let (home, remote, srq) = (sender.endpoint()?, target.endpoint()?, to.srq.clone());
        let _way_back = (to.transport == QpType::SRD).then(|| target.ah_to(&home)).transpose()?;
        let srqn = srq.as_ref().and_then(|srq| srq.number().ok()).unwrap_or_default();
        Ok(Self { ah: sender.ah_to(&remote)?, sender, target, srq, srqn, remote, _way_back })
    }

    /// Only DC has streams.
    pub fn post(&self, request: Wr<'_>, stream: u16) -> Result<()> {
        let to = self.ah.to(self.remote.qpn, self.remote.qkey).on_stream(stream);
        self.sender.post(request.to(to).to_srq(self.srqn))
    }

    pub fn post_recv(&self, request: Recv) -> Result<()> {
        match &self.srq {
            Some(srq) => srq.post_recv(request),
            None => self.target.post_recv(request),
        }
    }
}
