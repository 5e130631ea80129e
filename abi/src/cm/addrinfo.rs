//! From names to addresses, through libc's `getaddrinfo`.

use std::ffi::{c_char, c_int};
use std::{mem, ptr};

use libc::{AF_IB, IPPROTO_TCP, IPPROTO_UDP, SOCK_DGRAM, SOCK_STREAM, sockaddr, socklen_t};
use verbsim_api::cm::PortSpace;
use verbsim_api::{Errno, Error, QpType, Result};

use super::c::{self, rdma_addrinfo, rdma_cm_id};
use super::id::Id;
use super::libibverbs::made;
use super::synchronous;
use crate::entry::{guard, invalid, or_minus_one, required, unsupported};

/// Owns a list. Its parts come from `malloc`, since programs replace them with their own.
pub struct AddrInfo(*mut rdma_addrinfo);

impl AddrInfo {
    fn into_c(self) -> *mut rdma_addrinfo {
        mem::ManuallyDrop::new(self).0
    }
}

impl Drop for AddrInfo {
    fn drop(&mut self) {
        // SAFETY: each part is null or from `malloc`.
        unsafe {
            while let Some(&c) = self.0.as_ref() {
                libc::free(c.ai_src_addr.cast());
                libc::free(c.ai_dst_addr.cast());
                libc::free(c.ai_src_canonname.cast());
                libc::free(c.ai_dst_canonname.cast());
                libc::free(c.ai_route);
                libc::free(c.ai_connect);
                libc::free(self.0.cast());
                self.0 = c.ai_next;
            }
        }
    }
}

/// A name that could not be looked up, as `getaddrinfo`'s code.
type NotFound = c_int;

unsafe fn copy(address: *const sockaddr, len: socklen_t) -> Result<(*mut sockaddr, socklen_t)> {
    if len == 0 {
        return Ok((ptr::null_mut(), 0));
    }
    // SAFETY: the caller's promise; the block is as long.
    unsafe {
        let (from, to) = (required(address)?, made(libc::malloc(len as usize))?);
        to.copy_from_nonoverlapping(from.cast(), len as usize);
        Ok((to.cast(), len))
    }
}

fn socket_hints(hints: &rdma_addrinfo) -> libc::addrinfo {
    let flag = |ours, libcs| if hints.ai_flags & ours == 0 { 0 } else { libcs };
    let ai_socktype = match QpType(hints.ai_qp_type) {
        QpType::RC | QpType::UC | QpType::XRC_SEND | QpType::XRC_RECV => SOCK_STREAM,
        QpType::UD => SOCK_DGRAM,
        _ => 0,
    };
    let ai_protocol = match PortSpace(hints.ai_port_space) {
        PortSpace::TCP => IPPROTO_TCP,
        space if space.is_datagram() => IPPROTO_UDP,
        _ => 0,
    };
    libc::addrinfo {
        ai_flags: flag(c::RAI_PASSIVE, libc::AI_PASSIVE)
            | flag(c::RAI_NUMERICHOST, libc::AI_NUMERICHOST),
        ai_family: if hints.ai_family == AF_IB { libc::AF_UNSPEC } else { hints.ai_family },
        ai_socktype,
        ai_protocol,
        // SAFETY: it has only numbers and raw pointers.
        ..unsafe { mem::zeroed() }
    }
}

/// Takes libc's first answer, and from it what the hints leave open.
unsafe fn adopt(info: &mut rdma_addrinfo, found: &libc::addrinfo) -> Result<()> {
    let (qp_type, space) = match found.ai_socktype {
        SOCK_STREAM => (QpType::RC.0, PortSpace::TCP.0),
        SOCK_DGRAM => (QpType::UD.0, PortSpace::UDP.0),
        _ => (0, 0),
    };
    for (field, default) in [(&mut info.ai_qp_type, qp_type), (&mut info.ai_port_space, space)] {
        *field = if *field == 0 { default } else { *field };
    }
    (info.ai_family, info.ai_flags) = (found.ai_family, info.ai_flags & c::RAI_PASSIVE);
    // SAFETY: the caller's promise.
    let address = unsafe { copy(found.ai_addr, found.ai_addrlen) }?;
    match info.ai_flags {
        c::RAI_PASSIVE => (info.ai_src_addr, info.ai_src_len) = address,
        _ => (info.ai_dst_addr, info.ai_dst_len) = address,
    }
    Ok(())
}

