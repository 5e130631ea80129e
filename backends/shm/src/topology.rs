//! The devices and addresses of a fabric, from which every process builds the same machine.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use verbsim_api::{LinkLayer, Result};
use verbsim_sim::{DeviceConfig, PortConfig, Profile};

use crate::Settings;
use crate::machine::{InterfaceName, PREFIX_LEN, SUBNETS};

/// How many of the machine's addresses a port takes. Each needs two of its 255 GIDs.
const MOST_ADDRESSES: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Topology {
    pub settings: Settings,
    /// The real machine's, when the fabric began.
    addresses: Vec<RealAddress>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RealAddress {
    ip: IpAddr,
    prefix: u8,
    interface: InterfaceName,
}

impl Topology {
    pub fn of_this_machine(settings: Settings) -> Self {
        let mut addresses: Vec<RealAddress> = Vec::new();
        for interface in if_addrs::get_if_addrs().unwrap_or_default() {
            let (ip, prefix) = match &interface.addr {
                if_addrs::IfAddr::V4(v4) => (IpAddr::from(v4.ip), v4.prefixlen),
                if_addrs::IfAddr::V6(v6) if v6.ip.is_unicast_link_local() => continue,
                if_addrs::IfAddr::V6(v6) => (IpAddr::from(v6.ip), v6.prefixlen),
            };
            let is_special = ip.is_loopback() || ip.is_multicast() || ip.is_unspecified();
            let is_new = addresses.iter().all(|known| known.ip != ip);
            if is_new && !is_special && ip == ip.to_canonical() {
                // An address's label may go on after a colon.
                let name = interface.name.split(':').next().unwrap_or_default().to_owned();
                let interface = InterfaceName { name, index: interface.index.unwrap_or(0) };
                addresses.push(RealAddress { ip, prefix, interface });
            }
        }
        addresses.truncate(MOST_ADDRESSES);
        Self { settings, addresses }
    }

    pub fn real_interface_with(&self, ip: IpAddr) -> Option<&InterfaceName> {
        self.addresses.iter().find(|real| real.ip == ip).map(|real| &real.interface)
    }

    /// For each device, an address that its link's others reach.
    pub fn own_addresses(&self) -> Result<Vec<Option<Ipv4Addr>>> {
        let [mut ethernet, mut infiniband] = SUBNETS.map(|subnet| {
            let hosts = (1..0xff).map(move |host| Ipv4Addr::from_bits(subnet.to_bits() + host));
            hosts.filter(|&ip| self.real_interface_with(ip.into()).is_none())
        });
        let own = self.settings.devices.iter().map(|device| {
            Ok(match Profile::named(&device.profile)?.link_layer() {
                LinkLayer::ETHERNET => ethernet.next(),
                LinkLayer::INFINIBAND => infiniband.next(),
                _ => None,
            })
        });
        own.collect()
    }

    /// The first port with an address has the machine's too.
    pub fn devices(&self) -> Result<Vec<DeviceConfig>> {
        let mut unclaimed = &self.addresses[..];
        let mut configs = Vec::new();
        for (device, own) in self.settings.devices.iter().zip(self.own_addresses()?) {
            let mut config = DeviceConfig::new(Profile::named(&device.profile)?).name(&device.name);
            if let Some(own) = own {
                let real = std::mem::take(&mut unclaimed).iter().map(|it| (it.ip, it.prefix));
                let all = [(own.into(), PREFIX_LEN)].into_iter().chain(real);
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
        let interface = InterfaceName { name: "eth0".into(), index: 2 };
        let topology = Topology {
            settings: Settings { devices, ..Settings::default() },
            addresses: vec![RealAddress {
                ip: "198.19.10.2".parse().unwrap(),
                prefix: 24,
                interface,
            }],
        };
        let host = verbsim_sim::Fabric::new(0).add_host("host");
        let addresses = topology.devices().unwrap().into_iter().map(|config| {
            let gids = host.add_device(config).unwrap().open().unwrap().query_gids(1).unwrap();
            gids[1..].iter().map(|entry| entry.gid.ip().to_string()).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(addresses.collect::<Vec<_>>(), ["", "198.19.10.1 198.19.10.2", "198.19.10.3"]);
    }
}
