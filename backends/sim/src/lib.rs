//! A model of an RDMA NIC, and an in-process fabric that joins any number of them.
//!
//! The model (`model/`) owns the verbs rules and does no I/O. The fabric (`fabric/`) owns time,
//! carries packets between models, and puts each behind the [`Verbs`](verbsim_api::Verbs) trait.
//! Lifetimes belong to the `verbsim` crate, which re-exports this one as `verbsim::sim`.

mod fabric;
mod fault;
mod json;
mod model;
mod profile;
mod random;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod remote;
mod scenario;
mod suggest;

#[doc(hidden)]
pub use fabric::name_calls_with;
pub use fabric::{
    Counters, Device, DeviceConfig, Drops, Fabric, FabricBuilder, Host, IdleFault, Mode,
    PortConfig, Schedule, Strike,
};
pub use fault::Fault;
pub use model::check::{Finding, FindingKind, Hashing, Severity};
pub use profile::Profile;
#[doc(hidden)]
pub use profile::Variation;
pub use scenario::Scenario;

/// What `verbsim-abi` needs to report for a process. It is not a stable interface.
#[doc(hidden)]
pub mod reporting {
    pub use crate::fabric::check::listen;
    pub use crate::model::check::{Findings, Listener, Sighting};

    /// What a program that only `--strict` fails exits with.
    pub const STRICT_STATUS: u8 = 123;

    /// Escapes the control characters that a message may quote from the user.
    pub fn one_line(message: &str) -> String {
        let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
        message.chars().map(escape).collect()
    }
}
