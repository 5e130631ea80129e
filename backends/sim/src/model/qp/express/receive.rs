//! Receiving.

use verbsim_api::{Access, Completion, Success, WcFlags, WcOpcode};

use super::Memory;
use super::arrival::{Arrival, Message};
use super::convoy::Convoy;
use crate::model::cq::{Entry, Release};
use crate::model::packet::{Packet, Response};
use crate::model::qp::{Engine, Qp};
use crate::model::{Core, Io, Nic, first_of};

/// As many as one train of ACKs can answer.
const LONGEST_RUN: usize = u8::MAX as usize + 1;

impl Nic {
    /// Takes packets from the front of `run`, and says how many. The first has reached `port`, and
    /// so will the others of its QP, unless they are longer than `longest`.
    #[inline]
    pub fn take_express(&mut self, io: &mut Io, port: u8, run: &[Packet], longest: u32) -> usize {
        let lead = run.first().filter(|lead| lead.follows(lead, 0));
        lead.map_or(0, |lead| self.take_run(io, port, (lead, run), longest))
    }

    /// The same for a convoy.
    pub fn take_convoy(&mut self, io: &mut Io, port: u8, convoy: &Convoy, longest: u32) -> usize {
        convoy.lead().map_or(0, |lead| self.take_run(io, port, (lead, &convoy.parcels), longest))
    }

    #[inline]
    fn take_run(
        &mut self,
        io: &mut Io,
        port: u8,
        (lead, run): (&Packet, &[impl Arrival]),
        longest: u32,
    ) -> usize {
        let Some(entrance) = self.core.port(port).ok().filter(|it| it.accepts(lead).is_ok()) else {
            return 0;
        };
        let (longest, run) =
            (longest.min(entrance.max_payload()), &run[..run.len().min(LONGEST_RUN)]);
        self.drive(io, lead.dest_qpn, |engine| engine.take_run(port, (lead, run), longest))
            .unwrap_or(0)
    }
}

impl Engine<'_> {
    #[inline]
    fn take_run(
        &mut self,
        port: u8,
        (lead, run): (&Packet, &[impl Arrival]),
        longest: u32,
    ) -> usize {
        let responder = &self.qp.lane.responder;
        let is_open = (self.is_express() && lead.psn == self.qp.lane.rq_psn)
            && (responder.message.is_none() && responder.receive.is_none())
            && (responder.outbox.is_empty() && !responder.is_failing)
            && (lead.connection.is_none() && self.check_headers(port, lead).is_ok());
        let count =
            if is_open { place(self.qp, self.core, self.io, (lead, run), longest) } else { 0 };
        if count == 0 {
            return 0;
        }
        if run[0].message().takes_a_receive() {
            complete(self.qp, self.core, self.io, &run[..count]);
        }
        let responder = &mut self.qp.lane.responder;
        responder.serving = lead.origin;
        responder.has_asked_again = false;
        let last = lead.psn.plus(count as u32 - 1);
        if count > 1 && !self.io.faults.hit_links {
            responder.msn = responder.msn.wrapping_add(count as u32);
            self.answer(last, Response::Acks { coupled: (count - 1) as u8 });
        } else {
            for index in 0..count as u32 {
                self.qp.lane.responder.msn = self.qp.lane.responder.msn.wrapping_add(1);
                self.answer_with_ack(lead.psn.plus(index));
            }
        }
        self.expect(last.plus(1));
        count
    }
}

/// Copies the payloads of as many as have a place. All of them take a receive, or none.
fn place<A: Arrival>(
    qp: &Qp,
    core: &Core,
    io: &mut Io,
    (lead, run): (&Packet, &[A]),
    longest: u32,
) -> usize {
    let (mut memory, longest) =
        (Memory::new(core, qp.scope()), longest.min(qp.attr.path_mtu.bytes()));
    let take_receives = run[0].message().takes_a_receive();
    let room = qp.recv_cq.map_or(0, |cq| core.cqs[cq].quiet_room());
    let most = if take_receives { room.min(qp.rq.waiting.len()) } else { run.len() };
    let mut place_one = |index: usize, arrival: &A| {
        let message @ Message { len, .. } =
            arrival.follows(lead, index as u32).then(|| arrival.message())?;
        ((1..=longest).contains(&len) && message.takes_a_receive() == take_receives)
            .then_some(())?;
        let target = match message.target {
            None => {
                let sge = qp.rq.waiting.get(index)?.sges.first().filter(|sge| len <= sge.len)?;
                memory.span(io, (sge.lkey.0, Access::LOCAL_WRITE), (sge.addr, len))?
            }
            Some(to) if qp.attr.access.contains(Access::REMOTE_WRITE) => {
                memory.span(io, (to.rkey.0, Access::REMOTE_WRITE), (to.addr, len))?
            }
            Some(_) => return None,
        };
        io.before_device_write(core, std::slice::from_ref(&target));
        if message.target.is_some() && core.sharing.is_some() {
            io.before_peer_is_heard(core, (lead.origin.nic, lead.origin.qpn));
        }
        arrival.copy_to(target, &mut *io.memory).ok()
    };
    let run = &run[..run.len().min(most)];
    (0..run.len()).find(|&index| place_one(index, &run[index]).is_none()).unwrap_or(run.len())
}

/// Ends the receives of messages that have been placed.
fn complete(qp: &mut Qp, core: &mut Core, io: &mut Io, run: &[impl Arrival]) {
    let Some(handle) = qp.recv_cq else { return };
    let (timestamp, cq, qpn) = (core.timestamp(io, handle), &mut core.cqs[handle], qp.qpn);
    let mut rest = run;
    for receives in first_of(&qp.rq.waiting, run.len()) {
        let arrivals;
        (arrivals, rest) = rest.split_at(receives.len());
        cq.entries.extend(arrivals.iter().zip(receives).map(move |(arrival, receive)| {
            let Message { len, target, imm, .. } = arrival.message();
            let opcode =
                if target.is_some() { WcOpcode::RECV_RDMA_WITH_IMM } else { WcOpcode::RECV };
            let mut success = Success::new(opcode, len);
            (success.timestamp, success.imm) = (timestamp, imm);
            success.flags.set(WcFlags::WITH_IMM, imm.is_some());
            let completion = Completion::succeeded(receive.wr_id, qpn, success);
            Entry { completion, release: Release::Receive }
        }));
    }
    let since_solicited = run.iter().rev().position(|arrival| arrival.message().solicited);
    cq.count_entries(io, (core.id, handle), run.len(), since_solicited);
    qp.unpolled += run.len() as u32;
    qp.rq.waiting.drain(..run.len());
    io.spares.receives.reclaim(&mut qp.rq.waiting);
}
