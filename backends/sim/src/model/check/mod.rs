//! The checker: misuse that a device lets pass. It only looks on, and changes nothing in a run.
//!
//! | File | Looks for |
//! | --- | --- |
//! | `sends`, `watches`, `users`, `digest` | Buffers, regions and handles that change or go while a request has them |
//! | `receives` | Receives that overlap, or lose their region |
//! | `pages` | Keys whose pages the program no longer has |
//! | `peers` | Attributes on which two connected QPs disagree |
//! | `leaks` | Objects that are left behind |
//! | `explain` | Nothing: it words the failures that a [`Listener`] is to print |

mod digest;
mod explain;
mod finding;
mod leaks;
mod pages;
mod peers;
mod ranges;
mod receives;
mod sends;
mod users;
mod watches;

use std::fmt;

pub use digest::Hashing;
pub use finding::{Finding, FindingKind, Findings, Severity, Sighting};
pub(super) use peers::Ends;
pub(crate) use peers::Terms;
pub(super) use sends::Unpolled;
pub(super) use watches::{Named, Posted, Used, WatchId};

use super::Io;

/// Whoever reports for a process under `verbsim run`. It is called under the fabric's lock.
pub trait Listener: Sync {
    /// How much of each send buffer to hash.
    fn hashing(&self) -> Hashing;

    /// Something has failed. Those with the same `topic` are repeats; with none, the words decide.
    fn explain(&self, topic: Option<u64>, words: fmt::Arguments<'_>);

    /// A misuse has been seen on the device called `place`.
    fn find(&self, sighting: Sighting, place: &str, words: fmt::Arguments<'_>);
}

/// What the checker keeps for all devices, since one program may use several.
#[derive(Default)]
pub(crate) struct Checker {
    /// Empty if there is a listener.
    pub findings: Findings,
    /// With the name of each device.
    pub listener: Option<(&'static dyn Listener, Vec<String>)>,
    pub digests: digest::Digests,
    sends: sends::Sends,
}

/// What the checker keeps for one device.
#[derive(Default)]
pub(super) struct DeviceChecks {
    receives: receives::Receives,
    remapped: pages::Remapped,
}

impl Io {
    pub fn hashing(mut self, hashing: Hashing) -> Self {
        self.checker.digests.hashing = hashing;
        self
    }

    #[cold]
    pub(super) fn find(
        &mut self,
        (severity, kind): (Severity, FindingKind),
        (nic, subject): (u32, u64),
        words: fmt::Arguments<'_>,
    ) {
        let sighting = Sighting { kind, severity, device: Some(nic), subject };
        match &self.checker.listener {
            Some((listener, names)) => {
                listener.find(sighting, names.get(nic as usize).map_or("", String::as_str), words);
            }
            None => _ = self.checker.findings.add(sighting, "", words),
        }
    }

    /// Rust's handles drop in any order, so a region or an address handle often goes just before
    /// its queue. That has done no harm once the queue has gone too.
    pub(super) fn excuse_teardown(&mut self, nic: u32, subject: u64) {
        self.checker.findings.withdraw(|seen| {
            let is_early_drop = matches!(
                seen.kind,
                FindingKind::MrInUse | FindingKind::AhInUse | FindingKind::WindowInUse
            );
            is_early_drop
                && (seen.severity, seen.device, seen.subject)
                    == (Severity::Warning, Some(nic), subject)
        });
    }
}
