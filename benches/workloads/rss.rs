//! The Toeplitz hash as it is defined.

/// The key of Microsoft's RSS verification suite.
pub const KEY: [u8; 40] = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\
    \xd0\xca\x2b\xcb\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";

/// For each bit of `input` that is set, adds the 32 bits of `key` that start at its place.
pub fn bit_by_bit(key: &[u8; 40], input: &[u8]) -> u32 {
    let [a, b, c, d, rest @ ..] = key;
    let (mut hash, mut window) = (0, u32::from_be_bytes([*a, *b, *c, *d]));
    for (byte, next) in input.iter().zip(rest) {
        for bit in (0..8).rev() {
            if byte >> bit & 1 == 1 {
                hash ^= window;
            }
            window = window << 1 | u32::from(next >> bit & 1);
        }
    }
    hash
}
