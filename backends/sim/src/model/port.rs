//! Ports: their addresses, and how an address vector becomes a route.

mod flap;

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use verbsim_api::{
    AhAttr, AsyncEvent, DeviceCaps, EventKind, Gid, GidEntry, GidType, GlobalRoute, Grh, Lid,
    LinkLayer, Mtu, PortAttr, PortState, Result, Subject,
};

pub(crate) use flap::{Fate, Placing};

use super::cause::{Refusal, Why};
use super::cm::Interface;
use super::packet::{Link, Mac, NextHop, Packet, PortId, Route};
use super::{Core, Io, Nic, Time, check_range};

const DEFAULT_PKEY: u16 = 0xffff;
pub(super) const FULL_MEMBER: u16 = 0x8000;

/// The partition must be the same and not 0, and one side must be a full member of it.
pub(super) fn pkeys_match(sent: u16, held: u16) -> bool {
    let partition = sent & !FULL_MEMBER;
    partition != 0 && partition == held & !FULL_MEMBER && (sent | held) & FULL_MEMBER != 0
}

/// What ARP and neighbour discovery would find out.
pub(crate) trait Neighbours {
    fn find(&self, gid: Gid) -> Option<Mac>;
}

/// A resolved address vector.
#[derive(Clone, Debug)]
pub(super) struct Path {
    pub route: Route,
    _source_slot: Option<Arc<()>>,
}

#[derive(Default)]
struct GidSlot {
    entry: Option<(Gid, GidType)>,
    /// Shared with each path and rdma_cm id that uses this slot. As in the kernel, an emptied slot
    /// is not filled again while one is left, so an address that returns can get another index.
    users: Arc<()>,
    /// What it held until the link went down, and when that was.
    former: Option<((Gid, GidType), Time)>,
}

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortKind {
    Infiniband(Lid),
    Ethernet {
        has_roce_v1: bool,
    },
    /// It has one GID, and takes packets of this many bytes whatever its MTU says.
    Efa {
        max_payload: u32,
    },
}

pub(crate) struct Port {
    pub id: PortId,
    kind: PortKind,
    up: bool,
    pub(super) mtu: Mtu,
    has_gateway: bool,
    subnets: Vec<IpNet>,
    gids: Vec<GidSlot>,
    /// While an outage has the link down: its addresses, and the slots that they had.
    withdrawn: Vec<IpNet>,
    emptied: Vec<usize>,
    pkeys: Vec<u16>,
    pub(super) bad_pkeys: u32,
    pub(super) bad_qkeys: u32,
}

impl PortKind {
    /// The entries that each address takes in the GID table.
    fn gid_types(self) -> &'static [GidType] {
        match self {
            Self::Ethernet { has_roce_v1: true } => &[GidType::ROCE_V1, GidType::ROCE_V2],
            Self::Ethernet { has_roce_v1: false } => &[GidType::ROCE_V2],
            Self::Infiniband(_) | Self::Efa { .. } => &[GidType::IB],
        }
    }
}

impl Port {
    pub const IB_PKEY_SLOTS: u16 = 128;

    /// A port with only its link-local GIDs.
    pub fn new(id: PortId, kind: PortKind, mtu: Mtu, has_gateway: bool, pkeys: &[u16]) -> Self {
        let gid = Mac::of(id).link_local_gid();
        let slot =
            |&gid_type: &GidType| GidSlot { entry: Some((gid, gid_type)), ..GidSlot::default() };
        Self {
            id,
            kind,
            up: true,
            mtu,
            has_gateway,
            subnets: Vec::new(),
            withdrawn: Vec::new(),
            emptied: Vec::new(),
            gids: kind.gid_types().iter().map(slot).collect(),
            pkeys: if pkeys.is_empty() { vec![DEFAULT_PKEY] } else { pkeys.to_vec() },
            bad_pkeys: 0,
            bad_qkeys: 0,
        }
    }

    pub fn is_ethernet(&self) -> bool {
        matches!(self.kind, PortKind::Ethernet { .. })
    }

    pub fn is_up(&self) -> bool {
        self.up
    }

