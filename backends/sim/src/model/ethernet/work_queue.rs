//! Work queues: receive queues that belong to no QP.

use verbsim_api::{
    AsyncEvent, Cause, Completion, CqHandle, EventKind, PdHandle, PostError, RawPacketCaps, Recv,
    Result, Status, Subject, Success, WqChange, WqFlags, WqHandle, WqInfo, WqInit, WqState,
};

use super::{Arrival, Checks, Ethernet, Landing, Refusal, Why, check_offered, common};
use crate::model::cq::{Entry, Release};
use crate::model::domain::Object;
use crate::model::journal::{self, Fact};
use crate::model::memory::Scope;
use crate::model::receive::RecvQueue;
use crate::model::{
    Alarm, ContextId, Core, Io, LATENCY, Nic, PortId, Timer, check_range, check_room, check_unused,
};

pub(super) struct WorkQueue {
    pub context: ContextId,
    pub table_entries: usize,
    pd: PdHandle,
    /// With its real sizes, and the flags that are in force.
    pub settings: WqInit,
    /// Its `qpn` is the queue's number.
    pub scope: Scope,
    pub state: WqState,
    pub queue: RecvQueue,
    /// What flushed requests point to; set in ERR.
    flush_cause: Option<Cause>,
}

impl Ethernet {
    pub fn awaits(&self, alarm: Alarm) -> bool {
        self.flushing.contains_key(&alarm)
    }
}

impl Core {
    fn check_wq_flags(&self, asked: WqFlags) -> Result<(), Refusal> {
        let (caps, mut flags) = (self.profile.raw_packet_caps, asked);
        for (flag, cap) in [
            (WqFlags::CVLAN_STRIPPING, RawPacketCaps::CVLAN_STRIPPING),
            (WqFlags::SCATTER_FCS, RawPacketCaps::SCATTER_FCS),
        ] {
            flags.set(flag, asked.contains(flag) && !caps.contains(cap));
        }
        if flags.is_empty() { Ok(()) } else { Err(Refusal::UnsupportedWqFlags { flags }) }
    }

    /// Its receives, unless they are being flushed, and who presents their keys.
    pub(in crate::model) fn wq_receives(&self, wq: WqHandle) -> Option<(&RecvQueue, Scope)> {
        let wq = self.ethernet.wqs.find(wq).filter(|wq| wq.state != WqState::ERR)?;
        Some((&wq.queue, wq.scope))
    }

    /// A work queue's completion has left its CQ.
    pub(in crate::model) fn release_wq_slot(&mut self, wq: WqHandle) {
        self.ethernet.wqs[wq].queue.occupied -= 1;
    }

    pub(in crate::model) fn receive_on_wq(
        &mut self,
        io: &mut Io,
        handle: WqHandle,
        arrival: &Arrival,
    ) -> Result<(), Why> {
        let wq = &mut self.ethernet.wqs[handle];
        let (scope, state, number) = (wq.scope, wq.state, wq.scope.qpn);
        if state != WqState::RDY {
            return Err(Why::WqNotReady { number, state, frame: arrival.describe() });
        }
        let Some(receive) = wq.queue.waiting.pop_front() else {
            return Err(Why::WqEmpty { number, frame: arrival.describe() });
        };
        // mlx5's provider reports checksums for QPs alone.
        let WqInit { cq, flags: offloads, .. } = wq.settings;
        let landing = Landing { scope, cq, offloads, checks: Checks::Nothing };
        let (wr_id, at) = (receive.wr_id, PortId { nic: self.id, port: 0 });
        let forced = match io.faults.hit_requests {
            true => io.faults.fail_request((io.now, at), (number, wr_id, None)),
            false => None,
        };
        let filled = match forced {
            Some(status) => Err((status, common::Why::Injected)),
            None => landing.fill(self, io, &receive, arrival),
        };
        let outcome = filled.map_err(|(status, why)| {
            let cause = Cause::new(why);
            if Landing::is_fatal(status) {
                self.fail_wq(
                    io,
                    handle,
                    common::Why::ReceiveFailed { wr_id, cause: cause.clone() },
                );
            }
            (status, cause)
        });
        self.complete_on_wq(io, handle, wr_id, outcome);
        Ok(())
    }

