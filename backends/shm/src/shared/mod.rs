//! The memory that a fabric's processes share: one sparse file with no name.
//!
//! It starts with a bell and counters for each member, and goes on with rings. It holds no lock, so a
//! process may die at any moment, and nothing that is read from it is trusted.
#![allow(unsafe_code)]

mod beacon;
mod bell;
mod ring;
mod tally;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use verbsim_sim::remote::Span;

use crate::process::Descriptor;
pub(crate) use beacon::{Beacon, BeaconView};
pub(crate) use bell::{Bell, Bells, MAX_MEMBERS};
pub(crate) use ring::{Consumer, Producer};
pub(crate) use tally::{MOST_DEVICES, Share, Tally, Totals};

/// A multiple of every page size.
const GRANULE: usize = 64 << 10;

/// Where a ring lies in the file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct RingPlace(u64);

pub(crate) struct Arena(Descriptor);

impl Arena {
    /// Unlike a file in `/dev/shm`, it counts against no quota and cannot be left behind.
    pub fn create() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = rustix::fs::memfd_create("verbsim", flags)?;
        rustix::fs::ftruncate(&file, (bell::LEN + tally::LEN) as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self(file.into()))
    }

    /// Makes room for a ring.
    pub fn add_ring(&mut self) -> io::Result<RingPlace> {
        let end = rustix::fs::fstat(&self.0)?.st_size as u64;
        rustix::fs::ftruncate(&self.0, end + ring::LEN as u64)?;
        Ok(RingPlace(end))
    }

    /// Gives a ring's pages back to the system. The place is then as new.
    pub fn free_ring(&self, RingPlace(offset): RingPlace) -> io::Result<()> {
        self.free(offset, ring::LEN)
    }

    fn free(&self, offset: u64, len: usize) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(&self.0, flags, offset, len as u64)?)
    }

    fn map(&self, offset: u64, len: usize) -> io::Result<Window> {
        // The file cannot shrink, so what lies inside it now never raises SIGBUS.
        let size = rustix::fs::fstat(&self.0)?.st_size as u64;
        if offset.saturating_add(len as u64) > size || !offset.is_multiple_of(GRANULE as u64) {
            return Err(io::Error::other("the fabric's memory has no such part"));
        }
        let mapping =
            MmapOptions::new().offset(offset).len(len).map_raw(self.0.as_fd().as_raw_fd())?;
        mapping.advise(Advice::DontFork)?;
        Ok(Window(mapping))
    }
}

impl From<Descriptor> for Arena {
    fn from(file: Descriptor) -> Self {
        Self(file)
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A part of the file. Others write it at any time, so what is read from it is an atomic or a copy.
struct Window(MmapRaw);

impl Window {
    fn at<T>(&self, offset: usize, len: usize) -> *mut T {
        assert!(offset + len <= self.0.len() && offset.is_multiple_of(align_of::<T>()));
        self.0.as_mut_ptr().wrapping_add(offset).cast()
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: it is aligned, and mapped as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.at(offset, size_of::<u32>())) }
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as above.
        unsafe { AtomicU64::from_ptr(self.at(offset, size_of::<u64>())) }
    }

    fn counters<const N: usize>(&self, offset: usize) -> &[AtomicU64; N] {
        // SAFETY: as above.
        unsafe { &*self.at(offset, size_of::<[AtomicU64; N]>()) }
    }

    fn write(&self, offset: usize, from: &[u8]) {
        let to = self.at::<u8>(offset, from.len());
        // SAFETY: the range is mapped, and no reference points into a ring's data.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
    }

    /// For bytes that only this process has a reason to touch just now, and that it only writes.
    fn lend(&mut self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: the range is mapped, and no other reference of this process points into it.
        unsafe { std::slice::from_raw_parts_mut(self.at(offset, len), len) }
    }

    #[inline]
    fn prefetch(&self, offset: usize) {
        let _line = self.at::<i8>(offset, 1);
        // SAFETY: it is only a hint, and every such CPU has the instruction.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line);
        }
    }

    fn span(&self, offset: usize, len: usize) -> Span {
        Span::pinned(self.at::<u8>(offset, len).expose_provenance(), len)
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        let from = self.at::<u8>(offset, into.len());
        // SAFETY: as above. Whatever the bytes are, they are checked only after this copy.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
    }
}
