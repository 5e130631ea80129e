//! Copies between spans: where their pages are, in what order they land, and what a fault means.

use verbsim_sim::remote::{Span, Unmapped, pair_up};

use super::direct::Direct;
use super::kernel::{self, Direction, Extent, Kernel};
use super::pins::Pins;

/// The most extents in one system call.
const BATCH: usize = 128;
/// The smallest page. A copy that faults goes on in such steps.
const STEP: usize = 4096;
const WORD: usize = 8;

/// What it means when memory cannot be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// The request fails.
    Unpinned,
    /// The same, but it is the library's own, and so is not expected to fail.
    Own,
    /// The pages went unseen. A device would still have them, so they act as [`Reach::Nothing`].
    Pinned,
    /// The program has protected the pages, which a device would not notice.
    Protected,
    /// There is no memory: it reads as zeros, and swallows writes.
    Nothing,
}

impl Reach {
    /// Whether only a call that no hook saw can make a copy fault.
    fn is_there(self) -> bool {
        matches!(self, Self::Own | Self::Pinned)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub address: usize,
    pub reach: Reach,
}

/// Gathers copies into batches, and runs each with one system call.
pub(super) struct Copier {
    pub kernel: Kernel,
    from: [Extent; BATCH],
    to: [Extent; BATCH],
    reaches: [(Reach, Reach); BATCH],
    queued: usize,
    bounce: [u8; STEP],
}

impl Copier {
    pub fn new(kernel: Kernel) -> Self {
        let (extents, reaches) = ([Extent::default(); _], [(Reach::Nothing, Reach::Nothing); _]);
        Self { kernel, from: extents, to: extents, reaches, queued: 0, bounce: [0; _] }
    }

