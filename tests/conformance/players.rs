//! Two sides that take turns, on any transport and any kind of memory.

use std::cell::Cell;
use std::ops::Range;

use verbsim::raw::MrInit;
use verbsim::{
    Advice, AdviseFlags, Ah, Completion, Context, Cq, DcStreams, Endpoint, FlushLevel, Mr, Opcode,
    Pd, Placement, Qp, Region, RegionConfig, RemoteAddr, SendOps, Sge, Srq, Srqn, XrcdInit,
};

use crate::support::*;

pub const ROUNDS: u64 = 6;
pub const DC_KEY: u64 = 0x0123_4567_89ab_cdef;
const IMM: u32 = 0x0a0b_0c0d;
const SRQ_SIZE: u32 = 2000;

/// Which keys name a player's memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Own,
    /// A second registration, of memory that was there already.
    Foreign,
    Implicit,
}

#[derive(Clone, Copy)]
pub struct Setup {
    /// The type of the QPs that send.
    pub transport: QpType,
    pub qps: usize,
    pub len: usize,
    pub access: Access,
    pub keys: Keys,
    pub extended: bool,
    /// Each message has a second entry, in pinned memory.
    pub mixed: bool,
    pub srq: bool,
    /// With any, requests are posted as batches.
    pub send_ops: SendOps,
    /// For each DCI.
    pub streams: Option<[DcStreams; 2]>,
    /// Both sides give their pages back before each round.
    pub discards: bool,
    /// What a side does to its pages before it sends.
    pub prefetch: Option<(Advice, AdviseFlags)>,
}

impl Setup {
    pub fn new(transport: QpType) -> Self {
        let is_shared = matches!(transport, QpType::XRC_SEND | QpType::DCI);
        Self {
            transport,
            qps: if is_shared { 2 } else { 1 },
            len: 1024,
            access: if transport == QpType::SRD {
                Access::FULL - Access::REMOTE_ATOMIC
            } else {
                Access::FULL
            },
            keys: Keys::Own,
            extended: false,
            mixed: false,
            srq: is_shared,
            send_ops: SendOps::empty(),
            streams: None,
            discards: false,
            prefetch: None,
        }
    }

    pub fn batching(self, send_ops: SendOps) -> Self {
        Self { send_ops, ..self }
    }

    /// Where a received message starts.
    fn offset(&self) -> usize {
        if self.transport == QpType::UD { 40 } else { 0 }
    }
}

/// What a player knows of the other.
struct Far {
    ah: Option<Ah>,
    endpoints: Vec<Endpoint>,
    srqn: Srqn,
    memory: RemoteAddr,
}

pub struct Player {
    setup: Setup,
    pub context: Context,
    pub cq: Cq,
    pub qps: Vec<Qp>,
    /// The XRC or DC targets.
    pub targets: Vec<Qp>,
    srq: Option<Srq>,
    /// Dropped before the memory that it names.
    keys: Option<Mr>,
    pub memory: Region,
    pinned: Option<Region>,
    far: Option<Far>,
    /// The DC stream of the latest request.
    pub stream: Cell<u16>,
}

#[allow(unsafe_code)]
fn register_again(pd: &Pd, memory: &Region, keys: Keys, extended: bool) -> Result<Option<Mr>> {
    let mut init = match keys {
        Keys::Own => return Ok(None),
        Keys::Foreign => MrInit::new(memory.as_ptr(), memory.len(), memory.access()),
        Keys::Implicit => MrInit::implicit(memory.access()),
    };
    (init.extended, init.iova) =
        (extended, (keys == Keys::Foreign).then(|| memory.as_ptr().addr() as u64));
    // SAFETY: requests name only `memory`, which lends no reference and outlives the keys.
    unsafe { pd.register_mr(&init) }.map(Some)
}

