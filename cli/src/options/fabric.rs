//! The options that describe a fabric.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use lexopt::{Error, Parser};
use verbsim_shm::{DeviceSettings, Settings};
use verbsim_sim::remote::{TIME_SCALES, check_device_name};
use verbsim_sim::{Fault, Profile, Scenario};

use super::{set_once, set_path, usage, value};

const MAX_DEVICES: usize = 32;

/// As they were given.
#[derive(Default, PartialEq)]
pub(super) struct Choices {
    pub scenario: Option<PathBuf>,
    profile: Option<String>,
    count: Option<String>,
    devices: Vec<String>,
    privileged: bool,
    memlock: bool,
    unkind: bool,
    seed: Option<String>,
    loss: Option<String>,
    faults: Vec<String>,
    time_scale: Option<String>,
    pcap: Option<PathBuf>,
    trace: Option<PathBuf>,
}

impl Choices {
    /// Takes `--OPTION` with its value, and says whether it was one of these.
    pub fn take(&mut self, option: &str, parser: &mut Parser) -> Result<bool, Error> {
        match option {
            "scenario" => set_path(&mut self.scenario, option, parser)?,
            "profile" => set_once(&mut self.profile, option, parser)?,
            "devices" => set_once(&mut self.count, option, parser)?,
            "device" => self.devices.push(value(option, parser)?),
            "privileged" => self.privileged = true,
            "memlock" => self.memlock = true,
            "unkind" => self.unkind = true,
            "seed" => set_once(&mut self.seed, option, parser)?,
            "loss" => set_once(&mut self.loss, option, parser)?,
            "fault" => self.faults.push(value(option, parser)?),
            "time-scale" => set_once(&mut self.time_scale, option, parser)?,
            "pcap" => set_path(&mut self.pcap, option, parser)?,
            "trace" => set_path(&mut self.trace, option, parser)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// `None` if no option asked for any, so that a running fabric is taken as it is.
    pub fn settings(&self) -> Result<Option<Settings>, Error> {
        if *self == Self::default() {
            return Ok(None);
        }
        let mut settings = match &self.scenario {
            Some(path) => self.scenario_settings(path)?,
            None => Settings { devices: self.device_settings()?, ..Settings::default() },
        };
        settings.privileged |= self.privileged;
        settings.enforces_memlock |= self.memlock;
        settings.is_unkind |= self.unkind;
        if let Some(loss) = &self.loss {
            let loss = number("--loss", loss, 0.0, 1.0)?;
            settings.faults.push(Fault::drop().chance(loss).to_string());
        }
        for text in &self.faults {
            let fault: Fault =
                text.parse().map_err(|error| format!("--fault {text:?}: {error}"))?;
            settings.faults.push(fault.to_string());
        }
        if let Some(scale) = &self.time_scale {
            let (slowest, fastest) = TIME_SCALES.into_inner();
            settings.time_scale = number("--time-scale", scale, slowest, fastest)?;
        }
        if let Some(seed) = &self.seed {
            settings.seed = Some(number("--seed", seed, 0, u64::MAX)?);
        }
        if !settings.faults.is_empty() || settings.is_unkind {
            settings.seed.get_or_insert(0);
        }
        settings.pcap = self.pcap.as_ref().map(|path| absolute("--pcap", path)).transpose()?;
        settings.trace = self.trace.as_ref().map(|path| absolute("--trace", path)).transpose()?;
        Ok(Some(settings))
    }

    fn scenario_settings(&self, path: &Path) -> Result<Settings, Error> {
        if self.profile.is_some() || self.count.is_some() || !self.devices.is_empty() {
            return Err(usage(
                "a scenario has its own devices: leave out --profile and --device(s)",
            ));
        }
        let scenario = Scenario::load(path).map_err(|error| error.to_string())?;
        Ok(Settings::of_scenario(&scenario)
            .map_err(|error| format!("{}: {error}", path.display()))?)
    }

    fn device_settings(&self) -> Result<Vec<DeviceSettings>, Error> {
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
        Ok(devices)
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
        Ok((0..number("--devices", count, 1, MAX_DEVICES)?).map(|i| format!("sim{i}")).collect())
    }
}

fn number<T>(option: &str, text: &str, least: T, most: T) -> Result<T, Error>
where
    T: Copy + PartialOrd + std::str::FromStr + std::fmt::Display,
{
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    Ok(number.ok_or_else(|| format!("{option} is {text:?}; expected {least} to {most}"))?)
}

/// Commands that share a fabric may name one file from different directories.
fn absolute(option: &str, path: &Path) -> Result<OsString, Error> {
    Ok(std::path::absolute(path).map_err(|error| format!("{option} {path:?}: {error}"))?.into())
}

fn known_profile(name: &str) -> Result<&'static str, Error> {
    Profile::named(name).map(|profile| profile.name()).map_err(|error| error.to_string().into())
}