    fn complete_on_wq(
        &mut self,
        io: &mut Io,
        handle: WqHandle,
        wr_id: u64,
        outcome: Result<Success, (Status, Cause)>,
    ) {
        let wq = &self.ethernet.wqs[handle];
        let (cq, number) = (wq.settings.cq, wq.scope.qpn);
        let completion = match outcome {
            Ok(mut success) => {
                success.timestamp = self.timestamp(io, cq);
                Completion::succeeded(wr_id, number, success)
            }
            Err((status, cause)) => {
                Completion::failed(wr_id, number, status, 0, Some(cause)).of_request(None)
            }
        };
        let entry = Entry { completion, release: Release::Wq(handle) };
        if !self.complete(io, cq, (journal::WorkQueue::Wq(handle), entry), false) {
            self.release_wq_slot(handle);
        }
    }

    fn fail_wq(&mut self, io: &mut Io, handle: WqHandle, why: common::Why) {
        let wq = &mut self.ethernet.wqs[handle];
        wq.state = WqState::ERR;
        wq.flush_cause = Some(Cause::new(common::Why::Flushed { first: Cause::new(why) }));
        self.schedule_wq_flush(io, handle);
    }

    /// As on a NIC, the flush comes a moment later.
    fn schedule_wq_flush(&mut self, io: &mut Io, handle: WqHandle) {
        let (at, qpn) = (io.now + LATENCY, self.ethernet.wqs[handle].scope.qpn);
        let alarm = Alarm { at, nic: self.id, qpn, lane: 0, timer: Timer::Doorbell };
        if self.ethernet.flushing.insert(alarm, handle).is_none() {
            io.timers.push(alarm);
        }
    }

    /// Its receives end without completions, and its unpolled ones leave the CQ.
    fn wipe_wq(&mut self, io: &mut Io, handle: WqHandle) {
        self.note_wq_wiped(io, handle);
        io.note(self.id, || Fact::QueueWiped(journal::WorkQueue::Wq(handle)));
        let wq = &mut self.ethernet.wqs[handle];
        if wq.queue.occupied as usize > wq.queue.waiting.len() {
            let is_ours = |entry: &Entry| matches!(entry.release, Release::Wq(of) if of == handle);
            self.cqs[wq.settings.cq].entries.retain(|entry| !is_ours(entry));
        }
        wq.queue = RecvQueue::default();
    }
}

impl Nic {
    pub fn create_wq(&mut self, pd: PdHandle, init: &WqInit) -> Result<WqInfo> {
        let (core, limits, mut settings) = (&self.core, self.core.profile.limits, *init);
        check_offered("work queues", limits.max_wq > 0)?;
        let (context, domain) = core.pds.get(pd).map(|found| (found.context, found.domain(pd)))?;
        core.cqs.get(init.cq)?;
        check_range("max_wr", init.max_wr, 1, limits.max_qp_wr)?;
        check_range("max_sge", init.max_sge, 0, limits.max_sge)?;
        core.check_wq_flags(init.flags)?;
        check_room("work queues", core.ethernet.wqs.len(), limits.max_wq)?;
        settings.max_wr = core.profile.quirks.qp_sizes.apply(init.max_wr, limits.max_qp_wr);
        settings.max_sge = init.max_sge.max(1);

        let (number, core) = (self.fresh_qpn(), &mut self.core);
        core.pds[pd].users += 1;
        core.cqs[init.cq].other_users += 1;
        let handle = core.ethernet.wqs.insert(WorkQueue {
            context,
            table_entries: 0,
            pd,
            settings,
            scope: Scope { domain: Some(domain), qpn: number },
            state: WqState::RESET,
            queue: RecvQueue::default(),
            flush_cause: None,
        });
        Ok(WqInfo::new(handle, number, settings.max_wr, settings.max_sge))
    }

