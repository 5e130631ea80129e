//! Raw Ethernet's state in a device, and its verbs.
#![allow(dead_code, unused_variables)]

use verbsim_api::{
    CounterKind, CountersHandle, CqHandle, FlowHandle, FlowRule, PdHandle, PostError, QpHandle,
    RateLimit, Recv, Result, TableHandle, WqChange, WqHandle, WqInfo, WqInit,
};

use super::cause::{Refusal, causes};
use super::{ContextId, Core, Io, Nic, PortId};

causes! {
    /// Why a frame is dropped, or its request fails.
    Why {
        NoFlow => "no flow takes the frame",
    }
}

/// `Core::ethernet`.
#[derive(Default)]
pub(super) struct Ethernet {}

/// `Io::frames`: what devices hand to the switch.
pub(crate) struct Frame {
    pub from: PortId,
}

fn unsupported<T>() -> Result<T> {
    Err(Refusal::Unsupported { what: "raw Ethernet" }.into())
}

impl Core {
    /// A work queue's completion has left its CQ.
    pub(super) fn release_wq_slot(&mut self, wq: WqHandle) {}
}

impl Nic {
    /// Destroys a closing context's flows, before its QPs go.
    pub(super) fn close_flows(&mut self, io: &mut Io, context: ContextId) {}

    /// Destroys a closing context's tables, work queues and counters, after its QPs have gone.
    pub(super) fn close_ethernet(&mut self, context: ContextId) {}

    /// `cq` has overrun.
    pub(super) fn fail_work_queues(&mut self, io: &mut Io, cq: CqHandle) {}

    pub fn create_wq(&mut self, pd: PdHandle, init: &WqInit) -> Result<WqInfo> {
        unsupported()
    }

    pub fn modify_wq(&mut self, io: &mut Io, wq: WqHandle, change: &WqChange) -> Result<()> {
        unsupported()
    }

    pub fn destroy_wq(&mut self, wq: WqHandle) -> Result<()> {
        unsupported()
    }

    pub fn post_wq_recv(
        &mut self,
        io: &mut Io,
        wq: WqHandle,
        requests: &[Recv],
    ) -> Result<(), PostError> {
        unsupported().map_err(|error| PostError::new(0, error))
    }

    pub fn create_table(&mut self, context: ContextId, wqs: &[WqHandle]) -> Result<TableHandle> {
        unsupported()
    }

    pub fn destroy_table(&mut self, table: TableHandle) -> Result<()> {
        unsupported()
    }

    pub fn create_flow(
        &mut self,
        io: &mut Io,
        qp: QpHandle,
        rule: &FlowRule,
    ) -> Result<FlowHandle> {
        unsupported()
    }

    pub fn destroy_flow(&mut self, io: &mut Io, flow: FlowHandle) -> Result<()> {
        unsupported()
    }

    pub fn create_counters(&mut self, context: ContextId) -> Result<CountersHandle> {
        unsupported()
    }

    pub fn attach_counter(
        &mut self,
        counters: CountersHandle,
        index: u32,
        kind: CounterKind,
    ) -> Result<()> {
        unsupported()
    }

    pub fn read_counters(&self, counters: CountersHandle, into: &mut [u64]) -> Result<()> {
        unsupported()
    }

    pub fn destroy_counters(&mut self, counters: CountersHandle) -> Result<()> {
        unsupported()
    }

    pub fn set_rate_limit(&mut self, io: &mut Io, qp: QpHandle, limit: &RateLimit) -> Result<()> {
        unsupported()
    }
}
