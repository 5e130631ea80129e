//! One port's rules, laid out as mlx5 lays them out.
//!
//! A frame passes through levels, and hits at most one entry in each. Rules with one mask share a
//! hash table, so the cost of a frame grows with the number of masks and not with that of rules.

use std::net::Ipv4Addr;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use verbsim_api::{CountersHandle, FlowFlags, FlowKind, FlowRule, Match, Qpn};

use super::cause::Refusal;
use super::headers::Headers;
use super::pattern::{Key, Pattern, Sieve, check_width};
use crate::model::Mac;

const LAST_PRIORITY: u16 = 15;
const MAX_SPECS: usize = 10;
const TAG_BITS: u32 = 24;

/// In the order in which a frame meets them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
enum Level {
    Sniffer,
    Normal {
        priority: u16,
        traps: bool,
    },
    /// Trapping rules for a multicast destination, whatever their priority.
    Multicast,
    Default,
}

impl Level {
    fn of_normal(rule: &FlowRule) -> Self {
        let traps = !rule.flags.contains(FlowFlags::DONT_TRAP);
        let is_multicast = match rule.outer.first() {
            Some(Match::Eth(ethernet)) => Mac(ethernet.dst.value).is_multicast(),
            Some(Match::Ipv4(ip)) => Ipv4Addr::from_bits(ip.dst.value).is_multicast(),
            _ => false,
        };
        match traps && is_multicast {
            true => Self::Multicast,
            false => Self::Normal { priority: rule.priority, traps },
        }
    }

    fn traps(self) -> bool {
        !matches!(self, Self::Sniffer | Self::Normal { traps: false, .. })
    }
}

/// A rule that has passed the driver's checks.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Rule {
    level: Level,
    patterns: SmallVec<[Pattern; 1]>,
    pub qpn: Qpn,
    drops: bool,
    tag: Option<u32>,
    /// Each process counts for its own rules.
    #[serde(skip)]
    counters: Option<CountersHandle>,
}

impl Rule {
    /// Only a normal rule's headers and actions count.
    pub(super) fn new(
        rule: &FlowRule,
        qpn: Qpn,
        counters: Option<CountersHandle>,
    ) -> Result<Self, Refusal> {
        rule.outer.iter().chain(&rule.inner).try_for_each(check_width)?;
        check_attributes(rule, counters.is_some())?;
        let bare = |level, patterns| Self {
            level,
            patterns,
            qpn,
            drops: false,
            tag: None,
            counters: None,
        };
        let [unicast, multicast] = [false, true].map(Pattern::of_group_bit);
        Ok(match rule.kind {
            FlowKind::SNIFFER => bare(Level::Sniffer, smallvec![Pattern::default()]),
            FlowKind::MC_DEFAULT => bare(Level::Default, smallvec![multicast]),
            FlowKind::ALL_DEFAULT => bare(Level::Default, smallvec![multicast, unicast]),
            FlowKind::NORMAL => {
                let patterns = smallvec![Pattern::of_rule(rule)?];
                if let Some(tag) = rule.tag.filter(|tag| tag >> TAG_BITS != 0) {
                    return Err(Refusal::TagTooWide { tag });
                }
                let &FlowRule { drops, tag, .. } = rule;
                Self { drops, tag, counters, ..bare(Level::of_normal(rule), patterns) }
            }
            kind => return Err(Refusal::UnknownFlowKind { kind }),
        })
    }
}

fn check_attributes(rule: &FlowRule, is_counted: bool) -> Result<(), Refusal> {
    let &FlowRule { kind, flags, priority, .. } = rule;
    let actions = [rule.drops, rule.tag.is_some(), is_counted];
    let count = rule.outer.len() + rule.inner.len() + actions.iter().filter(|&&on| on).count();
    let is_default = matches!(kind, FlowKind::ALL_DEFAULT | FlowKind::MC_DEFAULT);
    if !FlowFlags::all().contains(flags) || is_default && !flags.is_empty() {
        Err(Refusal::BadFlowFlags { kind, flags })
    } else if count > MAX_SPECS {
        Err(Refusal::TooManySpecs { count, most: MAX_SPECS })
    } else if priority > LAST_PRIORITY {
        Err(Refusal::NoSuchPriority { priority, last: LAST_PRIORITY })
    } else if flags.contains(FlowFlags::EGRESS) {
        Err(Refusal::Unmatchable { what: "frames that are sent" })
    } else {
        Ok(())
    }
}

/// Values that count once, however many rules name them. They keep the order of their arrival.
#[derive(Debug)]
pub(super) struct Shared<T>(SmallVec<[(T, u32); 1]>);

impl<T: Copy + PartialEq> Shared<T> {
    fn add(&mut self, value: T) {
        match self.0.iter_mut().find(|(held, _)| *held == value) {
            Some((_, rules)) => *rules += 1,
            None => self.0.push((value, 1)),
        }
    }

