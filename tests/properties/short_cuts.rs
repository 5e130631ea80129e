//! Long messages travel in trains, and small ones by the express way, unless their run is recorded.
//! Nothing else may tell the two runs apart, whatever befalls the messages half way.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use verbsim::sim::Fabric;
use verbsim::strategies::{self, Shape};
use verbsim::{
    Access, Arm, Mtu, Net, Opcode, Payload, QpAttr, QpState, QpType, Recv, Region, Result, SgList,
    Sge,
};

use super::link::{self, End, Link};

/// More than the 64 packets that leave at once.
const MAX_LEN: u32 = 80_000;
const SIZE: usize = 2 * MAX_LEN as usize;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// With its first entry this long, to the far offset.
    Post(Shape, u32, u32),
    /// So many small ones, and then so many receives of this length; inline if the last is set.
    Flurry([Shape; 3], usize, (usize, u32), bool),
    PostReceive(u32, u32),
    /// The nanoseconds are few enough to stop in the middle of a message.
    Wait(u64),
    /// So many queries. Unlike a wait, they let a train of ACKs arrive whole.
    Spin(usize),
    SetLink(usize, bool),
    /// A key of this side goes: that of the first entries and of the peer, or that of the others.
    Deregister(usize, usize),
    Remap(usize, usize),
    FailTarget,
    /// Until this side has a completion.
    Await(usize),
    Arm(usize, Arm),
    ShrinkCq(usize, u32),
    /// The sender's program writes to its buffer.
    Scribble(u8),
}

#[derive(Clone, Debug)]
struct Case {
    transport: QpType,
    seed: u64,
    profile: usize,
    tuning: QpAttr,
    /// In place of the tuning's, on the target.
    other_mtu: Option<Mtu>,
    /// Which of the four regions are on demand.
    paged: [bool; 4],
    loss: f64,
    /// Whether requests go to the memory that they come from.
    is_loopback: bool,
    steps: Vec<Step>,
}

fn step(transport: QpType) -> impl Strategy<Value = Step> {
    let (side, len) = (|| 0..2_usize, || 0..=MAX_LEN);
    let offset = prop_oneof![0..2048_u32, len()].prop_map(|offset| offset & !7);
    let room = prop_oneof![3 => Just(MAX_LEN), 1 => len()];
    let small = || strategies::request(transport, 300);
    let receives = (0..14_usize, prop_oneof![2 => Just(300), 1 => 1..300_u32]);
    prop_oneof![
        20 => ([small(), small(), small()], 1..12_usize, receives, prop::bool::weighted(0.2))
            .prop_map(|(shapes, count, receives, inline)| Step::Flurry(shapes, count, receives, inline)),
        12 => (strategies::request(transport, MAX_LEN), len(), offset)
            .prop_map(|(shape, cut, offset)| Step::Post(shape, cut, offset)),
        6 => (room, len()).prop_map(|(room, cut)| Step::PostReceive(room, cut)),
        10 => prop_oneof![1000..8000_u64, 1000..100_000_u64].prop_map(Step::Wait),
        2 => (side(), any::<bool>()).prop_map(|(side, up)| Step::SetLink(side, up)),
        2 => (side(), side()).prop_map(|(side, which)| Step::Deregister(side, which)),
        1 => (side(), side()).prop_map(|(side, which)| Step::Remap(side, which)),
        16 => (4..14_usize).prop_map(Step::Spin),
        1 => Just(Step::FailTarget),
        6 => side().prop_map(Step::Await),
        3 => (side(), select(&[Arm::Any, Arm::Solicited][..])).prop_map(|(side, arm)| Step::Arm(side, arm)),
        4 => (side(), 1..8_u32).prop_map(|(side, entries)| Step::ShrinkCq(side, entries)),
        2 => any::<u8>().prop_map(Step::Scribble),
    ]
}

