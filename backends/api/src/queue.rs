//! How CQs and SRQs are created and changed.

use crate::{ChannelHandle, CqHandle, Tag, XrcdHandle};

flag_set! {
    /// The optional fields of a CQ's completions. A device that lacks one gives `EOPNOTSUPP`.
    CqFields(u32) {
        TIMESTAMP = 0 => "[`Success::timestamp`](crate::Success::timestamp)",
        CVLAN = 1 => "[`Success::cvlan`](crate::Success::cvlan)",
        FLOW_TAG = 2 => "[`Success::flow_tag`](crate::Success::flow_tag)",
        SGID = 3 => "[`Success::sgid`](crate::Success::sgid)",
    }
}

/// A completion queue to create.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CqInit {
    /// The least number of entries that it must hold.
    pub entries: u32,
    /// Where its notifications go.
    pub channel: Option<ChannelHandle>,
    /// The interrupt vector.
    pub comp_vector: u32,
    /// What its completions carry besides the usual.
    pub fields: CqFields,
    /// Its name in events.
    pub tag: Tag,
}

/// Which completion wakes an armed CQ. Arming is one-shot, and ignores entries already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// The next one.
    Any,
    /// The next receive of a solicited message, or the next failure.
    Solicited,
}

/// A shared receive queue to create.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SrqInit {
    /// The least number of requests that it must hold.
    pub max_wr: u32,
    /// Scatter entries per request.
    pub max_sge: u32,
    /// Makes it an XRC SRQ of this domain, whose completions go to this CQ.
    pub xrc: Option<(XrcdHandle, CqHandle)>,
    /// Its name in events.
    pub tag: Tag,
}

/// The answer to `query_srq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SrqAttr {
    /// How many requests it holds.
    pub max_wr: u32,
    /// Scatter entries per request.
    pub max_sge: u32,
    /// The armed limit; 0 if none is, and again after the limit event.
    pub limit: u32,
}

/// What `modify_srq` changes. A refused change alters nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SrqChange {
    /// A new size. The device needs [`DeviceCaps::SRQ_RESIZE`](crate::DeviceCaps::SRQ_RESIZE).
    pub max_wr: Option<u32>,
    /// Asks for one `SRQ_LIMIT_REACHED` event when fewer requests than this remain.
    pub limit: Option<u32>,
}

impl SrqChange {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`max_wr`](Self::max_wr).
    #[must_use]
    pub fn with_max_wr(self, max_wr: u32) -> Self {
        Self { max_wr: Some(max_wr), ..self }
    }

    /// Sets [`limit`](Self::limit).
    #[must_use]
    pub fn with_limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }
}
