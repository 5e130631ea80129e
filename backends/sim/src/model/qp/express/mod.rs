//! The express way of an RC send or write that fits one packet, taken by a whole run of them at once.
//! Raw frames share some of its stages.
//!
//! It decides nothing. Each stage looks at the QP once, takes requests for as long as nothing is
//! unusual about them, and leaves exactly what the ordinary path would have. The first that it does
//! not take goes the ordinary way, which has every refusal and every error. A recorded run never
//! comes here, so a test can hold the two against each other.
//!
//! A stage first counts, and then extends a queue by the whole run, which builds entries in place.

mod arrival;
mod convoy;
mod frames;
mod post;
mod receive;
mod retire;
mod send;

use verbsim_api::{Access, Opcode, QpState, QpType};

pub(crate) use convoy::Convoy;

use super::Engine;
use crate::model::memory::{Grant, Scope, Span};
use crate::model::{Core, Io};

impl Engine<'_> {
    #[inline]
    fn is_express(&self) -> bool {
        let (qp, io) = (&*self.qp, &*self.io);
        (qp.qp_type == QpType::RC && qp.attr.state == QpState::RTS) && io.allows_express()
    }
}

impl Io {
    #[inline]
    pub(in crate::model) fn allows_express(&self) -> bool {
        !(self.is_recorded || self.unkindness.is_some() || self.faults.hit_requests)
    }
}

/// Whether an opcode is a write, if it is that or a send.
#[inline]
fn is_write(opcode: Opcode) -> Option<bool> {
    match opcode {
        Opcode::SEND | Opcode::SEND_WITH_IMM => Some(false),
        Opcode::RDMA_WRITE | Opcode::RDMA_WRITE_WITH_IMM => Some(true),
        _ => None,
    }
}

/// The memory of a run, whose requests mostly name one region.
struct Memory<'a> {
    core: &'a Core,
    scope: Scope,
    latest: Option<Grant>,
}

impl<'a> Memory<'a> {
    #[inline]
    fn new(core: &'a Core, scope: Scope) -> Self {
        Self { core, scope, latest: None }
    }

    /// The memory behind a key, if it is pinned, and the checker has nothing to say of its region.
    #[inline(always)]
    fn span(
        &mut self,
        io: &mut Io,
        (key, right): (u32, Access),
        range: (u64, u32),
    ) -> Option<Span> {
        if self.latest.as_ref().is_none_or(|grant| (grant.key, grant.right) != (key, right)) {
            let grant = self.core.keys.grant(key, self.scope, right);
            self.latest = grant.filter(|grant| self.core.is_plain(io, grant.memory));
        }
        self.latest.as_ref()?.span(range)
    }
}
