//! Netlink: the interfaces for `NETLINK_ROUTE`, and the devices for `NETLINK_RDMA` and devlink.
//!
//! The program always has a real netlink socket, and each of our answers waits behind a
//! datagram of the kernel's. So polling, blocking and the sender's address are the kernel's own.

mod answer;
mod devlink;
mod links;
mod message;
mod pending;
mod rdma;
mod routes;

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};

use libc::{
    AF_NETLINK, NETLINK_GENERIC, NETLINK_RDMA, NETLINK_ROUTE, SOL_SOCKET, iovec, msghdr,
    sockaddr_nl,
};
use smallvec::SmallVec;

use super::bytes;
use super::kernel::{Outcome, Socket};
use super::sending::{MOST_MESSAGES, destination};
use crate::discovery::{fail, machine, quietly};
use answer::Exchange;
use message::Message;

/// An option that netlink ignores. It tells the sockets that stand in for `NETLINK_RDMA`.
const FOR_RDMA: c_int = libc::SO_DONTROUTE;
/// The protocols of the real sockets on which we answer.
const SERVED: [c_int; 2] = [NETLINK_ROUTE, NETLINK_GENERIC];
/// No request about us is longer.
const LONGEST_SEND: usize = 1 << 20;

/// A bit for each descriptor that was a netlink socket when last seen. `close` is not hooked, so
/// the kernel has the last word.
static MARKS: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];

interpose! {
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int, |next| {
        let is_rdma = (domain, protocol) == (AF_NETLINK, NETLINK_RDMA) && machine().is_some();
        let protocol = if is_rdma { NETLINK_ROUTE } else { protocol };
        let fd = next(domain, kind, protocol);
        mark(fd, domain == AF_NETLINK && SERVED.contains(&protocol));
        match Socket::new(fd).filter(|_| is_rdma).map(|it| it.set_option(SOL_SOCKET, FOR_RDMA, 1)) {
            Some(Err(_)) => {
                rustix::io::close(fd);
                fail(libc::EPROTONOSUPPORT)
            }
            _ => fd,
        }
    };
}

#[inline]
fn mark_of(fd: c_int) -> Option<(&'static AtomicU64, u64)> {
    let fd = usize::try_from(fd).ok()?;
    Some((MARKS.get(fd / 64)?, 1 << (fd % 64)))
}

#[inline]
pub fn may_be_served(fd: c_int) -> bool {
    mark_of(fd).is_some_and(|(word, bit)| word.load(Ordering::Relaxed) & bit != 0)
}

fn mark(fd: c_int, is_served: bool) {
    if let Some((word, bit)) = mark_of(fd).filter(|_| may_be_served(fd) != is_served) {
        if is_served {
            word.fetch_or(bit, Ordering::Relaxed);
        } else {
            word.fetch_and(!bit, Ordering::Relaxed);
        }
    }
}

#[cold]
fn confirm(fd: c_int) -> Option<Socket> {
    let socket = Socket::new(fd).filter(|socket| {
        socket.option(SOL_SOCKET, libc::SO_DOMAIN) == Some(AF_NETLINK)
            && socket.option(SOL_SOCKET, libc::SO_PROTOCOL).is_some_and(|it| SERVED.contains(&it))
    });
    mark(fd, socket.is_some());
    socket
}

/// A socket that was duplicated or inherited is known from the first time that it gets or gives an
/// `address`.
#[inline]
pub fn notice(fd: c_int, address: &[u8]) {
    if bytes::u16_at(address, 0) == Some(AF_NETLINK as u16) {
        mark(fd, true);
    }
}

#[inline]
fn served_socket(fd: c_int, address: &[u8]) -> Option<Socket> {
    notice(fd, address);
    may_be_served(fd).then(|| confirm(fd))?
}

/// # Safety
///
/// As for `sendmsg`.
#[inline]
pub unsafe fn is_served(fd: c_int, message: &msghdr) -> bool {
    // SAFETY: the caller's promise.
    served_socket(fd, unsafe { destination(message) }).is_some()
}

fn stands_in(socket: Socket) -> bool {
    socket.option(SOL_SOCKET, FOR_RDMA) == Some(1)
}

pub fn is_for_rdma(fd: c_int) -> bool {
    served_socket(fd, &[]).is_some_and(stands_in)
}

/// What to bind a stand-in to. Its groups would be routing's, and the devices have no news.
#[inline]
pub fn without_groups(fd: c_int, address: &[u8]) -> Option<sockaddr_nl> {
    let given: [u8; size_of::<sockaddr_nl>()] = bytes::array_at(address, 0)?;
    served_socket(fd, address).filter(|&socket| stands_in(socket))?;
    // SAFETY: it has only numbers.
    let mut address: sockaddr_nl = unsafe { std::mem::transmute(given) };
    address.nl_groups = 0;
    Some(address)
}

pub fn awaits_ours(fd: c_int) -> bool {
    served_socket(fd, &[]).is_some_and(pending::has_any)
}

fn to_c(outcome: Outcome<usize>) -> isize {
    outcome.map_or_else(fail, |len| len as isize)
}

/// `None` if the kernel would refuse them.
unsafe fn parts(message: &msghdr) -> Option<impl Iterator<Item = iovec> + Clone + use<>> {
    let (first, count) = (message.msg_iov, message.msg_iovlen);
    let is_legal = count <= MOST_MESSAGES && (count == 0 || !first.is_null());
    // SAFETY: the caller's promise.
    let parts =
        is_legal.then_some((0..count).map(move |at| unsafe { first.add(at).read_unaligned() }));
    parts.filter(|parts| parts.clone().all(|part| part.iov_len == 0 || !part.iov_base.is_null()))
}

