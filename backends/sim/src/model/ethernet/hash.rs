//! The header fields that go into a hash QP's hash.

use std::net::IpAddr;

use etherparse::IpNumber;
use verbsim_api::{HashFields as F, HashFunctions, Rss};

use super::cause::Refusal;
use super::headers::Headers;
use super::toeplitz::{KEY_LEN, LONGEST_INPUT, Toeplitz};

const IPV4: F = F::SRC_IPV4.union(F::DST_IPV4);
const IPV6: F = F::SRC_IPV6.union(F::DST_IPV6);
const TCP: F = F::SRC_PORT_TCP.union(F::DST_PORT_TCP);
const UDP: F = F::SRC_PORT_UDP.union(F::DST_PORT_UDP);

pub(super) struct Hasher {
    fields: F,
    toeplitz: Toeplitz,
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
        Ok(Self { fields, toeplitz: Toeplitz::new(key) })
    }

    /// Hashes the chosen fields that the frame has. With none, that gives 0.
    pub fn hash(&self, headers: &Headers) -> u32 {
        let stack = if self.fields.contains(F::INNER) { &headers.inner } else { &headers.outer };
        let Some(ip) = &stack.ip else { return 0 };
        let (mut input, mut len) = ([0; LONGEST_INPUT], 0);
        let mut feed = |field: F, bytes: &[u8]| {
            if self.fields.contains(field) {
                input[len..len + bytes.len()].copy_from_slice(bytes);
                len += bytes.len();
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
        self.toeplitz.hash(&input[..len])
    }
}
