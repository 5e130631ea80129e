//! Registering memory.

use verbsim_api::{
    Access, DeviceCaps, DmHandle, Error, Lkey, MrChange, MrHandle, MrInfo, MrInit, MrSource,
    OdpSupport, PdHandle, Result, Rkey,
};

use super::keys::{Key, PAGE, Scope, index_of, offset_within};
use super::paging::PageTable;
use super::{Backing, Hold, Mapping, PinId, Span};
use crate::model::cause::{Refusal, Why};
use crate::model::{Core, Io, Nic, check_room};

/// Bits that a device may ignore if it does not know them.
const OPTIONAL_ACCESS: Access = Access::from_bits_retain(0x3ff << 20);
const EVERY_ADDRESS: Span = Span { start: 0, len: usize::MAX, backing: Backing::Void };

/// Whose memory a region covers.
pub(super) enum Owner {
    Host(Option<Box<dyn Hold>>),
    Device(DmHandle),
    File { _mapping: Box<dyn Mapping> },
    Nobody,
}

pub(super) struct Region {
    pub key: u32,
    pub domain: PdHandle,
    pub access: Access,
    pub iova: u64,
    pub memory: Span,
    pub owner: Owner,
    pub pages: Option<PageTable>,
    /// The windows that are bound to it.
    pub windows: usize,
}

impl Region {
    #[inline]
    pub fn span(
        &self,
        key: Key,
        scope: Scope,
        (addr, len): (u64, u64),
        right: Access,
    ) -> Result<Span, Why> {
        if Some(self.domain) != scope.domain {
            return Err(Why::OtherPd { key });
        }
        if !self.access.contains(right) {
            return Err(Why::NoRight { key, right: right - self.access });
        }
        let offset = offset_within(key, (self.iova, self.memory.len as u64), addr, len)?;
        Ok(self.memory.part(offset as usize, len as usize))
    }

    fn info(&self) -> MrInfo {
        let rkey = if matches!(self.owner, Owner::Nobody) { 0 } else { self.key };
        MrInfo::new(MrHandle(self.key.into()), Lkey(self.key), Rkey(rkey), self.iova)
    }
}

fn check_only(access: Access, allowed: Access, what: &'static str) -> Result<(), Refusal> {
    let access = access - allowed;
    if access.is_empty() { Ok(()) } else { Err(Refusal::AccessNotFor { access, what }) }
}

/// Linux counts `MW_BIND`, since a window may grant more than its region.
fn pins_for_writing(access: Access) -> bool {
    access.intersects(Access::LOCAL_WRITE | Access::MW_BIND)
}

fn take_hold(io: &mut Io, memory: Span, access: Access) -> Result<Option<Box<dyn Hold>>> {
    match access.contains(Access::ON_DEMAND) {
        true => Ok(io.memory.watch(memory)),
        false => io.memory.pin(memory, pins_for_writing(access)),
    }
}

impl Core {
    fn check_access(&self, access: Access) -> Result<(), Refusal> {
        let (profile, caps) = (&self.profile, self.profile.advertised_caps());
        let mut supported = profile.access | OPTIONAL_ACCESS;
        supported.set(Access::MW_BIND, caps.contains(DeviceCaps::MEM_WINDOW));
        supported.set(Access::ON_DEMAND, profile.odp.support.contains(OdpSupport::EXPLICIT));
        supported.set(Access::FLUSH_GLOBAL, caps.contains(DeviceCaps::FLUSH_GLOBAL));
        supported.set(Access::FLUSH_PERSISTENT, caps.contains(DeviceCaps::FLUSH_PERSISTENT));

        let bits = (access - Access::all() - OPTIONAL_ACCESS).bits();
        let remote_changes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let is_pinned_persistent =
            access.contains(Access::FLUSH_PERSISTENT) && !access.contains(Access::ON_DEMAND);
        if remote_changes && !access.contains(Access::LOCAL_WRITE) {
            Err(Refusal::NeedsLocalWrite)
        } else if bits != 0 {
            Err(Refusal::UnknownAccess { bits })
        } else if !supported.contains(access) {
            Err(Refusal::UnsupportedAccess { access: access - supported })
        } else if is_pinned_persistent && !profile.quirks.has_persistent_memory {
            Err(Refusal::AccessNotFor { access: Access::FLUSH_PERSISTENT, what: "volatile memory" })
        } else {
            Ok(())
        }
    }