    pub fn modify_wq(&mut self, io: &mut Io, handle: WqHandle, change: &WqChange) -> Result<()> {
        use WqState as S;
        let (core, mask) = (&mut self.core, change.flags_mask);
        let from = core.ethernet.wqs.get(handle)?.state;
        let to = change.state.unwrap_or(from);
        if change.state.or(change.cur_state).is_none() && mask.is_empty() {
            return Err(common::Refusal::NothingToChange.into());
        }
        // The driver passes over the other flags without a word.
        core.check_wq_flags(mask - WqFlags::SCATTER_FCS - WqFlags::DELAY_DROP)?;
        if change.cur_state.is_some_and(|claimed| claimed != from) {
            return Err(Refusal::WrongWqState { real: from }.into());
        }
        match (from, to) {
            (S::RESET, S::RDY) => core.wipe_wq(io, handle),
            (S::RDY, S::ERR) => core.fail_wq(io, handle, Why::MovedToErr.into()),
            (S::RDY, S::RDY) | (S::RDY | S::ERR, S::RESET) => {
                core.ethernet.wqs[handle].flush_cause = None;
            }
            _ => return Err(Refusal::NoWqTransition { from, to }.into()),
        }
        let (wq, stripping) = (&mut core.ethernet.wqs[handle], mask & WqFlags::CVLAN_STRIPPING);
        wq.state = to;
        wq.settings.flags.set(stripping, change.flags.contains(stripping));
        Ok(())
    }

    pub fn destroy_wq(&mut self, io: &mut Io, handle: WqHandle) -> Result<()> {
        let core = &mut self.core;
        check_unused("work queue", core.ethernet.wqs.get(handle)?.table_entries, "table entries")?;
        core.wipe_wq(io, handle);
        let wq = core.ethernet.wqs.remove(handle)?;
        core.pds[wq.pd].users -= 1;
        core.cqs[wq.settings.cq].other_users -= 1;
        core.forget_events(wq.context, Object::Wq(handle));
        Ok(())
    }

    pub fn wq_is_starved(&self, wq: WqHandle) -> bool {
        self.core.ethernet.wqs.find(wq).is_some_and(|wq| wq.queue.waiting.is_empty())
    }

    pub fn post_wq_recv(
        &mut self,
        io: &mut Io,
        handle: WqHandle,
        requests: &[Recv],
    ) -> Result<(), PostError> {
        let wq =
            self.core.ethernet.wqs.get_mut(handle).map_err(|error| PostError::new(0, error))?;
        let posted = wq.queue.post(requests, wq.settings.max_wr, wq.settings.max_sge);
        io.note_receives((self.core.id, journal::WorkQueue::Wq(handle)), requests, &posted);
        if wq.state == WqState::ERR {
            self.core.schedule_wq_flush(io, handle);
        }
        self.check_receives(io, journal::WorkQueue::Wq(handle), requests, &posted);
        posted
    }

    /// Does nothing unless the alarm is a work queue's, and that is still in ERR.
    pub(in crate::model) fn flush_work_queue(&mut self, io: &mut Io, alarm: Alarm) {
        let core = &mut self.core;
        let Some(handle) = core.ethernet.flushing.remove(&alarm) else { return };
        let Ok(WorkQueue { queue, flush_cause: Some(cause), .. }) =
            core.ethernet.wqs.get_mut(handle)
        else {
            return;
        };
        let flushed = Err((Status::WR_FLUSH_ERR, cause.clone()));
        for receive in std::mem::take(&mut queue.waiting) {
            core.complete_on_wq(io, handle, receive.wr_id, flushed.clone());
        }
        self.fail_overrun_queues(io);
    }

    /// `cq` has overrun.
    pub(in crate::model) fn fail_work_queues(&mut self, io: &mut Io, cq: CqHandle) {
        let core = &mut self.core;
        let (wqs, why) =
            (&core.ethernet.wqs, common::Why::CqOverrun { capacity: core.cqs[cq].capacity });
        let is_doomed = |&wq: &WqHandle| wqs[wq].settings.cq == cq && wqs[wq].state == WqState::RDY;
        for handle in wqs.handles().filter(is_doomed).collect::<Vec<_>>() {
            let wq = &core.ethernet.wqs[handle];
            let mut event = AsyncEvent::new(EventKind::WQ_FATAL, Subject::Wq(wq.settings.tag));
            event.cause = Some(Cause::new(why.clone()));
            core.raise(io, wq.context, Some(Object::Wq(handle)), event);
            core.fail_wq(io, handle, why.clone());
        }
    }
}
