//! What a rule matches. As in a NIC, a frame's fields are packed into one key, where a field that
//! it lacks is zero, and a rule is a value under a mask.

use std::net::IpAddr;

use etherparse::{EtherType, IpNumber};
use verbsim_api::{EthMatch, FlowRule, Ipv4Match, Ipv6Match, Masked, Match, PortMatch};

use super::cause::Refusal;
use super::headers::{Carried, Headers, Stack};

/// Where the words of the outer and the inner headers start in a key.
const OUTER: usize = 0;
const INNER: usize = 4;

/// Some bits of a key's word.
#[derive(Clone, Copy)]
struct Field {
    name: &'static str,
    word: usize,
    shift: u32,
    bits: u32,
}

macro_rules! fields {
    ($($field:ident = $word:literal, $shift:literal, $bits:literal, $name:literal;)*) => {
        $(const $field: Field = Field { name: $name, word: $word, shift: $shift, bits: $bits };)*
    };
}

fields! {
    DST_MAC = 0, 0, 48, "destination MAC";
    SRC_MAC = 0, 48, 48, "source MAC";
    ETHER_TYPE = 0, 96, 16, "Ethernet type";
    VLAN = 0, 112, 16, "VLAN tag";
    SRC_IP = 1, 0, 128, "source address";
    DST_IP = 2, 0, 128, "destination address";
    SRC_PORT = 3, 0, 16, "source port";
    DST_PORT = 3, 16, 16, "destination port";
    PROTOCOL = 3, 32, 8, "IP protocol";
    TRAFFIC_CLASS = 3, 40, 8, "traffic class";
    FLOW_LABEL = 3, 48, 20, "flow label";
    IP_VERSION = 3, 68, 8, "IP version";
    HAS_VLAN = 3, 76, 8, "presence of a VLAN tag";
    VNI = 8, 0, 24, "VXLAN network identifier";
    GRE_PROTOCOL = 8, 24, 16, "GRE protocol";
    GRE_KEY = 8, 40, 32, "GRE key";
}

impl Field {
    const fn ones(self) -> u128 {
        u128::MAX >> (128 - self.bits)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub(super) struct Key([u128; 9]);

/// A mask, as those of its words that are not zero. Most have two or three.
pub(super) struct Sieve(Vec<(usize, u128)>);

impl Sieve {
    pub fn new(mask: &Key) -> Self {
        Self(mask.0.into_iter().enumerate().filter(|&(_, bits)| bits != 0).collect())
    }

    /// What the mask leaves of those words of `key`, at the start of `room`.
    #[inline]
    pub fn sift<'a>(&self, key: &Key, room: &'a mut Key) -> &'a [u128] {
        for (&(word, bits), into) in self.0.iter().zip(&mut room.0) {
            *into = key.0[word] & bits;
        }
        &room.0[..self.0.len()]
    }

    pub fn to_vec(&self, key: &Key) -> Vec<u128> {
        self.sift(key, &mut Key::default()).into()
    }
}

