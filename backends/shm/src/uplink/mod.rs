//! A member's links to the others, and the notices that come from the hub.

mod outbound;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use verbsim_api::cm::Manager;
use verbsim_api::{Errno, Error, Result};
use verbsim_sim::remote::{
    Answer, Block, Bulk, CatchUp, Counts, Incoming, MemberId, Pressure, Question, Span, Unmapped,
    Uplink,
};

use crate::line::Line;
use crate::lock;
use crate::manager::{HubManager, Watches};
use crate::protocol::{Notice, Request, Way};
use crate::shared::{Arena, Bell, Bells, Consumer, Producer, RingPlace, Share};
use crate::vigil::Vigil;
use outbound::Outbound;

/// How often a poll looks at the rings before it gives up.
const LOOKS: usize = 8;

struct Inbound {
    member: MemberId,
    place: RingPlace,
    ring: Consumer,
    bell: Bell,
}

impl Inbound {
    fn pass(&mut self) {
        if self.ring.pass() {
            self.bell.ring(false);
        }
    }
}

#[inline]
fn has_messages(links: &[Inbound]) -> bool {
    links.iter().any(|link| !link.ring.is_empty())
}

pub(crate) struct Links {
    line: Arc<Line>,
    arena: Arena,
    bells: Bells,
    own_bell: Bell,
    share: Share,
    watches: Arc<Watches>,
    owners: BTreeMap<Block, MemberId>,
    outbound: BTreeMap<MemberId, Outbound>,
    /// Those of them that need a flush.
    unflushed: Vec<MemberId>,
    inbound: Vec<Inbound>,
    /// Whose turn it is to be read.
    next_inbound: usize,
    /// The ring whose first record is in use, and so must stay.
    lent: Option<RingPlace>,
    /// Why to leave, once that is over.
    cause_to_leave: Option<Error>,
    /// Members that have ended, and whose last messages are still to be read.
    ending: Vec<MemberId>,
    incoming: VecDeque<Incoming>,
    vigil: Vigil,
    has_left: bool,
}

impl Links {
    pub fn new(line: Arc<Line>, arena: Arena, bells: Bells, own_bell: Bell, share: Share) -> Self {
        Self {
            line,
            arena,
            bells,
            own_bell,
            share,
            watches: Arc::default(),
            owners: BTreeMap::new(),
            outbound: BTreeMap::new(),
            unflushed: Vec::new(),
            inbound: Vec::new(),
            next_inbound: 0,
            lent: None,
            cause_to_leave: None,
            ending: Vec::new(),
            incoming: VecDeque::new(),
            vigil: Vigil::default(),
            has_left: false,
        }
    }

