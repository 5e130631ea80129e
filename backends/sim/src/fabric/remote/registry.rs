//! What the processes of one machine share, as the kernel would keep it: whose each number is, XRC
//! domains and targets, who listens and steers, and rdma_cm.

mod condition;
mod control;
mod orders;
mod recording;
mod targets;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use verbsim_api::cm::Manager;
use verbsim_api::{Errno, Error, Gid, Qpn, Result};

use super::MemberId;
use crate::fabric::groups::Joined;
use crate::fabric::shared::Shared;
use crate::fabric::{FabricBuilder, cm};
use crate::model::{Announcement, Block, DomainName, TargetChange, Time};
use crate::scenario::HostPlan;
pub use condition::Condition;
use targets::Targets;

/// From a node to the registry.
#[derive(Serialize, Deserialize)]
pub struct Question(pub(super) Query);

/// From the registry to the node that has asked.
#[derive(Serialize, Deserialize)]
pub struct Answer(pub(super) Reply);

/// From the registry to a node that has not asked.
#[derive(Clone, Serialize, Deserialize)]
pub struct News(pub(super) Item);

#[derive(Serialize, Deserialize)]
pub(super) enum Query {
    Block,
    /// A file is its device and inode. Whoever has its domain open keeps it open.
    Domain {
        nic: u32,
        file: Option<(u64, u64)>,
        create: bool,
        exclusive: bool,
    },
    Target {
        nic: u32,
        qpn: Qpn,
    },
    Announce(u32, Announcement),
    Report(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Done,
    Block(Block),
    Domain(DomainName),
    /// What makes a copy of a target; nothing if there is none.
    History(Vec<TargetChange>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Item {
    /// `home` is one of the announcer's blocks, where it matters who that is.
    Announced {
        home: Option<Block>,
        nic: u32,
        what: Announcement,
    },
    Joined(Gid, Option<Joined>),
    /// In its text form, and when it was injected.
    Fault(String, Time),
    HealAll(Time),
    CallForReport,
}

#[derive(Default)]
struct Member {
    blocks: Vec<Block>,
    /// Its listeners and rules, by device, as they were announced.
    standing: Vec<(u32, Announcement)>,
    report: Option<Vec<String>>,
}

/// The hub's half of a fabric between processes.
pub struct Registry {
    /// It has the devices and no QP. It runs rdma_cm, and the subnet administrator.
    shared: Arc<Shared>,
    members: BTreeMap<MemberId, Member>,
    owners: BTreeMap<Block, MemberId>,
    last_block: u16,
    targets: Targets,
    /// InfiniBand's groups, as the nodes last heard of them.
    joined: BTreeMap<Gid, Joined>,
    /// What has been done to the fabric, which each new node goes through too.
    orders: orders::Orders,
    news: Vec<(MemberId, News)>,
}

impl Registry {
    /// Builds these hosts.
    pub fn new(settings: &FabricBuilder, hosts: &[HostPlan]) -> Result<Self> {
        let shared = Shared::threaded(settings)?;
        super::add_hosts(&shared, hosts)?;
        shared.with(|world| world.is_one_machine = true);
        let (members, owners, last_block, targets, joined, orders, news) = Default::default();
        Ok(Self { shared, members, owners, last_block, targets, joined, orders, news })
    }

    /// The rdma_cm of the host that has device `nic`. Its calls can cause news.
    pub fn connection_manager(&self, nic: u32) -> Result<Box<dyn Manager>> {
        match self.shared.with(|world| (nic as usize) < world.nics.len()) {
            true => Ok(cm::open_unchecked(&self.shared, nic, None)),
            false => Err(Error::from_errno(Errno::ENODEV)),
        }
    }

    /// Whose `block` is.
    pub fn owner(&self, block: Block) -> Option<MemberId> {
        self.owners.get(&block).copied()
    }

    /// Has a process get news from now on, starting with all that stands.
    pub fn join(&mut self, id: MemberId) {
        self.members.entry(id).or_default();
        for Member { blocks, standing, .. } in self.members.values() {
            let home = blocks.first().copied();
            let items =
                standing.iter().cloned().map(|(nic, what)| Item::Announced { home, nic, what });
            self.news.extend(items.map(|item| (id, News(item))));
        }
        let groups = self.joined.iter().map(|(&gid, it)| Item::Joined(gid, Some(it.clone())));
        self.news.extend(groups.chain(self.orders.items().cloned()).map(|item| (id, News(item))));
    }

    /// Answers a node.
    pub fn answer(&mut self, id: MemberId, Question(query): Question) -> Result<Answer> {
        Ok(Answer(match query {
            Query::Block => Reply::Block(self.lease(id)?),
            Query::Domain { nic, file, create, exclusive } => {
                let file = file.map(|file| (nic, file));
                Reply::Domain(self.targets.open_domain(id, file, create, exclusive)?)
            }
            Query::Target { nic, qpn } => Reply::History(self.targets.copy(id, (nic, qpn))),
            Query::Announce(nic, what) => {
                self.announce(id, nic, what);
                Reply::Done
            }
            Query::Report(lines) => {
                self.members.entry(id).or_default().report = Some(lines);
                Reply::Done
            }
        }))
    }

    /// Takes back all that a process had.
    pub fn leave(&mut self, id: MemberId) {
        let Some(Member { blocks, standing, .. }) = self.members.remove(&id) else { return };
        for (nic, what) in standing {
            self.broadcast(
                id,
                Item::Announced { home: blocks.first().copied(), nic, what: undo(what) },
            );
        }
        blocks.iter().for_each(|block| _ = self.owners.remove(block));
        self.targets.leave(id, &mut self.news);
    }

    /// What each process is yet to be told.
    pub fn take_news(&mut self) -> Vec<(MemberId, News)> {
        for (group, joined) in self.shared.with(|world| world.groups.changes_since(&self.joined)) {
            match &joined {
                Some(joined) => self.joined.insert(group, joined.clone()),
                None => self.joined.remove(&group),
            };
            let news = News(Item::Joined(group, joined));
            self.news.extend(self.members.keys().map(|&id| (id, news.clone())));
        }
        std::mem::take(&mut self.news)
    }

    /// Blocks are given out in a circle, so that a dead process's QP numbers stay dead for long.
    fn lease(&mut self, id: MemberId) -> Result<Block> {
        let later = Block::USABLE.filter(|&index| index > self.last_block);
        let is_free = |&index: &u16| {
            let block = Block::new(index);
            !self.owners.contains_key(&block) && !self.targets.has_one_in(block)
        };
        let index = later.chain(Block::USABLE).find(is_free);
        self.last_block = index.ok_or_else(|| {
            Error::new(Errno::ENOMEM, "the fabric's processes have taken all QP numbers")
        })?;
        let block = Block::new(self.last_block);
        self.owners.insert(block, id);
        self.members.entry(id).or_default().blocks.push(block);
        Ok(block)
    }

    fn announce(&mut self, id: MemberId, nic: u32, what: Announcement) {
        let member = self.members.entry(id).or_default();
        match what {
            Announcement::DomainClosed(name) => return self.targets.close_domain(id, name),
            Announcement::Target(qpn, change) => {
                return self.targets.change(id, (nic, qpn), change, &mut self.news);
            }
            Announcement::Listens { listens: true, .. }
            | Announcement::Rule { is_added: true, .. } => {
                member.standing.push((nic, what.clone()));
            }
            Announcement::Listens { .. } | Announcement::Rule { .. } => {
                let is_it =
                    |(on, stood): &(u32, Announcement)| *on == nic && is_about_same(stood, &what);
                if let Some(index) = member.standing.iter().rposition(is_it) {
                    member.standing.remove(index);
                }
            }
        }
        let home = member.blocks.first().copied();
        self.broadcast(id, Item::Announced { home, nic, what });
    }

    fn broadcast(&mut self, from: MemberId, item: Item) {
        let others = self.members.keys().filter(|&&id| id != from);
        self.news.extend(others.map(|&id| (id, News(item.clone()))));
    }
}

fn undo(mut what: Announcement) -> Announcement {
    if let Announcement::Listens { listens: stands, .. }
    | Announcement::Rule { is_added: stands, .. } = &mut what
    {
        *stands = false;
    }
    what
}

fn is_about_same(one: &Announcement, other: &Announcement) -> bool {
    use Announcement::{Listens, Rule};
    match (one, other) {
        (Listens { group, .. }, Listens { group: its, .. }) => group == its,
        (Rule { port, rule, .. }, Rule { port: on, rule: its, .. }) => (port, rule) == (on, its),
        _ => false,
    }
}
