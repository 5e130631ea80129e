//! What a fabric is made of.

/// What a fabric is made of. The command that starts it decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The machine's devices.
    pub devices: Vec<DeviceSettings>,
    /// Whether every process counts as having `CAP_NET_RAW` and `CAP_NET_BIND_SERVICE`.
    pub privileged: bool,
    /// Whether registered memory counts against `RLIMIT_MEMLOCK`.
    pub enforces_memlock: bool,
}

/// One device.
#[derive(Clone, Debug, PartialEq, Eq)]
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
