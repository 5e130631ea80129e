//! Receive queues, private and shared.

use std::collections::VecDeque;

use verbsim_api::{
    AsyncEvent, CqHandle, DeviceCaps, EventKind, PdHandle, PostError, QpType, Recv, Result,
    SrqAttr, SrqChange, SrqHandle, SrqInit, Srqn, Subject, Tag, XrcdHandle,
};

use super::cause::Refusal;
use super::cq::Release;
use super::domain::Object;
use super::journal::{Fact, WorkQueue};
use super::{Core, Io, Nic, check_range, check_room, check_unused};

#[derive(Default)]
pub(super) struct RecvQueue {
    /// Posted, and not yet claimed by a message.
    pub waiting: VecDeque<Recv>,
    /// Posted, and not yet polled.
    pub occupied: u32,
    /// How many it has ever been given.
    pub posted: u64,
}

impl RecvQueue {
    /// The oldest receive of a QP's own queue, which holds no memory once it is empty.
    #[inline]
    pub fn take(&mut self, io: &mut Io) -> Option<Recv> {
        let receive = self.waiting.pop_front();
        io.spares.receives.reclaim(&mut self.waiting);
        receive
    }

    pub fn post(&mut self, requests: &[Recv], size: u32, max_sge: u32) -> Result<(), PostError> {
        let room = size.saturating_sub(self.occupied) as usize;
        let requests_with_room = &requests[..room.min(requests.len())];
        let has_one = |request: &Recv| request.sges.only().is_some();
        let count = if max_sge > 0 && requests_with_room.iter().all(has_one) {
            // With no other case to allow for, each is built in its place.
            self.waiting.extend(requests_with_room.iter().map(|request| {
                Recv::new(request.sges.only().copied().unwrap_or_default()).id(request.wr_id)
            }));
            requests_with_room.len()
        } else {
            let fits = |request: &&Recv| request.sges.len() <= max_sge as usize;
            let count = requests_with_room.iter().take_while(fits).count();
            self.waiting.extend(requests[..count].iter().cloned());
            count
        };
        self.occupied += count as u32;
        self.posted += count as u64;
        let refusal = match requests.get(count) {
            None => return Ok(()),
            Some(_) if count == room => Refusal::RecvQueueFull { size },
            Some(request) => Refusal::TooManySges { count: request.sges.len(), most: max_sge },
        };
        Err(PostError::new(count, refusal.into()))
    }
}

pub(super) struct Srq {
    pub pd: PdHandle,
    /// What its keys are checked against.
    pub domain: PdHandle,
    pub xrc: Option<XrcSrq>,
    number: Option<Srqn>,
    pub queue: RecvQueue,
    pub qps: usize,
    attr: SrqAttr,
    tag: Tag,
}

/// What an SRQ has that senders name directly.
#[derive(Clone, Copy)]
pub(super) struct XrcSrq {
    pub xrcd: XrcdHandle,
    pub cq: CqHandle,
}

impl Srq {
    pub fn free_slots(&self) -> u32 {
        self.attr.max_wr - self.queue.occupied
    }
}

impl Core {
    pub(super) fn take_shared_receive(&mut self, io: &mut Io, handle: SrqHandle) -> Option<Recv> {
        let srq = &mut self.srqs[handle];
        let receive = srq.queue.waiting.pop_front()?;
        if srq.queue.waiting.len() < srq.attr.limit as usize {
            srq.attr.limit = 0;
            let event = AsyncEvent::new(EventKind::SRQ_LIMIT_REACHED, Subject::Srq(srq.tag));
            let context = self.pds[srq.pd].context;
            self.raise(io, context, Some(Object::Srq(handle)), event);
        }
        Some(receive)
    }

    fn srq_size(&self, max_wr: u32, least: u32) -> Result<u32> {
        let most = self.profile.limits.max_srq_wr;
        check_range("max_wr", max_wr, least, most)?;
        Ok(self.profile.quirks.cq_and_srq_sizes.apply(max_wr, most))
    }

    fn fresh_srqn(&mut self) -> Srqn {
        loop {
            self.last_srqn.0 = self.own_number_from(self.last_srqn.0 % 0xff_ffff + 1);
            if !self.srq_numbers.contains_key(&self.last_srqn) {
                return self.last_srqn;
            }
        }
    }
}

