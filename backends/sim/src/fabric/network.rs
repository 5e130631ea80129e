//! Who has which address, where a packet goes, and what was dropped.

use std::fmt;
use std::mem::discriminant;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};
use verbsim_api::{Cause, Errno, Error, Gid, Lid, LinkLayer, Mtu, Result};

use super::config::{invalid, parse_subnet};
use super::{Drops, PortConfig};
use crate::Profile;
use crate::model::ethernet;
use crate::model::{Link, Mac, Neighbours, NextHop, Packet, Port, PortId, PortKind, Why, cm};

/// Higher LIDs are multicast.
const LAST_LID: usize = 0xbfff;

#[derive(Default)]
pub(super) struct Network {
    /// LID 1 comes first.
    by_lid: Vec<PortId>,
    by_address: FxHashMap<Gid, PortId>,
    /// The addresses of InfiniBand ports. Only rdma_cm uses them.
    by_ipoib: FxHashMap<Gid, PortId>,
    down: FxHashSet<PortId>,
    /// On Ethernet, and on InfiniBand.
    last_default_host: [u16; 2],
    drops: Vec<(u64, Dropped)>,
}

/// Why a packet was dropped: by the network or a device, as a raw frame, or by a connection manager.
#[derive(Clone)]
pub(super) enum Dropped {
    Packet(Why),
    Frame(ethernet::Why),
    Cm(cm::Why),
}

impl Dropped {
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Packet(a), Self::Packet(b)) => discriminant(a) == discriminant(b),
            (Self::Frame(a), Self::Frame(b)) => discriminant(a) == discriminant(b),
            (Self::Cm(a), Self::Cm(b)) => discriminant(a) == discriminant(b),
            _ => false,
        }
    }
}

impl From<Why> for Dropped {
    fn from(why: Why) -> Self {
        Self::Packet(why)
    }
}

impl From<ethernet::Why> for Dropped {
    fn from(why: ethernet::Why) -> Self {
        Self::Frame(why)
    }
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packet(why) => why.fmt(f),
            Self::Frame(why) => why.fmt(f),
            Self::Cm(why) => why.fmt(f),
        }
    }
}

impl Network {
    /// Builds the ports of a new device and enters their addresses: all of them, or none.
    pub fn attach(
        &mut self,
        nic: u32,
        configs: &[PortConfig],
        profile: &Profile,
    ) -> Result<Vec<Port>> {
        let (lids, last_default_host) = (self.by_lid.len(), self.last_default_host);
        let ports = (1..=u8::MAX)
            .zip(configs)
            .map(|(port, config)| self.attach_port(PortId { nic, port }, config, profile));
        ports.collect::<Result<_>>().inspect_err(|_| {
            self.by_lid.truncate(lids);
            self.by_address.retain(|_, id| id.nic != nic);
            self.by_ipoib.retain(|_, id| id.nic != nic);
            self.last_default_host = last_default_host;
        })
    }

    fn attach_port(&mut self, id: PortId, config: &PortConfig, profile: &Profile) -> Result<Port> {
        if let Some(mtu) = config.mtu.filter(|mtu| !mtu.is_known()) {
            return Err(invalid(format!("{mtu} is no MTU")));
        }
        let is_efa = profile.link_layer == LinkLayer::UNSPECIFIED;
        match config.link_layer.unwrap_or(profile.link_layer) {
            LinkLayer::UNSPECIFIED if is_efa => attach_efa(id, config, profile),
            LinkLayer::INFINIBAND if !is_efa => self.attach_infiniband(id, config),
            LinkLayer::ETHERNET if !is_efa => self.attach_ethernet(id, config, profile),
            other => Err(invalid(format!("a port of {} cannot be {other}", profile.name))),
        }
    }

    fn attach_infiniband(&mut self, id: PortId, config: &PortConfig) -> Result<Port> {
        if config.has_gateway {
            return Err(invalid("an InfiniBand port has no gateway"));
        }
        if config.pkeys.len() > Port::IB_PKEY_SLOTS.into() {
            return Err(invalid(format!("a port holds at most {} P_Keys", Port::IB_PKEY_SLOTS)));
        }
        if self.by_lid.len() == LAST_LID {
            return Err(Error::new(Errno::EADDRNOTAVAIL, "every unicast LID is in use"));
        }
        self.by_lid.push(id);
        let lid = Lid(self.by_lid.len() as u16);
        let mtu = config.mtu.unwrap_or(Mtu::MTU_4096);
        self.with_addresses(
            Port::new(id, PortKind::Infiniband(lid), mtu, false, &config.pkeys),
            config,
        )
    }

    fn attach_ethernet(
        &mut self,
        id: PortId,
        config: &PortConfig,
        profile: &Profile,
    ) -> Result<Port> {
        if !config.pkeys.is_empty() {
            return Err(invalid("an Ethernet port has only the default P_Key"));
        }
        let kind = PortKind::Ethernet { has_roce_v1: profile.quirks.has_roce_v1 };
        self.by_address.insert(Mac::of(id).link_local_gid(), id);
        let mtu = config.mtu.unwrap_or(Mtu::MTU_1024);
        self.with_addresses(Port::new(id, kind, mtu, config.has_gateway, &[]), config)
    }

