//! The Toeplitz hash. The benchmarks compile this file too, so it uses nothing else of the crate.

pub const KEY_LEN: usize = 40;
/// Each bit of input takes the 32 bits of the key that start at its place.
pub const LONGEST_INPUT: usize = KEY_LEN - 4;

/// The hash is linear, so it is the XOR of one table entry for each byte of input.
pub struct Toeplitz {
    rows: Box<[[u32; 256]]>,
}

impl Toeplitz {
    pub fn new(key: &[u8; KEY_LEN]) -> Self {
        Self { rows: key.array_windows().map(row).collect() }
    }

    #[inline]
    pub fn hash(&self, input: &[u8]) -> u32 {
        input.iter().zip(&self.rows).fold(0, |hash, (&byte, row)| hash ^ row[usize::from(byte)])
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
