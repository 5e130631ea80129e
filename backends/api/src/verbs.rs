//! The trait that backends implement.
#![allow(unsafe_code)]

use std::any::Any;
use std::pin::Pin;
use std::sync::atomic::{Ordering, fence};
use std::task::Waker;
use std::time::Duration;

use crate::{
    Advice, AdviseFlags, AhAttr, AhHandle, Arm, AsyncEvent, ChannelHandle, Completion, CounterKind,
    CountersHandle, CqHandle, CqInit, DeviceAttr, DmHandle, Errno, Error, FlowHandle, FlowRule,
    Gid, GidEntry, Lid, MrChange, MrHandle, MrInfo, MrInit, MwHandle, PdHandle, PortAttr,
    PostError, QpAttr, QpHandle, QpInfo, QpInit, Qpn, RateLimit, Recv, Result, Rkey, Sge, Source,
    SrqAttr, SrqChange, SrqHandle, SrqInit, Srqn, TableHandle, Tag, TdHandle, WatchId, WindowType,
    WqChange, WqHandle, WqInfo, WqInit, Wr, XrcdHandle, XrcdInit, cm, park_until_done,
};

/// A device that can be opened.
pub trait Device {
    /// Its name, such as `mlx5_0` or `sim0`.
    fn name(&self) -> &str;

    /// Opens a new context on it.
    fn open(&self) -> Result<Box<dyn Verbs>>;
}

pub(crate) fn unsupported<T>(call: &'static str) -> Result<T> {
    Err(Error::from_errno(Errno::EOPNOTSUPP).in_call(call))
}

/// One open context of an RDMA device: the raw verbs, each named after its `ibv_` function.
///
/// Optional verbs, and any that a later release adds, default to `EOPNOTSUPP`. No verb blocks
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
/// is dropped, they must not touch a region's memory again. Every method may be called from several
/// threads at once, on objects of a thread domain too.
#[allow(clippy::missing_safety_doc, reason = "the condition that all methods share stands above")]
pub unsafe trait Verbs: Any + Send + Sync {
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

    /// Destroys a protection or parent domain; `EBUSY` while anything is in it.
    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()>;

    /// Creates a thread domain.
    fn alloc_td(&self) -> Result<TdHandle> {
        unsupported("alloc_td")
    }

    /// Destroys a thread domain; `EBUSY` while a parent domain has it.
    unsafe fn dealloc_td(&self, _td: TdHandle) -> Result<()> {
        unsupported("dealloc_td")
    }

    /// Creates a parent domain: another name for `pd`, whose QPs share the resources of `td`.
    unsafe fn alloc_parent_domain(&self, _pd: PdHandle, _td: Option<TdHandle>) -> Result<PdHandle> {
        unsupported("alloc_parent_domain")
    }

    /// Registers memory.
    ///
    /// # Safety
    ///
    /// Until it is deregistered, host memory must stay valid for reads, and for writes if `access`
    /// allows any; with `ON_DEMAND` it may instead be unmapped. The device uses it at any time, so
    /// no reference may be live to memory that a request can name.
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

    /// Deregisters memory. Requests that still name its keys fail. Some devices give `EBUSY` while a
    /// window is bound to it.
    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()>;

    /// Prefetches ranges of on-demand regions.
    unsafe fn advise_mr(
        &self,
        _pd: PdHandle,
        _advice: Advice,
        _flags: AdviseFlags,
        _ranges: &[Sge],
    ) -> Result<()> {
        unsupported("advise_mr")
    }

    /// Gives every page that the range touches back to the system, as `MADV_DONTNEED` does. The
    /// pages then hold zeros, and on-demand regions fault on them again.
    ///
    /// # Safety
    ///
    /// The pages must be private and anonymous, and the caller's to write.
    unsafe fn discard_memory(&self, _start: *mut u8, _len: usize) -> Result<()> {
        unsupported("discard")
    }

    /// The program now has other pages in place of the region's. Only a checker cares.
    fn note_remapped(&self, _mr: MrHandle) {}

    /// Whether `HUGETLB` memory must come from the system's huge pages, or only be aligned as such.
    fn needs_real_huge_pages(&self) -> bool {
        true
    }

    /// Whether the device is known to have gone under it, so that only a new context can work.
    fn is_lost(&self) -> bool {
        false
    }

    /// Allocates `len` bytes on the device, aligned to 2^`log_align`.
    fn alloc_dm(&self, _len: usize, _log_align: u32) -> Result<DmHandle> {
        unsupported("alloc_dm")
    }