unsafe fn look_up(
    node: *const c_char,
    service: *const c_char,
    given_hints: *const rdma_addrinfo,
) -> Result<Result<AddrInfo, NotFound>> {
    const AS_GID: c_int = c::RAI_FAMILY | c::RAI_NUMERICHOST;
    let has_name = !node.is_null() || !service.is_null();
    if !has_name && given_hints.is_null() {
        return Err(invalid("there is neither a name nor a hint"));
    }
    // SAFETY: the caller's promise. Zeros are an empty `rdma_addrinfo`.
    unsafe {
        let hints = given_hints.as_ref().copied().unwrap_or_default();
        if hints.ai_flags & c::RAI_SA != 0 {
            return Err(unsupported("the subnet administrator's services are not modelled"));
        }
        if hints.ai_family == AF_IB && hints.ai_flags & AS_GID == AS_GID {
            return Err(unsupported("AF_IB addresses are not modelled"));
        }
        let owner = AddrInfo(made(libc::calloc(1, size_of::<rdma_addrinfo>()))?.cast());
        let info = &mut *owner.0;
        (info.ai_flags, info.ai_family) = (hints.ai_flags, hints.ai_family);
        (info.ai_qp_type, info.ai_port_space) = (hints.ai_qp_type, hints.ai_port_space);
        if has_name {
            let (socket_hints, mut found) = (socket_hints(&hints), ptr::null_mut());
            let socket_hints = if given_hints.is_null() { ptr::null() } else { &socket_hints };
            match libc::getaddrinfo(node, service, socket_hints, &mut found) {
                0 => {}
                code => return Ok(Err(code)),
            }
            let adopted = adopt(info, &*found);
            libc::freeaddrinfo(found);
            adopted?;
        } else {
            (info.ai_dst_addr, info.ai_dst_len) = copy(hints.ai_dst_addr, hints.ai_dst_len)?;
        }
        if info.ai_src_len == 0 {
            (info.ai_src_addr, info.ai_src_len) = copy(hints.ai_src_addr, hints.ai_src_len)?;
        }
        Ok(Ok(owner))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    result: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: the caller's promise.
    let found = guard(|| unsafe {
        let result = required(result)?;
        Ok(look_up(node, service, hints)?.map(|info| result.write(info.into_c())))
    });
    found.map_or(-1, |found| found.err().unwrap_or(0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_freeaddrinfo(info: *mut rdma_addrinfo) {
    drop(AddrInfo(info));
}

/// As in librdmacm, only the report is asynchronous. A name that is not found fails the call, with
/// `getaddrinfo`'s code as the errno.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addrinfo(
    id: *mut rdma_cm_id,
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        synchronous::call(id, |id| {
            if id.state().resolved.is_some() {
                return Err(Error::new(Errno::EBUSY, "the last result has not been queried"));
            }
            let found = look_up(node, service, hints)?;
            id.state().resolved = Some(found.map_err(|code| Error::from_errno(Errno(code)))?);
            let raised = id.raise(c::RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0, 0);
            raised.inspect_err(|_| id.state().resolved = None)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_query_addrinfo(
    id: *mut rdma_cm_id,
    result: *mut *mut rdma_addrinfo,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let (result, info) = (required(result)?, Id::of(id)?.state().resolved.take());
        let info = info.ok_or_else(|| Error::new(Errno::ENOENT, "nothing has been resolved"))?;
        result.write(info.into_c());
        Ok(())
    })
}
