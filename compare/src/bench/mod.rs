//! Runs a program's steps on a device, real or simulated, and says what came of each.

mod hazards;
mod ledger;
mod look;
mod memory;
mod post;
mod windows;

use std::time::Duration;

use verbsim::{
    Ah, Channel, Context, Cq, CqConfig, Device, Endpoint, Need, Pd, PortSelector, Psn, Qp, QpAttr,
    QpMask, QpState, QpType, Result, Srq, SrqChange,
};

use self::ledger::Ledger;
use self::memory::Memory;
use self::windows::Windows;
use crate::fact::Fact;
use crate::features::Features;
use crate::program::{End, Link, Settings, Side, Step};

/// A silent peer is given up after two waits of 67 ms, and "not ready" is tried again after 5 ms.
const ACK_TIMEOUT: u8 = 14;
const RETRIES: u8 = 1;
const RNR_TIMER: u8 = 18;
/// More than a program can leave in one.
const CQ_ENTRIES: u32 = 1000;

pub struct Bench {
    features: Features,
    hosts: [Host; 2],
    ledger: Ledger,
    /// What the current step has brought that cannot be looked at twice.
    happened: Vec<Fact>,
}

struct Host {
    /// First, since some devices do not let go of a region while a window is bound to it.
    players: Vec<Player>,
    memory: Memory,
    context: Context,
    pd: Pd,
    channel: Channel,
    /// By [`Queue`](crate::program::Queue).
    cqs: [Cq; 2],
    srq: Option<Srq>,
}

struct Player {
    windows: Windows,
    qp: Qp,
    link: Link,
    endpoint: Endpoint,
    /// For datagrams. Both sides are on the same port, so it leads to the peer.
    ah: Option<Ah>,
    state_before: QpState,
    state: QpState,
    /// It has raised `QP_LAST_WQE_REACHED` since it was reset.
    is_spent: bool,
    /// Its last signalled send, until that completes.
    awaited: Option<u64>,
}

impl Host {
    fn new(side: Side, context: Context, features: &Features, links: &[Link]) -> Result<Self> {
        let (pd, channel) = (context.alloc_pd()?, context.create_channel()?);
        let new_cq = || context.create_cq(CqConfig::new(CQ_ENTRIES).channel(&channel));
        let cqs = [new_cq()?, new_cq()?];
        let new_srq = || pd.create_srq(features.srq_receives, features.entries);
        let srq = links.iter().any(|link| link.uses_srq).then(new_srq).transpose()?;
        let new_player = |&link: &Link| {
            let mut config = features.qp_config(link.transport).send_cq(&cqs[0]).recv_cq(&cqs[1]);
            if let Some(srq) = srq.as_ref().filter(|_| link.uses_srq) {
                config = config.srq(srq);
            }
            let qp = pd.create_qp(&if link.signals_all { config.signal_all() } else { config })?;
            let endpoint = qp.endpoint()?;
            let ah = (link.transport == QpType::UD).then(|| qp.ah_to(&endpoint)).transpose()?;
            let windows = Windows::new(&pd, features.has(Need::Windows))?;
            let state = QpState::RESET;
            Ok(Player {
                windows,
                qp,
                link,
                endpoint,
                ah,
                state_before: state,
                state,
                is_spent: false,
                awaited: None,
            })
        };
        let players = links.iter().map(new_player).collect::<Result<_>>()?;
        let memory = Memory::new(side, &pd, features)?;
        Ok(Self { players, memory, context, pd, channel, cqs, srq })
    }
}

impl Bench {
    pub fn new(
        device: &dyn Device,
        selector: PortSelector,
        features: &Features,
        links: &[Link],
    ) -> Result<Self> {
        let host =
            |side: Side| Host::new(side, Context::open_with(device, selector)?, features, links);
        let hosts = [host(Side::A)?, host(Side::B)?];
        Ok(Self {
            features: features.clone(),
            hosts,
            ledger: Ledger::default(),
            happened: Vec::new(),
        })
    }

    fn host(&self, side: Side) -> &Host {
        &self.hosts[side as usize]
    }

    fn player(&self, end: End) -> &Player {
        &self.host(end.side).players[end.link]
    }

    fn player_mut(&mut self, end: End) -> &mut Player {
        &mut self.hosts[end.side as usize].players[end.link]
    }

    /// The device's time, which on a seeded fabric is virtual.
    pub fn now(&self) -> Duration {
        self.hosts[0].context.now()
    }

    pub fn wait(&self, duration: Duration) -> Result<()> {
        let context = &self.hosts[0].context;
        context.block_on(context.sleep(duration))?
    }

