//! The ports' counters. Each place in the fabric has its own share, so that no two processes write
//! one cache line, and it outlasts them: the next to take the place counts on.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use verbsim_sim::remote::{Counter, Counts};

use super::{Arena, GRANULE, MAX_MEMBERS, Window, bell};

const MOST_DEVICES: usize = 32;
const SHARE_LEN: usize = (MOST_DEVICES * size_of::<Counts>()).next_power_of_two();
const START: usize = bell::LEN;
pub(super) const LEN: usize = MAX_MEMBERS as usize * SHARE_LEN;

/// A port's counters, by [`Counter`].
pub(crate) type Totals = [u64; Counter::COUNT];

/// One member's.
pub(crate) struct Share {
    window: Window,
    offset: usize,
}

impl Share {
    /// A member's place is the number of its bell.
    pub fn map(arena: &Arena, place: u16) -> io::Result<Self> {
        let at = START + usize::from(place % MAX_MEMBERS) * SHARE_LEN;
        let offset = at % GRANULE;
        Ok(Self { window: arena.map((at - offset) as u64, GRANULE)?, offset })
    }

    pub fn of_device(&self, device: usize) -> Option<&Counts> {
        (device < MOST_DEVICES)
            .then(|| self.window.counters(self.offset + device * size_of::<Counts>()))
    }
}

/// Adds up the shares of the first `places`. Reading the others would only fill their pages.
pub(crate) fn totals(arena: &Arena, places: usize, devices: usize) -> io::Result<Vec<Totals>> {
    let window = arena.map(START as u64, LEN)?;
    let mut totals = vec![Totals::default(); devices];
    for place in 0..places.min(MAX_MEMBERS.into()) {
        for (device, totals) in totals.iter_mut().enumerate().take(MOST_DEVICES) {
            let share: &Counts = window.counters(place * SHARE_LEN + device * size_of::<Counts>());
            for (total, count) in totals.iter_mut().zip(share) {
                *total = total.wrapping_add(count.load(Relaxed));
            }
        }
    }
    Ok(totals)
}
