//! Memory on the device.

use verbsim_api::{DmHandle, Result};

use super::Span;
use crate::model::cause::Refusal;
use crate::model::{ContextId, Io, Nic, check_range, check_unused};

/// Allocations take whole blocks.
const BLOCK: u64 = 64;
const MAX_LOG_ALIGN: u32 = 12;
/// What a fresh allocation holds. A device does not clear it.
const UNDEFINED: u8 = 0xa5;

pub(crate) struct DeviceMemory {
    pub context: ContextId,
    pub(super) regions: usize,
    span: Span,
    /// Reached only through `span`, like any other registered memory. Aligned for atomics.
    _words: Vec<u64>,
}

impl DeviceMemory {
    pub(super) fn part(&self, offset: u64, len: usize) -> Option<Span> {
        let offset = usize::try_from(offset).ok()?;
        (offset.checked_add(len)? <= self.span.len).then(|| self.span.part(offset, len))
    }

    fn footprint(&self) -> u64 {
        (self.span.len as u64).next_multiple_of(BLOCK)
    }
}

impl Nic {
    pub fn alloc_dm(&mut self, context: ContextId, len: usize, log_align: u32) -> Result<DmHandle> {
        let (core, asked) = (&mut self.core, len as u64);
        let most = core.profile.limits.max_dm_size;
        if most == 0 {
            return Err(Refusal::Unsupported { what: "device memory" }.into());
        }
        if !(1..=most).contains(&asked) {
            return Err(Refusal::BadRegionLength { len: asked, most }.into());
        }
        check_range("log_align", log_align, 0, MAX_LOG_ALIGN)?;
        let used: u64 = core.device_memory.values().map(DeviceMemory::footprint).sum();
        if used + asked > most {
            return Err(Refusal::DeviceMemoryFull { free: most.saturating_sub(used) }.into());
        }
        core.contexts.get_mut(context)?.objects += 1;
        let mut words = vec![u64::from_ne_bytes([UNDEFINED; 8]); len.div_ceil(8)];
        let span = Span::pinned(words.as_mut_ptr().expose_provenance(), len);
        Ok(core.device_memory.insert(DeviceMemory { context, regions: 0, span, _words: words }))
    }

    pub fn free_dm(&mut self, dm: DmHandle) -> Result<()> {
        check_unused("device memory", self.core.device_memory.get(dm)?.regions, "MRs")?;
        let context = self.core.device_memory.remove(dm)?.context;
        self.core.contexts[context].objects -= 1;
        Ok(())
    }

    /// The CPU reaches device memory in whole 32-bit words.
    fn words(&self, dm: DmHandle, offset: u64, len: usize) -> Result<Span> {
        let memory = self.core.device_memory.get(dm)?;
        let span = memory.part(offset, len);
        let span = span.ok_or(Refusal::PastDeviceMemory { offset, len, size: memory.span.len })?;
        match offset.is_multiple_of(4) && len.is_multiple_of(4) {
            true => Ok(span),
            false => Err(Refusal::UnalignedCopy { offset, len }.into()),
        }
    }

    pub fn read_dm(&self, io: &mut Io, dm: DmHandle, offset: u64, into: &mut [u8]) -> Result<()> {
        Ok(io.memory.read(self.words(dm, offset, into.len())?, into).map_err(Refusal::from)?)
    }

    pub fn write_dm(&self, io: &mut Io, dm: DmHandle, offset: u64, from: &[u8]) -> Result<()> {
        Ok(io.memory.write(from, self.words(dm, offset, from.len())?).map_err(Refusal::from)?)
    }
}
