//! Host memory, when the host is this process.
#![allow(unsafe_code)]

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use crate::model::{HostMemory, Unmapped};

/// The model passes only ranges of regions that are registered at this moment, and writes only
/// where the region's rights allow. `Verbs::reg_mr` makes its caller keep those valid and free of
/// references. Copies in and out take the fabric's lock, which is held here, so none races.
pub(super) struct ProcessMemory;

impl HostMemory for ProcessMemory {
    fn read(&mut self, from: usize, into: &mut [u8]) -> Result<(), Unmapped> {
        // SAFETY: `from` is registered memory, as above; `into` is a reference, so it is not.
        unsafe {
            with_exposed_provenance::<u8>(from)
                .copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        };
        Ok(())
    }

    fn write(&mut self, from: &[u8], to: usize) -> Result<(), Unmapped> {
        // SAFETY: `to` is writable registered memory, as above; `from` is a reference, so it is not.
        unsafe {
            with_exposed_provenance_mut::<u8>(to)
                .copy_from_nonoverlapping(from.as_ptr(), from.len())
        };
        Ok(())
    }

    fn copy(&mut self, from: usize, to: usize, len: usize) -> Result<(), Unmapped> {
        // SAFETY: both are registered memory, as above, and `copy_from` allows them to overlap.
        unsafe {
            with_exposed_provenance_mut::<u8>(to).copy_from(with_exposed_provenance(from), len)
        };
        Ok(())
    }
}
