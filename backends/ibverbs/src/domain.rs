//! Thread, parent and XRC domains.
//!
//! A thread domain promises the provider one thread at a time, and it then drops the locks of the
//! queues in it. The trait promises the opposite. So the domain's QPs share one lock here. Its SRQs
//! could not, because a poll of any CQ may touch them: they go into the protection domain instead.

use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rdma_sys::{self as c, ibv_xrcd_init_attr_mask as XrcdMask};
use verbsim_api::{Errno, Error, PdHandle, Result, TdHandle, XrcdHandle, XrcdInit};

use crate::nic::Nic;
use crate::sys::{
    Zeroed, boxed, call_extended, check, destroy_boxed, extended_op, handle_of, object_of, unboxed,
};

/// Held by whoever is in the provider with a QP. The QPs of a thread domain have the same one.
pub type Gate = Arc<Mutex<()>>;

struct Td {
    raw: *mut c::ibv_td,
    gate: Gate,
}

/// A parent domain. Each of its QPs holds a clone.
#[derive(Clone)]
pub struct Parent(Arc<Members>);

struct Members {
    protection_domain: PdHandle,
    gate: Option<Gate>,
}

impl Parent {
    pub fn gate(&self) -> Option<Gate> {
        self.0.gate.clone()
    }
}

impl Nic {
    pub fn parent(&self, pd: PdHandle) -> Option<Parent> {
        self.parents.lock().get(&pd).cloned()
    }

    /// A name for `pd` under which the provider locks a queue itself.
    pub fn locking_domain(&self, pd: PdHandle) -> *mut c::ibv_pd {
        let threaded = self.parent(pd).filter(|parent| parent.0.gate.is_some());
        object_of(threaded.map_or(pd, |parent| parent.0.protection_domain).0)
    }

    pub fn alloc_td(&self) -> Result<TdHandle> {
        let mut attr = c::ibv_td_init_attr { comp_mask: 0 };
        // SAFETY: the context is open.
        let raw = unsafe {
            call_extended!(created("alloc_td"), self.raw, alloc_td(self.raw, &mut attr))
        }?;
        Ok(TdHandle(boxed(Td { raw, gate: Gate::default() })))
    }

    /// # Safety
    ///
    /// `td` must be live.
    pub unsafe fn dealloc_td(&self, td: TdHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            destroy_boxed("dealloc_td", td.0, |td: &Td| {
                extended_op!(self.raw, dealloc_td).map_or(libc::EOPNOTSUPP, |free| free(td.raw))
            })
        }
    }

    /// # Safety
    ///
    /// `pd` and `td` must be live.
    pub unsafe fn alloc_parent_domain(
        &self,
        pd: PdHandle,
        td: Option<TdHandle>,
    ) -> Result<PdHandle> {
        // SAFETY: the caller's promise.
        let td = td.map(|td| unsafe { unboxed::<Td>(td.0) });
        let mut attr = c::ibv_parent_domain_init_attr::zeroed();
        (attr.pd, attr.td) = (object_of(pd.0), td.map_or(ptr::null_mut(), |td| td.raw));
        // SAFETY: the caller's promise.
        let raw = unsafe {
            call_extended!(
                created("alloc_parent_domain"),
                self.raw,
                alloc_parent_domain(self.raw, &mut attr)
            )
        }?;
        let members = Members {
            protection_domain: self.parent(pd).map_or(pd, |parent| parent.0.protection_domain),
            gate: td.map(|td| Arc::clone(&td.gate)),
        };
        let handle = PdHandle(handle_of(raw));
        self.parents.lock().insert(handle, Parent(Arc::new(members)));
        Ok(handle)
    }

    /// # Safety
    ///
    /// `pd` must be live.
    pub unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        let mut parents = self.parents.lock();
        // mlx5 does not count DCTs and hash QPs, yet reads their parent domain when they end.
        if parents.get(&pd).is_some_and(|parent| Arc::strong_count(&parent.0) > 1) {
            return Err(Error::new(Errno::EBUSY, "a QP is in the domain").in_call("dealloc_pd"));
        }
        // SAFETY: the caller's promise.
        check("dealloc_pd", unsafe { c::ibv_dealloc_pd(object_of(pd.0)) })?;
        parents.remove(&pd);
        Ok(())
    }

    pub fn open_xrcd(&self, init: &XrcdInit<'_>) -> Result<XrcdHandle> {
        let mut attr = c::ibv_xrcd_init_attr {
            comp_mask: (XrcdMask::IBV_XRCD_INIT_ATTR_FD | XrcdMask::IBV_XRCD_INIT_ATTR_OFLAGS).0,
            fd: init.file.map_or(-1, AsRawFd::as_raw_fd),
            oflags: if init.create { libc::O_CREAT } else { 0 }
                | if init.exclusive { libc::O_EXCL } else { 0 },
        };
        // SAFETY: the context is open.
        let raw = unsafe {
            call_extended!(created("open_xrcd"), self.raw, open_xrcd(self.raw, &mut attr))
        }?;
        Ok(XrcdHandle(handle_of(raw)))
    }
}
