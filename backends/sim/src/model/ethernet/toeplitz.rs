//! The Toeplitz hash. The benchmarks compile this file too, so it uses nothing else of the crate.

pub const KEY_LEN: usize = 40;
/// Each bit of input takes the 32 bits of the key that start at its place.
pub const MOST_WORDS: usize = KEY_LEN / 4 - 1;

/// The hash is linear, so it is the XOR of one table entry for each byte of input.
pub struct Toeplitz {
    /// For each word of input, a row for each of its bytes. They take 36 KiB.
    rows: Box<[[[u32; 256]; 4]]>,
}

impl Toeplitz {
    pub fn new(key: &[u8; KEY_LEN]) -> Self {
        let rows_from = |key: &[u8]| std::array::from_fn(|byte| row(&key[byte..byte + 5]));
        Self { rows: key.windows(8).step_by(4).map(rows_from).collect() }
    }

    /// Zeros add nothing, so an input can be padded with them to whole words.
    #[inline]
    pub fn hash(&self, input: &[[u8; 4]]) -> u32 {
        input.iter().zip(&self.rows).fold(0, |hash, (&word, rows)| {
            let word = u32::from_le_bytes(word);
            let entry = |byte: usize| rows[byte][usize::from((word >> (8 * byte)) as u8)];
            hash ^ entry(0) ^ entry(1) ^ entry(2) ^ entry(3)
        })
    }
}

/// What each value of an input byte adds, given the five bytes of the key that start at its place.
fn row(key: &[u8]) -> [u32; 256] {
    let window = key.iter().fold(0, |window, &byte| window << 8 | u64::from(byte));
    let mut row = [0; 256];
    for byte in 1..row.len() {
        let lowest_bit = byte.trailing_zeros();
        row[byte] = row[byte & (byte - 1)] ^ (window >> (lowest_bit + 1)) as u32;
    }
    row
}
