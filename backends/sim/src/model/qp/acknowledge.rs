//! The requester's listening half: ACKs, NAKs, read data, timeouts and retries.

use verbsim_api::{Access, EventKind, OdpOps, Opcode, Psn, QpState, QpType, Status};

use super::local::{Denied, Usage};
use super::post::{Buffer, Wqe};
use super::transmit::{Halt, Pause, Requester};
use super::{Engine, Stride, Timer};
use crate::model::Counter;
use crate::model::cause::{Count, Why};
use crate::model::memory::{Data, Spans, place_bytes};
use crate::model::packet::{Nak, Position, Response};
use crate::model::time::{ack_timeout, rnr_wait};

const ENDLESS: u8 = 7;

impl Engine<'_> {
    pub(super) fn handle_response(
        &mut self,
        psn: Psn,
        response: &Response,
        data: &Data,
    ) -> Result<(), Why> {
        let requester = &self.qp.lane.requester;
        if psn.since(requester.unacked) >= requester.sent_end.since(requester.unacked) {
            return Err(Why::NotOutstanding { psn });
        }
        // Every response covers the packets before it, and an ACK its own too.
        let is_ack = matches!(response, Response::Ack | Response::Acks { .. });
        let covered = if is_ack { psn.plus(1) } else { psn };
        let reached = self.acknowledge_before(covered);
        if self.qp.lane.requester.started == 0 {
            // It has ended everything, or something has failed.
            return Ok(());
        }
        if !reached {
            // It passed a read or an atomic whose answer must have been lost.
            if !self.qp.lane.requester.is_retrying {
                self.retry();
            }
            return Err(Why::ResponseAhead { psn });
        }
        let placed = match response {
            Response::Ack | Response::Acks { .. } => return Ok(()),
            Response::SequenceError if self.outwaits_sequence_errors() => return Ok(()),
            Response::SequenceError => {
                self.retry();
                return Ok(());
            }
            &Response::NotReady { wait_code, is_paging } => {
                self.wait_for_receiver(wait_code, is_paging);
                return Ok(());
            }
            Response::Refused { code, why } => {
                Err((status_of(*code), Why::AtPeer { why: why.clone() }).into())
            }
            Response::Read(position) => self.place_read(psn, *position, data),
            Response::AtomicAck { old } => self.place_old_value(*old),
            Response::Done => match self.qp.lane.wqes[0].opcode {
                Opcode::FLUSH | Opcode::ATOMIC_WRITE => Ok(()),
                _ => Err(bad_response()),
            },
        };
        let count = if let Response::Read(position) = response { position.count() } else { 1 };
        match placed {
            Ok(()) => self.advance_to(psn.plus(count)),
            Err(Halt::Failed(failure)) => self.fail_oldest(failure),
            // The answer has nowhere to go yet. It is asked for again, at no cost in retries.
            Err(Halt::Until(at)) => {
                self.pause(Pause::Paging);
                self.set_timer(Timer::Retry, at);
                return Err(Why::Paging);
            }
            Err(Halt::Blocked) => {}
        }
        Ok(())
    }

    /// Soft-RoCE needs one retry for all that come during a wait, but it does need that one.
    fn outwaits_sequence_errors(&self) -> bool {
        let needs_a_retry = self.core.profile.quirks.naks_sequence_after_rnr;
        self.qp.lane.requester.pause.is_some() && !(needs_a_retry && self.qp.attr.retry_cnt == 0)
    }

    /// Takes sends and writes before `psn` as done, and says whether that reached `psn`.
    fn acknowledge_before(&mut self, psn: Psn) -> bool {
        let unacked = self.qp.lane.requester.unacked;
        let covered = psn.since(unacked);
        // The oldest request may be partly done, so that its first PSN lies behind `unacked`.
        let distance = |wqe: &Wqe| {
            if wqe.first_psn.is_before(unacked) { 0 } else { wqe.first_psn.since(unacked) }
        };
        let Requester { started, fetches, .. } = self.qp.lane.requester;
        let started = self.qp.lane.wqes.iter().take(if fetches > 0 { started } else { 0 });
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
        let requester = &mut self.qp.lane.requester;
        requester.unacked = psn;
        requester.is_retrying = false;
        requester.dropped = None;
        if requester.unacked == requester.sent_end {
            requester.pause = None;
            self.qp.lane.timers.cancel(Timer::Retry);
        } else if requester.pause.is_none() {
            self.restart_ack_timer();
        }
        self.retire();

        // A late ACK can overtake a retry, and an ended request can free a fence or a read slot.
        let requester = &mut self.qp.lane.requester;
        if requester.next_psn.is_before(requester.unacked) {
            (requester.cursor, requester.next_psn) = (0, requester.unacked);
        }
        if requester.cursor < self.qp.lane.wqes.len() {
            self.schedule(Timer::Doorbell);
        }
    }

    /// Ends the requests at the front whose packets are all done, or which are stuck.
    pub(super) fn retire(&mut self) {
        self.retire_express();
        loop {
            let lane = &mut self.qp.lane;
            let requester = &mut lane.requester;
            if let Some(stuck) = requester.stuck.take_if(|stuck| stuck.0 == lane.ended) {
                return self.fail_oldest(stuck.1);
            }
            match lane.wqes.front().filter(|_| requester.started > 0) {
                Some(wqe) if requester.unacked.since(wqe.first_psn) >= wqe.packets => {
                    requester.started -= 1;
                    requester.cursor = requester.cursor.saturating_sub(1);
                    requester.fetches -= u8::from(wqe.is_fetch());
                    self.complete_oldest();
                }
                _ => break,
            }
        }
        if self.qp.lane.requester.started == 0 && self.connects_on_demand() {
            self.disconnect();
        }
        self.report_drained();
    }

    #[inline]
    pub(super) fn report_drained(&mut self) {
        let is_drained = self.state() == QpState::SQD && !self.qp.has_started();
        if is_drained && std::mem::take(&mut self.qp.owes_drained_event) {
            self.report_all_that_is_late();
            self.raise(EventKind::SQ_DRAINED, None);
        }
    }

    fn place_read(&mut self, psn: Psn, position: Position, data: &Data) -> Result<(), Halt> {
        let mtu = self.mtu();
        let wqe = &self.qp.lane.wqes[0];
        let index = psn.since(wqe.first_psn);
        if wqe.opcode != Opcode::RDMA_READ || position.last != (index + 1 == wqe.packets) {
            return Err(bad_response());
        }
        let (offset, len) = (index * mtu, data.len());
        let expected = (position.count() * mtu).min(wqe.len - offset);
        if len != expected {
            return Err((Status::LOC_LEN_ERR, Why::ResponseLength { len, expected }).into());
        }
        let targets = self.scatter(offset, len)?;
        Ok(data.place(&targets, &mut *self.io.memory).map_err(Denied::from)?)
    }

    fn place_old_value(&mut self, old: u64) -> Result<(), Halt> {
        if !self.qp.lane.wqes[0].opcode.is_atomic() {
            return Err(bad_response());
        }
        let targets = self.scatter(0, 8)?;
        let len = targets.iter().map(|span| span.len as u64).sum();
        if len < 8 {
            return Err((Status::LOC_PROT_ERR, Why::AtomicBufferShort { len }).into());
        }
        Ok(place_bytes(&old.to_ne_bytes(), &targets, &mut *self.io.memory).map_err(Denied::from)?)
    }

    /// Where part of the oldest request's answer goes. One fault brings in all that is left of it.
    fn scatter(&mut self, offset: u32, len: u32) -> Result<Spans, Denied> {
        let wqe = &self.qp.lane.wqes[0];
        let Buffer::Registered(sges) = &wqe.buffer else { return Err(Why::InlineFetch.into()) };
        let resolve =
            |len: u32| self.core.keys.local(self.scope(), sges, (offset, len), Access::LOCAL_WRITE);
        let (spans, usage) = (resolve(len)?, Usage::writing(OdpOps::of_opcode(wqe.opcode)));
        if self.would_fault(&spans, usage) {
            let rest = resolve(wqe.len - offset)?;
            self.demand(&rest, usage)?;
        }
        self.demand(&spans, usage).map(|()| spans)
    }

    pub(super) fn refill_retries(&mut self) {
        self.qp.lane.requester.retries_left = self.qp.attr.retry_cnt;
        self.qp.lane.requester.rnr_retries_left = self.qp.attr.rnr_retry;
    }

    pub(super) fn restart_ack_timer(&mut self) {
        if let Some(timeout) = ack_timeout(self.qp.attr.timeout) {
            let patience = self.io.patience() + self.silence_of_a_stride();
            self.start_timer(Timer::Retry, timeout + patience);
        }
    }

    pub(super) fn retry_timer_expired(&mut self) {
        if self.qp.lane.requester.pause.is_some() {
            self.go_back();
            self.schedule(Timer::Doorbell);
        } else {
            self.note(Counter::AckTimeouts);
            self.retry();
        }
    }

    fn retry(&mut self) {
        let requester = &mut self.qp.lane.requester;
        let Some(left) = requester.retries_left.checked_sub(1) else {
            let attempts = attempts(self.qp.attr.retry_cnt);
            let why = match requester.dropped.take() {
                Some(dropped) => Why::NoAnswerBecause { attempts, dropped },
                None => Why::NoAnswer { attempts },
            };
            let is_srd = self.qp.qp_type == QpType::SRD;
            let status = if is_srd { Status::RESP_TIMEOUT_ERR } else { Status::RETRY_EXC_ERR };
            return self.fail_oldest((status, why));
        };
        if self.qp.attr.retry_cnt != ENDLESS || !self.core.profile.quirks.retries_without_end {
            requester.retries_left = left;
        }
        self.go_back();
        self.schedule(Timer::Doorbell);
    }

    fn wait_for_receiver(&mut self, wait_code: u8, is_paging: bool) {
        let requester = &mut self.qp.lane.requester;
        if requester.pause.is_some() {
            return;
        }
        if self.qp.attr.rnr_retry != ENDLESS {
            let Some(left) = requester.rnr_retries_left.checked_sub(1) else {
                let attempts = attempts(self.qp.attr.rnr_retry);
                let qpn = self.qp.lane.peer.map(|peer| peer.qpn).unwrap_or_default();
                let why = match is_paging {
                    true => Why::NeverPaged { attempts, qpn },
                    false => Why::NeverReady { attempts, qpn },
                };
                return self.fail_oldest((Status::RNR_RETRY_EXC_ERR, why));
            };
            requester.rnr_retries_left = left;
        }
        self.pause(if is_paging { Pause::PeerIsPaging } else { Pause::PeerHasNoReceive });
        self.start_timer(Timer::Retry, rnr_wait(wait_code) + self.io.patience());
    }

    fn pause(&mut self, pause: Pause) {
        self.go_back();
        self.qp.lane.requester.pause = Some(pause);
    }

    /// Sends everything again from the oldest packet that is not acknowledged.
    fn go_back(&mut self) {
        let requester = &mut self.qp.lane.requester;
        (requester.cursor, requester.next_psn) = (0, requester.unacked);
        requester.is_retrying = true;
        requester.stride = Stride::default();
        requester.pause = None;
        requester.dropped = None;
        self.qp.lane.timers.cancel(Timer::Retry);
    }
}

fn status_of(code: Nak) -> Status {
    match code {
        Nak::InvalidRequest => Status::REM_INV_REQ_ERR,
        Nak::RemoteAccess => Status::REM_ACCESS_ERR,
        Nak::RemoteOperation => Status::REM_OP_ERR,
        Nak::BadDestination => Status::REM_INV_RD_REQ_ERR,
    }
}

fn bad_response() -> Halt {
    (Status::BAD_RESP_ERR, Why::BadResponse).into()
}

fn attempts(retries: u8) -> Count {
    Count(u64::from(retries) + 1, "attempt")
}
