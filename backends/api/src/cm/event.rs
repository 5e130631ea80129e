//! What an event channel reports.

use std::fmt;
use std::net::IpAddr;

use super::{ConnParam, IdHandle};
use crate::{AhAttr, Cause, Errno, Error, Qpn, Result, Tag};

open_enum! {
    /// What happened to an id.
    EventKind(u32) {
        ADDR_RESOLVED = 0 => "The id has a device that reaches the peer's address.",
        ADDR_ERROR = 1 => "The peer's address could not be resolved.",
        ROUTE_RESOLVED = 2 => "The id has a path to the peer.",
        ROUTE_ERROR = 3 => "No path was found.",
        CONNECT_REQUEST = 4 => "A listener got a request, and made a new id for it.",
        CONNECT_RESPONSE = 5 => "The peer accepted. The id has no QP, so its user must go on.",
        CONNECT_ERROR = 6 => "The peer accepted, and the id's QP could not be brought up.",
        UNREACHABLE = 7 => "The peer did not answer or, in the UDP space, refused.",
        REJECTED = 8 => "The peer refused.",
        ESTABLISHED = 9 => "The connection is up, or the peer's UD QP is known.",
        DISCONNECTED = 10 => "The peer began a disconnect, or this side's has ended.",
        DEVICE_REMOVAL = 11 => "The id's device is gone.",
        MULTICAST_JOIN = 12 => "The id has joined a group.",
        MULTICAST_ERROR = 13 => "A join failed, or a membership has ended.",
        ADDR_CHANGE = 14 => "The id's network interface has another hardware address.",
        TIMEWAIT_EXIT = 15 => "No packet of the connection is left, so its QP can be used again.",
    }
}

open_enum! {
    /// The status of a `REJECTED` event.
    RejectReason(i32) {
        TIMEOUT = 4 => "The peer gave up its request.",
        INVALID_SERVICE_ID = 8 => "Nothing listens on that port.",
        STALE_CONN = 10 => "The peer still has a connection to that QP.",
        CONSUMER_DEFINED = 28 => "The peer's program refused, or destroyed its id.",
    }
}

/// Where datagrams go: to a peer's UD QP, or to a multicast group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct UdParam {
    /// The path, for an address handle.
    pub ah_attr: AhAttr,
    /// The QP's number.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: u32,
}

impl UdParam {
    /// Collects the three.
    pub fn new(ah_attr: AhAttr, qpn: Qpn, qkey: u32) -> Self {
        Self { ah_attr, qpn, qkey }
    }
}

/// An event, already acknowledged.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The id that it happened to. For a `CONNECT_REQUEST`, that is a new one.
    pub id: IdHandle,
    /// `CONNECT_REQUEST` only: the listener.
    pub listener: Option<IdHandle>,
    /// 0, a negated errno, or the peer's reason: a [`RejectReason`] in `REJECTED`, and in the UDP
    /// space's `UNREACHABLE` 1 for no listener and 2 for a refusal.
    pub status: i32,
    /// What the peer said. In a rejection and in the UDP space, that is only private data.
    pub param: ConnParam,
    /// For `MULTICAST_JOIN`, and the UDP space's `ESTABLISHED`: where datagrams go.
    pub ud: Option<UdParam>,
    /// Multicast only: the group. A [`Manager`](super::Manager) leaves it empty.
    pub group: Option<IpAddr>,
    /// Multicast only: the tag of the join.
    pub tag: Tag,
    /// Why, for a failure. Hardware gives none for what happens outside the process.
    pub cause: Option<Cause>,
}

impl Event {
    /// An event with status 0 that carries nothing.
    pub fn new(kind: EventKind, id: IdHandle) -> Self {
        Self {
            kind,
            id,
            listener: None,
            status: 0,
            param: ConnParam::zeroed(),
            ud: None,
            group: None,
            tag: Tag::default(),
            cause: None,
        }
    }

    /// Turns it into an event of `kind` that reports `error`.
    #[must_use]
    pub fn failed(self, kind: EventKind, error: &Error) -> Self {
        let status = error.errno().0.saturating_neg();
        Self { kind, status, cause: Some(Cause::new(error.clone())), ..self }
    }

    /// Why the peer refused, if this is `REJECTED`.
    pub fn reject_reason(&self) -> Option<RejectReason> {
        (self.kind == EventKind::REJECTED).then_some(RejectReason(self.status))
    }

    /// What a call on a synchronous id returns for it: `ECONNREFUSED` for `REJECTED`, and else any
    /// status as an errno, even the UDP space's 1 and 2.
    pub fn check(&self) -> Result<()> {
        let errno = match (self.status, self.kind) {
            (0, _) => return Ok(()),
            (_, EventKind::REJECTED) => Errno::ECONNREFUSED,
            (status, _) => Errno(status.saturating_abs()),
        };
        Err(Error::new(errno, self.clone()))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)?;
        match (self.reject_reason(), self.status) {
            (Some(reason), _) => write!(f, " ({reason})")?,
            (None, 0) => {}
            (None, status @ 1..) => write!(f, " (status {status})")?,
            (None, status) => write!(f, " ({})", Errno(status.saturating_neg()))?,
        }
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}
