//! The two ends of a test.

use verbsim::ethernet::{Flow, IndirectionTable, WorkQueue, WqConfig};
use verbsim::{Context, Cq, Pd, Qp, Region, Success};
pub use verbsim::{
    CqConfig, CqFields, EthMatch, FlowKind, FlowRule, HashFields, Ipv4Match, Ipv6Match, Masked,
    Match, PortMatch, QpFlags, WqChange, WqFlags, WqState,
};

pub use super::frame::*;
pub use crate::support::*;

/// The receives that a queue is given, and the bytes of each.
pub const SLOTS: usize = 32;
pub const SLOT: usize = 2048;

pub const IPV4_ADDRESSES: HashFields = HashFields::SRC_IPV4.union(HashFields::DST_IPV4);

/// The key of Microsoft's RSS verification suite.
pub const MICROSOFT_KEY: [u8; 40] = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\
    \x8f\xb0\xd0\xca\x2b\xcb\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\
    \xac\x01\xfa";

pub fn raw() -> QpConfig {
    QpConfig::new(QpType::RAW_PACKET)
}

pub fn wq_to(state: WqState) -> WqChange {
    WqChange::new().with_state(state)
}

pub fn udp_to(port: u16) -> Match {
    Match::Udp(PortMatch::any().dst(port))
}

pub fn port_of(context: &Context) -> Result<u8> {
    Ok(context.local_port()?.number)
}

pub fn raw_peer(net: &Net, host: usize, config: &QpConfig, state: QpState) -> Result<Peer> {
    let peer = net.peer(host, config)?;
    peer.qp.advance_to(state, &QpAttr::new().with_port(port_of(&peer.context)?))?;
    Ok(peer)
}

/// A raw QP on host 0.
pub struct Sender {
    pub peer: Peer,
    pub outbox: Region,
    /// From this sender to host 1's port.
    pub frame: Frame,
    port: u8,
}

impl Sender {
    pub fn new(net: &Net) -> Result<Self> {
        Self::with(net, &raw())
    }

    pub fn with(net: &Net, config: &QpConfig) -> Result<Self> {
        let (peer, server) = (raw_peer(net, 0, config, QpState::RTS)?, net.host(1)?);
        let (port, [_, a, b, c]) = (port_of(&server)?, peer.qp.qpn().0.to_be_bytes());
        let frame = Frame::new(server.mac_address(port)?, [0x06, 0x76, 0x73, a, b, c]);
        Ok(Self { outbox: peer.region(32 << 10, Access::empty())?, peer, frame, port })
    }

    /// A rule for all of this sender's frames, with more conditions on their Ethernet header.
    pub fn rule_with(&self, ethernet: EthMatch) -> FlowRule {
        FlowRule::new(self.port).matching(Match::Eth(ethernet.src(self.frame.src)))
    }

    pub fn rule(&self) -> FlowRule {
        self.rule_with(EthMatch::any())
    }

    pub fn request(&self, bytes: &[u8]) -> Result<Wr<'static>> {
        self.outbox.write(0, bytes)?;
        Ok(Wr::send(self.outbox.slice(..bytes.len())).signaled())
    }

    pub async fn run(&self, request: Wr<'_>) -> Result<()> {
        self.peer.qp.post(request)?;
        succeeds(&self.peer.cq, 0, WcOpcode::SEND).await.map(drop)
    }

    pub async fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.run(self.request(bytes)?).await
    }

    pub async fn send(&self, frames: &[&Frame]) -> Result<()> {
        for frame in frames {
            self.send_bytes(&frame.bytes()).await?;
        }
        Ok(())
    }
}

fn slot(inbox: &Region, index: usize) -> Recv {
    Recv::new(inbox.slice(index * SLOT..(index + 1) * SLOT)).id(index as u64)
}

/// The slot, the completion and the bytes of the next frame.
async fn next_in(cq: &Cq, inbox: &Region) -> Result<(usize, Success, Vec<u8>)> {
    let completion = cq.next().await?;
    let (index, success) = (completion.wr_id() as usize, completion.success()?);
    assert_eq!(success.opcode, WcOpcode::RECV);
    Ok((index, success, inbox.to_vec(index * SLOT..index * SLOT + success.byte_len as usize)?))
}

/// A raw QP with one rule, which keeps its receives posted.
pub struct Receiver {
    pub qp: Qp,
    pub cq: Cq,
    pub flow: Option<Flow>,
    inbox: Region,
}

impl Receiver {
    /// On host 1.
    pub fn new(net: &Net, rule: &FlowRule) -> Result<Self> {
        Self::with(net, 1, raw(), CqFields::empty(), rule)
    }