impl Player {
    fn new(context: Context, setup: Setup) -> Result<Self> {
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(4096)?);
        let region = RegionConfig::new(setup.offset() + setup.len, setup.access);
        let memory = pd.create_region(if setup.extended { region.extended() } else { region })?;
        let keys = register_again(&pd, &memory, setup.keys, setup.extended)?;
        let pinned = setup.mixed.then(|| pd.region(setup.len, Access::LOCAL_WRITE)).transpose()?;

        let mut config = QpConfig::new(setup.transport).cq(&cq);
        if !setup.send_ops.is_empty() {
            config = config.send_ops(setup.send_ops);
        }
        let (mut srq, mut targets) = (None, Vec::new());
        if setup.transport == QpType::XRC_SEND {
            let xrcd = context.open_xrcd(XrcdInit::of_file(&tempfile::tempfile()?))?;
            srq = Some(pd.create_xrc_srq(&xrcd, &cq, SRQ_SIZE, 2)?);
            for _ in 0..setup.qps {
                targets.push(xrcd.create_qp(&QpConfig::new(QpType::XRC_RECV))?);
            }
        } else if setup.srq {
            config = config.srq(srq.insert(pd.create_srq(SRQ_SIZE, 2)?));
        }
        if let (QpType::DCI, Some(srq)) = (setup.transport, &srq) {
            targets
                .push(pd.create_qp(&QpConfig::new(QpType::DCT).cq(&cq).srq(srq).dc_key(DC_KEY))?);
            targets[0].prepare()?;
        }
        let create = |index: usize| match setup.streams {
            Some(streams) => pd.create_qp(&config.clone().streams(streams[index])),
            None => pd.create_qp(&config),
        };
        let qps = (0..setup.qps).map(create).collect::<Result<_>>()?;
        let (far, stream) = (None, Cell::new(0));
        Ok(Self { setup, context, cq, qps, targets, srq, keys, memory, pinned, far, stream })
    }

    /// Connects its sending QPs to `other`'s receiving ones, and its XRC targets the other way.
    fn meet(&mut self, other: &Self) -> Result<()> {
        let receivers = if other.targets.is_empty() { &other.qps } else { &other.targets };
        let endpoints: Vec<Endpoint> = receivers.iter().map(Qp::endpoint).collect::<Result<_>>()?;
        for (qp, remote) in self.qps.iter().zip(endpoints.iter().cycle()) {
            qp.connect(remote)?;
        }
        let is_xrc = self.setup.transport == QpType::XRC_SEND;
        for (target, sender) in self.targets.iter().zip(&other.qps).filter(|_| is_xrc) {
            target.connect(&sender.endpoint()?)?;
        }
        let needs_ah = self.setup.transport.needs_destination();
        self.far = Some(Far {
            ah: needs_ah.then(|| self.qps[0].ah_to(&endpoints[0])).transpose()?,
            endpoints,
            srqn: other
                .srq
                .iter()
                .filter(|_| is_xrc)
                .map(Srq::number)
                .next()
                .transpose()?
                .unwrap_or_default(),
            memory: RemoteAddr { addr: other.slice(0..0).addr, rkey: other.mr().rkey() },
        });
        Ok(())
    }

    fn mr(&self) -> &Mr {
        self.keys.as_ref().unwrap_or(&self.memory)
    }

    pub fn slice(&self, range: Range<usize>) -> Sge {
        let base = if self.setup.keys == Keys::Implicit { self.memory.as_ptr().addr() } else { 0 };
        self.mr().slice(base + range.start..base + range.end)
    }

    /// Its buffer from `start` on, and its pinned one if it has that too.
    fn entries(&self, start: usize) -> SgList {
        let paged = self.slice(start..self.memory.len());
        std::iter::once(paged).chain(self.pinned.iter().map(|pinned| pinned.slice(..))).collect()
    }

    fn far(&self) -> &Far {
        self.far.as_ref().unwrap()
    }

    pub fn ah(&self) -> &Ah {
        self.far().ah.as_ref().unwrap()
    }

    /// The other side's memory.
    pub fn remote(&self) -> RemoteAddr {
        self.far().memory
    }

    fn fill(&self, salt: u8) -> Result<()> {
        self.memory.write(self.setup.offset(), &pattern(self.setup.len, salt))?;
        self.pinned.iter().try_for_each(|pinned| pinned.write(0, &pattern(self.setup.len, !salt)))
    }

    fn assert_holds(&self, salt: u8) -> Result<()> {
        assert_eq!(self.memory.to_vec(self.setup.offset()..)?, pattern(self.setup.len, salt));
        if let Some(pinned) = &self.pinned {
            assert_eq!(pinned.to_vec(..)?, pattern(self.setup.len, !salt));
        }
        Ok(())
    }

    pub fn post_recv(&self, qp: usize) -> Result<()> {
        let request = Recv::new(self.entries(0)).id(1);
        match &self.srq {
            Some(srq) => srq.post_recv(request),
            None => self.qps[qp].post_recv(request),
        }
    }

    /// Addresses a request as its transport needs, and posts it in the way that was set up.
    pub fn post(&self, qp: usize, request: Wr<'_>) -> Result<()> {
        let far = self.far();
        let to = &far.endpoints[qp % far.endpoints.len()];
        // Two more ids than can run at once: an id is a name, and not an index.
        if let Some(streams) = self.setup.streams {
            self.stream.set(self.stream.get() % ((1 << streams[qp].log_concurrent) + 2) + 1);
        }
        let mut request = request.signaled().to_srq(far.srqn);
        request.destination = far.ah.as_ref().map(|ah| match self.setup.transport {
            QpType::DCI => ah.to_dct(to.qpn, DC_KEY).on_stream(self.stream.get()),
            _ => ah.to(to.qpn, to.qkey),
        });
        if self.setup.send_ops.is_empty() {
            return self.qps[qp].post(request);
        }
        let mut batch = self.qps[qp].batch();
        batch.push(request);
        batch.commit()
    }

    pub async fn run(&self, qp: usize, request: Wr<'_>) -> Result<Completion> {
        self.post(qp, request)?;
        self.cq.next().await
    }
}

