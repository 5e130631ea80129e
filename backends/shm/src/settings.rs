//! What a fabric is made of.

use std::fmt;

use rustix::thread::CapabilitySet;
use verbsim_sim::{Fabric, FabricBuilder};

/// What a fabric is made of. The command that starts it decides.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The machine's devices.
    pub devices: Vec<DeviceSettings>,
    /// Whether every process counts as having `CAP_NET_RAW` and `CAP_NET_BIND_SERVICE`.
    pub privileged: bool,
    /// Whether registered memory counts against `RLIMIT_MEMLOCK`.
    pub enforces_memlock: bool,
}

/// One device.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct DeviceSettings {
    /// Its name, such as `sim0`.
    pub name: String,
    /// The name of its profile.
    pub profile: String,
}

impl Default for Settings {
    fn default() -> Self {
        let device = DeviceSettings { name: "sim0".into(), profile: "roce".into() };
        Self { devices: vec![device], privileged: false, enforces_memlock: false }
    }
}

impl Settings {
    /// For a model whose privileged calls need `capability`.
    pub(crate) fn builder(&self, capability: CapabilitySet) -> FabricBuilder {
        let own = rustix::thread::capabilities(None);
        let has_it = own.is_ok_and(|own| own.effective.contains(capability));
        Fabric::builder().privileged(self.privileged || has_it)
    }
}

/// As the options that ask for it.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = self.devices.iter().map(|it| format!("--device {}={}", it.name, it.profile));
        let flags = [(self.privileged, "--privileged"), (self.enforces_memlock, "--memlock")];
        let flags = flags.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned());
        write!(f, "`{}`", devices.chain(flags).collect::<Vec<_>>().join(" "))
    }
}
