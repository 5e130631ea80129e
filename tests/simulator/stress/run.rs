//! One run, of whoever's choices. Nothing may panic, each signalled request ends once, send slots
//! come back, no byte lands in the wrong place, and no atomic runs twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use verbsim::sim::{Fabric, Fault, Profile};
use verbsim::{
    Advice, AdviseFlags, Ah, Cq, DcStreams, Endpoint, FlushLevel, Mtu, Opcode, Pd, Placement, Qp,
    Region, RemoteAddr, SendFlags, SendOps, Srq, Srqn, Window, WindowType, Xrcd, XrcdInit,
};

use crate::support::*;

const LEN: usize = 1 << 17;
const DEPTH: u32 = 16;
const STREAMS: u16 = 5;
const DC_KEY: u64 = 7;

static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(LEN, 0));

pub struct Plan<'a> {
    pub transport: QpType,
    pub profile: Profile,
    /// Injected once the first links are up.
    pub faults: Vec<Fault>,
    /// Gives a number below its argument.
    pub pick: &'a dyn Fn(usize) -> usize,
    /// Is told how many steps have been taken.
    pub goes_on: &'a dyn Fn(&usize) -> bool,
}

/// Every copy goes to the offset that it came from, so a byte is the pattern's or zero.
struct Host {
    pd: Pd,
    data: Vec<Region>,
    inbox: Vec<Region>,
    counter: Region,
    windows: Vec<(Window, RemoteAddr)>,
    shared: Option<(Srq, Cq)>,
    xrcd: Option<Xrcd>,
    /// The additions to `counter` that were posted, and those that succeeded.
    additions: (u64, u64),
}

/// A sender on host 0, and what it reaches on another host.
struct Link {
    qp: Qp,
    cq: Cq,
    target: Option<Qp>,
    target_cq: Cq,
    host: usize,
    remote: Endpoint,
    ah: Ah,
    /// Whether each request that has not ended is signalled, and whose counter it adds to.
    open: BTreeMap<u64, (bool, Option<usize>)>,
    overran: bool,
}

struct Run<'a> {
    net: Net,
    pick: &'a dyn Fn(usize) -> usize,
    transport: QpType,
    hosts: Vec<Host>,
    links: Vec<Link>,
    last_id: u64,
    receives: BTreeSet<u64>,
    log: Vec<(u64, Status)>,
}

