//! The responder's sequencing: which requests are new, repeated or out of order.

use std::collections::VecDeque;

use verbsim_api::{Access, Psn, SrqHandle};

use super::Engine;
use super::claim::Claimed;
use super::execute::{Done, Fault, Message, Stop};
use super::respond::Pending;
use crate::model::memory::Data;
use crate::model::packet::{Operation, Origin, Request, Response, packet_count};
use crate::model::{Counter, Time, Why};

/// A read, an atomic or a flush that was served, kept in case its answer is lost.
pub(super) enum Served {
    Read {
        first_psn: Psn,
        packets: u32,
    },
    /// It is not run again. Only an atomic has an old value.
    Once {
        psn: Psn,
        old: Option<u64>,
    },
}

impl Served {
    fn first_psn(&self) -> Psn {
        let (Self::Read { first_psn: psn, .. } | Self::Once { psn, .. }) = *self;
        psn
    }

    fn last_psn(&self) -> Psn {
        match *self {
            Self::Read { first_psn, packets } => first_psn.plus(packets - 1),
            Self::Once { psn, .. } => psn,
        }
    }
}

#[derive(Default)]
pub(super) struct Responder {
    /// The send or write that has begun and not ended.
    pub message: Option<Message>,
    /// The receive that a message has claimed. On UC it outlives a broken message, for the next.
    pub receive: Option<Claimed>,
    /// On an XRC target: the SRQ that the latest request named.
    pub xrc_srq: Option<SrqHandle>,
    /// Responses wait here behind read data, so that they leave in PSN order.
    pub outbox: VecDeque<Pending>,
    pub serving: Origin,
    /// The message sequence number: how many requests have been taken whole.
    pub msn: u32,
    /// What it was when the answer that is now leaving was made.
    pub answered_msn: u32,
    /// Whether parts of writes may be waiting in the outbox.
    pub has_unplaced: bool,
    pub is_established: bool,
    /// Whether the latest request packet was.
    pub is_solicited: bool,
    /// Set once the checker has compared its attributes with its peer's.
    pub has_met_peer: bool,
    /// For the checker: when the QP went to RTR.
    pub connected_at: Time,
    /// Set once a request is refused, while the NAK waits its turn.
    pub is_failing: bool,
    /// Set after a NAK: later packets get no answer until the expected one comes.
    pub has_asked_again: bool,
    history: VecDeque<Served>,
    /// On a copy of an XRC target: the initiator's latest turn to it.
    pub turn: u64,
}

impl Responder {
    /// Every earlier request has been answered, so none comes again.
    pub fn begin_turn(&mut self, turn: u64) {
        (self.turn, self.has_asked_again) = (turn, false);
        self.history.clear();
    }
}

