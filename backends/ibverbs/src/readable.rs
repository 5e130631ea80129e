//! Which scatter/gather entries the CPU may take for pointers.
//!
//! On a raw packet QP, mlx5 may copy a frame's first 18 bytes into the request, and mlx4 reads the
//! first 6. Both follow the entry's address during the post, and neither looks at its key.

use std::collections::HashMap;
use std::ops::Range;

use verbsim_api::{Lkey, Sge};

/// The most bytes of a frame that a provider reads.
const HEADER: u32 = 18;

/// The regions that are pinned host memory, and that requests name by its real address.
#[derive(Default)]
pub struct Readable(HashMap<Lkey, Range<u64>>);

impl Readable {
    pub fn add(&mut self, lkey: Lkey, addresses: Range<u64>) {
        self.0.insert(lkey, addresses);
    }

    pub fn remove(&mut self, lkey: Lkey) {
        self.0.remove(&lkey);
    }

    pub fn holds_header_of(&self, frame: &[Sge]) -> bool {
        let mut left = HEADER;
        frame.iter().all(|sge| {
            let len = sge.len.min(left);
            left -= len;
            len == 0
                || self.0.get(&sge.lkey).is_some_and(|region| {
                    region.contains(&sge.addr) && region.end - sge.addr >= len.into()
                })
        })
    }
}
