//! Receiving.

use verbsim_api::{Access, Completion, Success, WcFlags, WcOpcode};

use super::Memory;
use crate::model::cq::{Entry, Release};
use crate::model::memory::Data;
use crate::model::packet::{Body, Operation, Packet, Position, Request, Response};
use crate::model::qp::{Engine, Qp};
use crate::model::{Core, Io, Nic};

/// As many as one train of ACKs can answer.
const LONGEST_RUN: usize = u8::MAX as usize + 1;

impl Nic {
    /// Takes packets from the front of `run`, and says how many. The first has reached `port`, and
    /// so will the others of its QP, unless they are longer than `longest`.
    #[inline]
    pub fn take_express(&mut self, io: &mut Io, port: u8, run: &[Packet], longest: u32) -> usize {
        let Some(first) = run.first().filter(|first| whole_message(first).is_some()) else {
            return 0;
        };
        let Some(entrance) = self.core.port(port).ok().filter(|it| it.accepts(first).is_ok())
        else {
            return 0;
        };
        let (longest, run) =
            (longest.min(entrance.max_payload()), &run[..run.len().min(LONGEST_RUN)]);
        self.drive(io, first.dest_qpn, |engine| engine.take_express(port, run, longest))
            .unwrap_or(0)
    }
}

impl Engine<'_> {
    #[inline]
    fn take_express(&mut self, port: u8, run: &[Packet], longest: u32) -> usize {
        let (first, responder) = (&run[0], &self.qp.lane.responder);
        let is_open = self.is_express()
            && (responder.message.is_none() && responder.receive.is_none())
            && (responder.outbox.is_empty() && !responder.is_failing)
            && (first.connection.is_none() && self.check_headers(port, first).is_ok());
        let count = if is_open { place(self.qp, self.core, self.io, run, longest) } else { 0 };
        if count == 0 {
            return 0;
        }
        if whole_message(first).is_some_and(takes_a_receive) {
            complete(self.qp, self.core, self.io, &run[..count]);
        }
        let responder = &mut self.qp.lane.responder;
        responder.serving = first.origin;
        responder.has_asked_again = false;
        let last = run[count - 1].psn;
        if count > 1 && !self.io.faults.hit_links {
            responder.msn = responder.msn.wrapping_add(count as u32);
            self.answer(last, Response::Acks { coupled: (count - 1) as u8 });
        } else {
            for packet in &run[..count] {
                self.qp.lane.responder.msn = self.qp.lane.responder.msn.wrapping_add(1);
                self.answer_with_ack(packet.psn);
            }
        }
        self.expect(last.plus(1));
        count
    }
}

/// The request, if it is a whole message with nothing more to it.
#[inline]
fn whole_message(packet: &Packet) -> Option<&Request> {
    let Body::Request(request) = &packet.body else { return None };
    let is_plain = (request.position == Position::ONLY && request.ack_requested)
        && (request.terms.is_none()
            && request.invalidate.is_none()
            && request.work.refusal.is_none());
    is_plain.then_some(request)
}

#[inline]
fn takes_a_receive(request: &Request) -> bool {
    matches!(request.operation, Operation::Send) || request.imm.is_some()
}

/// Copies the payloads of as many as have a place. All of them take a receive, or none.
fn place(qp: &Qp, core: &Core, io: &mut Io, run: &[Packet], longest: u32) -> usize {
    let (first, mut memory, longest) =
        (&run[0], Memory::new(core, qp.scope()), longest.min(qp.attr.path_mtu.bytes()));
    let room = qp.recv_cq.map_or(0, |cq| core.cqs[cq].quiet_room());
    let (mut receives, mut psn) = (qp.rq.waiting.iter().take(room), qp.lane.rq_psn);
    let take_receives = whole_message(first).is_some_and(takes_a_receive);
    let mut place_one = |packet: &Packet| {
        let (request, len) = (whole_message(packet)?, packet.data.len());
        let is_next = (packet.origin, packet.dest_qpn, packet.psn) == (first.origin, qp.qpn, psn);
        (is_next && (1..=longest).contains(&len) && takes_a_receive(request) == take_receives)
            .then_some(())?;
        let (key, addr, right) = match request.operation {
            Operation::Send => {
                let sge = receives.next()?.sges.first().filter(|sge| len <= sge.len)?;
                (sge.lkey.0, sge.addr, Access::LOCAL_WRITE)
            }
            Operation::Write(Some(to)) if to.len == len => {
                let has_receive = request.imm.is_none() || receives.next().is_some();
                (has_receive && qp.attr.access.contains(Access::REMOTE_WRITE)).then_some(())?;
                (to.start.rkey.0, to.start.addr, Access::REMOTE_WRITE)
            }
            _ => return None,
        };
        let target = memory.span(io, (key, right), (addr, len))?;
        io.before_device_write(core, &[target]);
        if right == Access::REMOTE_WRITE && core.sharing.is_some() {
            io.before_peer_is_heard(core, (first.origin.nic, first.origin.qpn));
        }
        psn = psn.plus(1);
        match &packet.data {
            Data::Gather(sources) if sources.len() == 1 => io.memory.copy(sources[0], target).ok(),
            data => data.place(&[target], &mut *io.memory).ok(),
        }
    };
    run.iter().take_while(|packet| place_one(packet).is_some()).count()
}

/// Ends the receives of messages that have been placed.
fn complete(qp: &mut Qp, core: &mut Core, io: &mut Io, run: &[Packet]) {
    let Some(handle) = qp.recv_cq else { return };
    let (timestamp, cq) = (core.timestamp(io, handle), &mut core.cqs[handle]);
    let mut last_solicited = None;
    let messages = run.iter().zip(qp.rq.waiting.range(..run.len())).enumerate();
    cq.entries.extend(messages.map(|(index, (packet, receive))| {
        let mut success = Success::new(WcOpcode::RECV, packet.data.len());
        success.timestamp = timestamp;
        if let Body::Request(request) = &packet.body {
            last_solicited = if request.solicited { Some(index) } else { last_solicited };
            success.imm = request.imm;
            success.flags.set(WcFlags::WITH_IMM, request.imm.is_some());
            if !matches!(request.operation, Operation::Send) {
                success.opcode = WcOpcode::RECV_RDMA_WITH_IMM;
            }
        }
        Entry {
            completion: Completion::succeeded(receive.wr_id, qp.qpn, success),
            release: Release::Receive,
        }
    }));
    cq.count_entries(
        io,
        (core.id, handle),
        run.len(),
        last_solicited.map(|index| run.len() - 1 - index),
    );
    qp.unpolled += run.len() as u32;
    qp.rq.waiting.drain(..run.len());
    io.spares.receives.reclaim(&mut qp.rq.waiting);
}
