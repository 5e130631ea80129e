//! What an operator asks of a running fabric: faults for all nodes, and a report from each.

use verbsim_api::Result;

use super::orders::Orders;
use super::{Item, News, Registry};
use crate::Fault;
use crate::fabric::remote::MemberId;
use crate::fabric::world::World;

/// How many objects of each kind a report lists.
const MOST_LINES: usize = 500;

impl Registry {
    /// Whether the fault makes sense on this fabric.
    pub fn check_fault(&self, fault: &Fault) -> Result<()> {
        fault.check()?;
        Ok(self.shared.with(|world| world.check_places(fault, |_| false))?)
    }

    /// Makes something go wrong from now on, in every process, present or to come.
    pub fn inject(&mut self, fault: &Fault) -> Result<()> {
        self.check_fault(fault)?;
        let at = self.shared.with(|world| {
            let now = world.io.now;
            world.inject(fault.clone(), now).map(|()| now)
        })?;
        // All must agree on an outage, so its chance is the hub's to take.
        if !fault.effect.is_outage() {
            self.order(|orders| orders.inject(fault, at));
        } else if self.shared.with(|world| world.latest_outage_strikes()) {
            self.order(|orders| orders.inject(&Fault { chance: None, ..fault.clone() }, at));
        }
        Ok(())
    }

    /// Ends every fault.
    pub fn heal_all(&mut self) {
        let at = self.shared.with(|world| {
            _ = world.heal(None, world.io.now);
            world.io.now
        });
        self.order(|orders| orders.heal_all(at));
    }

    /// The faults that hold or are still to begin, in their text form.
    pub fn standing_faults(&self) -> Vec<String> {
        self.shared.with(|world| {
            let standing = world.io.faults.list.iter().filter(|it| !it.has_ended(world.io.now));
            standing.map(|active| active.fault.to_string()).collect()
        })
    }

    fn order(&mut self, give: impl FnOnce(&mut Orders) -> Item) {
        let item = give(&mut self.orders);
        self.news.extend(self.members.keys().map(|&id| (id, News(item.clone()))));
    }

    /// Forgets every process's report, and asks each for a new one.
    pub fn call_for_reports(&mut self) {
        for (&id, member) in &mut self.members {
            member.report = None;
            self.news.push((id, News(Item::CallForReport)));
        }
    }

    /// What a process has said of its objects, if it has answered.
    pub fn report_of(&self, id: MemberId) -> Option<&[String]> {
        self.members.get(&id)?.report.as_deref()
    }

    /// The same for what the hub has itself, which is rdma_cm's.
    pub fn own_report(&self) -> Vec<String> {
        self.shared.with(|world| world.report())
    }
}

impl World {
    pub(in crate::fabric::remote) fn report(&self) -> Vec<String> {
        self.describe_objects(MOST_LINES, true)
    }
}
