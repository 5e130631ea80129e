//! The trait that backends implement.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::sync::atomic::{Ordering, fence};
use std::task::Waker;
use std::time::Duration;

use crate::{
    AhAttr, AhHandle, Arm, AsyncEvent, ChannelHandle, Completion, CqHandle, CqInit, DeviceAttr,
    Errno, Error, GidEntry, MrChange, MrHandle, MrInfo, MrInit, PdHandle, PortAttr, PostError,
    QpAttr, QpHandle, QpInfo, QpInit, Recv, Result, Source, SrqAttr, SrqChange, SrqHandle, SrqInit,
    Tag, WatchId, Wr, park_until_done,
};

/// A device that can be opened.
pub trait Device {
    /// Its name, such as `mlx5_0` or `sim0`.
    fn name(&self) -> &str;

    /// Opens a new context on it.
    fn open(&self) -> Result<Box<dyn Verbs>>;
}

fn unsupported<T>(call: &'static str) -> Result<T> {
    Err(Error::from_errno(Errno::EOPNOTSUPP).in_call(call))
}

/// One open context of an RDMA device: the raw verbs, each named after its `ibv_` function.
///
/// Optional verbs, and any that a later release adds, default to `EOPNOTSUPP`. No method blocks
/// for a completion or an event; [`watch`](Self::watch) and [`block_on`](Self::block_on) do that.
///
/// # Safety
///
/// **Callers** of an `unsafe` method must pass only *live* handles, as arguments and inside them:
/// ones that this context returned, that have not been destroyed, and that no other thread
/// destroys during the call. Some methods list more conditions.
///
/// **Implementers** must touch no memory but what is registered or passed to a call, whatever the
/// other arguments hold, and registered memory only through a key that is valid at that moment.
/// After `dereg_mr` succeeds, after `rereg_mr` succeeds in replacing it, and after the context
/// is dropped, they must not touch a region's memory again.
#[allow(clippy::missing_safety_doc, reason = "the condition that all methods share stands above")]
pub unsafe trait Verbs: Send + Sync {
    /// The device's features and limits.
    fn query_device(&self) -> Result<DeviceAttr>;

    /// A port's state. Ports count from 1.
    fn query_port(&self, port: u8) -> Result<PortAttr>;

    /// The filled slots of a port's GID table, in order.
    fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>>;

    /// One slot of a port's P_Key table, in host byte order; 0 if it is empty.
    fn query_pkey(&self, port: u8, index: u16) -> Result<u16>;

    /// Takes and acknowledges the next asynchronous event, if there is one.
    fn get_async_event(&self) -> Result<Option<AsyncEvent>>;

    /// Creates a protection domain.
    fn alloc_pd(&self) -> Result<PdHandle>;

    /// Destroys a protection domain; `EBUSY` while it has regions, QPs, SRQs or address handles.
    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()>;

    /// Registers memory.
    ///
    /// # Safety
    ///
    /// Until it is deregistered, the memory must stay valid for reads, and for writes if `access`
    /// allows any. The device uses it at any time, so no reference to it may be live meanwhile.
    unsafe fn reg_mr(&self, pd: PdHandle, init: &MrInit) -> Result<MrInfo>;

    /// Changes a registration. After a failure the region may be unusable, but is still live.
    ///
    /// # Safety
    ///
    /// As for [`reg_mr`](Self::reg_mr); after a failure that holds for both the old and the new
    /// memory. No other call may use the handle meanwhile.
    unsafe fn rereg_mr(&self, _mr: MrHandle, _change: &MrChange) -> Result<MrInfo> {
        unsupported("rereg_mr")
    }

    /// Deregisters memory. Requests that still name its keys fail.
    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()>;

