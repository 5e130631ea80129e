//! Runs of small messages, in the cases that the random comparison with single packets seldom reaches.

use std::time::Duration;

use verbsim::sim::{Fabric, Profile};
use verbsim::{Arm, Channel, Cq, CqConfig, Qp, Region};

use crate::support::*;

struct Run {
    net: Net,
    client: Peer,
    server: Peer,
    /// The server's, on `channel`.
    cq: Cq,
    channel: Channel,
    bytes: [Region; 2],
}

impl Run {
    /// A connection whose first packet, which the checker looks at, is behind it.
    fn new() -> Result<Self> {
        let net = Net::simulated(&Fabric::new(0), Profile::mlx5_roce())?;
        let channel = net.host(1)?.create_channel()?;
        let cq = net.host(1)?.create_cq(CqConfig::new(16).channel(&channel))?;
        let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc().cq(&cq))?);
        Qp::connect_pair(&client.qp, &server.qp)?;
        let bytes = [client.region(8, Access::empty())?, server.region(24, Access::LOCAL_WRITE)?];
        let run = Self { net, client, server, cq, channel, bytes };
        run.send(&[false])?;
        run.cq.wait()?.success().map(|_| run)
    }

    fn send(&self, solicited: &[bool]) -> Result<()> {
        for (index, &is_solicited) in solicited.iter().enumerate() {
            self.server.qp.post_recv(Recv::new(self.bytes[1].slice(8 * index..8 * index + 8)))?;
            let send = Wr::send(self.bytes[0].slice(..));
            self.client.qp.post(if is_solicited { send.solicited() } else { send })?;
        }
        self.net.block_on(self.net.sleep(Duration::from_micros(20)))
    }
}

#[test]
fn late_arming_fires_only_while_the_solicited_message_is_unpolled() -> Result<()> {
    for (solicited, fires) in [([true, false, false], false), ([false, false, true], true)] {
        let run = Run::new()?;
        run.send(&solicited)?;
        run.cq.wait()?.success()?;
        run.cq.arm(Arm::Solicited)?;
        assert_eq!(run.channel.try_next()?.is_some(), fires);
    }
    Ok(())
}

#[test]
fn nothing_crosses_a_link_that_is_down_at_either_end() -> Result<()> {
    for side in [0, 1] {
        let run = Run::new()?;
        run.net.device(side).expect("it is simulated").set_link(1, false)?;
        run.send(&[false; 3])?;
        assert!(run.cq.try_next()?.is_none());
    }
    Ok(())
}
