//! The responder's answers, which leave in PSN order.

use std::time::Duration;

use verbsim_api::{Access, OdpOps, Psn};

use super::execute::Fault;
use super::local::{Denied, Usage};
use super::relaxed::Unplaced;
use super::sequence::Responder;
use super::{Burst, Engine, Stride, Timer};
use crate::model::memory::{Data, Scope};
use crate::model::packet::{Body, Position, RemoteRange, Response, packet_count};
use crate::model::{LATENCY, Why};

pub(super) struct Pending {
    psn: Psn,
    msn: u32,
    what: Answer,
}

enum Answer {
    Plain {
        response: Response,
        holds_slot: bool,
    },
    /// Its data is gathered as it leaves, so a later write or atomic can overtake a read.
    Read(Reading),
    /// Part of a write, which no answer to it may pass.
    Placement(Unplaced),
    /// The connection fails as this leaves.
    Refusal {
        fault: Fault,
        why: Why,
        has_receive: bool,
    },
}

#[derive(Clone, Copy)]
struct Reading {
    rest: RemoteRange,
    scope: Scope,
    is_first: bool,
    is_repeat: bool,
    /// What the next burst begins with.
    stride: Stride,
}

impl Engine<'_> {
    /// Acknowledges `psn`.
    #[inline]
    pub(super) fn answer_with_ack(&mut self, psn: Psn) {
        let responder = &mut self.qp.lane.responder;
        if !responder.outbox.is_empty() {
            return self.answer(psn, Response::Ack);
        }
        responder.answered_msn = responder.msn;
        if let Some(peer) = self.qp.lane.peer {
            self.emit(peer, psn, Body::Response(Response::Ack), Data::EMPTY);
        }
    }

    pub(super) fn answer(&mut self, psn: Psn, response: Response) {
        self.queue_answer(psn, Answer::Plain { response, holds_slot: false });
    }

    pub(super) fn answer_once(&mut self, psn: Psn, old: Option<u64>, is_repeat: bool) {
        let response = old.map_or(Response::Done, |old| Response::AtomicAck { old });
        self.queue_answer(psn, Answer::Plain { response, holds_slot: !is_repeat });
    }

    pub(super) fn answer_read(&mut self, psn: Psn, rest: RemoteRange) {
        let reading = Reading {
            rest,
            scope: self.remote_scope(),
            is_first: true,
            is_repeat: false,
            stride: Stride::default(),
        };
        self.queue_answer(psn, Answer::Read(reading));
    }

    pub(super) fn refuse(&mut self, psn: Psn, fault: Fault, why: Why) {
        self.qp.lane.responder.is_failing = true;
        let has_receive = self.qp.lane.responder.receive.is_some();
        self.queue_answer(psn, Answer::Refusal { fault, why, has_receive });
    }

    fn queue_answer(&mut self, psn: Psn, what: Answer) {
        let responder = &mut self.qp.lane.responder;
        let (is_alone, msn) = (responder.outbox.is_empty(), responder.msn);
        responder.answered_msn = msn;
        match what {
            Answer::Plain { response, .. } if is_alone => {
                self.emit_response(psn, response, Data::EMPTY)
            }
            Answer::Refusal { fault, why, has_receive } if is_alone => {
                self.emit_refusal(psn, fault, why, has_receive);
            }
            _ => {
                // Started afresh, so that the data cannot pass an ACK that has only just left.
                if is_alone {
                    self.qp.lane.timers.cancel(Timer::Respond);
                }
                self.io.spares.answers.lend(&mut self.qp.lane.responder.outbox);
                self.qp.lane.responder.outbox.push_back(Pending { psn, msn, what });
                self.schedule(Timer::Respond);
            }
        }
    }

    /// For the packet that is being executed.
    pub(super) fn queue_placement(&mut self, unplaced: Unplaced, wait: Duration) {
        if self.qp.lane.responder.outbox.is_empty() {
            self.start_timer(Timer::Respond, LATENCY + wait);
        }
        let (psn, responder) = (self.qp.lane.rq_psn, &mut self.qp.lane.responder);
        let what = Answer::Placement(unplaced);
        responder.outbox.push_back(Pending { psn, msn: responder.msn, what });
        responder.has_unplaced = true;
    }

    /// Places all that waits for it. If a key has gone meanwhile, the connection fails there.
    pub(super) fn place_all(&mut self) -> Result<(), Why> {
        self.qp.lane.responder.has_unplaced = false;
        for pending in std::mem::take(&mut self.qp.lane.responder.outbox) {
            let Answer::Placement(unplaced) = &pending.what else {
                self.qp.lane.responder.outbox.push_back(pending);
                continue;
            };
            if let (Err(why), true) = (self.place_late(unplaced), self.is_reliable()) {
                self.refuse(pending.psn, Fault::RemoteKey, why.clone());
                return Err(why);
            }
        }
        Ok(())
    }

    /// A repeated read is answered again from `psn` on, unless that is still to come anyway. All
    /// else that waits stays, since the repeat may be a stale copy that no other repeats follow.
    pub(super) fn answer_read_again(&mut self, psn: Psn, rest: RemoteRange, whole: (Psn, u32)) {
        let (scope, (first_psn, packets)) = (self.remote_scope(), whole);
        let what = Answer::Read(Reading {
            rest,
            scope,
            is_first: true,
            is_repeat: true,
            stride: Stride::default(),
        });
        let Responder { outbox, msn, .. } = &mut self.qp.lane.responder;
        let is_of_it = |pending: &&mut Pending| {
            matches!(pending.what, Answer::Read(_)) && pending.psn.since(first_psn) < packets
        };
        if let Some(pending) = outbox.iter_mut().find(is_of_it) {
            if psn.is_before(pending.psn) {
                (pending.psn, pending.what) = (psn, what);
            }
        } else if let Some(later) = outbox.iter().position(|pending| psn.is_before(pending.psn)) {
            outbox.insert(later, Pending { psn, msn: *msn, what });
        } else {
            self.queue_answer(psn, what);
        }
    }

    /// The reads and atomics that hold one of the QP's `max_dest_rd_atomic` slots. A repeat does not.
    pub(super) fn unanswered_fetches(&self) -> usize {
        let holds_slot = |pending: &&Pending| {
            matches!(
                pending.what,
                Answer::Read(Reading { is_repeat: false, .. })
                    | Answer::Plain { holds_slot: true, .. }
            )
        };
        self.qp.lane.responder.outbox.iter().filter(holds_slot).count()
    }

    pub(super) fn send_responses(&mut self) {
        let stride = match self.qp.lane.responder.outbox.front_mut() {
            Some(Pending { what: Answer::Read(reading), .. }) => {
                std::mem::take(&mut reading.stride)
            }
            _ => Stride::default(),
        };
        let mut burst = self.begin_burst(stride);
        let mut ack_is_on_the_wire = false;
        while let Some(Pending { psn, msn, what }) = self.qp.lane.responder.outbox.pop_front() {
            self.qp.lane.responder.answered_msn = msn;
            match what {
                Answer::Read(reading) if ack_is_on_the_wire || burst.is_full() => {
                    let left = packet_count(reading.rest.len, self.mtu());
                    let stride = self.stride_for(if reading.is_first { 0 } else { left });
                    let what = Answer::Read(Reading { stride, ..reading });
                    self.qp.lane.responder.outbox.push_front(Pending { psn, msn, what });
                    let wait = burst.rest() + stride.time();
                    let wait = if ack_is_on_the_wire { wait.max(LATENCY) } else { wait };
                    return self.start_timer(Timer::Respond, wait);
                }
                Answer::Read(reading) => match self.send_read_packet(&mut burst, psn, reading) {
                    Ok(()) => {}
                    Err(Denied::Refused(_)) if reading.is_repeat => {}
                    Err(Denied::Refused(why)) => {
                        self.emit_refusal(psn, Fault::RemoteKey, why, false)
                    }
                    Err(Denied::Until(at)) => {
                        self.qp.lane.responder.outbox.push_front(Pending { psn, msn, what });
                        return self.set_timer(Timer::Respond, at);
                    }
                },
                Answer::Placement(unplaced) => {
                    if let (Err(why), true) = (self.place_late(&unplaced), self.is_reliable()) {
                        self.emit_refusal(psn, Fault::RemoteKey, why, false);
                    }
                }
                Answer::Plain { response, .. } => {
                    ack_is_on_the_wire = true;
                    self.emit_response(psn, response, Data::EMPTY);
                }
                Answer::Refusal { fault, why, has_receive } => {
                    self.emit_refusal(psn, fault, why, has_receive);
                }
            }
        }
        self.io.spares.answers.reclaim(&mut self.qp.lane.responder.outbox);
    }

    fn send_read_packet(
        &mut self,
        burst: &mut Burst,
        psn: Psn,
        reading: Reading,
    ) -> Result<(), Denied> {
        let Reading { rest, scope, is_first: first, .. } = reading;
        let (mtu, right) = (self.mtu(), Access::REMOTE_READ);
        let middle = if first { 0 } else { packet_count(rest.len, mtu) - 1 };
        let count = self.train_length((burst, middle, mtu), |engine, len| {
            engine.core.keys.remote(scope, rest.start, len, right).ok()
        });
        let len = rest.len.min(count * mtu);
        let spans = self.core.keys.remote(scope, rest.start, len, right)?;
        self.demand(&spans, Usage::reading(OdpOps::READ))?;
        let (data, last) = (Data::gather(spans, &mut *self.io.memory)?, len == rest.len);
        burst.add(count, len);
        let position = Position { first, last, coupled: (count - 1) as u16 };
        self.emit_response(psn, Response::Read(position), data);
        if !last {
            let what = Answer::Read(Reading { rest: rest.after(len), is_first: false, ..reading });
            let msn = self.qp.lane.responder.answered_msn;
            self.qp.lane.responder.outbox.push_front(Pending { psn: psn.plus(count), msn, what });
        }
        Ok(())
    }

    fn emit_response(&mut self, psn: Psn, response: Response, data: Data) {
        if let Some(peer) = self.qp.lane.peer {
            self.emit(peer, psn, Body::Response(response), data);
        }
    }

    /// A DC target and SRD lose only the connection, which the initiator makes anew.
    fn emit_refusal(&mut self, psn: Psn, fault: Fault, why: Why, has_receive: bool) {
        if let Some(code) = fault.nak() {
            let nak = Response::Refused { code, why: Box::new(why.clone()) };
            self.emit_response(psn, nak, Data::EMPTY);
        } else if self.core.profile.quirks.acknowledges_bad_invalidate {
            self.emit_response(psn, Response::Ack, Data::EMPTY);
        }
        self.qp.lane.responder.is_failing = true;
        self.qp.lane.responder.outbox.clear();
        let quirks = self.core.profile.quirks;
        if has_receive {
            self.fail_receive(fault.receive_status(&quirks), why);
        } else if !self.connects_on_demand() {
            if quirks.has_responder_events {
                self.raise(fault.event(), Some(why.clone()));
            }
            self.enter_error(Why::RefusedRequest { why: Box::new(why) });
        }
    }
}
