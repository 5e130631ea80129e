//! For the fuzz targets: a process on virtual time, whose rings are in the caller's hands.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use verbsim_api::cm::Manager;
use verbsim_api::{RemoteAddr, Result};

use super::message::Message;
use super::registry::{Query, Reply};
use super::{
    Answer, Bulk, CatchUp, Counts, Incoming, MemberId, Pressure, Question, Remote, Uplink,
};
use crate::fabric::{Fabric, lock};
use crate::model::{Block, DomainName, Span, Unmapped};

#[derive(Default)]
struct Rings {
    incoming: VecDeque<Vec<u8>>,
    outgoing: Vec<Vec<u8>>,
}

/// A seeded fabric that is one process of several. All QP numbers but its own are its one peer's.
pub struct Process {
    fabric: Fabric,
    rings: Arc<Mutex<Rings>>,
}

impl Process {
    /// `fabric` must have all of its devices and no QP yet. No two may have the same `number`.
    pub fn new(fabric: &Fabric, number: u8) -> Self {
        let rings = Arc::default();
        let (block, counts) =
            (Block::new(1 + u16::from(number)), std::array::from_fn(|_| 0.into()));
        let uplink = Box::new(Loose { rings: Arc::clone(&rings), block, counts });
        fabric.shared.with(|world| {
            world.nics.iter_mut().for_each(|nic| nic.share(0));
            world.remote.insert(Box::new(Remote::new(uplink))).routes.are_repeated = true;
        });
        Self { fabric: fabric.clone(), rings }
    }

    /// Has it read `message` from its ring.
    pub fn receive(&self, message: Vec<u8>) {
        lock(&self.rings).incoming.push_back(message);
        self.fabric.shared.with(|world| world.drain());
    }

    /// Lets time pass, and gives the messages that it has sent since the last call.
    pub fn run(&self, duration: Duration) -> Vec<Vec<u8>> {
        self.fabric.shared.with(|world| {
            world.spend(duration);
            world.echo_probes();
        });
        std::mem::take(&mut lock(&self.rings).outgoing)
    }
}

/// Changes one field of a message that is a packet, as a broken or hostile process could.
///
/// `below` gives a number below its argument. `ranges` are the keys and lengths worth trying.
pub fn forge(
    message: &mut Vec<u8>,
    below: &mut dyn FnMut(usize) -> usize,
    ranges: &[(RemoteAddr, u32)],
) {
    if let Ok((Message::Packet(mut packet), payload)) = postcard::take_from_bytes(message) {
        let mut payload = payload.to_vec();
        packet.to_mut().forge(&mut payload, below, ranges);
        let head = postcard::to_allocvec(&Message::Packet(packet));
        *message = [head.expect("a vector takes any message"), payload].concat();
    }
}

/// An uplink with no hub behind it.
struct Loose {
    rings: Arc<Mutex<Rings>>,
    block: Block,
    counts: Counts,
}

impl Uplink for Loose {
    fn ask(&mut self, Question(query): Question) -> Result<Answer> {
        Ok(Answer(match query {
            Query::Block => Reply::Block(self.block),
            Query::Domain { .. } => Reply::Domain(DomainName(1)),
            _ => Reply::Done,
        }))
    }

    fn connection_manager(&self, _: u32, _: CatchUp) -> Box<dyn Manager> {
        unreachable!("rdma_cm is the hub's, and no ring leads to it")
    }

    fn next_incoming(&mut self) -> Option<Incoming> {
        None
    }

    fn counts(&self, _: u32) -> Option<&Counts> {
        Some(&self.counts)
    }

    fn reach(&mut self, block: Block) -> Option<MemberId> {
        (block != self.block).then_some(MemberId(0))
    }

    fn pressure(&mut self, _: MemberId) -> Pressure {
        Pressure::Clear
    }

    fn send(
        &mut self,
        _: MemberId,
        message: &[u8],
        bulk: Option<Bulk<'_>>,
        _: bool,
    ) -> Result<(), Unmapped> {
        let mut whole = message.to_vec();
        bulk.map_or(Ok(()), |bulk| bulk.append_to(&mut whole))?;
        lock(&self.rings).outgoing.push(whole);
        Ok(())
    }

    fn flush(&mut self) {}

    fn mark(&mut self) {}

    fn receive(&mut self, message: &mut Vec<u8>, _: bool) -> Option<(MemberId, Span)> {
        *message = lock(&self.rings).incoming.pop_front()?;
        Some((MemberId(0), Span::pinned(0, 0)))
    }

    fn release(&mut self) {}

    fn wake_for_everything(&mut self) -> bool {
        false
    }

    fn wake(&mut self) {}

    fn go_down_with_host(&mut self, _: &str) {}
}