    fn lid(&self) -> Option<Lid> {
        match self.kind {
            PortKind::Infiniband(lid) => Some(lid),
            _ => None,
        }
    }

    /// The longest payload of one packet.
    pub fn max_payload(&self) -> u32 {
        match self.kind {
            PortKind::Efa { max_payload } => max_payload,
            _ => self.mtu.bytes(),
        }
    }

    fn gid_slots(&self) -> u32 {
        match self.kind {
            PortKind::Infiniband(_) => 8,
            PortKind::Ethernet { has_roce_v1: true } => 255,
            PortKind::Ethernet { has_roce_v1: false } => 1024,
            PortKind::Efa { .. } => 1,
        }
    }

    fn pkey_slots(&self) -> u16 {
        if self.lid().is_some() { Self::IB_PKEY_SLOTS } else { 1 }
    }

    pub fn gids(&self) -> Vec<GidEntry> {
        let filled = |(index, slot): (u32, &GidSlot)| {
            slot.entry.map(|(gid, gid_type)| GidEntry::new(index, gid, gid_type))
        };
        (0..).zip(&self.gids).filter_map(filled).collect()
    }

    pub fn query_pkey(&self, index: u16) -> Result<u16> {
        check_range("the P_Key index", index.into(), 0, u32::from(self.pkey_slots()) - 1)?;
        Ok(self.pkey(index))
    }

    pub(super) fn pkey(&self, index: u16) -> u16 {
        self.pkeys.get(usize::from(index)).copied().unwrap_or(0)
    }

    /// Gives the address an entry for each RoCE version, in the lowest free slots. An IPoIB
    /// address has none.
    pub fn add_address(&mut self, address: IpNet) -> Result<()> {
        if !self.is_ethernet() {
            self.subnets.push(address);
            return Ok(());
        }
        let is_free = |index: &usize| {
            self.gids
                .get(*index)
                .is_none_or(|s| s.entry.is_none() && Arc::strong_count(&s.users) == 1)
        };
        let free = (0..self.gid_slots() as usize).filter(is_free);
        let entries: Vec<(&GidType, usize)> = self.kind.gid_types().iter().zip(free).collect();
        if entries.len() < self.kind.gid_types().len() {
            return Err(Refusal::GidTableFull { port: self.id.port }.into());
        }
        for (&gid_type, index) in entries {
            self.gids.resize_with(self.gids.len().max(index + 1), GidSlot::default);
            self.gids[index].entry = Some((address.addr().into(), gid_type));
            self.gids[index].former = None;
        }
        self.subnets.push(address);
        Ok(())
    }

    fn remove_address(&mut self, ip: IpAddr) -> Result<()> {
        let gid = Gid::from(ip);
        let position = self.subnets.iter().position(|subnet| subnet.addr() == ip);
        self.subnets.remove(position.ok_or(Refusal::NoSuchAddress { port: self.id.port, gid })?);
        for slot in &mut self.gids {
            slot.entry.take_if(|(held, _)| *held == gid);
        }
        Ok(())
    }

    /// Keeps a GID slot from being filled again, for as long as the result lives.
    pub fn hold_gid(&self, index: u8) -> Option<Arc<()>> {
        self.gids.get(usize::from(index)).map(|slot| Arc::clone(&slot.users))
    }

    /// Whether the link takes `packet`, in either direction.
    #[inline]
    pub fn carries(&self, packet: &Packet) -> Result<(), Why> {
        let (len, mtu) = (packet.payload_len(), self.max_payload());
        if !self.is_up() {
            Err(Why::PortDown { port: self.id.port })
        } else if let Link::Ethernet(NextHop::Nowhere { source_slot }) = packet.route.link {
            Err(self.stale_source(source_slot))
        } else if len > mtu {
            Err(Why::OverPortMtu { len, mtu })
        } else {
            Ok(())
        }
    }