    /// Frees device memory; `EBUSY` while a region lies in it.
    unsafe fn free_dm(&self, _dm: DmHandle) -> Result<()> {
        unsupported("free_dm")
    }

    /// Copies out of device memory; `EFAULT` past its end.
    unsafe fn read_dm(&self, _dm: DmHandle, _offset: u64, _into: &mut [u8]) -> Result<()> {
        unsupported("memcpy_from_dm")
    }

    /// Copies into device memory; `EFAULT` past its end.
    unsafe fn write_dm(&self, _dm: DmHandle, _offset: u64, _from: &[u8]) -> Result<()> {
        unsupported("memcpy_to_dm")
    }

    /// Creates an unbound memory window, and gives its first key.
    unsafe fn alloc_mw(&self, _pd: PdHandle, _kind: WindowType) -> Result<(MwHandle, Rkey)> {
        unsupported("alloc_mw")
    }

    /// Posts the `BIND_MW` request of a type 1 window, and gives the key that it will have.
    unsafe fn bind_mw(&self, _qp: QpHandle, _request: &Wr<'_>) -> Result<Rkey> {
        unsupported("bind_mw")
    }

    /// Destroys a memory window, bound or not.
    unsafe fn dealloc_mw(&self, _mw: MwHandle) -> Result<()> {
        unsupported("dealloc_mw")
    }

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

    /// [`poll_cq`](Self::poll_cq) onto the end of `into`. A backend may build them in place.
    unsafe fn poll_into(
        &self,
        cq: CqHandle,
        max: usize,
        into: &mut Vec<Completion>,
    ) -> Result<usize> {
        // SAFETY: the caller's promise, and pushing calls no backend.
        unsafe { self.poll_cq(cq, max, &mut |completion| into.push(completion)) }
    }

    /// Blocks for the next completion, if the backend can do so without a task. `None` leaves the
    /// wait, and its failures, to [`watch`](Self::watch) and [`block_on`](Self::block_on).
    unsafe fn try_wait_cq(&self, _cq: CqHandle) -> Result<Option<Completion>> {
        Ok(None)
    }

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

