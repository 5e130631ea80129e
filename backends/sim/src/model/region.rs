//! Memory regions, and the checks that stand between a key and host memory.

use std::fmt;

use rustc_hash::FxHashMap;
use verbsim_api::{
    Access, Lkey, MrChange, MrHandle, MrInfo, MrInit, PdHandle, RemoteAddr, Result, Rkey, Sge,
};

use super::cause::{Count, Refusal, Why};
use super::memory::{Span, Spans};
use super::{Nic, check_room};
use crate::random::Stream;

const PAGE: u64 = 4096;
/// Chosen iovas come from this range, and never from where the memory really is.
const IOVAS: std::ops::Range<u64> = 0x7000_0000_0000..0x7fff_0000_0000;
/// Bits that a device may ignore if it does not know them.
const OPTIONAL_ACCESS: u32 = 0x3ff << 20;

/// A key, and the side that presents it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Key {
    Local(Lkey),
    Remote(Rkey),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(key) => write!(f, "lkey {key}"),
            Self::Remote(key) => write!(f, "rkey {key}"),
        }
    }
}

#[derive(Clone, Copy)]
struct Region {
    pd: PdHandle,
    access: Access,
    iova: u64,
    memory: Span,
}

pub(super) struct Regions {
    /// A region's lkey, rkey and handle are one number.
    by_key: FxHashMap<u32, Region>,
    next_key: u32,
    next_iova: u64,
}

impl Regions {
    pub fn new(random: &mut Stream) -> Self {
        Self {
            by_key: FxHashMap::default(),
            next_key: 0x1000 + random.below(1 << 24) as u32,
            next_iova: IOVAS.start + random.below(1 << 24) * PAGE,
        }
    }

    /// Keys lie far apart, and a freed one returns only after every other number has had its turn.
    fn fresh_key(&mut self) -> u32 {
        loop {
            self.next_key = self.next_key.wrapping_add(0x10d);
            if self.next_key != 0 && !self.by_key.contains_key(&self.next_key) {
                return self.next_key;
            }
        }
    }

    fn fresh_iova(&mut self, memory: Span) -> u64 {
        let iova = self.next_iova + memory.start as u64 % PAGE;
        let pages = memory.len as u64 / PAGE + 3;
        let next = self.next_iova.saturating_add(pages.saturating_mul(PAGE));
        self.next_iova = if IOVAS.contains(&next) { next } else { IOVAS.start };
        iova
    }

    pub fn remove_where(&mut self, mut doomed: impl FnMut(PdHandle) -> bool) {
        self.by_key.retain(|_, region| !doomed(region.pd));
    }

    fn resolve(
        &self,
        key: Key,
        pd: PdHandle,
        addr: u64,
        len: u32,
        right: Access,
    ) -> Result<Span, Why> {
        let (Key::Local(Lkey(number)) | Key::Remote(Rkey(number))) = key;
        let Some(region) = self.by_key.get(&number) else {
            return Err(Why::UnknownKey { key });
        };
        if region.pd != pd {
            return Err(Why::OtherPd { key });
        }
        if !region.access.contains(right) {
            return Err(Why::NoRight { key, right });
        }
        let Some(offset) = addr.checked_sub(region.iova) else {
            return Err(Why::BeforeRegion {
                key,
                iova: region.iova,
                by: Count(region.iova - addr, "byte"),
            });
        };
        let size = region.memory.len as u64;
        match offset.checked_add(len.into()).map_or(u64::MAX, |end| end.saturating_sub(size)) {
            0 => Ok(Span { start: region.memory.start + offset as usize, len: len as usize }),
            by => Err(Why::PastRegion { key, size, by: Count(by, "byte") }),
        }
    }

    /// The memory that a peer names. No bytes need no key.
    pub fn remote(
        &self,
        pd: PdHandle,
        at: RemoteAddr,
        len: u32,
        right: Access,
    ) -> Result<Spans, Why> {
        if len == 0 {
            return Ok(Spans::new());
        }
        Ok(Spans::from_buf([self.resolve(Key::Remote(at.rkey), pd, at.addr, len, right)?]))
    }

