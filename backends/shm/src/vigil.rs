//! Staying awake for a message that is likely to come.
//!
//! That saves a wake-up if the sender has a core of its own. If the waiting thread is in the way of
//! the sender, or of a program that must answer first, nothing comes. So each vigil in vain makes the
//! next ones rarer.

use std::time::{Duration, Instant};

/// A few times what a sleep and a wake-up cost.
const LENGTH: Duration = Duration::from_micros(20);
const MOST_SKIPPED: u32 = 1023;

#[derive(Default)]
pub(crate) struct Vigil {
    /// How many chances to pass up after the next vigil in vain, and before the next vigil.
    penalty: u32,
    to_skip: u32,
}

impl Vigil {
    /// Whether to take this chance to keep one.
    pub fn is_due(&mut self) -> bool {
        let to_skip = self.to_skip.checked_sub(1);
        self.to_skip = to_skip.unwrap_or(0);
        to_skip.is_none()
    }

    /// Waits a little for `has_come`, and says whether it has.
    pub fn keep(&mut self, mut has_come: impl FnMut() -> bool) -> bool {
        // That says nothing about what a wait would bring.
        if has_come() {
            return true;
        }
        let began = Instant::now();
        while began.elapsed() < LENGTH {
            if has_come() {
                self.penalty /= 2;
                return true;
            }
            std::hint::spin_loop();
        }
        self.to_skip = self.penalty;
        self.penalty = MOST_SKIPPED.min(4 * self.penalty + 3);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chances_passed_up(vigil: &mut Vigil) -> usize {
        (0..).take_while(|_| !vigil.is_due()).count()
    }

    #[test]
    fn vigils_in_vain_get_rare_and_never_cease() {
        let mut vigil = Vigil::default();
        let gaps = [(); 8].map(|()| {
            assert!(!vigil.keep(|| false));
            chances_passed_up(&mut vigil)
        });
        assert_eq!(gaps, [0, 3, 15, 63, 255, 1023, 1023, 1023]);
        assert!(vigil.keep(|| true));
        assert_eq!(chances_passed_up(&mut vigil), 0);
    }
}
