//! Work queues, and the hashing that spreads raw Ethernet frames over them.

use crate::{CqHandle, Qpn, TableHandle, Tag, WqHandle};

flag_set! {
    /// What a device can do to raw Ethernet frames.
    RawPacketCaps(u32) {
        CVLAN_STRIPPING = 0 => "Takes the VLAN tag out of a received frame.",
        SCATTER_FCS = 1 => "Leaves the frame check sequence on a received frame.",
        IP_CSUM = 2 => "Fills in and checks IP, TCP and UDP checksums.",
        DELAY_DROP = 3 => "Holds a frame for a while when no receive is posted.",
    }
}

flag_set! {
    /// A work queue's offloads.
    WqFlags(u32) {
        CVLAN_STRIPPING = 0 => "Takes the VLAN tag out of each frame.",
        SCATTER_FCS = 1 => "Leaves the frame check sequence on each frame.",
        DELAY_DROP = 2 => "Holds a frame for a while when no receive is posted.",
        PCI_WRITE_END_PADDING = 3 => "May pad each frame to the end of a cache line.",
    }
}

open_enum! {
    /// A work queue's state.
    WqState(u32) {
        RESET = 0 => "Empty. It drops frames.",
        RDY = 1 => "Receiving.",
        ERR = 2 => "Failed. Every receive is flushed.",
    }
}

/// A work queue to create: a receive queue that belongs to no QP.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WqInit {
    /// Where its completions go.
    pub cq: CqHandle,
    /// The least number of receives that it must hold.
    pub max_wr: u32,
    /// Scatter entries per receive.
    pub max_sge: u32,
    /// Its offloads.
    pub flags: WqFlags,
    /// Its name in events.
    pub tag: Tag,
}

impl WqInit {
    /// A queue with no offloads.
    pub fn new(cq: CqHandle, max_wr: u32, max_sge: u32) -> Self {
        Self { cq, max_wr, max_sge, flags: WqFlags::empty(), tag: Tag::default() }
    }
}

/// A created work queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WqInfo {
    /// The backend's name for it.
    pub handle: WqHandle,
    /// Its number, which its completions carry in place of a QP's.
    pub number: Qpn,
    /// How many receives it really holds.
    pub max_wr: u32,
    /// Scatter entries per receive.
    pub max_sge: u32,
}

impl WqInfo {
    /// Collects what creating a work queue returns.
    pub fn new(handle: WqHandle, number: Qpn, max_wr: u32, max_sge: u32) -> Self {
        Self { handle, number, max_wr, max_sge }
    }
}

/// What `modify_wq` changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct WqChange {
    /// The state to move to.
    pub state: Option<WqState>,
    /// The state that the caller takes it to be in.
    pub cur_state: Option<WqState>,
    /// New values for the offloads in `flags_mask`.
    pub flags: WqFlags,
    /// The offloads to change.
    pub flags_mask: WqFlags,
}

impl WqChange {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`state`](Self::state).
    pub fn with_state(self, state: WqState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Sets [`cur_state`](Self::cur_state).
    pub fn with_cur_state(self, cur_state: WqState) -> Self {
        Self { cur_state: Some(cur_state), ..self }
    }

    /// Turns these offloads on or off.
    pub fn with_flags(mut self, flags: WqFlags, on: bool) -> Self {
        self.flags.set(flags, on);
        Self { flags_mask: self.flags_mask | flags, ..self }
    }
}

flag_set! {
    /// The header fields that go into a hash.
    HashFields(u64) {
        SRC_IPV4 = 0 => "The IPv4 source.",
        DST_IPV4 = 1 => "The IPv4 destination.",
        SRC_IPV6 = 2 => "The IPv6 source.",
        DST_IPV6 = 3 => "The IPv6 destination.",
        SRC_PORT_TCP = 4 => "The TCP source port.",
        DST_PORT_TCP = 5 => "The TCP destination port.",
        SRC_PORT_UDP = 6 => "The UDP source port.",
        DST_PORT_UDP = 7 => "The UDP destination port.",
        IPSEC_SPI = 8 => "The IPsec security parameter index.",
        INNER = 31 => "Takes the other fields from inside a tunnel.",
    }
}

flag_set! {
    /// Hash functions.
    HashFunctions(u8) {
        TOEPLITZ = 0 => "Toeplitz, with a key of 40 bytes.",
    }
}

/// How a hash QP spreads frames: it takes the table's entry at the hash's low bits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rss {
    /// The work queues.
    pub table: TableHandle,
    /// The function.
    pub function: HashFunctions,
    /// Its key.
    pub key: Vec<u8>,
    /// Its input.
    pub fields: HashFields,
}

impl Rss {
    /// The Toeplitz hash of `fields`.
    pub fn toeplitz(table: TableHandle, key: &[u8], fields: HashFields) -> Self {
        Self { table, function: HashFunctions::TOEPLITZ, key: key.to_vec(), fields }
    }
}
