//! Classic RDMA bugs, each beside its fix. See `README.md` in this directory.
//!
//! `cargo run --release --example gallery [NAME]...`

mod bugs;

use std::process::ExitCode;

use verbsim::{Errno, Error, Failure, Result, Test};

use bugs::{Bug, Version};

const SEEDS_TO_CATCH: u64 = 1_000;
const SEEDS_TO_TRUST: u64 = 10_000;

/// Both versions of every program meet the same conditions.
fn hunt(bug: &Bug, version: Version, seeds: u64) -> Result<Option<Failure>> {
    let test = Test::new().seeds(seeds).unkind().loss(0.01).strict();
    test.find_failure(|net| (bug.run)(net, version))
}

fn catch(bug: &Bug) -> Result<Failure> {
    let missed = |how: String| Error::new(Errno::EIO, format!("{} {how}", bug.name));
    match hunt(bug, Version::Buggy, SEEDS_TO_CATCH)? {
        Some(failure) if failure.to_string().contains(bug.cause) => Ok(failure),
        Some(failure) => Err(missed(format!("fails, but not with {:?}: {failure}", bug.cause))),
        None => Err(missed("is not caught".to_owned())),
    }
}

fn clear(bug: &Bug, seeds: u64) -> Result<()> {
    hunt(bug, Version::Fixed, seeds)?.map_or(Ok(()), |failure| {
        Err(Error::new(Errno::EIO, format!("{} fails though it is fixed: {failure}", bug.name)))
    })
}

/// A report's commands repeat this program's arguments, but its seed is for one bug.
fn replaying_only(bug: &Bug, report: &str) -> String {
    const COMMAND: &str = "--example gallery --";
    let narrow = |line: &str| match line.split_once(COMMAND) {
        Some((start, _)) => format!("{start}{COMMAND} {}", bug.name),
        None => line.to_owned(),
    };
    report.lines().map(narrow).collect::<Vec<_>>().join("\n")
}

fn show(bug: &Bug) -> Result<()> {
    let failure = catch(bug)?;
    let report = replaying_only(bug, &failure.to_string());
    println!("== {}: caught with seed {}\n{report}", bug.name, failure.seed());
    clear(bug, SEEDS_TO_TRUST).map(|()| println!("== {}: passes once it is fixed\n", bug.name))
}

fn find(name: &str) -> Result<&'static Bug> {
    bugs::ALL.iter().find(|bug| bug.name == name).ok_or_else(|| {
        let names: Vec<&str> = bugs::ALL.iter().map(|bug| bug.name).collect();
        Error::new(Errno::EINVAL, format!("no bug {name:?}; there are {}", names.join(", ")))
    })
}

fn main() -> ExitCode {
    let names: Vec<_> = std::env::args_os().skip(1).collect();
    let shown = match &names[..] {
        [] => bugs::ALL.iter().try_for_each(show),
        _ => names.iter().try_for_each(|name| show(find(&name.to_string_lossy())?)),
    };
    shown
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn each_bug_is_caught_with_its_cause() -> Result<()> {
    bugs::ALL.iter().try_for_each(|bug| catch(bug).map(drop))
}

#[test]
fn a_replay_names_its_bug() -> Result<()> {
    let report = "why\nreplay with: cargo run --example gallery -- a b";
    let narrowed = "why\nreplay with: cargo run --example gallery -- credits";
    assert_eq!(replaying_only(find("credits")?, report), narrowed);
    Ok(())
}

#[test]
fn each_fix_passes() -> Result<()> {
    bugs::ALL.iter().try_for_each(|bug| clear(bug, 100))
}
