//! The outcomes that the rules allow: those of the model, under each reading of what is left open.

use std::time::Duration;

use verbsim::sim::{DeviceConfig, Fabric, Hashing, PortConfig, Schedule, Variation};
use verbsim::{LinkLayer, PortSelector, Result};

use crate::bench::Bench;
use crate::fact::{Outcome, surplus};
use crate::features::Features;
use crate::program::Program;

/// Longer than a step's retries take.
const SETTLING: Duration = Duration::from_millis(160);
/// The first is prompt, and each other is an unkind schedule.
const TIMINGS: u64 = 12;

/// One way for a device to be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// A bit for each of [`Variation::ALL`].
    variations: u64,
    timing: u64,
}

const _: () = assert!(Variation::ALL.len() <= u64::BITS as usize);

impl Reading {
    pub fn with(is_chosen: impl Fn(&Variation) -> bool) -> Self {
        let chosen = Variation::ALL.iter().enumerate().filter(|(_, it)| is_chosen(it));
        Self { variations: chosen.map(|(index, _)| 1 << index).sum(), timing: 0 }
    }

    pub fn variations(self) -> impl Iterator<Item = &'static Variation> {
        bits(self.variations).map(|bit| &Variation::ALL[bit.trailing_zeros() as usize])
    }

    pub fn promptly(self) -> Self {
        Self { timing: 0, ..self }
    }

    fn toggled(self, bits: u64) -> Self {
        Self { variations: self.variations ^ bits, ..self }
    }
}

fn bits(set: u64) -> impl Iterator<Item = u64> {
    (0..u64::BITS).map(|index| 1 << index).filter(move |bit| set & bit != 0)
}

/// How far a reading is from what was seen. The least is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// From the first one that differs on.
    steps: usize,
    /// In that step.
    facts: usize,
}

/// Runs programs on the model.
pub struct Oracle<'a> {
    pub features: &'a Features,
    /// All that the device may be taken to have.
    pub open: Reading,
    /// What its profile has, of those.
    pub known: Reading,
}

impl Oracle<'_> {
    /// Runs the steps while `each` asks for more.
    fn play(
        &self,
        program: &Program,
        reading: Reading,
        mut each: impl FnMut(Outcome) -> bool,
    ) -> Result<()> {
        let features = self.features;
        let schedule = if reading.timing == 0 { Schedule::Prompt } else { Schedule::Unkind };
        let fabric = Fabric::builder().seed(reading.timing).schedule(schedule);
        let fabric = fabric.hashing(Hashing::Off).build()?;
        let profile = Variation::profile(features.link_layer, reading.variations());
        let config = match features.is_efa() {
            true => DeviceConfig::new(profile),
            false => DeviceConfig::new(profile).port(PortConfig::new().mtu(features.mtu)),
        };
        let device = fabric.add_host("model").add_device(config)?;
        let selector = match features.link_layer {
            LinkLayer::INFINIBAND if features.uses_grh => PortSelector::new().gid_index(0),
            _ => PortSelector::new(),
        };
        let mut bench = Bench::new(&device, selector, features, &program.links)?;
        for step in &program.steps {
            bench.perform(step)?;
            bench.wait(SETTLING)?;
            if !each(bench.look()?) {
                break;
            }
        }
        Ok(())
    }

    pub fn predict(&self, program: &Program, reading: Reading) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        self.play(program, reading, |outcome| {
            outcomes.push(outcome);
            true
        })?;
        Ok(outcomes)
    }

    fn distance(&self, program: &Program, seen: &[Outcome], reading: Reading) -> Result<Distance> {
        let (mut rest, mut distance) = (seen, Distance::default());
        self.play(program, reading, |outcome| match rest {
            [first, later @ ..] if *first == outcome => {
                rest = later;
                !later.is_empty()
            }
            [first, ..] => {
                let facts = surplus(first, &outcome).len() + surplus(&outcome, first).len();
                distance = Distance { steps: rest.len(), facts };
                false
            }
            [] => false,
        })?;
        Ok(distance)
    }

    /// A reading under which the program's first steps give `seen`, or else the nearest one found.
    ///
    /// It changes one variation or the timing at a time, for as long as that brings it nearer.
    pub fn explain(
        &self,
        program: &Program,
        seen: &[Outcome],
        first: Reading,
    ) -> Result<Result<Reading, Reading>> {
        let judge = |reading: Reading| Ok((self.distance(program, seen, reading)?, reading));
        let (mut tried, mut nearest) = (Vec::new(), judge(first)?);
        for start in [first, self.known, Reading::default()] {
            let mut here: (Distance, Reading) = judge(start)?;
            while here.0.steps > 0 {
                let from = here.1;
                let toggled = bits(self.open.variations).map(|bit| from.toggled(bit));
                for next in toggled.chain((0..TIMINGS).map(|timing| Reading { timing, ..from })) {
                    if here.0.steps > 0 && !tried.contains(&next) {
                        tried.push(next);
                        let judged: Result<(Distance, Reading)> = judge(next);
                        here = std::cmp::min_by_key(here, judged?, |it| it.0);
                    }
                }
                if here.1 == from {
                    break;
                }
            }
            if here.0.steps == 0 {
                return Ok(Ok(here.1));
            }
            nearest = std::cmp::min_by_key(nearest, here, |it| it.0);
        }
        Ok(Err(nearest.1))
    }

    /// `reading`, without the variations that `seen` does not show.
    pub fn simplest(
        &self,
        program: &Program,
        seen: &[Outcome],
        mut reading: Reading,
    ) -> Result<Reading> {
        // Most programs show few, so whole groups are tried first.
        let mut groups: Vec<Vec<u64>> = vec![bits(reading.variations).collect()];
        while let Some(mut group) = groups.pop() {
            let without = reading.toggled(group.iter().sum());
            if group.is_empty() || self.distance(program, seen, without)?.steps == 0 {
                reading = without;
            } else if group.len() > 1 {
                let half = group.split_off(group.len() / 2);
                groups.extend([group, half]);
            }
        }
        Ok(reading)
    }
}
