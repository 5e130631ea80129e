//! A device that several processes use. Each has a model of it that holds its own objects, with
//! numbers from its own blocks, and announces what the others must know.

#[cfg(feature = "fuzzing")]
mod forge;

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use verbsim_api::{Gid, Qpn};

use super::ethernet::Rule;
use super::qp::TargetChange;
use super::xrc::DomainName;
use super::{Core, Io, Neighbours, Nic};

/// How many QP and SRQ numbers a process gets at a time.
const BLOCK_LEN: u32 = 4096;

/// A run of QP and SRQ numbers, on every device. It tells whose a number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Block(u16);

impl Block {
    /// The first block has the management QPs, and the last the number that means multicast.
    pub(crate) const USABLE: Range<u16> = 1..0xfff;

    pub(crate) fn new(index: u16) -> Self {
        Self(index)
    }

    pub(crate) fn of(number: u32) -> Self {
        Self(((number & 0xff_ffff) / BLOCK_LEN) as u16)
    }

    fn start(self) -> u32 {
        u32::from(self.0) * BLOCK_LEN
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Announcement {
    DomainClosed(DomainName),
    Target(Qpn, TargetChange),
    Listens { group: Gid, listens: bool },
    Rule { port: u8, rule: Box<Rule>, is_added: bool },
}

#[derive(Default)]
pub(super) struct Sharing {
    blocks: BTreeSet<Block>,
    announcements: Vec<Announcement>,
}

impl Core {
    pub(super) fn announce(&mut self, what: impl FnOnce() -> Announcement) {
        if let Some(sharing) = &mut self.sharing {
            sharing.announcements.push(what());
        }
    }

    /// `number` if this process may use it, and else the next that it may.
    pub(super) fn own_number_from(&self, number: u32) -> u32 {
        let Some(Sharing { blocks, .. }) = &self.sharing else { return number };
        let block = blocks.range(Block::of(number)..).next().or(blocks.first());
        block.filter(|&&block| block != Block::of(number)).map_or(number, |block| block.start())
    }
}

impl Nic {
    /// Makes it one of several models of its device. Its connections count on from `serial`, which
    /// must lie beyond those of any earlier process.
    pub fn share(&mut self, serial: u64) {
        self.core.sharing = Some(Sharing::default());
        self.core.last_serial = serial;
    }

    /// Whether it should get another block. Half stay free, so that none comes round again soon.
    pub fn lacks_numbers(&self) -> bool {
        let used = (self.qps.len() + self.reserved_qpns.len()).max(self.core.srq_numbers.len());
        let is_short = |sharing: &Sharing| used >= sharing.blocks.len() * (BLOCK_LEN as usize / 2);
        self.core.sharing.as_ref().is_some_and(is_short)
    }

    pub fn grant(&mut self, block: Block) {
        let Core { sharing: Some(sharing), random, last_srqn, .. } = &mut self.core else { return };
        if sharing.blocks.is_empty() {
            let mut anywhere = || block.start() + random.below(BLOCK_LEN.into()) as u32;
            (self.next_qpn, last_srqn.0) = (anywhere(), anywhere());
        }
        sharing.blocks.insert(block);
    }

    #[inline]
    pub fn has_announcements(&self) -> bool {
        self.core.sharing.as_ref().is_some_and(|sharing| !sharing.announcements.is_empty())
    }

    pub fn take_announcements(&mut self) -> Vec<Announcement> {
        let sharing = self.core.sharing.as_mut();
        sharing.map(|sharing| std::mem::take(&mut sharing.announcements)).unwrap_or_default()
    }

    /// Does what another process has done, without announcing it again.
    pub fn follow(&mut self, io: &mut Io, what: &Announcement, neighbours: &dyn Neighbours) {
        let own = self.take_announcements();
        match what {
            Announcement::Target(qpn, change) => self.follow_target(io, *qpn, change, neighbours),
            Announcement::Rule { port, rule, is_added } => {
                self.follow_rule(io, *port, rule, *is_added);
            }
            Announcement::DomainClosed(_) | Announcement::Listens { .. } => {}
        }
        if let Some(sharing) = &mut self.core.sharing {
            sharing.announcements = own;
        }
    }
}
