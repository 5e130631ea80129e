//! Random transitions, posts, frames and polls on two work queues behind one hash QP, against an
//! oracle that shares nothing with the model.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use verbsim::ethernet::{Flow, WorkQueue, WqConfig};
use verbsim::sim::{Fabric, Profile};
use verbsim::{
    Access, Cq, Errno, FlowRule, HashFields, Lkey, Net, Payload, Peer, QpAttr, QpConfig, QpState,
    QpType, Recv, Region, Result, Sge, Status, WqChange, WqFlags, WqState, Wr,
};

const DEPTH: usize = 3;
/// Every frame has this many bytes, 4 of them a VLAN tag.
const FRAME: u32 = 64;

#[derive(Clone, Copy, Debug)]
enum Action {
    Modify { to: Option<WqState>, claimed: Option<WqState>, strips: Option<bool> },
    Post { room: u32, has_key: bool },
    Frame,
    Poll(usize),
}

/// The id, status and length of each completion that a step polled.
type Outcome = Result<Vec<(u64, Status, u32)>, Errno>;

fn steps() -> impl Strategy<Value = Vec<(usize, Action)>> {
    use proptest::option::weighted;
    let state =
        || prop_oneof![2 => Just(0), 6 => Just(1), 1 => Just(2), 1 => Just(3)].prop_map(WqState);
    let modify = (weighted(0.8, state()), weighted(0.15, state()), weighted(0.3, any::<bool>()));
    let post = (
        prop::sample::select(&[FRAME - 5, FRAME - 4, FRAME, FRAME][..]),
        prop::bool::weighted(0.9),
    );
    let action = prop_oneof![
        3 => modify.prop_map(|(to, claimed, strips)| Action::Modify { to, claimed, strips }),
        4 => post.prop_map(|(room, has_key)| Action::Post { room, has_key }),
        3 => Just(Action::Frame),
        2 => (1..=DEPTH).prop_map(Action::Poll),
    ];
    prop::collection::vec((0..2_usize, action), 0..120)
}

/// One work queue and its CQ.
#[derive(Default)]
struct Oracle {
    state: WqState,
    strips: bool,
    posted: VecDeque<(u64, u32, bool)>,
    completed: VecDeque<(u64, Status, u32)>,
}

impl Oracle {
    fn apply(&mut self, id: u64, action: Action) -> Outcome {
        match action {
            Action::Modify { to: None, claimed: None, strips: None } => return Err(Errno::EINVAL),
            Action::Modify { to, claimed, strips } => {
                let to = to.unwrap_or(self.state);
                let is_legal = matches!((self.state.0, to.0), (0, 1) | (1, 0..=2) | (2, 0));
                if !is_legal || claimed.is_some_and(|claimed| claimed != self.state) {
                    return Err(Errno::EINVAL);
                }
                if self.state == WqState::RESET {
                    (self.posted, self.completed) = Default::default();
                }
                (self.state, self.strips) = (to, strips.unwrap_or(self.strips));
            }
            Action::Post { .. } if self.posted.len() + self.completed.len() == DEPTH => {
                return Err(Errno::ENOMEM);
            }
            Action::Post { room, has_key } => self.posted.push_back((id, room, has_key)),
            Action::Frame if self.state == WqState::RDY => self.take_frame(),
            Action::Frame => {}
            Action::Poll(most) => {
                return Ok(self.completed.drain(..most.min(self.completed.len())).collect());
            }
        }
        if self.state == WqState::ERR {
            self.completed
                .extend(self.posted.drain(..).map(|(id, ..)| (id, Status::WR_FLUSH_ERR, 0)));
        }
        Ok(Vec::new())
    }

    fn take_frame(&mut self) {
        let Some((id, room, has_key)) = self.posted.pop_front() else { return };
        let len = if self.strips { FRAME - 4 } else { FRAME };
        self.completed.push_back(if room < len {
            (id, Status::LOC_LEN_ERR, 0)
        } else if has_key {
            (id, Status::SUCCESS, len)
        } else {
            self.state = WqState::ERR;
            (id, Status::LOC_PROT_ERR, 0)
        });
    }
}

struct Rig {
    net: Net,
    sender: Peer,
    wqs: Vec<WorkQueue>,
    cqs: [Cq; 2],
    inbox: Region,
    _flow: Flow,
}

