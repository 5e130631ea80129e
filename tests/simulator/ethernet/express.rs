//! Plain frames take an express way, unless their run is recorded. Nothing else may tell the two
//! runs apart.

use std::time::Duration;

use verbsim::ethernet::{Counters, Flow, WorkQueue};
use verbsim::sim::{Device, PortConfig};
use verbsim::{Arm, Channel, Context, Cq, Mtu, Qp, Region, Sge};

use super::*;

const SEEDS: u64 = 60;
const STEPS: usize = 12;
const QUEUES: usize = 2;

/// Two hosts, and choices that follow from the fabric's seed.
struct Run {
    fabric: Fabric,
    devices: [Device; 2],
    sender: Qp,
    queues: Vec<WorkQueue>,
    channels: [Channel; 2],
    cqs: [Cq; 2],
    /// The sender's and the receiver's. The entries outlive them, as stale keys do.
    regions: [Option<Region>; 2],
    entries: [Sge; 2],
    frame: Frame,
    flows: Vec<Flow>,
    counters: Counters,
    posted: u64,
}

impl Run {
    fn new(seed: u64, is_recorded: bool) -> Result<Self> {
        let fabric = privileged().seed(seed).trace_hash(is_recorded).build()?;
        let seldom = || fabric.choose(8) == 0;
        let device = |name| {
            let port = PortConfig::new().mtu(if seldom() { Mtu::MTU_512 } else { Mtu::MTU_1024 });
            fabric.add_host(name).add_device(DeviceConfig::new(Profile::roce()).port(port))
        };
        let devices = [device("sender")?, device("receiver")?];
        let own = Context::open(&devices[0])?;
        let is_loopback = seldom() && seldom();
        let hosts = [own.clone(), if is_loopback { own } else { Context::open(&devices[1])? }];
        let pds = [hosts[0].alloc_pd()?, hosts[1].alloc_pd()?];
        let channels = [hosts[0].create_channel()?, hosts[1].create_channel()?];
        let cq = |side: usize| {
            let fields = [CqFields::empty(), CqFields::TIMESTAMP | CqFields::FLOW_TAG];
            let config = CqConfig::new(if seldom() { 3 } else { 256 }).channel(&channels[side]);
            hosts[side].create_cq(config.fields(fields[fabric.choose(2)]))
        };
        let region = |side: usize| {
            let paging = if seldom() && seldom() { Access::ON_DEMAND } else { Access::empty() };
            pds[side].region(SLOTS * SLOT, Access::LOCAL_WRITE | paging)
        };
        let (cqs, regions) = ([cq(0)?, cq(1)?], [region(0)?, region(1)?]);
        let sender = pds[0].create_qp(&raw().cq(&cqs[0]).depth(100, 1).inline(64))?;
        sender.prepare()?;

        let queue = |_| {
            let flags = [WqFlags::CVLAN_STRIPPING, WqFlags::SCATTER_FCS].into_iter();
            let config = WqConfig::new(&cqs[1]).depth(128).sges(2);
            let pd = if seldom() && seldom() { hosts[1].alloc_pd()? } else { pds[1].clone() };
            let wq = pd.create_wq(&config.flags(flags.filter(|_| seldom()).collect()))?;
            wq.modify(wq_to(WqState::RDY)).map(|()| wq)
        };
        let queues: Vec<_> = (0..QUEUES).map(queue).collect::<Result<_>>()?;
        let table = hosts[1].create_indirection_table(&queues)?;
        let hash_qp =
            pds[1].create_qp(&raw().rss(&table, &MICROSOFT_KEY, HashFields::SRC_PORT_UDP))?;
        let mut flows = vec![hash_qp.create_flow(&FlowRule::new(1).matching(udp_to(5678)).tag(7))?];
        if seldom() {
            flows.push(sender.create_flow(&FlowRule::new(1).kind(FlowKind::SNIFFER))?);
        }
        let (plain_qp, counters) =
            (pds[1].create_qp(&raw().cq(&cqs[1]))?, hosts[1].create_counters()?);
        counters.attach(0, CounterKind::PACKETS)?;
        let rule = |port| FlowRule::new(1).matching(udp_to(port));
        flows.extend([
            hash_qp.create_counted_flow(&rule(1), &counters)?,
            hash_qp.create_flow(&rule(2).dropping())?,
            hash_qp.create_flow(&rule(3).dont_trap())?,
            plain_qp.create_flow(&rule(3).priority(1))?,
            hash_qp.create_flow(&rule(4))?,
            plain_qp.create_flow(&rule(4))?,
            plain_qp.create_flow(&rule(5))?,
        ]);
        let frame = Frame::new(hosts[1].mac_address(1)?, [6, 0, 0, 0, 0, 1]);
        let (entries, regions) = (regions.each_ref().map(|it| it.slice(..)), regions.map(Some));
        Ok(Self {
            fabric,
            devices,
            sender,
            queues,
            channels,
            cqs,
            regions,
            entries,
            frame,
            flows,
            counters,
            posted: 0,
        })
    }

