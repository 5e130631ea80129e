//! Raw Ethernet frames, steered by a rule to a hash QP, and spread over its work queues.

use etherparse::PacketBuilder;
use verbsim::ethernet::{Flow, WorkQueue, WqConfig};
use verbsim::sim::{Fabric, Profile};
use verbsim::{
    Access, EthMatch, FlowRule, HashFields, Match, PortMatch, Qp, QpConfig, QpType, Recv, Region,
    Result, WqChange, WqState, Wr,
};

use crate::{BATCH, Node, SMALL, Workload, assert_same, pattern, received, rss, slot, succeeded};

const QUEUES: usize = 4;
const SOURCE_MAC: [u8; 6] = [0x06, 0, 0, 0, 0, 1];
const DESTINATION_IP: [u8; 4] = [10, 9, 0, 1];
const DESTINATION_PORT: u16 = 5000;
/// Ethernet, IPv4 and UDP.
const HEADERS: usize = 14 + 20 + 8;

/// A batch of small UDP frames of as many flows, from both posts to both completions.
///
/// Each receive is posted to the queue that the hash's definition gives, and has the frame's own
/// slot. So the two regions are equal only if each frame went to the right queue.
pub struct Frames {
    sender: Node,
    receiver: Node,
    qp: Qp,
    outbox: Region,
    inbox: Region,
    sends: Vec<Wr<'static>>,
    queues: Vec<(WorkQueue, Vec<Recv>)>,
    round: u64,
    _flow: Flow,
}

impl Frames {
    /// Two RoCE hosts. The fabric must be privileged.
    pub fn new(fabric: &Fabric) -> Result<Self> {
        let node = |name| Node::new(fabric, name, Profile::roce(), 2 * BATCH);
        let (sender, receiver) = (node("sender")?, node("receiver")?);
        let region = |node: &Node| node.pd.region(BATCH * SMALL, Access::LOCAL_WRITE);
        let (outbox, inbox) = (region(&sender)?, region(&receiver)?);
        let qp = sender.pd.create_qp(&QpConfig::new(QpType::RAW_PACKET).cq(&sender.cq))?;
        qp.prepare()?;

        let ready = |_| {
            let wq = receiver.pd.create_wq(&WqConfig::new(&receiver.cq).depth(BATCH as u32))?;
            wq.modify(WqChange::new().with_state(WqState::RDY)).map(|()| wq)
        };
        let wqs: Vec<WorkQueue> = (0..QUEUES).map(ready).collect::<Result<_>>()?;
        let (mac, flow) = steer(&receiver, &wqs)?;

        let mut queues: Vec<_> = wqs.into_iter().map(|wq| (wq, Vec::new())).collect();
        let mut sends = Vec::new();
        for index in 0..BATCH {
            let (frame, hash) = frame(mac, index as u8);
            outbox.write(index * SMALL, &frame)?;
            sends.push(Wr::send(slot(&outbox, index, SMALL)).signaled());
            queues[hash as usize % QUEUES].1.push(Recv::new(slot(&inbox, index, SMALL)));
        }
        assert!(queues.iter().all(|(_, receives)| !receives.is_empty()));
        Ok(Self { sender, receiver, qp, outbox, inbox, sends, queues, round: 0, _flow: flow })
    }
}

/// Spreads the UDP frames to the node's address over `wqs`, and returns that address.
fn steer(node: &Node, wqs: &[WorkQueue]) -> Result<([u8; 6], Flow)> {
    let context = node.pd.context();
    let port = context.local_port()?.number;
    let (mac, table) = (context.mac_address(port)?, context.create_indirection_table(wqs)?);
    let fields = HashFields::SRC_IPV4
        | HashFields::DST_IPV4
        | HashFields::SRC_PORT_UDP
        | HashFields::DST_PORT_UDP;
    let config = QpConfig::new(QpType::RAW_PACKET).rss(&table, &rss::KEY, fields);
    let rule = FlowRule::new(port)
        .matching(Match::Eth(EthMatch::any().dst(mac).ether_type(0x0800)))
        .matching(Match::Udp(PortMatch::any().dst(DESTINATION_PORT)));
    Ok((mac, node.pd.create_qp(&config)?.create_flow(&rule)?))
}

/// The frame of a flow, and its hash.
fn frame(mac: [u8; 6], flow: u8) -> (Vec<u8>, u32) {
    let (ip, port) = ([10, 8, 0, flow], 40_000 + 7 * u16::from(flow));
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(SOURCE_MAC, mac)
        .ipv4(ip, DESTINATION_IP, 64)
        .udp(port, DESTINATION_PORT)
        .write(&mut frame, &[0; SMALL - HEADERS])
        .expect("a vector takes any frame");
    let ports = [port, DESTINATION_PORT].map(u16::to_be_bytes).concat();
    (frame, rss::bit_by_bit(&rss::KEY, &[&ip[..], &DESTINATION_IP, &ports].concat()))
}

impl Workload for Frames {
    fn refill(&mut self) -> Result<()> {
        self.round += 1;
        let payload = pattern(SMALL - HEADERS, self.round);
        (0..BATCH).try_for_each(|index| self.outbox.write(index * SMALL + HEADERS, &payload))
    }

    fn run(&mut self) -> Result<()> {
        self.queues.iter().try_for_each(|(wq, receives)| wq.post_recv_list(receives))?;
        self.qp.post_list(&self.sends)?;
        self.receiver.reap(BATCH, received(SMALL))?;
        self.sender.reap(BATCH, succeeded)
    }

    fn verify(&mut self) -> Result<()> {
        assert_same(&self.outbox, &self.inbox)
    }
}
