//! How requests end: success, failure, flush and reset.

use verbsim_api::{
    Cause, Completion, CqHandle, EventKind, Opcode, QpAttr, QpState, SendFlags, SrqHandle, Status,
    Success, WcFlags, WcOpcode,
};

use super::post::Wqe;
use super::transmit::Failure;
use super::{Engine, Qp, Timer};
use crate::model::Why;
use crate::model::cq::{Entry, Release};
use crate::model::packet::Request;
use crate::model::receive::Srq;
use crate::model::table::Table;

type Outcome = Result<Success, (Status, Option<Cause>)>;

impl Qp {
    /// Gives back the slots of a completion that has left its CQ.
    pub fn release(&mut self, release: Release, srqs: &mut Table<SrqHandle, Srq>) {
        self.unpolled -= 1;
        match (release, self.srq) {
            (Release::SendsUpTo(count), _) => self.sq.freed = self.sq.freed.max(count),
            (Release::Receive, Some(srq)) => srqs[srq].queue.occupied -= 1,
            (Release::Receive, None) => self.rq.occupied -= 1,
        }
    }
}

impl Engine<'_> {
    fn push(
        &mut self,
        cq: CqHandle,
        wr_id: u64,
        outcome: Outcome,
        release: Release,
        solicited: bool,
    ) {
        let completion = match outcome {
            Ok(mut success) => {
                let is_stamped = self.core.cqs[cq].timestamps;
                success.timestamp =
                    is_stamped.then(|| self.io.now.ticks(self.core.profile.clock_khz));
                Completion::succeeded(wr_id, self.qp.qpn, success)
            }
            Err((status, cause)) => Completion::failed(wr_id, self.qp.qpn, status, 0, cause),
        };
        self.qp.unpolled += 1;
        if !self.core.complete(self.io, cq, Entry { completion, release }, solicited) {
            self.qp.release(release, &mut self.core.srqs);
        }
    }

    fn take_oldest(&mut self) -> Option<Wqe> {
        let wqe = self.qp.sq.wqes.pop_front()?;
        self.qp.sq.ended += 1;
        Some(wqe)
    }

    fn push_send(&mut self, wr_id: u64, outcome: Outcome) {
        self.push(self.qp.send_cq, wr_id, outcome, Release::SendsUpTo(self.qp.sq.ended), false);
    }

    pub(super) fn complete_oldest(&mut self) {
        let Some(wqe) = self.take_oldest().filter(|wqe| wqe.flags.contains(SendFlags::SIGNALED))
        else {
            return;
        };
        let success = match wqe.opcode {
            Opcode::SEND | Opcode::SEND_WITH_IMM => Success::new(WcOpcode::SEND, 0),
            Opcode::RDMA_READ => Success::new(WcOpcode::RDMA_READ, wqe.len),
            Opcode::ATOMIC_CMP_AND_SWP => Success::new(WcOpcode::COMP_SWAP, wqe.len),
            Opcode::ATOMIC_FETCH_AND_ADD => Success::new(WcOpcode::FETCH_ADD, wqe.len),
            _ => Success::new(WcOpcode::RDMA_WRITE, 0),
        };
        self.push_send(wqe.wr_id, Ok(success));
    }

    /// Fails the oldest send, signalled or not. RC goes to ERR, and UC and UD to SQE.
    pub(super) fn fail_oldest(&mut self, (status, why): Failure) {
        let Some(Wqe { wr_id, opcode, .. }) = self.take_oldest() else { return };
        let cause = Cause::new(Why::SendFailed { opcode, why: Box::new(why) });
        self.push_send(wr_id, Err((status, Some(cause.clone()))));
        let why = Why::RequestFailed { wr_id, cause };
        if self.is_reliable() {
            self.enter_error(why);
        } else {
            self.stop_sending(QpState::SQE, why);
        }
    }

    pub(super) fn complete_receive(&mut self, request: &Request, mut success: Success) {
        let Some(receive) = self.qp.responder.receive.take() else { return };
        success.imm = request.imm;
        success.flags.set(WcFlags::WITH_IMM, request.imm.is_some());
        self.push(self.qp.recv_cq, receive.wr_id, Ok(success), Release::Receive, request.solicited);
    }

    /// Fails the claimed receive, and with it the QP.
    pub(super) fn fail_receive(&mut self, status: Status, why: Why) {
        let Some(wr_id) = self.qp.responder.receive.take().map(|receive| receive.wr_id) else {
            return;
        };
        let cause = Cause::new(why);
        self.push(
            self.qp.recv_cq,
            wr_id,
            Err((status, Some(cause.clone()))),
            Release::Receive,
            false,
        );
        self.enter_error(Why::RequestFailed { wr_id, cause });
    }

    pub(super) fn fail_for_overrun(&mut self, capacity: u32) {
        if !matches!(self.state(), QpState::RESET | QpState::ERR) {
            self.raise(EventKind::QP_FATAL, Some(Why::CqOverrun { capacity }));
            self.enter_error(Why::CqOverrun { capacity });
        }
    }

    pub(super) fn enter_error(&mut self, why: Why) {
        if self.state() != QpState::ERR {
            self.qp.responder.outbox.clear();
            self.qp.timers.cancel(Timer::Respond);
            self.qp.owes_last_wqe_event = self.qp.srq.is_some();
            self.stop_sending(QpState::ERR, why);
        }
    }

    /// As on a NIC, the flush comes a moment after the state has changed.
    fn stop_sending(&mut self, state: QpState, why: Why) {
        self.qp.attr.state = state;
        self.qp
            .flush_cause
            .get_or_insert_with(|| Cause::new(Why::Flushed { first: Cause::new(why) }));
        self.restart_requester();
        self.schedule(Timer::Doorbell);
    }

    /// Ends every send, and in ERR every receive of the QP's own, in order.
    pub(super) fn flush(&mut self) {
        let flushed: Outcome = Err((Status::WR_FLUSH_ERR, self.qp.flush_cause.clone()));
        while let Some(wqe) = self.take_oldest() {
            self.push_send(wqe.wr_id, flushed.clone());
        }
        if self.state() != QpState::ERR {
            return;
        }
        while let Some(receive) =
            self.qp.responder.receive.take().or_else(|| self.qp.rq.waiting.pop_front())
        {
            self.push(self.qp.recv_cq, receive.wr_id, flushed.clone(), Release::Receive, false);
        }
        if std::mem::take(&mut self.qp.owes_last_wqe_event) {
            self.raise(EventKind::QP_LAST_WQE_REACHED, None);
        }
    }

    /// Back to RESET: requests end without completions, and unpolled ones leave the CQs.
    pub(super) fn wipe(&mut self) {
        let (qp, core) = (&mut *self.qp, &mut *self.core);
        for cq in [qp.send_cq, qp.recv_cq] {
            if qp.unpolled > 0 {
                core.cqs[cq].entries.retain(|entry| {
                    let is_ours = entry.completion.qpn() == qp.qpn;
                    if is_ours {
                        qp.release(entry.release, &mut core.srqs);
                    }
                    !is_ours
                });
            }
        }
        if let (Some(srq), Some(_)) = (qp.srq, &qp.responder.receive) {
            core.srqs[srq].queue.occupied -= 1;
        }
        qp.attr = QpAttr::new().with_caps(qp.attr.caps);
        (qp.path, qp.flush_cause, qp.owes_last_wqe_event) = Default::default();
        (qp.sq, qp.rq, qp.requester, qp.responder, qp.timers) = Default::default();
    }
}
