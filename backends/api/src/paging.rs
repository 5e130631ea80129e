//! On-demand paging: what a device can page for, and prefetching.

use crate::{Opcode, QpType};

flag_set! {
    /// The kinds of on-demand region that a device has.
    OdpSupport(u64) {
        EXPLICIT = 0 => "Regions with [`Access::ON_DEMAND`](crate::Access::ON_DEMAND).",
        IMPLICIT = 1 => "One region for the whole address space.",
    }
}

flag_set! {
    /// The operations that can use on-demand regions. Any other fails with a protection error.
    OdpOps(u32) {
        SEND = 0 => "Sends.",
        RECV = 1 => "Receives on a QP's own queue.",
        WRITE = 2 => "Writes, on either side.",
        READ = 3 => "Reads, on either side.",
        ATOMIC = 4 => "Atomics, on either side.",
        SRQ_RECV = 5 => "Receives on an SRQ.",
        FLUSH = 6 => "Flushes.",
        ATOMIC_WRITE = 7 => "Atomic writes.",
    }
}

impl OdpOps {
    /// The bit that a send request needs.
    pub const fn of_opcode(opcode: Opcode) -> Self {
        match opcode {
            Opcode::RDMA_WRITE | Opcode::RDMA_WRITE_WITH_IMM => Self::WRITE,
            Opcode::RDMA_READ => Self::READ,
            Opcode::ATOMIC_CMP_AND_SWP | Opcode::ATOMIC_FETCH_AND_ADD => Self::ATOMIC,
            Opcode::FLUSH => Self::FLUSH,
            Opcode::ATOMIC_WRITE => Self::ATOMIC_WRITE,
            _ => Self::SEND,
        }
    }
}

/// What a device can page on demand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OdpCaps {
    /// The kinds of region.
    pub support: OdpSupport,
    /// On RC QPs.
    pub rc: OdpOps,
    /// On UC QPs.
    pub uc: OdpOps,
    /// On UD QPs.
    pub ud: OdpOps,
    /// On XRC QPs.
    pub xrc: OdpOps,
    /// On DC initiators and targets.
    pub dc: OdpOps,
}

impl OdpCaps {
    /// What QPs of this type can page for.
    pub const fn of(&self, qp_type: QpType) -> OdpOps {
        match qp_type {
            QpType::RC => self.rc,
            QpType::UC => self.uc,
            QpType::UD => self.ud,
            QpType::XRC_SEND | QpType::XRC_RECV => self.xrc,
            QpType::DCI | QpType::DCT => self.dc,
            _ => OdpOps::empty(),
        }
    }
}

open_enum! {
    /// How to prefetch pages of an on-demand region.
    Advice(u32) {
        PREFETCH = 0 => "For reading: a write still faults.",
        PREFETCH_WRITE = 1 => "For reading and writing.",
        PREFETCH_NO_FAULT = 2 => "Only the pages that the CPU already has, as it has them.",
    }
}

flag_set! {
    /// How a prefetch runs.
    AdviseFlags(u32) {
        FLUSH = 0 => "Returns only once the pages are in, and reports those that cannot be.",
    }
}
