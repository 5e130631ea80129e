//! The header fields that go into a hash QP's hash.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use etherparse::IpNumber;
use verbsim_api::{HashFields as F, HashFunctions, Rss};

use super::cause::Refusal;
use super::headers::Headers;
use super::toeplitz::{KEY_LEN, MOST_WORDS, Toeplitz};

const IPV4: F = F::SRC_IPV4.union(F::DST_IPV4);
const IPV6: F = F::SRC_IPV6.union(F::DST_IPV6);
const TCP: F = F::SRC_PORT_TCP.union(F::DST_PORT_TCP);
const UDP: F = F::SRC_PORT_UDP.union(F::DST_PORT_UDP);

/// The tables of the keys that a device's hash QPs have. Most programs give all of them one key.
#[derive(Default)]
pub(super) struct HashKeys(BTreeMap<[u8; KEY_LEN], Weak<Toeplitz>>);

impl HashKeys {
    fn tables_of(&mut self, key: &[u8; KEY_LEN]) -> Arc<Toeplitz> {
        self.0.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tables = Arc::new(Toeplitz::new(key));
            self.0.retain(|_, tables| tables.strong_count() > 0);
            self.0.insert(*key, Arc::downgrade(&tables));
            tables
        })
    }
}

#[derive(Clone)]
pub(super) struct Hasher {
    fields: F,
    toeplitz: Arc<Toeplitz>,
}

impl Hasher {
    /// Checks the settings of a hash QP whose table has `entries`.
    pub fn new(
        rss: &Rss,
        entries: usize,
        offered: F,
        keys: &mut HashKeys,
    ) -> Result<Self, Refusal> {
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
        Ok(Self { fields, toeplitz: keys.tables_of(key) })
    }

    /// Hashes the chosen fields that the frame has. With none, that gives 0.
    #[inline]
    pub fn hash(&self, headers: &Headers) -> u32 {
        let stack = if self.fields.contains(F::INNER) { &headers.inner } else { &headers.outer };
        let Some(ip) = &stack.ip else { return 0 };
        let (mut input, mut len) = ([[0; 4]; MOST_WORDS], 0);
        let has = |field: F| self.fields.contains(field);
        let mut feed = |words: &[[u8; 4]]| {
            input[len..len + words.len()].copy_from_slice(words);
            len += words.len();
        };
        let mut feed_address = |address, v4: F, v6: F| match address {
            IpAddr::V4(address) if has(v4) => feed(&[address.octets()]),
            IpAddr::V6(address) if has(v6) => feed(address.octets().as_chunks().0),
            _ => {}
        };
        feed_address(ip.src, F::SRC_IPV4, F::SRC_IPV6);
        feed_address(ip.dst, F::DST_IPV4, F::DST_IPV6);
        if let Some(ports) = stack.ports {
            let (src, dst) = match ip.protocol {
                IpNumber::TCP => (F::SRC_PORT_TCP, F::DST_PORT_TCP),
                _ => (F::SRC_PORT_UDP, F::DST_PORT_UDP),
            };
            let dst = if has(dst) { u32::from(ports.dst) } else { 0 };
            let word = if has(src) { u32::from(ports.src) << 16 | dst } else { dst << 16 };
            feed(&[word.to_be_bytes()]);
        }
        self.toeplitz.hash(&input[..len])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, Stream};

    fn bit_by_bit(key: &[u8], input: &[u8]) -> u32 {
        let bit = |bytes: &[u8], at: usize| u32::from(bytes[at / 8] >> (7 - at % 8) & 1);
        let window = |from: usize| (from..from + 32).fold(0, |word, at| word << 1 | bit(key, at));
        (0..8 * input.len()).fold(0, |hash, at| hash ^ (bit(input, at) * window(at)))
    }

    #[test]
    fn the_tables_give_what_the_definition_does() {
        let mut random = Stream::new(1, Purpose::Scheduler);
        for _ in 0..8 {
            let [key, input] = [(); 2].map(|()| [(); KEY_LEN].map(|()| random.below(256) as u8));
            let toeplitz = Toeplitz::new(&key);
            for input in (0..=MOST_WORDS).map(|words| &input.as_chunks().0[..words]) {
                assert_eq!(toeplitz.hash(input), bit_by_bit(&key, input.as_flattened()));
            }
        }
    }

    #[test]
    fn a_keys_tables_are_shared_while_it_is_in_use() {
        let mut keys = HashKeys::default();
        let [first, again, other] = [1, 1, 2].map(|byte| keys.tables_of(&[byte; KEY_LEN]));
        assert!(Arc::ptr_eq(&first, &again) && !Arc::ptr_eq(&first, &other));
        drop((first, again));
        keys.tables_of(&[3; KEY_LEN]);
        assert!(keys.0.keys().map(|key| key[0]).eq([2, 3]));
    }
}
