//! One program on the device, in step with the model.

use std::time::Duration;

use verbsim::{Device, PortSelector, Result, Status};

use crate::bench::Bench;
use crate::fact::{Completed, Fact, Outcome, surplus};
use crate::program::Program;
use crate::reading::{Oracle, Reading};

/// How long the device is given. It never says that it has finished with a step.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Before each look. A step is over at the first look that finds what the model predicts.
    quiet: Duration,
    /// Until another outcome is taken for the device's last word, if some reading gives it.
    grace: Duration,
    /// Until an outcome that no reading gives is taken for that.
    patience: Duration,
}

impl Pace {
    pub const BRISK: Self = Self {
        quiet: Duration::from_millis(1),
        grace: Duration::from_millis(50),
        patience: Duration::from_millis(300),
    };
    pub const CAREFUL: Self = Self {
        quiet: Duration::from_millis(25),
        grace: Duration::from_millis(500),
        patience: Duration::from_secs(1),
    };
    /// A device may wait far longer for an ACK than it was asked to.
    const FOR_RETRIES: u32 = 10;
}

pub enum Verdict {
    Agrees { reading: Reading, seen: Vec<Outcome> },
    Differs(Difference),
}

/// The first step whose outcome no reading gives.
#[derive(Clone, Debug)]
pub struct Difference {
    /// How many steps agreed before it.
    pub step: usize,
    pub seen: Outcome,
    /// By the nearest reading.
    pub expected: Outcome,
}

impl Difference {
    /// What only the model has, and what only the device has, without the particulars.
    pub fn gist(&self) -> [Vec<String>; 2] {
        [surplus(&self.expected, &self.seen), surplus(&self.seen, &self.expected)].map(|facts| {
            let mut gists: Vec<String> = facts.into_iter().map(Fact::gist).collect();
            gists.sort();
            gists.dedup();
            gists
        })
    }
}

pub struct Trial<'a> {
    pub device: &'a dyn Device,
    pub selector: PortSelector,
    pub oracle: Oracle<'a>,
}

impl Trial<'_> {
    /// `reading` is the first guess at what the device will do.
    pub fn run(&self, program: &Program, mut reading: Reading, pace: Pace) -> Result<Verdict> {
        let mut bench =
            Bench::new(self.device, self.selector, self.oracle.features, &program.links)?;
        let mut predicted = self.oracle.predict(program, reading)?;
        let mut seen: Vec<Outcome> = Vec::new();
        for (step, action) in program.steps.iter().enumerate() {
            bench.perform(action)?;
            let stretch =
                if predicted[step].iter().any(is_timeout) { Pace::FOR_RETRIES } else { 1 };
            let mut failed: Option<(Outcome, Reading)> = None;
            for limit in [pace.grace, pace.patience] {
                let outcome =
                    await_outcome(&mut bench, &predicted[step], pace.quiet, limit * stretch)?;
                seen.truncate(step);
                seen.push(outcome);
                if seen[step] == predicted[step] {
                    failed = None;
                } else if failed.as_ref().is_none_or(|(tried, _)| *tried != seen[step]) {
                    match self.oracle.explain(program, &seen, reading)? {
                        Ok(better) => {
                            (reading, failed) = (better, None);
                            predicted = self.oracle.predict(program, reading)?;
                        }
                        Err(nearest) => failed = Some((seen[step].clone(), nearest)),
                    }
                }
                if failed.is_none() {
                    break;
                }
            }
            if let Some((seen, nearest)) = failed {
                let expected = self.oracle.predict(program, nearest)?.swap_remove(step);
                return Ok(Verdict::Differs(Difference { step, seen, expected }));
            }
        }
        Ok(Verdict::Agrees { reading, seen })
    }
}

/// Looks until it finds `predicted`, or `limit` has passed.
fn await_outcome(
    bench: &mut Bench,
    predicted: &Outcome,
    quiet: Duration,
    limit: Duration,
) -> Result<Outcome> {
    let (start, mut pause) = (bench.now(), quiet);
    loop {
        bench.wait(pause)?;
        let is_last = bench.now() - start >= limit;
        let outcome = bench.look()?;
        if is_last || outcome == *predicted {
            return Ok(outcome);
        }
        pause = quiet.max((bench.now() - start) / 4);
    }
}

fn is_timeout(fact: &Fact) -> bool {
    matches!(fact, Fact::Completed(Completed { outcome: Err(Status::RETRY_EXC_ERR), .. }))
}
