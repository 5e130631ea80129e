//! Scenario files: hosts, subnets, faults and a run's settings, in versioned TOML.
//!
//! | File | Job |
//! | --- | --- |
//! | `source` | From a file to text, and from an offset to a line |
//! | `table` | TOML's tables and values, with mistakes that know their place |
//! | `hosts`, `addresses`, `faults` | The parts of the format |
//! | `plan` | The hosts, as plain values that can travel between processes |

mod addresses;
mod faults;
mod hosts;
mod plan;
mod source;
mod table;

use std::path::Path;
use std::str::FromStr;

use toml::de::DeTable;
use verbsim_api::{Error, Result};

pub use hosts::check_device_name;
pub use plan::{DEFAULT_SUBNETS, DevicePlan, HostPlan, PortPlan};

use crate::fabric::pace::TIME_SCALES;
use crate::{Fabric, FabricBuilder, Fault, Schedule};
use table::{Mistake, Table};

/// The newest version of the format. Every older one stays readable.
const VERSION: u64 = 1;
const SETTINGS: [&str; 6] = ["version", "seed", "loss", "time-scale", "unkind", "privileged"];

/// A network and what goes wrong in it, from a TOML file. `docs/scenarios.md` has the format.
///
/// ```
/// let scenario: verbsim_sim::Scenario = r#"
///     version = 1
///     host = [{ name = "a" }, { name = "b", mtu = 4096 }]
/// "#.parse()?;
/// let fabric = scenario.build()?;
/// assert_eq!(fabric.host("b")?.devices().len(), 1);
/// # Ok::<(), verbsim_api::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    seed: Option<u64>,
    time_scale: Option<f64>,
    is_unkind: bool,
    is_privileged: bool,
    hosts: Vec<HostPlan>,
    faults: Vec<Fault>,
}

impl Scenario {
    /// Reads a file of up to 1 MiB. An error names the file, the line and the key.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().to_string_lossy();
        Self::from_bytes(&name, &source::read(path.as_ref(), &name)?)
    }

    /// The same for a file's contents, in UTF-8 or UTF-16. Errors call it `name`.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self> {
        let text = source::decode(name, bytes)?;
        Self::read(&text).map_err(|mistake| source::error_at(name, &text, mistake))
    }

    fn read(text: &str) -> Result<Self, Mistake> {
        let (document, errors) = DeTable::parse_recoverable(text);
        let top = Table::top(document.get_ref());
        // A newer format may have anything else.
        let version = top.get("version").map(|it| check_version(&it)).transpose()?;
        if let Some(error) = errors.iter().min_by_key(|it| it.span().map(|span| span.start)) {
            return Err(Mistake::of_syntax(error, text));
        }
        top.allow(&[&SETTINGS[..], &["profile", "subnet", "host", "fault"]].concat())?;
        version.ok_or_else(|| top.mistake(format!("it must begin with `version = {VERSION}`")))?;

        let hosts = hosts::read(&top)?;
        let loss = top.read("loss", |it| it.real(0.0..=1.0))?.filter(|&loss| loss > 0.0);
        let loss = loss.map(|loss| Fault::drop().chance(loss));
        Ok(Self {
            seed: top.read("seed", |it| it.whole(0..=u64::MAX))?,
            time_scale: top.read("time-scale", |it| it.real(TIME_SCALES))?,
            is_unkind: top.read("unkind", |it| it.flag())?.unwrap_or(false),
            is_privileged: top.read("privileged", |it| it.flag())?.unwrap_or(false),
            faults: loss.into_iter().chain(faults::read(&top, &hosts)?).collect(),
            hosts,
        })
    }

    /// A seeded fabric with its settings, faults and hosts.
    pub fn build(&self) -> Result<Fabric> {
        self.build_with(self.builder())
    }

    /// Its settings and faults, to be changed and then given to [`build_with`](Self::build_with).
    pub fn builder(&self) -> FabricBuilder {
        let builder = Fabric::builder().seed(self.seed.unwrap_or(0)).privileged(self.is_privileged);
        let schedule = if self.is_unkind { Schedule::Unkind } else { Schedule::Prompt };
        let builder = builder.schedule(schedule).time_scale(self.time_scale.unwrap_or(1.0));
        self.faults.iter().cloned().fold(builder, FabricBuilder::fault)
    }

    /// A fabric with its hosts, and with the settings and faults of `builder` alone.
    pub fn build_with(&self, builder: FabricBuilder) -> Result<Fabric> {
        let fabric = builder.build()?;
        self.hosts.iter().try_for_each(|host| host.add_to(&fabric).map(drop))?;
        Ok(fabric)
    }

    /// Its seed, if it states one.
    pub fn seed(&self) -> Option<u64> {
        self.seed
    }

    /// Its faults. The first is its `loss`, if it has any.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    #[doc(hidden)]
    pub fn host_plans(&self) -> &[HostPlan] {
        &self.hosts
    }

    #[doc(hidden)]
    pub fn time_scale(&self) -> Option<f64> {
        self.time_scale
    }

    #[doc(hidden)]
    pub fn is_unkind(&self) -> bool {
        self.is_unkind
    }

    #[doc(hidden)]
    pub fn is_privileged(&self) -> bool {
        self.is_privileged
    }
}

impl FromStr for Scenario {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes("scenario", text.as_bytes())
    }
}

fn check_version(value: &table::Value<'_>) -> Result<(), Mistake> {
    match value.whole(1..=u64::MAX)? {
        ..=VERSION => Ok(()),
        newer => Err(value.mistake(format!(
            "version {newer} needs a newer verbsim; {} reads version {VERSION}",
            env!("CARGO_PKG_VERSION")
        ))),
    }
}
