//! What a comparison has found, as text for a bug report.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use verbsim::sim::reporting::one_line;
use verbsim::{Context, Error, Result};

use crate::Comparison;
use crate::fact::{Outcome, surplus};
use crate::features::Features;
use crate::hazard::Hazard;
use crate::program::Program;
use crate::reading::Reading;
use crate::trial::Difference;

/// How many seeds a list shows.
const SEEDS_SHOWN: usize = 10;

/// One kind, with the first program that showed it.
pub(crate) struct Disagreement {
    pub seeds: Vec<u64>,
    /// That of the program before it was shrunk.
    pub gist: [Vec<String>; 2],
    pub program: Program,
    pub difference: Difference,
}

/// The findings so far. It prints as the report.
pub struct Report {
    comparison: Comparison,
    device: String,
    hazards: &'static [Hazard],
    agreeing: u64,
    departing: u64,
    steps: usize,
    /// How often each kind of fact was found equal.
    facts: BTreeMap<String, u64>,
    /// By whether it is allowed and by name: the seeds that showed it.
    variations: BTreeMap<(bool, &'static str), Vec<u64>>,
    /// The programs that agreed only when they were run again, slowly.
    pub(crate) repeated: Vec<u64>,
    pub(crate) disagreements: Vec<Disagreement>,
    pub(crate) interruption: Option<Error>,
}

impl Report {
    pub(crate) fn new(
        comparison: Comparison,
        context: &Context,
        features: &Features,
    ) -> Result<Self> {
        Ok(Self {
            comparison,
            device: describe(context, features)?,
            hazards: features.hazards,
            agreeing: 0,
            departing: 0,
            steps: 0,
            facts: BTreeMap::new(),
            variations: BTreeMap::new(),
            repeated: Vec::new(),
            disagreements: Vec::new(),
            interruption: None,
        })
    }

    pub(crate) fn add_agreement(&mut self, seed: u64, reading: Reading, seen: &[Outcome]) {
        self.agreeing += 1;
        self.departing += u64::from(reading.variations().any(|variation| !variation.is_allowed));
        self.steps += seen.len();
        for fact in seen.iter().flatten() {
            *self.facts.entry(fact.gist()).or_default() += 1;
        }
        for variation in reading.variations() {
            self.variations.entry((variation.is_allowed, variation.name)).or_default().push(seed);
        }
    }

    pub(crate) fn kind_of(&mut self, difference: &Difference) -> Option<&mut Disagreement> {
        let gist = difference.gist();
        self.disagreements.iter_mut().find(|it| it.gist == gist || it.difference.gist() == gist)
    }

    /// How many programs have agreed, with or without recorded departures.
    pub fn agreeing(&self) -> u64 {
        self.agreeing
    }

    /// How many have not.
    pub fn disagreeing(&self) -> u64 {
        self.disagreements.iter().map(|it| it.seeds.len() as u64).sum()
    }

    /// The error that ended the run early.
    pub fn interruption(&self) -> Option<&Error> {
        self.interruption.as_ref()
    }