fn mac_bits([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

fn ip_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Key {
    #[inline(always)]
    pub fn of(headers: &Headers) -> Self {
        let mut key = Self::default();
        key.set_stack(OUTER, &headers.outer);
        if let Some(carried) = headers.carried {
            key.set_tunnel(carried, &headers.inner);
        }
        key
    }

    #[inline(never)]
    fn set_tunnel(&mut self, carried: Carried, inner: &Stack) {
        self.set_stack(INNER, inner);
        match carried {
            Carried::Vxlan { vni } => self.set(OUTER, VNI, vni),
            Carried::Gre { protocol, key } => {
                self.set(OUTER, GRE_PROTOCOL, protocol.0);
                self.set(OUTER, GRE_KEY, key.unwrap_or(0));
            }
            _ => {}
        }
    }

    fn get(&self, side: usize, field: Field) -> u128 {
        self.0[side + field.word] >> field.shift & field.ones()
    }

    #[inline(always)]
    fn set(&mut self, side: usize, field: Field, value: impl Into<u128>) {
        let word = &mut self.0[side + field.word];
        *word = *word & !(field.ones() << field.shift) | value.into() << field.shift;
    }

    #[inline(always)]
    fn set_stack(&mut self, side: usize, stack: &Stack) {
        let mut words = [0; INNER];
        let mut put = |field: Field, value: u128| words[field.word] |= value << field.shift;
        if let Some(ethernet) = &stack.ethernet {
            put(DST_MAC, mac_bits(ethernet.dst.0).into());
            put(SRC_MAC, mac_bits(ethernet.src.0).into());
            put(ETHER_TYPE, ethernet.ether_type.0.into());
            if let Some(tag) = ethernet.cvlan {
                put(HAS_VLAN, 1);
                put(VLAN, tag.into());
            }
        }
        if let Some(ip) = &stack.ip {
            put(IP_VERSION, if ip.src.is_ipv4() { 4 } else { 6 });
            put(SRC_IP, ip_bits(ip.src));
            put(DST_IP, ip_bits(ip.dst));
            put(PROTOCOL, ip.protocol.0.into());
            put(TRAFFIC_CLASS, ip.traffic_class.into());
            put(FLOW_LABEL, ip.flow_label.into());
        }
        if let Some(ports) = &stack.ports {
            put(SRC_PORT, ports.src.into());
            put(DST_PORT, ports.dst.into());
        }
        self.0[side..side + INNER].copy_from_slice(&words);
    }
}

/// The frames whose key, under `mask`, is `value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Pattern {
    pub value: Key,
    pub mask: Key,
}

impl Pattern {
    /// Every multicast frame, or every other one.
    pub fn of_group_bit(is_multicast: bool) -> Self {
        let mut pattern = Self::default();
        pattern.mask.set(OUTER, DST_MAC, mac_bits([1, 0, 0, 0, 0, 0]));
        pattern.value.set(OUTER, DST_MAC, mac_bits([is_multicast.into(), 0, 0, 0, 0, 0]));
        pattern
    }

    /// Checks a normal rule's headers. One that is given twice replaces the earlier.
    pub fn of_rule(rule: &FlowRule) -> Result<Self, Refusal> {
        let mut pattern = Self::default();
        for (side, headers) in [(OUTER, &rule.outer), (INNER, &rule.inner)] {
            let mut side = Side { pattern: &mut pattern, side };
            headers.iter().try_for_each(|header| side.add(header))?;
            side.check_ether_type()?;
        }
        Ok(pattern)
    }
}

/// The kernel checks this before the driver sees the rule, and so for a rule of any kind.
pub(super) fn check_width(header: &Match) -> Result<(), Refusal> {
    let (field, Masked { value, mask }) = match *header {
        Match::Ipv6(ip) => (FLOW_LABEL, ip.flow_label),
        Match::Vxlan(vxlan) => (VNI, vxlan.vni),
        _ => return Ok(()),
    };
    match (value | mask) >> field.bits {
        0 => Ok(()),
        _ => Err(Refusal::FieldTooWide { field: field.name, bits: field.bits }),
    }
}

/// The outer or the inner half of a pattern in the making.
struct Side<'a> {
    pattern: &'a mut Pattern,
    side: usize,
}