    fn one_in(&self, count: usize) -> bool {
        self.fabric.choose(count) == 0
    }

    /// `len` bytes of the next slot, now and then in two entries.
    fn next_slot(&mut self, side: usize, len: usize) -> (usize, SgList) {
        self.posted += 1;
        let offset = self.posted as usize % SLOTS * SLOT;
        let whole = Sge {
            addr: self.entries[side].addr + offset as u64,
            len: len as u32,
            ..self.entries[side]
        };
        let cut = whole.len / 2;
        let halves = [
            Sge { len: cut, ..whole },
            Sge { addr: whole.addr + u64::from(cut), len: whole.len - cut, ..whole },
        ];
        (offset, if self.one_in(12) { halves.into() } else { whole.into() })
    }

    fn some_frame(&self) -> Vec<u8> {
        let mut frame =
            self.frame.to_port(if self.one_in(5) { self.fabric.choose(6) as u16 } else { 5678 });
        frame.from.set_port(self.fabric.choose(1000) as u16);
        frame.vlan = self.one_in(6).then_some(5);
        frame.dst = if self.one_in(12) { GROUP } else { frame.dst };
        let longest = if self.one_in(30) { 1500 } else { 40 };
        frame.payload = vec![self.posted as u8; self.fabric.choose(longest)];
        let mut bytes = frame.bytes();
        bytes.truncate(if self.one_in(300) { 13 } else { SLOT });
        bytes
    }

    fn send(&mut self) -> Result<()> {
        let frames: Vec<_> = (0..self.fabric.choose(80)).map(|_| self.some_frame()).collect();
        let mut list = Vec::new();
        for bytes in &frames {
            let (offset, sges) = self.next_slot(0, bytes.len());
            self.regions[0].iter().try_for_each(|region| region.write(offset, bytes))?;
            let is_inline = bytes.len() <= 64 && self.one_in(4);
            let request = Wr::send(if is_inline { Payload::Inline(bytes) } else { sges.into() });
            let request = if self.one_in(20) { request.with_checksums() } else { request };
            list.push(if self.one_in(4) { request } else { request.signaled() }.id(self.posted));
        }
        Ok(self.sender.post_list(&list)?)
    }

    fn receive(&mut self) -> Result<()> {
        (0..self.fabric.choose(60)).try_for_each(|index| {
            let (_, sges) = self.next_slot(1, if self.one_in(20) { 61 } else { SLOT });
            self.queues[index % QUEUES].post_recv(Recv::new(sges).id(self.posted))
        })
    }

    fn step(&mut self) -> Result<()> {
        let side = self.fabric.choose(2);
        match self.fabric.choose(40) {
            0 => self.regions[side] = None,
            1 => self.regions[side].as_mut().map_or(Ok(()), Region::remap)?,
            2 => self.devices[side].set_link(1, self.one_in(2))?,
            3 => self.queues[side].modify(wq_to(WqState::ERR))?,
            4 => self.sender.set_rate_limit(RateLimit::new(1_000_000 * side as u32))?,
            5 => drop(self.flows.drain(..1.min(self.flows.len()))),
            6..10 => self.cqs[side].arm([Arm::Any, Arm::Solicited][self.fabric.choose(2)])?,
            _ => {
                _ = self.receive();
                self.send()?;
            }
        }
        let nanoseconds = self.fabric.choose(8000) as u64;
        let context = self.sender.context();
        context.block_on(context.sleep(Duration::from_nanos(nanoseconds)))?
    }

    /// All that a program could see.
    fn look(&self, outcome: &Result<()>) -> String {
        let mut completions = Vec::new();
        let polled = self.cqs.each_ref().map(|cq| cq.poll(&mut completions, usize::MAX));
        let events = self.channels.each_ref().map(Channel::try_next);
        let mut counted = [0];
        let counted = self.counters.read(&mut counted).map(|()| counted);
        let counters = (self.devices.each_ref().map(Device::counters), counted);
        let (now, drops) = (self.fabric.now(), self.fabric.drops());
        format!("{now:?} {outcome:?} {polled:?} {completions:?} {events:?} {counters:?} {drops:?}")
    }
}

#[test]
fn the_express_way_leaves_what_the_ordinary_one_leaves() -> Result<()> {
    let mut landed = 0;
    for seed in 0..SEEDS {
        let mut runs = [Run::new(seed, false)?, Run::new(seed, true)?];
        for step in 0..STEPS {
            let [express, ordinary] = runs.each_mut().map(|run| {
                let outcome = run.step();
                run.look(&outcome)
            });
            assert_eq!(express, ordinary, "seed {seed}, step {step}");
            landed += express.matches("opcode: RECV").count();
        }
        let [express, ordinary] = runs.each_ref().map(|run| {
            let inbox = run.regions[1].as_ref().and_then(|region| region.to_vec(..).ok());
            (inbox, format!("{:?}", run.fabric.findings()))
        });
        assert!(express == ordinary, "seed {seed}: the bytes or the findings differ");
    }
    assert!(landed > 40 * SEEDS as usize, "only {landed} frames landed");
    Ok(())
}
