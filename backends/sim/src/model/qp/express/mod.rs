//! The express way of an RC send or write that fits one packet, taken by a whole run of them at once.
//!
//! It decides nothing. Each stage looks at the QP once, takes requests for as long as nothing is
//! unusual about them, and leaves exactly what the ordinary path would have. The first that it does
//! not take goes the ordinary way, which has every refusal and every error. A recorded run never
//! comes here, so a test can hold the two against each other.

mod post;
mod receive;
mod retire;
mod send;

use verbsim_api::{Access, Opcode, QpState, QpType};

use super::Engine;
use crate::model::memory::{Scope, Span};
use crate::model::{Core, Io};

impl Engine<'_> {
    #[inline]
    fn is_express(&self) -> bool {
        let (qp, io) = (&*self.qp, &*self.io);
        (qp.qp_type == QpType::RC && qp.attr.state == QpState::RTS)
            && !(io.is_recorded || io.unkindness.is_some() || io.faults.hit_requests)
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

/// The memory behind a key, if it is pinned, and the checker has nothing to say of it.
#[inline(always)]
fn plain_memory(
    (core, io): (&Core, &mut Io),
    (key, scope): (u32, Scope),
    range: (u64, u32),
    right: Access,
) -> Option<Span> {
    core.keys.granted(key, scope, range, right).filter(|&span| core.is_plain(io, span))
}
