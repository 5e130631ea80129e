//! Open devices.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, SystemTime};
use std::{io, ptr};

use rustix::event::{EventfdFlags, eventfd};
use verbsim_api::{DeviceAttr, Errno, Error, Result, Source, Verbs, WatchId};
use verbsim_shm::Member;

use super::device::{Device, Family};
use super::object::Handles;
use crate::c::{ibv_context, ibv_device, verbs_context};
use crate::doorbell::{Doorbell, Watched};
use crate::entry::{int, or_minus_one, or_null, required, warn};

/// Its objects share it, so that one that outlives the close gives an error and no crash.
#[repr(C)]
pub struct Context {
    c: UnsafeCell<verbs_context>,
    pub device: &'static Device,
    pub member: Arc<Member>,
    pub attr: DeviceAttr,
    /// When the device's clock stood at 0, since 1970.
    pub(super) clock_start: Duration,
    pub(super) handles: Mutex<Handles>,
    open: UnsafeCell<Option<Open>>,
}

// SAFETY: only opening and closing write to the cells, and callers do nothing else meanwhile.
unsafe impl Sync for Context {}
// SAFETY: nothing in it belongs to a thread.
unsafe impl Send for Context {}

pub(super) struct Open {
    pub verbs: Box<dyn Verbs>,
    pub async_events: Doorbell,
    /// Stands for the kernel's file, which programs use to tell contexts apart.
    command_fd: OwnedFd,
}

/// One of a context's event queues.
pub(super) struct Queue<'a>(pub &'a dyn Verbs, pub Source);

impl Watched for Queue<'_> {
    fn watch(&self, waker: Waker) -> Result<WatchId> {
        // SAFETY: a queue is made only for a call on its live channel or context.
        unsafe { self.0.watch(self.1, waker) }
    }

    fn unwatch(&self, watch: WatchId) {
        self.0.unwatch(watch);
    }
}

impl Context {
    pub fn open(device: &'static Device) -> Result<*mut ibv_context> {
        let member = Member::current().inspect_err(|error| warn(error))?;
        let verbs = member.open(device.index)?;
        let attr = verbs.query_device()?;
        let clock_start =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(verbs.now());
        let open = Open {
            command_fd: eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from)?,
            async_events: Doorbell::new(&Queue(&*verbs, Source::AsyncEvent))?,
            verbs,
        };
        let mut c = super::table::functions();
        c.sz = size_of::<verbs_context>();
        c.context.device = device.as_c();
        c.context.cmd_fd = open.command_fd.as_raw_fd();
        c.context.async_fd = open.async_events.fd();
        c.context.num_comp_vectors = int(attr.limits.num_comp_vectors);
        // All ones says that a `verbs_context` lies around it.
        c.context.abi_compat = ptr::without_provenance_mut(usize::MAX);
        let (c, open) = (UnsafeCell::new(c), UnsafeCell::new(Some(open)));
        let context =
            Self { c, device, member, attr, clock_start, handles: Mutex::default(), open };
        let whole = Arc::into_raw(Arc::new(context)).cast_mut();
        Ok(whole.wrapping_byte_add(offset_of!(verbs_context, context)).cast())
    }

    /// # Safety
    ///
    /// `context` must be null, or from `ibv_open_device`, and open or held by an object.
    #[inline]
    pub unsafe fn of<'a>(context: *mut ibv_context) -> Result<&'a Self> {
        // SAFETY: the caller's promise; a `Context` starts with its `verbs_context`.
        Ok(unsafe { &*required(context)?.byte_sub(offset_of!(verbs_context, context)).cast() })
    }

    /// The same, for a vendor's call.
    pub(super) unsafe fn of_family<'a>(
        context: *mut ibv_context,
        family: Family,
    ) -> Result<&'a Self> {
        // SAFETY: the caller's promise.
        let context = unsafe { Self::of(context) }?;
        context.device.of_family(family).map(|_| context)
    }

    pub fn as_c(&self) -> *mut ibv_context {
        self.c.get().wrapping_byte_add(offset_of!(verbs_context, context)).cast()
    }

    pub(super) fn share(&self) -> Arc<Self> {
        // SAFETY: every context lives in an `Arc`.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }

    /// Comes before any of its locks is taken, since a `fork` may have left them held.
    #[inline]
    pub(super) fn usable(&self) -> Result<&Open> {
        if self.member.is_inherited() {
            return Err(Error::new(Errno::EACCES, "the object belongs to the parent process"));
        }
        // SAFETY: only closing writes to it.
        let open = unsafe { &*self.open.get() }.as_ref();
        open.ok_or_else(|| Error::new(Errno::EBADF, "the context has been closed"))
    }

    #[inline]
    pub fn verbs(&self) -> Result<&dyn Verbs> {
        Ok(&*self.usable()?.verbs)
    }

    /// To be called once an object with asynchronous events has been destroyed.
    pub(super) fn refresh_async_events(&self) {
        if let Ok(open) = self.usable() {
            _ = open.async_events.refresh(&Queue(&*open.verbs, Source::AsyncEvent));
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    // SAFETY: the caller's promise.
    or_null(|| Context::open(unsafe { Device::of(device) }?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: the caller's promise. The count that is given up is the one from opening.
    or_minus_one(|| unsafe {
        let context = Context::of(context)?;
        if context.member.is_inherited() {
            return Ok(());
        }
        let open = context.usable()?;
        open.async_events.stop(&Queue(&*open.verbs, Source::AsyncEvent));
        *context.open.get() = None;
        Arc::decrement_strong_count(context);
        Ok(())
    })
}
