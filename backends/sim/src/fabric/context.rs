//! The `Verbs` trait on a simulated device: each verb takes the fabric's lock, and lets time pass.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use verbsim_api::{
    AhAttr, AhHandle, Arm, AsyncEvent, ChannelHandle, Completion, CqHandle, CqInit, DeviceAttr,
    Errno, Error, GidEntry, MrChange, MrHandle, MrInfo, MrInit, PdHandle, PortAttr, PostError,
    QpAttr, QpHandle, QpInfo, QpInit, Recv, Result, Source, SrqAttr, SrqChange, SrqHandle, SrqInit,
    Tag, Verbs, WatchId, Wr,
};

use super::network::Network;
use super::shared::Shared;
use super::watchers::Awaited;
use super::world::World;
use crate::model::{ContextId, Io, Nic, Queue, Time};

pub(super) struct SimContext {
    shared: Arc<Shared>,
    nic: u32,
    id: ContextId,
}

impl SimContext {
    pub fn open(shared: Arc<Shared>, nic: u32) -> Self {
        let id = shared.with(|world| world.nics[nic as usize].open());
        Self { shared, nic, id }
    }

    fn call<T>(&self, call: &'static str, work: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.shared.with(work).map_err(|error| error.in_call(call))
    }

    fn nic<'a>(&self, world: &'a mut World) -> &'a mut Nic {
        &mut world.nics[self.nic as usize]
    }

    /// A verb that takes no time.
    fn instant<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| work(self.nic(world)))
    }

    /// A verb that can race with posted work. Any thread may call one, so that handles drop anywhere.
    fn slow<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic, &mut Io, &Network) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| {
            world.pass_through_kernel();
            work(&mut world.nics[self.nic as usize], &mut world.io, &world.network)
        })
    }

    /// A verb that a program may spin on. Time moves unless `is_news` says that it found something.
    fn look<T>(
        &self,
        call: &'static str,
        is_news: fn(&T) -> bool,
        work: impl FnOnce(&mut Nic) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| {
            world.check_driver()?;
            let found = work(self.nic(world))?;
            if is_news(&found) { world.note_activity() } else { world.idle() }.map(|()| found)
        })
    }

    fn post(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic, &mut Io) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        let posted = self.shared.with(|world| {
            world.note_activity().map_err(|error| PostError::new(0, error))?;
            work(&mut world.nics[self.nic as usize], &mut world.io)
        });
        posted.map_err(|failed| failed.map_error(|error| error.in_call(call)))
    }

    /// What is left to wait for, if `source` is not ready yet.
    fn awaited(&self, world: &mut World, source: Source) -> Result<Option<Awaited>> {
        if !world.runs_while_tasks_sleep() {
            return world.idle().map(|()| None);
        }
        world.check_driver()?;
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
        Ok((!self.nic(world).is_ready(queue)?).then_some(Awaited::Queue(self.nic, queue)))
    }
}

impl Drop for SimContext {
    fn drop(&mut self) {
        self.shared.with(|world| self.nic(world).close(self.id));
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
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        self.instant("alloc_pd", |nic| nic.alloc_pd(self.id))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.instant("dealloc_pd", |nic| nic.dealloc_pd(pd))
    }

    unsafe fn reg_mr(&self, pd: PdHandle, init: &MrInit) -> Result<MrInfo> {
        self.instant("reg_mr", |nic| nic.reg_mr(pd, init))
    }

    unsafe fn rereg_mr(&self, mr: MrHandle, change: &MrChange) -> Result<MrInfo> {
        self.slow("rereg_mr", |nic, _, _| nic.rereg_mr(mr, change))
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        self.slow("dereg_mr", |nic, _, _| nic.dereg_mr(mr))
    }

    unsafe fn read_memory(&self, from: *const u8, into: &mut [u8]) -> Result<()> {
        self.call("read", |world| {
            // SAFETY: the caller vouches for the range, and the lock keeps the model out of it.
            unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
            world.idle()
        })
    }

    unsafe fn write_memory(&self, from: &[u8], to: *mut u8) -> Result<()> {
        self.call("write", |world| {
            world.check_driver()?;
            // SAFETY: the caller vouches for the range, and the lock keeps the model out of it.
            unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
            Ok(())
        })
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.instant("create_comp_channel", |nic| nic.create_channel(self.id))
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.instant("destroy_comp_channel", |nic| nic.destroy_channel(channel))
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
        self.instant("destroy_cq", |nic| nic.destroy_cq(cq))
    }

    unsafe fn poll_cq(
        &self,
        cq: CqHandle,
        max: usize,
        each: &mut dyn FnMut(Completion),
    ) -> Result<usize> {
        self.look("poll_cq", |count| *count > 0, |nic| nic.poll_cq(cq, max, each))
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, arm: Arm) -> Result<()> {
        self.instant("req_notify_cq", |nic| nic.req_notify_cq(cq, arm))
    }

    unsafe fn create_srq(&self, pd: PdHandle, init: &SrqInit) -> Result<SrqHandle> {
        self.instant("create_srq", |nic| nic.create_srq(pd, init))
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, change: &SrqChange) -> Result<()> {
        self.slow("modify_srq", |nic, _, _| nic.modify_srq(srq, change))
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        self.look("query_srq", |_| false, |nic| nic.query_srq(srq))
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.instant("destroy_srq", |nic| nic.destroy_srq(srq))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, requests: &[Recv]) -> Result<(), PostError> {
        self.post("post_srq_recv", |nic, _| nic.post_srq_recv(srq, requests))
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        self.slow("create_ah", |nic, _, network| nic.create_ah(pd, attr, network))
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        self.slow("destroy_ah", |nic, _, _| nic.destroy_ah(ah))
    }

    unsafe fn create_qp(&self, init: &QpInit) -> Result<QpInfo> {
        self.instant("create_qp", |nic| nic.create_qp(init))
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr) -> Result<()> {
        self.call("modify_qp", World::check_driver)?;
        self.slow("modify_qp", |nic, io, network| nic.modify_qp(io, qp, attr, network))
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        self.look("query_qp", |_| false, |nic| nic.query_qp(qp))
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.slow("destroy_qp", |nic, io, _| nic.destroy_qp(io, qp))
    }

    unsafe fn post_send(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<(), PostError> {
        self.post("post_send", |nic, io| nic.post_send(io, qp, requests))
    }

    unsafe fn post_batch(&self, qp: QpHandle, requests: &[Wr<'_>]) -> Result<()> {
        let posted = self.post("post_batch", |nic, io| {
            nic.post_batch(io, qp, requests).map_err(|error| PostError::new(0, error))
        });
        Ok(posted?)
    }

    unsafe fn post_recv(&self, qp: QpHandle, requests: &[Recv]) -> Result<(), PostError> {
        self.post("post_recv", |nic, io| nic.post_recv(io, qp, requests))
    }

    fn now(&self) -> Duration {
        self.shared.with(|world| world.io.now.elapsed())
    }

    unsafe fn watch(&self, source: Source, waker: Waker) -> Result<WatchId> {
        // A refused waker comes back out, to be dropped after the lock is released.
        let watched = self.shared.with(|world| match self.awaited(world, source) {
            Ok(awaited) => Ok(world.watchers.add(awaited, waker)),
            Err(error) => Err((error, waker)),
        });
        watched.map_err(|(error, _)| error.in_call("wait"))
    }

    fn unwatch(&self, watch: WatchId) {
        drop(self.shared.with(|world| world.watchers.remove(watch)));
    }

    fn block_on(&self, task: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        self.shared.block_on(task)
    }
}
