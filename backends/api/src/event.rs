//! Asynchronous events: what a device reports outside any completion queue.

use std::fmt;

use crate::{Cause, Tag};

open_enum! {
    /// What happened.
    EventKind(u32) {
        CQ_ERR = 0 => "A CQ overran, and cannot be used again.",
        QP_FATAL = 1 => "A QP can no longer report completions, and went to ERR.",
        QP_REQ_ERR = 2 => "A QP got an invalid request, and went to ERR.",
        QP_ACCESS_ERR = 3 => "A QP got a request that no key allows, and went to ERR.",
        COMM_EST = 4 => "A connected QP in RTR got its first packet.",
        SQ_DRAINED = 5 => "A QP in SQD has finished its started requests.",
        PATH_MIG = 6 => "A QP failed over to its alternate path.",
        PATH_MIG_ERR = 7 => "A QP could not fail over.",
        DEVICE_FATAL = 8 => "The device failed.",
        PORT_ACTIVE = 9 => "A port came up.",
        PORT_ERR = 10 => "A port went down.",
        LID_CHANGE = 11 => "A port's LID changed.",
        PKEY_CHANGE = 12 => "A port's P_Key table changed.",
        SM_CHANGE = 13 => "A port has another subnet manager.",
        SRQ_ERR = 14 => "An SRQ failed.",
        SRQ_LIMIT_REACHED = 15 => "An SRQ fell below its limit.",
        QP_LAST_WQE_REACHED = 16 => "A QP in ERR will take nothing more from its SRQ.",
        CLIENT_REREGISTER = 17 => "The subnet manager asks clients to register again.",
        GID_CHANGE = 18 => "A port's GID table changed.",
        WQ_FATAL = 19 => "A work queue failed.",
    }
}

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Subject {
    /// The QP with this tag.
    Qp(Tag),
    /// The CQ with this tag.
    Cq(Tag),
    /// The SRQ with this tag.
    Srq(Tag),
    /// The work queue with this tag.
    Wq(Tag),
    /// The port with this number.
    Port(u8),
    /// The device as a whole.
    Device,
}

/// An asynchronous event, already acknowledged.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AsyncEvent {
    /// What happened.
    pub kind: EventKind,
    /// What it happened to.
    pub subject: Subject,
    /// Why, for an error. Only the simulator knows.
    pub cause: Option<Cause>,
}

impl AsyncEvent {
    /// An event with no known cause.
    pub fn new(kind: EventKind, subject: Subject) -> Self {
        Self { kind, subject, cause: None }
    }
}

impl fmt::Display for AsyncEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {:?}", self.kind, self.subject)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}
