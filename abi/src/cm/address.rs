//! Socket addresses, from C and to C.

use std::ffi::c_int;
use std::mem;
use std::net::{SocketAddr, SocketAddrV6};

use libc::{AF_IB, AF_INET, AF_INET6, sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage};
use verbsim_api::Result;

use crate::entry::{invalid, required, unsupported};

/// # Safety
///
/// `address` must be null, or as long as its family says.
pub unsafe fn from_c(address: *const sockaddr) -> Result<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match c_int::from(required(address)?.cast::<libc::sa_family_t>().read_unaligned()) {
            AF_INET => {
                let v4 = address.cast::<sockaddr_in>().read_unaligned();
                Ok((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
            }
            AF_INET6 => {
                let v6 = address.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port));
                Ok(SocketAddrV6::new(ip, port, v6.sin6_flowinfo, v6.sin6_scope_id).into())
            }
            AF_IB => Err(unsupported("AF_IB addresses are not modelled")),
            _ => Err(invalid("the address is neither IPv4 nor IPv6")),
        }
    }
}

/// All zeros for `None`.
pub fn to_c(address: Option<SocketAddr>) -> sockaddr_storage {
    // SAFETY: zeros are a valid address of any family, and the storage has room for each.
    unsafe {
        let mut storage = mem::zeroed();
        let start: *mut sockaddr_storage = &raw mut storage;
        match address {
            Some(SocketAddr::V4(v4)) => {
                let c = &mut *start.cast::<sockaddr_in>();
                (c.sin_family, c.sin_port) = (AF_INET as _, v4.port().to_be());
                c.sin_addr.s_addr = u32::from_ne_bytes(v4.ip().octets());
            }
            Some(SocketAddr::V6(v6)) => {
                let c = &mut *start.cast::<sockaddr_in6>();
                (c.sin6_family, c.sin6_port) = (AF_INET6 as _, v6.port().to_be());
                (c.sin6_flowinfo, c.sin6_scope_id) = (v6.flowinfo(), v6.scope_id());
                c.sin6_addr.s6_addr = v6.ip().octets();
            }
            None => {}
        }
        storage
    }
}