    /// Copies out of registered memory, which the device may be writing.
    ///
    /// # Safety
    ///
    /// `from` must be valid for `into.len()` bytes, which no other thread of the caller's writes.
    unsafe fn read_memory(&self, from: *const u8, into: &mut [u8]) -> Result<()> {
        // Volatile, so that a loop that waits for a peer's write reads anew each time.
        let head = from.align_offset(align_of::<u64>()).min(into.len());
        let (head, rest) = into.split_at_mut(head);
        let (words, tail) = rest.as_chunks_mut();
        let mut at = from;
        // SAFETY: `at` walks the caller's range once, and is aligned when the words start.
        unsafe {
            for byte in head {
                (*byte, at) = (at.read_volatile(), at.add(1));
            }
            for word in words {
                (*word, at) = (at.cast::<u64>().read_volatile().to_ne_bytes(), at.add(word.len()));
            }
            for byte in tail {
                (*byte, at) = (at.read_volatile(), at.add(1));
            }
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Copies into registered memory, which the device may be using.
    ///
    /// # Safety
    ///
    /// `to` must be valid for `from.len()` bytes, which no other thread of the caller's uses.
    unsafe fn write_memory(&self, from: &[u8], to: *mut u8) -> Result<()> {
        fence(Ordering::Release);
        // SAFETY: the caller's promise; `from` is a reference, so it is not registered memory.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        fence(Ordering::Release);
        Ok(())
    }

    /// Creates a completion channel.
    fn create_channel(&self) -> Result<ChannelHandle> {
        unsupported("create_comp_channel")
    }

    /// Destroys a completion channel; `EBUSY` while a CQ uses it.
    unsafe fn destroy_channel(&self, _channel: ChannelHandle) -> Result<()> {
        unsupported("destroy_comp_channel")
    }

    /// Takes and acknowledges the next notification, if there is one. It names the CQ.
    unsafe fn get_cq_event(&self, _channel: ChannelHandle) -> Result<Option<Tag>> {
        unsupported("get_cq_event")
    }

    /// Creates a completion queue.
    unsafe fn create_cq(&self, init: &CqInit) -> Result<CqHandle>;

    /// How many entries a CQ really holds.
    unsafe fn cq_capacity(&self, cq: CqHandle) -> Result<u32>;

    /// Resizes a CQ and keeps its entries; `EINVAL` if they would not fit.
    unsafe fn resize_cq(&self, _cq: CqHandle, _entries: u32) -> Result<()> {
        unsupported("resize_cq")
    }

    /// Destroys a CQ; `EBUSY` while a QP uses it.
    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()>;

    /// Hands up to `max` completions to `each`, oldest first, and returns how many.
    ///
    /// # Safety
    ///
    /// `each` runs under the backend's lock, so it must not panic or call into any backend.
    unsafe fn poll_cq(
        &self,
        cq: CqHandle,
        max: usize,
        each: &mut dyn FnMut(Completion),
    ) -> Result<usize>;

    /// Asks for one notification on the CQ's channel.
    unsafe fn req_notify_cq(&self, _cq: CqHandle, _arm: Arm) -> Result<()> {
        unsupported("req_notify_cq")
    }

    /// Creates a shared receive queue.
    unsafe fn create_srq(&self, _pd: PdHandle, _init: &SrqInit) -> Result<SrqHandle> {
        unsupported("create_srq")
    }

    /// Resizes an SRQ, or arms its limit.
    unsafe fn modify_srq(&self, _srq: SrqHandle, _change: &SrqChange) -> Result<()> {
        unsupported("modify_srq")
    }

    /// An SRQ's size and limit.
    unsafe fn query_srq(&self, _srq: SrqHandle) -> Result<SrqAttr> {
        unsupported("query_srq")
    }

    /// Destroys an SRQ; `EBUSY` while a QP uses it.
    unsafe fn destroy_srq(&self, _srq: SrqHandle) -> Result<()> {
        unsupported("destroy_srq")
    }

    /// Posts receives to an SRQ, up to the first bad one.
    unsafe fn post_srq_recv(&self, _srq: SrqHandle, _requests: &[Recv]) -> Result<(), PostError> {
        unsupported("post_srq_recv").map_err(|error| PostError::new(0, error))
    }

    /// Creates an address handle. On RoCE this resolves the peer, which can give `ETIMEDOUT`.
    unsafe fn create_ah(&self, _pd: PdHandle, _attr: &AhAttr) -> Result<AhHandle> {
        unsupported("create_ah")
    }

    /// Destroys an address handle.
    unsafe fn destroy_ah(&self, _ah: AhHandle) -> Result<()> {
        unsupported("destroy_ah")
    }

    /// Creates a queue pair, in RESET.
    unsafe fn create_qp(&self, pd: PdHandle, init: &QpInit) -> Result<QpInfo>;

    /// Applies the attributes in `attr.mask`. A refused modify changes nothing.
    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()>;

    /// A QP's attributes. The mask of the answer is empty.
    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr>;

    /// Destroys a QP. Its requests end without completions.
    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()>;

    /// Posts send requests, up to the first bad one.
    unsafe fn post_send(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<(), PostError>;

    /// Posts all of the requests or none, as `ibv_wr_start` to `ibv_wr_complete` do. An operation
    /// that is not among the QP's `send_ops` gives `EOPNOTSUPP`.
    unsafe fn post_batch(&self, _qp: QpHandle, _requests: &[Wr<'_>]) -> Result<()> {
        unsupported("post_batch")
    }

    /// Posts receives, up to the first bad one.
    unsafe fn post_recv(&self, qp: QpHandle, requests: &[Recv]) -> Result<(), PostError>;

    /// The time since some fixed moment. It is virtual on a seeded fabric.
    fn now(&self) -> Duration;

    /// Wakes `waker` once, when `source` is ready; at once if it already is. It may wake early.
    /// The watch may outlive the object that it is on.
    unsafe fn watch(&self, source: Source, waker: Waker) -> Result<WatchId>;

    /// Ends a watch, whether or not it has fired.
    fn unwatch(&self, watch: WatchId);

    /// Runs `task` to its end on this thread. A seeded fabric moves time while the task waits,
    /// and fails a wait that cannot end.
    fn block_on(&self, task: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        park_until_done(task);
        Ok(())
    }
}
