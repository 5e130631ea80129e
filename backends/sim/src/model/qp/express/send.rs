//! Sending.

use verbsim_api::{Access, Psn, QpType};

use super::{is_write, plain_memory};
use crate::model::check::Terms;
use crate::model::memory::{Data, Spans};
use crate::model::packet::{Body, Operation, Origin, Packet, Position, RemoteRange};
use crate::model::qp::post::Buffer;
use crate::model::qp::{Burst, Engine, Qp, Timer};
use crate::model::{Core, Io};

impl Engine<'_> {
    /// Starts and sends requests from the cursor on, which may be sent. Says whether it took any.
    #[inline]
    pub(in crate::model::qp) fn send_express(&mut self, burst: &mut Burst) -> bool {
        let (lane, requester) = (&self.qp.lane, &self.qp.lane.requester);
        // With a read under way, a fence counts.
        let is_open = self.is_express()
            && (requester.cursor == requester.started && requester.sent_end == lane.sq_psn)
            && (requester.fetches == 0 && requester.stuck.is_none());
        if !is_open {
            return false;
        }
        let (before, pkey) = ((burst.packets, burst.bytes), self.pkey());
        send(self.qp, self.core, self.io, burst, pkey);
        let count = burst.packets - before.0;
        if count == 0 {
            return false;
        }
        let (lane, counters) = (&mut self.qp.lane, &mut self.core.counters);
        counters.packets += u64::from(count);
        counters.payload_bytes += u64::from(burst.bytes - before.1 - count * Burst::HEADER_BYTES);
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

fn send(qp: &mut Qp, core: &Core, io: &mut Io, burst: &mut Burst, pkey: u16) {
    let (scope, lane) = (qp.scope(), &mut qp.lane);
    let Some(peer) = &lane.peer else { return };
    let longest = qp.attr.path_mtu.bytes().min(core.profile.max_msg_sz);
    let origin = Origin { nic: core.id, qpn: qp.qpn, lane: lane.id };
    let mut psn = lane.sq_psn;
    for wqe in lane.wqes.range_mut(lane.requester.cursor..) {
        let Some(is_write) = is_write(wqe.opcode) else { return };
        let len = match &wqe.buffer {
            Buffer::Registered(sges) if sges.len() == 1 => sges[0].len,
            Buffer::Registered(_) => return,
            Buffer::Inline(bytes) => bytes.len() as u32,
        };
        if !(1..=longest).contains(&len)
            || burst.is_full()
            || psn.since(lane.requester.unacked) >= Psn::WINDOW
        {
            return;
        }
        let data = match &wqe.buffer {
            Buffer::Registered(sges) => {
                let (key, range) = ((sges[0].lkey.0, scope), (sges[0].addr, len));
                let Some(span) = plain_memory((core, io), key, range, Access::empty()) else {
                    return;
                };
                Data::Gather(Spans::from_buf([span]))
            }
            Buffer::Inline(bytes) => Data::Owned(bytes.clone()),
        };
        (wqe.len, wqe.first_psn, wqe.packets) = (len, psn, 1);
        let operation = match is_write {
            true => Operation::Write(Some(RemoteRange { start: wqe.remote, len })),
            false => Operation::Send,
        };
        let mut request = wqe.request(operation, Position::ONLY, 0);
        (request.ack_requested, request.terms) = (true, Terms::of(&qp.attr, psn, false));
        io.note_sent(wqe.watch);
        io.packets.push_back(Packet {
            route: peer.route,
            transport: QpType::RC,
            connection: None,
            pkey,
            dest_qpn: peer.qpn,
            psn,
            msn: lane.responder.answered_msn,
            is_resent: false,
            body: Body::Request(request),
            data,
            origin,
        });
        burst.add(1, len);
        psn = psn.plus(1);
    }
}
