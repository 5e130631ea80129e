//! Many hosts, each with an RC connection to every other.

use verbsim::sim::{Fabric, Profile};
use verbsim::{Access, Qp, Recv, Region, Result, Wr};

use crate::{Node, SMALL, Workload, scramble, slot};

struct Member {
    node: Node,
    /// One for each other member, in their order.
    qps: Vec<Qp>,
    /// Both have a slot for each QP.
    outbox: Region,
    inbox: Region,
}

/// In one run, every QP sends one small message, and all are posted before any CQ is polled.
pub struct AllToAll {
    members: Vec<Member>,
}

impl AllToAll {
    /// The QPs of so many hosts, and so the messages of a run.
    pub const fn qps_of(hosts: usize) -> usize {
        hosts * (hosts - 1)
    }

    /// RoCE hosts with their memory and CQs, but no QPs yet.
    pub fn unconnected(fabric: &Fabric, hosts: usize) -> Result<Self> {
        let member = |index| {
            let node = Node::new(fabric, &format!("host{index}"), Profile::roce(), 2 * hosts)?;
            let region = || node.pd.region((hosts - 1) * SMALL, Access::LOCAL_WRITE);
            Ok(Member { qps: Vec::new(), outbox: region()?, inbox: region()?, node })
        };
        Ok(Self { members: (0..hosts).map(member).collect::<Result<_>>()? })
    }

    /// Makes the QPs, host by host, and connects them.
    pub fn connect(mut self) -> Result<Self> {
        let hosts = self.members.len();
        for Member { node, qps, .. } in &mut self.members {
            qps.reserve_exact(hosts - 1);
            (1..hosts).try_for_each(|_| node.rc_qp().map(|qp| qps.push(qp)))?;
        }
        for (low, high) in pairs(hosts) {
            Qp::connect_pair(&self.members[low].qps[high - 1], &self.members[high].qps[low])?;
        }
        Ok(self)
    }
}

fn pairs(hosts: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..hosts).flat_map(move |low| (low + 1..hosts).map(move |high| (low, high)))
}

impl Workload for AllToAll {
    fn refill(&mut self) -> Result<()> {
        self.members.iter().zip(1_u64..).try_for_each(|(member, number)| {
            let own = member.outbox.read_u64(0)?.wrapping_add(number << 33);
            member.outbox.write(0, &own.to_ne_bytes())?;
            scramble(&member.outbox)
        })
    }

    fn run(&mut self) -> Result<()> {
        for Member { qps, inbox, .. } in &self.members {
            for (index, qp) in qps.iter().enumerate() {
                qp.post_recv(Recv::new(slot(inbox, index, SMALL)))?;
            }
        }
        for Member { qps, outbox, .. } in &self.members {
            for (index, qp) in qps.iter().enumerate() {
                qp.post(Wr::send(slot(outbox, index, SMALL)).signaled())?;
            }
        }
        self.members.iter_mut().try_for_each(|it| it.node.reap(2 * it.qps.len(), crate::succeeded))
    }

    fn verify(&mut self) -> Result<()> {
        let copy = |it: &Member| Ok((it.outbox.to_vec(..)?, it.inbox.to_vec(..)?));
        let (sent, arrived): (Vec<_>, Vec<_>) =
            self.members.iter().map(copy).collect::<Result<_>>()?;
        for (low, high) in pairs(self.members.len()) {
            let (up, down) = ((high - 1) * SMALL..high * SMALL, low * SMALL..(low + 1) * SMALL);
            assert_eq!(sent[low][up.clone()], arrived[high][down.clone()], "{low} to {high}");
            assert_eq!(sent[high][down], arrived[low][up], "{high} to {low}");
        }
        Ok(())
    }
}