impl Nic {
    pub fn create_srq(&mut self, pd: PdHandle, init: &SrqInit) -> Result<SrqHandle> {
        let core = &mut self.core;
        let limits = core.profile.limits;
        if limits.max_srq == 0 {
            return Err(Refusal::Unsupported { what: "SRQs" }.into());
        }
        let mut attr = SrqAttr::default();
        attr.max_wr = core.srq_size(init.max_wr, core.profile.quirks.min_srq_wr)?;
        check_range("max_sge", init.max_sge, 0, limits.max_srq_sge)?;
        attr.max_sge = init.max_sge.max(1);
        check_room("SRQs", core.srqs.len(), limits.max_srq)?;
        let domain = core.pds.get(pd)?.domain(pd);
        if let Some((xrcd, cq)) = init.xrc {
            core.xrcds.get(xrcd)?;
            core.cqs.get_mut(cq)?.other_users += 1;
            core.xrcds[xrcd].users += 1;
        }
        core.pds[pd].users += 1;
        let xrc = init.xrc.map(|(xrcd, cq)| XrcSrq { xrcd, cq });
        // mlx5 numbers every SRQ, since it cannot tell which will serve a DCT.
        let is_numbered = xrc.is_some() || core.profile.has_qp_type(QpType::DCT);
        let number = is_numbered.then(|| core.fresh_srqn());
        let (queue, tag) = (RecvQueue::default(), init.tag);
        let handle = core.srqs.insert(Srq { pd, domain, xrc, number, queue, qps: 0, attr, tag });
        core.srq_numbers.extend(number.map(|number| (number, handle)));
        Ok(handle)
    }

    pub fn srq_number(&self, srq: SrqHandle) -> Result<Srqn> {
        Ok(self.core.srqs.get(srq)?.number.ok_or(Refusal::NotAnXrcSrq)?)
    }

    pub fn modify_srq(&mut self, handle: SrqHandle, change: &SrqChange) -> Result<()> {
        let srq = self.core.srqs.get(handle)?;
        let mut attr = srq.attr;
        if let Some(max_wr) = change.max_wr {
            if !self.core.profile.caps.contains(DeviceCaps::SRQ_RESIZE) {
                return Err(Refusal::FixedSrqSize.into());
            }
            attr.max_wr = self.core.srq_size(max_wr, 1)?;
            if attr.max_wr < srq.queue.occupied {
                let fill = srq.queue.occupied as usize;
                return Err(Refusal::WouldLoseEntries { size: attr.max_wr, fill }.into());
            }
        }
        attr.limit = change.limit.unwrap_or(attr.limit);
        check_range("the limit", attr.limit, 0, attr.max_wr)?;
        self.core.srqs[handle].attr = attr;
        Ok(())
    }

    pub fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        Ok(self.core.srqs.get(srq)?.attr)
    }

    pub fn destroy_srq(&mut self, io: &mut Io, handle: SrqHandle) -> Result<()> {
        let core = &mut self.core;
        check_unused("SRQ", core.srqs.get(handle)?.qps, "QPs")?;
        let Srq { pd, xrc, number, .. } = core.srqs.remove(handle)?;
        core.note_srq_destroyed(io, handle);
        io.note(core.id, || Fact::QueueWiped(WorkQueue::Shared(handle)));
        if let Some(number) = number {
            core.srq_numbers.remove(&number);
        }
        if let Some(XrcSrq { xrcd, cq }) = xrc {
            core.xrcds[xrcd].users -= 1;
            let cq = &mut core.cqs[cq];
            cq.other_users -= 1;
            cq.entries.retain(|entry| !matches!(entry.release, Release::Xrc(of) if of == handle));
        }
        core.pds[pd].users -= 1;
        core.forget_events(core.pds[pd].context, Object::Srq(handle));
        Ok(())
    }

    pub fn srq_is_starved(&self, srq: SrqHandle) -> bool {
        self.core.srqs.find(srq).is_some_and(|srq| srq.queue.waiting.is_empty())
    }

    pub fn post_srq_recv(
        &mut self,
        io: &mut Io,
        handle: SrqHandle,
        requests: &[Recv],
    ) -> Result<(), PostError> {
        let srq = self.core.srqs.get_mut(handle).map_err(|error| PostError::new(0, error))?;
        let posted = srq.queue.post(requests, srq.attr.max_wr, srq.attr.max_sge);
        io.note_receives((self.core.id, WorkQueue::Shared(handle)), requests, &posted);
        self.check_receives(io, WorkQueue::Shared(handle), requests, &posted);
        posted
    }
}
