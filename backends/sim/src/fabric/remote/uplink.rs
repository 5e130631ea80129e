//! What a node needs from its surroundings.

use std::task::Waker;

use serde::{Deserialize, Serialize};
use verbsim_api::Result;
use verbsim_api::cm::Manager;

use super::{Answer, Counts, News, Question, Remote};
use crate::model::{Block, Span, Unmapped};

/// A process of the fabric. No two ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

/// How much another process has left unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    /// There is room for a burst.
    Clear,
    /// There is none. The uplink is woken when there is.
    Full,
    /// There is none, and the process has read nothing for a long while.
    Stuck,
}

/// What reaches a node besides messages.
pub enum Incoming {
    /// From the registry.
    News(News),
    /// A process has ended, and all that it sent has been received.
    Gone(MemberId),
    /// To be woken once the node's lock is released.
    Wake(Waker),
}

/// Bytes that follow a message, and are copied straight to where their receiver will find them.
pub struct Bulk<'a> {
    /// How many they are.
    pub len: u32,
    /// Writes them.
    pub fill: &'a mut dyn FnMut(&mut [u8]) -> Result<(), Unmapped>,
}

impl Bulk<'_> {
    /// Makes them part of the message, which to the receiver is the same.
    pub fn append_to(self, message: &mut Vec<u8>) -> Result<(), Unmapped> {
        let start = message.len();
        message.resize(start + self.len as usize, 0);
        (self.fill)(&mut message[start..])
    }
}

/// Has a node take what is incoming.
pub type CatchUp = Box<dyn Fn() + Send + Sync>;

/// A node's way to the others. Between two nodes, messages are neither lost nor reordered.
pub trait Uplink: Send {
    /// Asks the registry. Any news that the question causes has reached all nodes on return.
    fn ask(&mut self, question: Question) -> Result<Answer>;

    /// The machine's rdma_cm, from device `nic`. It calls `catch_up`, with no lock held, to have the
    /// node take what is incoming.
    fn connection_manager(&self, nic: u32, catch_up: CatchUp) -> Box<dyn Manager>;

    /// The next thing that has happened.
    fn next_incoming(&mut self) -> Option<Incoming>;

    /// Whether that is worth asking. It is called often, and must be quick.
    fn may_have_incoming(&self) -> bool {
        true
    }

    /// This process's share of a device's counters.
    fn counts(&self, nic: u32) -> Option<&Counts>;

    /// The other process that has `block`, if one has.
    fn reach(&mut self, block: Block) -> Option<MemberId>;

    /// Whether to send more to `member`.
    fn pressure(&mut self, member: MemberId) -> Pressure;

    /// Queues a message, whatever the pressure. One that `is_urgent` wakes even a node that polls.
    /// It fails only if its bulk does.
    fn send(
        &mut self,
        member: MemberId,
        message: &[u8],
        bulk: Option<Bulk<'_>>,
        is_urgent: bool,
    ) -> Result<(), Unmapped>;

    /// Ends a run of sends, and wakes the nodes that they were for.
    fn flush(&mut self);

    /// Waits for a message, for about as long as a poll takes.
    fn linger(&self) {}

    /// Waits for a message, for about as long as a wake-up takes, unless that has lately been in
    /// vain. Says whether it has waited. Messages that came meanwhile have then woken nobody.
    fn keep_watch(&mut self) -> bool {
        false
    }

    /// Notes which messages have arrived so far.
    fn mark(&mut self);

    /// Replaces `message` by the next one from any process. Says whose it is, and where its bulk
    /// lies. [`release`](Self::release) must come before the next.
    fn receive(&mut self, message: &mut Vec<u8>, up_to_mark: bool) -> Option<(MemberId, Span)>;

    /// The last message has been handled, and its bulk is no longer in use.
    fn release(&mut self);

    /// Has all that arrives wake this node, until it next wakes. Says whether something has
    /// arrived already, or a queued message can now leave.
    fn wake_for_everything(&mut self) -> bool;

    /// The host has crashed, and this process had a device of it open.
    fn go_down_with_host(&mut self, why: &str);

    /// Wakes this node.
    fn wake(&mut self);
}

impl Remote {
    pub fn go_down_with_host(&mut self, why: &str) {
        self.uplink.go_down_with_host(why);
    }
}