    /// The memory behind `len` bytes of a list, from byte `skip` on. Only those bytes are checked.
    pub fn local(
        &self,
        pd: PdHandle,
        sges: &[Sge],
        (mut skip, mut len): (u32, u32),
        right: Access,
    ) -> Result<Spans, Why> {
        let mut spans = Spans::new();
        for sge in sges {
            let skipped = skip.min(sge.len);
            let taken = len.min(sge.len - skipped);
            if taken > 0 {
                let addr = sge.addr.saturating_add(skipped.into());
                spans.push(self.resolve(Key::Local(sge.lkey), pd, addr, taken, right)?);
            }
            skip -= skipped;
            len -= taken;
        }
        Ok(spans)
    }
}

fn check_access(access: Access) -> Result<()> {
    let bits = access.bits() & !(Access::all().bits() | OPTIONAL_ACCESS);
    let unsupported = access
        & (Access::ZERO_BASED
            | Access::ON_DEMAND
            | Access::FLUSH_GLOBAL
            | Access::FLUSH_PERSISTENT);
    let remote_changes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    if remote_changes && !access.contains(Access::LOCAL_WRITE) {
        Err(Refusal::NeedsLocalWrite.into())
    } else if bits != 0 {
        Err(Refusal::UnknownAccess { bits }.into())
    } else if !unsupported.is_empty() {
        Err(Refusal::UnsupportedAccess { access: unsupported }.into())
    } else {
        Ok(())
    }
}

fn info(key: u32, region: &Region) -> MrInfo {
    MrInfo::new(MrHandle(key.into()), Lkey(key), Rkey(key), region.iova)
}

impl Nic {
    fn check_memory(&self, start: *mut u8, len: usize) -> Result<Span> {
        let most = self.core.profile.limits.max_mr_size;
        if !(1..=most).contains(&(len as u64)) {
            return Err(Refusal::BadRegionLength { len: len as u64, most }.into());
        }
        if start.is_null() {
            return Err(Refusal::NullRegion.into());
        }
        let start = start.expose_provenance();
        start.checked_add(len).ok_or(Refusal::RegionWraps)?;
        Ok(Span { start, len })
    }

    fn region(&self, mr: MrHandle) -> Result<(u32, Region)> {
        let key = u32::try_from(mr.0).ok();
        let found = key.and_then(|key| Some((key, *self.core.regions.by_key.get(&key)?)));
        Ok(found.ok_or(Refusal::NoSuchObject { what: "MR" })?)
    }

    pub fn reg_mr(&mut self, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        check_access(init.access)?;
        let verbsim_api::MrSource::Host(start) = init.source else {
            return Err(Refusal::Unsupported { what: "such memory" }.into());
        };
        let memory = self.check_memory(start, init.len)?;
        if let Some(iova) = init.iova {
            if iova % PAGE != memory.start as u64 % PAGE {
                return Err(Refusal::IovaOffset { iova }.into());
            }
            iova.checked_add(memory.len as u64 - 1).ok_or(Refusal::RegionWraps)?;
        }
        let regions = &mut self.core.regions;
        check_room("MRs", regions.by_key.len(), self.core.profile.limits.max_mr)?;
        self.core.pds.get_mut(pd)?.users += 1;
        let iova = init.iova.unwrap_or_else(|| regions.fresh_iova(memory));
        let (key, region) = (regions.fresh_key(), Region { pd, access: init.access, iova, memory });
        regions.by_key.insert(key, region);
        Ok(info(key, &region))
    }

    pub fn rereg_mr(&mut self, mr: MrHandle, change: &MrChange) -> Result<MrInfo> {
        let (key, old) = self.region(mr)?;
        if change.pd.is_none() && change.access.is_none() && change.memory.is_none() {
            return Err(Refusal::NothingToChange.into());
        }
        let (pd, access) = (change.pd.unwrap_or(old.pd), change.access.unwrap_or(old.access));
        check_access(access)?;
        let moved = change.memory.map(|(start, len)| self.check_memory(start, len)).transpose()?;
        self.core.pds.get_mut(pd)?.users += 1;
        self.core.pds[old.pd].users -= 1;
        let regions = &mut self.core.regions;
        let iova = moved.map_or(old.iova, |memory| regions.fresh_iova(memory));
        let region = Region { pd, access, iova, memory: moved.unwrap_or(old.memory) };
        regions.by_key.insert(key, region);
        Ok(info(key, &region))
    }

    pub fn dereg_mr(&mut self, mr: MrHandle) -> Result<()> {
        let (key, region) = self.region(mr)?;
        self.core.regions.by_key.remove(&key);
        self.core.pds[region.pd].users -= 1;
        Ok(())
    }
}
