//! Flow steering: the rules that hand raw Ethernet frames to QPs.
//!
//! Values are in host byte order, and masks work bit by bit.

use std::net::{Ipv4Addr, Ipv6Addr};

/// A header field to match: the bits of `mask` must be as in `value`. By default none are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Masked<T> {
    /// The wanted bits.
    pub value: T,
    /// The bits that count.
    pub mask: T,
}

impl<T> Masked<T> {
    /// The bits of `mask` in `value`.
    pub const fn new(value: T, mask: T) -> Self {
        Self { value, mask }
    }
}

macro_rules! exact {
    ($($from:ty => $to:ty, $mask:expr, $convert:expr;)*) => {$(
        /// Every bit counts.
        impl From<$from> for Masked<$to> {
            fn from(value: $from) -> Self {
                Self::new($convert(value), $mask)
            }
        }
    )*};
}

exact! {
    u8 => u8, u8::MAX, u8::from;
    u16 => u16, u16::MAX, u16::from;
    u32 => u32, u32::MAX, u32::from;
    [u8; 6] => [u8; 6], [0xff; 6], <[u8; 6]>::from;
    Ipv4Addr => u32, u32::MAX, Ipv4Addr::to_bits;
    Ipv6Addr => u128, u128::MAX, Ipv6Addr::to_bits;
}