    pub fn with(
        net: &Net,
        host: usize,
        config: QpConfig,
        fields: CqFields,
        rule: &FlowRule,
    ) -> Result<Self> {
        let cq = net.host(host)?.create_cq(CqConfig::new(SLOTS as u32).fields(fields))?;
        let Peer { qp, pd, .. } = raw_peer(net, host, &config.recv_cq(&cq), QpState::RTR)?;
        let inbox = pd.region(SLOTS * SLOT, Access::LOCAL_WRITE)?;
        (0..SLOTS).try_for_each(|index| qp.post_recv(slot(&inbox, index)))?;
        Ok(Self { flow: Some(qp.create_flow(rule)?), qp, cq, inbox })
    }

    pub async fn next(&self) -> Result<(Success, Vec<u8>)> {
        let (index, success, bytes) = next_in(&self.cq, &self.inbox).await?;
        self.qp.post_recv(slot(&self.inbox, index))?;
        Ok((success, bytes))
    }

    /// These frames come, in order, and then no more.
    pub async fn gets(&self, frames: &[&Frame]) -> Result<()> {
        for frame in frames {
            assert_eq!(self.next().await?.1, frame.bytes(), "expected {frame:?}");
        }
        stays_empty(&self.cq).await
    }
}

/// A work queue on host 1, in RESET, that gets all of a sender's frames.
pub struct Queue {
    pub wq: WorkQueue,
    pub cq: Cq,
    pub inbox: Region,
    _flow: Flow,
}

impl Queue {
    pub fn new(
        net: &Net,
        sender: &Sender,
        cq: impl Into<CqConfig>,
        edit: impl FnOnce(WqConfig) -> WqConfig,
    ) -> Result<Self> {
        let context = net.host(1)?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(cq)?);
        let wq = pd.create_wq(&edit(WqConfig::new(&cq)))?;
        let table = context.create_indirection_table(std::slice::from_ref(&wq))?;
        let qp = pd.create_qp(&raw().rss(&table, &MICROSOFT_KEY, HashFields::empty()))?;
        let inbox = pd.region(SLOTS * SLOT, Access::LOCAL_WRITE)?;
        Ok(Self { wq, cq, inbox, _flow: qp.create_flow(&sender.rule())? })
    }

    /// In RDY.
    pub fn ready(net: &Net, sender: &Sender) -> Result<Self> {
        let queue = Self::new(net, sender, 64, |config| config)?;
        queue.wq.modify(wq_to(WqState::RDY)).map(|()| queue)
    }

    pub fn post(&self, slots: std::ops::Range<usize>) -> Result<()> {
        slots.into_iter().try_for_each(|index| self.wq.post_recv(slot(&self.inbox, index)))
    }

    pub async fn next(&self) -> Result<(usize, Success, Vec<u8>)> {
        next_in(&self.cq, &self.inbox).await
    }
}

/// A table of work queues in RDY on host 1, each with its receives. Entry n uses CQ n mod `cqs`.
pub struct Spread {
    pub pd: Pd,
    pub table: IndirectionTable,
    cqs: Vec<Cq>,
    depth: usize,
    inbox: Region,
}

impl Spread {
    pub fn new(net: &Net, entries: usize, cqs: usize, depth: usize) -> Result<Self> {
        let context = net.host(1)?;
        let (pd, slots) = (context.alloc_pd()?, entries * depth);
        let cqs: Vec<Cq> =
            (0..cqs).map(|_| context.create_cq(slots as u32)).collect::<Result<_>>()?;
        let (inbox, mut wqs) = (pd.region(slots * SLOT, Access::LOCAL_WRITE)?, Vec::new());
        for (entry, cq) in cqs.iter().cycle().take(entries).enumerate() {
            let config = WqConfig::new(cq).depth(depth as u32).sges(context.attr().limits.max_sge);
            let wq = pd.create_wq(&config)?;
            wq.modify(wq_to(WqState::RDY))?;
            (0..depth).try_for_each(|nth| wq.post_recv(slot(&inbox, entry * depth + nth)))?;
            wqs.push(wq);
        }
        Ok(Self { table: context.create_indirection_table(&wqs)?, pd, cqs, depth, inbox })
    }

    pub fn hash_qp(&self, key: &[u8], fields: HashFields) -> Result<Qp> {
        let tunnels = match fields.contains(HashFields::INNER) {
            true => QpFlags::TUNNEL_OFFLOADS,
            false => QpFlags::empty(),
        };
        self.pd.create_qp(&raw().flags(tunnels).rss(&self.table, key, fields))
    }

    /// The next frame on `entry`'s CQ is `bytes`, and `entry`'s queue has taken it.
    pub async fn gets(&self, entry: usize, bytes: &[u8]) -> Result<()> {
        let (index, _, got) = next_in(&self.cqs[entry % self.cqs.len()], &self.inbox).await?;
        assert_eq!((index / self.depth, &got[..]), (entry, bytes));
        self.table.entries()[entry].post_recv(slot(&self.inbox, index))
    }

    pub async fn gets_no_more(&self) -> Result<()> {
        for cq in &self.cqs {
            stays_empty(cq).await?;
        }
        Ok(())
    }
}
