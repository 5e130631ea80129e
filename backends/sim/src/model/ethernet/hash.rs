//! The Toeplitz hash, and the header fields that go into it.

use std::net::IpAddr;

use etherparse::IpNumber;
use verbsim_api::{HashFields as F, HashFunctions, Rss};

use super::cause::Refusal;
use super::headers::Headers;

const KEY_LEN: usize = 40;

const IPV4: F = F::SRC_IPV4.union(F::DST_IPV4);
const IPV6: F = F::SRC_IPV6.union(F::DST_IPV6);
const TCP: F = F::SRC_PORT_TCP.union(F::DST_PORT_TCP);
const UDP: F = F::SRC_PORT_UDP.union(F::DST_PORT_UDP);

/// The hash is linear, so it is the XOR of one table entry for each byte of input.
pub(super) struct Hasher {
    fields: F,
    rows: Box<[[u32; 256]]>,
}

impl Hasher {
    /// Checks the settings of a hash QP whose table has `entries`.
    pub fn new(rss: &Rss, entries: usize, offered: F) -> Result<Self, Refusal> {
        let (fields, len) = (rss.fields, rss.key.len());
        if rss.function != HashFunctions::TOEPLITZ {
            return Err(Refusal::NotToeplitz);
        }
        let key = rss.key.as_array::<KEY_LEN>().ok_or(Refusal::KeyLength { len })?;
        let kinds = |kinds: &[F]| kinds.iter().filter(|&&kind| fields.intersects(kind)).count();
        if kinds(&[IPV4, IPV6]) > 1 || kinds(&[TCP, UDP, F::IPSEC_SPI]) > 1 {
            return Err(Refusal::MixedHashFields { fields });
        }
        if fields.is_empty() && entries > 1 {
            return Err(Refusal::NoHashFields { entries });
        }
        if !offered.contains(fields) {
            return Err(Refusal::UnsupportedHashFields { fields: fields - offered });
        }
        let bytes = |kind: F, each: usize| each * (fields & kind).iter().count();
        let longest_input = bytes(IPV4, 4) + bytes(IPV6, 16) + bytes(TCP | UDP, 2);
        let rows = key.array_windows().take(longest_input).map(row).collect();
        Ok(Self { fields, rows })
    }

    /// Hashes the chosen fields that the frame has. With none, that gives 0.
    pub fn hash(&self, headers: &Headers) -> u32 {
        let stack = if self.fields.contains(F::INNER) { &headers.inner } else { &headers.outer };
        let Some(ip) = &stack.ip else { return 0 };
        let (mut hash, mut rows) = (0, self.rows.iter());
        let mut feed = |field: F, bytes: &[u8]| {
            if self.fields.contains(field) {
                for (&byte, row) in bytes.iter().zip(&mut rows) {
                    hash ^= row[usize::from(byte)];
                }
            }
        };
        for (address, v4, v6) in
            [(ip.src, F::SRC_IPV4, F::SRC_IPV6), (ip.dst, F::DST_IPV4, F::DST_IPV6)]
        {
            match address {
                IpAddr::V4(address) => feed(v4, &address.octets()),
                IpAddr::V6(address) => feed(v6, &address.octets()),
            }
        }
        if let Some(ports) = stack.ports {
            let (src, dst) = match ip.protocol {
                IpNumber::TCP => (F::SRC_PORT_TCP, F::DST_PORT_TCP),
                _ => (F::SRC_PORT_UDP, F::DST_PORT_UDP),
            };
            feed(src, &ports.src.to_be_bytes());
            feed(dst, &ports.dst.to_be_bytes());
        }
        hash
    }
}

/// What each value of an input byte adds, given the 40 key bits that start at its place.
fn row(&[a, b, c, d, e]: &[u8; 5]) -> [u32; 256] {
    let window = u64::from_be_bytes([0, 0, 0, a, b, c, d, e]);
    let mut row = [0; 256];
    for byte in 1..row.len() {
        let lowest_bit = byte.trailing_zeros();
        row[byte] = row[byte & (byte - 1)] ^ (window >> (lowest_bit + 1)) as u32;
    }
    row
}