fn case() -> impl Strategy<Value = Case> {
    let other_mtu = prop::option::weighted(0.05, select(&[Mtu::MTU_256, Mtu::MTU_1024][..]));
    let memory = ([prop::bool::weighted(0.1); 4], prop::bool::weighted(0.2));
    let seed_and_loss = (any::<u64>(), prop_oneof![5 => Just(0.0), 1 => Just(0.05)]);
    let setting = (seed_and_loss, 0..60_usize, strategies::connection(), other_mtu, memory);
    let transport = prop_oneof![Just(QpType::RC), select(&link::TRANSPORTS[1..5])];
    let traffic = transport.prop_flat_map(|it| (Just(it), vec(step(it), 1..20)));
    (setting, traffic).prop_map(
        |(((seed, loss), profile, tuning, other_mtu, (paged, is_loopback)), (transport, steps))| {
            Case { transport, seed, profile, tuning, other_mtu, paged, loss, is_loopback, steps }
        },
    )
}

struct Run {
    fabric: Fabric,
    net: Net,
    link: Link,
    ends: [End; 2],
    /// Two on each side. The entries outlive them, as stale keys do.
    regions: Vec<Option<Region>>,
    entries: Vec<Sge>,
    seen: Vec<String>,
}

impl Run {
    fn new(case: &Case, is_recorded: bool) -> Result<Self> {
        let transport = case.transport;
        let fabric =
            Fabric::builder().seed(case.seed).loss(case.loss).trace_hash(is_recorded).build()?;
        let profiles = link::profiles(transport);
        let net = Net::simulated(&fabric, profiles[case.profile % profiles.len()]())?;
        let sender = End::new(&net.host(0)?, transport)?;
        let target = match case.is_loopback {
            true => sender.clone(),
            false => End::new(&net.host(1)?, transport)?,
        };
        let ends = [sender, target];
        let is_target = std::cell::Cell::new(false);
        let link = Link::new(&ends[0], &ends[1], |attr| {
            attr.merge(&case.tuning);
            attr.path_mtu = case.other_mtu.filter(|_| is_target.get()).unwrap_or(attr.path_mtu);
            is_target.set(true);
        })?;
        let can_page = matches!(transport, QpType::RC | QpType::XRC_SEND | QpType::DCI);
        let (mut regions, mut entries) = (Vec::new(), Vec::new());
        for (index, is_paged) in case.paged.into_iter().enumerate() {
            let paging = if is_paged && can_page { Access::ON_DEMAND } else { Access::empty() };
            let bytes = Vec::from_iter(1..=251 - 2 * index as u8).repeat(SIZE / 200);
            let access = link::rights(transport) | paging;
            let region = ends[index / 2].pd.region_from(&bytes[..SIZE], access)?;
            entries.push(region.slice(..));
            regions.push(Some(region));
        }
        Ok(Self { fabric, net, link, ends, regions, entries, seen: Vec::new() })
    }

    fn list(&self, side: usize, len: u32, cut: u32) -> SgList {
        let lens = [cut.min(len), len.saturating_sub(cut)];
        let parts = self.entries[2 * side..].iter().zip(lens).filter(|&(_, len)| len > 0);
        parts.map(|(&entry, len)| Sge { len, ..entry }).collect()
    }

    fn post(
        &self,
        case: &Case,
        (shape, cut, offset): (Shape, u32, u32),
        inline: bool,
    ) -> Result<()> {
        let far = self.regions[if case.is_loopback { 0 } else { 2 }].as_ref();
        let remote = far.map(|it| it.remote()).unwrap_or_default().offset(offset.into());
        let mut request = shape.to_wr(self.entries[0], remote);
        let bytes = offset.to_le_bytes().repeat(16);
        if !shape.opcode.is_atomic() && case.transport != QpType::SRD {
            request.payload = match inline && shape.opcode != Opcode::RDMA_READ {
                true => Payload::Inline(&bytes[..shape.len.min(64) as usize]),
                false => self.list(0, shape.len, cut).into(),
            };
        }
        request.imm = offset;
        self.link.post(request.id(u64::from(offset) + self.seen.len() as u64), (cut % 2) as u16)
    }

