//! GIDs and address vectors.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::Lid;

/// A global identifier. On RoCE it is an IPv6 address, or an IPv4 address mapped into one.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IP address that this GID stands for on RoCE.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether it lies in `fe80::/10`.
    pub fn is_link_local(self) -> bool {
        Ipv6Addr::from(self.0).is_unicast_link_local()
    }

    /// Whether it names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.ip().is_multicast()
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

open_enum! {
    /// The protocol that packets from a GID table entry use.
    GidType(u32) {
        IB = 0 => "InfiniBand.",
        ROCE_V1 = 1 => "InfiniBand headers in an Ethernet frame. Routers do not forward it.",
        ROCE_V2 = 2 => "InfiniBand's transport over UDP and IP.",
    }
}

/// One filled slot of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// The slot. It can change when the port's addresses do.
    pub index: u32,
    /// The address.
    pub gid: Gid,
    /// The protocol.
    pub gid_type: GidType,
}

impl GidEntry {
    /// The entry in slot `index`.
    pub fn new(index: u32, gid: Gid, gid_type: GidType) -> Self {
        Self { index, gid, gid_type }
    }
}

/// The part of an address vector that fills the global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct GlobalRoute {
    /// Where packets go.
    pub dgid: Gid,
    /// The slot of the local GID table that gives the source address and the protocol.
    pub sgid_index: u8,
    /// 20 bits that switches hash to pick a path.
    pub flow_label: u32,
    /// The IP time to live. With 0 or 1, a packet stays in its subnet.
    pub hop_limit: u8,
    /// The IP traffic class.
    pub traffic_class: u8,
}

impl GlobalRoute {
    /// A route to `dgid` from local GID `sgid_index`, with a hop limit of 64.
    pub fn new(dgid: Gid, sgid_index: u8) -> Self {
        Self { dgid, sgid_index, hop_limit: 64, ..Self::default() }
    }
}

/// An address vector: the path from a local port to a peer's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct AhAttr {
    /// The local port, counted from 1.
    pub port: u8,
    /// The peer's LID. RoCE ignores it.
    pub dlid: Lid,
    /// The global route. RoCE gives `EINVAL` without one.
    pub grh: Option<GlobalRoute>,
    /// The service level.
    pub sl: u8,
    /// The low bits of the source LID, on a port that has several.
    pub src_path_bits: u8,
    /// An `ibv_rate` code that caps the sending rate; 0 for none.
    pub static_rate: u8,
}

impl AhAttr {
    /// A path from local `port` to `dlid`, with or without a global route.
    pub fn new(port: u8, dlid: Lid, grh: Option<GlobalRoute>) -> Self {
        Self { port, dlid, grh, ..Self::default() }
    }
}
