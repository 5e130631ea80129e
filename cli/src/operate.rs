//! `verbsim status` and `verbsim fault`.

use std::fmt::Write;

use verbsim_api::{Errno, Error, Result};
use verbsim_shm::{FabricStatus, ProcessStatus, RunningFabric};
use verbsim_sim::Fault;
use verbsim_sim::reporting::one_line;

/// How much of a process's command line is shown.
const LONGEST_COMMAND: usize = 100;

/// The fabric that is named, or else the one that this process runs in.
fn chosen(name: Option<&str>) -> Result<Option<RunningFabric>> {
    Ok(name.map(RunningFabric::named).transpose()?.or_else(RunningFabric::enclosing))
}

/// Describes the chosen fabric; with none chosen, all of the user's.
pub fn status(name: Option<&str>) -> Result<String> {
    if let Some(fabric) = chosen(name)? {
        return Ok(describe(&fabric, &fabric.status()?));
    }
    let mut reports = Vec::new();
    for fabric in RunningFabric::all() {
        match fabric.status() {
            Ok(status) => reports.push(describe(&fabric, &status)),
            // It has ended since it was listed.
            Err(error) if error.errno() == Errno::ENODEV => {}
            Err(error) => {
                reports.push(one_line(&format!("fabric {}: {error}", fabric.name())) + "\n")
            }
        }
    }
    match reports.is_empty() {
        true => Err(Error::new(Errno::ENOENT, "no fabric of yours is running")),
        false => Ok(reports.join("\n")),
    }
}

fn describe(fabric: &RunningFabric, status: &FabricStatus) -> String {
    let (name, age) = (fabric.name(), status.age.as_secs_f64());
    let mut lines = vec![format!("fabric {name}, up {age:.1} s, with {}", status.settings)];
    lines.extend(status.faults.iter().map(|fault| format!("  fault: {fault}")));
    lines.extend(status.lines.iter().map(|line| format!("  {line}")));
    for process in &status.processes {
        lines.push(headline(process));
        lines.extend(process.lines.iter().flatten().map(|line| format!("  {line}")));
    }
    if status.processes.is_empty() {
        lines.push("no process has a device open".to_owned());
    }
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

fn headline(process: &ProcessStatus) -> String {
    let mut line = format!("process {}", process.pid);
    if let Some(host) = &process.host {
        _ = write!(line, " on {host}");
    }
    if let Some(command) = process.command() {
        let shown: String = command.chars().take(LONGEST_COMMAND).collect();
        _ = write!(line, " ({shown}{})", if shown == command { "" } else { "…" });
    }
    line + match &process.lines {
        None if process.is_stopped() => " is stopped, so requests to it wait",
        None => " does not answer",
        Some(lines) if lines.is_empty() => " has no QP and no CQ",
        Some(_) => "",
    }
}

/// Injects a fault; with none, ends those that stand.
pub fn disturb(name: Option<&str>, fault: Option<&Fault>) -> Result<()> {
    // A fabric that happens to be the only one may be somebody's long test.
    let fabric = chosen(name)?.ok_or_else(|| {
        let running = RunningFabric::list(&RunningFabric::all());
        Error::new(Errno::EINVAL, format!("say which fabric, with --fabric NAME; {running}"))
    })?;
    match fault {
        Some(fault) => fabric.inject(fault),
        None => fabric.heal_all(),
    }
}