    /// An XRC SRQ's number. On a device with DC, every SRQ has one.
    unsafe fn srq_number(&self, _srq: SrqHandle) -> Result<Srqn> {
        unsupported("get_srq_num")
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

    /// Tells the device that DC requests through `ah` share their congestion control with a QP's.
    unsafe fn map_ah_to_qp(&self, _ah: AhHandle, _qpn: Qpn) -> Result<()> {
        unsupported("map_ah_to_qp")
    }

    /// Takes a QP number that no QP will get, to tell rdma_cm's connections to one DCT apart.
    #[doc(hidden)]
    fn reserve_qpn(&self) -> Result<Qpn> {
        unsupported("reserve_qpn")
    }

    /// Gives back a number that this context has reserved.
    #[doc(hidden)]
    fn release_qpn(&self, _qpn: Qpn) -> Result<()> {
        unsupported("release_qpn")
    }

    /// Opens an XRC domain.
    fn open_xrcd(&self, _init: &XrcdInit<'_>) -> Result<XrcdHandle> {
        unsupported("open_xrcd")
    }

    /// Closes an XRC domain; `EBUSY` while a QP or SRQ uses this handle.
    unsafe fn close_xrcd(&self, _xrcd: XrcdHandle) -> Result<()> {
        unsupported("close_xrcd")
    }

    /// Creates a queue pair, in RESET.
    unsafe fn create_qp(&self, init: &QpInit) -> Result<QpInfo>;

    /// Gives another handle on the domain's `XRC_RECV` QP, which lives until all are destroyed.
    unsafe fn open_qp(&self, _xrcd: XrcdHandle, _qpn: Qpn, _tag: Tag) -> Result<QpInfo> {
        unsupported("open_qp")
    }

    /// A DCT's number, which it gets on its way to RTR.
    unsafe fn dct_number(&self, _qp: QpHandle) -> Result<Qpn> {
        unsupported("dct_number")
    }

    /// Lets a DC initiator's stream that is in error run again.
    unsafe fn reset_stream(&self, _qp: QpHandle, _stream: u16) -> Result<()> {
        unsupported("dci_stream_id_reset")
    }

    /// Paces a raw packet QP that is in RTS.
    unsafe fn set_rate_limit(&self, _qp: QpHandle, _limit: &RateLimit) -> Result<()> {
        unsupported("modify_qp_rate_limit")
    }

    /// Hands a multicast group's datagrams to a UD QP. RoCE ignores the LID.
    unsafe fn attach_mcast(&self, _qp: QpHandle, _gid: Gid, _lid: Lid) -> Result<()> {
        unsupported("attach_mcast")
    }

    /// Undoes [`attach_mcast`](Self::attach_mcast).
    unsafe fn detach_mcast(&self, _qp: QpHandle, _gid: Gid, _lid: Lid) -> Result<()> {
        unsupported("detach_mcast")
    }

    /// Applies the attributes in `attr.mask`. A refused modify changes nothing.
    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()>;

    /// A QP's attributes. The mask of the answer is empty.
    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr>;

    /// Destroys a QP; `EBUSY` while it has a multicast group or a flow. Its requests end without
    /// completions.
    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()>;

    /// Posts send requests, up to the first bad one.
    unsafe fn post_send(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<(), PostError>;

    /// Posts all of the requests or none, as `ibv_wr_start` to `ibv_wr_complete` do. An operation
    /// that is not among the QP's `send_ops` gives `EOPNOTSUPP`, unless the device takes it anyway.
    unsafe fn post_batch(&self, _qp: QpHandle, _requests: &[Wr<'_>]) -> Result<()> {
        unsupported("post_batch")
    }

    /// Posts receives, up to the first bad one.
    unsafe fn post_recv(&self, qp: QpHandle, requests: &[Recv]) -> Result<(), PostError>;

    /// Creates a work queue, in RESET.
    unsafe fn create_wq(&self, _pd: PdHandle, _init: &WqInit) -> Result<WqInfo> {
        unsupported("create_wq")
    }

    /// Changes a work queue's state or offloads.
    unsafe fn modify_wq(&self, _wq: WqHandle, _change: &WqChange) -> Result<()> {
        unsupported("modify_wq")
    }

    /// Destroys a work queue; `EBUSY` while it is in a table.
    unsafe fn destroy_wq(&self, _wq: WqHandle) -> Result<()> {
        unsupported("destroy_wq")
    }

    /// Posts receives to a work queue, up to the first bad one.
    unsafe fn post_wq_recv(&self, _wq: WqHandle, _requests: &[Recv]) -> Result<(), PostError> {
        unsupported("post_wq_recv").map_err(|error| PostError::new(0, error))
    }

    /// Creates an indirection table; `EINVAL` unless its length is a power of two.
    unsafe fn create_table(&self, _wqs: &[WqHandle]) -> Result<TableHandle> {
        unsupported("create_rwq_ind_table")
    }

    /// Destroys an indirection table; `EBUSY` while a QP uses it.
    unsafe fn destroy_table(&self, _table: TableHandle) -> Result<()> {
        unsupported("destroy_rwq_ind_table")
    }

    /// Steers the frames that match `rule` to a QP, and counts them in `counters`.
    unsafe fn create_flow(
        &self,
        _qp: QpHandle,
        _rule: &FlowRule,
        _counters: Option<CountersHandle>,
    ) -> Result<FlowHandle> {
        unsupported("create_flow")
    }

    /// Removes a steering rule.
    unsafe fn destroy_flow(&self, _flow: FlowHandle) -> Result<()> {
        unsupported("destroy_flow")
    }

    /// Creates an empty set of flow counters.
    fn create_counters(&self) -> Result<CountersHandle> {
        unsupported("create_counters")
    }

    /// Has the counter at `index` count `kind`; `EBUSY` while a flow uses the set.
    unsafe fn attach_counter(
        &self,
        _counters: CountersHandle,
        _index: u32,
        _kind: CounterKind,
    ) -> Result<()> {
        unsupported("attach_counters_point_flow")
    }

    /// Reads the counters, by their index; `EINVAL` unless a flow uses the set.
    unsafe fn read_counters(&self, _counters: CountersHandle, _into: &mut [u64]) -> Result<()> {
        unsupported("read_counters")
    }

    /// Destroys a set of flow counters; `EBUSY` while a flow uses it.
    unsafe fn destroy_counters(&self, _counters: CountersHandle) -> Result<()> {
        unsupported("destroy_counters")
    }

    /// The rdma_cm of this device's host. It must be dropped before the context.
    unsafe fn connection_manager(&self) -> Result<Box<dyn cm::Manager>> {
        unsupported("create_event_channel")
    }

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
