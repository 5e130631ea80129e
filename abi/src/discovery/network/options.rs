//! The socket options that name an interface.

use std::ffi::{c_int, c_void};

use libc::{IPPROTO_IP, SOL_NETLINK, SOL_SOCKET, socklen_t};

use super::fields::{self, Field};
use super::groups::Change;
use super::{alias, bytes, errno, netlink, port_named};
use crate::discovery::{fail, quietly};

/// The longest value with a field of ours is a `group_source_req`.
const LONGEST_VALUE: usize = fields::SOURCE_AT + size_of::<libc::sockaddr_storage>();

interpose! {
    fn setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, len: socklen_t) -> c_int,
    |next| {
        let set = |value: &[u8]| next(fd, level, name, value.as_ptr().cast(), value.len() as _);
        // The kernel refuses a negative length, and reads no more than it needs.
        let given = |most| bytes::of(value, usize::try_from(len as c_int).unwrap_or(0).min(most));
        let fields = fields::of_option(level, name, len as usize);
        let pass_on = || match (level, name) {
            (SOL_SOCKET, libc::SO_BINDTODEVICE) if port_named(given(libc::IFNAMSIZ)).is_some() => {
                set(b"lo")
            }
            (SOL_NETLINK, libc::NETLINK_ADD_MEMBERSHIP) if netlink::is_for_rdma(fd) => 0,
            _ if fields.iter().any(|field| field.may_be_ours(given(LONGEST_VALUE))) => {
                set_translated(given(LONGEST_VALUE), fields, set)
            }
            _ => next(fd, level, name, value, len),
        };
        let change = Change::of(level, name, || given(LONGEST_VALUE));
        let attempt = || if pass_on() == 0 { Ok(()) } else { Err(errno()) };
        match change.and_then(|change| quietly(|| change.make(fd, attempt))) {
            Some(outcome) => outcome.map_or_else(fail, |()| 0),
            None => pass_on(),
        }
    };

    fn getsockopt(fd: c_int, level: c_int, name: c_int, value: *mut c_void, len: *mut socklen_t) -> c_int,
    |next| {
        let status = next(fd, level, name, value, len);
        let given = || bytes::of_mut(value, len.read_unaligned() as usize);
        match (status, level, name) {
            (0, IPPROTO_IP, libc::IP_MULTICAST_IF) => _ = alias::restore_at(given(), 0),
            (0, SOL_SOCKET, libc::SO_PEERNAME) => alias::restore(given()),
            (0, SOL_SOCKET, libc::SO_PROTOCOL) if netlink::is_for_rdma(fd) => {
                bytes::put(given(), 0, &libc::NETLINK_RDMA.to_ne_bytes());
            }
            _ => {}
        }
        status
    };
}

#[cold]
#[inline(never)]
fn set_translated(given: &[u8], fields: &[Field], set: impl FnOnce(&[u8]) -> c_int) -> c_int {
    let mut value = [0; LONGEST_VALUE];
    let len = bytes::put(&mut value, 0, given);
    // The kernel knows what to do with a vacant address here, and sends nothing to it.
    fields.iter().for_each(|field| _ = field.translate(&mut value[..len]));
    set(&value[..len])
}