    fn show_variations(
        &self,
        f: &mut Formatter<'_>,
        are_allowed: bool,
        title: &str,
    ) -> fmt::Result {
        let shown =
            self.variations.iter().filter(|((is_allowed, _), _)| *is_allowed == are_allowed);
        for (index, ((_, name), seeds)) in shown.enumerate() {
            if index == 0 {
                writeln!(f, "\n{title}, and in how many programs:")?;
            }
            writeln!(f, "{:8}  {name}, first with seed {}", seeds.len(), seeds[0])?;
        }
        Ok(())
    }
}

fn describe(context: &Context, features: &Features) -> Result<String> {
    let (attr, port) = (context.attr(), context.local_port()?);
    let transports = features.transports.iter().map(ToString::to_string);
    let optional = Features::OPTIONAL.iter().filter(|&&need| features.has(need));
    let used: Vec<String> = transports.chain(optional.map(ToString::to_string)).collect();
    // No GID or GUID: a report is meant to be published.
    Ok(format!(
        "device: {}, vendor {:#x}, part {:#x}, firmware {}\n\
         port:   {}, {}, MTU {}, GID {} ({})\n\
         used:   {}",
        one_line(context.name()),
        attr.vendor_id,
        attr.vendor_part_id,
        one_line(&attr.fw_ver),
        port.number,
        features.link_layer,
        features.mtu.bytes(),
        port.gid.index,
        port.gid.gid_type,
        used.join(", "),
    ))
}

fn list(seeds: &[u64]) -> String {
    let shown: Vec<String> = seeds.iter().take(SEEDS_SHOWN).map(u64::to_string).collect();
    let noun = if seeds.len() == 1 { "seed" } else { "seeds" };
    format!("{noun} {}{}", shown.join(", "), if seeds.len() > SEEDS_SHOWN { ", …" } else { "" })
}

impl Display for Disagreement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Difference { seen, expected, .. } = &self.difference;
        write!(f, "{}", self.program)?;
        let (missing, extra) = (surplus(expected, seen), surplus(seen, expected));
        if missing.is_empty() && extra.is_empty() {
            writeln!(f, "  At the last step, the order differs:")?;
            expected.iter().try_for_each(|fact| writeln!(f, "    model:  {fact}"))?;
            return seen.iter().try_for_each(|fact| writeln!(f, "    device: {fact}"));
        }
        writeln!(f, "  At the last step:")?;
        for fact in expected {
            let whose = if missing.iter().any(|it| std::ptr::eq(*it, fact)) {
                "model: "
            } else {
                "both:  "
            };
            writeln!(f, "    {whose} {fact}")?;
        }
        extra.iter().try_for_each(|fact| writeln!(f, "    device: {fact}"))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Comparison { first_seed, programs, .. } = self.comparison;
        let (agreeing, disagreeing) = (self.agreeing, self.disagreeing());
        writeln!(f, "{}\n", self.device)?;
        writeln!(
            f,
            "{} of {programs} programs ran, from seed {first_seed}:",
            agreeing + disagreeing
        )?;
        writeln!(f, "{:8}  agree with the rules", agreeing - self.departing)?;
        writeln!(f, "{:8}  agree but for recorded departures", self.departing)?;
        writeln!(f, "{disagreeing:8}  disagree")?;
        if !self.repeated.is_empty() {
            let (count, seeds) = (self.repeated.len(), list(&self.repeated));
            writeln!(f, "{count} of them agreed only in a second, slower run: {seeds}")?;
        }
        if let Some(error) = &self.interruption {
            writeln!(f, "An error ended the run: {}", one_line(&error.to_string()))?;
        } else if self.disagreements.len() == Comparison::MOST_KINDS {
            writeln!(f, "A run ends at {} kinds of disagreement.", Comparison::MOST_KINDS)?;
        }
        for (number, disagreement) in (1..).zip(&self.disagreements) {
            let (count, seeds) = (disagreement.seeds.len(), list(&disagreement.seeds));
            writeln!(
                f,
                "\nDisagreement {number}, in {count} of the programs ({seeds}). The first, shrunk:"
            )?;
            write!(f, "{disagreement}")?;
        }
        self.show_variations(f, false, "Recorded departures that were seen")?;
        if !self.hazards.is_empty() {
            writeln!(f, "\nRecorded departures that the programs kept clear of:")?;
            self.hazards.iter().try_for_each(|hazard| writeln!(f, "{:10}{}", "", hazard.name()))?;
        }
        self.show_variations(f, true, "Allowed choices other than the model's")?;
        writeln!(f, "\nFound equal, in the {} steps of the programs that agree:", self.steps)?;
        self.facts.iter().try_for_each(|(gist, count)| writeln!(f, "{count:8}  {gist}"))
    }
}
