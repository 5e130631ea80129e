//! The loopback addresses that carry the ports' traffic: 198.19.X.Y is 127.198.X.Y to the kernel.

use std::ffi::c_int;
use std::net::Ipv4Addr;

use libc::{AF_INET, AF_INET6};
use verbsim_shm::machine::{NETMASK, SUBNETS};

use super::{Port, bytes, kernel};
use crate::discovery::{machine, quietly};

const CORNER: [u8; 2] = [127, 198];

/// An address in the simulated subnets that nothing has.
pub struct Vacant;

#[inline]
pub fn is_in_subnets(ip: Ipv4Addr) -> bool {
    SUBNETS.contains(&(ip & NETMASK))
}

pub fn of(ip: Ipv4Addr) -> Ipv4Addr {
    let [.., subnet, host] = ip.octets();
    Ipv4Addr::new(CORNER[0], CORNER[1], subnet, host)
}

/// The port that has an address, or `None` if it is the real machine's business.
pub fn owner(ip: Ipv4Addr) -> Result<Option<Port>, Vacant> {
    let Some(machine) = is_in_subnets(ip).then(machine).flatten() else { return Ok(None) };
    match machine.interfaces().find(|(_, interface)| interface.address == ip) {
        Some(port) => Ok(Some(port)),
        None if quietly(|| kernel::has_address(ip)) == Some(true) => Ok(None),
        None => Err(Vacant),
    }
}

/// The port whose address this stands for.
#[inline]
pub fn behind(alias: Ipv4Addr) -> Option<Port> {
    let is_meant = |ip: Ipv4Addr| of(ip) == alias;
    let may_be_one = SUBNETS.iter().any(|&subnet| of(subnet) == alias & NETMASK);
    may_be_one.then(|| super::ports().find(|(_, interface)| is_meant(interface.address)))?
}

/// Where the IPv4 address is in an `in6_addr` at `start`, if that maps one.
#[inline]
pub fn mapped_offset(bytes: &[u8], start: usize) -> Option<usize> {
    let ip = std::net::Ipv6Addr::from_octets(bytes::array_at(bytes, start)?);
    ip.to_ipv4_mapped().map(|_| start + 12)
}

/// Where the IPv4 address is in a socket address, if that has one.
#[inline]
pub fn offset_in(address: &[u8]) -> Option<usize> {
    match c_int::from(bytes::u16_at(address, 0)?) {
        AF_INET => Some(4),
        AF_INET6 => mapped_offset(address, 8),
        _ => None,
    }
}

/// Puts a port's address in place of its alias, and gives the port.
#[inline]
pub fn restore_at(bytes: &mut [u8], offset: usize) -> Option<Port> {
    let port = behind(bytes::ip_at(bytes, offset)?)?;
    bytes::put(bytes, offset, &port.1.address.octets());
    Some(port)
}

/// The same for a socket address that the kernel has given.
#[inline]
pub fn restore(address: &mut [u8]) {
    if let Some(offset) = offset_in(address) {
        restore_at(address, offset);
    }
}

/// A socket address that names a port, as the kernel is to get it.
#[derive(Clone, Copy)]
pub struct Address {
    pub alias: Ipv4Addr,
    pub bytes: [u8; size_of::<libc::sockaddr_storage>()],
}

impl Address {
    /// `given` has an IPv4 address at `offset`.
    pub fn translate(given: &[u8], offset: usize) -> Result<Option<Self>, Vacant> {
        let Some(ip) = bytes::ip_at(given, offset) else { return Ok(None) };
        Ok(owner(ip)?.map(|_| {
            let mut address = Self { alias: of(ip), bytes: [0; _] };
            bytes::put(&mut address.bytes, 0, given);
            bytes::put(&mut address.bytes, offset, &address.alias.octets());
            address
        }))
    }
}
