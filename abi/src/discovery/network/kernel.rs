//! The system calls that the hooks make for themselves. They pass no hook, cannot be cancelled, and
//! leave `errno` alone.

use std::ffi::{c_int, c_long};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use libc::{ifconf, ifreq, msghdr, socklen_t};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};
use verbsim_api::Errno;

use super::{bytes, errno};
use crate::entry::set_errno;

/// A call's result, or its errno.
pub type Outcome<T> = Result<T, c_int>;
/// What tells a socket from a later one with the same descriptor.
pub type Identity = (u64, u64);

unsafe fn call(number: c_long, [a, b, c, d, e]: [usize; 5]) -> Outcome<usize> {
    let before = errno();
    // SAFETY: the caller's promise.
    let outcome = usize::try_from(unsafe { libc::syscall(number, a, b, c, d, e) });
    let outcome = outcome.map_err(|_| errno());
    set_errno(Errno(before));
    outcome
}

/// A descriptor that the program has passed to the call in hand.
#[derive(Clone, Copy)]
pub struct Socket(BorrowedFd<'static>);

impl Socket {
    #[inline]
    pub fn new(fd: c_int) -> Option<Self> {
        // SAFETY: if it is not open, the calls on it only fail.
        (fd >= 0).then(|| Self(unsafe { BorrowedFd::borrow_raw(fd) }))
    }

    fn number(self) -> usize {
        self.0.as_raw_fd() as usize
    }

    pub fn identity(self) -> Option<Identity> {
        rustix::fs::fstat(self.0).ok().map(|status| (status.st_dev, status.st_ino))
    }

    pub fn is_readable(self) -> bool {
        let watched = &mut [PollFd::new(&self.0, PollFlags::IN)];
        rustix::event::poll(watched, Some(&Timespec::default())) != Ok(0)
    }

    /// An option that takes four bytes.
    pub fn option(self, level: c_int, name: c_int) -> Option<c_int> {
        let (mut value, mut len): (c_int, socklen_t) = (0, 4);
        let (value_at, len_at) = (&raw mut value as usize, &raw mut len as usize);
        let arguments = [self.number(), level as usize, name as usize, value_at, len_at];
        // SAFETY: `value` has the room that is stated.
        unsafe { call(libc::SYS_getsockopt, arguments) }.ok().map(|_| value)
    }

    pub fn set_option(self, level: c_int, name: c_int, value: c_int) -> Outcome<()> {
        let value_at = &raw const value as usize;
        let arguments = [self.number(), level as usize, name as usize, value_at, 4];
        // SAFETY: `value` is as long as is stated.
        unsafe { call(libc::SYS_setsockopt, arguments) }.map(drop)
    }

    pub fn local_address(self) -> Option<SocketAddr> {
        rustix::net::getsockname(self.0).ok()?.try_into().ok()
    }

    pub fn bind(self, address: SocketAddr) -> bool {
        rustix::net::bind(self.0, &address).is_ok()
    }

    pub fn connect(self, address: SocketAddr) -> bool {
        rustix::net::connect(self.0, &address).is_ok()
    }

    /// The datagram that is next to be read, if there is one. The kernel sizes those of a netlink dump
    /// by the largest buffer that it has seen, so this offers it no more room than is needed.
    pub fn peek(self) -> Option<Vec<u8>> {
        let flags = RecvFlags::PEEK | RecvFlags::TRUNC | RecvFlags::DONTWAIT;
        let peek = |into: &mut [u8]| Some(rustix::net::recv(self.0, into, flags).ok()?.1);
        let mut datagram = vec![0; peek(&mut [])?];
        (peek(&mut datagram)? == datagram.len()).then_some(datagram)
    }

    /// # Safety
    ///
    /// As for `sendmsg`.
    pub unsafe fn send(self, message: &msghdr, flags: c_int) -> Outcome<usize> {
        let arguments = [self.number(), ptr::from_ref(message) as usize, flags as usize, 0, 0];
        // SAFETY: the caller's promise.
        unsafe { call(libc::SYS_sendmsg, arguments) }
    }

    /// # Safety
    ///
    /// As for `recvmsg`.
    pub unsafe fn receive(self, message: &mut msghdr, flags: c_int) -> Outcome<usize> {
        let arguments = [self.number(), ptr::from_mut(message) as usize, flags as usize, 0, 0];
        // SAFETY: the caller's promise.
        unsafe { call(libc::SYS_recvmsg, arguments) }
    }
}

/// The first datagram of the kernel's answer to a netlink request. No protocol is `NETLINK_ROUTE`.
pub fn ask(protocol: Option<Protocol>, request: &[u8]) -> Option<Vec<u8>> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol).ok()?;
    rustix::net::send(&socket, request, SendFlags::empty()).ok()?;
    Socket::new(socket.as_raw_fd())?.peek()
}

/// Whether one of the real machine's interfaces has this address now.
pub fn has_address(ip: Ipv4Addr) -> Option<bool> {
    let (family, kind) = (AddressFamily::INET, SocketType::DGRAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).ok()?;
    let list = |into: *mut u8, room: usize| {
        let buffer = libc::__c_anonymous_ifc_ifcu { ifcu_buf: into.cast() };
        let mut list = ifconf { ifc_len: room.try_into().ok()?, ifc_ifcu: buffer };
        let (fd, list_at) = (socket.as_raw_fd() as usize, &raw mut list as usize);
        // SAFETY: the buffer is null, which asks for the length, or has the room that is stated.
        unsafe { call(libc::SYS_ioctl, [fd, libc::SIOCGIFCONF as usize, list_at, 0, 0]) }.ok()?;
        usize::try_from(list.ifc_len).ok()
    };
    let mut entries = vec![0; list(ptr::null_mut(), 0)?];
    list(entries.as_mut_ptr(), entries.len())?;
    let has_it = |entry| bytes::ip_at(entry, libc::IFNAMSIZ + 4) == Some(ip);
    Some(entries.chunks(size_of::<ifreq>()).any(has_it))
}
