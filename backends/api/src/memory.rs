//! Registered memory, and how requests point into it.

use crate::{DmHandle, Lkey, MrHandle, PdHandle, Rkey};

flag_set! {
    /// What may be done to a region, or through a QP. Local reads are always allowed.
    Access(u32) {
        LOCAL_WRITE = 0 => "Receives, reads and atomics may land in it.",
        REMOTE_WRITE = 1 => "Peers may write it. A region needs `LOCAL_WRITE` too.",
        REMOTE_READ = 2 => "Peers may read it.",
        REMOTE_ATOMIC = 3 => "Peers may run atomics on it. A region needs `LOCAL_WRITE` too.",
        MW_BIND = 4 => "Memory windows may be bound to it.",
        ZERO_BASED = 5 => "Requests address it from 0.",
        ON_DEMAND = 6 => "Its pages are faulted in, not pinned.",
        HUGETLB = 7 => "With `ON_DEMAND`: it lies in huge pages, and is faulted in by them.",
        FLUSH_GLOBAL = 8 => "Peers may flush it to global visibility.",
        FLUSH_PERSISTENT = 9 => "Peers may flush it to persistence.",
        RELAXED_ORDERING = 20 => "Writes to it may be reordered. A device may ignore this.",
    }
}

impl Access {
    /// Local writes, and remote writes, reads and atomics.
    pub const FULL: Self = Self::LOCAL_WRITE
        .union(Self::REMOTE_WRITE)
        .union(Self::REMOTE_READ)
        .union(Self::REMOTE_ATOMIC);
}

/// A place in a peer's region: the two values that it hands out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub struct RemoteAddr {
    /// The first byte, in the region's address space.
    pub addr: u64,
    /// The region's key.
    pub rkey: Rkey,
}

impl RemoteAddr {
    /// The place `bytes` further on.
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { addr: self.addr.wrapping_add(bytes), ..self }
    }
}

/// What lies behind a region.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum MrSource {
    /// Memory of this process, from this byte on.
    Host(*mut u8),
    /// A dma-buf.
    DmaBuf {
        /// Its descriptor, which may be closed once it is registered.
        fd: i32,
        /// Where in it the region starts.
        offset: u64,
    },
    /// Device memory. The region must be `ZERO_BASED`.
    Device {
        /// The allocation.
        memory: DmHandle,
        /// Where in it the region starts.
        offset: u64,
    },
    /// Nothing: reads give zeros and writes vanish. It has only a local key, and covers every
    /// address whatever the other fields say.
    Null,
}

/// Memory to register.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MrInit {
    /// Where it is.
    pub source: MrSource,
    /// Its length.
    pub len: usize,
    /// The rights to grant.
    pub access: Access,
    /// The address by which requests name the first byte, which must have the same offset in its
    /// page. With `None` the backend chooses.
    pub iova: Option<u64>,
    /// Goes through `ibv_reg_mr_ex`, which takes host memory and dma-bufs.
    pub extended: bool,
}

impl MrInit {
    /// `len` bytes from `start`, at an address of the backend's choice.
    pub fn new(start: *mut u8, len: usize, access: Access) -> Self {
        Self::of(MrSource::Host(start), len, access)
    }

    /// `len` bytes of any kind of memory.
    pub fn of(source: MrSource, len: usize, access: Access) -> Self {
        Self { source, len, access, iova: None, extended: false }
    }

    /// The whole address space, paged on demand. Requests name memory by its real address.
    pub fn implicit(access: Access) -> Self {
        Self::new(std::ptr::null_mut(), usize::MAX, access | Access::ON_DEMAND)
    }
}

/// What a re-registration changes. At least one field must be set.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MrChange {
    /// Another protection domain.
    pub pd: Option<PdHandle>,
    /// Other rights.
    pub access: Option<Access>,
    /// Other memory: its first byte and its length. The backend chooses the new iova.
    pub memory: Option<(*mut u8, usize)>,
    /// Has the simulator choose the new memory's address as its iova, as every NIC does.
    #[doc(hidden)]
    pub iova_is_address: bool,
}

/// A registered region.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MrInfo {
    /// The backend's name for it.
    pub handle: MrHandle,
    /// Its local key.
    pub lkey: Lkey,
    /// Its remote key.
    pub rkey: Rkey,
    /// The address by which requests name its first byte.
    pub iova: u64,
}

impl MrInfo {
    /// Collects what a registration returns.
    pub fn new(handle: MrHandle, lkey: Lkey, rkey: Rkey, iova: u64) -> Self {
        Self { handle, lkey, rkey, iova }
    }
}
