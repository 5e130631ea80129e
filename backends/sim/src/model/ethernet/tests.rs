//! The parts that need no device: bytes in, and headers, hashes or bytes out.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{PacketBuilder, PacketBuilderStep};
use verbsim_api::{FlowRule, HashFields as F, Match, PortMatch, Qpn, RateLimit, Rss, TableHandle};

use super::hash::Hasher;
use super::headers::Headers;
use super::offload::{self, Template};
use super::pacer::Pacer;
use super::pattern::Key;
use super::steering::{Rule, Steering};

const V4: [&str; 2] = ["1.1.1.1:1234", "2.2.2.2:5678"];
const V6: [&str; 2] = ["[a::1]:1234", "[b::2]:5678"];
const MACS: &str = "02:00:00:00:00:01 → 02:00:00:00:00:02";

fn over_ip(ends: [&str; 2]) -> (PacketBuilderStep<etherparse::IpHeaders>, u16, u16) {
    let [src, dst] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let ip = match (src.ip(), dst.ip()) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => ethernet.ipv4(src.octets(), dst.octets(), 64),
        (IpAddr::V6(src), IpAddr::V6(dst)) => ethernet.ipv6(src.octets(), dst.octets(), 64),
        _ => panic!("{ends:?} mixes families"),
    };
    (ip, src.port(), dst.port())
}

fn udp(ends: [&str; 2], payload: &[u8]) -> Vec<u8> {
    let ((ip, src, dst), mut frame) = (over_ip(ends), Vec::new());
    ip.udp(src, dst).write(&mut frame, payload).unwrap();
    frame
}

fn tcp(ends: [&str; 2], sequence: u32, payload: &[u8]) -> Vec<u8> {
    let ((ip, src, dst), mut frame) = (over_ip(ends), Vec::new());
    ip.tcp(src, dst, sequence, 512).write(&mut frame, payload).unwrap();
    frame
}

fn to_port(port: u16, parts: &[&[u8]]) -> Vec<u8> {
    udp([V4[0], &format!("2.2.2.2:{port}")], &parts.concat())
}

/// `frame` with `bytes` put in at `at`, and with one byte replaced first.
fn edited(mut frame: Vec<u8>, (place, byte): (usize, u8), at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[place] = byte;
    frame.splice(at..at, bytes.iter().copied());
    frame
}

/// A frame of each kind that the parser knows, with its description.
fn samples() -> Vec<(Vec<u8>, String)> {
    let (inner, plain) = (tcp(V6, 0, b"inside"), udp(V4, b"plain"));
    let (udp4, tcp6) = ("UDP 1.1.1.1:1234 → 2.2.2.2", "TCP [a::1]:1234 → [b::2]:5678");
    let gre_v1_with_checksum_and_key = [0xa0, 1, 0x86, 0xdd, 0, 0, 0, 0, 0x12, 0x34, 0x56, 0x78];
    let gre = [&gre_v1_with_checksum_and_key, &inner[14..]].concat();
    let geneve_with_option = [1, 0, 0x65, 0x58, 0, 0, 2, 0, 9, 9, 9, 0];
    let bth = [0x81, 0, 0xff, 0xff, 0x40, 0, 0, 0xd2, 0x80, 0, 0, 7];
    let samples = [
        (plain.clone(), format!("{udp4}:5678")),
        (
            edited(plain.clone(), (12, 8), 12, &[0x81, 0, 0xbc, 0x0c]),
            format!("VLAN 3084, {udp4}:5678"),
        ),
        (
            edited(plain.clone(), (12, 8), 12, &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6]),
            format!("{udp4}:5678"),
        ),
        (edited(plain.clone(), (14, 0x46), 34, &[1; 4]), format!("{udp4}:5678")),
        (edited(plain.clone(), (20, 0x20), 0, &[]), "UDP fragment 1.1.1.1 → 2.2.2.2".into()),
        (edited(plain.clone(), (14, 0x55), 0, &[]), "type 0x0800".into()),
        (edited(inner.clone(), (19, 0xff), 0, &[]), tcp6.into()),
        (edited(inner.clone(), (20, 0), 54, &[6, 0, 1, 4, 0, 0, 0, 0]), tcp6.into()),
        (
            edited(plain, (23, 47), 34, &gre),
            format!("GRE 1.1.1.1 → 2.2.2.2, key 0x12345678: {tcp6}"),
        ),
        (
            to_port(4789, &[&[8, 0, 0, 0, 0, 1, 2, 0], &inner]),
            format!("{udp4}:4789, VXLAN 258: {MACS}, {tcp6}"),
        ),
        (
            to_port(6081, &[&geneve_with_option, &inner]),
            format!("{udp4}:6081, Geneve 2: {MACS}, {tcp6}"),
        ),
        (to_port(4791, &[&bth]), format!("{udp4}:4791, RoCE opcode 0x81 to QP 0xd2 with PSN 0x7")),
    ];
    samples.map(|(frame, text)| (frame, format!("{MACS}, {text}"))).into()
}