impl Run<'_> {
    fn pick(&self, bound: usize) -> usize {
        (self.pick)(bound)
    }

    fn one_in(&self, odds: usize) -> bool {
        self.pick(odds) == 0
    }

    fn new_cq(&self, pd: &Pd) -> Result<Cq> {
        pd.context().create_cq(if self.one_in(12) { 2 } else { 256 })
    }

    fn new_region(&self, pd: &Pd, paged: bool) -> Result<Region> {
        let access = match is_efa(pd.context()) {
            true => Access::FULL - Access::REMOTE_ATOMIC,
            false if paged => Access::FULL | Access::MW_BIND | Access::ON_DEMAND,
            false => Access::FULL | Access::MW_BIND,
        };
        pd.region_from(&PATTERN, access)
    }

    fn new_shared(&self, pd: &Pd, xrcd: Option<&Xrcd>) -> Result<(Srq, Cq)> {
        let cq = self.new_cq(pd)?;
        let srq = match xrcd {
            Some(xrcd) => pd.create_xrc_srq(xrcd, &cq, DEPTH, 2)?,
            None => pd.create_srq(DEPTH, 2)?,
        };
        Ok((srq, cq))
    }

    fn new_host(&self, index: usize) -> Result<Host> {
        let pd = self.net.host(index)?.alloc_pd()?;
        let is_xrc = self.transport == QpType::XRC_SEND;
        let xrcd = is_xrc.then(|| pd.context().open_xrcd(XrcdInit::private())).transpose()?;
        let shares = is_xrc || self.transport == QpType::DCI;
        let pair = || {
            Ok::<_, verbsim::Error>(vec![self.new_region(&pd, false)?, self.new_region(&pd, true)?])
        };
        Ok(Host {
            data: pair()?,
            inbox: pair()?,
            counter: pd.region(8, Access::FULL).or_else(|_| pd.region(8, Access::empty()))?,
            windows: Vec::new(),
            shared: shares.then(|| self.new_shared(&pd, xrcd.as_ref())).transpose()?,
            additions: (0, 0),
            xrcd,
            pd,
        })
    }

    fn new_link(&self) -> Result<Link> {
        let (transport, host) = (self.transport, self.pick(3));
        let (near, far) = (&self.hosts[0], &self.hosts[host]);
        let (cq, target_cq) = (self.new_cq(&near.pd)?, self.new_cq(&far.pd)?);
        let mut ops = SendOps::of_transport(transport);
        ops.set(SendOps::WINDOWS, !matches!(transport, QpType::SRD | QpType::UD));
        let mut config = QpConfig::new(transport).cq(&cq).send_ops(ops);
        config = match transport {
            QpType::DCI => config.depth(DEPTH, 0).sges(2, 0).streams(DcStreams {
                log_concurrent: self.pick(3) as u8,
                log_errored: self.pick(5) as u8,
            }),
            _ => config.depth(DEPTH, DEPTH).sges(2, 2),
        };
        let target = match (&far.xrcd, &far.shared) {
            (Some(xrcd), _) => {
                let created = xrcd.create_qp(&QpConfig::new(QpType::XRC_RECV))?;
                xrcd.open_qp(created.qpn())?
            }
            (_, Some((srq, _))) => far
                .pd
                .create_qp(&QpConfig::new(QpType::DCT).cq(&target_cq).srq(srq).dc_key(DC_KEY))?,
            _ => far.pd.create_qp(&config.clone().cq(&target_cq))?,
        };
        let qp = near.pd.create_qp(&config)?;
        self.connect(&qp, &target)?;
        self.connect(&target, &qp)?;
        let remote = target.endpoint()?;
        let (ah, target, open) = (qp.ah_to(&remote)?, Some(target), BTreeMap::new());
        Ok(Link { qp, cq, target, target_cq, host, remote, ah, open, overran: false })
    }

    /// Every wait is finite, so that every request must end.
    fn connect(&self, qp: &Qp, to: &Qp) -> Result<()> {
        let is_dc = self.transport == QpType::DCI;
        let mut attr = qp.connection_attr(&if is_dc { qp } else { to }.endpoint()?)?;
        (attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.path_mtu) = (8, 6, 6, Mtu::MTU_1024);
        // A late packet of the QP's last connection must not be in sequence on this one.
        let skip = (self.last_id as u32) << 14;
        (attr.sq_psn, attr.rq_psn) = (attr.sq_psn.plus(skip), attr.rq_psn.plus(skip));
        qp.advance_to(if qp.qp_type() == QpType::DCT { QpState::RTR } else { QpState::RTS }, &attr)
    }

    fn post(&mut self, index: usize) {
        self.last_id += 1;
        let link = &self.links[index];
        let aim = if self.transport == QpType::DCI { &self.links[self.pick(3)] } else { link };
        let (near, far) = (&self.hosts[0], &self.hosts[aim.host]);
        let (start, len) = (self.pick(LEN / 4), [0, 1, 900, 1024, 5000, 90_000][self.pick(6)]);
        let (region, odd) = (&near.data[self.pick(2)], self.pick(150));
        let mut local = region.slice(start..start + len);
        let mut remote = match far.windows.first().filter(|_| self.one_in(12)) {
            Some(&(_, at)) => at,
            None => far.data[self.pick(2)].remote(),
        }
        .offset(start as u64);
        match odd {
            0 => local = bad_lkey(local),
            1 => remote = bad_rkey(remote),
            2 => (local.addr, remote.addr) = (u64::MAX, u64::MAX),
            3 => local.len = u32::MAX,
            _ => {}
        }
        let window = near.windows.get(self.pick(2));
        let mut bound = None;
        let mut request = match (self.pick(24), window) {
            (0..4, _) => Wr::send(local),
            (4..6, _) => Wr::write(local, remote).with_imm(1),
            (6..11, _) => Wr::read(local, remote),
            (11..14, _) => {
                Wr::fetch_add(near.inbox[self.pick(2)].slice(..8), far.counter.remote(), 1)
            }
            (14, Some((window, _))) => {
                let bind = window.bind(region, .., Access::FULL);
                bound = Some((window.handle(), bind.remote()));
                Wr::bind(bind)
            }
            (15, Some((_, at))) if self.one_in(2) => Wr::invalidate(at.rkey),
            (15, Some((_, at))) => Wr::send_and_invalidate(local, at.rkey),
            (16, _) => {
                Wr::flush(remote, local.len, Placement::GLOBAL, FlushLevel(self.pick(3) as u8))
            }
            _ => Wr::write(local, remote),
        };
        if self.transport == QpType::UD && odd > 10 {
            request = Wr::send(region.slice(..len.min(1000)));
        }
        let mut to = aim.ah.to(aim.remote.qpn, aim.remote.qkey ^ u32::from(odd == 4));
        (to.dc_key, to.stream) = (DC_KEY + u64::from(odd == 4), self.pick(STREAMS.into()) as u16);
        let srqn = far.shared.as_ref().and_then(|(srq, _)| srq.number().ok()).filter(|_| odd != 5);
        request = request.id(self.last_id).to(to).to_srq(srqn.unwrap_or(Srqn(u32::MAX)));
        let is_signaled = is_efa(link.qp.context()) || !self.one_in(4);
        request.flags.set(SendFlags::SIGNALED, is_signaled);
        request.flags.set(SendFlags::FENCE, self.one_in(10));
        let adds_to = (request.opcode == Opcode::ATOMIC_FETCH_AND_ADD).then_some(aim.host);
        let posted = match request.opcode == Opcode::BIND_MW && self.one_in(2) {
            true => link.qp.bind_window(request).map(drop),
            false => link.qp.post(request),
        };
        if posted.is_ok() {
            self.links[index].open.insert(self.last_id, (is_signaled, adds_to));
            adds_to.into_iter().for_each(|host| self.hosts[host].additions.0 += 1);
            for (window, at) in &mut self.hosts[0].windows {
                *at = bound.filter(|bound| bound.0 == window.handle()).map_or(*at, |bound| bound.1);
            }
        }
    }

    fn post_receive(&mut self, index: usize) {
        self.last_id += 1;
        let (link, len) = (&self.links[index], if self.one_in(40) { 8 } else { LEN });
        let far = &self.hosts[link.host];
        let receive = Recv::new(far.inbox[self.pick(2)].slice(..len)).id(self.last_id);
        let is_posted = match (&far.shared, &link.target) {
            (Some((srq, _)), _) => srq.post_recv(receive).is_ok(),
            (_, target) => target.as_ref().is_some_and(|qp| qp.post_recv(receive).is_ok()),
        };
        self.receives.extend(is_posted.then_some(self.last_id));
    }

    fn poll(&mut self) {
        let mut received = Vec::new();
        for link in &mut self.links {
            let mut sent = Vec::new();
            link.overran |= (0..2).any(|_| link.cq.poll(&mut sent, 256).is_err());
            for done in sent {
                let (is_signaled, adds_to) = link.open.remove(&done.wr_id()).expect("ended twice");
                let is_success = done.status() == Status::SUCCESS;
                assert!(is_signaled || !is_success, "{done}");
                assert_ne!(done.status(), Status::BAD_RESP_ERR, "{done}");
                if let Some(host) = adds_to.filter(|_| is_success) {
                    self.hosts[host].additions.1 += 1;
                }
                self.log.push((done.wr_id(), done.status()));
            }
            _ = link.target_cq.poll(&mut received, 256);
        }
        for (_, cq) in self.hosts.iter().filter_map(|host| host.shared.as_ref()) {
            _ = cq.poll(&mut received, 256);
        }
        for done in received {
            assert!(self.receives.remove(&done.wr_id()), "ended twice: {done}");
            self.log.push((done.wr_id(), done.status()));
        }
    }

    fn sleep(&self, micros: usize) -> Result<()> {
        self.net.block_on(self.net.sleep(Duration::from_micros(micros as u64)))
    }

    fn step(&mut self) -> Result<()> {
        let (index, host, which) = (self.pick(3), self.pick(3), self.pick(2));
        let (link, pd) = (&self.links[index], self.hosts[host].pd.clone());
        let either = link.target.as_ref().filter(|_| self.one_in(3)).unwrap_or(&link.qp);
        match self.pick(200) {
            0..80 => self.post(index),
            80..110 => self.post_receive(index),
            110..135 => self.poll(),
            135..150 => self.sleep([1, 5, 300, 5000][self.pick(4)])?,
            150..160 => _ = link.qp.reset_stream(self.pick(STREAMS.into()) as u16),
            160..164 => _ = self.hosts[host].data[1].discard(self.pick(LEN)..),
            164..166 => _ = self.hosts[host].inbox[1].discard(..),
            166..168 => {
                let range = [self.hosts[host].data[1].slice(self.pick(LEN)..)];
                _ = pd.advise(Advice(self.pick(4) as u32), AdviseFlags::empty(), &range);
            }
            168 => _ = either.modify(&to(QpState::ERR)),
            169..171 => _ = either.modify(&to(QpState::SQD)),
            171..176 => _ = either.modify(&to(QpState::RTS)),
            176 => {
                let was_reset = link.qp.modify(&to(QpState::RESET)).is_ok();
                if let Some(target) = &link.target {
                    _ = target.modify(&to(QpState::RESET)).and(self.connect(target, &link.qp));
                    _ = self.connect(&link.qp, target);
                }
                self.links[index].open.retain(|_, _| !was_reset);
            }
            177 => self.links[index].target = None,
            178..180 => self.hosts[host].data[which] = self.new_region(&pd, which == 1)?,
            180 => self.hosts[host].inbox[which] = self.new_region(&pd, which == 1)?,
            181 if self.hosts[host].xrcd.is_some() => {
                let shared = self.new_shared(&pd, self.hosts[host].xrcd.as_ref())?;
                self.hosts[host].shared = Some(shared);
            }
            182..185 => {
                let (pd, kind) = (&self.hosts[0].pd, [WindowType::TYPE_1, WindowType::TYPE_2]);
                let fresh = pd.alloc_window(kind[which]).map(|new| (new, RemoteAddr::default()));
                self.hosts[0].windows.splice(..0, fresh);
                self.hosts[0].windows.truncate(2);
            }
            185 => {
                let device = self.net.device(host).unwrap();
                device.set_link(1, false)?;
                self.sleep(self.pick(12_000))?;
                device.set_link(1, true)?;
            }
            186 => self.links[index] = self.new_link()?,
            _ if link.qp.state()? == QpState::ERR => {
                self.settle(index)?;
                self.links[index] = self.new_link()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Lets a link's requests end, and checks that they have and that their slots are free.
    fn settle(&mut self, index: usize) -> Result<()> {
        for _ in 0..2 {
            _ = self.links[index].qp.modify(&to(QpState::RTS));
            // On rxe, what SQD has held waits for the next post, even one that is refused.
            _ = self.links[index].qp.post(Wr::send(Payload::Inline(&[0; 4096])));
            self.sleep(if self.links[index].qp.state()? == QpState::ERR {
                500
            } else {
                2_000_000
            })?;
            self.poll();
        }
        let link = &self.links[index];
        let open: Vec<_> = link.open.iter().filter(|(_, (is_signaled, _))| *is_signaled).collect();
        if link.overran || link.qp.state()? == QpState::RESET {
            return Ok(());
        }
        assert!(open.is_empty(), "never ended, in {}: {open:?}", link.qp.state()?);
        let probe = empty_send(0).to(link.ah.to(link.remote.qpn, link.remote.qkey));
        let free = std::iter::repeat_with(|| link.qp.post(probe.clone())).take_while(Result::is_ok);
        // An unsignalled request may keep its slot.
        let all = link.qp.caps().max_send_wr as usize;
        let free = free.take(all + 1).count();
        // Where posting takes time, probes can fail the QP, after which EFA takes no more. They can
        // also overrun a small CQ, which frees their slots.
        let is_refusing = is_efa(link.qp.context()) && link.qp.state()? != QpState::RTS;
        let overran = || (0..2).any(|_| link.cq.poll(&mut Vec::new(), 256).is_err());
        assert!(
            (free <= all || overran()) && (free + link.open.len() >= all || is_refusing),
            "{free} of {all} slots are free"
        );
        link.qp.modify(&to(QpState::RESET))?;
        self.links[index].open.clear();
        Ok(())
    }
}

pub fn run(fabric: &Fabric, plan: Plan<'_>) -> Result<Vec<(u64, Status)>> {
    let Plan { transport, profile, faults, pick, goes_on } = plan;
    let net = Net::simulated(fabric, profile)?;
    let (hosts, links, last_id, receives, log) = Default::default();
    let mut run = Run { net, pick, transport, hosts, links, last_id, receives, log };
    run.hosts = (0..3).map(|index| run.new_host(index)).collect::<Result<_>>()?;
    run.links = (0..3).map(|_| run.new_link()).collect::<Result<_>>()?;
    // SRD serves reads and writes only for a peer that it has an address handle for.
    let home = run.links[0].qp.endpoint()?;
    let targets = run.links.iter().filter_map(|link| link.target.as_ref());
    let _ways_back: Vec<_> = targets.map(|target| target.ah_to(&home)).collect();
    faults.into_iter().try_for_each(|fault| fabric.inject(fault))?;
    (0..).take_while(goes_on).try_for_each(|_| run.step())?;
    (0..3).try_for_each(|index| run.settle(index))?;
    for host in &run.hosts {
        let ((posted, succeeded), sum) = (host.additions, host.counter.read_u64(0)?);
        assert!((succeeded..=posted).contains(&sum), "{sum} of {:?}", host.additions);
        for region in &host.data {
            let bytes = region.to_vec(..)?;
            let pages = bytes.chunks(4096).zip(PATTERN.chunks(4096)).filter(|(a, b)| a != b);
            let mut bytes = pages.flat_map(|(page, right)| page.iter().zip(right));
            assert!(bytes.all(|(byte, right)| byte == right || *byte == 0), "a byte is misplaced");
        }
    }
    Ok(run.log)
}
