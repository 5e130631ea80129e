//! The `verbsim` command: runs unmodified RDMA programs on a simulated NIC.

mod cache;
#[cfg(feature = "hw")]
mod compare;
mod environment;
mod exec;
mod findings;
mod operate;
mod options;
mod outputs;
mod supervisor;
mod suppressions;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use findings::Gathering;
use options::{Request, Run};
use supervisor::Ending;
use verbsim_shm::HOST_VARIABLE;
use verbsim_sim::reporting::{STRICT_STATUS, one_line};

#[cfg(not(feature = "hw"))]
mod compare {
    use crate::{Failure, options::Compare};

    pub fn run(_: &Compare) -> Result<(), Failure> {
        Err(Failure::own(
            "this build cannot open a device; `compare` needs one made with `--features hw`",
        ))
    }
}

/// Why the program did not start, or does not pass. The statuses above 124 are those of `env`.
struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    fn cannot_run(program: &OsStr, error: &io::Error) -> Self {
        let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self { status, message: format!("cannot run {program:?}: {error}") }
    }

    fn own(message: impl Display) -> Self {
        Self { status: 125, message: message.to_string() }
    }
}

fn main() -> ExitCode {
    if verbsim_shm::is_hub() {
        return verbsim_shm::serve();
    }
    let Err(Failure { status, message }) = obey() else { return ExitCode::SUCCESS };
    complain(&message);
    ExitCode::from(status)
}

fn complain(message: &str) {
    // With standard error gone, the status still tells.
    _ = writeln!(io::stderr(), "verbsim: {}", one_line(message));
}

fn obey() -> Result<(), Failure> {
    let text = match options::parse(std::env::args_os().skip(1)).map_err(Failure::own)? {
        Request::Print(text) => text,
        Request::Run(request) => match run(&request)? {},
        Request::Compare(request) => return compare::run(&request),
        Request::Status { fabric } => operate::status(fabric.as_deref()).map_err(Failure::own)?,
        Request::Fault { fabric, fault } => {
            return operate::disturb(fabric.as_deref(), fault.as_deref()).map_err(Failure::own);
        }
    };
    print(&text)
}

fn print(text: &str) -> Result<(), Failure> {
    let written = io::stdout().write_all(text.as_bytes());
    written.map_err(|error| Failure::own(format!("cannot write to standard output: {error}")))
}

fn run(request: &Run) -> Result<Infallible, Failure> {
    let libraries = cache::unpack().map_err(Failure::own)?;
    let mut variables = environment::with_libraries(std::env::vars_os().collect(), &libraries)
        .map_err(Failure::own)?;
    outputs::check(request)?;
    let cannot_fork = |error| Failure::own(format!("cannot fork: {error}"));
    if rustix::process::getpid().is_init()
        && let Some(ending) = supervisor::step_aside(false).map_err(cannot_fork)?
    {
        ending.repeat();
    }
    let gathering = request.judging.begin(libraries.parent().unwrap_or(&libraries));
    let gathering = gathering.map_err(Failure::own)?;
    if request.is_quiet {
        environment::set(&mut variables, "VERBSIM_QUIET", "1".into());
    }
    let (fabric, host) = (request.fabric.as_deref(), request.host.as_deref());
    let ticket =
        verbsim_shm::enter_as(fabric, request.settings.as_ref(), host).map_err(Failure::own)?;
    let (name, value) = ticket.variable();
    environment::set(&mut variables, name, value.into());
    match ticket.host() {
        Some(host) => environment::set(&mut variables, HOST_VARIABLE, host.into()),
        None => variables.retain(|(name, _)| name != HOST_VARIABLE),
    }
    if let Some(gathering) = gathering {
        gathering.empty_report().map_err(Failure::own)?;
        match supervisor::step_aside(true).map_err(cannot_fork)? {
            Some(ending) => return judge(&ending, gathering),
            None => gathering.hand_over(&mut variables),
        }
    }

    let error = exec::replace_with(&request.command, &variables);
    Err(Failure::cannot_run(&request.command[0], &error))
}

/// The program's own failure comes before any of verbsim's.
fn judge(ending: &Ending, gathering: Gathering<'_>) -> Result<Infallible, Failure> {
    let failure = match gathering.finish() {
        Ok(None) => ending.repeat(),
        Ok(Some(message)) => Failure { status: STRICT_STATUS, message },
        Err(message) => Failure::own(message),
    };
    if !ending.is_success() {
        complain(&failure.message);
        ending.repeat();
    }
    Err(failure)
}
