//! Sending.

use verbsim_api::{Access, Psn, QpType, Sge};

use super::{Memory, is_write};
use crate::model::check::Terms;
use crate::model::memory::{Data, Span, Spans};
use crate::model::packet::{Body, Operation, Origin, Packet, Position, RemoteRange, Request};
use crate::model::qp::post::{Buffer, Wqe};
use crate::model::qp::{Burst, Engine, Qp, Timer};
use crate::model::{Core, Io};

impl Engine<'_> {
    /// Starts and sends requests from the cursor on, which may be sent. Says whether it took any.
    #[inline]
    pub(in crate::model::qp) fn send_express(&mut self, burst: &mut Burst) -> bool {
        let (lane, requester) = (&self.qp.lane, &self.qp.lane.requester);
        // With a read under way, a fence counts.
        let is_open = (self.is_express() && lane.peer.is_some())
            && (requester.cursor == requester.started && requester.sent_end == lane.sq_psn)
            && (requester.fetches == 0 && requester.stuck.is_none());
        if !is_open {
            return false;
        }
        let (bytes_before, pkey) = (burst.payload_bytes(), self.pkey());
        let count = start(self.qp, self.core, self.io, burst);
        if count == 0 {
            return false;
        }
        emit(self.qp, self.core, self.io, count as usize, pkey);
        let (lane, counters) = (&mut self.qp.lane, &mut self.core.counters);
        counters.packets += u64::from(count);
        counters.payload_bytes += u64::from(burst.payload_bytes() - bytes_before);
        lane.sq_psn = lane.sq_psn.plus(count);
        let requester = &mut lane.requester;
        (requester.next_psn, requester.sent_end) = (lane.sq_psn, lane.sq_psn);
        requester.started += count as usize;
        requester.cursor = requester.started;
        if !lane.timers.is_running(Timer::Retry) {
            self.restart_ack_timer();
        }
        true
    }
}

/// Gives PSNs to as many as fit the burst, and says how many.
fn start(qp: &mut Qp, core: &Core, io: &mut Io, burst: &mut Burst) -> u32 {
    let (mut memory, lane, mut count) = (Memory::new(core, qp.scope()), &mut qp.lane, 0);
    let longest = qp.attr.path_mtu.bytes().min(core.profile.max_msg_sz);
    let window = Psn::WINDOW.saturating_sub(lane.sq_psn.since(lane.requester.unacked));
    for wqe in lane.wqes.range_mut(lane.requester.cursor..) {
        let len = match &wqe.buffer {
            Buffer::Registered(_) => source_of(wqe, &mut memory, io).len,
            Buffer::Inline(bytes) => bytes.len(),
        };
        let fits = (1..=longest as usize).contains(&len) && count < window && !burst.is_full();
        if !fits || is_write(wqe.opcode).is_none() {
            break;
        }
        (wqe.len, wqe.first_psn, wqe.packets) = (len as u32, lane.sq_psn.plus(count), 1);
        io.note_sent(wqe.watch);
        burst.add(1, wqe.len);
        count += 1;
    }
    count
}

/// The memory of a request with one entry, or else none.
#[inline(always)]
fn source_of(wqe: &Wqe, memory: &mut Memory<'_>, io: &mut Io) -> Span {
    let span = match &wqe.buffer {
        Buffer::Registered(sges) if sges.len() == 1 => {
            let Sge { addr, len, lkey } = sges[0];
            memory.span(io, (lkey.0, Access::empty()), (addr, len))
        }
        _ => None,
    };
    span.unwrap_or(Span::pinned(0, 0))
}

fn emit(qp: &Qp, core: &Core, io: &mut Io, count: usize, pkey: u16) {
    let (mut memory, lane) = (Memory::new(core, qp.scope()), &qp.lane);
    let (Some(peer), origin) = (&lane.peer, Origin { nic: core.id, qpn: qp.qpn, lane: lane.id })
    else {
        return;
    };
    let (mut packets, wqes) =
        (std::mem::take(&mut io.packets), lane.wqes.range(lane.requester.cursor..).take(count));
    let mut has_more = false;
    packets.extend(wqes.clone().map(|wqe| {
        let span = source_of(wqe, &mut memory, io);
        has_more |= span.len == 0 || wqe.first_psn == qp.attr.sq_psn;
        let operation = match is_write(wqe.opcode) {
            Some(true) => Operation::Write(Some(RemoteRange { start: wqe.remote, len: wqe.len })),
            _ => Operation::Send,
        };
        let request = wqe.request(operation, Position::ONLY, 0);
        Packet {
            route: peer.route,
            transport: QpType::RC,
            connection: None,
            pkey,
            dest_qpn: peer.qpn,
            psn: wqe.first_psn,
            msn: lane.responder.answered_msn,
            is_resent: false,
            body: Body::Request(Request { ack_requested: true, invalidate: None, ..request }),
            data: Data::Gather(Spans::from_buf([span])),
            origin,
        }
    }));
    if has_more {
        for (packet, wqe) in packets.iter_mut().rev().zip(wqes.rev()) {
            if let Body::Request(request) = &mut packet.body {
                request.terms = Terms::of(&qp.attr, packet.psn, false);
            }
            if let Buffer::Inline(bytes) = &wqe.buffer {
                packet.data = Data::Owned(bytes.clone());
            }
        }
    }
    io.packets = packets;
}
