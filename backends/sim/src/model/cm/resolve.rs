//! From an IP address to a device, a neighbour and a path.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use verbsim_api::Result;
use verbsim_api::cm::EventKind;

use super::cause::Refusal;
use super::id::State;
use super::message::PathTerms;
use super::ports::{check_scope, is_wildcard};
use super::subnet::{self, Hop};
use super::{Address, DELAY, Engine, Interface};
use crate::model::Time;

const ARP_INTERVAL: Duration = Duration::from_secs(1);
/// Packet lifetimes: the one that Linux assumes on RoCE, and the default of InfiniBand's OpenSM.
const ROCE_LIFETIME: u8 = 16;
const IB_LIFETIME: u8 = 18;

impl Engine<'_, '_> {
    pub fn resolve_addr(
        &mut self,
        local: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        check_scope(peer)?;
        if self.id.state != State::Bound {
            let any: IpAddr = match peer {
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            };
            self.bind(local.unwrap_or((any, 0).into()))?;
        }
        if let Some(local) = self.id.local.filter(|local| local.is_ipv4() != peer.is_ipv4()) {
            return Err(Refusal::MixedFamilies { local: local.ip(), peer: peer.ip() }.into());
        }
        self.way_to(peer.ip())?;
        self.id.peer = Some(peer);
        self.id.state = State::ResolvingAddr { until: self.io.now + timeout };
        self.set_timer(Some(self.io.now + DELAY));
        Ok(())
    }

    /// An id that got its device by resolving a loopback address has no network interface, which
    /// RoCE needs for routes and groups.
    pub(super) fn check_has_netdev(&self) -> Result<(), Refusal> {
        let has_one = self.id.local.is_some_and(|local| !is_wildcard(local.ip()));
        if has_one || self.io.subnet.defaults_to_first() {
            Ok(())
        } else {
            Err(Refusal::LoopbackOnRoce)
        }
    }

    /// The interface, as it is now, that the id has or would get for `ip`.
    fn way_to(&self, ip: IpAddr) -> Result<(Interface, Hop), Refusal> {
        let Some(bound) = self.id.interface else {
            let all = self.io.subnet.interfaces();
            let has_default = ip.is_multicast() && self.io.subnet.defaults_to_first();
            if !is_wildcard(ip) && !has_default {
                return subnet::route(&all, ip).ok_or(Refusal::NoRoute { ip });
            }
            let first = all.iter().find(|own| own.is_up).or(all.first());
            return first.map(|&own| (own, Hop::OnLink)).ok_or(Refusal::NoInterface);
        };
        let of_port = subnet::of_port(self.io.subnet, bound.port);
        let own = of_port.iter().find(|own| own.ip() == bound.ip());
        let own = *own.ok_or(Refusal::NoRoute { ip })?;
        match subnet::route(&of_port, ip) {
            Some((_, hop)) => Ok((own, hop)),
            // Told which interface to use, IPv4 takes any address to be on its link.
            None if ip.is_ipv4() || ip.is_multicast() || is_wildcard(ip) => Ok((own, Hop::OnLink)),
            None => Err(Refusal::NoRoute { ip }),
        }
    }

    fn find_neighbour(&self, ip: IpAddr) -> Result<(Interface, Address), Refusal> {
        let (own, hop) = self.way_to(ip)?;
        let address = if is_wildcard(ip) && own.lid.is_none() && !self.io.subnet.defaults_to_first()
        {
            // On RoCE the address becomes the GID that is sent to, and no port has that one.
            Address::Ip(ip)
        } else if is_wildcard(ip) || ip == own.ip() || ip.is_multicast() {
            own.link_address()
        } else if !own.is_up {
            return Err(Refusal::LinkDown { port: own.port.port });
        } else if hop == Hop::Gateway {
            Address::Ip(ip)
        } else {
            let owner = self.io.subnet.owner(ip).filter(|owner| own.hears(owner));
            owner.ok_or(Refusal::NoNeighbour { ip })?.link_address()
        };
        Ok((own, address))
    }

    pub(super) fn look_for_neighbour(&mut self, until: Time) {
        let (Some(local), Some(peer)) = (self.id.local, self.id.peer) else { return };
        match self.find_neighbour(peer.ip()) {
            Ok((own, address)) => {
                let ip = match peer.ip() {
                    _ if local.ip().is_loopback() && self.io.subnet.defaults_to_first() => {
                        local.ip()
                    }
                    ip if !is_wildcard(ip) || self.id.interface.is_some() => own.ip(),
                    IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                    IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
                };
                self.id.local = Some((ip, local.port()).into());
                self.set_interface(own);
                self.id.destination = Some(address);
                self.id.state = State::AddrResolved;
                self.raise_plain(EventKind::ADDR_RESOLVED);
            }
            Err(_) if self.io.now < until => {
                self.set_timer(Some(until.min(self.io.now + ARP_INTERVAL)));
            }
            Err(refusal) => {
                self.id.state = State::Bound;
                self.raise_failure(EventKind::ADDR_ERROR, refusal);
            }
        }
    }

    pub fn resolve_route(&mut self, timeout: Duration) -> Result<()> {
        if timeout.as_millis() == 0 {
            return Err(Refusal::ZeroTimeout.into());
        }
        self.id.check_state(State::AddrResolved)?;
        let own = self.id.interface()?;
        let (local, peer) = self.id.local.zip(self.id.peer).ok_or(Refusal::NoDevice)?;
        self.id.path = match own.lid {
            Some(_) => PathTerms { mtu: own.mtu, lifetime: IB_LIFETIME, ..PathTerms::default() },
            None => {
                self.check_has_netdev()?;
                let asked = self.id.options.ack_timeout.and_then(|timeout| timeout.checked_sub(1));
                PathTerms {
                    mtu: own.mtu,
                    traffic_class: self.id.options.tos,
                    flow_label: (u32::from(local.port()) * 31 + u32::from(peer.port())) & 0xf_ffff,
                    lifetime: asked.unwrap_or(ROCE_LIFETIME),
                }
            }
        };
        self.id.state = State::ResolvingRoute { until: self.io.now + timeout };
        self.set_timer(Some(self.io.now + DELAY));
        Ok(())
    }

    /// Only InfiniBand has anyone to ask. So on RoCE nothing notices a peer with a smaller MTU.
    fn ask_administrator(&mut self) -> Result<(), Refusal> {
        let own = self.id.interface()?;
        let Some(ip) = self.id.peer.map(|peer| peer.ip()).filter(|_| own.lid.is_some()) else {
            return Ok(());
        };
        if !subnet::of_port(self.io.subnet, own.port).iter().any(|own| own.is_up) {
            return Err(Refusal::LinkDown { port: own.port.port });
        }
        if !is_wildcard(ip) {
            let peer = self.io.subnet.owner(ip).filter(|peer| peer.is_up);
            self.id.path.mtu = own.mtu.min(peer.ok_or(Refusal::NoPath { ip })?.mtu);
        }
        Ok(())
    }

    pub(super) fn look_for_path(&mut self, until: Time) {
        match self.ask_administrator() {
            Ok(()) => {
                self.id.state = State::RouteResolved;
                self.raise_plain(EventKind::ROUTE_RESOLVED);
            }
            Err(Refusal::LinkDown { .. }) if self.io.now < until => self.set_timer(Some(until)),
            Err(refusal) => {
                self.id.state = State::AddrResolved;
                self.raise_failure(EventKind::ROUTE_ERROR, refusal);
            }
        }
    }
}
