//! Every reason that the connection manager gives.

use std::net::{IpAddr, SocketAddr};

use verbsim_api::cm::{JoinKind, PortSpace};
use verbsim_api::{Cause, EventKind, QpState, Qpn};

use super::id::State;
use crate::model::cause::{Count, causes, refusals};

refusals! {
    EINVAL NoSuchId => "no such id",
    EINVAL NoSuchChannel => "no such channel",
    EBUSY ChannelInUse { ids: Count } => "the channel still has {ids}",
    EINVAL UnknownSpace { space: PortSpace } => "{space} is no port space",
    EOPNOTSUPP Unsupported { what: &'static str } => "{what} is not modelled",
    EINVAL WrongState { state: State } => "the id {state}",
    EINVAL NoDevice => "the id has no device yet",
    EINVAL OnlyFor { space: PortSpace } => "this is only for ids of the {space} port space",

    EINVAL NeedsScope { ip: IpAddr } => "{ip} is link-local, and so needs a scope id",
    EADDRNOTAVAIL NotOurs { ip: IpAddr } => "no port of this host has address {ip}",
    EACCES ReservedPort { port: u16 } => "port {port} is below 1024, which needs CAP_NET_BIND_SERVICE",
    EADDRINUSE Taken { address: SocketAddr } => "another id is bound to {address}",
    EADDRNOTAVAIL Overlaps { address: SocketAddr } => "it overlaps {address}, to which another id is bound",
    EADDRNOTAVAIL NoFreePort => "every ephemeral port is taken",

    EINVAL MixedFamilies { local: IpAddr, peer: IpAddr }
        => "one of {local} and {peer} is IPv4 and the other is not",
    ENETUNREACH NoRoute { ip: IpAddr } => "{ip} is in no subnet of the id's or its host's, and there is no gateway",
    ETIMEDOUT NoNeighbour { ip: IpAddr } => "no port that is up and on this link has address {ip}",
    ETIMEDOUT LinkDown { port: u8 } => "port {port} is down",
    ENODEV NoInterface => "the host has no port with an IP address",
    ENODEV LoopbackOnRoce => "a loopback address is on no RoCE port; use the port's own",
    EINVAL ZeroTimeout => "the timeout is under a millisecond",
    EINVAL NoPath { ip: IpAddr } => "the subnet administrator knows no path to {ip}",

    EINVAL TooMuchData { len: usize, most: usize } => "{len} bytes of private data, where {most} fit",
    EINVAL NoAttributes { state: QpState } => "a connection has no attributes for {state}",
    EISCONN AlreadyEstablished => "the connection is established already",
    EINVAL BadNotice { event: EventKind } => "{event} means nothing to this connection",
    ETIMEDOUT NoAnswer { what: &'static str, attempts: Count } => "no answer to the {what} in {attempts}",
    ETIMEDOUT NoAnswerBecause { what: &'static str, attempts: Count, dropped: Cause }
        => "no answer to the {what} in {attempts}; one was dropped because {dropped}",
    ETIMEDOUT Ignored { what: &'static str } => "the peer's host got the {what}, and its program never answered",

    EINVAL UnknownJoinKind { kind: JoinKind } => "{kind} is no way to join",
    EINVAL NotAGroup { ip: IpAddr } => "{ip} is no multicast address",
    EADDRNOTAVAIL NoBroadcastGroup { port: u8 } => "port {port} is down, and so has left IPoIB's broadcast group",
    ENOMEM NoFreeLid => "every multicast LID is in use",
    EADDRNOTAVAIL NotAMember { ip: IpAddr } => "the id has not joined {ip}",
}

causes! {
    /// Why a peer is refused, or a message is dropped.
    Why {
        NoListener { address: SocketAddr } => "nothing listens on {address}",
        OtherAddress { address: SocketAddr } => "the listener on that port does not take {address}",
        Unroutable { address: SocketAddr }
            => "the request is from {address}, to which the peer's port has no route",
        BacklogFull { backlog: u32 } => "the listener's backlog of {backlog} is full of unread requests",
        Stale { qpn: Qpn } => "the peer still has a connection to QP {qpn}",
        Rejected => "the peer's program rejected it",
        Destroyed => "the peer destroyed its id",
        CallFailed { cause: Cause } => "the peer's call failed: {cause}",
        Unexpected { what: &'static str } => "no id expects this {what}",
        NoIpv6Groups => "RoCE v2 has no IPv6 groups",
    }
}