    /// Makes the step's calls. A refusal is part of its outcome; an error is the bench's own.
    pub fn perform(&mut self, step: &Step) -> Result<()> {
        self.happened.clear();
        self.ledger.begin_step();
        for host in &mut self.hosts {
            host.memory.restore()?;
            host.players.iter_mut().for_each(|player| player.state_before = player.state);
        }
        let called = match step {
            _ if self.is_hazardous(step) => Ok(()),
            Step::Send { end, requests, is_batch } => {
                let refusal = self.post_sends(*end, requests, *is_batch);
                self.happened.extend(refusal);
                Ok(())
            }
            Step::Receive(end, receives) => {
                let refusal = self.post_receives(*end, receives);
                self.happened.extend(refusal);
                Ok(())
            }
            &Step::Connect(end, to, settings) => {
                let attr = self.attributes(end, &settings)?;
                let reset = self.modify(end, &QpAttr::new().with_state(QpState::RESET))?;
                reset.and_then(|()| self.player(end).qp.advance_to(to, &attr))
            }
            &Step::Modify { end, to, mask, settings, excess } => {
                let attr = self.exceed(end, self.attributes(end, &settings)?, excess)?;
                let attr = attr.with_cur_state(self.player(end).state).with_state(to);
                self.modify(end, &attr.with_en_sqd_async_notify(true).with_mask(mask))?
            }
            &Step::Arm(side, queue, arm) => self.host(side).cqs[queue as usize].arm(arm),
            &Step::LimitSrq(side, limit) => {
                let mut srq = self.host(side).srq.iter();
                srq.try_for_each(|srq| srq.modify(SrqChange::new().with_limit(limit)))
            }
            &Step::Reregister(side, rights) => {
                let host = &mut self.hosts[side as usize];
                host.memory.reregister(&host.pd, rights)
            }
        };
        self.happened.extend(called.err().map(|error| Fact::Refused(error.errno(), None)));
        Ok(())
    }

    /// The inner result is the device's answer. A QP that is reset gets new windows.
    fn modify(&mut self, end: End, attr: &QpAttr) -> Result<Result<()>> {
        let resets = attr.mask.contains(QpMask::STATE) && attr.state == QpState::RESET;
        if resets {
            self.prepare_reset(end)?;
        }
        let answer = self.player(end).qp.modify(attr);
        if resets && answer.is_ok() {
            self.ledger.forget(end);
            let host = &mut self.hosts[end.side as usize];
            let player = &mut host.players[end.link];
            (player.is_spent, player.awaited) = (false, None);
            player.windows.renew(&host.pd)?;
        }
        Ok(answer)
    }

    fn attributes(&self, end: End, settings: &Settings) -> Result<QpAttr> {
        let attr = self.player(end).qp.connection_attr(&self.player(end.peer()).endpoint)?;
        Ok(attr
            .with_access(settings.access)
            .with_path_mtu(settings.mtu)
            .with_sq_psn(Psn::new(settings.sq_psn))
            .with_rq_psn(Psn::new(settings.rq_psn))
            .with_max_rd_atomic(settings.max_rd_atomic)
            .with_max_dest_rd_atomic(settings.max_dest_rd_atomic)
            .with_rnr_retry(settings.rnr_retry)
            .with_qkey(settings.qkey)
            .with_timeout(ACK_TIMEOUT)
            .with_retry_cnt(RETRIES)
            .with_min_rnr_timer(RNR_TIMER))
    }

    /// Gives the attribute in `excess` the first value that the device must refuse.
    fn exceed(&self, end: End, attr: QpAttr, excess: QpMask) -> Result<QpAttr> {
        let context = &self.host(end.side).context;
        let device = context.attr();
        let past = |limit: u32| u8::try_from(limit.saturating_add(1)).unwrap_or(u8::MAX);
        Ok(match excess {
            QpMask::PORT => attr.with_port(past(device.port_count.into())),
            QpMask::PKEY_INDEX => attr.with_pkey_index(context.query_port(attr.port)?.pkey_tbl_len),
            QpMask::TIMEOUT => attr.with_timeout(32),
            QpMask::MAX_QP_RD_ATOMIC => {
                attr.with_max_rd_atomic(past(device.limits.max_qp_init_rd_atom))
            }
            QpMask::MAX_DEST_RD_ATOMIC => {
                attr.with_max_dest_rd_atomic(past(device.limits.max_qp_rd_atom))
            }
            _ => attr,
        })
    }
}
