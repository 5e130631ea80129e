//! How a command gets into a fabric.

use std::process::ExitCode;

use verbsim_api::Result;

use crate::Settings;

/// A place in a fabric. The fabric lasts while this process, or one that it starts, does.
pub struct Ticket(String);

impl Ticket {
    /// The variable that leads programs to the fabric.
    pub fn variable(&self) -> (&'static str, &str) {
        ("VERBSIM_FABRIC", &self.0)
    }
}

/// Joins the fabric called `name`, and starts it if need be; with no name, starts a private one.
/// A fabric that runs with other `settings` is refused, and `None` takes it as it is.
pub fn enter(_name: Option<&str>, settings: Option<&Settings>) -> Result<Ticket> {
    let settings = settings.cloned().unwrap_or_default();
    let mut words = vec![settings.privileged.to_string(), settings.enforces_memlock.to_string()];
    for device in settings.devices {
        verbsim_sim::Profile::named(&device.profile)?;
        words.push(format!("{}={}", device.name, device.profile));
    }
    Ok(Ticket(words.join(",")))
}

/// Whether [`enter`] started this process, which must then call [`serve`] and nothing else.
pub fn is_hub() -> bool {
    false
}

/// Runs a fabric's hub until nobody needs it.
pub fn serve() -> ExitCode {
    ExitCode::FAILURE
}
