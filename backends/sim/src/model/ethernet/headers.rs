//! A frame's headers, read as a NIC reads them.
//!
//! Parsing cannot fail. It stops at the first header that is cut short or of the wrong version, and
//! keeps those before it. Lengths, checksums and a tunnel's version decide nothing.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use etherparse::{
    EtherType, Ethernet2HeaderSlice, IpNumber, Ipv4HeaderSlice, Ipv6ExtensionsSlice,
    Ipv6HeaderSlice, SingleVlanHeaderSlice, TcpHeaderSlice, UdpHeaderSlice,
};
use verbsim_api::{Psn, Qpn};

use crate::model::Mac;

const VXLAN_PORT: u16 = 4789;
const ROCE_PORT: u16 = 4791;
const GENEVE_PORT: u16 = 6081;
/// A tunnel that carries whole frames.
const BRIDGED_ETHERNET: EtherType = EtherType(0x6558);
const MAX_VLAN_TAGS: usize = 2;

impl Mac {
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ethernet {
    pub dst: Mac,
    pub src: Mac,
    /// The first tag, if it is a customer's (802.1Q).
    pub cvlan: Option<u16>,
    /// The type after the last tag.
    pub ether_type: EtherType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ip {
    pub src: IpAddr,
    pub dst: IpAddr,
    /// The protocol after any IPv6 extension headers.
    pub protocol: IpNumber,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub is_fragment: bool,
    /// Where it starts in the frame, where its payload does, and where it claims to end.
    pub start: usize,
    pub payload: usize,
    pub end: usize,
}

/// A TCP or UDP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ports {
    pub src: u16,
    pub dst: u16,
    /// Where its payload starts in the frame.
    pub payload: usize,
}

/// The headers on one side of a tunnel's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stack {
    pub ethernet: Option<Ethernet>,
    pub ip: Option<Ip>,
    pub ports: Option<Ports>,
}

/// What follows the outer headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carried {
    Gre { protocol: EtherType, key: Option<u32> },
    Vxlan { vni: u32 },
    Geneve { vni: u32 },
    Roce { opcode: u8, dest_qpn: Qpn, psn: Psn },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Headers {
    pub outer: Stack,
    pub carried: Option<Carried>,
    pub inner: Stack,
}

/// A place in a frame.
struct Reader<'a> {
    frame: &'a [u8],
    at: usize,
}

impl Headers {
    pub fn parse(frame: &[u8]) -> Self {
        let mut headers = Self::default();
        headers.replace_with(frame);
        headers
    }

    /// [`parse`](Self::parse) in place, which saves a copy.
    #[inline]
    pub fn replace_with(&mut self, frame: &[u8]) {
        let mut reader = Reader { frame, at: 0 };
        *self = Self::default();
        reader.stack(BRIDGED_ETHERNET, &mut self.outer);
        if let Some((carried, first)) = reader.carried(&self.outer) {
            self.carried = Some(carried);
            first.into_iter().for_each(|first| reader.stack(first, &mut self.inner));
        }
    }

    pub fn is_multicast(&self) -> bool {
        self.outer.ethernet.is_some_and(|ethernet| ethernet.dst.is_multicast())
    }
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a [u8] {
        self.frame.get(self.at..).unwrap_or_default()
    }

    fn word(&mut self) -> Option<u32> {
        let word = u32::from_be_bytes(*self.rest().first_chunk()?);
        self.at += 4;
        Some(word)
    }

    /// Fills an empty `stack` in place, since it is large.
    fn stack(&mut self, mut next: EtherType, stack: &mut Stack) {
        if next == BRIDGED_ETHERNET {
            let Some(ethernet) = self.ethernet() else { return };
            (stack.ethernet, next) = (Some(ethernet), ethernet.ether_type);
        }
        match next {
            EtherType::IPV4 => stack.ip = self.ipv4(),
            EtherType::IPV6 => stack.ip = self.ipv6(),
            _ => return,
        }
        if let Some(Ip { protocol, is_fragment: false, .. }) = stack.ip {
            stack.ports = self.ports(protocol);
        }
    }

    fn ethernet(&mut self) -> Option<Ethernet> {
        let header = Ethernet2HeaderSlice::from_slice(self.rest()).ok()?;
        self.at += header.slice().len();
        let (mut ether_type, mut cvlan) = (header.ether_type(), None);
        for depth in 0..MAX_VLAN_TAGS {
            let is_customer = ether_type == EtherType::VLAN_TAGGED_FRAME;
            let is_tagged = is_customer || ether_type == EtherType::PROVIDER_BRIDGING;
            let (true, Ok(tag)) = (is_tagged, SingleVlanHeaderSlice::from_slice(self.rest()))
            else {
                break;
            };
            if is_customer && depth == 0 {
                cvlan = tag.slice().first_chunk().copied().map(u16::from_be_bytes);
            }
            self.at += tag.slice().len();
            ether_type = tag.ether_type();
        }
        let (dst, src) = (Mac(header.destination()), Mac(header.source()));
        Some(Ethernet { dst, src, cvlan, ether_type })
    }