macro_rules! matches_on {
    ($(
        $(#[$meta:meta])*
        $name:ident($any:literal) { $($field:ident: $type:ty => $meaning:literal,)* }
        // A field that is narrower than its type has no exact mask that a conversion could give.
        $(+ { $narrow:ident, $masked:ident: $bits:literal => $narrow_meaning:literal })?
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        #[must_use]
        pub struct $name {
            $(#[doc = $meaning] pub $field: Masked<$type>,)*
            $(#[doc = $narrow_meaning] pub $narrow: Masked<u32>,)?
        }

        impl $name {
            #[doc = $any]
            pub fn any() -> Self {
                Self::default()
            }

            $(
                #[doc = $meaning]
                pub fn $field(mut self, $field: impl Into<Masked<$type>>) -> Self {
                    self.$field = $field.into();
                    self
                }
            )*

            $(
                #[doc = concat!($narrow_meaning, " All of them count.")]
                pub fn $narrow(self, $narrow: u32) -> Self {
                    self.$masked(Masked::new($narrow, (1 << $bits) - 1))
                }

                #[doc = concat!($narrow_meaning, " A wider mask makes the rule give `EINVAL`.")]
                pub fn $masked(mut self, $narrow: Masked<u32>) -> Self {
                    self.$narrow = $narrow;
                    self
                }
            )?
        }
    )*};
}

matches_on! {
    /// Matches an Ethernet header.
    EthMatch("Matches every frame.") {
        dst: [u8; 6] => "The destination.",
        src: [u8; 6] => "The source.",
        ether_type: u16 => "The type that follows the last VLAN tag.",
        vlan: u16 => "The VLAN tag: priority, drop bit and id. With any mask, there must be one.",
    }

    /// Matches an IPv4 header.
    Ipv4Match("Matches every IPv4 packet.") {
        src: u32 => "The source.",
        dst: u32 => "The destination.",
        protocol: u8 => "The protocol that follows.",
        tos: u8 => "The type of service.",
        ttl: u8 => "The time to live.",
        flags: u8 => "The three flag bits.",
    }

    /// Matches an IPv6 header.
    Ipv6Match("Matches every IPv6 packet.") {
        src: u128 => "The source.",
        dst: u128 => "The destination.",
        next_header: u8 => "The protocol that follows.",
        traffic_class: u8 => "The traffic class.",
        hop_limit: u8 => "The hop limit.",
    } + { flow_label, masked_flow_label: 20 => "The flow label, in the low 20 bits." }

    /// Matches a TCP or UDP header.
    PortMatch("Matches every packet of the protocol, TCP or UDP, that its [`Match`] names.") {
        src: u16 => "The source port.",
        dst: u16 => "The destination port.",
    }

    /// Matches a GRE header.
    GreMatch("Matches every GRE packet.") {
        flags: u16 => "Its first 16 bits: flags and version.",
        protocol: u16 => "The Ethernet type of what it carries.",
        key: u32 => "The key.",
    }

    /// Matches a VXLAN header's network identifier.
    ///
    /// Unlike the others, it does not ask that the header be there, and implies no UDP port. To
    /// take only VXLAN, add a [`Match::Udp`] for destination port 4789.
    VxlanMatch("Matches **every frame**, VXLAN or not. Match the UDP port beside it.") {}
    + { vni, masked_vni: 24 => "The network identifier, in the low 24 bits." }
}

/// What a rule asks of one header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Match {
    /// Ethernet, with or without VLAN.
    Eth(EthMatch),
    /// IPv4.
    Ipv4(Ipv4Match),
    /// IPv6.
    Ipv6(Ipv6Match),
    /// TCP.
    Tcp(PortMatch),
    /// UDP.
    Udp(PortMatch),
    /// GRE.
    Gre(GreMatch),
    /// VXLAN. By itself it does not keep other frames out: see [`VxlanMatch`].
    Vxlan(VxlanMatch),
}

open_enum! {
    /// Which frames a rule is offered.
    FlowKind(u32) {
        NORMAL = 0 => "Those that no rule with a lower priority number has taken.",
        ALL_DEFAULT = 1 => "Those that no normal rule has taken.",
        MC_DEFAULT = 2 => "The multicast ones that no normal rule has taken.",
        SNIFFER = 3 => "A copy of every one.",
    }
}

flag_set! {
    /// How a rule acts.
    FlowFlags(u32) {
        DONT_TRAP = 1 => "Takes a copy, and lets later rules match too. For normal rules only.",
        EGRESS = 2 => "Matches frames that are sent.",
    }
}

/// A steering rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct FlowRule {
    /// Which frames it is offered.
    pub kind: FlowKind,
    /// A lower number wins.
    pub priority: u16,
    /// The port, counted from 1.
    pub port: u8,
    /// How it acts.
    pub flags: FlowFlags,
    /// The headers to match, outermost first.
    pub outer: Vec<Match>,
    /// The same inside a tunnel.
    pub inner: Vec<Match>,
    /// What completions on a CQ with flow tags carry.
    pub tag: Option<u32>,
    /// Whether matching frames are dropped.
    pub drops: bool,
}

impl FlowRule {
    /// A normal rule of priority 0 for every frame that reaches `port`.
    pub fn new(port: u8) -> Self {
        Self { port, ..Self::default() }
    }

    /// Sets [`kind`](Self::kind).
    pub fn kind(self, kind: FlowKind) -> Self {
        Self { kind, ..self }
    }

    /// Sets [`priority`](Self::priority).
    pub fn priority(self, priority: u16) -> Self {
        Self { priority, ..self }
    }

    /// Sets [`FlowFlags::DONT_TRAP`].
    pub fn dont_trap(self) -> Self {
        Self { flags: self.flags | FlowFlags::DONT_TRAP, ..self }
    }

    /// Adds a header to match.
    pub fn matching(mut self, header: Match) -> Self {
        self.outer.push(header);
        self
    }

    /// Adds a header to match inside a tunnel.
    pub fn matching_inner(mut self, header: Match) -> Self {
        self.inner.push(header);
        self
    }

    /// Sets [`tag`](Self::tag).
    pub fn tag(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Sets [`drops`](Self::drops).
    pub fn dropping(self) -> Self {
        Self { drops: true, ..self }
    }
}

open_enum! {
    /// What a flow counter counts.
    CounterKind(u32) {
        PACKETS = 0 => "Frames.",
        BYTES = 1 => "Their bytes.",
    }
}
