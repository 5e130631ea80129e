//! The host's port spaces: binding, listening, and finding a request's listener.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use verbsim_api::Result;
use verbsim_api::cm::PortSpace;

use super::cause::Refusal;
use super::id::{Id, State};
use super::{Cm, Engine};

const FIRST_UNRESERVED: u16 = 1024;
const EPHEMERAL: RangeInclusive<u16> = 32_768..=60_999;
const MAX_BACKLOG: u32 = 1024;

/// To rdma_cm, a loopback address is one more wildcard.
pub(super) fn is_wildcard(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

pub(super) fn check_scope(address: SocketAddr) -> Result<(), Refusal> {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => Err(match v6.scope_id() {
            0 => Refusal::NeedsScope { ip: address.ip() },
            _ => Refusal::Unsupported { what: "a link-local address" },
        }),
        _ => Ok(()),
    }
}

impl Id {
    fn keeps_to_family(&self, local: SocketAddr) -> bool {
        self.options.af_only.unwrap_or(local.is_ipv4())
    }

    /// Whether a listener's address covers `ip`.
    pub(super) fn takes(&self, ip: IpAddr) -> bool {
        self.local.is_some_and(|local| match is_wildcard(local.ip()) {
            true => local.is_ipv4() == ip.is_ipv4() || !self.keeps_to_family(local),
            false => local.ip() == ip,
        })
    }
}

impl Cm {
    fn owners(&self, space: PortSpace, port: u16) -> impl Iterator<Item = &Id> {
        let handles = self.ports.get(&(space, port)).into_iter().flatten();
        handles.filter_map(|handle| self.ids.get(handle).map(Box::as_ref))
    }

    /// The ids that listen on this port of a device, whatever their addresses.
    pub(super) fn listeners(
        &self,
        space: PortSpace,
        port: u16,
        nic: u32,
    ) -> impl Iterator<Item = &Id> {
        self.owners(space, port).filter(move |id| {
            id.state == State::Listening && id.interface.is_none_or(|own| own.port.nic == nic)
        })
    }
}

impl Engine<'_, '_> {
    pub fn bind(&mut self, mut local: SocketAddr) -> Result<()> {
        self.id.check_state(State::Idle)?;
        check_scope(local)?;
        let ip = local.ip();
        let all = self.io.subnet.interfaces();
        // Without a port number, a bind may only ask whose the address is. Among several devices,
        // Linux's answer of none must stand, or the others would be passed over.
        let is_a_choice = local.port() == 0 && all.iter().any(|own| own.port != all[0].port);
        let takes_first = ip.is_loopback() && self.io.subnet.defaults_to_first() && !is_a_choice;
        let interface = all.into_iter().find(|own| own.ip() == ip || takes_first);
        if interface.is_none() && !is_wildcard(ip) {
            return Err(Refusal::NotOurs { ip }.into());
        }
        match local.port() {
            0 => local.set_port(self.free_port()?),
            port if port < FIRST_UNRESERVED && !self.cm.privileged => {
                return Err(Refusal::ReservedPort { port }.into());
            }
            _ => self.check_port(local, self.id.options.reuses_address)?,
        }
        self.cm.ports.entry((self.id.space, local.port())).or_default().push(self.id.handle);
        (self.id.state, self.id.local) = (State::Bound, Some(local));
        if let Some(own) = interface {
            self.set_interface(own);
        }
        Ok(())
    }

    fn free_port(&mut self) -> Result<u16, Refusal> {
        let start = self.cm.random.below(EPHEMERAL.len() as u64) as usize;
        let mut ports = EPHEMERAL.skip(start).chain(EPHEMERAL.take(start));
        let is_free = |port: &u16| !self.cm.ports.contains_key(&(self.id.space, *port));
        ports.find(is_free).ok_or(Refusal::NoFreePort)
    }

    fn check_port(&self, local: SocketAddr, shares: bool) -> Result<(), Refusal> {
        for other in self.cm.owners(self.id.space, local.port()) {
            let Some(address) = other.local else { continue };
            let families_differ = local.is_ipv4() != address.is_ipv4()
                && self.id.keeps_to_family(local)
                && other.keeps_to_family(address);
            if families_differ || (shares && other.options.reuses_address) {
                continue;
            }
            if is_wildcard(local.ip()) || is_wildcard(address.ip()) {
                return Err(Refusal::Overlaps { address });
            }
            if local.ip() == address.ip() {
                return Err(Refusal::Taken { address });
            }
        }
        Ok(())
    }

    pub fn listen(&mut self, backlog: u32) -> Result<()> {
        if self.id.state != State::Bound {
            self.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        if let Some(local) = self.id.local.filter(|_| self.id.options.reuses_address) {
            self.check_port(local, false)?;
            self.id.options.reuses_address = false;
        }
        self.id.backlog = if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) };
        self.id.state = State::Listening;
        Ok(())
    }

    pub(super) fn release_port(&mut self) {
        let Some(key) = self.id.local.map(|local| (self.id.space, local.port())) else { return };
        if let Some(owners) = self.cm.ports.get_mut(&key) {
            owners.retain(|owner| *owner != self.id.handle);
            if owners.is_empty() {
                self.cm.ports.remove(&key);
            }
        }
    }
}
