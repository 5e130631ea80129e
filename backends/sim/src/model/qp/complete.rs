//! How send requests end, and how a QP fails, flushes and resets.

use verbsim_api::{
    Cause, Completion, CqHandle, EventKind, Opcode, QpState, QpType, SendFlags, Status, Success,
    WcOpcode,
};

use super::claim::Claimed;
use super::post::Wqe;
use super::transmit::Failure;
use super::{Engine, Qp, TargetChange, Timer};
use crate::model::check::WatchId;
use crate::model::cq::{Entry, Polled, Release};
use crate::model::journal::{Fact, WorkQueue};
use crate::model::{Core, Counter, Io, Why};

pub(super) type Outcome = Result<Success, (Status, Option<Cause>)>;

/// What is left to say of a send request that has ended.
#[derive(Clone, Copy)]
pub(super) struct Ended {
    wr_id: u64,
    opcode: Opcode,
    len: u32,
    pub is_signaled: bool,
    pub watch: WatchId,
}

impl Qp {
    /// The program takes completions that name this QP.
    #[inline]
    pub fn note_polled(&mut self, io: &mut Io, core: &Core, polled: &Polled) {
        self.unpolled -= polled.of_qp;
        self.slots.occupied -= polled.send_slots;
        self.rq.occupied -= polled.receive_slots;
        io.note_polled(core, Some(&mut self.unpolled_sends), polled);
    }

    /// Gives back its own slots of a completion that has found no room.
    #[inline]
    fn release(&mut self, release: Release) {
        self.unpolled -= u32::from(release.is_of_qp());
        match release {
            Release::Sends(count) => self.slots.occupied -= count as u32,
            Release::Receive => self.rq.occupied -= 1,
            _ => {}
        }
    }
}

#[inline]
pub(super) fn success_of(opcode: Opcode, len: u32) -> Success {
    let (opcode, byte_len) = match opcode {
        Opcode::RDMA_WRITE | Opcode::RDMA_WRITE_WITH_IMM => (WcOpcode::RDMA_WRITE, 0),
        Opcode::RDMA_READ => (WcOpcode::RDMA_READ, len),
        Opcode::ATOMIC_CMP_AND_SWP => (WcOpcode::COMP_SWAP, len),
        Opcode::ATOMIC_FETCH_AND_ADD => (WcOpcode::FETCH_ADD, len),
        Opcode::LOCAL_INV => (WcOpcode::LOCAL_INV, 0),
        Opcode::BIND_MW => (WcOpcode::BIND_MW, 0),
        Opcode::TSO => (WcOpcode::TSO, 0),
        Opcode::FLUSH => (WcOpcode::FLUSH, 0),
        Opcode::ATOMIC_WRITE => (WcOpcode::ATOMIC_WRITE, 0),
        _ => (WcOpcode::SEND, 0),
    };
    Success::new(opcode, byte_len)
}

