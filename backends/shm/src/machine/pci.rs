//! Places on the PCI bus that no real device has.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The bus of the simulated host bridge. Each device is alone on one of the buses after it.
const ROOT_BUS: u8 = 0xa0;

/// A device's place. It is function 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciAddress {
    domain: u16,
    bus: u8,
    slot: u8,
}

impl PciAddress {
    /// The place of the bridge that a device is behind.
    pub(super) fn root_port(self) -> Self {
        Self { bus: ROOT_BUS, slot: self.bus - ROOT_BUS - 1, ..self }
    }

    pub(super) fn bus(self) -> u8 {
        self.bus
    }

    /// As `0000:a1`.
    pub(super) fn bus_name(self) -> String {
        format!("{:04x}:{:02x}", self.domain, self.bus)
    }
}

/// As `0000:a1:00.0`.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:02x}.0", self.bus_name(), self.slot)
    }
}

pub(super) fn free_places(count: usize) -> impl Iterator<Item = PciAddress> {
    let listings = ["/sys/bus/pci/devices", "/sys/class/pci_bus"].map(std::fs::read_dir);
    let entries = listings.into_iter().flatten().flatten().flatten();
    let names: Vec<String> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    places_beside(&names, count)
}

/// In the first domain where nothing that is `taken` is on any of the buses.
fn places_beside(taken: &[String], count: usize) -> impl Iterator<Item = PciAddress> + use<> {
    let buses = ROOT_BUS..=ROOT_BUS.saturating_add(count as u8);
    let is_free = |domain: &u16| {
        let mut prefixes = buses.clone().map(|bus| format!("{domain:04x}:{bus:02x}"));
        prefixes.all(|prefix| !taken.iter().any(|name| name.starts_with(&prefix)))
    };
    let domain = (0..u16::MAX).find(is_free).unwrap_or(u16::MAX);
    buses.skip(1).map(move |bus| PciAddress { domain, bus, slot: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_device_on_one_of_the_buses_moves_all_to_another_domain() {
        let places = |taken: &[&str]| {
            let taken: Vec<String> = taken.iter().map(|&name| name.into()).collect();
            places_beside(&taken, 2).map(|place| place.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(places(&["0000:00:01.0", "0000:a3"]), ["0000:a1:00.0", "0000:a2:00.0"]);
        assert_eq!(places(&["0000:a2:00.1", "0001:a0"]), ["0002:a1:00.0", "0002:a2:00.0"]);
    }
}
