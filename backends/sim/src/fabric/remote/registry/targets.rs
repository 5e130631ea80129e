//! XRC domains and target QPs, which last as long as any process holds them.

use std::collections::{BTreeMap, BTreeSet};

use verbsim_api::{QpMask, QpState, Qpn, Result};

use super::{Item, MemberId, News};
use crate::model::{Announcement, Block, DomainName, TargetChange, check_opening};

/// A device, and a file's identity.
type File = (u32, (u64, u64));
/// A device, and a target's number on it.
type Place = (u32, Qpn);

struct Domain {
    file: Option<File>,
    /// A process appears once for each handle.
    holders: Vec<MemberId>,
}

struct Target {
    /// Its creation, and what has happened to it since it was last in RESET.
    history: Vec<TargetChange>,
    holders: Vec<MemberId>,
    copies: BTreeSet<MemberId>,
}

#[derive(Default)]
pub(super) struct Targets {
    domains: BTreeMap<DomainName, Domain>,
    last_domain: u64,
    targets: BTreeMap<Place, Target>,
}

fn release(holders: &mut Vec<MemberId>, id: MemberId) {
    if let Some(index) = holders.iter().position(|&holder| holder == id) {
        holders.swap_remove(index);
    }
}

fn news_of((nic, qpn): Place, change: TargetChange) -> News {
    News(Item::Announced { home: None, nic, what: Announcement::Target(qpn, change) })
}

impl Targets {
    pub fn open_domain(
        &mut self,
        id: MemberId,
        file: Option<File>,
        create: bool,
        exclusive: bool,
    ) -> Result<DomainName> {
        let mut named = self.domains.iter().filter(|_| file.is_some());
        let found = named.find(|(_, domain)| domain.file == file).map(|(&name, _)| name);
        if file.is_some() {
            check_opening(found.is_some(), create, exclusive)?;
        }
        let name = found.unwrap_or_else(|| {
            self.last_domain += 1;
            DomainName(self.last_domain)
        });
        self.domains.entry(name).or_insert(Domain { file, holders: Vec::new() }).holders.push(id);
        Ok(name)
    }

    pub fn close_domain(&mut self, id: MemberId, name: DomainName) {
        let Some(domain) = self.domains.get_mut(&name) else { return };
        release(&mut domain.holders, id);
        if domain.holders.is_empty() {
            self.domains.remove(&name);
        }
    }

    pub fn has_one_in(&self, block: Block) -> bool {
        self.targets.keys().any(|(_, qpn)| Block::of(qpn.0) == block)
    }

    pub fn copy(&mut self, id: MemberId, place: Place) -> Vec<TargetChange> {
        let Some(target) = self.targets.get_mut(&place) else { return Vec::new() };
        target.copies.insert(id);
        target.history.clone()
    }

    pub fn change(
        &mut self,
        id: MemberId,
        place: Place,
        change: TargetChange,
        news: &mut Vec<(MemberId, News)>,
    ) {
        if let TargetChange::Created(_) = change {
            let target = Target { history: vec![change], holders: vec![id], copies: [id].into() };
            self.targets.insert(place, target);
            return;
        }
        let Some(target) = self.targets.get_mut(&place) else { return };
        match &change {
            TargetChange::Opened => return target.holders.push(id),
            TargetChange::Released => {
                release(&mut target.holders, id);
                return self.remove_if_unheld(place, news);
            }
            TargetChange::Modified(attr)
                if attr.mask.contains(QpMask::STATE) && attr.state == QpState::RESET =>
            {
                target.history.truncate(1);
            }
            _ => target.history.push(change.clone()),
        }
        let others = target.copies.iter().filter(|&&other| other != id);
        news.extend(others.map(|&other| (other, news_of(place, change.clone()))));
    }

    fn remove_if_unheld(&mut self, place: Place, news: &mut Vec<(MemberId, News)>) {
        let unheld = self.targets.extract_if(place..=place, |_, target| target.holders.is_empty());
        let copies = unheld.flat_map(|(_, target)| target.copies);
        news.extend(copies.map(|id| (id, news_of(place, TargetChange::Gone))));
    }

    pub fn leave(&mut self, id: MemberId, news: &mut Vec<(MemberId, News)>) {
        self.domains.retain(|_, domain| {
            domain.holders.retain(|&holder| holder != id);
            !domain.holders.is_empty()
        });
        let mut touched = Vec::new();
        for (&place, target) in &mut self.targets {
            if target.copies.remove(&id) {
                target.holders.retain(|&holder| holder != id);
                touched.push(place);
            }
        }
        touched.into_iter().for_each(|place| self.remove_if_unheld(place, news));
    }
}
