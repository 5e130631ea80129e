//! The command line.

use std::ffi::OsString;

use lexopt::prelude::*;
use lexopt::{Error, Parser};
use verbsim_shm::{DeviceSettings, Settings};
use verbsim_sim::Profile;

const MAX_DEVICES: usize = 32;
/// `IBV_SYSFS_NAME_MAX`, without its terminator.
const MAX_DEVICE_NAME: usize = 63;

pub enum Request {
    Help,
    Version,
    Run(Run),
}

pub struct Run {
    pub fabric: Option<String>,
    /// `None` if no option asked for any, so that a running fabric is taken as it is.
    pub settings: Option<Settings>,
    /// The program and its arguments. Never empty.
    pub command: Vec<OsString>,
}

/// The options that describe a fabric, as given.
#[derive(Default, PartialEq)]
struct Choices {
    profile: Option<String>,
    count: Option<String>,
    devices: Vec<String>,
    privileged: bool,
    memlock: bool,
}

pub fn help() -> String {
    let profiles: Vec<&str> = Profile::all().iter().map(Profile::name).collect();
    let (default, profiles) = (Profile::default().name(), profiles.join(", "));
    format!(
        "\
Runs an unmodified RDMA program on a simulated NIC.

Usage: verbsim run [OPTIONS] [--] PROGRAM [ARGUMENTS]...

Options:
      --fabric NAME            Join the fabric called NAME, and start it if need be.
                               Without it, PROGRAM and its children get one of their own
      --profile PROFILE        The kind of device [default: {default}]:
                               {profiles}
      --devices N              Have N devices, called sim0, sim1, ... [default: 1]
      --device NAME[=PROFILE]  Have a device called NAME instead; repeat it for more
      --privileged             Allow raw Ethernet and low ports without root
      --memlock                Count registered memory against RLIMIT_MEMLOCK
  -h, --help                   Print this help
  -V, --version                Print the version

The exit status is PROGRAM's; or 125 if verbsim fails, 126 if PROGRAM cannot be run,
and 127 if it is not found.
"
    )
}

pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Request, Error> {
    let mut parser = Parser::from_args(arguments);
    match parser.next()? {
        Some(Value(command)) if command == "run" => parse_run(parser),
        Some(Value(command)) if command == "help" => Ok(Request::Help),
        Some(Value(command)) => Err(usage(format!("no command {command:?}"))),
        Some(other) => parse_common(other),
        None => Err(usage("no command given")),
    }
}

fn parse_common(argument: lexopt::Arg) -> Result<Request, Error> {
    match argument {
        Short('h') | Long("help") => Ok(Request::Help),
        Short('V') | Long("version") => Ok(Request::Version),
        other => Err(usage(other.unexpected())),
    }
}

fn parse_run(mut parser: Parser) -> Result<Request, Error> {
    let mut fabric = None;
    let mut choices = Choices::default();
    loop {
        match parser.next()?.ok_or_else(|| usage("no program given"))? {
            Long("fabric") => set_once(&mut fabric, "--fabric", &mut parser)?,
            Long("profile") => set_once(&mut choices.profile, "--profile", &mut parser)?,
            Long("devices") => set_once(&mut choices.count, "--devices", &mut parser)?,
            Long("device") => choices.devices.push(value("--device", &mut parser)?),
            Long("privileged") => choices.privileged = true,
            Long("memlock") => choices.memlock = true,
            Value(program) => {
                let command = std::iter::once(program).chain(parser.raw_args()?).collect();
                let settings = (choices != Choices::default()).then(|| choices.settings());
                return Ok(Request::Run(Run { fabric, settings: settings.transpose()?, command }));
            }
            other => return parse_common(other),
        }
    }
}

fn usage(problem: impl std::fmt::Display) -> Error {
    format!("{problem}; see `verbsim --help`").into()
}

/// An option's value. What looks like the next option, or `--`, means that it was left out.
fn value(option: &str, parser: &mut Parser) -> Result<String, Error> {
    let value = parser.value().unwrap_or_default().string()?;
    if value.is_empty() || value.starts_with("--") {
        return Err(usage(format!("{option} needs a value")));
    }
    Ok(value)
}

fn set_once(slot: &mut Option<String>, option: &str, parser: &mut Parser) -> Result<(), Error> {
    match slot.replace(value(option, parser)?) {
        Some(_) => Err(usage(format!("{option} is given twice"))),
        None => Ok(()),
    }
}

impl Choices {
    fn settings(&self) -> Result<Settings, Error> {
        let profile =
            self.profile.as_deref().map_or(Ok(Profile::default().name()), known_profile)?;
        let mut devices: Vec<DeviceSettings> = Vec::new();
        for device in self.device_list()? {
            let (name, profile) = device.split_once('=').unwrap_or((&device, profile));
            check_device_name(name)?;
            if devices.iter().any(|device| device.name == name) {
                return Err(format!("two devices are called {name:?}").into());
            }
            let profile = known_profile(profile)?.into();
            devices.push(DeviceSettings { name: name.into(), profile });
        }
        Ok(Settings { devices, privileged: self.privileged, enforces_memlock: self.memlock })
    }

    /// The devices, as `--device` would give them.
    fn device_list(&self) -> Result<Vec<String>, Error> {
        let count = match (&self.count, self.devices.len()) {
            (None, 0) => "1",
            (Some(count), 0) => count,
            (None, ..=MAX_DEVICES) => return Ok(self.devices.clone()),
            (None, _) => return Err(format!("there can be at most {MAX_DEVICES} devices").into()),
            (Some(_), _) => return Err(usage("give --devices or --device, not both")),
        };
        match count.parse() {
            Ok(count @ 1..=MAX_DEVICES) => Ok((0..count).map(|i| format!("sim{i}")).collect()),
            _ => Err(format!("--devices is {count:?}; expected 1 to {MAX_DEVICES}").into()),
        }
    }
}

fn known_profile(name: &str) -> Result<&'static str, Error> {
    Profile::named(name).map(|profile| profile.name()).map_err(|error| error.to_string().into())
}

/// Programs put a device's name in paths, and in lists split at commas and colons.
fn check_device_name(name: &str) -> Result<(), Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_DEVICE_NAME && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(format!(
        "a device cannot be called {name:?}: a name has up to {MAX_DEVICE_NAME} letters, digits, \
         `_`, `-` and `.`, and starts with a letter or a digit"
    )
    .into())
}
