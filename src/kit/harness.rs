//! The `main` of a test target: lists each case for each backend, and decides what is ignored.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

use super::need::Plan;
use super::settings::Settings;
use super::{CASES, Case, Test};
use crate::Result;

type Runner = Box<dyn FnOnce() -> Result<()> + Send>;

/// A test to list: how to run it, or why it cannot be.
struct Entry {
    name: String,
    plan: Plan<Runner>,
}

impl Test {
    /// Runs every [`macro@crate::test`] of this test target with these settings, as the standard
    /// harness would. The target needs `harness = false`.
    pub fn main(&self) -> ExitCode {
        let arguments = Arguments::from_args();
        match Settings::from_env().and_then(|settings| self.entries(&settings, &arguments)) {
            Ok(entries) => {
                let trials = entries.into_iter().map(|entry| entry.into_trial(&arguments));
                libtest_mimic::run(&arguments, trials.collect()).exit_code()
            }
            Err(error) => {
                eprintln!("error: {error}");
                ExitCode::FAILURE
            }
        }
    }

    fn entries(&self, settings: &Settings, arguments: &Arguments) -> Result<Vec<Entry>> {
        let mut cases: Vec<&'static Case> = CASES.iter().collect();
        cases.sort_by_key(|case| case.name());
        // Planning tries devices out, so it is done only for the tests that were asked for.
        let wanted = |backend: &'static str| {
            let named =
                cases.iter().map(move |&case| (format!("{backend}::{}", case.name()), case));
            named.map(|(name, case)| {
                let trial = Trial::test(&name, || Ok(())).with_ignored_flag(arguments.ignored);
                let is_wanted = !arguments.is_filtered_out(&trial);
                (name, is_wanted.then(|| (case, case.configure(self))))
            })
        };
        let mut entries = Vec::new();

        #[cfg(feature = "sim")]
        for (name, test) in wanted("sim") {
            entries.push(Entry::new(name.clone(), test, |case, test| {
                let settings = settings.clone();
                Ok(test.plan(&settings)?.map(|profiles| {
                    Box::new(move || test.sweep(&settings, &profiles, Some(&name), case.body))
                        as Runner
                }))
            }));
        }

        #[cfg(feature = "hw")]
        {
            let hardware = super::hardware::Hardware::of_this_machine(settings)?;
            if let Some(absence) = hardware.absence() {
                refuse_if_required(settings, &absence)?;
                if !arguments.list {
                    eprintln!(
                        "verbsim: {absence}, so no hw:: test runs (VERBSIM_REQUIRE_HW=1 makes this a failure)"
                    );
                }
            }
            for (name, test) in wanted("hw") {
                entries.push(Entry::new(name, test, |case, test| {
                    Ok(hardware.plan(&test.needs)?.map(|port| {
                        Box::new(move || port.run(test.time_budget, case.body)) as Runner
                    }))
                }));
            }
        }
        #[cfg(not(feature = "hw"))]
        refuse_if_required(settings, "the tests were built without verbsim's `hw` feature")?;
        Ok(entries)
    }
}

fn refuse_if_required(settings: &Settings, absence: &str) -> Result<()> {
    match settings.require_hw {
        true => Err(crate::Error::new(
            crate::Errno::ENODEV,
            format!("VERBSIM_REQUIRE_HW is set, but {absence}"),
        )),
        false => Ok(()),
    }
}

impl Entry {
    /// A test whose planning fails is listed, and fails.
    fn new(
        name: String,
        test: Option<(&'static Case, Test)>,
        plan: impl FnOnce(&'static Case, Test) -> Result<Plan<Runner>>,
    ) -> Self {
        let plan = test.map_or(Ok(Err("filtered out".to_owned())), |(case, test)| plan(case, test));
        Self { name, plan: plan.unwrap_or_else(|error| Ok(Box::new(|| Err(error)))) }
    }

    fn into_trial(self, arguments: &Arguments) -> Trial {
        let reason = match self.plan {
            Ok(run) => {
                return Trial::test(self.name, || run().map_err(|error| error.to_string().into()));
            }
            Err(reason) => reason,
        };
        // Only a test that is run can print its reason. But nextest takes a clean exit for a pass,
        // so for it the test is flagged in the list, and fails if it is run all the same.
        let is_forced = arguments.ignored || arguments.include_ignored;
        let is_under_nextest = std::env::var_os("NEXTEST").is_some();
        if arguments.list || is_forced || is_under_nextest {
            let fail = move || Err(format!("this test cannot run: {reason}").into());
            Trial::test(self.name, fail).with_ignored_flag(arguments.list || is_forced)
        } else {
            Trial::ignorable_test(self.name, move || Ok(Completion::ignored_with(reason)))
        }
    }
}