impl Rig {
    fn new(seed: u64) -> Result<Self> {
        let fabric = Fabric::builder().seed(seed).privileged(true).build()?;
        let (net, raw) =
            (Net::simulated(&fabric, Profile::roce())?, QpConfig::new(QpType::RAW_PACKET));
        let (sender, context) =
            (net.peer(0, &raw.clone().inline(FRAME).depth(128, 0))?, net.host(1)?);
        sender.qp.advance_to(QpState::RTS, &QpAttr::new().with_port(1))?;
        let (pd, depth) = (context.alloc_pd()?, DEPTH as u32);
        let cqs = [context.create_cq(depth)?, context.create_cq(depth)?];
        let wqs = cqs.iter().map(|cq| pd.create_wq(&WqConfig::new(cq).depth(depth)));
        let wqs = wqs.collect::<Result<Vec<_>>>()?;
        // With only key bit 62 set, the hash's lowest bit is the source address's.
        let key: [u8; 40] = std::array::from_fn(|at| if at == 7 { 2 } else { 0 });
        let table = context.create_indirection_table(&wqs)?;
        let hash_qp = pd.create_qp(&raw.rss(&table, &key, HashFields::SRC_IPV4))?;
        let inbox = pd.region(FRAME as usize, Access::LOCAL_WRITE)?;
        Ok(Self { net, sender, wqs, cqs, inbox, _flow: hash_qp.create_flow(&FlowRule::new(1))? })
    }

    fn apply(&self, id: u64, side: usize, action: Action) -> Result<Vec<(u64, Status, u32)>> {
        let (wq, mut polled) = (&self.wqs[side], Vec::new());
        match action {
            Action::Modify { to, claimed, strips } => {
                let mut change = WqChange::new();
                (change.state, change.cur_state) = (to, claimed);
                wq.modify(
                    strips.map_or(change, |on| change.with_flags(WqFlags::CVLAN_STRIPPING, on)),
                )?;
            }
            Action::Post { room, has_key } => {
                let sge = self.inbox.slice(..room as usize);
                wq.post_recv(
                    Recv::new(if has_key { sge } else { Sge { lkey: Lkey(0), ..sge } }).id(id),
                )?;
            }
            Action::Frame => {
                let mut frame = [0; FRAME as usize];
                frame[12..19].copy_from_slice(&[0x81, 0, 0, 1, 0x08, 0, 0x45]);
                frame[33] = side as u8;
                self.sender.qp.post(Wr::send(Payload::Inline(&frame)))?;
            }
            Action::Poll(most) => _ = self.cqs[side].poll(&mut polled, most)?,
        }
        self.net.block_on(self.net.sleep(Duration::from_millis(1)))?;
        let summary = |it: &verbsim::Completion| {
            assert_eq!(it.qpn(), wq.number());
            (it.wr_id(), it.status(), it.success().map_or(0, |success| success.byte_len))
        };
        Ok(polled.iter().map(summary).collect())
    }
}

/// Returns the statuses that came up.
fn run(seed: u64, steps: &[(usize, Action)]) -> Vec<Status> {
    let (rig, mut oracles, mut seen) =
        (Rig::new(seed).unwrap(), <[Oracle; 2]>::default(), Vec::new());
    let last_polls = [0, 1].map(|side| (side, Action::Poll(DEPTH)));
    for (id, &(side, action)) in (0..).zip(steps.iter().chain(&last_polls)) {
        let outcome = rig.apply(id, side, action).map_err(|error| error.errno());
        assert_eq!(outcome, oracles[side].apply(id, action), "step {id}: {action:?} on {side}");
        seen.extend(outcome.into_iter().flatten().map(|(_, status, _)| status));
    }
    seen
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn work_queues_agree_with_the_oracle(seed: u64, steps in steps()) {
        run(seed, &steps);
    }
}

#[test]
fn the_search_reaches_every_status_of_a_work_queue() {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let runs = (0..64).map(|seed| run(seed, &steps().new_tree(&mut runner).unwrap().current()));
    let expected =
        [Status::SUCCESS, Status::LOC_LEN_ERR, Status::LOC_PROT_ERR, Status::WR_FLUSH_ERR];
    assert_eq!(runs.flatten().collect::<BTreeSet<_>>(), expected.into());
}
