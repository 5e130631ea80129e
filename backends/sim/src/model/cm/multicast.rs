//! Joining and leaving multicast groups.

use std::net::IpAddr;

use verbsim_api::cm::{EventKind, JoinKind, PortSpace, UdParam};
use verbsim_api::{AhAttr, Errno, Error, Gid, GlobalRoute, Lid, Qpn, Result, Tag};

use super::attributes::HOP_LIMIT;
use super::cause::{Refusal, Why};
use super::id::State;
use super::{DELAY, Engine, Interface, Timer, UDP_QKEY, subnet};
use crate::model::Time;
use crate::model::port::FULL_MEMBER;

/// The kernel's own "not supported", which has no name outside it.
const ENOTSUPP: Errno = Errno(524);

pub(super) struct Join {
    tag: Tag,
    pub group: IpAddr,
    kind: JoinKind,
    path: AhAttr,
    due: Time,
}

/// IPoIB's mapping, with the signature that keeps rdma_cm's groups apart from IPoIB's own.
fn infiniband_gid(group: IpAddr, pkey: u16) -> Gid {
    let (signature, low_bits): (u128, u128) = match group {
        IpAddr::V4(v4) => (0x4001, (v4.to_bits() & 0x0fff_ffff).into()),
        IpAddr::V6(v6) if v6.to_bits() >> 96 & 0xfff0_ffff == 0xff10_a01b => return group.into(),
        IpAddr::V6(v6) => (0x6001, v6.to_bits() & ((1 << 80) - 1)),
    };
    let full_member = u128::from(pkey | FULL_MEMBER);
    Gid((0xff12 << 112 | signature << 96 | full_member << 80 | low_bits).to_be_bytes())
}

impl Engine<'_, '_> {
    pub fn join(&mut self, group: IpAddr, kind: JoinKind, tag: Tag) -> Result<()> {
        if !kind.is_known() {
            return Err(Refusal::UnknownJoinKind { kind }.into());
        }
        let own = self.id.interface()?;
        self.id.check_state(State::Bound).or(self.id.check_state(State::AddrResolved))?;
        self.id.check_space(PortSpace::UDP)?;
        let (path, due) = (self.enter_group(own, group, kind)?, self.io.now + DELAY);
        self.id.joins.push(Join { tag, group, kind, path, due });
        self.cm.timers.insert((due, self.id.handle, Timer::Join(tag)));
        Ok(())
    }

    fn enter_group(&mut self, own: Interface, group: IpAddr, kind: JoinKind) -> Result<AhAttr> {
        let port = own.port.port;
        if own.lid.is_none() && !group.is_unspecified() {
            self.check_has_netdev()?;
        }
        let (gid, lid, hop_limit) = match own.lid {
            None if !group.is_multicast() => Err(Refusal::NotAGroup { ip: group })?,
            None if group.is_ipv6() => Err(Error::new(ENOTSUPP, Why::NoIpv6Groups))?,
            None => (group.into(), Lid(0), HOP_LIMIT),
            Some(_) if group.is_unspecified() || group.is_loopback() => {
                Err(Refusal::Unsupported { what: "a group whose address the subnet chooses" })?
            }
            Some(_) if !subnet::of_port(self.io.subnet, own.port).iter().any(|own| own.is_up) => {
                Err(Refusal::NoBroadcastGroup { port })?
            }
            Some(_) => {
                let gid = infiniband_gid(group, own.pkey);
                (gid, self.io.subnet.join(own.port, gid, kind).ok_or(Refusal::NoFreeLid)?, 0)
            }
        };
        let mut route = GlobalRoute::new(gid, own.gid_index);
        route.hop_limit = hop_limit;
        Ok(AhAttr::new(port, lid, Some(route)))
    }

    pub(super) fn finish_join(&mut self, tag: Tag) {
        let Some(join) = self.id.joins.iter().find(|join| join.tag == tag) else { return };
        let mut event = self.event(EventKind::MULTICAST_JOIN);
        (event.tag, event.ud) = (tag, Some(UdParam::new(join.path, Qpn::MULTICAST, UDP_QKEY)));
        self.raise(event);
    }

    pub fn leave(&mut self, group: IpAddr) -> Result<()> {
        let index = self.id.joins.iter().rposition(|join| join.group == group);
        let join = self.id.joins.remove(index.ok_or(Refusal::NotAMember { ip: group })?);
        let handle = self.id.handle;
        self.cm.timers.remove(&(join.due, handle, Timer::Join(join.tag)));
        if let Ok(channel) = self.cm.channel(self.id.channel) {
            channel.events.remove_join(handle, join.tag);
        }
        let on_infiniband = self.id.interface.filter(|own| own.lid.is_some());
        if let Some((own, route)) = on_infiniband.zip(join.path.grh) {
            self.io.subnet.leave(own.port, route.dgid, join.kind);
        }
        Ok(())
    }

    pub(super) fn leave_all_groups(&mut self) {
        while let Some(group) = self.id.joins.last().map(|join| join.group) {
            _ = self.leave(group);
        }
    }
}
