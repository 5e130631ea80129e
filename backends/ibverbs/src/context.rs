//! The `Verbs` trait on an open `ibv_context`. Verbs that need more than a call have modules.
//!
//! A handle is the address of the library's object, or of a box that holds it with what the
//! library does not remember. The trait's callers promise that it is live.

use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use rdma_sys as c;
use verbsim_api::{
    Advice, AdviseFlags, AhAttr, AhHandle, Arm, AsyncEvent, ChannelHandle, Completion, CounterKind,
    CountersHandle, CqHandle, CqInit, DeviceAttr, DmHandle, FlowHandle, FlowRule, Gid, GidEntry,
    Lid, MrChange, MrHandle, MrInfo, MrInit, MwHandle, PdHandle, PortAttr, PostError, QpAttr,
    QpHandle, QpInfo, QpInit, Qpn, RateLimit, Recv, Result, Rkey, Sge, Source, SrqAttr, SrqChange,
    SrqHandle, SrqInit, Srqn, TableHandle, Tag, TdHandle, Verbs, WatchId, WindowType, WqChange,
    WqHandle, WqInfo, WqInit, Wr, XrcdHandle, XrcdInit,
};

use crate::cq::Cq;
use crate::nic::Nic;
use crate::post::post_receives;
use crate::qp::Qp;
use crate::reactor::{self, Awaited, Reactor};
use crate::sys::{
    boxed, call_extended, check, created, destroy_boxed, handle_of, int, object_of, unboxed,
    unsupported,
};
use crate::{convert, event, memory, srq, wq};

/// A CQ has no descriptor, so a wait for one spins this often, and then looks after each nap.
const SPINS: u32 = 2000;
const NAP: Duration = Duration::from_micros(100);

pub struct HwContext {
    nic: Nic,
    reactor: Reactor,
}

impl HwContext {
    pub fn new(nic: Nic) -> Self {
        Self { nic, reactor: Reactor::default() }
    }

    #[cfg(test)]
    pub fn nic(&self) -> &Nic {
        &self.nic
    }
}

// SAFETY: the device reaches memory only through keys, and the kernel revokes those before a
// deregistration or a close returns. `provider` and `post` deal with the providers' exceptions.
unsafe impl Verbs for HwContext {
    fn query_device(&self) -> Result<DeviceAttr> {
        self.nic.query_device()
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.nic.query_port(port)
    }

    fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.nic.query_gids(port)
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        self.nic.query_pkey(port, index)
    }

    fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.nic.get_async_event()
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        // SAFETY: the context is open.
        Ok(PdHandle(handle_of(created("alloc_pd", unsafe { c::ibv_alloc_pd(self.nic.raw) })?)))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.dealloc_pd(pd) }
    }

    fn alloc_td(&self) -> Result<TdHandle> {
        self.nic.alloc_td()
    }

    unsafe fn dealloc_td(&self, td: TdHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.dealloc_td(td) }
    }

    unsafe fn alloc_parent_domain(&self, pd: PdHandle, td: Option<TdHandle>) -> Result<PdHandle> {
        // SAFETY: the handles are live.
        unsafe { self.nic.alloc_parent_domain(pd, td) }
    }

    unsafe fn reg_mr(&self, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        // SAFETY: the handles are live, and the caller vouches for the memory.
        unsafe { self.nic.reg_mr(pd, init) }
    }

    unsafe fn rereg_mr(&self, mr: MrHandle, change: &MrChange) -> Result<MrInfo> {
        // SAFETY: as for `reg_mr`, and nothing else uses the MR's handle.
        unsafe { self.nic.rereg_mr(mr, change) }
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.dereg_mr(mr) }
    }

    unsafe fn advise_mr(
        &self,
        pd: PdHandle,
        advice: Advice,
        flags: AdviseFlags,
        ranges: &[Sge],
    ) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.advise_mr(pd, advice, flags, ranges) }
    }

    unsafe fn discard_memory(&self, start: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the pages are the caller's to write.
        unsafe { memory::discard(start, len) }
    }

    fn alloc_dm(&self, len: usize, log_align: u32) -> Result<DmHandle> {
        self.nic.alloc_dm(len, log_align)
    }

    unsafe fn free_dm(&self, dm: DmHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call_extended!(check("free_dm"), self.nic.raw, free_dm(object_of(dm.0))) }
    }

    unsafe fn read_dm(&self, dm: DmHandle, offset: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { memory::read_dm(dm, offset, into) }
    }

    unsafe fn write_dm(&self, dm: DmHandle, offset: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { memory::write_dm(dm, offset, from) }
    }

    unsafe fn alloc_mw(&self, pd: PdHandle, kind: WindowType) -> Result<(MwHandle, Rkey)> {
        // SAFETY: the handle is live.
        unsafe { self.nic.alloc_mw(pd, kind) }
    }

    unsafe fn bind_mw(&self, qp: QpHandle, request: &Wr<'_>) -> Result<Rkey> {
        // SAFETY: the handles are live.
        unsafe { unboxed::<Qp>(qp.0).bind_type_1(&self.nic, request) }
    }

    unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.dealloc_mw(mw) }
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.nic.create_channel()
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        // SAFETY: the handle is live.
        check("destroy_comp_channel", unsafe { c::ibv_destroy_comp_channel(object_of(channel.0)) })
    }

    unsafe fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<Tag>> {
        // SAFETY: the handle is live.
        unsafe { event::get_cq_event(channel) }
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<CqHandle> {
        // SAFETY: the channel is live.
        Ok(CqHandle(boxed(unsafe { Cq::create(&self.nic, init) }?)))
    }

    unsafe fn cq_capacity(&self, cq: CqHandle) -> Result<u32> {
        // SAFETY: the handle is live.
        Ok(unsafe { unboxed::<Cq>(cq.0).capacity() })
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<()> {
        // SAFETY: the handle is live.
        check("resize_cq", unsafe { c::ibv_resize_cq(unboxed::<Cq>(cq.0).raw, int(entries)) })
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        // Destroying an XRC SRQ goes on to use its CQ.
        let _xrc_srqs = self.nic.xrc_srqs.read();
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

    unsafe fn poll_into(
        &self,
        cq: CqHandle,
        max: usize,
        into: &mut Vec<Completion>,
    ) -> Result<usize> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Cq>(cq.0).poll_into(max, into) }
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, arm: Arm) -> Result<()> {
        let solicited_only = (arm == Arm::Solicited).into();
        // SAFETY: the handle is live.
        check("req_notify_cq", unsafe {
            c::ibv_req_notify_cq(unboxed::<Cq>(cq.0).raw, solicited_only)
        })
    }

    unsafe fn create_srq(&self, pd: PdHandle, init: &SrqInit) -> Result<SrqHandle> {
        // SAFETY: the handles are live.
        unsafe { self.nic.create_srq(pd, init) }
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, change: &SrqChange) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { srq::modify(srq, change) }
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        // SAFETY: the handle is live.
        unsafe { srq::query(srq) }
    }

    unsafe fn srq_number(&self, srq: SrqHandle) -> Result<Srqn> {
        // SAFETY: the handle is live.
        unsafe { self.nic.srq_number(srq) }
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.destroy_srq(srq) }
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

    unsafe fn map_ah_to_qp(&self, ah: AhHandle, qpn: Qpn) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.provider.map_ah_to_qp(object_of(ah.0), qpn) }
    }

    fn open_xrcd(&self, init: &XrcdInit<'_>) -> Result<XrcdHandle> {
        self.nic.open_xrcd(init)
    }

    unsafe fn close_xrcd(&self, xrcd: XrcdHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call_extended!(check("close_xrcd"), self.nic.raw, close_xrcd(object_of(xrcd.0))) }
    }

    unsafe fn create_qp(&self, init: &QpInit) -> Result<QpInfo> {
        // SAFETY: the handles are live.
        unsafe { self.nic.create_qp(init) }
    }

    unsafe fn open_qp(&self, xrcd: XrcdHandle, qpn: Qpn, tag: Tag) -> Result<QpInfo> {
        // SAFETY: the handle is live.
        unsafe { self.nic.open_qp(xrcd, qpn, tag) }
    }

    unsafe fn dct_number(&self, qp: QpHandle) -> Result<Qpn> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0) }.dct_number()
    }

    unsafe fn reset_stream(&self, qp: QpHandle, stream: u16) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).reset_stream(&self.nic, stream) }
    }

    unsafe fn set_rate_limit(&self, qp: QpHandle, limit: &RateLimit) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).set_rate_limit(&self.nic, limit) }
    }

    unsafe fn attach_mcast(&self, qp: QpHandle, gid: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).change_group("attach_mcast", c::ibv_attach_mcast, gid, lid) }
    }

    unsafe fn detach_mcast(&self, qp: QpHandle, gid: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).change_group("detach_mcast", c::ibv_detach_mcast, gid, lid) }
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).modify(&self.nic, attr) }
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).query() }
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { destroy_boxed("destroy_qp", qp.0, |qp: &Qp| qp.destroy(&self.nic)) }
    }

    unsafe fn post_send(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<(), PostError> {
        // SAFETY: the handles are live.
        unsafe { unboxed::<Qp>(qp.0).post_list(&self.nic, requests) }
    }

    unsafe fn post_batch(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { unboxed::<Qp>(qp.0).post_batch(&self.nic, requests) }
    }

    unsafe fn post_recv(&self, qp: QpHandle, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { unboxed::<Qp>(qp.0).post_recv(requests) }
    }

    unsafe fn create_wq(&self, pd: PdHandle, init: &WqInit) -> Result<WqInfo> {
        // SAFETY: the handles are live.
        unsafe { self.nic.create_wq(pd, init) }
    }

    unsafe fn modify_wq(&self, wq: WqHandle, change: &WqChange) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.modify_wq(wq, change) }
    }

    unsafe fn destroy_wq(&self, wq: WqHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.destroy_wq(wq) }
    }

    unsafe fn post_wq_recv(&self, wq: WqHandle, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { wq::post_recv(wq, requests) }
    }

    unsafe fn create_table(&self, wqs: &[WqHandle]) -> Result<TableHandle> {
        // SAFETY: the handles are live.
        unsafe { self.nic.create_table(wqs) }
    }

    unsafe fn destroy_table(&self, table: TableHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.destroy_table(table) }
    }

    unsafe fn create_flow(
        &self,
        qp: QpHandle,
        rule: &FlowRule,
        counters: Option<CountersHandle>,
    ) -> Result<FlowHandle> {
        // SAFETY: the handles are live.
        unsafe { self.nic.create_flow(unboxed(qp.0), rule, counters) }
    }

    unsafe fn destroy_flow(&self, flow: FlowHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.destroy_flow(flow) }
    }

    fn create_counters(&self) -> Result<CountersHandle> {
        self.nic.create_counters()
    }

    unsafe fn attach_counter(
        &self,
        counters: CountersHandle,
        index: u32,
        kind: CounterKind,
    ) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.attach_counter(counters, index, kind) }
    }

    unsafe fn read_counters(&self, counters: CountersHandle, into: &mut [u64]) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.read_counters(counters, into) }
    }

    unsafe fn destroy_counters(&self, counters: CountersHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.nic.destroy_counters(counters) }
    }

    unsafe fn connection_manager(&self) -> Result<Box<dyn verbsim_api::cm::Manager>> {
        let tables = (1..=self.nic.port_count).filter_map(|port| self.query_gids(port).ok());
        let gids = tables.flatten().filter(|entry| entry.gid_type == verbsim_api::GidType::ROCE_V2);
        // SAFETY: the context is open, and the caller drops the manager first.
        unsafe { crate::cm::open(self.nic.raw, gids.map(|entry| entry.gid.ip()).collect()) }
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
                Source::AsyncEvent => Awaited::Readable((*self.nic.raw).async_fd),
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
