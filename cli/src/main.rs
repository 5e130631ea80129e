//! The `verbsim` command: runs unmodified RDMA programs on a simulated NIC.

mod cache;
mod environment;
mod exec;
mod init;
mod options;
mod suppressions;

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use options::{Request, Run};

/// Why the program did not start. The statuses are those of `env`.
struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    fn own(message: impl Display) -> Self {
        Self { status: 125, message: message.to_string() }
    }
}

fn main() -> ExitCode {
    if verbsim_shm::is_hub() {
        return verbsim_shm::serve();
    }
    let Err(Failure { status, message }) = obey() else { return ExitCode::SUCCESS };
    // With standard error gone, the status still tells.
    let _ = writeln!(io::stderr(), "verbsim: {}", one_line(&message));
    ExitCode::from(status)
}

fn obey() -> Result<(), Failure> {
    let text = match options::parse(std::env::args_os().skip(1)).map_err(Failure::own)? {
        Request::Help => options::help(),
        Request::Version => format!("verbsim {}\n", env!("CARGO_PKG_VERSION")),
        Request::Run(request) => match run(&request)? {},
    };
    let written = io::stdout().write_all(text.as_bytes());
    written.map_err(|error| Failure::own(format!("cannot write to standard output: {error}")))
}

fn run(request: &Run) -> Result<Infallible, Failure> {
    let libraries = cache::unpack().map_err(Failure::own)?;
    let mut variables = environment::with_libraries(std::env::vars_os().collect(), &libraries)
        .map_err(Failure::own)?;
    init::step_aside().map_err(|error| Failure::own(format!("cannot fork: {error}")))?;
    let ticket = verbsim_shm::enter(request.fabric.as_deref(), request.settings.as_ref())
        .map_err(Failure::own)?;
    let (name, value) = ticket.variable();
    environment::set(&mut variables, name, value.into());

    let error = exec::replace_with(&request.command, &variables);
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    Err(Failure { status, message: format!("cannot run {:?}: {error}", request.command[0]) })
}

/// Escapes the control characters that a message may quote from the user.
fn one_line(message: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    message.chars().map(escape).collect()
}
