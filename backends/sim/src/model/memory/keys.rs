//! The checks that stand between a key and host memory.
//!
//! A key's upper 24 bits name a region or a window. Its low 8 must match as well, and only they
//! change when a window is bound.

use std::fmt;

use rustc_hash::FxHashMap;
use verbsim_api::{Access, Lkey, PdHandle, Qpn, RemoteAddr, Result, Rkey, Sge};

use super::overlap::OverlapIndex;
use super::region::Region;
use super::window::Window;
use super::{Backing, Span, Spans};
use crate::model::cause::{Count, Why};
use crate::model::check_room;
use crate::random::Stream;

pub(super) const PAGE: u64 = 4096;
/// Chosen iovas come from this range, and never from where the memory really is.
const IOVAS: std::ops::Range<u64> = 0x7000_0000_0000..0x7fff_0000_0000;
const INDICES: u32 = 1 << 24;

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

/// Who presents a key.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope {
    /// A true protection domain, not a parent. An XRC target has none of its own.
    pub domain: Option<PdHandle>,
    pub qpn: Qpn,
}

/// A region whose key has been checked. It holds only while the device's keys are borrowed.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub key: u32,
    pub right: Access,
    iova: u64,
    pub memory: Span,
}

impl Grant {
    #[inline(always)]
    pub fn span(&self, (addr, len): (u64, u32)) -> Option<Span> {
        let offset = addr.checked_sub(self.iova)?;
        (offset.checked_add(len.into())? <= self.memory.len as u64)
            .then(|| self.memory.part(offset as usize, len as usize))
    }
}

pub(crate) struct Keys {
    /// A region's lkey, rkey and handle are one number. Both maps go by its upper 24 bits.
    pub(super) regions: FxHashMap<u32, Region>,
    pub(super) windows: FxHashMap<u32, Window>,
    /// The regions that are paged.
    pub(super) on_demand: OverlapIndex,
    next_key: u32,
    next_iova: u64,
}

pub(super) fn index_of(key: u32) -> u32 {
    key >> 8
}

/// Where `len` bytes from `addr` lie in the `size` bytes from `iova`.
#[inline]
pub(super) fn offset_within(
    key: Key,
    (iova, size): (u64, u64),
    addr: u64,
    len: u64,
) -> Result<u64, Why> {
    let Some(offset) = addr.checked_sub(iova) else {
        return Err(Why::BeforeRegion { key, iova, by: Count(iova - addr, "byte") });
    };
    match offset.checked_add(len).map_or(u64::MAX, |end| end.saturating_sub(size)) {
        0 => Ok(offset),
        by => Err(Why::PastRegion { key, size, by: Count(by, "byte") }),
    }
}

impl Keys {
    pub fn new(random: &mut Stream) -> Self {
        Self {
            regions: FxHashMap::default(),
            windows: FxHashMap::default(),
            on_demand: OverlapIndex::default(),
            next_key: 0x1000 + random.below(1 << 24) as u32,
            next_iova: IOVAS.start + random.below(1 << 24) * PAGE,
        }
    }

    /// Keys lie far apart, and a freed one returns only after every other number has had its turn.
    pub(super) fn fresh_key(&mut self) -> Result<u32> {
        check_room("keys", self.regions.len() + self.windows.len(), INDICES - 1)?;
        loop {
            self.next_key = self.next_key.wrapping_add(0x10d);
            let index = index_of(self.next_key);
            let is_taken = self.regions.contains_key(&index) || self.windows.contains_key(&index);
            if index != 0 && !is_taken {
                return Ok(self.next_key);
            }
        }
    }

    pub(super) fn fresh_iova(&mut self, memory: Span) -> u64 {
        let iova = self.next_iova + memory.start as u64 % PAGE;
        let pages = memory.len as u64 / PAGE + 3;
        let next = self.next_iova.saturating_add(pages.saturating_mul(PAGE));
        self.next_iova = if IOVAS.contains(&next) { next } else { IOVAS.start };
        iova
    }

    #[inline(always)]
    pub(super) fn region(&self, key: u32) -> Option<&Region> {
        self.regions.get(&index_of(key)).filter(|region| region.key == key)
    }

    pub(super) fn region_mut(&mut self, key: u32) -> Option<&mut Region> {
        self.regions.get_mut(&index_of(key)).filter(|region| region.key == key)
    }

    pub fn memory_of(&self, key: u32) -> Option<Span> {
        self.region(key).map(|region| region.memory)
    }

    /// The region that a span came from. It looks at all of them.
    pub fn key_of(&self, span: Span) -> Option<u32> {
        self.regions
            .values()
            .filter(|region| region.memory.has(span))
            .map(|region| region.key)
            .min()
    }