    /// With `direct`, the kernel copies only where a fault is to be expected, or has happened.
    ///
    /// # Safety
    ///
    /// What is mapped of the spans must be the caller's to read and to write. No source may overlap
    /// a target.
    #[inline]
    pub unsafe fn transfer(
        &mut self,
        pins: &mut Pins,
        (from, to): (&[Span], &[Span]),
        direction: Direction,
        direct: Option<Direct>,
    ) -> Result<(), Unmapped> {
        if let (&[from], &[to], Some(cpu)) = (from, to, direct) {
            let ((source, readable), (target, writable)) =
                (pins.locate(from, false), pins.locate(to, true));
            let is_one_run = readable >= to.len && writable == to.len;
            if is_one_run && source.reach.is_there() && target.reach.is_there() {
                // SAFETY: the caller's promise, which holds wherever a pin's pages have gone.
                let done = unsafe { cpu.copy(source.address, target.address, to.len, direction) };
                if done == to.len {
                    return Ok(());
                }
                let (mut from, mut to) = (from, to);
                from.split_off_front(done);
                to.split_off_front(done);
                // SAFETY: the caller's promise.
                return unsafe { self.transfer_in_parts(pins, (&[from], &[to]), direction, None) };
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.transfer_in_parts(pins, (from, to), direction, direct) }
    }

    #[inline(never)]
    unsafe fn transfer_in_parts(
        &mut self,
        pins: &mut Pins,
        (from, to): (&[Span], &[Span]),
        direction: Direction,
        mut direct: Option<Direct>,
    ) -> Result<(), Unmapped> {
        let mut left: usize = to.iter().map(|span| span.len).sum();
        let tails = to.last().filter(|_| direction == Direction::ToProgram).map_or([0; 2], tails);
        let queued = pair_up(from, to, |mut from, mut to| {
            while to.len > 0 {
                let (source, readable) = pins.locate(from, false);
                let (target, writable) = pins.locate(to, true);
                let mut len = readable.min(writable);
                let are_there = source.reach.is_there() && target.reach.is_there();
                if let Some(cpu) = direct.filter(|_| are_there && self.queued == 0) {
                    // SAFETY: the caller's promise, which holds wherever a pin's pages have gone.
                    let copied =
                        unsafe { cpu.copy(source.address, target.address, len, direction) };
                    direct = direct.filter(|_| copied == len);
                    len = copied;
                } else {
                    len = len.min(left - tails.into_iter().find(|&tail| tail < left).unwrap_or(0));
                    // SAFETY: as above.
                    unsafe { self.push(source, target, len, direction) }?;
                }
                from.split_off_front(len);
                to.split_off_front(len);
                left -= len;
            }
            Ok(())
        });
        if self.queued == 0 {
            return queued;
        }
        // SAFETY: as above.
        unsafe { self.flush(direction) }.and(queued)
    }

    /// Copies between pinned pages.
    ///
    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    pub unsafe fn copy(&mut self, from: Place, to: Place, len: usize) {
        let direction = Direction::ToProgram;
        // SAFETY: the caller's promise.
        _ = unsafe { self.push(from, to, len, direction).and_then(|()| self.flush(direction)) };
    }

    unsafe fn push(
        &mut self,
        from: Place,
        to: Place,
        len: usize,
        direction: Direction,
    ) -> Result<(), Unmapped> {
        if to.reach == Reach::Nothing {
            return Ok(());
        }
        self.from[self.queued] = Extent { start: from.address, len };
        self.to[self.queued] = Extent { start: to.address, len };
        self.reaches[self.queued] = (from.reach, to.reach);
        self.queued += 1;
        // SAFETY: the caller's promise.
        if self.queued == BATCH { unsafe { self.flush(direction) } } else { Ok(()) }
    }

    unsafe fn flush(&mut self, direction: Direction) -> Result<(), Unmapped> {
        let (mut next, end) = (0, std::mem::take(&mut self.queued));
        while next < end {
            let has_source = |reaches: &&(Reach, Reach)| reaches.0 != Reach::Nothing;
            let run = next..next + self.reaches[next..end].iter().take_while(has_source).count();
            // SAFETY: the promise made for each extent that was pushed.
            unsafe {
                if !run.is_empty() {
                    let (from, to) = (&self.from[run.clone()], &self.to[run.clone()]);
                    let copied = self.kernel.copy(from, to, direction);
                    next = self.advance(next, copied);
                }
                if next < end {
                    let copied = self.copy_step(next)?;
                    next = self.advance(next, copied);
                }
            }
        }
        Ok(())
    }

    /// Takes `len` bytes off the extents from `next` on, and finds the first that has any left.
    fn advance(&mut self, mut next: usize, mut len: usize) -> usize {
        while len > 0 {
            let taken = len.min(self.to[next].len);
            for extent in [&mut self.from[next], &mut self.to[next]] {
                *extent =
                    Extent { start: extent.start.wrapping_add(taken), len: extent.len - taken };
            }
            len -= taken;
            next += usize::from(self.to[next].len == 0);
        }
        next
    }

    /// Copies as much of an extent as lies in one page on each side. It takes two moves, to learn
    /// which side faults.
    unsafe fn copy_step(&mut self, index: usize) -> Result<usize, Unmapped> {
        let (from, to, (source, target)) = (self.from[index], self.to[index], self.reaches[index]);
        let len = to.len.min(STEP - from.start % STEP).min(STEP - to.start % STEP);
        let bytes = &mut self.bounce[..len];
        let extent = |start| [Extent { start, len }];
        let bounce = |bytes: &mut [u8]| extent(bytes.as_mut_ptr().expose_provenance());
        // SAFETY: the caller's promise, and `bytes` is borrowed.
        unsafe {
            let is_read = source != Reach::Nothing
                && self.kernel.copy(&extent(from.start), &bounce(bytes), Direction::FromProgram)
                    == len
                || source == Reach::Protected && kernel::read_protected(from.start, bytes);
            match (is_read, source) {
                (true, _) => {}
                (false, Reach::Unpinned | Reach::Own) => return Err(Unmapped),
                (false, _) => bytes.fill(0),
            }
            let is_written =
                self.kernel.copy(&bounce(bytes), &extent(to.start), Direction::ToProgram) == len
                    || target == Reach::Protected && kernel::write_protected(bytes, to.start);
            let is_swallowed =
                !matches!(target, Reach::Unpinned | Reach::Own) && self.kernel.obstacle().is_none();
            if is_written || is_swallowed { Ok(len) } else { Err(Unmapped) }
        }
    }
}

/// The lengths of the aligned words that hold a target's last 8 bytes, and its last byte. The
/// stores of one extent may land in any order, so each of these starts a new one.
fn tails(last: &Span) -> [usize; 2] {
    let end = last.start.wrapping_add(last.len);
    [WORD + end % WORD, 1 + end.wrapping_sub(1) % WORD]
}
