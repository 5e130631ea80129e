//! The network interface of a port.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use verbsim_api::{Gid, LinkLayer};

/// The subnets of Ethernet ports and of InfiniBand ports. They lie in the range that is kept for
/// tests (RFC 2544), so they hide no host that a program may need.
pub const SUBNETS: [Ipv4Addr; 2] = [Ipv4Addr::new(198, 19, 10, 0), Ipv4Addr::new(198, 19, 11, 0)];
/// The length of their prefixes.
pub const PREFIX_LEN: u8 = 24;
/// The same, as a mask.
pub const NETMASK: Ipv4Addr = Ipv4Addr::from_bits(u32::MAX << (32 - PREFIX_LEN));

/// The kernel counts up from 1, and some programs keep an index in a `short`.
const FIRST_INDEX: u32 = 32_000;
const ETHERNET_PREFIX: &str = "ensim";
const INFINIBAND_PREFIX: &str = "ibsim";

/// What names a network interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterfaceName {
    /// Such as `ensim0`.
    pub name: String,
    /// Its `ifindex`.
    pub index: u32,
}

/// A simulated port's interface: Ethernet, or IP over InfiniBand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    /// Its name and index.
    pub id: InterfaceName,
    /// Its only address, in one of [`SUBNETS`].
    pub address: Ipv4Addr,
    /// Its `ARPHRD_` type.
    pub hardware_type: u16,
    /// 6 bytes on Ethernet, and 20 on InfiniBand.
    pub hardware_address: Vec<u8>,
    /// The link layer's broadcast address.
    pub hardware_broadcast: Vec<u8>,
    /// The longest IP packet.
    pub mtu: u32,
}

impl Interface {
    /// Its `txqueuelen`.
    pub const QUEUE_LEN: u32 = 1000;

    /// Whether any fabric could have one of this name.
    pub fn may_be_named(name: &[u8]) -> bool {
        [ETHERNET_PREFIX, INFINIBAND_PREFIX].iter().any(|it| name.starts_with(it.as_bytes()))
    }

    /// Whether any fabric could have one with this index.
    pub fn may_be_numbered(index: u32) -> bool {
        index.checked_sub(FIRST_INDEX).is_some_and(|device| u8::try_from(device).is_ok())
    }

    /// The last address of its subnet.
    pub fn broadcast(&self) -> Ipv4Addr {
        self.address | !NETMASK
    }

    /// `gid` is the port's first, which spells its MAC or GUID.
    pub(super) fn new(device: usize, link_layer: LinkLayer, gid: Gid, address: Ipv4Addr) -> Self {
        let named = |prefix: &str| InterfaceName {
            name: format!("{prefix}{device}"),
            index: FIRST_INDEX + device as u32,
        };
        if link_layer == LinkLayer::INFINIBAND {
            // Flags and a QP number, then a GID.
            let broadcast_group = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes();
            return Self {
                id: named(INFINIBAND_PREFIX),
                address,
                hardware_type: libc::ARPHRD_INFINIBAND,
                hardware_address: [&[0, 0, 0, 2][..], &gid.0].concat(),
                hardware_broadcast: [&[0, 0xff, 0xff, 0xff][..], &broadcast_group].concat(),
                mtu: 4092,
            };
        }
        Self {
            id: named(ETHERNET_PREFIX),
            address,
            hardware_type: libc::ARPHRD_ETHER,
            hardware_address: mac_in(gid).into(),
            hardware_broadcast: vec![0xff; 6],
            mtu: 1500,
        }
    }
}

/// A link-local GID spells its port's MAC.
pub fn mac_in(link_local: Gid) -> [u8; 6] {
    let [.., a, b, c, _, _, d, e, f] = link_local.0;
    [a ^ 2, b, c, d, e, f]
}
