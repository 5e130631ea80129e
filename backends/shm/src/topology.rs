//! The devices and addresses of a fabric, from which every process builds the same machine.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use verbsim_api::{LinkLayer, Result};
use verbsim_sim::{DeviceConfig, PortConfig, Profile};

use crate::Settings;

/// How many of the machine's addresses a port takes. Each needs two of its 255 GIDs.
const MOST_ADDRESSES: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Topology {
    pub settings: Settings,
    /// The real machine's, with their prefix lengths, when the fabric began.
    addresses: Vec<(IpAddr, u8)>,
}

impl Topology {
    pub fn of_this_machine(settings: Settings) -> Self {
        let mut addresses: Vec<(IpAddr, u8)> = Vec::new();
        for interface in if_addrs::get_if_addrs().unwrap_or_default() {
            let (ip, prefix) = match &interface.addr {
                if_addrs::IfAddr::V4(v4) => (IpAddr::from(v4.ip), v4.prefixlen),
                if_addrs::IfAddr::V6(v6) if v6.ip.is_unicast_link_local() => continue,
                if_addrs::IfAddr::V6(v6) => (IpAddr::from(v6.ip), v6.prefixlen),
            };
            let is_special = ip.is_loopback() || ip.is_multicast() || ip.is_unspecified();
            let is_new = addresses.iter().all(|&(known, _)| known != ip);
            if is_new && !is_special && ip == ip.to_canonical() {
                addresses.push((ip, prefix));
            }
        }
        addresses.truncate(MOST_ADDRESSES);
        Self { settings, addresses }
    }

    /// Each port has an address that its link's others reach. The first has the machine's too.
    pub fn devices(&self) -> Result<Vec<DeviceConfig>> {
        let is_free = |ip: &IpAddr| self.addresses.iter().all(|(taken, _)| taken != ip);
        let hosts_of = |[a, b]: [u8; 2]| {
            let ip = move |host: u32| Ipv4Addr::from_bits(u32::from_be_bytes([a, b, 0, 0]) + host);
            (1..0xffff).map(ip).map(IpAddr::from).filter(is_free)
        };
        let (mut ethernet, mut infiniband) = (hosts_of([10, 0]), hosts_of([172, 16]));
        let mut unclaimed = &self.addresses[..];
        let mut configs = Vec::new();
        for device in &self.settings.devices {
            let profile = Profile::named(&device.profile)?;
            let own = match profile.link_layer() {
                LinkLayer::ETHERNET => ethernet.next(),
                LinkLayer::INFINIBAND => infiniband.next(),
                _ => None,
            };
            let mut config = DeviceConfig::new(profile).name(&device.name);
            if let Some(own) = own {
                let all = [(own, 16)].into_iter().chain(std::mem::take(&mut unclaimed).to_vec());
                let addresses = all.map(|(ip, prefix)| format!("{ip}/{prefix}"));
                config = config.port(PortConfig::new().addresses(addresses));
            }
            configs.push(config);
        }
        Ok(configs)
    }
}

#[cfg(test)]
mod tests {
    use verbsim_api::Device;

    use super::*;
    use crate::DeviceSettings;

    #[test]
    fn the_first_port_with_addresses_gets_the_machines_and_no_other_gets_those() {
        let device = |(name, profile): (&str, &str)| DeviceSettings {
            name: name.into(),
            profile: profile.into(),
        };
        let devices = [("a", "efa"), ("b", "rxe"), ("c", "rxe")].map(device).to_vec();
        let topology = Topology {
            settings: Settings { devices, ..Settings::default() },
            addresses: vec![("10.0.0.2".parse().unwrap(), 24)],
        };
        let host = verbsim_sim::Fabric::new(0).add_host("host");
        let addresses = topology.devices().unwrap().into_iter().map(|config| {
            let gids = host.add_device(config).unwrap().open().unwrap().query_gids(1).unwrap();
            gids[1..].iter().map(|entry| entry.gid.ip().to_string()).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(addresses.collect::<Vec<_>>(), ["", "10.0.0.1 10.0.0.2", "10.0.0.3"]);
    }
}