impl Side<'_> {
    fn get(&self, field: Field) -> Masked<u128> {
        let Pattern { value, mask } = &*self.pattern;
        Masked::new(value.get(self.side, field), mask.get(self.side, field))
    }

    fn set<T: Into<u128>>(&mut self, field: Field, wanted: Masked<T>) -> Result<(), Refusal> {
        let (value, mask) = (wanted.value.into(), wanted.mask.into());
        if value & !mask != 0 {
            return Err(Refusal::ValueOutsideMask { field: field.name });
        }
        self.pattern.value.set(self.side, field, value);
        self.pattern.mask.set(self.side, field, mask);
        Ok(())
    }

    fn add(&mut self, header: &Match) -> Result<(), Refusal> {
        match *header {
            Match::Eth(ethernet) => self.ethernet(ethernet),
            Match::Ipv4(ip) => self.ipv4(ip),
            Match::Ipv6(ip) => self.ipv6(ip),
            Match::Tcp(ports) => self.ports(IpNumber::TCP, ports),
            Match::Udp(ports) => self.ports(IpNumber::UDP, ports),
            Match::Vxlan(_) if self.side == INNER => Err(Refusal::InnerVxlan),
            Match::Vxlan(vxlan) => self.set(VNI, vxlan.vni),
            Match::Gre(gre) if self.side == OUTER => {
                unmatchable("the GRE flags", gre.flags)?;
                self.protocol(IpNumber::GRE.0.into())?;
                self.set(GRE_PROTOCOL, gre.protocol)?;
                self.set(GRE_KEY, gre.key)
            }
            _ => Err(Refusal::Unmatchable { what: "this header in this place" }),
        }
    }

    fn ethernet(&mut self, ethernet: EthMatch) -> Result<(), Refusal> {
        for (field, Masked { value, mask }) in [(DST_MAC, ethernet.dst), (SRC_MAC, ethernet.src)] {
            self.set(field, Masked::new(mac_bits(value), mac_bits(mask)))?;
        }
        if ethernet.vlan.mask != 0 {
            self.set::<u8>(HAS_VLAN, 1.into())?;
            self.set(VLAN, ethernet.vlan)?;
        }
        self.set(ETHER_TYPE, ethernet.ether_type)
    }

    fn ipv4(&mut self, ip: Ipv4Match) -> Result<(), Refusal> {
        unmatchable("the time to live", ip.ttl)?;
        unmatchable("the IPv4 flags", ip.flags)?;
        self.set::<u8>(IP_VERSION, 4.into())?;
        self.set(SRC_IP, ip.src)?;
        self.set(DST_IP, ip.dst)?;
        self.set(TRAFFIC_CLASS, ip.tos)?;
        self.protocol(ip.protocol)
    }

    fn ipv6(&mut self, ip: Ipv6Match) -> Result<(), Refusal> {
        unmatchable("the hop limit", ip.hop_limit)?;
        self.set::<u8>(IP_VERSION, 6.into())?;
        self.set(SRC_IP, ip.src)?;
        self.set(DST_IP, ip.dst)?;
        self.set(TRAFFIC_CLASS, ip.traffic_class)?;
        self.set(FLOW_LABEL, ip.flow_label)?;
        self.protocol(ip.next_header)
    }

    fn ports(&mut self, protocol: IpNumber, ports: PortMatch) -> Result<(), Refusal> {
        self.protocol(protocol.0.into())?;
        self.set(SRC_PORT, ports.src)?;
        self.set(DST_PORT, ports.dst)
    }

    fn protocol(&mut self, wanted: Masked<u8>) -> Result<(), Refusal> {
        let held = self.get(PROTOCOL);
        match (wanted.mask, held.mask) {
            (0, _) => Ok(()),
            (_, 0) => self.set(PROTOCOL, wanted),
            _ if held == Masked::new(wanted.value.into(), wanted.mask.into()) => Ok(()),
            _ => Err(Refusal::TwoProtocols),
        }
    }

    fn check_ether_type(&self) -> Result<(), Refusal> {
        let (held, version) = (self.get(ETHER_TYPE), self.get(IP_VERSION).value as u8);
        let needed = if version == 4 { EtherType::IPV4 } else { EtherType::IPV6 };
        if version == 0 || held.mask == 0 || held == Masked::new(needed.0.into(), 0xffff) {
            return Ok(());
        }
        Err(Refusal::WrongEtherType { version, needed: needed.0 })
    }
}

fn unmatchable<T: Into<u16>>(what: &'static str, field: Masked<T>) -> Result<(), Refusal> {
    if field.mask.into() == 0 { Ok(()) } else { Err(Refusal::Unmatchable { what }) }
}
