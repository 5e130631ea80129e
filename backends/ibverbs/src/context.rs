//! The `Verbs` trait on an open `ibv_context`.
//!
//! A handle is the address of the library's object, or of a box that holds it with what the
//! library does not remember. The trait's callers promise that it is live.

use std::ptr;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use rdma_sys::{self as c, ibv_rereg_mr_flags as Rereg, ibv_srq_attr_mask as SrqMask};
use verbsim_api::{
    Access, AhAttr, AhHandle, Arm, AsyncEvent, ChannelHandle, Completion, CqHandle, CqInit,
    DeviceAttr, Errno, Error, EventKind, GidEntry, Lkey, MrChange, MrHandle, MrInfo, MrInit,
    PdHandle, PortAttr, PostError, QpAttr, QpHandle, QpInfo, QpInit, Recv, Result, Rkey, Source,
    SrqAttr, SrqChange, SrqHandle, SrqInit, Subject, Tag, Verbs, WatchId, Wr,
};

use crate::convert;
use crate::cq::Cq;
use crate::post::post_receives;
use crate::provider::Provider;
use crate::qp::Qp;
use crate::reactor::{self, Awaited, Reactor};
use crate::sys::{
    _ibv_query_gid_table, RawAsyncEvent, Zeroed, check, check_read, created, extended_op, failure,
    handle_of, int, last_errno, object_of, set_nonblocking, tag_of, unsupported, user_context,
};

/// A CQ has no descriptor, so a wait for one spins this often, and then looks after each nap.
const SPINS: u32 = 2000;
const NAP: Duration = Duration::from_micros(100);

pub struct HwContext {
    raw: *mut c::ibv_context,
    provider: Provider,
    reactor: Reactor,
}

// SAFETY: libibverbs lets any thread use a context and its objects, and locks them itself.
unsafe impl Send for HwContext {}
// SAFETY: as above.
unsafe impl Sync for HwContext {}

struct Mr {
    raw: *mut c::ibv_mr,
    iova: u64,
}

fn boxed<T>(object: T) -> u64 {
    handle_of(Box::into_raw(Box::new(object)))
}

/// # Safety
///
/// `handle` must come from `boxed::<T>`, and stay live for `'a`.
#[inline]
unsafe fn unboxed<'a, T>(handle: u64) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*object_of(handle) }
}

/// Destroys the library's object and, if that works, the box around it.
///
/// # Safety
///
/// `handle` must come from `boxed::<T>`, and nothing else may be using it.
unsafe fn destroy_boxed<T>(
    call: &'static str,
    handle: u64,
    destroy: impl FnOnce(&T) -> i32,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        check(call, destroy(unboxed(handle)))?;
        drop(Box::from_raw(object_of::<T>(handle)));
    }
    Ok(())
}

/// # Safety
///
/// `handle` must be a live MR's.
unsafe fn mr_info(handle: u64) -> MrInfo {
    // SAFETY: the caller's promise.
    unsafe {
        let mr = unboxed::<Mr>(handle);
        MrInfo::new(MrHandle(handle), Lkey((*mr.raw).lkey), Rkey((*mr.raw).rkey), mr.iova)
    }
}

fn default_iova(start: *mut u8, access: Access) -> u64 {
    if access.contains(Access::ZERO_BASED) { 0 } else { start.addr() as u64 }
}

/// # Safety
///
/// The event must not have been acknowledged: until then its object cannot be destroyed.
pub unsafe fn subject_of(event: &RawAsyncEvent) -> Subject {
    use EventKind as E;
    // SAFETY: the kind says which form the union has.
    unsafe {
        match EventKind(event.event_type) {
            E::CQ_ERR => Subject::Cq(tag_of((*event.element.cq).cq_context)),
            E::SRQ_ERR | E::SRQ_LIMIT_REACHED => {
                Subject::Srq(tag_of((*event.element.srq).srq_context))
            }
            E::QP_FATAL
            | E::QP_REQ_ERR
            | E::QP_ACCESS_ERR
            | E::COMM_EST
            | E::SQ_DRAINED
            | E::PATH_MIG
            | E::PATH_MIG_ERR
            | E::QP_LAST_WQE_REACHED => Subject::Qp(tag_of((*event.element.qp).qp_context)),
            E::PORT_ACTIVE
            | E::PORT_ERR
            | E::LID_CHANGE
            | E::PKEY_CHANGE
            | E::SM_CHANGE
            | E::CLIENT_REREGISTER
            | E::GID_CHANGE => Subject::Port(event.element.port_num as u8),
            _ => Subject::Device,
        }
    }
}