impl Engine<'_> {
    pub(super) fn sequence_reliable(
        &mut self,
        psn: Psn,
        request: &Request,
        data: &Data,
    ) -> Result<(), Why> {
        if self.qp.is_shared {
            self.resume(psn, request);
        }
        let expected = self.qp.lane.rq_psn;
        if self.qp.lane.responder.is_failing {
            return Err(Why::Failing { qpn: self.qp.qpn });
        }
        if psn.is_before(expected) {
            self.note(Counter::Duplicates);
            return self.repeat(psn, request);
        }
        if psn != expected {
            if !std::mem::replace(&mut self.qp.lane.responder.has_asked_again, true) {
                self.answer(expected, Response::SequenceError);
            }
            return Err(Why::PsnAhead { psn, expected });
        }
        self.qp.lane.responder.has_asked_again = false;
        match self.execute(request, data) {
            Ok(done) => self.acknowledge(psn, request, done),
            Err(stop @ (Stop::NoReceive | Stop::Paging)) => {
                self.qp.lane.responder.has_asked_again =
                    !self.core.profile.quirks.naks_sequence_after_rnr;
                self.return_unused_receive();
                self.core.counters.rnr_naks += 1;
                let (wait_code, is_paging) =
                    (self.qp.attr.min_rnr_timer, matches!(stop, Stop::Paging));
                if !is_paging {
                    let from = self.qp.lane.responder.serving.qpn;
                    self.io.explain_no_receive(self.core.id, from, self.qp.qpn);
                }
                self.answer(psn, Response::NotReady { wait_code, is_paging });
            }
            Err(Stop::Violation(fault, why)) => self.refuse(psn, fault, why),
        }
        self.watch_for_abandonment();
        Ok(())
    }

    #[inline]
    fn acknowledge(&mut self, psn: Psn, request: &Request, done: Done) {
        let (mut packets, responder) = (request.position.count(), &mut self.qp.lane.responder);
        responder.msn = responder.msn.wrapping_add(request.position.last.into());
        match done {
            Done::Placed if request.ack_requested => self.answer_with_ack(psn.plus(packets - 1)),
            Done::Placed => {}
            Done::Read(range) => {
                packets = packet_count(range.len, self.mtu());
                self.remember(Served::Read { first_psn: psn, packets });
                self.answer_read(psn, range);
            }
            Done::Answered(old) => {
                self.remember(Served::Once { psn, old });
                self.answer_once(psn, old, false);
            }
        }
        self.expect(psn.plus(packets));
    }

    #[inline]
    pub(super) fn expect(&mut self, expected: Psn) {
        self.qp.lane.rq_psn = expected;
        // Once the PSNs have gone half way round, an old entry would pass for a new one.
        let history = &mut self.qp.lane.responder.history;
        while history.pop_back_if(|served| !served.last_psn().is_before(expected)).is_some() {}
    }

    fn remember(&mut self, served: Served) {
        let history = &mut self.qp.lane.responder.history;
        history.push_front(served);
        history.truncate(self.qp.attr.max_dest_rd_atomic.into());
    }

    /// A duplicate changes nothing. A read is run again, on memory as it is now. If its key has
    /// gone meanwhile, it is dropped and the connection stays: the read may have ended long ago.
    fn repeat(&mut self, psn: Psn, request: &Request) -> Result<(), Why> {
        let mtu = self.mtu();
        let mut history = self.qp.lane.responder.history.iter();
        match request.operation {
            Operation::Read(range) => {
                let asked = packet_count(range.len, mtu);
                let whole = history.find_map(|served| match *served {
                    Served::Read { first_psn, packets } => {
                        (psn.since(first_psn) + asked <= packets).then_some((first_psn, packets))
                    }
                    Served::Once { .. } => None,
                });
                let whole = whole.ok_or(Why::Forgotten { psn })?;
                let right = Access::REMOTE_READ;
                let allowed = self.select_srq(request.srqn).and(self.check_qp_right(right));
                if let Err(Stop::Violation(_, why)) = allowed {
                    return Err(why);
                }
                self.core.keys.remote(self.remote_scope(), range.start, range.len, right)?;
                self.answer_read_again(psn, range, whole);
            }
            Operation::Atomic(..) | Operation::AtomicWrite(..) | Operation::Flush(..) => {
                let old = history.find_map(|served| match *served {
                    Served::Once { psn: saved, old } if saved == psn => Some(old),
                    _ => None,
                });
                self.answer_once(psn, old.ok_or(Why::Forgotten { psn })?, true);
            }
            _ if request.ack_requested => self.answer(self.latest_ackable(psn), Response::Ack),
            _ => {}
        }
        Ok(())
    }

    /// The PSN with which to acknowledge the duplicate `psn`: the latest, short of passing a read
    /// or an atomic that the requester is about to repeat.
    fn latest_ackable(&self, psn: Psn) -> Psn {
        let starts =
            self.qp.lane.responder.history.iter().map(|served| served.first_psn().since(psn));
        let ahead =
            starts.filter(|&ahead| ahead > 0).fold(self.qp.lane.rq_psn.since(psn), u32::min);
        psn.plus(ahead).previous()
    }

    /// UC has no retries: a gap costs its message, and any start of a message is taken as in order.
    pub(super) fn sequence_unreliable(
        &mut self,
        psn: Psn,
        request: &Request,
        data: &Data,
    ) -> Result<(), Why> {
        if request.position.first || psn != self.qp.lane.rq_psn {
            self.qp.lane.responder.message = None;
        }
        if !request.position.first && self.qp.lane.responder.message.is_none() {
            return Err(Why::MessageBroken);
        }
        self.qp.lane.rq_psn = psn.plus(request.position.count());
        let why = match self.execute(request, data) {
            Ok(_) => return Ok(()),
            Err(Stop::Violation(
                fault @ (Fault::ReceiveKey | Fault::Invalidate | Fault::Forced(_)),
                why,
            )) => {
                self.fail_receive(fault.receive_status(&self.core.profile.quirks), why);
                return Ok(());
            }
            Err(Stop::Violation(_, why)) => why,
            Err(Stop::NoReceive) => Why::NoReceive { qpn: self.qp.qpn },
            Err(Stop::Paging) => Why::Paging,
        };
        self.qp.lane.responder.message = None;
        Err(why)
    }
}

#[cfg(test)]
impl crate::model::Nic {
    /// Stands in for the millions of packets that lead to `psn`.
    pub fn skip_to_psn(&mut self, qpn: verbsim_api::Qpn, psn: Psn) {
        self.qps.get_mut(&qpn).unwrap().lane.rq_psn = psn;
    }
}