    #[cold]
    fn read_notices(&mut self) -> Result<()> {
        for notice in self.line.ask::<Vec<Notice>>(&Request::Notices)? {
            match notice {
                Notice::Linked(Way { member, bell, ring: place }) => {
                    let ring = Consumer::map(&self.arena, place)?;
                    self.inbound.push(Inbound { member, place, ring, bell: self.bells.get(bell) });
                }
                Notice::Gone(member) => self.ending.push(member),
                Notice::News(news) => self.incoming.push_back(Incoming::News(news)),
                Notice::Woken(number) => {
                    let watch = lock(&self.watches).remove(&number);
                    self.incoming.extend(watch.map(|(waker, _)| Incoming::Wake(waker)));
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn link_to(&mut self, block: Block) -> Result<Option<MemberId>> {
        let way = self.line.ask::<Option<Way>>(&Request::Reach(block))?;
        let Some(Way { member, bell, ring: place }) = way else { return Ok(None) };
        if !self.outbound.contains_key(&member) {
            let ring = Producer::map(&self.arena, place)?;
            self.outbound.insert(member, Outbound::new(place, ring, self.bells.get(bell)));
        }
        self.owners.insert(block, member);
        Ok(Some(member))
    }

    /// Without the hub nobody would hear of a death, and a link that cannot be made or read would
    /// hold up its far end for ever. So the member leaves, and to both sides the other has died.
    #[cold]
    fn leave(&mut self, cause: Error) {
        if self.lent.is_some() {
            self.cause_to_leave.get_or_insert(cause);
            return;
        }
        if !std::mem::replace(&mut self.has_left, true) {
            let message = format!("verbsim: this process has lost the fabric: {cause}\n");
            _ = rustix::io::write(std::io::stderr(), message.as_bytes());
            self.own_bell.ring(true);
        }
        self.line.hang_up();
        self.inbound.clear();
        self.ending.extend(self.outbound.keys());
        let watches = std::mem::take(&mut *lock(&self.watches));
        self.incoming.extend(watches.into_values().map(|(waker, _)| Incoming::Wake(waker)));
    }

    /// Forgets a member that has ended, once all that it sent has been read.
    fn bury(&mut self) -> Option<MemberId> {
        let has_unread = |member: &MemberId| {
            self.inbound.iter().any(|link| link.member == *member && !link.ring.is_empty())
        };
        let index = self.ending.iter().position(|member| !has_unread(member))?;
        let member = self.ending.swap_remove(index);
        self.owners.retain(|_, owner| *owner != member);
        let inbound = self.inbound.extract_if(.., |link| link.member == member);
        let outbound = self.outbound.remove(&member).map(|link| link.place);
        for place in inbound.map(|link| link.place).chain(outbound) {
            _ = self.line.ask::<()>(&Request::Release(place));
        }
        Some(member)
    }
}

impl Uplink for Links {
    fn ask(&mut self, question: Question) -> Result<Answer> {
        self.line.ask(&Request::Registry(question))
    }

    fn connection_manager(&self, nic: u32, catch_up: CatchUp) -> Box<dyn Manager> {
        Box::new(HubManager::new(nic, Arc::clone(&self.line), catch_up, Arc::clone(&self.watches)))
    }

    fn next_incoming(&mut self) -> Option<Incoming> {
        while self.own_bell.take_post() {
            if let Err(error) = self.read_notices() {
                self.leave(error);
            }
        }
        self.incoming.pop_front().or_else(|| self.bury().map(Incoming::Gone))
    }

    fn may_have_incoming(&self) -> bool {
        self.own_bell.has_post() || !self.incoming.is_empty() || !self.ending.is_empty()
    }

    fn counts(&self, nic: u32) -> Option<&Counts> {
        self.share.of_device(nic as usize)
    }

    fn reach(&mut self, block: Block) -> Option<MemberId> {
        if let Some(&member) = self.owners.get(&block) {
            return Some(member);
        }
        self.link_to(block).unwrap_or_else(|error| {
            self.leave(Error::new(error.errno(), format!("cannot link to a peer: {error}")));
            None
        })
    }

    fn pressure(&mut self, member: MemberId) -> Pressure {
        self.outbound.get_mut(&member).map_or(Pressure::Clear, Outbound::pressure)
    }

    fn send(
        &mut self,
        member: MemberId,
        message: &[u8],
        bulk: Option<Bulk<'_>>,
        is_urgent: bool,
    ) -> Result<(), Unmapped> {
        let Some(link) = self.outbound.get_mut(&member) else { return Ok(()) };
        if !link.needs_flush() {
            self.unflushed.push(member);
        }
        link.send(message, bulk, is_urgent)
    }

    fn flush(&mut self) {
        if self.unflushed.is_empty() {
            return;
        }
        self.unflushed.retain(|member| {
            self.outbound.get_mut(member).is_some_and(|link| {
                link.flush();
                link.needs_flush()
            })
        });
    }

    fn linger(&self) {
        for _ in 0..LOOKS {
            if has_messages(&self.inbound) {
                return;
            }
            std::hint::spin_loop();
        }
    }

    fn keep_watch(&mut self) -> bool {
        let is_due = self.vigil.is_due();
        if is_due {
            self.own_bell.muffled(|| self.vigil.keep(|| has_messages(&self.inbound)));
        }
        is_due
    }

    fn mark(&mut self) {
        self.inbound.iter_mut().for_each(|link| link.ring.mark());
    }

    fn receive(&mut self, message: &mut Vec<u8>, up_to_mark: bool) -> Option<(MemberId, Span)> {
        let count = self.inbound.len();
        for _ in 0..count {
            self.next_inbound =
                if self.next_inbound + 1 < count { self.next_inbound + 1 } else { 0 };
            let link = &mut self.inbound[self.next_inbound];
            if up_to_mark && !link.ring.is_before_mark() {
                continue;
            }
            match link.ring.peek(message) {
                Ok(None) => {}
                Ok(Some(bulk)) => {
                    self.lent = Some(link.place);
                    return Some((link.member, bulk));
                }
                Err(_) => {
                    self.leave(Error::new(Errno::EIO, "a ring has been overwritten"));
                    return None;
                }
            }
        }
        None
    }

    fn release(&mut self) {
        let lent = self.lent.take();
        self.inbound.iter_mut().filter(|link| Some(link.place) == lent).for_each(Inbound::pass);
        if let Some(cause) = self.cause_to_leave.take() {
            self.leave(cause);
        }
        // It may have been the last that kept its sender from being buried.
        if !self.ending.is_empty() {
            self.wake();
        }
    }

    fn wake_for_everything(&mut self) -> bool {
        self.own_bell.want_everything();
        let can_send = |member: &MemberId| {
            self.outbound.get_mut(member).is_some_and(Outbound::can_send_backlog)
        };
        has_messages(&self.inbound) || self.unflushed.iter().any(can_send)
    }

    /// A real process would be gone, with no chance to clean up.
    fn go_down_with_host(&mut self, why: &str) {
        let line = format!("verbsim: {why}, and this process ends with it\n");
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
        _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }

    fn wake(&mut self) {
        self.own_bell.ring(true);
    }
}
