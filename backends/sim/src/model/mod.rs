//! The device model. It does no I/O, and reads no clock.
//!
//! # Driving it
//!
//! Three kinds of input go into a [`Nic`], each with an [`Io`] that holds the time:
//!
//! 1. a verb, such as [`Nic::post_send`];
//! 2. a packet from the wire, through [`Nic::handle_packet`];
//! 3. a timer that it asked for, through [`Nic::handle_timer`].
//!
//! After each, the driver empties the `Io`: it carries the packets, schedules the timers, and wakes
//! whoever waits for a queue that became ready.
//!
//! A packet's payload points into the sender's registered memory, and is copied once, on arrival.
//! So the driver must deliver or drop such a packet before the next verb. In exchange the model
//! spends a payload's travel time *before* it gathers the bytes. Only acknowledgements, which have
//! no payload, stay on the wire, for [`LATENCY`].
//!
//! A [`Packet`] may be a *train* of several. The driver delivers one as it is only if
//! [`Nic::takes_whole`] says so, and else uncouples it.
//! A [`Convoy`] is a run of small messages. What [`Nic::take_convoy`] leaves of it, it disbands.

mod cause;
pub(crate) mod check;
pub(crate) mod cm;
mod counter;
mod cq;
mod domain;
pub(crate) mod ethernet;
pub(crate) mod journal;
mod loss;
pub(crate) mod memory;
mod multicast;
mod packet;
mod port;
mod qp;
mod receive;
mod schedule;
mod sharing;
mod spares;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod xrc;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use verbsim_api::{
    AhHandle, ChannelHandle, CqFields, CqHandle, DeviceAttr, DmHandle, PdHandle, Qpn, Result,
    SrqHandle, Srqn, TdHandle, XrcdHandle,
};

pub(crate) use cause::Why;
pub use counter::Counter;
pub(crate) use domain::{ContextId, Object};
pub(crate) use loss::{Loss, Remains, Ring};
pub(crate) use memory::{HostMemory, Mapping, Span, Unmapped};
pub(crate) use multicast::Subscription;
pub(crate) use packet::{
    Atomic, Body, Link, MULTICAST_LIDS, Mac, Nak, NextHop, Operation, Origin, Packet, PortId,
    Position, RemoteRange, Request, Response, Route, Work,
};
pub(crate) use port::{Neighbours, Placing, Port, PortKind};
pub(crate) use qp::{Convoy, Effect, TargetChange, Timer, qpn_of};
pub(crate) use schedule::{Late, Unkindness};
pub(crate) use sharing::Announcement;
pub use sharing::Block;
pub(crate) use spares::is_oversized;
pub(crate) use time::{LATENCY, Time};
pub(crate) use xrc::{DomainName, FileId, check_opening};

use crate::Profile;
use crate::fault::active::Faults;
use crate::random::Stream;
use cause::Refusal;
use table::Table;

/// What the model needs from its surroundings, and what it hands back.
pub(crate) struct Io {
    pub now: Time,
    pub memory: Box<dyn HostMemory>,
    /// It leaves before `packets`.
    pub convoy: Convoy,
    pub packets: VecDeque<Packet>,
    pub frames: VecDeque<ethernet::ToSwitch>,
    pub subscriptions: Vec<Subscription>,
    pub timers: Vec<Alarm>,
    pub ready: Vec<(u32, Queue)>,
    /// What a device is to count, and no packet shows.
    pub incidents: Vec<(u32, Counter)>,
    pub checker: check::Checker,
    pub faults: Faults,
    /// `None` unless the run is recorded.
    pub journal: Option<Vec<journal::Entry>>,
    /// Whether a recorder looks at each packet.
    pub is_recorded: bool,
    /// `None` unless the schedule is unkind.
    pub unkindness: Option<Box<Unkindness>>,
    pub spares: qp::SpareQueues,
}

impl Io {
    pub fn new(memory: Box<dyn HostMemory>) -> Self {
        let (packets, frames, subscriptions, timers, ready, incidents) = Default::default();
        Self {
            now: Time::ZERO,
            memory,
            convoy: Convoy::default(),
            packets,
            frames,
            subscriptions,
            timers,
            ready,
            incidents,
            faults: Faults::default(),
            journal: None,
            is_recorded: false,
            checker: check::Checker::default(),
            unkindness: None,
            spares: qp::SpareQueues::default(),
        }
    }
}

/// A request to call [`Nic::handle_timer`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Alarm {
    pub at: Time,
    pub nic: u32,
    pub qpn: Qpn,
    pub lane: u32,
    pub timer: Timer,
}

/// A queue that software waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Queue {
    Cq(CqHandle),
    Channel(ChannelHandle),
    Events(ContextId),
}

/// What one device has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets sent, of every kind.
    pub packets: u64,
    /// The bytes of their payloads.
    pub payload_bytes: u64,
    /// Request packets sent again.
    pub retransmissions: u64,
    /// "Receiver not ready" answers.
    pub rnr_naks: u64,
    /// Packets and frames that have arrived with a wrong CRC.
    pub crc_errors: u64,
    /// Page faults. One brings in all that a request lacks.
    pub page_faults: u64,
    /// The pages that faults brought in.
    pub faulted_pages: u64,
    /// The pages that prefetches brought in.
    pub prefetched_pages: u64,
    /// The pages that the host took away again.
    pub invalidated_pages: u64,
}

/// One device.
pub(crate) struct Nic {
    // Only ever looked up by number, or sorted first: hash order must not reach a decision.
    qps: FxHashMap<Qpn, Box<qp::Qp>>,
    first_qpn: u32,
    next_qpn: u32,
    /// The numbers that are kept from QPs, and who keeps them.
    reserved_qpns: FxHashMap<Qpn, ContextId>,
    groups: multicast::Groups,
    core: Core,
}

