//! The command line.

mod compare;
mod fabric;
mod help;

use std::ffi::OsString;
use std::path::PathBuf;

use lexopt::prelude::*;
use lexopt::{Error, Parser};
use verbsim_shm::Settings;
use verbsim_sim::Fault;

use crate::findings::{Judging, Strictness};
pub use compare::Compare;
use fabric::Choices;

pub enum Request {
    Print(String),
    Run(Box<Run>),
    Compare(Compare),
    Status {
        fabric: Option<String>,
    },
    /// With no fault, those that stand are to be cleared.
    Fault {
        fabric: Option<String>,
        fault: Option<Box<Fault>>,
    },
}

#[derive(Default)]
pub struct Run {
    pub fabric: Option<String>,
    pub host: Option<String>,
    /// `None` if no option asked for any, so that a running fabric is taken as it is.
    pub settings: Option<Settings>,
    pub scenario: Option<PathBuf>,
    pub judging: Judging,
    pub is_quiet: bool,
    /// The program and its arguments. Never empty.
    pub command: Vec<OsString>,
}

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Request, Error> {
    let mut parser = Parser::from_args(arguments);
    match parser.next()? {
        Some(Value(command)) if command == "run" => parse_run(parser),
        Some(Value(command)) if command == "status" => parse_status(parser),
        Some(Value(command)) if command == "fault" => parse_fault(parser),
        Some(Value(command)) if command == "compare" => compare::parse(parser),
        Some(Value(command)) if command == "help" => Ok(Request::Print(help::general())),
        Some(Value(command)) => Err(usage(format!("no command {command:?}"))),
        Some(other) => parse_common(other, help::general),
        None => Err(usage("no command given")),
    }
}

fn parse_common(argument: lexopt::Arg, help: fn() -> String) -> Result<Request, Error> {
    Ok(Request::Print(match argument {
        Short('h') | Long("help") => help(),
        Short('V') | Long("version") => format!("verbsim {}\n", env!("CARGO_PKG_VERSION")),
        other => return Err(usage(other.unexpected())),
    }))
}

fn parse_run(mut parser: Parser) -> Result<Request, Error> {
    let (mut run, mut choices) = (Run::default(), Choices::default());
    loop {
        match parser.next()?.ok_or_else(|| usage("no program given"))? {
            Long("fabric") => set_once(&mut run.fabric, "fabric", &mut parser)?,
            Long("host") => set_once(&mut run.host, "host", &mut parser)?,
            Long("quiet") => run.is_quiet = true,
            Long("strict") => run.judging.strictness = Some(strictness(parser.optional_value())?),
            Long("allow") => run.judging.allow(&value("allow", &mut parser)?)?,
            Long("findings") => set_path(&mut run.judging.report, "findings", &mut parser)?,
            Long(option) => {
                let option = option.to_owned();
                if !choices.take(&option, &mut parser)? {
                    return parse_common(Long(&option), help::general);
                }
            }
            Value(program) => {
                run.judging.check()?;
                run.command = std::iter::once(program).chain(parser.raw_args()?).collect();
                run.settings = choices.settings()?;
                run.scenario = choices.scenario;
                return Ok(Request::Run(Box::new(run)));
            }
            other => return parse_common(other, help::general),
        }
    }
}

fn strictness(level: Option<OsString>) -> Result<Strictness, Error> {
    match level {
        None => Ok(Strictness::All),
        Some(level) if level == "errors" => Ok(Strictness::Errors),
        Some(level) => Err(usage(format!("--strict takes nothing or =errors, not {level:?}"))),
    }
}

fn parse_status(mut parser: Parser) -> Result<Request, Error> {
    let mut fabric = None;
    while let Some(argument) = parser.next()? {
        match argument {
            Long("fabric") => set_once(&mut fabric, "fabric", &mut parser)?,
            other => return parse_common(other, help::general),
        }
    }
    Ok(Request::Status { fabric })
}

fn parse_fault(mut parser: Parser) -> Result<Request, Error> {
    let (mut fabric, mut clears, mut words) = (None, false, Vec::new());
    while let Some(argument) = parser.next()? {
        match argument {
            Long("fabric") => set_once(&mut fabric, "fabric", &mut parser)?,
            Long("clear") => clears = true,
            Value(word) => words.push(word.string()?),
            other => return parse_common(other, help::faults),
        }
    }
    let fault = match (clears, words.is_empty()) {
        (true, true) => None,
        (false, false) => Some(words.join(" ").parse().map_err(|error| format!("{error}"))?),
        _ => return Err("give one fault, or --clear; see `verbsim fault --help`".into()),
    };
    Ok(Request::Fault { fabric, fault: fault.map(Box::new) })
}

fn usage(problem: impl std::fmt::Display) -> Error {
    format!("{problem}; see `verbsim --help`").into()
}

/// An option's value. What looks like the next option, or `--`, means that it was left out.
fn raw_value(option: &str, parser: &mut Parser) -> Result<OsString, Error> {
    let value = parser.value().unwrap_or_default();
    if value.is_empty() || value.as_encoded_bytes().starts_with(b"--") {
        return Err(usage(format!("--{option} needs a value")));
    }
    Ok(value)
}

fn value(option: &str, parser: &mut Parser) -> Result<String, Error> {
    raw_value(option, parser)?.string()
}

fn set_once(slot: &mut Option<String>, option: &str, parser: &mut Parser) -> Result<(), Error> {
    fill(slot, option, value(option, parser)?)
}

fn set_path(slot: &mut Option<PathBuf>, option: &str, parser: &mut Parser) -> Result<(), Error> {
    match raw_value(option, parser)? {
        // Other tools take it for a standard stream, and those are the program's.
        path if path == "-" => Err(usage(format!("--{option} takes a file's path, not `-`"))),
        path => fill(slot, option, path.into()),
    }
}

fn fill<T>(slot: &mut Option<T>, option: &str, value: T) -> Result<(), Error> {
    match slot.replace(value) {
        Some(_) => Err(usage(format!("--{option} is given twice"))),
        None => Ok(()),
    }
}