    /// Whether `packet` is for this port.
    #[inline]
    pub(super) fn accepts(&self, packet: &Packet) -> Result<(), Why> {
        self.carries(packet)?;
        let Some(Grh { dgid: gid, gid_type, .. }) = packet.route.grh else { return Ok(()) };
        let is_ours = match packet.route.group() {
            Some(_) => self.kind.gid_types().contains(&gid_type),
            None => self.gids.iter().any(|slot| slot.entry == Some((gid, gid_type))),
        };
        if is_ours { Ok(()) } else { Err(Why::NotOurGid { gid, gid_type }) }
    }

    /// Counts a packet that was dropped for its P_Key or its Q_Key.
    pub(super) fn count_violation(&mut self, why: &Why) {
        match why {
            Why::WrongPkey { .. } => self.bad_pkeys = self.bad_pkeys.saturating_add(1),
            Why::WrongQkey { .. } => self.bad_qkeys = self.bad_qkeys.saturating_add(1),
            _ => {}
        }
    }

    fn header(&self, route: &GlobalRoute) -> Result<(Grh, Arc<()>)> {
        let index = route.sgid_index;
        check_range("the source GID index", index.into(), 0, self.gid_slots() - 1)?;
        let Some(GidSlot { entry: Some((sgid, gid_type)), users, .. }) =
            self.gids.get(usize::from(index))
        else {
            let fate = self.fate_of(index);
            return Err(Refusal::EmptyGid { port: self.id.port, index, fate }.into());
        };
        let mut grh = Grh::new(*sgid, route.dgid, *gid_type);
        grh.flow_label = route.flow_label & 0xf_ffff;
        grh.hop_limit = route.hop_limit;
        grh.traffic_class = route.traffic_class;
        Ok((grh, Arc::clone(users)))
    }

    fn next_hop(&self, grh: &Grh, neighbours: &dyn Neighbours) -> Result<NextHop, Refusal> {
        let (sgid, dgid, port) = (grh.sgid, grh.dgid, self.id.port);
        let is_v1 = grh.gid_type == GidType::ROCE_V1;
        // Such a GID spells its MAC, so nobody is asked, and a wrong one shows only as silence.
        if (is_v1 && dgid.is_link_local()) || !self.is_ethernet() {
            return Ok(NextHop::Neighbour(Mac::from_link_local_gid(dgid)));
        }
        // RoCE v1 has no IP header, so any of its GIDs can send to any group.
        if sgid.ip().is_ipv4() != dgid.ip().is_ipv4() && !(is_v1 && dgid.is_multicast()) {
            return Err(Refusal::MixedFamilies { sgid, dgid });
        }
        if dgid.is_multicast() {
            return Ok(NextHop::Group);
        }
        if !self.up {
            return Err(Refusal::LinkDown { port, dgid });
        }
        if dgid.is_link_local() || self.subnets.iter().any(|subnet| subnet.contains(&dgid.ip())) {
            return neighbours
                .find(dgid)
                .map(NextHop::Neighbour)
                .ok_or(Refusal::NoNeighbour { dgid });
        }
        match (self.has_gateway, is_v1) {
            (false, _) => Err(Refusal::OffSubnet { dgid, port }),
            (true, true) => Err(Refusal::V1NotRouted { dgid }),
            (true, false) => Ok(NextHop::Router),
        }
    }
}

impl Core {
    #[inline]
    pub(super) fn port(&self, port: u8) -> Result<&Port> {
        check_range("the port", port.into(), 1, self.ports.len() as u32)?;
        Ok(&self.ports[usize::from(port) - 1])
    }

    /// Checks the local half of an address vector.
    pub(super) fn check_source(&self, av: &AhAttr) -> Result<()> {
        let port = self.port(av.port)?;
        match av.grh {
            Some(route) => port.header(&route).map(drop),
            None if port.lid().is_none() => Err(Refusal::NeedsGrh.into()),
            None => Ok(()),
        }
    }