impl HwContext {
    /// # Safety
    ///
    /// `device` must be in a device list that has not been freed.
    pub unsafe fn open(device: *mut c::ibv_device) -> Result<Self> {
        // SAFETY: the caller's promise; the descriptor is the new context's.
        unsafe {
            let raw = created("open_device", c::ibv_open_device(device))?;
            let mut context = Self { raw, provider: Provider::Other, reactor: Reactor::default() };
            context.provider = Provider::of((*raw).device, context.query_device()?.vendor_id);
            set_nonblocking((*raw).async_fd)?;
            Ok(context)
        }
    }
}

impl Drop for HwContext {
    fn drop(&mut self) {
        // SAFETY: the context is open, and nobody else has it.
        unsafe { c::ibv_close_device(self.raw) };
    }
}

// SAFETY: the device reaches memory only through keys, and the kernel revokes those before a
// deregistration or a close returns. `provider` and `post` deal with the providers' exceptions.
unsafe impl Verbs for HwContext {
    fn query_device(&self) -> Result<DeviceAttr> {
        let mut attr = c::ibv_device_attr_ex::zeroed();
        // SAFETY: the context is open, and `attr` has the size that is passed.
        unsafe {
            let code = extended_op!(self.raw, query_device_ex).map_or(libc::EOPNOTSUPP, |query| {
                query(self.raw, ptr::null(), &mut attr, size_of::<c::ibv_device_attr_ex>())
            });
            let code = match code {
                libc::EOPNOTSUPP | libc::ENOSYS => {
                    c::ibv_query_device(self.raw, &mut attr.orig_attr)
                }
                code => code,
            };
            check("query_device", code)?;
            Ok(convert::device_from_c(&attr, (*self.raw).num_comp_vectors))
        }
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = c::ibv_port_attr::zeroed();
        // SAFETY: the context is open. The exported call fills an older, shorter form of the struct.
        check("query_port", unsafe { c::ibv_query_port(self.raw, port, (&raw mut attr).cast()) })?;
        Ok(convert::port_from_c(&attr))
    }

    fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.query_port(port)?;
        // The one call returns the tables of all ports, and fails if they do not fit.
        let ports = 1..=self.query_device()?.port_count;
        let room = ports
            .map(|port| Ok(self.query_port(port)?.gid_tbl_len as usize))
            .sum::<Result<usize>>()?;
        let mut table: Vec<_> =
            std::iter::repeat_with(c::ibv_gid_entry::zeroed).take(room).collect();
        // SAFETY: the context is open, and `table` has `room` entries of the size that is passed.
        let filled = unsafe {
            _ibv_query_gid_table(
                self.raw,
                table.as_mut_ptr(),
                room,
                0,
                size_of::<c::ibv_gid_entry>(),
            )
        };
        let filled = usize::try_from(filled)
            .map_err(|_| failure("query_gid", Errno(int(filled.unsigned_abs()))))?;
        let ours = table.iter().take(filled).filter(|entry| entry.port_num == u32::from(port));
        Ok(ours.map(convert::gid_entry_from_c).collect())
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: the context is open, and `pkey` is valid for the write.
        check("query_pkey", unsafe { c::ibv_query_pkey(self.raw, port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }

    fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        let mut event = RawAsyncEvent::zeroed();
        // SAFETY: the context is open, the layouts are the same, and the acknowledgement comes last.
        unsafe {
            if !check_read(
                "get_async_event",
                c::ibv_get_async_event(self.raw, (&raw mut event).cast()),
            )? {
                return Ok(None);
            }
            let subject = subject_of(&event);
            c::ibv_ack_async_event((&raw mut event).cast());
            Ok(Some(AsyncEvent::new(EventKind(event.event_type), subject)))
        }
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        // SAFETY: the context is open.
        Ok(PdHandle(handle_of(created("alloc_pd", unsafe { c::ibv_alloc_pd(self.raw) })?)))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        // SAFETY: the handle is live.
        check("dealloc_pd", unsafe { c::ibv_dealloc_pd(object_of(pd.0)) })
    }

    unsafe fn reg_mr(&self, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        let verbsim_api::MrSource::Host(start) = init.source else {
            return Err(unsupported("reg_mr"));
        };
        let iova = init.iova.unwrap_or(default_iova(start, init.access));
        // SAFETY: the handle is live, and the caller vouches for the memory.
        unsafe {
            let raw = c::ibv_reg_mr_iova2(
                object_of(pd.0),
                start.cast(),
                init.len,
                iova,
                init.access.bits(),
            );
            Ok(mr_info(boxed(Mr { raw: created("reg_mr", raw)?, iova })))
        }
    }

    unsafe fn rereg_mr(&self, handle: MrHandle, change: &MrChange) -> Result<MrInfo> {
        let flag = |is_set: bool, flag: Rereg| if is_set { flag.0.cast_signed() } else { 0 };
        let flags = flag(change.pd.is_some(), Rereg::IBV_REREG_MR_CHANGE_PD)
            | flag(change.access.is_some(), Rereg::IBV_REREG_MR_CHANGE_ACCESS)
            | flag(change.memory.is_some(), Rereg::IBV_REREG_MR_CHANGE_TRANSLATION);
        let pd = change.pd.map_or(ptr::null_mut(), |pd| object_of(pd.0));
        let (start, len) = change.memory.unwrap_or((ptr::null_mut(), 0));
        let access = change.access.unwrap_or_default();
        // SAFETY: the handles are live, nothing else uses the MR's, and the caller vouches for the memory.
        unsafe {
            let mr = &mut *object_of::<Mr>(handle.0);
            match c::ibv_rereg_mr(mr.raw, flags, pd, start.cast(), len, access.bits().cast_signed())
            {
                // The second says that only the fork protection of the old pages was not lifted.
                0 | c::ibv_rereg_mr_err_code::IBV_REREG_MR_ERR_DO_FORK_OLD => {}
                _ => return Err(failure("rereg_mr", last_errno())),
            }
            if change.memory.is_some() {
                mr.iova = default_iova(start, access);
            }
            Ok(mr_info(handle.0))
        }
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { destroy_boxed("dereg_mr", mr.0, |mr: &Mr| c::ibv_dereg_mr(mr.raw)) }
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        // SAFETY: the context is open, and the channel and its descriptor are new.
        unsafe {
            let channel = created("create_comp_channel", c::ibv_create_comp_channel(self.raw))?;
            set_nonblocking((*channel).fd)
                .inspect_err(|_| _ = c::ibv_destroy_comp_channel(channel))?;
            Ok(ChannelHandle(handle_of(channel)))
        }
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        // SAFETY: the handle is live.
        check("destroy_comp_channel", unsafe { c::ibv_destroy_comp_channel(object_of(channel.0)) })
    }

    unsafe fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<Tag>> {
        let (mut cq, mut tag) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the handle is live, and the CQ cannot be destroyed before the acknowledgement.
        unsafe {
            if !check_read(
                "get_cq_event",
                c::ibv_get_cq_event(object_of(channel.0), &mut cq, &mut tag),
            )? {
                return Ok(None);
            }
            c::ibv_ack_cq_events(cq, 1);
        }
        Ok(Some(tag_of(tag)))
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<CqHandle> {
        // SAFETY: the context is open, and the channel is live.
        Ok(CqHandle(boxed(unsafe { Cq::create(self.raw, init) }?)))
    }

    unsafe fn cq_capacity(&self, cq: CqHandle) -> Result<u32> {
        // SAFETY: the handle is live. A resize on another thread may write the field.
        Ok(unsafe { (&raw const (*unboxed::<Cq>(cq.0).raw).cqe).read_volatile() }.unsigned_abs())
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<()> {
        // SAFETY: the handle is live.
        check("resize_cq", unsafe { c::ibv_resize_cq(unboxed::<Cq>(cq.0).raw, int(entries)) })
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { destroy_boxed("destroy_cq", cq.0, |cq: &Cq| c::ibv_destroy_cq(cq.raw)) }
    }

    unsafe fn poll_cq(
        &self,
        cq: CqHandle,
        max: usize,
        each: &mut dyn FnMut(Completion),
    ) -> Result<usize> {
        // SAFETY: the handle is live, and `each` does not panic.
        unsafe { unboxed::<Cq>(cq.0).poll(max, each) }
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, arm: Arm) -> Result<()> {
        let solicited_only = (arm == Arm::Solicited).into();
        // SAFETY: the handle is live.
        check("req_notify_cq", unsafe {
            c::ibv_req_notify_cq(unboxed::<Cq>(cq.0).raw, solicited_only)
        })
    }

    unsafe fn create_srq(&self, pd: PdHandle, init: &SrqInit) -> Result<SrqHandle> {
        let attr = c::ibv_srq_attr { max_wr: init.max_wr, max_sge: init.max_sge, srq_limit: 0 };
        let mut init = c::ibv_srq_init_attr { srq_context: user_context(init.tag), attr };
        // SAFETY: the handle is live.
        Ok(SrqHandle(handle_of(created("create_srq", unsafe {
            c::ibv_create_srq(object_of(pd.0), &mut init)
        })?)))
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, change: &SrqChange) -> Result<()> {
        let mask = change.max_wr.map_or(0, |_| SrqMask::IBV_SRQ_MAX_WR.0)
            | change.limit.map_or(0, |_| SrqMask::IBV_SRQ_LIMIT.0);
        let (max_wr, srq_limit) = (change.max_wr.unwrap_or(0), change.limit.unwrap_or(0));
        let mut attr = c::ibv_srq_attr { max_wr, max_sge: 0, srq_limit };
        // SAFETY: the handle is live.
        check("modify_srq", unsafe {
            c::ibv_modify_srq(object_of(srq.0), &mut attr, mask.cast_signed())
        })
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        let mut queried = c::ibv_srq_attr::zeroed();
        // SAFETY: the handle is live.
        check("query_srq", unsafe { c::ibv_query_srq(object_of(srq.0), &mut queried) })?;
        let mut attr = SrqAttr::default();
        (attr.max_wr, attr.max_sge, attr.limit) =
            (queried.max_wr, queried.max_sge, queried.srq_limit);
        Ok(attr)
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        // SAFETY: the handle is live.
        check("destroy_srq", unsafe { c::ibv_destroy_srq(object_of(srq.0)) })
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live, and the list outlives the call.
        post_receives("post_srq_recv", requests, |list, bad| unsafe {
            c::ibv_post_srq_recv(object_of(srq.0), list, bad)
        })
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        // SAFETY: the handle is live.
        let ah = unsafe { c::ibv_create_ah(object_of(pd.0), &mut convert::ah_to_c(attr)) };
        Ok(AhHandle(handle_of(created("create_ah", ah)?)))
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        // SAFETY: the handle is live.
        check("destroy_ah", unsafe { c::ibv_destroy_ah(object_of(ah.0)) })
    }

    unsafe fn create_qp(&self, init: &QpInit) -> Result<QpInfo> {
        let pd = init.pd.ok_or_else(|| unsupported("create_qp"))?;
        let Some((send_cq, recv_cq)) = init.send_cq.zip(init.recv_cq) else {
            return Err(Error::new(Errno::EINVAL, "a QP needs a send CQ and a receive CQ")
                .in_call("create_qp"));
        };
        // SAFETY: the handles are live.
        let (qp, caps) = unsafe {
            Qp::create(
                self.provider,
                object_of(pd.0),
                init,
                [unboxed(send_cq.0), unboxed(recv_cq.0)],
            )?
        };
        let qpn = qp.qpn;
        Ok(QpInfo::new(QpHandle(boxed(qp)), qpn, caps))
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).modify(attr) }
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).query() }
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { destroy_boxed("destroy_qp", qp.0, |qp: &Qp| c::ibv_destroy_qp(qp.raw)) }
    }

    unsafe fn post_send(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<(), PostError> {
        // SAFETY: the handles are live.
        unsafe { unboxed::<Qp>(qp.0).post_list(requests) }
    }

    unsafe fn post_batch(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe {
            let qp = unboxed::<Qp>(qp.0);
            qp.post_batch(requests).map_err(|error| qp.name(error.in_call("post_batch")))
        }
    }

    unsafe fn post_recv(&self, qp: QpHandle, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).post_recv(requests) }
    }

    unsafe fn connection_manager(&self) -> Result<Box<dyn verbsim_api::cm::Manager>> {
        // SAFETY: the context is open, and the caller drops the manager first.
        unsafe { crate::cm::open(self.raw) }
    }

    fn now(&self) -> Duration {
        reactor::now()
    }

    unsafe fn watch(&self, source: Source, waker: Waker) -> Result<WatchId> {
        // SAFETY: the context is open, and the handle in `source` is live.
        let awaited = unsafe {
            match source {
                Source::Cq(cq) => {
                    let count = |waits: u32| (waits < SPINS).then_some(waits + 1);
                    if unboxed::<Cq>(cq.0)
                        .vain_waits
                        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, count)
                        .is_ok()
                    {
                        waker.wake();
                        return Ok(Reactor::FIRED);
                    }
                    Awaited::Time(reactor::now() + NAP)
                }
                Source::Channel(channel) => {
                    Awaited::Readable((*object_of::<c::ibv_comp_channel>(channel.0)).fd)
                }
                Source::AsyncEvent => Awaited::Readable((*self.raw).async_fd),
                Source::Time(at) => Awaited::Time(at),
                _ => return Err(unsupported("wait")),
            }
        };
        self.reactor.watch(awaited, waker)
    }

    fn unwatch(&self, watch: WatchId) {
        self.reactor.unwatch(watch);
    }
}
