//! Traffic over one RC connection.

use verbsim::sim::{DeviceConfig, Fabric, PortConfig, Profile};
use verbsim::{Access, Mtu, Qp, QpConfig, QpType, Recv, Region, Result, Wr};

use crate::{BATCH, Node, SMALL, Workload, assert_same, received, scramble, slot, succeeded};

/// One end of a connection.
pub struct End {
    /// Its host.
    pub node: Node,
    /// Its QP.
    pub qp: Qp,
    /// Its memory.
    pub region: Region,
}

/// Two hosts with a connection, and `len` bytes of memory each.
pub fn connect(fabric: &Fabric, device: impl Into<DeviceConfig>, len: usize) -> Result<[End; 2]> {
    let device = device.into();
    let end = |name| -> Result<End> {
        let node = Node::new(fabric, name, device.clone(), 2 * BATCH)?;
        Ok(End { qp: node.rc_qp()?, region: node.pd.region(len, Access::FULL)?, node })
    };
    let (client, server) = (end("client")?, end("server")?);
    Qp::connect_pair(&client.qp, &server.qp).map(|()| [client, server])
}

impl Node {
    /// An RC QP with the default settings.
    pub fn rc_qp(&self) -> Result<Qp> {
        self.pd.create_qp(&QpConfig::new(QpType::RC).cq(&self.cq))
    }
}

/// Sends one small message, takes both completions, and checks the bytes.
pub fn send_one([client, server]: &mut [End; 2], message: &[u8; SMALL]) -> Result<()> {
    client.region.write(0, message)?;
    server.qp.post_recv(Recv::new(server.region.slice(..SMALL)))?;
    client.qp.post(Wr::send(client.region.slice(..SMALL)).signaled())?;
    server.node.reap(1, received(SMALL))?;
    client.node.reap(1, succeeded)?;
    let mut arrived = [0; SMALL];
    server.region.read(0, &mut arrived).map(|()| assert_eq!(&arrived, message))
}

/// How [`Bulk`] moves its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mover {
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// `memcpy`, between the same buffers.
    Memcpy,
}

/// One large transfer, from the post to the completion.
pub struct Bulk {
    source: End,
    destination: End,
    /// It can be changed between runs.
    pub mover: Mover,
}

impl Bulk {
    /// The bytes of a transfer.
    pub const LEN: usize = 1 << 20;

    /// Connects two RoCE hosts.
    pub fn new(fabric: &Fabric) -> Result<Self> {
        let [source, destination] = connect(fabric, Profile::roce(), Self::LEN)?;
        Ok(Self { source, destination, mover: Mover::Memcpy })
    }
}

impl Workload for Bulk {
    fn refill(&mut self) -> Result<()> {
        scramble(&self.source.region)
    }

    fn run(&mut self) -> Result<()> {
        let (from, to) = (&self.source.region, &self.destination.region);
        let (request, end) = match self.mover {
            Mover::Write => (Wr::write(from.slice(..), to.remote()), &mut self.source),
            Mover::Read => (Wr::read(to.slice(..), from.remote()), &mut self.destination),
            Mover::Memcpy => {
                let (from, to) = std::hint::black_box((from.as_ptr(), to.as_ptr()));
                #[expect(unsafe_code)]
                // SAFETY: these are two regions of that length, and no request is under way.
                unsafe {
                    to.copy_from_nonoverlapping(from, Self::LEN)
                };
                return Ok(());
            }
        };
        end.qp.post(request.signaled())?;
        end.node.reap(1, succeeded)
    }

    fn verify(&mut self) -> Result<()> {
        assert_same(&self.source.region, &self.destination.region)
    }
}

/// A batch of small sends, each signalled, from both posts to both completions.
pub struct SmallSends {
    ends: [End; 2],
    sends: Vec<Wr<'static>>,
    receives: Vec<Recv>,
    idle: Vec<Qp>,
}

impl SmallSends {
    /// Connects two RoCE hosts.
    pub fn new(fabric: &Fabric) -> Result<Self> {
        let ends = connect(fabric, Profile::roce(), BATCH * SMALL)?;
        let slots = |end: usize| {
            let region = &ends[end].region;
            (0..BATCH).map(move |index| slot(region, index, SMALL))
        };
        let sends = slots(0).map(|from| Wr::send(from).signaled()).collect();
        let receives = slots(1).map(Recv::new).collect();
        Ok(Self { ends, sends, receives, idle: Vec::new() })
    }

    /// Adds `count` connected QPs that do nothing, on the same devices and CQs.
    pub fn beside_idle_qps(mut self, count: usize) -> Result<Self> {
        for _ in 0..count / 2 {
            let pair = [self.ends[0].node.rc_qp()?, self.ends[1].node.rc_qp()?];
            Qp::connect_pair(&pair[0], &pair[1])?;
            self.idle.extend(pair);
        }
        Ok(self)
    }
}

impl Workload for SmallSends {
    fn refill(&mut self) -> Result<()> {
        scramble(&self.ends[0].region)
    }

    fn run(&mut self) -> Result<()> {
        let [client, server] = &mut self.ends;
        server.qp.post_recv_list(&self.receives)?;
        client.qp.post_list(&self.sends)?;
        server.node.reap(BATCH, received(SMALL))?;
        client.node.reap(BATCH, succeeded)
    }

    fn verify(&mut self) -> Result<()> {
        assert_same(&self.ends[0].region, &self.ends[1].region)
    }
}

/// Sends of one full packet each. A new one is posted for each that completes.
pub struct Stream {
    ends: [End; 2],
}

impl Stream {
    /// The sends of one run.
    pub const MESSAGES: usize = 1024;
    const LEN: usize = 4096;
    const IN_FLIGHT: usize = 8;

    /// Connects two RoCE hosts whose MTU is 4,096.
    pub fn new(fabric: &Fabric) -> Result<Self> {
        let mtu = Mtu::from_bytes(Self::LEN as u32).expect("4,096 is an MTU");
        let device = DeviceConfig::new(Profile::roce()).port(PortConfig::new().mtu(mtu));
        let ends = connect(fabric, device, Self::IN_FLIGHT * Self::LEN)?;
        assert_eq!(ends[0].qp.query()?.path_mtu, mtu);
        Ok(Self { ends })
    }
}

impl Workload for Stream {
    fn refill(&mut self) -> Result<()> {
        scramble(&self.ends[0].region)
    }

    fn run(&mut self) -> Result<()> {
        let [client, server] = &mut self.ends;
        let (mut posted, mut done) = (0, 0);
        while done < Self::MESSAGES {
            while posted < Self::MESSAGES.min(done + Self::IN_FLIGHT) {
                let place = |end: &End| slot(&end.region, posted % Self::IN_FLIGHT, Self::LEN);
                server.qp.post_recv(Recv::new(place(server)))?;
                client.qp.post(Wr::send(place(client)).signaled())?;
                posted += 1;
            }
            let sent = client.node.reap_some(Self::IN_FLIGHT, succeeded)?;
            server.node.reap(sent, received(Self::LEN))?;
            done += sent;
        }
        Ok(())
    }

    fn verify(&mut self) -> Result<()> {
        assert_same(&self.ends[0].region, &self.ends[1].region)
    }
}