    /// How many regions and how many windows some domains have.
    pub fn count_where(&self, is_counted: impl Fn(PdHandle) -> bool) -> (usize, usize) {
        let regions = self.regions.values().filter(|region| is_counted(region.domain));
        (regions.count(), self.windows.values().filter(|window| is_counted(window.domain)).count())
    }

    /// Forgets the regions and windows of domains that are going away with all that they hold.
    pub fn remove_where(&mut self, mut doomed: impl FnMut(PdHandle) -> bool) {
        self.windows.retain(|_, window| !doomed(window.domain));
        self.regions.retain(|_, region| !doomed(region.domain));
        self.on_demand.retain(|key| self.regions.contains_key(&index_of(key)));
    }

    /// What [`resolve`](Self::resolve) gives for a region that allows it. Unlike a refusal, that fits
    /// in registers.
    #[inline(always)]
    fn granted(&self, key: u32, scope: Scope, range: (u64, u32), right: Access) -> Option<Span> {
        self.grant(key, scope, right)?.span(range)
    }

    /// All that a key allows, if it is that of a region with memory.
    #[inline(always)]
    pub fn grant(&self, key: u32, scope: Scope, right: Access) -> Option<Grant> {
        let &Region { domain, access, iova, memory, .. } = self.region(key)?;
        (Some(domain) == scope.domain && access.contains(right) && memory.backing != Backing::Void)
            .then_some(Grant { key, right, iova, memory })
    }

    fn resolve(
        &self,
        key: Key,
        scope: Scope,
        (addr, len): (u64, u64),
        right: Access,
    ) -> Result<Span, Why> {
        let (Key::Local(Lkey(number)) | Key::Remote(Rkey(number))) = key;
        match (self.region(number), key) {
            (Some(region), Key::Remote(_)) if region.memory.backing == Backing::Void => {
                Err(Why::UnknownKey { key })
            }
            (Some(region), _) => region.span(key, scope, (addr, len), right),
            (None, Key::Remote(rkey)) => self.through_window(rkey, scope, (addr, len), right),
            (None, Key::Local(_)) => Err(Why::UnknownKey { key }),
        }
    }

    /// The memory that a peer names. No bytes need no key.
    #[inline]
    pub fn remote(
        &self,
        scope: Scope,
        at: RemoteAddr,
        len: u32,
        right: Access,
    ) -> Result<Spans, Why> {
        if len == 0 {
            return Ok(Spans::new());
        }
        let span = match self.granted(at.rkey.0, scope, (at.addr, len), right) {
            Some(span) => span,
            None => self.resolve(Key::Remote(at.rkey), scope, (at.addr, len.into()), right)?,
        };
        Ok(Spans::from_buf([span]))
    }

    /// Whether writes through this key may be placed in any order.
    pub fn is_relaxed(&self, rkey: Rkey) -> bool {
        self.region(rkey.0).is_some_and(|region| region.access.contains(Access::RELAXED_ORDERING))
    }

    /// Checks that a peer's key has `right`, and that an address is within its bounds.
    pub fn check_remote_key(
        &self,
        scope: Scope,
        (rkey, addr): (Rkey, Option<u64>),
        right: Access,
    ) -> Result<(), Why> {
        let start = || match self.region(rkey.0) {
            Some(region) => region.iova,
            None => self.windows.get(&index_of(rkey.0)).map_or(0, Window::iova),
        };
        self.resolve(Key::Remote(rkey), scope, (addr.unwrap_or_else(start), 0), right).map(drop)
    }

    /// The memory behind `len` bytes of a list, from byte `skip` on. Only those bytes are checked.
    #[inline]
    pub fn local(
        &self,
        scope: Scope,
        sges: &[Sge],
        (skip, len): (u32, u32),
        right: Access,
    ) -> Result<Spans, Why> {
        if let Some(sge) = sges.first().filter(|sge| len > 0 && len <= sge.len.saturating_sub(skip))
            && let Some(span) =
                self.granted(sge.lkey.0, scope, (sge.addr.saturating_add(skip.into()), len), right)
        {
            return Ok(Spans::from_buf([span]));
        }
        self.local_pieces(scope, sges, (skip, len), right)
    }

    fn local_pieces(
        &self,
        scope: Scope,
        sges: &[Sge],
        (mut skip, mut len): (u32, u32),
        right: Access,
    ) -> Result<Spans, Why> {
        let mut spans = Spans::new();
        for sge in sges {
            let skipped = skip.min(sge.len);
            let taken = len.min(sge.len - skipped);
            if taken > 0 {
                let range = (sge.addr.saturating_add(skipped.into()), taken.into());
                spans.push(self.resolve(Key::Local(sge.lkey), scope, range, right)?);
            }
            skip -= skipped;
            len -= taken;
        }
        Ok(spans)
    }
}
