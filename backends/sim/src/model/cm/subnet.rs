//! What a host knows of its own ports and of the network, and its routing table.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use verbsim_api::cm::{Binding, JoinKind};
use verbsim_api::{Gid, Lid, Mtu};

use super::Address;
use crate::model::PortId;
use crate::model::port::pkeys_match;

/// The network, as one host sees it.
pub(crate) trait Subnet {
    /// The host's own, in the order of its devices and ports.
    fn interfaces(&self) -> Vec<Interface>;

    /// Whoever has `ip`, on any link.
    fn owner(&self, ip: IpAddr) -> Option<Interface>;

    /// Whether loopback addresses and groups lead to the first interface. On Linux they lead to no
    /// RDMA device, but programs that share one machine need some address to meet at.
    fn defaults_to_first(&self) -> bool;

    /// How long a request that finds no listener keeps looking for one.
    fn listener_grace(&self) -> Duration;

    fn binding(&self, port: PortId) -> Binding;

    /// The GID of the InfiniBand port that has `lid`.
    fn gid_of(&self, lid: Lid) -> Option<Gid>;

    /// Keeps the interface's GID index from going to another address while the result lives.
    fn hold_gid(&self, own: &Interface) -> Option<Arc<()>>;

    /// Asks InfiniBand's subnet administrator, who gives the group's LID if one is left.
    fn join(&mut self, port: PortId, group: Gid, kind: JoinKind) -> Option<Lid>;

    fn leave(&mut self, port: PortId, group: Gid, kind: JoinKind);
}

/// One IP address of one port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interface {
    pub port: PortId,
    pub address: IpNet,
    pub has_gateway: bool,
    pub is_up: bool,
    /// `None` on Ethernet.
    pub lid: Option<Lid>,
    /// The address's RoCE v2 entry; 0 on InfiniBand.
    pub gid_index: u8,
    pub pkey: u16,
    pub mtu: Mtu,
    pub can_flush: bool,
}

impl Interface {
    pub fn ip(&self) -> IpAddr {
        self.address.addr()
    }

    /// Where messages to it go.
    pub(super) fn link_address(&self) -> Address {
        self.lid.map_or(Address::Ip(self.ip()), Address::Lid)
    }

    /// Whether ARP from one reaches the other. On InfiniBand it stays within a partition.
    pub(super) fn hears(&self, other: &Self) -> bool {
        let same_link = self.lid.is_some() == other.lid.is_some();
        let may_talk = self.port == other.port || pkeys_match(self.pkey, other.pkey);
        self.is_up && other.is_up && same_link && may_talk
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hop {
    OnLink,
    Gateway,
}

/// The interface that traffic to `ip` leaves by: the one that has it, else the one with the longest
/// prefix that covers it, else the first with a gateway.
pub(super) fn route(interfaces: &[Interface], ip: IpAddr) -> Option<(Interface, Hop)> {
    let on_link = interfaces.iter().filter(|own| own.address.contains(&ip));
    let best = on_link.rev().max_by_key(|own| (own.ip() == ip, own.address.prefix_len()));
    best.map(|&own| (own, Hop::OnLink)).or_else(|| {
        let is_way_out = |own: &&Interface| own.has_gateway && own.ip().is_ipv4() == ip.is_ipv4();
        interfaces.iter().find(is_way_out).map(|&own| (own, Hop::Gateway))
    })
}

/// The interfaces of one of the host's ports.
pub(super) fn of_port(subnet: &dyn Subnet, port: PortId) -> Vec<Interface> {
    subnet.interfaces().into_iter().filter(|own| own.port == port).collect()
}
