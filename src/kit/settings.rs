//! The `VERBSIM_…` environment variables. A mistake in one is an error, never a silent default.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::strict::Strictness;
#[cfg(feature = "sim")]
use super::sweep::Shard;
#[cfg(feature = "sim")]
use crate::sim::{Fault, FindingKind, Hashing, Mode, Profile, Schedule};
use crate::{Errno, Error, GidType, PortSelector, Result};

const PREFIX: &str = "VERBSIM_";
const NAMES: &[&str] = &[
    "DEV",
    "PORT",
    "GID",
    "GID_TYPE",
    "REQUIRE_HW",
    "SEED",
    "SEEDS",
    "PROFILE",
    "MODE",
    "SCHEDULE",
    "FAULTS",
    "STRIKES",
    "SHARD",
    "THREADS",
    "STRICT",
    "ALLOW",
    "HASH",
    "PCAP",
    "TRACE",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub device: Option<String>,
    pub selector: PortSelector,
    pub require_hw: bool,
    pub seed: Option<u64>,
    pub seeds: Option<u64>,
    pub threads: Option<usize>,
    pub pcap: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub strikes: Option<Vec<u64>>,
    pub strictness: Option<Strictness>,
    #[cfg(feature = "sim")]
    pub allowed: Vec<FindingKind>,
    #[cfg(feature = "sim")]
    pub hashing: Option<Hashing>,
    /// Each of our variables that is set, without its prefix.
    pub given: Vec<(String, String)>,
    #[cfg(feature = "sim")]
    pub shard: Shard,
    #[cfg(feature = "sim")]
    pub faults: Vec<Fault>,
    #[cfg(feature = "sim")]
    pub profile: Option<Profile>,
    #[cfg(feature = "sim")]
    pub mode: Option<Mode>,
    #[cfg(feature = "sim")]
    pub schedule: Option<Schedule>,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        Self::parse(std::env::vars_os())
    }

    pub fn parse(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut settings = Self::default();
        for (variable, raw) in variables {
            let (variable, value) = (variable.to_string_lossy(), raw.to_string_lossy());
            // CI systems set a variable to nothing where they mean to leave it out.
            if let Some(name) = variable.strip_prefix(PREFIX).filter(|_| !value.is_empty()) {
                settings.set(name, &raw).map_err(|problem| {
                    Error::new(
                        Errno::EINVAL,
                        format!("{}={value:?}: {problem}", variable.escape_debug()),
                    )
                })?;
                if NAMES.contains(&name) {
                    settings.given.push((name.to_owned(), value.into_owned()));
                }
            }
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, raw: &OsStr) -> Result<(), String> {
        let value = &*raw.to_string_lossy();
        let number = |least: u64, most: u64| {
            let number = value.parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| format!("expected a number from {least} to {most}"))
        };
        match (name, value.to_ascii_lowercase().as_str()) {
            ("DEV", _) => self.device = Some(value.to_owned()),
            ("PORT", _) => self.selector = self.selector.port(number(1, 255)? as u8),
            ("GID", _) => self.selector = self.selector.gid_index(number(0, 255)? as u8),
            ("GID_TYPE", "ib") => self.selector = self.selector.gid_type(GidType::IB),
            ("GID_TYPE", "v1") => self.selector = self.selector.gid_type(GidType::ROCE_V1),
            ("GID_TYPE", "v2") => self.selector = self.selector.gid_type(GidType::ROCE_V2),
            ("GID_TYPE", _) => return Err("expected ib, v1 or v2".into()),
            ("REQUIRE_HW", "1" | "true") => self.require_hw = true,
            ("REQUIRE_HW", "0" | "false") => self.require_hw = false,
            ("REQUIRE_HW", _) => return Err("expected 1 or 0".into()),
            ("PCAP", _) => self.pcap = Some(raw.into()),
            ("TRACE", _) => self.trace = Some(raw.into()),
            ("SEED", _) => self.seed = Some(number(0, u64::MAX)?),
            ("SEEDS", _) => self.seeds = Some(number(1, u64::MAX)?),
            ("THREADS", _) => self.threads = Some(number(1, 1024)? as usize),
            ("STRIKES", ids) => self.strikes = Some(parse_strikes(ids)?),
            ("STRICT", "1" | "true") => self.strictness = Some(Strictness::All),
            ("STRICT", "errors") => self.strictness = Some(Strictness::Errors),
            ("STRICT", "0" | "false") => self.strictness = Some(Strictness::Lenient),
            ("STRICT", _) => return Err("expected 1, errors or 0".into()),
            #[cfg(feature = "sim")]
            ("ALLOW", kinds) => {
                let kinds = kinds.split(',').map(|kind| kind.trim().parse());
                self.allowed = kinds.collect::<Result<_>>().map_err(|it| it.to_string())?;
            }
            #[cfg(feature = "sim")]
            ("HASH", how) => self.hashing = Some(how.parse().map_err(|it: Error| it.to_string())?),
            #[cfg(feature = "sim")]
            ("SHARD", _) => self.shard = value.parse()?,
            #[cfg(feature = "sim")]
            ("FAULTS", _) => self.faults = parse_faults(value).map_err(|it| it.to_string())?,
            #[cfg(feature = "sim")]
            ("PROFILE", _) => {
                self.profile = Some(Profile::named(value).map_err(|error| error.to_string())?)
            }
            #[cfg(feature = "sim")]
            ("MODE", "seeded") => self.mode = Some(Mode::Seeded),
            #[cfg(feature = "sim")]
            ("MODE", "threaded") => self.mode = Some(Mode::Threaded),
            #[cfg(feature = "sim")]
            ("MODE", _) => return Err("expected seeded or threaded".into()),
            #[cfg(feature = "sim")]
            ("SCHEDULE", "prompt") => self.schedule = Some(Schedule::Prompt),
            #[cfg(feature = "sim")]
            ("SCHEDULE", "unkind") => self.schedule = Some(Schedule::Unkind),
            #[cfg(feature = "sim")]
            ("SCHEDULE", _) => return Err("expected prompt or unkind".into()),
            _ => return check_not_mistyped(name),
        }
        Ok(())
    }
}

