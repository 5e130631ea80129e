//! The requester's listening half: ACKs, NAKs, read data, timeouts and retries.

use verbsim_api::{Access, EventKind, Opcode, Psn, QpState, Status};

use super::post::{Buffer, Wqe};
use super::transmit::Failure;
use super::{Engine, Timer};
use crate::model::cause::{Count, Why};
use crate::model::memory::{Data, Spans, place_bytes};
use crate::model::packet::{Nak, Position, Response};
use crate::model::time::{ack_timeout, rnr_wait};

const ENDLESS_RNR_RETRY: u8 = 7;

impl Engine<'_> {
    pub(super) fn handle_response(
        &mut self,
        psn: Psn,
        response: &Response,
        data: &Data,
    ) -> Result<(), Why> {
        let requester = &self.qp.requester;
        if psn.since(requester.unacked) >= requester.sent_end.since(requester.unacked) {
            return Err(Why::NotOutstanding { psn });
        }
        // Every response covers the packets before it, and an ACK its own too.
        let covered = if matches!(response, Response::Ack) { psn.plus(1) } else { psn };
        let reached = self.acknowledge_before(covered);
        if self.state() == QpState::ERR {
            return Ok(());
        }
        if !reached {
            // It passed a read or an atomic whose answer must have been lost.
            if !self.qp.requester.is_retrying {
                self.retry();
            }
            return Err(Why::ResponseAhead { psn });
        }
        let placed = match response {
            Response::Ack => return Ok(()),
            Response::SequenceError if self.qp.requester.in_rnr_wait => return Ok(()),
            Response::SequenceError => {
                self.retry();
                return Ok(());
            }
            Response::NotReady { wait_code } => {
                self.wait_for_receiver(*wait_code);
                return Ok(());
            }
            Response::Refused { code, why } => {
                Err((status_of(*code), Why::AtPeer { why: why.clone() }))
            }
            Response::Read(position) => self.place_read(psn, *position, data),
            Response::AtomicAck { old } => self.place_old_value(*old),
        };
        match placed {
            Ok(()) => self.advance_to(psn.plus(1)),
            Err(failure) => self.fail_oldest(failure),
        }
        Ok(())
    }

    /// Takes sends and writes before `psn` as done, and says whether that reached `psn`.
    fn acknowledge_before(&mut self, psn: Psn) -> bool {
        let unacked = self.qp.requester.unacked;
        let covered = psn.since(unacked);
        // The oldest request may be partly done, so that its first PSN lies behind `unacked`.
        let distance = |wqe: &Wqe| {
            if wqe.first_psn.is_before(unacked) { 0 } else { wqe.first_psn.since(unacked) }
        };
        let started = self.qp.sq.wqes.iter().take(self.qp.requester.started);
        let unanswered =
            started.take_while(|wqe| distance(wqe) < covered).find(|wqe| wqe.is_fetch());
        let progress = unanswered.map_or(covered, distance);
        if progress > 0 {
            self.advance_to(unacked.plus(progress));
        }
        progress == covered
    }

    fn advance_to(&mut self, psn: Psn) {
        self.refill_retries();
        let requester = &mut self.qp.requester;
        requester.unacked = psn;
        requester.is_retrying = false;
        requester.dropped = None;
        if requester.unacked == requester.sent_end {
            requester.in_rnr_wait = false;
            self.qp.timers.cancel(Timer::Retry);
        } else if !requester.in_rnr_wait {
            self.restart_ack_timer();
        }
        self.retire();

        // A late ACK can overtake a retry, and an ended request can free a fence or a read slot.
        let requester = &mut self.qp.requester;
        if requester.next_psn.is_before(requester.unacked) {
            (requester.cursor, requester.next_psn) = (0, requester.unacked);
        }
        if requester.cursor < self.qp.sq.wqes.len() {
            self.schedule(Timer::Doorbell);
        }
    }

    /// Ends the requests at the front whose packets are all done, or which are stuck.
    pub(super) fn retire(&mut self) {
        loop {
            let (requester, sq) = (&mut self.qp.requester, &self.qp.sq);
            if let Some(stuck) = requester.stuck.take_if(|stuck| stuck.0 == sq.ended) {
                return self.fail_oldest(stuck.1);
            }
            match sq.wqes.front().filter(|_| requester.started > 0) {
                Some(wqe) if requester.unacked.since(wqe.first_psn) >= wqe.packets => {
                    requester.started -= 1;
                    requester.cursor = requester.cursor.saturating_sub(1);
                    requester.fetches -= u8::from(wqe.is_fetch());
                    self.complete_oldest();
                }
                _ => return self.report_drained(),
            }
        }
    }

    pub(super) fn report_drained(&mut self) {
        let is_drained = self.state() == QpState::SQD && self.qp.requester.started == 0;
        if is_drained && std::mem::take(&mut self.qp.requester.owes_drained_event) {
            self.raise(EventKind::SQ_DRAINED, None);
        }
    }

    fn place_read(&mut self, psn: Psn, position: Position, data: &Data) -> Result<(), Failure> {
        let mtu = self.mtu();
        let wqe = &self.qp.sq.wqes[0];
        let index = psn.since(wqe.first_psn);
        if wqe.opcode != Opcode::RDMA_READ || position.last != (index + 1 == wqe.packets) {
            return Err((Status::BAD_RESP_ERR, Why::BadResponse));
        }
        let (offset, len) = (index * mtu, data.len());
        let expected = mtu.min(wqe.len - offset);
        if len != expected {
            return Err((Status::LOC_LEN_ERR, Why::ResponseLength { len, expected }));
        }
        let targets = self.scatter(wqe, offset, len)?;
        data.place(&targets, &mut *self.io.memory)
            .map_err(|fault| (Status::LOC_PROT_ERR, fault.into()))
    }

    fn place_old_value(&mut self, old: u64) -> Result<(), Failure> {
        let wqe = &self.qp.sq.wqes[0];
        if !wqe.opcode.is_atomic() {
            return Err((Status::BAD_RESP_ERR, Why::BadResponse));
        }
        let targets = self.scatter(wqe, 0, 8)?;
        place_bytes(&old.to_ne_bytes(), &targets, &mut *self.io.memory)
            .map_err(|fault| (Status::LOC_PROT_ERR, fault.into()))
    }

    fn scatter(&self, wqe: &Wqe, offset: u32, len: u32) -> Result<Spans, Failure> {
        let Buffer::Registered(sges) = &wqe.buffer else {
            return Err((Status::LOC_QP_OP_ERR, Why::InlineFetch));
        };
        let spans = self.core.regions.local(self.qp.pd, sges, (offset, len), Access::LOCAL_WRITE);
        spans.map_err(|why| (Status::LOC_PROT_ERR, why))
    }

    pub(super) fn refill_retries(&mut self) {
        self.qp.requester.retries_left = self.qp.attr.retry_cnt;
        self.qp.requester.rnr_retries_left = self.qp.attr.rnr_retry;
    }

    pub(super) fn restart_ack_timer(&mut self) {
        if let Some(timeout) = ack_timeout(self.qp.attr.timeout) {
            self.start_timer(Timer::Retry, timeout);
        }
    }

    pub(super) fn retry_timer_expired(&mut self) {
        if self.qp.requester.in_rnr_wait {
            self.go_back();
            self.schedule(Timer::Doorbell);
        } else {
            self.retry();
        }
    }

    fn retry(&mut self) {
        let requester = &mut self.qp.requester;
        let Some(left) = requester.retries_left.checked_sub(1) else {
            let attempts = attempts(self.qp.attr.retry_cnt);
            let why = match requester.dropped.take() {
                Some(dropped) => Why::NoAnswerBecause { attempts, dropped },
                None => Why::NoAnswer { attempts },
            };
            return self.fail_oldest((Status::RETRY_EXC_ERR, why));
        };
        requester.retries_left = left;
        self.go_back();
        self.schedule(Timer::Doorbell);
    }

    fn wait_for_receiver(&mut self, wait_code: u8) {
        let requester = &mut self.qp.requester;
        if requester.in_rnr_wait {
            return;
        }
        if self.qp.attr.rnr_retry != ENDLESS_RNR_RETRY {
            let Some(left) = requester.rnr_retries_left.checked_sub(1) else {
                let (attempts, qpn) = (attempts(self.qp.attr.rnr_retry), self.qp.attr.dest_qpn);
                return self
                    .fail_oldest((Status::RNR_RETRY_EXC_ERR, Why::NeverReady { attempts, qpn }));
            };
            requester.rnr_retries_left = left;
        }
        self.go_back();
        self.qp.requester.in_rnr_wait = true;
        self.start_timer(Timer::Retry, rnr_wait(wait_code));
    }

    /// Sends everything again from the oldest packet that is not acknowledged.
    fn go_back(&mut self) {
        let requester = &mut self.qp.requester;
        (requester.cursor, requester.next_psn) = (0, requester.unacked);
        requester.is_retrying = true;
        requester.in_rnr_wait = false;
        requester.dropped = None;
        self.qp.timers.cancel(Timer::Retry);
    }
}

fn status_of(code: Nak) -> Status {
    match code {
        Nak::InvalidRequest => Status::REM_INV_REQ_ERR,
        Nak::RemoteAccess => Status::REM_ACCESS_ERR,
        Nak::RemoteOperation => Status::REM_OP_ERR,
    }
}

fn attempts(retries: u8) -> Count {
    Count(u64::from(retries) + 1, "attempt")
}