    fn with_addresses(&mut self, mut port: Port, config: &PortConfig) -> Result<Port> {
        let addresses: Vec<IpNet> = match &config.addresses {
            Some(texts) => texts.iter().map(|text| parse_subnet(text)).collect::<Result<_>>()?,
            None => vec![self.default_address(&port)?],
        };
        for address in addresses {
            self.check_free(address.addr())?;
            port.add_address(address)?;
            self.claim(address.addr(), &port);
        }
        Ok(port)
    }

    fn default_address(&mut self, port: &Port) -> Result<IpNet> {
        let (link, [a, b]) = if port.is_ethernet() { (0, [10, 0]) } else { (1, [172, 16]) };
        while self.last_default_host[link] < u16::MAX - 1 {
            self.last_default_host[link] += 1;
            let [high, low] = self.last_default_host[link].to_be_bytes();
            let ip = IpAddr::from(Ipv4Addr::new(a, b, high, low));
            if self.check_free(ip).is_ok() {
                return Ok(IpNet::new_assert(ip, 16));
            }
        }
        let cause = format!("{a}.{b}.0.0/16 is full; give the port an address");
        Err(Error::new(Errno::EADDRNOTAVAIL, cause))
    }

    pub fn check_free(&self, ip: IpAddr) -> Result<()> {
        match self.owner(ip).is_some() {
            true => Err(Error::new(Errno::EADDRINUSE, format!("a port already has address {ip}"))),
            false => Ok(()),
        }
    }

    pub fn claim(&mut self, ip: IpAddr, port: &Port) {
        let owners = if port.is_ethernet() { &mut self.by_address } else { &mut self.by_ipoib };
        owners.insert(ip.into(), port.id);
    }

    pub fn release(&mut self, gid: Gid) {
        self.by_address.remove(&gid);
        self.by_ipoib.remove(&gid);
    }

    /// The port that has `ip`, on either link.
    pub fn owner(&self, ip: IpAddr) -> Option<PortId> {
        self.by_address.get(&ip.into()).or(self.by_ipoib.get(&ip.into())).copied()
    }

    pub fn ethernet_port_with(&self, gid: Gid) -> Result<PortId, Why> {
        self.by_address.get(&gid).copied().ok_or(Why::NoSuchAddress { gid })
    }

    pub fn port_with_lid(&self, lid: Lid) -> Result<PortId, Why> {
        let port = usize::from(lid.0).checked_sub(1).and_then(|index| self.by_lid.get(index));
        port.copied().ok_or(Why::NoSuchLid { lid })
    }

    pub fn check_up(&self, id: PortId) -> Result<(), Why> {
        if self.down.contains(&id) { Err(Why::PortDown { port: id.port }) } else { Ok(()) }
    }

    pub fn set_link(&mut self, id: PortId, up: bool) {
        match up {
            true => self.down.remove(&id),
            false => self.down.insert(id),
        };
    }

    /// The port that the switches, or the router, hand `packet` to.
    #[inline]
    pub fn forward(&self, packet: &mut Packet) -> Result<PortId, Why> {
        let to = self.destination(packet)?;
        if let (Link::Ethernet(NextHop::Router), Some(grh)) =
            (packet.route.link, &mut packet.route.grh)
        {
            grh.hop_limit -= 1;
        }
        Ok(to)
    }

    /// The same, for a packet that stays where it is.
    #[inline]
    pub fn destination(&self, packet: &Packet) -> Result<PortId, Why> {
        match (packet.route.link, &packet.route.grh) {
            (Link::Infiniband { dlid, .. }, _) => self.port_with_lid(dlid),
            (Link::Ethernet(NextHop::Router), Some(grh)) => match grh.hop_limit {
                hop_limit @ 0..=1 => Err(Why::HopLimit { hop_limit }),
                _ => self.ethernet_port_with(grh.dgid),
            },
            (Link::Ethernet(NextHop::Neighbour(mac)), _) => {
                mac.port().ok_or_else(|| packet.no_such_address())
            }
            (Link::Ethernet(_), _) => Err(packet.no_such_address()),
        }
    }

    pub fn count_drop(&mut self, why: impl Into<Dropped>) {
        let why = why.into();
        match self.drops.iter_mut().find(|(_, seen)| seen.is_like(&why)) {
            Some(entry) => *entry = (entry.0 + 1, why),
            None => self.drops.push((1, why)),
        }
    }

    pub fn drops(&self) -> Vec<Drops> {
        let report = |(count, why): &(u64, Dropped)| Drops {
            count: *count,
            latest: Cause::new(why.clone()),
        };
        self.drops.iter().map(report).collect()
    }
}

fn attach_efa(id: PortId, config: &PortConfig, profile: &Profile) -> Result<Port> {
    let has_settings = config.addresses.is_some()
        || config.has_gateway
        || !config.pkeys.is_empty()
        || config.mtu.is_some();
    if id.port > 1 || has_settings {
        return Err(invalid("an EFA device has one port, which has no settings"));
    }
    Ok(Port::new(id, PortKind::Efa { max_payload: profile.max_msg_sz }, Mtu::MTU_4096, false, &[]))
}

impl Neighbours for Network {
    fn find(&self, gid: Gid) -> Option<Mac> {
        self.by_address.get(&gid).filter(|id| !self.down.contains(id)).map(|&id| Mac::of(id))
    }
}