    fn remove(&mut self, value: T) {
        self.0.retain(|(held, rules)| {
            *rules -= u32::from(*held == value);
            *rules > 0
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|&(value, _)| value)
    }
}

/// The rules of one level that have the same pattern. They act together.
#[derive(Debug)]
pub(super) struct Entry {
    pub drops: bool,
    pub tag: u32,
    pub qps: Shared<Qpn>,
    pub counters: Shared<CountersHandle>,
}

struct Group {
    level: Level,
    mask: Key,
    sieve: Sieve,
    // Only ever looked up: hash order must not reach a decision.
    entries: FxHashMap<Vec<u128>, Entry>,
}

impl Group {
    #[inline(always)]
    fn find(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(self.sieve.sift(key, &mut Key::default()))
    }
}

#[derive(Default)]
pub(super) struct Steering {
    /// In the order of their levels.
    groups: Vec<Group>,
}

impl Steering {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    fn position(&self, level: Level, mask: &Key) -> Option<usize> {
        self.groups.iter().position(|group| group.level == level && group.mask == *mask)
    }

    /// Which of two overlapping masks of one level wins is undefined, so `choose` picks a new
    /// mask's place among that many. If it does not, they are sorted, and so alike in every process.
    pub fn insert(
        &mut self,
        rule: &Rule,
        mut choose: impl FnMut(usize) -> Option<usize>,
    ) -> Result<(), Refusal> {
        let &Rule { level, drops, tag, .. } = rule;
        for &Pattern { value, mask } in &rule.patterns {
            let position = self.position(level, &mask).unwrap_or_else(|| {
                let first = self.groups.partition_point(|group| group.level < level);
                let last = self.groups.partition_point(|group| group.level <= level);
                let sorted = || self.groups[first..last].partition_point(|group| group.mask < mask);
                let position = first + choose(last - first + 1).unwrap_or_else(sorted);
                let (sieve, entries) = (Sieve::new(&mask), FxHashMap::default());
                self.groups.insert(position, Group { level, mask, sieve, entries });
                position
            });
            let Group { sieve, entries, .. } = &mut self.groups[position];
            let entry = entries.entry(sieve.to_vec(&value)).or_insert_with(|| Entry {
                drops,
                tag: tag.unwrap_or(0),
                qps: Shared(SmallVec::new()),
                counters: Shared(SmallVec::new()),
            });
            // Only normal rules can clash, and they have one pattern: nothing is left half done.
            if entry.drops != drops || tag.is_some_and(|tag| tag != entry.tag) {
                return Err(Refusal::ClashingRule);
            }
            entry.qps.add(rule.qpn);
            rule.counters.into_iter().for_each(|counters| entry.counters.add(counters));
        }
        Ok(())
    }

    pub fn remove(&mut self, rule: &Rule) {
        for Pattern { value, mask } in &rule.patterns {
            let Some(position) = self.position(rule.level, mask) else { continue };
            let Group { sieve, entries, .. } = &mut self.groups[position];
            let value = &sieve.to_vec(value);
            let Some(entry) = entries.get_mut(value) else { continue };
            entry.qps.remove(rule.qpn);
            rule.counters.into_iter().for_each(|counters| entry.counters.remove(counters));
            if entry.qps.0.is_empty() {
                entries.remove(value);
            }
            if entries.is_empty() {
                self.groups.remove(position);
            }
        }
    }

    /// The entry that gets a copy of each frame that the port sends.
    pub fn sniffers(&self) -> Option<&Entry> {
        let group = self.groups.first().filter(|group| group.level == Level::Sniffer)?;
        group.entries.get(&[][..])
    }

    /// Visits the entries that an arriving frame hits, in order.
    pub fn for_each_hit(&self, headers: &Headers, mut visit: impl FnMut(&Entry)) {
        let (key, mut last_hit) = (Key::of(headers), None);
        for group in &self.groups {
            if last_hit != Some(group.level)
                && let Some(entry) = group.find(&key)
            {
                visit(entry);
                if entry.drops || group.level.traps() {
                    return;
                }
                last_hit = Some(group.level);
            }
        }
    }

    /// The QP that gets an arriving frame, with its tag, if that is all that happens to it.
    #[inline(always)]
    pub fn only_taker(&self, headers: &Headers) -> Option<(Qpn, u32)> {
        let key = Key::of(headers);
        let (level, entry) = self.groups.iter().find_map(|it| Some((it.level, it.find(&key)?)))?;
        let [(qpn, _)] = entry.qps.0[..] else { return None };
        (level.traps() && !entry.drops && entry.counters.0.is_empty()).then_some((qpn, entry.tag))
    }
}
