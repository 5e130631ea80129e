//! Raw Ethernet: everything between a port and the receive queue that a frame lands in.
//!
//! | Step | Where |
//! | --- | --- |
//! | Send | `qp::raw`, with `offload` and `pacer` |
//! | Leave and enter a port | `wire` |
//! | Parse | `headers` |
//! | Steer | `flow`, with `steering`, `pattern` and `counters` |
//! | Spread | `indirection`, with `hash` and `toeplitz` |
//! | Land | `landing`, for `qp::raw` and `work_queue` |
//! | The last three at once, for a run of plain frames | `express` |

mod cause;
mod counters;
mod express;
mod flow;
mod hash;
mod headers;
mod indirection;
mod landing;
pub(super) mod offload;
mod pacer;
mod pattern;
mod steering;
#[cfg(test)]
mod tests;
mod toeplitz;
mod wire;
mod work_queue;

use std::collections::BTreeMap;

use verbsim_api::{CountersHandle, FlowHandle, Result, TableHandle, WqHandle};

pub(super) use cause::Refusal;
pub(crate) use cause::Why;
pub(crate) use express::Lookups;
pub(crate) use headers::Headers;
pub(super) use indirection::Spreader;
pub(super) use landing::{Arrival, Checks, Landing};
pub(super) use pacer::Pacer;
pub(crate) use steering::Rule;
pub(super) use wire::ETHERNET_HEADER;
pub(crate) use wire::{Frame, ToSwitch};

use super::journal::{self, Fact};
use super::table::Table;
use super::{Alarm, ContextId, Io, Nic, cause as common};

/// What a device holds for raw Ethernet, besides its QPs.
pub(super) struct Ethernet {
    wqs: Table<WqHandle, work_queue::WorkQueue>,
    /// The work queues whose flush is on its way.
    flushing: BTreeMap<Alarm, WqHandle>,
    tables: Table<TableHandle, indirection::IndirectionTable>,
    hash_keys: hash::HashKeys,
    flows: Table<FlowHandle, flow::Flow>,
    counters: Table<CountersHandle, counters::FlowCounters>,
    /// By port, for those that have rules.
    steering: BTreeMap<u8, steering::Steering>,
    /// The buffers of frames that have been delivered, for the next ones.
    spare_buffers: Vec<Vec<u8>>,
}

impl Default for Ethernet {
    fn default() -> Self {
        Self {
            wqs: Table::new("work queue"),
            flushing: BTreeMap::new(),
            tables: Table::new("indirection table"),
            hash_keys: hash::HashKeys::default(),
            flows: Table::new("flow"),
            counters: Table::new("set of counters"),
            steering: BTreeMap::new(),
            spare_buffers: Vec::new(),
        }
    }
}

impl Nic {
    /// Forgets a closing context's tables, work queues and counters, once its QPs have gone.
    pub(super) fn close_ethernet(&mut self, io: &mut Io, context: ContextId) {
        let ethernet = &mut self.core.ethernet;
        ethernet.tables.retain(|table| table.context != context);
        for wq in ethernet.wqs.handles().filter(|&wq| ethernet.wqs[wq].context == context) {
            io.note(self.core.id, || Fact::QueueWiped(journal::WorkQueue::Wq(wq)));
        }
        ethernet.wqs.retain(|wq| wq.context != context);
        ethernet.counters.retain(|counters| counters.context != context);
    }
}

pub(super) fn check_offered(what: &'static str, is_offered: bool) -> Result<()> {
    if is_offered { Ok(()) } else { Err(common::Refusal::Unsupported { what }.into()) }
}