pub struct Game {
    pub client: Player,
    pub server: Player,
    setup: Setup,
}

impl Game {
    /// The client is on host 0, and the server on host 1.
    pub fn new(net: &Net, setup: Setup) -> Result<Self> {
        let (mut client, mut server) =
            (Player::new(net.host(0)?, setup)?, Player::new(net.host(1)?, setup)?);
        client.meet(&server)?;
        server.meet(&client)?;
        Ok(Self { client, server, setup })
    }

    /// Who acts on whom, and a salt that no other turn nearby has.
    fn turns(&self, round: u64) -> Result<[(&Player, &Player, u8); 2]> {
        if self.setup.discards {
            self.client.memory.discard(..)?;
            self.server.memory.discard(..)?;
        }
        let salt = (round % 100) as u8 * 2;
        Ok([(&self.client, &self.server, salt + 1), (&self.server, &self.client, salt + 2)])
    }

    /// Messages that use a receive, back and forth on each QP. Receives go up before pages are lost.
    pub async fn traffic(&self, opcode: Opcode) -> Result<()> {
        for qp in 0..self.setup.qps {
            self.client.post_recv(qp)?;
            self.server.post_recv(qp)?;
        }
        self.exchange(opcode, |receiver, qp| receiver.post_recv(qp)).await
    }

    /// The same, with every receive posted beforehand, to SRQs that are then exactly full.
    pub async fn xrc_traffic(&self) -> Result<()> {
        for _ in 0..SRQ_SIZE {
            self.client.post_recv(0)?;
            self.server.post_recv(0)?;
        }
        self.exchange(Opcode::SEND, |_, _| Ok(())).await
    }

