//! Copies by the CPU, which cost no system call.
//!
//! The hooks keep a pin's pages mapped, but miss a raw system call or a truncated file. So such a
//! copy runs only while [`net`] is ready to turn its fault into a short count.

mod net;
mod routines;

use super::kernel::Direction;
pub(super) use net::{around_change, is_open_to_faults, note_new_mask, permit};

/// The stores of a string instruction may land in any order, so each gets only this many bytes.
const STEP: usize = 1024;
/// Below this, starting a string instruction costs more than it saves.
const SHORT: usize = 128;
const LINE: usize = 64;
const WORD: usize = 8;

/// Proof that a fault in a copy would be caught. It holds until the registry's lock is released.
#[derive(Clone, Copy)]
pub(super) struct Direct(());

impl Direct {
    /// # Safety
    ///
    /// The caller must hold the registry's lock, on a thread that [`is_open_to_faults`].
    #[inline]
    pub unsafe fn get() -> Option<Self> {
        net::raise().then_some(Self(()))
    }

    /// Copies in ascending order, and counts the bytes that have arrived before the first fault.
    /// It never cuts one of the program's aligned words.
    ///
    /// # Safety
    ///
    /// What is mapped of the ranges must be the caller's to read and to write. They must not overlap.
    #[inline]
    pub unsafe fn copy(self, from: usize, to: usize, len: usize, direction: Direction) -> usize {
        let program = if direction == Direction::ToProgram { to } else { from };
        let mut done = 0;
        if len >= SHORT {
            // The last two words go one by one, after all else.
            let body = len - WORD - program.wrapping_add(len) % WORD;
            while done < body {
                let step = match direction {
                    Direction::ToProgram => (STEP - (to + done) % LINE).min(body - done),
                    Direction::FromProgram => body,
                };
                // SAFETY: the caller's promise, and a fault is caught.
                let left = unsafe { routines::string(to + done, from + done, 0, step) };
                done += step - left;
                if left > 0 {
                    return done;
                }
            }
        }
        // SAFETY: as above.
        len - unsafe { routines::words(to + done, from + done, program + done, len - done) }
    }
}