fn hasher(key: &[u8], fields: F) -> Hasher {
    Hasher::new(&Rss::toeplitz(TableHandle(0), key, fields), 2, F::all(), &mut Default::default())
        .unwrap()
}

#[test]
fn every_kind_of_header_is_found() {
    for (frame, description) in samples() {
        assert_eq!(Headers::parse(&frame).to_string(), description);
    }
}

#[test]
fn no_cut_or_changed_byte_panics_or_defeats_the_checksums() {
    let ports = F::SRC_PORT_TCP | F::DST_PORT_TCP;
    let hashers = [F::SRC_IPV4 | F::DST_IPV4, F::SRC_IPV6 | F::DST_IPV6 | F::INNER]
        .map(|addresses| hasher(&[0x6d; 40], addresses | ports));
    let exercise = |frame: &[u8]| {
        let headers = Headers::parse(frame);
        _ = (Key::of(&headers), headers.to_string(), hashers.each_ref().map(|h| h.hash(&headers)));
        offload::checksums_hold(frame, &headers.inner);
        let mut sent = frame.to_vec();
        if let Some(template) = Template::parse(frame) {
            template.fit(&mut sent, 3, 1000, false);
        }
        offload::fill_checksums(&mut sent);
        let outer = Headers::parse(&sent).outer;
        let is_checkable = outer.ip.zip(outer.ports).is_some_and(|(ip, ports)| {
            ip.src.is_ipv4() && ports.payload <= ip.end && ip.end <= sent.len()
        });
        assert_eq!(offload::checksums_hold(&sent, &outer), is_checkable, "{frame:02x?}");
    };
    for (mut frame, _) in samples() {
        for at in 0..frame.len() {
            exercise(&frame[..at]);
            let original = frame[at];
            for byte in 0..=u8::MAX {
                frame[at] = byte;
                exercise(&frame);
            }
            frame[at] = original;
        }
    }
}

#[test]
fn toeplitz_gives_microsofts_verification_values() {
    let key = [
        0x6d5a56da255b0ec2u64,
        0x4167253d43a38fb0,
        0xd0ca2bcbae7b30b4,
        0x77cb2da38030f20c,
        0x6a42b73bbeac01fa,
    ];
    let key = key.map(u64::to_be_bytes).concat();
    let vectors = [
        (["66.9.149.187:2794", "161.142.100.80:1766"], [0x323e8fc2, 0x51ccc178]),
        (["199.92.111.2:14230", "65.69.140.83:4739"], [0xd718262a, 0xc626b0ea]),
        (["24.19.198.95:12898", "12.22.207.184:38024"], [0xd2d0a5de, 0x5c2b394a]),
        (["38.27.205.30:48228", "209.142.163.6:2217"], [0x82989176, 0xafc7327f]),
        (["153.39.163.191:44251", "202.188.127.2:1303"], [0x5d1809c5, 0x10e828a2]),
        (["[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766"], [0x2cc18cd5, 0x40207d3d]),
        (["[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739"], [0x0f0c461c, 0xdde51bbf]),
        (
            ["[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024"],
            [0x4b61e985, 0x02d1feef],
        ),
    ];
    for (ends, expected) in vectors {
        let is_v6 = ends[0].starts_with('[');
        let addresses = if is_v6 { F::SRC_IPV6 | F::DST_IPV6 } else { F::SRC_IPV4 | F::DST_IPV4 };
        let headers = Headers::parse(&tcp(ends, 0, &[]));
        let hashes = [addresses, addresses | F::SRC_PORT_TCP | F::DST_PORT_TCP]
            .map(|fields| hasher(&key, fields).hash(&headers));
        assert_eq!(hashes, expected, "{ends:?}");
    }
}