    async fn exchange(
        &self,
        opcode: Opcode,
        refill: impl Fn(&Player, usize) -> Result<()>,
    ) -> Result<()> {
        let (offset, qps) = (self.setup.offset(), self.setup.qps);
        for round in 0..ROUNDS * qps as u64 {
            let qp = round as usize % qps;
            for (sender, receiver, salt) in self.turns(round)? {
                sender.fill(salt)?;
                let entries = sender.entries(offset);
                if let Some((advice, flags)) = self.setup.prefetch {
                    sender.mr().pd().advise(advice, flags, &entries[..1])?;
                }
                let mut request = Wr::new(opcode, entries.clone());
                (request.remote, request.imm) = (sender.remote(), IMM);
                sender.run(qp, request).await?.success()?;
                let received = receiver.cq.next().await?.success()?;
                assert_eq!(u64::from(received.byte_len), offset as u64 + entries.total_len());
                assert_eq!(received.imm, opcode.has_imm().then_some(IMM));
                receiver.assert_holds(salt)?;
                refill(receiver, qp)?;
            }
        }
        Ok(())
    }

    /// Writes, reads or atomic writes, back and forth on the first QP.
    pub async fn rdma_traffic(&self, opcode: Opcode) -> Result<()> {
        for round in 0..ROUNDS {
            for (actor, target, salt) in self.turns(round)? {
                let is_read = opcode == Opcode::RDMA_READ;
                let (source, sink) = if is_read { (target, actor) } else { (actor, target) };
                source.fill(salt)?;
                let request = match opcode {
                    Opcode::RDMA_READ => Wr::read(actor.entries(0), actor.remote()),
                    Opcode::RDMA_WRITE => Wr::write(actor.entries(0), actor.remote()),
                    _ => Wr::atomic_write(pattern(8, salt).try_into().unwrap(), actor.remote()),
                };
                actor.run(0, request).await?.success()?;
                sink.assert_holds(salt)?;
            }
        }
        Ok(())
    }

    /// `depth` atomics at once on one word, each way. Every byte of every value differs, and the
    /// additions carry, so a wrong byte order shows.
    pub async fn atomic_traffic(&self, opcode: Opcode, depth: usize) -> Result<()> {
        const START: u64 = 0x01f2_03f4_05f6_07f8;
        const STEP: u64 = 0x0011_2233_4455_6677;
        for round in 0..ROUNDS {
            for (actor, target, _) in self.turns(round)? {
                target.memory.write(0, &START.to_ne_bytes())?;
                let (mut value, mut olds) = (START, Vec::new());
                for index in 0..depth {
                    let old = actor.slice(8 * index..8 * index + 8);
                    // Every other round compares with the wrong value, and must change nothing.
                    let (compare, swap) = (value ^ (round % 2), value.wrapping_add(STEP));
                    olds.push(value);
                    if opcode == Opcode::ATOMIC_FETCH_AND_ADD {
                        actor.post(0, Wr::fetch_add(old, actor.remote(), STEP).id(index as u64))?;
                        value = swap;
                    } else {
                        let request = Wr::compare_swap(old, actor.remote(), compare, swap);
                        actor.post(0, request.id(index as u64))?;
                        value = if compare == value { swap } else { value };
                    }
                }
                for (index, old) in olds.into_iter().enumerate() {
                    let done = actor.cq.next().await?;
                    assert_eq!((done.wr_id(), done.success()?.byte_len), (index as u64, 8));
                    assert_eq!(actor.memory.read_u64(8 * index)?, old);
                }
                assert_eq!(target.memory.read_u64(0)?, value);
            }
        }
        Ok(())
    }

    /// Writes, and then flushes. A flush of the whole region may give any length.
    pub async fn flush_traffic(&self, placement: Placement, level: FlushLevel) -> Result<()> {
        self.rdma_traffic(Opcode::RDMA_WRITE).await?;
        for round in 0..ROUNDS {
            self.turns(round)?;
            let len =
                if level == FlushLevel::MR { round * 2_345_678 } else { self.setup.len as u64 };
            let flush = Wr::flush(self.client.remote(), len as u32, placement, level);
            assert_eq!(self.client.run(0, flush).await?.success()?.opcode, WcOpcode::FLUSH);
        }
        Ok(())
    }
}
