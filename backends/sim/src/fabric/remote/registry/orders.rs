//! What has been done to a fabric, as far as a process that joins it must go through that too.
//!
//! An outage stays for good, since it moves GIDs and counts as a reboot. Any other fault leaves no
//! trace once it has ended.

use super::Item;
use crate::Fault;
use crate::model::Time;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Outage,
    /// Another fault, and when it ends by itself.
    Passing(Option<Time>),
    Healing,
}

#[derive(Default)]
pub(super) struct Orders(Vec<(Kind, Item)>);

impl Orders {
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.0.iter().map(|(_, item)| item)
    }

    /// Gives the news of it.
    pub fn inject(&mut self, fault: &Fault, now: Time) -> Item {
        self.0.retain(|(kind, _)| !matches!(*kind, Kind::Passing(Some(end)) if end <= now));
        let kind = match fault.effect.is_outage() {
            true => Kind::Outage,
            false => Kind::Passing(fault.lasting.map(|lasting| now + fault.after + lasting)),
        };
        let item = Item::Fault(fault.to_string(), now);
        self.0.push((kind, item.clone()));
        item
    }

    /// Gives the news of it.
    pub fn heal_all(&mut self, now: Time) -> Item {
        self.0.retain(|(kind, _)| !matches!(kind, Kind::Passing(_)));
        if matches!(self.0.last(), Some((Kind::Outage, _))) {
            self.0.push((Kind::Healing, Item::HealAll(now)));
        }
        Item::HealAll(now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn second(count: u64) -> Time {
        Time::ZERO + Duration::from_secs(count)
    }

    fn seconds_kept(orders: &Orders) -> Vec<u64> {
        let time_of = |item: &Item| match *item {
            Item::Fault(_, at) | Item::HealAll(at) => at.elapsed().as_secs(),
            _ => unreachable!(),
        };
        orders.items().map(time_of).collect()
    }

    #[test]
    fn what_has_ended_is_forgotten_unless_it_was_an_outage() {
        let (mut orders, brief) =
            (Orders::default(), Fault::drop().lasting(Duration::from_secs(2)));
        orders.inject(&Fault::drop(), second(0));
        orders.inject(&brief, second(1));
        orders.inject(&Fault::port_down("host").lasting(Duration::from_millis(1)), second(2));
        assert_eq!(seconds_kept(&orders), [0, 1, 2]);
        orders.inject(&brief, second(3));
        assert_eq!(seconds_kept(&orders), [0, 2, 3]);
        for round in 2..9 {
            orders.heal_all(second(2 * round));
            orders.inject(&Fault::drop(), second(2 * round + 1));
        }
        assert_eq!(seconds_kept(&orders), [2, 4, 17]);
    }
}