    fn ipv4(&mut self) -> Option<Ip> {
        let (start, header) = (self.at, Ipv4HeaderSlice::from_slice(self.rest()).ok()?);
        self.at += header.slice().len();
        Some(Ip {
            src: header.source_addr().into(),
            dst: header.destination_addr().into(),
            protocol: header.protocol(),
            traffic_class: header.dcp().value() << 2 | header.ecn().value(),
            flow_label: 0,
            is_fragment: header.is_fragmenting_payload(),
            start,
            payload: self.at,
            end: start + usize::from(header.total_len()),
        })
    }

    fn ipv6(&mut self) -> Option<Ip> {
        let (start, header) = (self.at, Ipv6HeaderSlice::from_slice(self.rest()).ok()?);
        self.at += header.header_len();
        let end = self.at + usize::from(header.payload_length());
        let (extensions, protocol, ..) =
            Ipv6ExtensionsSlice::from_slice_lax(header.next_header(), self.rest());
        self.at += extensions.slice().len();
        Some(Ip {
            src: header.source_addr().into(),
            dst: header.destination_addr().into(),
            protocol,
            traffic_class: header.traffic_class(),
            flow_label: header.flow_label().value(),
            is_fragment: extensions.is_fragmenting_payload(),
            start,
            payload: self.at,
            end,
        })
    }

    fn ports(&mut self, protocol: IpNumber) -> Option<Ports> {
        let (src, dst, len) = match protocol {
            IpNumber::TCP => TcpHeaderSlice::from_slice(self.rest())
                .map(|tcp| (tcp.source_port(), tcp.destination_port(), tcp.slice().len()))
                .ok()?,
            IpNumber::UDP => UdpHeaderSlice::from_slice(self.rest())
                .map(|udp| (udp.source_port(), udp.destination_port(), udp.slice().len()))
                .ok()?,
            _ => return None,
        };
        self.at += len;
        Some(Ports { src, dst, payload: self.at })
    }

    /// The header after `outer`, and for a tunnel the type of what it holds.
    #[inline]
    fn carried(&mut self, outer: &Stack) -> Option<(Carried, Option<EtherType>)> {
        let ip = outer.ip.as_ref().filter(|ip| !ip.is_fragment)?;
        match (ip.protocol, outer.ports.map(|ports| ports.dst)) {
            (IpNumber::GRE, _) => {
                let first = self.word()?;
                let [has_checksum, has_key, has_sequence] =
                    [31, 29, 28].map(|bit| first >> bit & 1 != 0);
                self.at += 4 * usize::from(has_checksum);
                let key = if has_key { Some(self.word()?) } else { None };
                self.at += 4 * usize::from(has_sequence);
                let protocol = EtherType(first as u16);
                Some((Carried::Gre { protocol, key }, Some(protocol)))
            }
            (IpNumber::UDP, Some(VXLAN_PORT)) => {
                let (_flags, vni) = (self.word()?, self.word()? >> 8);
                Some((Carried::Vxlan { vni }, Some(BRIDGED_ETHERNET)))
            }
            (IpNumber::UDP, Some(GENEVE_PORT)) => {
                let (first, vni) = (self.word()?, self.word()? >> 8);
                let option_words = first >> 24 & 0x3f;
                self.at += 4 * option_words as usize;
                Some((Carried::Geneve { vni }, Some(EtherType(first as u16))))
            }
            (IpNumber::UDP, Some(ROCE_PORT)) => {
                let opcode = (self.word()? >> 24) as u8;
                let (dest_qpn, psn) = (Qpn(self.word()? & 0xff_ffff), Psn::new(self.word()?));
                Some((Carried::Roce { opcode, dest_qpn, psn }, None))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0;
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Ethernet { dst, src, cvlan, ether_type }) = self.ethernet {
            write!(f, "{src} → {dst}, ")?;
            if let Some(tag) = cvlan {
                write!(f, "VLAN {}, ", tag & 0xfff)?;
            }
            if self.ip.is_none() {
                return write!(f, "type {:#06x}", ether_type.0);
            }
        }
        let Some(Ip { src, dst, protocol, is_fragment, .. }) = self.ip else {
            return f.write_str("no known header");
        };
        match protocol.keyword_str() {
            Some(name) => f.write_str(name),
            None => write!(f, "protocol {}", protocol.0),
        }?;
        let with = SocketAddr::new;
        match self.ports {
            Some(ports) => write!(f, " {} → {}", with(src, ports.src), with(dst, ports.dst)),
            None if is_fragment => write!(f, " fragment {src} → {dst}"),
            None => write!(f, " {src} → {dst}"),
        }
    }
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { outer, carried, inner } = self;
        write!(f, "{outer}")?;
        match carried {
            None => Ok(()),
            Some(Carried::Gre { key: None, .. }) => write!(f, ": {inner}"),
            Some(Carried::Gre { key: Some(key), .. }) => write!(f, ", key {key:#x}: {inner}"),
            Some(Carried::Vxlan { vni }) => write!(f, ", VXLAN {vni}: {inner}"),
            Some(Carried::Geneve { vni }) => write!(f, ", Geneve {vni}: {inner}"),
            Some(Carried::Roce { opcode, dest_qpn, psn }) => {
                write!(f, ", RoCE opcode {opcode:#04x} to QP {dest_qpn} with PSN {psn}")
            }
        }
    }
}