    fn take(&mut self, case: &Case, step: Step) -> Result<()> {
        match step {
            Step::Post(shape, cut, offset) => self.post(case, (shape, cut, offset), false),
            Step::Flurry(shapes, count, (receives, len), inline) => {
                let posts = (0..count as u32).zip(shapes.into_iter().flat_map(|it| [it; 4]));
                for (index, shape) in posts {
                    self.post(case, (shape, MAX_LEN, 128 * index), inline)?;
                }
                (0..receives as u64).try_for_each(|index| {
                    let into =
                        Sge { addr: self.entries[2].addr + 256 * index, len, ..self.entries[2] };
                    self.link.post_recv(Recv::new(into).id(index))
                })
            }
            Step::PostReceive(room, cut) => self.link.post_recv(Recv::new(self.list(1, room, cut))),
            Step::Wait(nanos) => self.net.block_on(self.net.sleep(Duration::from_nanos(nanos))),
            Step::SetLink(side, up) => {
                self.net.device(side).map_or(Ok(()), |it| it.set_link(1, up))
            }
            Step::Deregister(side, which) => {
                self.regions[2 * side + which] = None;
                Ok(())
            }
            Step::Remap(side, which) => {
                self.regions[2 * side + which].as_mut().map_or(Ok(()), Region::remap)
            }
            Step::Await(side) => {
                let completion = self.ends[side].cq.wait_timeout(Duration::from_millis(2));
                self.seen.push(format!("{completion:?}"));
                Ok(())
            }
            Step::Arm(side, arm) => self.ends[side].cq.arm(arm),
            Step::ShrinkCq(side, entries) => self.ends[side].cq.resize(entries),
            Step::Scribble(byte) => {
                self.regions[0].iter().try_for_each(|it| it.write(0, &[byte; 9]))
            }
            Step::Spin(count) => (0..count).try_for_each(|_| self.link.sender.query().map(drop)),
            Step::FailTarget => self.link.target.modify(&QpAttr::new().with_state(QpState::ERR)),
        }
    }

    /// Notes all that a program could see, and lets no time pass unless a CQ is empty.
    fn look(&mut self, outcome: Result<()>) {
        let mut completions = Vec::new();
        let polled = self.ends.each_ref().map(|end| end.cq.poll(&mut completions, usize::MAX));
        let counters = [0, 1].map(|side| self.net.device(side).map(|it| it.counters()));
        let events = self.ends.each_ref().map(|end| end.channel.try_next());
        let (now, drops) = (self.fabric.now(), self.fabric.drops());
        self.seen.push(format!(
            "{now:?} {outcome:?} {polled:?} {completions:?} {events:?} {counters:?} {drops:?}"
        ));
    }

    fn look_at_memory(&mut self) {
        let mut hasher = DefaultHasher::new();
        self.regions.iter().flatten().for_each(|it| it.to_vec(..).ok().hash(&mut hasher));
        self.seen.push(format!("memory {:x}", hasher.finish()));
    }
}

fn run(case: &Case, is_recorded: bool) -> Result<Vec<String>> {
    let mut run = Run::new(case, is_recorded)?;
    for (index, &step) in case.steps.iter().chain(&[Step::Wait(30_000_000_000)]).enumerate() {
        let outcome = run.take(case, step);
        run.look(outcome);
        if index == case.steps.len() / 2 || index == case.steps.len() {
            run.look_at_memory();
        }
    }
    run.seen.push(format!("{:?}", run.fabric.findings()));
    Ok(run.seen)
}

/// The rarest differences take a few hundred cases to show.
fn config() -> ProptestConfig {
    let config = super::config();
    ProptestConfig { cases: config.cases.max(240), ..config }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn short_cuts_leave_what_the_ordinary_path_leaves(case in case()) {
        let (short, ordinary) = (run(&case, false)?, run(&case, true)?);
        for (short, ordinary) in short.iter().zip(&ordinary) {
            prop_assert_eq!(short, ordinary);
        }
    }
}