/// A message's data in one piece.
unsafe fn gather<'a>(message: &msghdr, room: &'a mut SmallVec<[u8; 512]>) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    let mut parts = unsafe { parts(message)?.map(|part| bytes::of(part.iov_base, part.iov_len)) };
    if message.msg_iovlen == 1 {
        return parts.next();
    }
    for part in parts {
        (part.len() <= LONGEST_SEND - room.len()).then(|| room.extend_from_slice(part))?;
    }
    Some(room)
}

/// Sends requests of which some are about us. Otherwise it does nothing, and gives `None`.
///
/// # Safety
///
/// As for `sendmsg`.
#[inline]
pub unsafe fn send(fd: c_int, message: &msghdr, flags: c_int) -> Option<isize> {
    // SAFETY: the caller's promise.
    unsafe {
        let to = destination(message);
        let socket = served_socket(fd, to)?;
        let is_for_kernel = bytes::u32_at(to, std::mem::offset_of!(sockaddr_nl, nl_pid));
        is_for_kernel.is_none_or(|port| port == 0).then_some(())?;
        quietly(|| send_requests(fd, socket, message, flags)).map(to_c)
    }
}

#[cold]
unsafe fn send_requests(
    fd: c_int,
    socket: Socket,
    message: &msghdr,
    flags: c_int,
) -> Option<Outcome<usize>> {
    pending::forget_stale();
    let mut gathered = SmallVec::new();
    // SAFETY: the caller's promise.
    let given = unsafe { gather(message, &mut gathered) }?;
    let is_strict = socket.option(libc::SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK) == Some(1);
    let is_generic = socket.option(SOL_SOCKET, libc::SO_PROTOCOL) == Some(NETLINK_GENERIC);
    let is_rdma = stands_in(socket);
    let answer = |request: &Message<'_>| match request.kind {
        _ if !request.is_request() => None,
        _ if is_generic => devlink::answer(request),
        _ if is_rdma => Some(rdma::answer(request)),
        libc::RTM_NEWROUTE..=libc::RTM_GETROUTE => routes::answer(request, is_strict),
        _ => links::answer(request, is_strict),
    };
    // Requests about the real machine allocate nothing: they are often made just after a `clone`.
    message::all(given).find_map(|request| answer(&request))?;

    let (mut exchanges, mut sent) = (Vec::new(), Vec::new());
    for request in message::all(given) {
        let exchange = answer(&request).map(|answer| Exchange::new(&request, answer));
        let placeholder = exchange.as_ref().and_then(Exchange::placeholder);
        message::append(&mut sent, placeholder.as_deref().unwrap_or(request.bytes));
        exchanges.extend(exchange);
    }
    let mut part = iovec { iov_base: sent.as_mut_ptr().cast(), iov_len: sent.len() };
    let message = msghdr { msg_iov: &mut part, msg_iovlen: 1, ..*message };
    // SAFETY: the caller's promise, and the data is ours.
    let outcome = pending::add(fd, socket, exchanges, || unsafe { socket.send(&message, flags) })?;
    Some(outcome.map(|_| given.len()))
}

/// Gives the next datagram if it is ours, or the error of waiting for one. Otherwise it takes nothing,
/// and gives `None`. `wait` receives nothing with the flags that it gets, and may be cancelled.
///
/// # Safety
///
/// As for `recvmsg`.
#[inline]
pub unsafe fn receive(
    fd: c_int,
    message: &mut msghdr,
    flags: c_int,
    wait: impl Fn(c_int) -> isize + Copy,
) -> Option<isize> {
    let socket = served_socket(fd, &[])?;
    // Another thread may yet send the request.
    if wait(flags | libc::MSG_PEEK) < 0 {
        return Some(-1);
    }
    // SAFETY: the caller's promise.
    quietly(|| unsafe { receive_ours(socket, message, flags) }).map(to_c)
}

#[cold]
unsafe fn receive_ours(
    socket: Socket,
    message: &mut msghdr,
    flags: c_int,
) -> Option<Outcome<usize>> {
    // SAFETY: the caller's promise.
    let parts = unsafe { parts(message) }?;
    pending::deliver(socket, flags & libc::MSG_PEEK != 0, |datagram, is_last| {
        // The sender and the control data are those of the kernel's datagram, which our last one takes.
        let mut rest = msghdr { msg_iov: std::ptr::null_mut(), msg_iovlen: 0, ..*message };
        let keep = if is_last { 0 } else { libc::MSG_PEEK };
        // SAFETY: the caller's promise.
        let copied = unsafe {
            socket.receive(&mut rest, flags | keep | libc::MSG_DONTWAIT)?;
            parts.fold(0, |copied, part| {
                let into = bytes::of_mut(part.iov_base, part.iov_len.min(datagram.len()));
                copied + bytes::put(into, 0, &datagram[copied..])
            })
        };
        let cut = if copied < datagram.len() { libc::MSG_TRUNC } else { 0 };
        message.msg_flags = rest.msg_flags & !libc::MSG_TRUNC | cut;
        (message.msg_namelen, message.msg_controllen) = (rest.msg_namelen, rest.msg_controllen);
        Ok(if flags & libc::MSG_TRUNC == 0 { copied } else { datagram.len() })
    })
}
