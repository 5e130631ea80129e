//! The 40 bytes that start every UD receive buffer.

use std::net::IpAddr;

use etherparse::{IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6FlowLabel, Ipv6Header};

use crate::{Gid, GidType};

/// The "next header" of a true GRH: a base transport header follows.
const NEXT_HEADER_BTH: IpNumber = IpNumber(0x1b);
/// Where the IPv4 header of a RoCE v2 packet lies in the 40 bytes.
const IPV4_OFFSET: usize = 20;
const UDP_HEADER_LEN: u16 = 8;

/// A global route header, or the IP header that stands in for it on RoCE v2.
///
/// InfiniBand, RoCE v1 and RoCE v2 over IPv6 fill all 40 bytes. RoCE v2 over IPv4 leaves the
/// first 20 undefined and puts its IPv4 header in the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Grh {
    /// The sender.
    pub sgid: Gid,
    /// The receiver.
    pub dgid: Gid,
    /// The protocol. The bytes do not tell InfiniBand from RoCE v1; both parse as `IB`.
    pub gid_type: GidType,
    /// The flow label; IPv4 has none.
    pub flow_label: u32,
    /// The hops that were left on arrival.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

impl Grh {
    /// The room that a UD receive must leave before the payload, whether or not a GRH arrives.
    pub const LEN: usize = 40;

    /// A header from `sgid` to `dgid` whose other fields are zero.
    pub fn new(sgid: Gid, dgid: Gid, gid_type: GidType) -> Self {
        Self { sgid, dgid, gid_type, flow_label: 0, hop_limit: 0, traffic_class: 0 }
    }

    /// Reads the start of a receive buffer whose completion has the `GRH` flag.
    pub fn parse(bytes: &[u8; Self::LEN]) -> Option<Self> {
        // The undefined half before an IPv4 header can look like IPv6, and then the checksum decides.
        // Otherwise it must not count: Soft-RoCE leaves it out on its way to itself.
        let may_be_ipv6 = bytes[0] >> 4 == 6;
        Self::parse_ipv4(&bytes[IPV4_OFFSET..], may_be_ipv6).or_else(|| Self::parse_ipv6(bytes))
    }

    fn parse_ipv4(bytes: &[u8], needs_checksum: bool) -> Option<Self> {
        let (header, _) = Ipv4Header::from_slice(bytes).ok()?;
        (!needs_checksum || header.header_checksum == header.calc_header_checksum()).then(|| Self {
            sgid: IpAddr::from(header.source).into(),
            dgid: IpAddr::from(header.destination).into(),
            gid_type: GidType::ROCE_V2,
            flow_label: 0,
            hop_limit: header.time_to_live,
            traffic_class: header.dscp.value() << 2 | header.ecn.value(),
        })
    }

    fn parse_ipv6(bytes: &[u8]) -> Option<Self> {
        let (header, _) = Ipv6Header::from_slice(bytes).ok()?;
        let gid_type = match header.next_header {
            IpNumber::UDP => GidType::ROCE_V2,
            NEXT_HEADER_BTH => GidType::IB,
            _ => return None,
        };
        Some(Self {
            sgid: Gid(header.source),
            dgid: Gid(header.destination),
            gid_type,
            flow_label: header.flow_label.value(),
            hop_limit: header.hop_limit,
            traffic_class: header.traffic_class,
        })
    }

    /// Writes the header as a device does, leaving the undefined bytes as they are.
    ///
    /// `transport_len` counts from the base transport header through the invariant CRC.
    pub fn write(&self, transport_len: u16, bytes: &mut [u8; Self::LEN]) {
        let (next_header, payload_length) = match self.gid_type {
            GidType::ROCE_V2 => (IpNumber::UDP, transport_len.saturating_add(UDP_HEADER_LEN)),
            _ => (NEXT_HEADER_BTH, transport_len),
        };
        if let (IpNumber::UDP, IpAddr::V4(source), IpAddr::V4(destination)) =
            (next_header, self.sgid.ip(), self.dgid.ip())
        {
            let mut header = Ipv4Header {
                dscp: IpDscp::try_new(self.traffic_class >> 2).unwrap_or_default(),
                ecn: IpEcn::try_new(self.traffic_class & 3).unwrap_or_default(),
                total_len: payload_length.saturating_add(Ipv4Header::MIN_LEN_U16),
                dont_fragment: true,
                time_to_live: self.hop_limit,
                protocol: next_header,
                source: source.octets(),
                destination: destination.octets(),
                ..Ipv4Header::default()
            };
            header.header_checksum = header.calc_header_checksum();
            bytes[IPV4_OFFSET..].copy_from_slice(&header.to_bytes());
            return;
        }
        let flow_label = self.flow_label & Ipv6FlowLabel::MAX_U32;
        *bytes = Ipv6Header {
            traffic_class: self.traffic_class,
            flow_label: Ipv6FlowLabel::try_new(flow_label).unwrap_or_default(),
            payload_length,
            next_header,
            hop_limit: self.hop_limit,
            source: self.sgid.0,
            destination: self.dgid.0,
        }
        .to_bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(from: &str, to: &str, gid_type: GidType) -> Grh {
        let gid = |text: &str| Gid::from(text.parse::<IpAddr>().unwrap());
        Grh { hop_limit: 64, traffic_class: 0x6a, ..Grh::new(gid(from), gid(to), gid_type) }
    }

    #[test]
    fn ipv4_lies_in_the_second_half_even_when_the_first_looks_like_ipv6() {
        let sent = header("10.0.0.1", "10.0.0.2", GidType::ROCE_V2);
        let mut bytes = [0; 40];
        header("fe80::1", "fe80::2", GidType::IB).write(0, &mut bytes);
        let first_half = bytes[..20].to_vec();
        sent.write(32, &mut bytes);
        assert_eq!(bytes[..20], first_half);
        assert_eq!(
            bytes[20..],
            [0x45, 0x6a, 0, 60, 0, 0, 0x40, 0, 64, 17, 0x26, 0x45, 10, 0, 0, 1, 10, 0, 0, 2]
        );
        assert_eq!(Grh::parse(&bytes), Some(sent));
    }

    #[test]
    fn the_next_header_tells_a_grh_from_ipv6() {
        for (gid_type, next, len) in [(GidType::IB, 0x1b, 32), (GidType::ROCE_V2, 17, 40)] {
            let sent = Grh { flow_label: 0xabcde, ..header("fe80::1", "fe80::2", gid_type) };
            let mut bytes = [0; 40];
            sent.write(32, &mut bytes);
            assert_eq!(bytes[..8], [0x66, 0xaa, 0xbc, 0xde, 0, len, next, 64]);
            assert_eq!(Grh::parse(&bytes), Some(sent));
        }
    }

    #[test]
    fn the_checksum_counts_only_where_the_first_half_looks_like_ipv6() {
        let (sent, mut bytes) = (header("10.0.0.1", "10.0.0.2", GidType::ROCE_V2), [0; 40]);
        sent.write(32, &mut bytes);
        bytes[30..32].fill(0);
        assert_eq!(Grh::parse(&bytes), Some(sent));
        bytes[0] = 0x60;
        assert_eq!(Grh::parse(&bytes), None);
    }

    #[test]
    fn other_bytes_are_no_header() {
        assert_eq!(Grh::parse(&[0; 40]), None);
        assert_eq!(Grh::parse(&[0x66; 40]), None);
    }
}
