//! What a NIC does to a frame's bytes: checksums, segmentation, padding, VLAN stripping, the FCS.

use std::net::IpAddr;
use std::ops::Range;

use etherparse::IpNumber;
use etherparse::checksum::Sum16BitWords;

use super::headers::{Headers, Ip, Stack};

pub const FCS_LEN: usize = 4;
/// Shorter frames are padded to this, which the FCS brings to 64.
const MIN_FRAME: usize = 60;
const VLAN_TAG: Range<usize> = 12..16;

/// Where fields lie in their headers.
mod offset {
    pub const IPV4_LENGTH: usize = 2;
    pub const IPV4_ID: usize = 4;
    pub const IPV4_CHECKSUM: usize = 10;
    pub const IPV6_LENGTH: usize = 4;
    pub const IPV6_PAYLOAD: usize = 40;
    pub const UDP_CHECKSUM: usize = 6;
    pub const TCP_SEQUENCE: usize = 4;
    pub const TCP_FLAGS: usize = 13;
    pub const TCP_CHECKSUM: usize = 16;
}

/// `at` comes from a parsed header, so the field is there.
fn field<const N: usize>(frame: &mut [u8], at: usize) -> &mut [u8; N] {
    frame[at..].first_chunk_mut().expect("a parsed header is whole")
}

fn header_sum(frame: &[u8], ip: &Ip) -> Sum16BitWords {
    Sum16BitWords::new().add_slice(&frame[ip.start..ip.payload])
}

/// The sum of a TCP or UDP segment and its pseudo-header, as far as both IP and the frame reach.
fn segment_sum(frame: &[u8], ip: &Ip) -> Sum16BitWords {
    let segment = &frame[ip.payload..ip.end.clamp(ip.payload, frame.len())];
    let add = |sum: Sum16BitWords, address: IpAddr| match address {
        IpAddr::V4(address) => sum.add_slice(&address.octets()),
        IpAddr::V6(address) => sum.add_slice(&address.octets()),
    };
    let addresses = add(add(Sum16BitWords::new(), ip.src), ip.dst);
    let length = (segment.len() as u32).to_be_bytes();
    addresses.add_2bytes([0, ip.protocol.0]).add_slice(&length).add_slice(segment)
}

/// Fills in the outer IPv4 header's checksum, and TCP's or UDP's.
pub fn fill_checksums(frame: &mut [u8]) {
    let Stack { ip: Some(ip), ports, .. } = Headers::parse(frame).outer else { return };
    if ip.src.is_ipv4() {
        let at = ip.start + offset::IPV4_CHECKSUM;
        *field(frame, at) = [0; 2];
        *field(frame, at) = header_sum(frame, &ip).ones_complement().to_ne_bytes();
    }
    if ports.is_some() {
        let is_tcp = ip.protocol == IpNumber::TCP;
        let at = ip.payload + if is_tcp { offset::TCP_CHECKSUM } else { offset::UDP_CHECKSUM };
        *field(frame, at) = [0; 2];
        let sum = segment_sum(frame, &ip);
        let sum =
            if is_tcp { sum.ones_complement() } else { sum.to_ones_complement_with_no_zero() };
        *field(frame, at) = sum.to_ne_bytes();
    }
}

/// Whether `stack` is TCP or UDP over IPv4, with both checksums right. mlx5 vouches for no other.
pub(super) fn checksums_hold(frame: &[u8], stack: &Stack) -> bool {
    let Stack { ip: Some(ip), ports: Some(ports), .. } = stack else { return false };
    let is_unsummed = || {
        ip.protocol == IpNumber::UDP && frame[ip.payload + offset::UDP_CHECKSUM..][..2] == [0; 2]
    };
    ip.src.is_ipv4()
        && (ports.payload..=frame.len()).contains(&ip.end)
        && header_sum(frame, ip).ones_complement() == 0
        && (is_unsummed() || segment_sum(frame, ip).ones_complement() == 0)
}

pub fn padded(len: usize) -> usize {
    len.max(MIN_FRAME)
}

pub(super) fn frame_check_sequence(frame: &[u8]) -> [u8; FCS_LEN] {
    crc32fast::hash(frame).to_le_bytes()
}

/// The bytes before and after the first tag of a tagged frame.
pub(super) fn around_vlan_tag(frame: &[u8]) -> (&[u8], &[u8]) {
    (&frame[..VLAN_TAG.start], &frame[VLAN_TAG.end..])
}

/// The headers of a TSO request, which each segment gets a copy of.
pub struct Template(Ip);

impl Template {
    /// `None` unless `header` is Ethernet, IP and TCP, and nothing more.
    pub fn parse(header: &[u8]) -> Option<Self> {
        let Stack { ip, ports, .. } = Headers::parse(header).outer;
        let is_whole = ports?.payload == header.len();
        ip.filter(|ip| is_whole && ip.protocol == IpNumber::TCP).map(Self)
    }

    /// Turns a copy of the headers, with its payload behind it, into segment number `index`.
    pub fn fit(&self, frame: &mut [u8], index: u32, mss: u32, is_last: bool) {
        const FIN_AND_PSH: u8 = 0x09;
        const CWR: u8 = 0x80;
        let Self(ip) = self;
        let ip_len = frame.len() - ip.start;
        if ip.src.is_ipv4() {
            *field(frame, ip.start + offset::IPV4_LENGTH) = (ip_len as u16).to_be_bytes();
            let id = field(frame, ip.start + offset::IPV4_ID);
            *id = u16::from_be_bytes(*id).wrapping_add(index as u16).to_be_bytes();
        } else {
            let payload_len = (ip_len - offset::IPV6_PAYLOAD) as u16;
            *field(frame, ip.start + offset::IPV6_LENGTH) = payload_len.to_be_bytes();
        }
        let sequence = field(frame, ip.payload + offset::TCP_SEQUENCE);
        *sequence = u32::from_be_bytes(*sequence).wrapping_add(index * mss).to_be_bytes();
        let flags = &mut frame[ip.payload + offset::TCP_FLAGS];
        if index > 0 {
            *flags &= !CWR;
        }
        if !is_last {
            *flags &= !FIN_AND_PSH;
        }
    }
}
