//! Two simulated hosts bounce checked messages over RC, and then make one mistake on purpose.
//!
//! `cargo run --example pingpong`

use verbsim::sim::{Fabric, Profile};
use verbsim::{
    Access, Cq, Errno, Error, Net, Peer, Qp, QpConfig, QpType, Recv, Region, Result, Wr,
};

const ROUNDS: u32 = 1000;
const MESSAGE_LEN: usize = 4096;

/// One host's side of the game.
struct Player {
    peer: Peer,
    /// A reply can arrive before one's own send completes, so the two have separate CQs.
    sent: Cq,
    outbox: Region,
    inbox: Region,
}

impl Player {
    fn new(net: &Net, host: usize) -> Result<Self> {
        let sent = net.host(host)?.create_cq(1)?;
        let peer = net.peer(host, &QpConfig::new(QpType::RC).send_cq(&sent))?;
        let outbox = peer.region(MESSAGE_LEN, Access::empty())?;
        let inbox = peer.region(MESSAGE_LEN, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
        peer.qp.prepare()?;
        peer.qp.post_recv(Recv::new(inbox.slice(..)))?;
        Ok(Self { peer, sent, outbox, inbox })
    }

    /// Sends the even or the odd messages, and checks the others.
    async fn play(self, parity: u32) -> Result<Self> {
        for number in 0..2 * ROUNDS {
            let message: Vec<u8> =
                (0..MESSAGE_LEN as u32).map(|at| (at % 251 + number) as u8).collect();
            if number % 2 == parity {
                self.outbox.write(0, &message)?;
                self.peer.qp.post(Wr::send(self.outbox.slice(..)).signaled())?;
                self.sent.next().await?.success()?;
                continue;
            }
            let received = self.peer.cq.next().await?.success()?;
            if self.inbox.to_vec(..received.byte_len as usize)? != message {
                return Err(Error::new(Errno::EIO, format!("message {number} arrived damaged")));
            }
            self.peer.qp.post_recv(Recv::new(self.inbox.slice(..)))?;
        }
        Ok(self)
    }
}

fn main() -> Result<()> {
    let net = Net::simulated(&Fabric::new(1), Profile::roce())?;
    let (client, server) = (Player::new(&net, 0)?, Player::new(&net, 1)?);
    Qp::connect_pair(&client.peer.qp, &server.peer.qp)?;
    for (name, player) in [("client", &client), ("server", &server)] {
        let endpoint = player.peer.qp.endpoint()?;
        println!("{name}: RC QP {} at {}", endpoint.qpn, endpoint.gid.ip());
    }

    let (client, server) = (net.spawn(client.play(0)), net.spawn(server.play(1)));
    let (client, server) = net.block_on(async { Ok((client.await, server.await)) })?;
    println!(
        "{ROUNDS} round trips of {MESSAGE_LEN} checked bytes in {:.1?} of virtual time",
        net.now()
    );

    let past_the_end = server.inbox.remote().offset(8);
    client.peer.qp.post(Wr::write(client.outbox.slice(..), past_the_end).id(7))?;
    println!("a write past the end of a buffer:\n  {}", client.sent.wait()?);
    Ok(())
}