fn parse_strikes(text: &str) -> Result<Vec<u64>, &'static str> {
    let ids = text.split(',').filter(|_| text != "none").map(|id| u64::from_str_radix(id, 16));
    ids.collect::<Result<_, _>>().or(Err("expected none, or the ids that a failure has printed"))
}

/// Semicolons divide them, outside quotes.
#[cfg(feature = "sim")]
fn parse_faults(text: &str) -> Result<Vec<Fault>> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let ends_one = |char: char| {
        is_quoted ^= char == '"' && !is_escaped;
        is_escaped = char == '\\' && !is_escaped;
        char == ';' && !is_quoted
    };
    text.split(ends_one).filter(|text| !text.trim().is_empty()).map(str::parse).collect()
}

/// A name that is far from all of ours may be a newer release's, and is left alone.
fn check_not_mistyped(name: &str) -> Result<(), String> {
    match verbsim_api::nearest(name, NAMES) {
        Some(meant) if meant != name => {
            Err(format!("there is no such variable; did you mean {PREFIX}{meant}?"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn parse(text: &str) -> Result<Settings> {
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        Settings::parse(pairs.map(|(name, value)| (format!("{PREFIX}{name}").into(), value.into())))
    }

    #[test]
    fn hardware_is_picked_by_four_variables() {
        let settings =
            parse("DEV=mlx5_1 PORT=2 GID=3 GID_TYPE=V2 REQUIRE_HW=1 SEED= FABRIC=x").unwrap();
        assert_eq!(settings.device.as_deref(), Some("mlx5_1"));
        assert_eq!(
            settings.selector,
            PortSelector::new().port(2).gid_index(3).gid_type(GidType::ROCE_V2)
        );
        assert!(settings.require_hw && settings.seed.is_none());
    }

    #[test]
    fn a_mistyped_name_or_value_is_an_error() {
        for (text, problem) in [
            ("PORT=0", "VERBSIM_PORT=\"0\": expected a number from 1 to 255"),
            ("GID=-1", "from 0 to 255"),
            ("GID=fe80::1", "from 0 to 255"),
            ("GID_TYPE=v3", "expected ib, v1 or v2"),
            ("REQUIRE_HW=please", "expected 1 or 0"),
            ("SEEDS=0", "from 1 to"),
            ("STRICT=very", "expected 1, errors or 0"),
            ("THREADS=0", "from 1 to 1024"),
            ("STRIKES=1f,,2", "the ids that a failure has printed"),
            ("FAULT=drop", "did you mean VERBSIM_FAULTS?"),
            ("DEVICE=mlx5_0", "did you mean VERBSIM_DEV?"),
            ("GID_INDEX=3", "did you mean VERBSIM_GID"),
            ("GIDTYPE=v2", "did you mean VERBSIM_GID_TYPE?"),
            ("PROT=1", "did you mean VERBSIM_PORT?"),
            ("REQUIRED_HW=1", "did you mean VERBSIM_REQUIRE_HW?"),
            ("dev=mlx5_0", "did you mean VERBSIM_DEV?"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
