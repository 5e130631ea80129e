//! A node's dealings with the registry: its numbers, what it announces, and the news of others.

use verbsim_api::{Errno, Error, Qpn, Result, XrcdInit};

use super::registry::{Item, Query, Reply};
use super::{Answer, Incoming, News, Question, Remote};
use crate::fabric::world::World;
use crate::model::{Announcement, Block, DomainName, FileId, Nic, Subscription};

impl Remote {
    fn ask(&mut self, query: Query) -> Result<Reply> {
        self.uplink.ask(Question(query)).map(|Answer(reply)| reply)
    }

    fn note(&mut self, home: Block, nic: u32, what: &Announcement) {
        match *what {
            Announcement::Listens { group, listens } => {
                let listeners = self.listeners.entry(group).or_default();
                let listener = (home, nic);
                _ = if listens { listeners.insert(listener) } else { listeners.remove(&listener) };
                if listeners.is_empty() {
                    self.listeners.remove(&group);
                }
            }
            Announcement::Rule { is_added, .. } => {
                let rules = self.steerers.remove(&home).unwrap_or(0);
                let rules = if is_added { rules + 1 } else { rules.saturating_sub(1) };
                self.steerers.extend((rules > 0).then_some((home, rules)));
            }
            _ => {}
        }
    }
}

fn mismatch() -> Error {
    Error::new(Errno::EIO, "the fabric's hub has answered another question")
}

#[cfg(unix)]
fn identity(file: &FileId) -> Option<(u64, u64)> {
    Some((file.dev(), file.ino()))
}

#[cfg(not(unix))]
fn identity(_: &FileId) -> Option<(u64, u64)> {
    None
}

impl World {
    /// Makes sure that a device has a number for one more QP, work queue or SRQ.
    pub(in crate::fabric) fn provide_number(&mut self, nic: u32) -> Result<()> {
        let lacks = self.nics[nic as usize].lacks_numbers();
        let Some(remote) = self.remote.as_mut().filter(|_| lacks) else { return Ok(()) };
        let Reply::Block(block) = remote.ask(Query::Block)? else { return Err(mismatch()) };
        remote.blocks.insert(block);
        self.nics.iter_mut().for_each(|nic| nic.grant(block));
        Ok(())
    }

    /// The XRC domain to open.
    pub(in crate::fabric) fn find_domain(
        &mut self,
        nic: u32,
        init: &XrcdInit<'_>,
        file: Option<&FileId>,
    ) -> Result<DomainName> {
        let device = &mut self.nics[nic as usize];
        device.check_xrc()?;
        let Some(remote) = &mut self.remote else { return device.find_domain(init, file) };
        let (file, create, exclusive) = (file.and_then(identity), init.create, init.exclusive);
        match remote.ask(Query::Domain { nic, file, create, exclusive })? {
            Reply::Domain(name) => Ok(name),
            _ => Err(mismatch()),
        }
    }

    /// Makes a copy of an XRC target that only other processes have.
    pub(in crate::fabric) fn copy_target(&mut self, nic: u32, qpn: Qpn) {
        let Some(device) = self.nics.get_mut(nic as usize) else { return };
        let Some(remote) = self.remote.as_mut().filter(|_| !device.has_qp(qpn)) else { return };
        if let Ok(Reply::History(changes)) = remote.ask(Query::Target { nic, qpn }) {
            for change in changes {
                device.follow(&mut self.io, &Announcement::Target(qpn, change), &self.network);
            }
        }
    }

    /// Tells the registry what the devices have done. If it has ended, so have all who would care.
    #[inline]
    pub(in crate::fabric) fn publish(&mut self) {
        if self.remote.is_some()
            && (!self.io.subscriptions.is_empty() || self.nics.iter().any(Nic::has_announcements))
        {
            self.announce();
        }
    }

    #[cold]
    fn announce(&mut self) {
        let Some(remote) = &mut self.remote else { return };
        for &Subscription { nic, group, listens } in &self.io.subscriptions {
            _ = remote.ask(Query::Announce(nic, Announcement::Listens { group, listens }));
        }
        for (nic, device) in (0..).zip(&mut self.nics) {
            for what in device.take_announcements() {
                _ = remote.ask(Query::Announce(nic, what));
            }
        }
    }

    #[inline]
    pub(super) fn follow_news(&mut self) {
        if self.remote.as_ref().is_some_and(|remote| remote.uplink.may_have_incoming()) {
            self.take_incoming();
        }
    }

    #[cold]
    fn take_incoming(&mut self) {
        while let Some(remote) = &mut self.remote
            && let Some(incoming) = remote.uplink.next_incoming()
        {
            match incoming {
                Incoming::Wake(waker) => self.watchers.woken.push(waker),
                Incoming::Gone(member) => self.stop_waiting_for(member),
                Incoming::News(News(Item::Joined(group, joined))) => self.groups.set(group, joined),
                // The hub has taken it, so it is sound.
                Incoming::News(News(Item::Fault(text, at))) => {
                    _ = text.parse().map(|fault| self.inject(fault, at));
                }
                Incoming::News(News(Item::HealAll(at))) => _ = self.heal(None, at),
                Incoming::News(News(Item::CallForReport)) => {
                    let report = Query::Report(self.report());
                    _ = self.remote.as_mut().map(|remote| remote.ask(report));
                }
                Incoming::News(News(Item::Announced { home, nic, what })) => {
                    home.into_iter().for_each(|home| remote.note(home, nic, &what));
                    if let Some(device) = self.nics.get_mut(nic as usize) {
                        device.follow(&mut self.io, &what, &self.network);
                    }
                    self.settle();
                }
            }
        }
    }
}