#[test]
fn filled_checksums_are_those_of_another_implementation() {
    let cases = [
        (udp(V4, b"odd"), &[24, 40][..]),
        (tcp(V4, 7, b"even"), &[24, 50]),
        (udp(V6, b"odd"), &[60]),
        (tcp(V6, 7, b"even"), &[70]),
    ];
    for (mut expected, checksums) in cases {
        expected.extend(b"a trailer beyond the IP length");
        let mut frame = expected.clone();
        checksums.iter().for_each(|&at| frame[at] ^= 0x5a);
        offload::fill_checksums(&mut frame);
        assert_eq!(frame, expected);
    }
}

#[test]
fn a_template_is_ethernet_ip_and_tcp_exactly() {
    assert!(Template::parse(&tcp(V4, 0, &[])).is_some());
    assert!(Template::parse(&tcp(V4, 0, b"x")).is_none());
    assert!(Template::parse(&udp(V4, &[])).is_none());
}

#[test]
fn a_segments_sequence_number_wraps() {
    let header = tcp(V6, u32::MAX - 1, &[]);
    let mut frame = [&header[..], b"third"].concat();
    Template::parse(&header).unwrap().fit(&mut frame, 2, 5, true);
    offload::fill_checksums(&mut frame);
    assert_eq!(frame, tcp(V6, 8, b"third"));
}

#[test]
fn a_full_bucket_lets_one_burst_through_and_then_paces() {
    let mut limit = RateLimit::new(8000);
    limit.max_burst = 250;
    let (mut pacer, micros) = (Pacer::default(), Duration::from_micros);
    pacer.set(limit);
    assert_eq!([(); 3].map(|()| pacer.admit(micros(7), 100)), [Ok(()), Ok(()), Err(micros(50))]);
    assert_eq!([(); 2].map(|()| pacer.admit(micros(57), 100)), [Ok(()), Err(micros(100))]);
    let after_a_pause = [(); 3].map(|()| pacer.admit(micros(9000), 100));
    assert_eq!(after_a_pause, [Ok(()), Ok(()), Err(micros(50))]);
}

#[test]
fn one_of_two_overlapping_masks_of_a_level_wins() {
    let headers = Headers::parse(&udp(V4, &[]));
    let rules =
        [(1, PortMatch::any().src(1234)), (2, PortMatch::any().dst(5678))].map(|(qpn, ports)| {
            Rule::new(&FlowRule::new(1).matching(Match::Udp(ports)), Qpn(qpn), None).unwrap()
        });
    let takers = |steering: &Steering| -> Vec<Qpn> {
        let mut qps = Vec::new();
        steering.for_each_hit(&headers, |entry| qps.extend(entry.qps.iter()));
        qps
    };
    for (place, winner, loser) in [(0, 1, 0), (1, 0, 1)] {
        let mut steering = Steering::default();
        for rule in &rules {
            steering.insert(rule, |places| Some(place % places)).unwrap();
        }
        assert_eq!(takers(&steering), [rules[winner].qpn]);
        steering.remove(&rules[winner]);
        assert_eq!(takers(&steering), [rules[loser].qpn]);
        steering.remove(&rules[loser]);
        assert!(steering.is_empty());
    }
}
