//! Socket addresses between their Rust and their C forms.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ptr;

use libc::{AF_INET, AF_INET6, in_addr, in6_addr, sockaddr, sockaddr_in, sockaddr_in6};
use verbsim_api::Result;

use crate::sys::check;

pub enum SockAddr {
    V4(sockaddr_in),
    V6(sockaddr_in6),
}

impl SockAddr {
    pub fn new(address: SocketAddr) -> Self {
        match address {
            SocketAddr::V4(v4) => Self::V4(sockaddr_in {
                sin_family: AF_INET as _,
                sin_port: v4.port().to_be(),
                sin_addr: in_addr { s_addr: v4.ip().to_bits().to_be() },
                sin_zero: [0; 8],
            }),
            SocketAddr::V6(v6) => Self::V6(sockaddr_in6 {
                sin6_family: AF_INET6 as _,
                sin6_port: v6.port().to_be(),
                sin6_flowinfo: v6.flowinfo(),
                sin6_addr: in6_addr { s6_addr: v6.ip().octets() },
                sin6_scope_id: v6.scope_id(),
            }),
        }
    }

    pub fn as_ptr(&mut self) -> *mut sockaddr {
        match self {
            Self::V4(v4) => ptr::from_mut(v4).cast(),
            Self::V6(v6) => ptr::from_mut(v6).cast(),
        }
    }
}

/// `None` for a null pointer, and for a family that is not IP.
///
/// # Safety
///
/// `address` must be null, or as long as its family says.
pub unsafe fn read(address: *const sockaddr) -> Option<SocketAddr> {
    if address.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        match (*address).sa_family.into() {
            AF_INET => {
                let c = address.cast::<sockaddr_in>().read_unaligned();
                let ip = Ipv4Addr::from_bits(u32::from_be(c.sin_addr.s_addr));
                Some((ip, u16::from_be(c.sin_port)).into())
            }
            AF_INET6 => {
                let c = address.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (c.sin6_addr.s6_addr.into(), u16::from_be(c.sin6_port));
                Some(SocketAddrV6::new(ip, port, c.sin6_flowinfo, c.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

/// The addresses of every interface.
pub fn of_this_machine() -> Result<Vec<IpAddr>> {
    let (mut first, mut ips) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list and its addresses are valid until it is freed, and it ends in a null.
    unsafe {
        check("getifaddrs", libc::getifaddrs(&mut first))?;
        let mut next = first;
        while let Some(interface) = next.as_ref() {
            ips.extend(read(interface.ifa_addr).map(|address| address.ip()));
            next = interface.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    Ok(ips)
}