    pub(super) fn resolve(&self, av: &AhAttr, neighbours: &dyn Neighbours) -> Result<Path> {
        let port = self.port(av.port)?;
        let (grh, source_slot) = av.grh.map(|route| port.header(&route)).transpose()?.unzip();
        let link = match (port.lid(), &grh) {
            (Some(slid), _) => Link::Infiniband { slid, dlid: av.dlid },
            (None, Some(grh)) => Link::Ethernet(port.next_hop(grh, neighbours)?),
            (None, None) => return Err(Refusal::NeedsGrh.into()),
        };
        let route = Route { from: port.id, link, sl: av.sl & 0xf, grh };
        Ok(Path { route, _source_slot: source_slot })
    }
}

impl Nic {
    #[inline]
    pub fn port(&self, port: u8) -> Result<&Port> {
        self.core.port(port)
    }

    /// The IP addresses of all ports, as rdma_cm sees them.
    pub fn interfaces(&self) -> impl Iterator<Item = Interface> {
        let flushes = DeviceCaps::FLUSH_GLOBAL | DeviceCaps::FLUSH_PERSISTENT;
        let can_flush = self.core.profile.advertised_caps().intersects(flushes);
        self.core.ports.iter().flat_map(move |port| {
            port.subnets.iter().map(move |&address| {
                let entry = Some((address.addr().into(), GidType::ROCE_V2));
                let slot = port.gids.iter().position(|slot| slot.entry == entry);
                Interface {
                    port: port.id,
                    address,
                    has_gateway: port.has_gateway,
                    is_up: port.up,
                    lid: port.lid(),
                    gid_index: slot.unwrap_or(0) as u8,
                    pkey: port.pkey(0),
                    mtu: port.mtu,
                    can_flush,
                }
            })
        })
    }

    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let port = self.port(port)?;
        let mut attr = PortAttr::default();
        attr.state = if port.up { PortState::ACTIVE } else { PortState::DOWN };
        attr.link_layer = match port.kind {
            PortKind::Infiniband(_) => LinkLayer::INFINIBAND,
            PortKind::Ethernet { .. } => LinkLayer::ETHERNET,
            PortKind::Efa { .. } => LinkLayer::UNSPECIFIED,
        };
        attr.max_mtu = Mtu::MTU_4096;
        attr.active_mtu = port.mtu;
        attr.max_msg_sz = self.core.profile.max_msg_sz;
        attr.lid = port.lid().unwrap_or_default();
        attr.gid_tbl_len = port.gid_slots();
        attr.pkey_tbl_len = port.pkey_slots();
        attr.grh_required = port.lid().is_none();
        attr.bad_pkey_cntr = port.bad_pkeys;
        attr.qkey_viol_cntr = port.bad_qkeys;
        Ok(attr)
    }

    pub fn set_link(&mut self, io: &mut Io, port: u8, up: bool) -> Result<()> {
        if self.port(port)?.up == up {
            return Ok(());
        }
        let event = if up { EventKind::PORT_ACTIVE } else { EventKind::PORT_ERR };
        self.change_port(io, port, event, |port| {
            port.up = up;
            Ok(())
        })
    }

    pub fn add_address(&mut self, io: &mut Io, port: u8, address: IpNet) -> Result<()> {
        self.change_port(io, port, EventKind::GID_CHANGE, |port| port.add_address(address))
    }

    pub fn remove_address(&mut self, io: &mut Io, port: u8, ip: IpAddr) -> Result<()> {
        let mut gone = self.port(port)?.gids();
        gone.retain(|entry| entry.gid == Gid::from(ip));
        self.change_port(io, port, EventKind::GID_CHANGE, |port| port.remove_address(ip))?;
        self.orphan_paths(port, &gone);
        Ok(())
    }

    fn change_port(
        &mut self,
        io: &mut Io,
        port: u8,
        event: EventKind,
        change: impl FnOnce(&mut Port) -> Result<()>,
    ) -> Result<()> {
        self.port(port)?;
        change(&mut self.core.ports[usize::from(port) - 1])?;
        if event == EventKind::GID_CHANGE && !self.port(port)?.is_ethernet() {
            return Ok(());
        }
        for context in self.core.contexts.handles().collect::<Vec<_>>() {
            self.core.raise(io, context, None, AsyncEvent::new(event, Subject::Port(port)));
        }
        Ok(())
    }
}
