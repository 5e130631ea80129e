//! How a QP reaches memory: its keys, page faults, and the requests that never leave the device.

use verbsim_api::{OdpOps, Status};

use super::Engine;
use super::post::{Extra, Wqe};
use super::transmit::Failure;
use crate::model::memory::{Scope, Span};
use crate::model::{Time, Why};

/// Why memory that a key allows cannot be used.
pub(super) enum Denied {
    Refused(Why),
    /// Its pages are on their way in.
    Until(Time),
}

impl<T: Into<Why>> From<T> for Denied {
    fn from(why: T) -> Self {
        Self::Refused(why.into())
    }
}

/// What the device is about to do with memory.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub op: OdpOps,
    pub writes: bool,
}

impl Usage {
    pub fn reading(op: OdpOps) -> Self {
        Self { op, writes: false }
    }

    pub fn writing(op: OdpOps) -> Self {
        Self { op, writes: true }
    }
}

impl Engine<'_> {
    pub(super) fn scope(&self) -> Scope {
        self.qp.scope()
    }

    /// Whether using `spans` takes a page fault.
    #[inline]
    pub(super) fn would_fault(&self, spans: &[Span], usage: Usage) -> bool {
        spans.iter().any(|span| span.is_paged())
            && self.core.keys.usable_from(spans, usage.writes).is_none()
    }

    /// Makes sure that the device has the pages of `spans`, and takes a fault if it has not.
    #[inline]
    pub(super) fn demand(&mut self, spans: &[Span], usage: Usage) -> Result<(), Denied> {
        self.check_memory(spans, usage);
        if spans.iter().any(|span| span.is_paged()) { self.page_in(spans, usage) } else { Ok(()) }
    }

    fn page_in(&mut self, spans: &[Span], Usage { op, writes }: Usage) -> Result<(), Denied> {
        let qp_type = self.qp.qp_type;
        if !self.core.profile.odp.of(qp_type).contains(op) {
            return Err(Why::NoPagingFor { op, qp_type }.into());
        }
        if self.core.keys.usable_from(spans, writes).is_none() {
            self.core.fault(self.io, spans)?;
        }
        match self.core.keys.usable_from(spans, writes).ok_or(Why::ReadOnly)? {
            at if at > self.io.now => Err(Denied::Until(at)),
            _ => Ok(()),
        }
    }

    /// Runs the bind or the local invalidate at the cursor.
    pub(super) fn run_locally(&mut self) -> Result<(), Failure> {
        let (scope, lane) = (self.scope(), &self.qp.lane);
        let Wqe { extra, .. } = &lane.wqes[lane.requester.cursor];
        let done = match extra {
            Extra::Bind(bind) => self.core.keys.bind(scope, bind),
            Extra::Invalidate(rkey) => self.core.keys.invalidate(scope, *rkey),
            _ => Ok(()),
        };
        done.map_err(|why| (Status::MW_BIND_ERR, why))
    }
}
