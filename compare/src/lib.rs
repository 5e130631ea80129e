//! The differential tester behind `verbsim compare`. It is not a stable interface.
//!
//! A seed gives a program (`generate`). A `bench` runs it on the device and on the model, and turns
//! what happens into `fact`s. The device agrees if some `reading` of the rules gives the same facts
//! at every step (`trial`); otherwise the program is shrunk for the `report`.

mod bench;
mod fact;
mod features;
mod generate;
mod hazard;
mod program;
mod reading;
mod report;
mod shrink;
mod trial;

use verbsim::sim::Variation;
use verbsim::{Context, Device, Error, PortSelector, Result};

use features::Features;
use program::Program;
use reading::{Oracle, Reading};
use report::Disagreement;
pub use report::Report;
use trial::{Difference, Pace, Trial, Verdict};

/// Which programs to run, and how to judge them.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// The port and the GID.
    pub selector: PortSelector,
    /// Program *n* has this seed plus *n*.
    pub first_seed: u64,
    /// How many.
    pub programs: u64,
    /// Whether the recorded departures of the device's maker count as agreement.
    pub forgives_departures: bool,
}

impl Comparison {
    /// The run ends at this many kinds of disagreement, since each is shrunk.
    pub const MOST_KINDS: usize = 10;

    /// Runs the programs, and calls `progress` after each. An error means that the device could not
    /// be used at all; one that comes later ends the run, and is in the report.
    pub fn run(&self, device: &dyn Device, mut progress: impl FnMut(&Report)) -> Result<Report> {
        let context = Context::open_with(device, self.selector)?;
        let features = Features::of(&context, self.forgives_departures)?;
        let is_makers = |variation: &Variation| variation.maker == features.vendor_id;
        let is_open = |it: &Variation| it.is_allowed || (self.forgives_departures && is_makers(it));
        let known = Reading::with(|it| is_open(it) && is_makers(it));
        let oracle = Oracle { features: &features, open: Reading::with(is_open), known };
        let trial = Trial { device, selector: self.selector, oracle };
        let (mut report, mut guess) = (Report::new(*self, &context, &features)?, known);
        for seed in (0..self.programs).map(|number| self.first_seed.wrapping_add(number)) {
            if let Err(error) = judge(&trial, seed, &mut guess, &mut report) {
                report.interruption =
                    Some(Error::new(error.errno(), format!("seed {seed}: {error}")));
            }
            progress(&report);
            if report.interruption.is_some() || report.disagreements.len() == Self::MOST_KINDS {
                break;
            }
        }
        Ok(report)
    }
}

/// `guess` carries what is learnt of the device from one program to the next.
fn judge(trial: &Trial<'_>, seed: u64, guess: &mut Reading, report: &mut Report) -> Result<()> {
    let mut program = generate::program(seed, trial.oracle.features);
    let mut verdict = trial.run(&program, *guess, Pace::BRISK)?;
    // The device may only have been slow. What has been confirmed once needs no second look.
    if matches!(&verdict, Verdict::Differs(difference) if report.kind_of(difference).is_none()) {
        verdict = trial.run(&program, *guess, Pace::CAREFUL)?;
        report.repeated.extend(matches!(verdict, Verdict::Agrees { .. }).then_some(seed));
    }
    match verdict {
        Verdict::Agrees { reading, seen } => {
            *guess = reading.promptly();
            report.add_agreement(seed, trial.oracle.simplest(&program, &seen, reading)?, &seen);
        }
        Verdict::Differs(difference) => match report.kind_of(&difference) {
            Some(known) => known.seeds.push(seed),
            None => {
                program.steps.truncate(difference.step + 1);
                let gist = difference.gist();
                let (program, difference) = shorten(trial, *guess, program, difference)?;
                report.disagreements.push(Disagreement {
                    seeds: vec![seed],
                    gist,
                    program,
                    difference,
                });
            }
        },
    }
    Ok(())
}

fn shorten(
    trial: &Trial<'_>,
    guess: Reading,
    program: Program,
    difference: Difference,
) -> Result<(Program, Difference)> {
    // As the steps that led up to it go, so may some of its symptoms. No new one may come.
    let gist = difference.gist();
    let is_alike = |other: &Difference| {
        other.gist().iter().zip(&gist).all(|(new, old)| new.iter().all(|it| old.contains(it)))
    };
    let attempt = |program: &Program, pace: Pace| {
        trial.run(program, guess, pace).map(|verdict| match verdict {
            Verdict::Differs(other) if is_alike(&other) => Some(other),
            _ => None,
        })
    };
    let mut short = shrink::shrink(program.clone(), |smaller| {
        Ok(attempt(smaller, Pace::BRISK)?.map(|other| other.step + 1))
    })?;
    Ok(match attempt(&short, Pace::CAREFUL)? {
        Some(confirmed) => {
            short.steps.truncate(confirmed.step + 1);
            (short, confirmed)
        }
        None => (program, difference),
    })
}