    fn check_length(&self, len: usize) -> Result<(), Refusal> {
        let (len, most) = (len as u64, self.profile.limits.max_mr_size);
        if (1..=most).contains(&len) { Ok(()) } else { Err(Refusal::BadRegionLength { len, most }) }
    }

    /// A range of this process, and the iova that it must have, if any.
    fn host_memory(&self, start: *mut u8, init: &MrInit) -> Result<(Span, Option<u64>), Refusal> {
        let &MrInit { len, access, iova, .. } = init;
        let is_paged = access.contains(Access::ON_DEMAND);
        let memory = Span::pinned(start.expose_provenance(), len);
        if is_paged && len == usize::MAX {
            let is_whole = start.is_null() && iova.is_none_or(|iova| iova == 0);
            return match self.profile.odp.support.contains(OdpSupport::IMPLICIT) {
                false => Err(Refusal::NoImplicitPaging),
                true if !is_whole || access.contains(Access::HUGETLB) => Err(Refusal::BadImplicit),
                true => Ok((memory, Some(0))),
            };
        }
        self.check_length(len)?;
        if start.is_null() && !is_paged {
            return Err(Refusal::NullRegion);
        }
        memory.start.checked_add(len).ok_or(Refusal::RegionWraps)?;
        Ok((memory, iova.or(access.contains(Access::ZERO_BASED).then_some(0))))
    }

    /// The memory to register, its owner, and the iova that it must have, if any.
    fn find_memory(&self, io: &mut Io, init: &MrInit) -> Result<(Span, Owner, Option<u64>)> {
        let (&MrInit { len, access, .. }, verbs) = (init, self.profile.verbs);
        Ok(match init.source {
            MrSource::Host(start) => {
                let (memory, iova) = self.host_memory(start, init)?;
                (memory, Owner::Host(None), iova)
            }
            MrSource::DmaBuf { fd, offset } if verbs.dmabuf_mr => {
                check_only(access, Access::FULL | OPTIONAL_ACCESS, "a dma-buf")?;
                let writable = access.contains(Access::LOCAL_WRITE);
                // Linux looks at the descriptor first, so a probe with no bytes gets `EBADF` too.
                let mapping = io.memory.map_file(fd, (offset, len), writable)?;
                self.check_length(len)?;
                let memory = Span { start: mapping.start(), len, backing: Backing::File };
                (memory, Owner::File { _mapping: mapping }, init.iova.or(Some(offset)))
            }
            MrSource::Device { .. } | MrSource::Null if init.extended => {
                return Err(Refusal::NotForExtended.into());
            }
            MrSource::Device { memory, offset } => {
                if !access.contains(Access::ZERO_BASED) {
                    return Err(Refusal::NeedsZeroBased.into());
                }
                check_only(access, Access::FULL | Access::ZERO_BASED, "device memory")?;
                let span = self.device_memory.get(memory)?.part(offset, len);
                (span.ok_or(Refusal::RegionPastSource)?, Owner::Device(memory), Some(0))
            }
            MrSource::Null if verbs.null_mr => (EVERY_ADDRESS, Owner::Nobody, Some(0)),
            _ => return Err(Refusal::Unsupported { what: "this kind of region" }.into()),
        })
    }

    fn find_region(&self, mr: MrHandle) -> Result<&Region> {
        let found = u32::try_from(mr.0).ok().and_then(|key| self.keys.region(key));
        Ok(found.ok_or(Refusal::NoSuchObject { what: "MR" })?)
    }

    fn check_no_windows(&self, region: &Region) -> Result<()> {
        match self.profile.quirks.bound_region_errno {
            Some(errno) if region.windows > 0 => Err(Error::new(
                errno,
                Refusal::InUse { what: "MR", count: region.windows, users: "bound windows" },
            )),
            _ => Ok(()),
        }
    }

    fn insert_region(&mut self, mut region: Region) -> MrInfo {
        if let Owner::Host(hold) = &region.owner {
            let pin = hold.as_ref().map_or(PinId::NONE, |hold| hold.pin());
            let is_paged = region.access.contains(Access::ON_DEMAND);
            region.memory.backing =
                if is_paged { Backing::Paged(region.key) } else { Backing::Pinned(pin) };
            region.pages = is_paged.then(|| PageTable::new(region.access));
            if is_paged {
                self.keys.on_demand.insert(region.memory, region.key);
            }
        }
        if let Owner::Device(memory) = region.owner {
            self.device_memory[memory].regions += 1;
        }
        self.pds[region.domain].users += 1;
        let info = region.info();
        self.keys.regions.insert(index_of(region.key), region);
        info
    }

