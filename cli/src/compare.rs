//! `verbsim compare`.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use verbsim::{Device, PortSelector, hw};
use verbsim_compare::{Comparison, Report};
use verbsim_sim::reporting::one_line;

use crate::options::Compare;
use crate::{Failure, print};

const DISAGREEMENT_STATUS: u8 = 1;

pub fn run(request: &Compare) -> Result<(), Failure> {
    let device = choose(request.device.as_deref())?;
    let mut selector = PortSelector::new();
    selector = request.port.map_or(selector, |port| selector.port(port));
    selector = request.gid.map_or(selector, |gid| selector.gid_index(gid));
    let comparison = Comparison {
        selector,
        first_seed: request.seed,
        programs: request.programs,
        forgives_departures: !request.is_strict,
    };
    let mut progress = Progress::new(request.programs);
    let report = comparison.run(&device, |report| progress.show(report));
    progress.clear();
    let report = report.map_err(|error| Failure::own(format!("{}: {error}", device.name())))?;
    print(&format!("{}{report}", heading(request, device.name())))?;
    match (report.interruption(), report.disagreeing()) {
        (Some(error), _) => Err(Failure::own(error)),
        (None, 0) => Ok(()),
        (None, count) => {
            let message = format!("{count} of the programs disagree with the model");
            Err(Failure { status: DISAGREEMENT_STATUS, message })
        }
    }
}

fn choose(name: Option<&str>) -> Result<hw::Device, Failure> {
    let mut devices = hw::devices().map_err(Failure::own)?;
    let names: Vec<&str> = devices.iter().map(Device::name).collect();
    let index = match (name, names.as_slice()) {
        (_, []) => Err("no RDMA device found".to_owned()),
        (None, [_]) => Ok(0),
        (None, _) => Err(format!("say which device, with --dev; there are {}", names.join(", "))),
        (Some(name), _) => names
            .iter()
            .position(|&it| it == name)
            .ok_or_else(|| format!("no device {name:?}; there are {}", names.join(", "))),
    };
    Ok(devices.swap_remove(index.map_err(Failure::own)?))
}

/// What it takes to repeat the run.
fn heading(request: &Compare, device: &str) -> String {
    let Compare { seed, programs, .. } = request;
    let mut command = format!("verbsim compare --dev {device} --seed {seed} --programs {programs}");
    for (option, value) in [("port", request.port), ("gid", request.gid)] {
        value.into_iter().for_each(|value| _ = write!(command, " --{option} {value}"));
    }
    if request.is_strict {
        command += " --no-departures";
    }
    let (system, version) = (rustix::system::uname(), env!("CARGO_PKG_VERSION"));
    let (release, machine) =
        (system.release().to_string_lossy(), system.machine().to_string_lossy());
    format!("{}\n\nsystem: verbsim {version}, Linux {release}, {machine}\n", one_line(&command))
}

/// A line that is rewritten on a terminal, and that a log gets now and then.
struct Progress {
    programs: u64,
    is_terminal: bool,
    shown_at: Instant,
}

impl Progress {
    fn new(programs: u64) -> Self {
        Self { programs, is_terminal: io::stderr().is_terminal(), shown_at: Instant::now() }
    }

    fn show(&mut self, report: &Report) {
        let (interval, ending) = if self.is_terminal { (1, '\r') } else { (30, '\n') };
        if self.shown_at.elapsed() >= Duration::from_secs(interval) {
            self.shown_at = Instant::now();
            let (all, bad) = (self.programs, report.disagreeing());
            let done = report.agreeing() + bad;
            _ = write!(io::stderr(), "verbsim: {done} of {all} programs, {bad} disagree{ending}");
        }
    }

    fn clear(&self) {
        if self.is_terminal {
            _ = write!(io::stderr(), "\x1b[K");
        }
    }
}
