//! Two simulated QPs that carry out steps.

use std::time::Duration;

use verbsim::sim::{Fabric, Profile};
use verbsim::{
    Access, Ah, Cq, Lkey, Net, Psn, Qp, QpConfig, QpMask as M, QpState, QpType, Qpn, Recv, Region,
    RemoteAddr, Result, Rkey, Sge, Wr,
};

use crate::oracle::Wiring;
use crate::steps::{Action, DEPTH, Mask, Outcome, Scenario, Step, Work};

/// Near the wrap, so that scenarios cross it.
const FIRST_PSN: Psn = Psn::new(0xff_fffc);

struct Side {
    config: QpConfig,
    qp: Qp,
    /// For sends, and for receives.
    cqs: [Cq; 2],
    memory: Region,
    /// The last state that a modify set. An error may have moved the QP on since.
    state: QpState,
}

pub struct Rig {
    net: Net,
    sides: [Side; 2],
    ahs: [Ah; 2],
}

impl Rig {
    pub fn new(scenario: &Scenario) -> Self {
        let profile = if scenario.is_infiniband { Profile::ib() } else { Profile::roce() };
        let net = Net::simulated(&Fabric::new(scenario.seed), profile).unwrap();
        let sides = [0, 1].map(|host| {
            let (context, depth) = (net.host(host).unwrap(), DEPTH as u32);
            let (pd, cqs) =
                (context.alloc_pd().unwrap(), [(); 2].map(|()| context.create_cq(depth).unwrap()));
            let config = QpConfig::new(scenario.transport)
                .depth(depth, depth)
                .send_cq(&cqs[0])
                .recv_cq(&cqs[1]);
            let (qp, memory) =
                (pd.create_qp(&config).unwrap(), pd.region(64, Access::FULL).unwrap());
            Side { config, qp, cqs, memory, state: QpState::RESET }
        });
        let ahs = [0, 1]
            .map(|side| sides[side].qp.ah_to(&sides[1 - side].qp.endpoint().unwrap()).unwrap());
        Self { net, sides, ahs }
    }

    /// Outlasts every retry.
    pub fn rest(&self) {
        self.net.block_on(self.net.sleep(Duration::from_millis(10))).unwrap();
    }

    pub fn states(&self) -> [QpState; 2] {
        self.sides.each_ref().map(|side| side.qp.state().unwrap())
    }

    pub fn apply(&mut self, id: u64, &Step { side, action }: &Step, wiring: Wiring) -> Outcome {
        let (this, mut polled) = (&self.sides[side], Vec::new());
        let result = match action {
            Action::Modify(to, mask) => self.modify(side, to, mask, wiring),
            Action::Post { work, signaled } => self.post(side, id, work, signaled),
            Action::PostRecv => this.qp.post_recv(Recv::new(this.memory.slice(..)).id(id)),
            Action::PollSend => this.cqs[0].poll(&mut polled, usize::MAX).map(drop),
            Action::PollRecv => this.cqs[1].poll(&mut polled, usize::MAX).map(drop),
            Action::Replace => this.memory.pd().create_qp(&this.config).map(|qp| {
                (self.sides[side].qp, self.sides[side].state) = (qp, QpState::RESET);
            }),
        };
        let polled = polled.iter().map(|completion| (completion.wr_id(), completion.status()));
        result.map(|()| polled.collect()).map_err(|error| error.errno())
    }

    fn modify(&mut self, side: usize, to: QpState, mask: Mask, wiring: Wiring) -> Result<()> {
        let (this, peer) = (&self.sides[side], &self.sides[1 - side]);
        let mut attr = this.qp.connection_attr(&peer.qp.endpoint()?)?.with_state(to);
        (attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer) = (2, 1, 1, 1);
        (attr.sq_psn, attr.rq_psn) = (FIRST_PSN.plus(wiring.sq_psn), FIRST_PSN.plus(wiring.rq_psn));
        if !wiring.aims_at_peer {
            attr.dest_qpn = Qpn(0xff_0000);
        }
        let needed = needed(this.qp.qp_type(), this.state, to);
        attr.mask = M::STATE
            | match mask {
                Mask::Exact => needed,
                Mask::Short => needed.iter().skip(1).collect(),
                Mask::Long => needed | M::CAP,
            };
        this.qp.modify(&attr)?;
        self.sides[side].state = to;
        Ok(())
    }

    fn post(&self, side: usize, id: u64, work: Work, signaled: bool) -> Result<()> {
        let (this, peer) = (&self.sides[side], &self.sides[1 - side]);
        let (local, remote, endpoint) =
            (this.memory.slice(..8), peer.memory.remote(), peer.qp.endpoint()?);
        let request = match work {
            Work::Send => Wr::send(local),
            Work::Write => Wr::write(local, remote),
            Work::Read => Wr::read(local, remote),
            Work::SendWithBadLkey => Wr::send(Sge { lkey: Lkey(0), ..local }),
            Work::WriteWithBadRkey => Wr::write(local, RemoteAddr { rkey: Rkey(0), ..remote }),
        };
        let request = request.id(id).to(self.ahs[side].to(endpoint.qpn, endpoint.qkey));
        this.qp.post(if signaled { request.signaled() } else { request })
    }
}

/// What `ibv_modify_qp(3)` lists for the three steps up.
fn needed(transport: QpType, from: QpState, to: QpState) -> M {
    let connection = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
    match (from, to, transport) {
        (QpState::RESET, QpState::INIT, QpType::UD) => M::PKEY_INDEX | M::PORT | M::QKEY,
        (QpState::RESET, QpState::INIT, _) => M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS,
        (QpState::INIT, QpState::RTR, QpType::UC) => connection,
        (QpState::INIT, QpState::RTR, QpType::RC) => {
            connection | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER
        }
        (QpState::RTR, QpState::RTS, QpType::RC) => {
            M::SQ_PSN | M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC
        }
        (QpState::RTR, QpState::RTS, _) => M::SQ_PSN,
        _ => M::empty(),
    }
}