/// The code from which EFA's provider makes a status.
fn efa_status(status: Status) -> u32 {
    match status {
        Status::WR_FLUSH_ERR => 1,
        Status::LOC_QP_OP_ERR => 2,
        Status::LOC_PROT_ERR => 5,
        Status::LOC_LEN_ERR => 6,
        Status::REM_ACCESS_ERR => 7,
        Status::REM_ABORT_ERR => 8,
        Status::REM_INV_RD_REQ_ERR => 9,
        Status::RNR_RETRY_EXC_ERR => 10,
        Status::REM_INV_REQ_ERR => 11,
        Status::RESP_TIMEOUT_ERR | Status::RETRY_EXC_ERR => 13,
        Status::REM_OP_ERR => 14,
        _ => 12,
    }
}

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        cq: CqHandle,
        (wr_id, request): (u64, Option<Opcode>),
        outcome: Outcome,
        release: Release,
        solicited: bool,
    ) {
        let completion = match outcome {
            Ok(mut success) => {
                success.timestamp = self.core.timestamp(self.io, cq);
                Completion::succeeded(wr_id, self.qp.qpn, success)
            }
            Err(failure) => self.failed((wr_id, request), failure),
        };
        self.qp.unpolled += u32::from(release.is_of_qp());
        let queue = match release {
            Release::Sends(_) => WorkQueue::Send(self.qp.qpn, self.qp.lane.id),
            Release::Receive => WorkQueue::Receive(self.qp.qpn),
            Release::Shared(srq) | Release::Xrc(srq) => WorkQueue::Shared(srq),
            Release::Wq(wq) => WorkQueue::Wq(wq),
        };
        if !self.core.complete(self.io, cq, (queue, Entry { completion, release }), solicited) {
            self.core.release(release);
            self.qp.release(release);
            if matches!(release, Release::Xrc(_)) {
                self.core.overrun_targets.push((self.qp.qpn, cq));
            }
        }
    }

    /// Counts a request's failure, and makes its completion. A receive has no opcode.
    #[cold]
    fn failed(
        &mut self,
        (wr_id, request): (u64, Option<Opcode>),
        (status, cause): (Status, Option<Cause>),
    ) -> Completion {
        let (failed, flushed) = match request {
            Some(_) => (Counter::FailedSends, Counter::FlushedSends),
            None => (Counter::FailedReceives, Counter::FlushedReceives),
        };
        self.note(failed);
        if status == Status::WR_FLUSH_ERR {
            self.note(flushed);
        }
        let completion = match self.core.profile.quirks.describes_failures {
            true => Completion::failed(wr_id, self.qp.qpn, status, efa_status(status), cause)
                .with_failed_opcode(request.map_or(WcOpcode::RECV, |it| success_of(it, 0).opcode)),
            false => Completion::failed(wr_id, self.qp.qpn, status, 0, cause),
        };
        completion.of_request(request)
    }

    #[inline]
    fn take_oldest(&mut self) -> Option<Ended> {
        let lane = &mut self.qp.lane;
        let wqe = lane.wqes.front()?;
        let (wr_id, opcode, len, watch) = (wqe.wr_id, wqe.opcode, wqe.len, wqe.watch);
        let is_signaled = wqe.flags.contains(SendFlags::SIGNALED);
        lane.wqes.pop_front();
        self.io.spares.sends.reclaim(&mut lane.wqes);
        lane.ended += 1;
        if self.qp.qp_type == QpType::SRD {
            let id = lane.id;
            self.qp.lanes().free.push(id);
        }
        Some(Ended { wr_id, opcode, len, is_signaled, watch })
    }

    #[inline(always)]
    fn push_send(&mut self, ended: Ended, outcome: Outcome) {
        self.report_late_sends();
        let release = Release::Sends(std::mem::take(&mut self.qp.lane.ended_silently) + 1);
        if let Some(cq) = self.qp.send_cq {
            self.push(cq, (ended.wr_id, Some(ended.opcode)), outcome, release, false);
        }
    }

    fn fail_send(&mut self, ended: Ended, status: Status, cause: Option<Cause>) {
        self.io.forget_send(ended.watch);
        self.push_send(ended, Err((status, cause)));
    }

    pub(super) fn complete_oldest(&mut self) {
        let Some(ended) = self.take_oldest() else { return };
        self.io.note_done(self.core, ended.watch, ended.is_signaled);
        match self.io.unkindness {
            Some(_) => self.report_send_unkindly(ended),
            None => self.report_send(ended),
        }
    }

    #[inline]
    pub(super) fn report_send(&mut self, ended: Ended) {
        self.io.note_reported(&mut self.qp.unpolled_sends, ended.watch, ended.is_signaled);
        if ended.is_signaled {
            self.push_send(ended, Ok(success_of(ended.opcode, ended.len)));
        } else {
            self.qp.lane.ended_silently += 1;
            let queue = WorkQueue::Send(self.qp.qpn, self.qp.lane.id);
            self.io.note(self.core.id, || Fact::EndedSilently { queue, wr_id: ended.wr_id });
        }
    }

    /// Fails the oldest send, signalled or not, and whatever goes down with it on this transport.
    pub(super) fn fail_oldest(&mut self, (status, why): Failure) {
        let Some(ended @ Ended { wr_id, opcode, .. }) = self.take_oldest() else { return };
        let cause = Cause::new(why);
        self.fail_send(ended, status, Some(cause.clone()));
        let why = Why::SendFailed { opcode, wr_id, cause };
        let is_local =
            matches!(status, Status::LOC_LEN_ERR | Status::LOC_QP_OP_ERR | Status::LOC_PROT_ERR);
        match self.qp.qp_type {
            QpType::RC | QpType::XRC_SEND => self.enter_error(why),
            QpType::DCI => self.fail_stream(why),
            QpType::SRD if !is_local => {
                self.restart_requester();
                self.disconnect();
                self.report_drained();
            }
            _ if self.core.profile.quirks.has_sqe => self.stop_sending(QpState::SQE, why),
            _ => self.enter_error(why),
        }
    }

    /// Fails the send at the cursor now, and flushes those before it, which may have run.
    pub(super) fn fail_out_of_turn(&mut self, (status, why): Failure) {
        let ahead = self.qp.lane.requester.cursor;
        let Wqe { opcode, wr_id, .. } = self.qp.lane.wqes[ahead];
        let first = Cause::new(Why::SendFailed { opcode, wr_id, cause: Cause::new(why.clone()) });
        let cause = Cause::new(Why::Flushed { first });
        for _ in 0..ahead {
            if let Some(ended) = self.take_oldest() {
                self.fail_send(ended, Status::WR_FLUSH_ERR, Some(cause.clone()));
            }
        }
        self.fail_oldest((status, why));
    }

    pub(super) fn fail_for_overrun(&mut self, capacity: u32) {
        if !matches!(self.state(), QpState::RESET | QpState::ERR) {
            self.raise(EventKind::QP_FATAL, Some(Why::CqOverrun { capacity }));
            self.enter_error(Why::CqOverrun { capacity });
        }
    }

    pub(super) fn enter_error(&mut self, why: Why) {
        self.report_all_that_is_late();
        if self.state() != QpState::ERR {
            self.on_every_lane(|engine| {
                engine.qp.lane.responder.outbox.clear();
                engine.qp.lane.timers.cancel(Timer::Respond);
            });
            self.qp.owes_last_wqe_event = self.qp.srq.is_some() || self.qp.xrc_domain.is_some();
            self.announce(|| TargetChange::Failed(Box::new(why.clone())));
            self.stop_sending(QpState::ERR, why);
        }
    }

    /// Has a device that does not flush receives at their post look for some.
    pub(super) fn stir_if_failed(&mut self) {
        if self.state() == QpState::ERR && !self.core.profile.quirks.flushes_receives_at_post {
            self.schedule(Timer::Doorbell);
        }
    }

    pub(super) fn set_state(&mut self, to: QpState) {
        let (qpn, qp_type) = (self.qp.qpn, self.qp.qp_type);
        let from = std::mem::replace(&mut self.qp.attr.state, to);
        if from != to {
            self.io.note(self.core.id, || Fact::StateChanged { qpn, qp_type, from, to });
        }
    }

    /// As on a NIC, the flush comes a moment after the state has changed.
    fn stop_sending(&mut self, state: QpState, why: Why) {
        self.set_state(state);
        self.forget_sends();
        self.qp
            .flush_cause
            .get_or_insert_with(|| Cause::new(Why::Flushed { first: Cause::new(why) }));
        self.on_every_lane(|engine| {
            engine.restart_requester();
            if engine.connects_on_demand() && engine.qp.lane.is_sending() {
                engine.qp.lane.peer = None;
            }
        });
        self.restart_doorbell();
    }

    /// Ends the current lane's sends, in order.
    pub(super) fn flush_lane(&mut self) {
        let cause = self.qp.lane.failure.clone().or(self.qp.flush_cause.clone());
        while let Some(ended) = self.take_oldest() {
            self.fail_send(ended, Status::WR_FLUSH_ERR, cause.clone());
        }
    }

    /// Ends every send, and in ERR every receive of the QP's own, in order.
    pub(super) fn flush(&mut self) {
        self.on_every_lane(|engine| {
            engine.qp.lane.timers.cancel(Timer::Doorbell);
            engine.flush_lane();
        });
        if self.state() != QpState::ERR {
            return;
        }
        let flushed: Outcome = Err((Status::WR_FLUSH_ERR, self.qp.flush_cause.clone()));
        self.on_every_lane(|engine| _ = engine.end_receive(flushed.clone(), false));
        while let Some(request) = self.qp.rq.take(self.io) {
            self.qp.lane.responder.receive = Some(Claimed { request, srq: None });
            self.end_receive(flushed.clone(), false);
        }
        if std::mem::take(&mut self.qp.owes_last_wqe_event) {
            self.raise(EventKind::QP_LAST_WQE_REACHED, None);
        }
    }

    /// Back to RESET: requests end without completions, and unpolled ones leave the CQs.
    pub(super) fn wipe(&mut self) {
        self.forget_sends();
        self.io.excuse_teardown(self.core.id, self.qp.qpn.0.into());
        self.set_state(QpState::RESET);
        self.io.note(self.core.id, || Fact::QpWiped(self.qp.qpn));
        let (qp, core) = (&mut *self.qp, &mut *self.core);
        for cq in qp.cqs().filter(|_| qp.unpolled > 0) {
            core.cqs[cq].entries.retain(|entry| {
                let is_ours = entry.release.is_of_qp() && entry.completion.qpn() == qp.qpn;
                if let (true, Release::Shared(srq)) = (is_ours, entry.release) {
                    core.srqs[srq].queue.occupied -= 1;
                }
                !is_ours
            });
        }
        for claimed in qp.all_lanes().filter_map(|lane| lane.responder.receive.as_ref()) {
            let Some(srq) = claimed.srq else { continue };
            let (queue, wr_id) = (WorkQueue::Shared(srq), claimed.request.wr_id);
            self.io.note(core.id, || Fact::Discarded { queue, wr_id });
            if let Ok(srq) = core.srqs.get_mut(srq) {
                srq.queue.occupied -= 1;
            }
        }
        qp.attr = core.initial_attr(qp.qp_type, qp.attr.caps);
        (qp.path, qp.flush_cause, qp.owes_last_wqe_event, qp.owes_drained_event) =
            Default::default();
        (qp.slots, qp.rq, qp.lane, qp.other_lanes, qp.unpolled) = Default::default();
    }
}