    fn remove_region(&mut self, key: u32) -> Option<Region> {
        let region = self.keys.regions.remove(&index_of(key))?;
        self.keys.on_demand.remove(region.memory, key);
        if let Owner::Device(memory) = region.owner {
            self.device_memory[memory].regions -= 1;
        }
        self.pds[region.domain].users -= 1;
        Some(region)
    }
}

impl Nic {
    pub fn reg_mr(&mut self, io: &mut Io, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        let core = &mut self.core;
        let is_null = matches!(init.source, MrSource::Null);
        let access = if is_null { Access::LOCAL_WRITE } else { init.access };
        core.check_access(access)?;
        let (memory, mut owner, iova) = core.find_memory(io, init)?;
        if let (Some(iova), Owner::Host(_) | Owner::File { .. }) = (iova, &owner) {
            if iova % PAGE != memory.start as u64 % PAGE {
                return Err(Refusal::IovaOffset { iova }.into());
            }
            iova.checked_add(memory.len as u64 - 1).ok_or(Refusal::RegionWraps)?;
        }
        if access.contains(Access::ON_DEMAND) || memory.backing == Backing::File {
            io.memory.expect_unpinned()?;
        }
        check_room("MRs", core.keys.regions.len(), core.profile.limits.max_mr)?;
        let domain = core.pds.get(pd)?.domain(pd);
        if let Owner::Host(hold) = &mut owner {
            *hold = take_hold(io, memory, access)?;
        }
        let key = core.keys.fresh_key()?;
        let iova = iova.unwrap_or_else(|| core.keys.fresh_iova(memory));
        let region = Region { key, domain, access, iova, memory, owner, pages: None, windows: 0 };
        Ok(core.insert_region(region))
    }

    pub fn rereg_mr(&mut self, io: &mut Io, mr: MrHandle, change: &MrChange) -> Result<MrInfo> {
        let core = &mut self.core;
        let old = core.find_region(mr)?;
        if !matches!(old.owner, Owner::Host(_)) {
            return Err(Refusal::NotHostMemory.into());
        }
        if change.pd.is_none() && change.access.is_none() && change.memory.is_none() {
            return Err(Refusal::NothingToChange.into());
        }
        if !core.profile.verbs.rereg_mr {
            return Err(Refusal::Unsupported { what: "re-registration" }.into());
        }
        core.check_no_windows(old)?;
        let access = change.access.unwrap_or(old.access);
        core.check_access(access)?;
        // Memory that stays is checked again too: an implicit region cannot become a pinned one.
        let kept = (std::ptr::with_exposed_provenance_mut(old.memory.start), old.memory.len);
        let (start, len) = change.memory.unwrap_or(kept);
        let (memory, iova) = core.host_memory(start, &MrInit::new(start, len, access))?;
        if access.contains(Access::ON_DEMAND) {
            io.memory.expect_unpinned()?;
        }
        let domain = change.pd.map(|pd| core.pds.get(pd).map(|found| found.domain(pd)));
        let (domain, key) = (domain.transpose()?.unwrap_or(old.domain), old.key);
        // As on mlx5, the old pages stay unless the change needs others, and until those are pinned.
        let keeps_pages = change.memory.is_none()
            && !(access ^ old.access).contains(Access::ON_DEMAND)
            && (pins_for_writing(old.access) || !pins_for_writing(access));
        let hold = (!keeps_pages).then(|| take_hold(io, memory, access)).transpose()?;

        let old = core.remove_region(key).ok_or(Refusal::NoSuchObject { what: "MR" })?;
        let iova = match change.memory {
            Some(_) if change.iova_is_address => memory.start as u64,
            Some(_) => iova.unwrap_or_else(|| core.keys.fresh_iova(memory)),
            None => old.iova,
        };
        let owner = hold.map_or(old.owner, Owner::Host);
        let old_memory = old.memory;
        let info = core.insert_region(Region { domain, access, iova, memory, owner, ..old });
        if change.memory.is_some() {
            self.check_deregistered(io, key, old_memory);
        }
        Ok(info)
    }

    pub fn dereg_mr(&mut self, io: &mut Io, mr: MrHandle) -> Result<()> {
        let region = self.core.find_region(mr)?;
        self.core.check_no_windows(region)?;
        let (key, memory) = (region.key, region.memory);
        self.core.remove_region(key);
        self.check_deregistered(io, key, memory);
        Ok(())
    }
}
