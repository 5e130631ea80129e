//! Trains: a run of a message's middle packets, or of ACKs, which travels as one [`Packet`].
//!
//! A train takes the ordinary path, once. That leaves what its packets would have left, provided
//! that each would have met the same fate. This file decides whether they would. Where one might
//! not, the packets go singly: the sender makes no train, or the fabric uncouples it.

use verbsim_api::{Access, Opcode, Psn};

use super::execute::Message;
use super::post::Buffer;
use super::{Burst, Engine};
use crate::model::memory::{Data, Span, Spans};
use crate::model::packet::{Body, Operation, Packet, Request, Response};
use crate::model::{Io, Nic};

impl Io {
    /// Whether nothing looks at each packet.
    #[inline]
    fn allows_trains(&self) -> bool {
        !self.faults.hit_links && self.unkindness.is_none() && !self.is_recorded
    }
}

impl Nic {
    /// Whether a train that has reached `port` may go to [`handle_packet`](Self::handle_packet).
    pub fn takes_whole(&mut self, io: &mut Io, port: u8, train: &Packet) -> bool {
        (io.unkindness.is_none() && !io.is_recorded)
            && self.core.port(port).is_ok_and(|port| port.accepts(train).is_ok())
            && self.drive(io, train.dest_qpn, |it| it.takes_whole(port, train)) == Some(true)
    }
}

impl Engine<'_> {
    /// How many of the next `middle` packets leave as one. `source` gives the memory of so many bytes.
    #[inline]
    pub(super) fn train_length(
        &mut self,
        (burst, middle, mtu): (&Burst, u32, u32),
        source: impl FnOnce(&Self, u32) -> Option<Spans>,
    ) -> u32 {
        if middle < 2 || !self.io.allows_trains() {
            return 1;
        }
        let count = middle.min(burst.room_for(mtu));
        if source(self, count * mtu).is_some_and(|spans| self.is_plain(&spans)) { count } else { 1 }
    }

    fn is_plain(&mut self, spans: &[Span]) -> bool {
        spans.iter().all(|&span| self.core.is_plain(self.io, span))
    }

    fn takes_whole(&mut self, port: u8, train: &Packet) -> bool {
        if self.check_headers(port, train).is_err()
            || train.connection.is_some_and(|header| self.find_connection(train, header).is_err())
        {
            return false;
        }
        let Some(position) = train.position() else { return self.takes_acks(train) };
        let is_middle =
            !position.first && !position.last && train.data.len() == train.count() * self.mtu();
        let targets = match &train.body {
            _ if !is_middle => None,
            Body::Request(request) => self.request_targets(train.psn, request, train.data.len()),
            Body::Response(Response::Read(_)) => self.read_targets(train.psn, train.data.len()),
            Body::Response(_) => None,
        };
        targets.is_some_and(|targets| self.is_plain(&targets) && !overlaps(&train.data, &targets))
    }

    /// Whether each ACK would only end sends and writes, in a CQ that has room for them.
    fn takes_acks(&self, train: &Packet) -> bool {
        let requester = &self.qp.lane.requester;
        let (last, outstanding) =
            (train.psn.since(requester.unacked), requester.sent_end.since(requester.unacked));
        (train.count() - 1..outstanding).contains(&last)
            && (requester.fetches == 0 && requester.stuck.is_none())
            && (requester.pause.is_none() && requester.next_psn == requester.sent_end)
            && self.qp.send_cq.is_some_and(|cq| self.core.cqs[cq].room() >= requester.started)
    }

    /// Where the middle of a send or a write lands, if it is next and all of it has a place.
    fn request_targets(&mut self, psn: Psn, request: &Request, len: u32) -> Option<Spans> {
        let lane = &self.qp.lane;
        if psn != lane.rq_psn || lane.responder.is_failing || request.work.refusal.is_some() {
            return None;
        }
        self.select_srq(request.srqn).ok()?;
        match (request.operation, self.qp.lane.responder.message?) {
            (Operation::Send, Message::Send { received }) => {
                let (_, room) = self.next_receive()?;
                (u64::from(received) + u64::from(len) <= room).then_some(())?;
                self.resolve_receive(received, len).ok()
            }
            (Operation::Write(None), Message::Write { whole, written }) => {
                let rest = Some(whole.after(written)).filter(|rest| len < rest.len)?;
                self.check_qp_right(Access::REMOTE_WRITE).ok()?;
                self.core
                    .keys
                    .remote(self.remote_scope(), rest.start, len, Access::REMOTE_WRITE)
                    .ok()
            }
            _ => None,
        }
    }

    /// The same for the middle of a read's answer.
    fn read_targets(&mut self, psn: Psn, len: u32) -> Option<Spans> {
        let (mtu, lane) = (self.mtu(), &self.qp.lane);
        let wqe = lane.wqes.front().filter(|wqe| wqe.opcode == Opcode::RDMA_READ)?;
        let Buffer::Registered(sges) = &wqe.buffer else { return None };
        let offset = psn.since(wqe.first_psn).checked_mul(mtu)?;
        let is_next = lane.requester.started > 0 && psn == lane.requester.unacked;
        (is_next && offset.checked_add(len)? < wqe.len).then_some(())?;
        self.core.keys.local(self.scope(), sges, (offset, len), Access::LOCAL_WRITE).ok()
    }
}

/// In loopback, one packet may overwrite what the next is to carry.
fn overlaps(data: &Data, targets: &[Span]) -> bool {
    let Data::Gather(sources) = data else { return false };
    let meet = |a: &Span, b: &Span| a.start < b.start + b.len && b.start < a.start + a.len;
    sources.iter().any(|source| targets.iter().any(|target| meet(source, target)))
}
