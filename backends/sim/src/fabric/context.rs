//! The `Verbs` trait on a simulated device.
#![allow(unsafe_code)]

mod calls;
mod lost;
mod poll;

use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use verbsim_api::{
    Advice, AdviseFlags, AhAttr, AhHandle, Arm, AsyncEvent, ChannelHandle, Completion, CounterKind,
    CountersHandle, CqHandle, CqInit, DeviceAttr, DmHandle, Errno, Error, FlowHandle, FlowRule,
    Gid, GidEntry, Lid, MrChange, MrHandle, MrInfo, MrInit, MwHandle, PdHandle, PortAttr,
    PostError, QpAttr, QpHandle, QpInfo, QpInit, Qpn, RateLimit, Recv, Result, Rkey, Sge, Source,
    SrqAttr, SrqChange, SrqHandle, SrqInit, Srqn, TableHandle, Tag, TdHandle, Verbs, WatchId,
    WindowType, WqChange, WqHandle, WqInfo, WqInit, Wr, XrcdHandle, XrcdInit, cm,
};

use super::process_memory;
use super::remote::Keepsake;
use super::shared::Shared;
use super::watchers::Awaited;
use super::world::World;
use crate::model::{ContextId, FileId, Late, Queue, Ring, Span, Time};

pub(super) struct SimContext {
    shared: Arc<Shared>,
    nic: u32,
    id: ContextId,
    is_unkind: bool,
    _keeps: Option<Keepsake>,
}

impl SimContext {
    pub fn open(shared: Arc<Shared>, nic: u32, keeps: Option<Keepsake>) -> Self {
        let (id, is_unkind) = shared.with(|world| {
            world.report_to_listener();
            (world.open_context(nic), world.is_unkind())
        });
        Self { shared, nic, id, is_unkind, _keeps: keeps }
    }

    /// What is left to wait for, if `source` is not ready yet.
    fn awaited(&self, world: &mut World, source: Source) -> Result<Option<Awaited>> {
        let queue = match source {
            Source::Time(at) => {
                let at = Time::ZERO + at;
                return Ok((at > world.io.now).then_some(Awaited::Time(at)));
            }
            Source::Cq(cq) => Queue::Cq(cq),
            Source::Channel(channel) => Queue::Channel(channel),
            Source::AsyncEvent => Queue::Events(self.id),
            _ => return Err(Error::from_errno(Errno::EOPNOTSUPP)),
        };
        if let Some(lost) = world.lost(self.nic, self.id) {
            return lost.end_wait(queue).map(|()| None);
        }
        Ok((!self.nic(world).is_ready(queue)?).then_some(Awaited::Queue(self.nic, queue)))
    }
}

impl Drop for SimContext {
    fn drop(&mut self) {
        _ = self.shared.try_with(|world| {
            world.drain();
            world.nics[self.nic as usize].check_closing(&mut world.io, self.id);
            world.forget_lost(self.nic, self.id);
            world.nics[self.nic as usize].close(&mut world.io, self.id);
        });
    }
}

// SAFETY: the model reaches memory only through keys that are registered at that moment, and
// closing the context removes its keys. A packet that points into a region never outlives the lock.
unsafe impl Verbs for SimContext {
    fn query_device(&self) -> Result<DeviceAttr> {
        self.instant("query_device", |nic| Ok(nic.query_device()))
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.slow("query_port", |nic, _, _| nic.query_port(port))
    }

    fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.instant("query_gid", |nic| Ok(nic.port(port)?.gids()))
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        self.instant("query_pkey", |nic| nic.port(port)?.query_pkey(index))
    }

    fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.look("get_async_event", Option::is_some, |nic| nic.get_async_event(self.id))
            .or_else(|error| self.without_device(error, |lost| lost.remains.next_event().map(Some)))
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        self.instant("alloc_pd", |nic| nic.alloc_pd(self.id))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.released(self.instant("dealloc_pd", |nic| nic.dealloc_pd(pd)))
    }

    fn alloc_td(&self) -> Result<TdHandle> {
        self.instant("alloc_td", |nic| nic.alloc_td(self.id))
    }

    unsafe fn dealloc_td(&self, td: TdHandle) -> Result<()> {
        self.released_by_library(self.instant("dealloc_td", |nic| nic.dealloc_td(td)))
    }

    unsafe fn alloc_parent_domain(&self, pd: PdHandle, td: Option<TdHandle>) -> Result<PdHandle> {
        self.instant("alloc_parent_domain", |nic| nic.alloc_parent_domain(pd, td))
    }

    unsafe fn reg_mr(&self, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        self.instant_with_io("reg_mr", |nic, io| nic.reg_mr(io, pd, init))
    }

    unsafe fn rereg_mr(&self, mr: MrHandle, change: &MrChange) -> Result<MrInfo> {
        self.slow("rereg_mr", |nic, io, _| nic.rereg_mr(io, mr, change))
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        self.released(self.slow("dereg_mr", |nic, io, _| nic.dereg_mr(io, mr)))
    }

    unsafe fn advise_mr(
        &self,
        pd: PdHandle,
        advice: Advice,
        flags: AdviseFlags,
        ranges: &[Sge],
    ) -> Result<()> {
        self.call("advise_mr", |world| {
            world.check_driver()?;
            let can_spend = matches!(world.clock, super::shared::Clock::Virtual(_));
            let nic = &mut world.nics[self.nic as usize];
            let took = nic.advise_mr(&mut world.io, pd, (advice, flags), ranges, can_spend)?;
            world.spend(took);
            Ok(())
        })
    }

    unsafe fn discard_memory(&self, start: *mut u8, len: usize) -> Result<()> {
        self.call("discard", |world| {
            world.check_driver()?;
            // SAFETY: the caller vouches for the pages, and the lock keeps the model out of them.
            let pages = unsafe { process_memory::discard(start, len) };
            world.on_host_of(self.nic, |nic| nic.invalidate(pages));
            Ok(())
        })
    }

    fn note_remapped(&self, mr: MrHandle) {
        _ = self.shared.try_with(|world| self.nic(world).note_remapped(mr));
    }

    fn needs_real_huge_pages(&self) -> bool {
        false
    }

    fn is_lost(&self) -> bool {
        self.shared.try_with(|world| world.lost(self.nic, self.id).is_some()).unwrap_or(false)
    }

    fn alloc_dm(&self, len: usize, log_align: u32) -> Result<DmHandle> {
        self.instant("alloc_dm", |nic| nic.alloc_dm(self.id, len, log_align))
    }

    unsafe fn free_dm(&self, dm: DmHandle) -> Result<()> {
        self.released(self.instant("free_dm", |nic| nic.free_dm(dm)))
    }

    unsafe fn read_dm(&self, dm: DmHandle, offset: u64, into: &mut [u8]) -> Result<()> {
        self.call("memcpy_from_dm", |world| {
            world.nics[self.nic as usize].read_dm(&mut world.io, dm, offset, into)?;
            world.idle()
        })
    }

    unsafe fn write_dm(&self, dm: DmHandle, offset: u64, from: &[u8]) -> Result<()> {
        self.instant_with_io("memcpy_to_dm", |nic, io| nic.write_dm(io, dm, offset, from))
    }

    unsafe fn alloc_mw(&self, pd: PdHandle, kind: WindowType) -> Result<(MwHandle, Rkey)> {
        self.instant("alloc_mw", |nic| nic.alloc_mw(pd, kind))
    }

    unsafe fn bind_mw(&self, qp: QpHandle, request: &Wr<'_>) -> Result<Rkey> {
        self.call("bind_mw", |world| {
            world.note_activity()?;
            world.nics[self.nic as usize].bind_mw(&mut world.io, qp, request)
        })
    }

    unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        self.released(self.slow("dealloc_mw", |nic, io, _| nic.dealloc_mw(io, mw)))
    }

    unsafe fn read_memory(&self, from: *const u8, into: &mut [u8]) -> Result<()> {
        self.call("read", |world| {
            world.io.note_peer_was_heard(&world.nics);
            // SAFETY: the caller vouches for the range, and the lock keeps the model out of it.
            unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
            let range = Span::pinned(from.addr(), into.len());
            world.on_host_of(self.nic, |nic| nic.note_host_access(range, false));
            world.idle()
        })
    }

    unsafe fn write_memory(&self, from: &[u8], to: *mut u8) -> Result<()> {
        self.call("write", |world| {
            world.check_driver()?;
            // SAFETY: the caller vouches for the range, and the lock keeps the model out of it.
            unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
            let range = Span::pinned(to.addr(), from.len());
            world.on_host_of(self.nic, |nic| nic.note_host_access(range, true));
            Ok(())
        })
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.instant("create_comp_channel", |nic| nic.create_channel(self.id))
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.released_by_library(
            self.instant("destroy_comp_channel", |nic| nic.destroy_channel(channel)),
        )
    }

    unsafe fn get_cq_event(&self, channel: ChannelHandle) -> Result<Option<Tag>> {
        self.look("get_cq_event", Option::is_some, |nic| nic.get_cq_event(channel))
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<CqHandle> {
        self.instant("create_cq", |nic| nic.create_cq(self.id, init))
    }

    unsafe fn cq_capacity(&self, cq: CqHandle) -> Result<u32> {
        self.instant("cq_capacity", |nic| nic.cq_capacity(cq))
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<()> {
        self.slow("resize_cq", |nic, _, _| nic.resize_cq(cq, entries))
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.released(self.instant("destroy_cq", |nic| nic.destroy_cq(cq)))
    }

    unsafe fn poll_cq(
        &self,
        cq: CqHandle,
        max: usize,
        each: &mut dyn FnMut(Completion),
    ) -> Result<usize> {
        self.poll(cq, max, &mut poll::Each(each))
    }

    unsafe fn poll_into(
        &self,
        cq: CqHandle,
        max: usize,
        into: &mut Vec<Completion>,
    ) -> Result<usize> {
        self.poll(cq, max, into)
    }

    unsafe fn try_wait_cq(&self, cq: CqHandle) -> Result<Option<Completion>> {
        self.try_wait(cq)
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, arm: Arm) -> Result<()> {
        self.may_stall(Late::Arming);
        self.call("req_notify_cq", |world| {
            world.expect_sleep();
            world.nics[self.nic as usize].req_notify_cq(&mut world.io, cq, arm)
        })
        .or_else(|error| self.without_device(error, |_| Some(())))
    }

    unsafe fn create_srq(&self, pd: PdHandle, init: &SrqInit) -> Result<SrqHandle> {
        self.numbered("create_srq", |nic| nic.create_srq(pd, init))
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, change: &SrqChange) -> Result<()> {
        self.slow("modify_srq", |nic, _, _| nic.modify_srq(srq, change))
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        self.look("query_srq", |_| false, |nic| nic.query_srq(srq))
    }

    unsafe fn srq_number(&self, srq: SrqHandle) -> Result<Srqn> {
        self.instant("get_srq_num", |nic| nic.srq_number(srq))
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.released(self.instant_with_io("destroy_srq", |nic, io| nic.destroy_srq(io, srq)))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, requests: &[Recv]) -> Result<(), PostError> {
        self.post(
            ("post_srq_recv", None),
            requests,
            |nic| nic.srq_is_starved(srq),
            |nic, io, requests| nic.post_srq_recv(io, srq, requests),
        )
        .or_else(|failed| {
            self.post_in_vain("post_srq_recv", failed, (Ring::Shared(srq), requests.len()))
        })
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        self.slow("create_ah", |nic, _, network| nic.create_ah(pd, attr, network))
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        self.released(self.slow("destroy_ah", |nic, io, _| nic.destroy_ah(io, ah)))
    }

    unsafe fn map_ah_to_qp(&self, ah: AhHandle, qpn: Qpn) -> Result<()> {
        self.instant("map_ah_to_qp", |nic| nic.map_ah_to_qp(ah, qpn))
    }

    fn reserve_qpn(&self) -> Result<Qpn> {
        self.numbered("reserve_qpn", |nic| nic.reserve_qpn(self.id))
    }

    fn release_qpn(&self, qpn: Qpn) -> Result<()> {
        self.released(self.call("release_qpn", |world| self.nic(world).release_qpn(self.id, qpn)))
    }

    fn open_xrcd(&self, init: &XrcdInit<'_>) -> Result<XrcdHandle> {
        self.call("open_xrcd", |world| {
            let file = init.file.map(|file| FileId::from_file(file.try_clone()?)).transpose()?;
            let domain = world.find_domain(self.nic, init, file.as_ref())?;
            self.nic(world).open_xrcd(self.id, domain, file)
        })
    }

    unsafe fn close_xrcd(&self, xrcd: XrcdHandle) -> Result<()> {
        self.released(self.instant("close_xrcd", |nic| nic.close_xrcd(xrcd)))
    }

    unsafe fn create_qp(&self, init: &QpInit) -> Result<QpInfo> {
        self.numbered("create_qp", |nic| nic.create_qp(self.id, init))
    }

    unsafe fn open_qp(&self, xrcd: XrcdHandle, qpn: Qpn, tag: Tag) -> Result<QpInfo> {
        self.call("open_qp", |world| {
            world.copy_target(self.nic, qpn);
            self.nic(world).open_qp(xrcd, qpn, tag)
        })
    }

    unsafe fn dct_number(&self, qp: QpHandle) -> Result<Qpn> {
        self.instant("dct_number", |nic| nic.dct_number(qp))
    }

    unsafe fn reset_stream(&self, qp: QpHandle, stream: u16) -> Result<()> {
        self.slow("dci_stream_id_reset", |nic, io, _| nic.reset_stream(io, qp, stream))
    }

    unsafe fn set_rate_limit(&self, qp: QpHandle, limit: &RateLimit) -> Result<()> {
        self.slow("modify_qp_rate_limit", |nic, io, _| nic.set_rate_limit(io, qp, limit))
    }

    unsafe fn attach_mcast(&self, qp: QpHandle, gid: Gid, lid: Lid) -> Result<()> {
        self.slow("attach_mcast", |nic, io, _| nic.attach_mcast(io, qp, gid, lid))
    }

    unsafe fn detach_mcast(&self, qp: QpHandle, gid: Gid, lid: Lid) -> Result<()> {
        self.released(self.slow("detach_mcast", |nic, io, _| nic.detach_mcast(io, qp, gid, lid)))
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()> {
        let driven = self.shared.try_with(World::check_driver).flatten();
        driven.map_err(|error| error.in_call("modify_qp"))?;
        self.slow_on("modify_qp", Some(qp), |nic, io, network| nic.modify_qp(io, qp, attr, network))
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        self.look("query_qp", |_| false, |nic| nic.query_qp(qp))
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.released(self.slow_on("destroy_qp", Some(qp), |nic, io, _| nic.destroy_qp(io, qp)))
    }

    unsafe fn post_send(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<(), PostError> {
        self.post(
            ("post_send", Some(qp)),
            requests,
            |_| false,
            |nic, io, requests| nic.post_send(io, qp, requests),
        )
        .or_else(|failed| self.post_in_vain("post_send", failed, (Ring::Send(qp), requests.len())))
    }

    unsafe fn post_batch(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<()> {
        let posted = self.post(
            ("post_batch", Some(qp)),
            requests,
            |_| false,
            |nic, io, requests| {
                nic.post_batch(io, qp, requests).map_err(|error| PostError::new(0, error))
            },
        );
        let ring = (Ring::Send(qp), requests.len());
        Ok(posted.or_else(|failed| self.post_in_vain("post_batch", failed, ring))?)
    }

    unsafe fn post_recv(&self, qp: QpHandle, requests: &[Recv]) -> Result<(), PostError> {
        self.post(
            ("post_recv", Some(qp)),
            requests,
            |nic| nic.qp_is_starved(qp),
            |nic, io, requests| nic.post_recv(io, qp, requests),
        )
        .or_else(|failed| {
            self.post_in_vain("post_recv", failed, (Ring::Receive(qp), requests.len()))
        })
    }

    unsafe fn create_wq(&self, pd: PdHandle, init: &WqInit) -> Result<WqInfo> {
        self.numbered("create_wq", |nic| nic.create_wq(pd, init))
    }

    unsafe fn modify_wq(&self, wq: WqHandle, change: &WqChange) -> Result<()> {
        self.slow("modify_wq", |nic, io, _| nic.modify_wq(io, wq, change))
    }

    unsafe fn destroy_wq(&self, wq: WqHandle) -> Result<()> {
        self.released(self.slow("destroy_wq", |nic, io, _| nic.destroy_wq(io, wq)))
    }

    unsafe fn post_wq_recv(&self, wq: WqHandle, requests: &[Recv]) -> Result<(), PostError> {
        self.post(
            ("post_wq_recv", None),
            requests,
            |nic| nic.wq_is_starved(wq),
            |nic, io, requests| nic.post_wq_recv(io, wq, requests),
        )
    }

    unsafe fn create_table(&self, wqs: &[WqHandle]) -> Result<TableHandle> {
        self.instant("create_rwq_ind_table", |nic| nic.create_table(self.id, wqs))
    }

    unsafe fn destroy_table(&self, table: TableHandle) -> Result<()> {
        self.released(self.instant("destroy_rwq_ind_table", |nic| nic.destroy_table(table)))
    }

    unsafe fn create_flow(
        &self,
        qp: QpHandle,
        rule: &FlowRule,
        counters: Option<CountersHandle>,
    ) -> Result<FlowHandle> {
        self.slow("create_flow", |nic, io, _| nic.create_flow(io, qp, rule, counters))
    }

    unsafe fn destroy_flow(&self, flow: FlowHandle) -> Result<()> {
        self.released(self.slow("destroy_flow", |nic, io, _| nic.destroy_flow(io, flow)))
    }

    fn create_counters(&self) -> Result<CountersHandle> {
        self.instant("create_counters", |nic| nic.create_counters(self.id))
    }

    unsafe fn attach_counter(
        &self,
        counters: CountersHandle,
        index: u32,
        kind: CounterKind,
    ) -> Result<()> {
        self.instant("attach_counters_point_flow", |nic| nic.attach_counter(counters, index, kind))
    }

    unsafe fn read_counters(&self, counters: CountersHandle, into: &mut [u64]) -> Result<()> {
        self.look("read_counters", |()| false, |nic| nic.read_counters(counters, into))
    }

    unsafe fn destroy_counters(&self, counters: CountersHandle) -> Result<()> {
        self.released(self.instant("destroy_counters", |nic| nic.destroy_counters(counters)))
    }

    unsafe fn connection_manager(&self) -> Result<Box<dyn cm::Manager>> {
        super::cm::open(&self.shared, self.nic)
    }

    fn now(&self) -> Duration {
        self.shared.with(|world| world.io.now.elapsed())
    }

    unsafe fn watch(&self, source: Source, waker: Waker) -> Result<WatchId> {
        self.shared.watch(waker, |world| self.awaited(world, source))
    }

    fn unwatch(&self, watch: WatchId) {
        drop(self.shared.try_with(|world| world.watchers.remove(watch)));
    }

    fn block_on(&self, task: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        self.shared.block_on(task)
    }
}