/// Everything but the QPs, so that one QP can be borrowed beside it.
struct Core {
    id: u32,
    profile: Profile,
    /// Whether the process counts as having `CAP_NET_RAW`.
    privileged: bool,
    random: Stream,
    counters: Counters,
    ports: Vec<Port>,
    contexts: Table<ContextId, domain::Context>,
    pds: Table<PdHandle, domain::Pd>,
    ahs: Table<AhHandle, domain::Ah>,
    tds: Table<TdHandle, domain::Td>,
    keys: memory::Keys,
    device_memory: Table<DmHandle, memory::DeviceMemory>,
    xrcds: Table<XrcdHandle, xrc::Xrcd>,
    last_domain: u64,
    cqs: Table<CqHandle, cq::Cq>,
    channels: Table<ChannelHandle, cq::Channel>,
    srqs: Table<SrqHandle, receive::Srq>,
    srq_numbers: FxHashMap<Srqn, SrqHandle>,
    last_srqn: Srqn,
    /// Counts DC and SRD connections, and the handles of XRC targets.
    last_serial: u64,
    ethernet: ethernet::Ethernet,
    checks: check::DeviceChecks,
    /// `None` if this is the only model of its device.
    sharing: Option<sharing::Sharing>,
    /// CQs that have just overrun, whose QPs are still to be failed.
    overrun: Vec<CqHandle>,
    /// The same for XRC targets, which belong to no CQ until they fail to fill one.
    overrun_targets: Vec<(Qpn, CqHandle)>,
}

impl Nic {
    pub fn new(
        id: u32,
        profile: Profile,
        ports: Vec<Port>,
        privileged: bool,
        mut random: Stream,
    ) -> Self {
        // Numbers and keys start anywhere, so that using the other side's by mistake fails.
        let next_qpn = 0x10 + random.below(0x1000) as u32;
        let keys = memory::Keys::new(&mut random);
        let core = Core {
            id,
            profile,
            privileged,
            random,
            counters: Counters::default(),
            ports,
            contexts: Table::new("context"),
            pds: Table::new("PD"),
            ahs: Table::new("AH"),
            tds: Table::new("thread domain"),
            keys,
            device_memory: Table::new("device memory"),
            xrcds: Table::new("XRC domain"),
            last_domain: 0,
            cqs: Table::new("CQ"),
            channels: Table::new("completion channel"),
            srqs: Table::new("SRQ"),
            srq_numbers: FxHashMap::default(),
            last_srqn: Srqn(0x2000 + next_qpn),
            last_serial: 0,
            ethernet: ethernet::Ethernet::default(),
            checks: check::DeviceChecks::default(),
            sharing: None,
            overrun: Vec::new(),
            overrun_targets: Vec::new(),
        };
        let (qps, reserved_qpns, groups) = Default::default();
        Self { qps, first_qpn: next_qpn, next_qpn, reserved_qpns, groups, core }
    }

    pub fn query_device(&self) -> DeviceAttr {
        let profile = &self.core.profile;
        let mut attr = DeviceAttr::default();
        attr.fw_ver = env!("CARGO_PKG_VERSION").to_owned();
        attr.node_guid = Mac::of(PortId { nic: self.core.id, port: 1 }).guid();
        attr.vendor_id = profile.vendor_id;
        attr.vendor_part_id = profile.vendor_part_id;
        attr.port_count = self.core.ports.len() as u8;
        attr.caps = profile.advertised_caps();
        attr.atomic_cap = profile.atomic_cap;
        attr.limits = profile.limits;
        attr.odp = profile.odp;
        attr.raw_packet_caps = profile.raw_packet_caps;
        attr.hash_fields = profile.hash_fields;
        if profile.cq_fields.contains(CqFields::TIMESTAMP) {
            attr.timestamp_mask = u64::MAX >> 1;
        }
        attr.clock_khz = profile.clock_khz;
        attr
    }

    pub fn counters(&self) -> Counters {
        self.core.counters
    }

    /// Whether taking from `queue` would give something, or an error.
    pub fn is_ready(&self, queue: Queue) -> Result<bool> {
        Ok(match queue {
            Queue::Cq(cq) => self.core.cqs.get(cq)?.is_ready(),
            Queue::Channel(channel) => !self.core.channels.get(channel)?.events.is_empty(),
            Queue::Events(context) => !self.core.contexts.get(context)?.events.is_empty(),
        })
    }
}

/// The first `count` of a queue, as one slice or two. A loop over a slice is the tighter.
#[inline]
fn first_of<T>(queue: &VecDeque<T>, count: usize) -> impl Iterator<Item = &[T]> {
    let (front, back) = queue.as_slices();
    let rest = count.checked_sub(front.len()).filter(|&rest| rest > 0);
    std::iter::once(&front[..count.min(front.len())]).chain(rest.map(|rest| &back[..rest]))
}

#[inline]
fn check_range(name: &'static str, value: u32, least: u32, most: u32) -> Result<()> {
    if (least..=most).contains(&value) {
        Ok(())
    } else {
        Err(Refusal::OutOfRange { name, value, least, most }.into())
    }
}

fn check_room(what: &'static str, count: usize, limit: u32) -> Result<()> {
    if count < limit as usize { Ok(()) } else { Err(Refusal::TooMany { what, limit }.into()) }
}

fn check_unused(what: &'static str, count: usize, users: &'static str) -> Result<()> {
    if count == 0 { Ok(()) } else { Err(Refusal::InUse { what, count, users }.into()) }
}
