//! Sending.

use verbsim_api::{Access, Psn, QpType, SendFlags};

use super::convoy::Parcel;
use super::{Memory, is_write};
use crate::model::check::Terms;
use crate::model::memory::{Data, Span};
use crate::model::packet::{Body, Origin, Packet};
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
        if self.io.convoy.len() > 0 {
            self.io.convoy.disband(0, &mut self.io.packets);
        }
        let has_inline = start(self.qp, self.core, self.io, burst);
        let count = self.io.convoy.len() as u32;
        if count == 0 {
            return false;
        }
        emit(self.qp, self.core, self.io, has_inline, pkey);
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

/// Gives PSNs to as many as fit the burst, and makes their parcels. Says whether any has inline
/// bytes, whose parcel has only their length.
fn start(qp: &mut Qp, core: &Core, io: &mut Io, burst: &mut Burst) -> bool {
    let (mut memory, lane, mut has_inline) = (Memory::new(core, qp.scope()), &mut qp.lane, false);
    let longest = qp.attr.path_mtu.bytes().min(core.profile.max_msg_sz) as usize;
    let window = Psn::WINDOW.saturating_sub(lane.sq_psn.since(lane.requester.unacked));
    let (mut psn, mut taken) = (lane.sq_psn, *burst);
    for wqe in lane.wqes.range_mut(lane.requester.cursor..).take(window as usize) {
        if taken.is_full() || is_write(wqe.opcode).is_none() {
            break;
        }
        let source = if let Some(sge) = wqe.only_entry() {
            memory.span(io, (sge.lkey.0, Access::empty()), (sge.addr, sge.len))
        } else if let Buffer::Inline(bytes) = &wqe.buffer {
            has_inline = true;
            Some(Span::pinned(0, bytes.len()))
        } else {
            None
        };
        let Some(source) = source.filter(|span| (1..=longest).contains(&span.len)) else { break };
        (wqe.len, wqe.first_psn, wqe.packets) = (source.len as u32, psn, 1);
        let &mut Wqe { wr_id, opcode, imm, srqn, remote, .. } = wqe;
        let solicited = wqe.flags.contains(SendFlags::SOLICITED);
        io.convoy.parcels.push(Parcel { wr_id, opcode, solicited, imm, srqn, remote, source });
        io.note_sent(wqe.watch);
        taken.add(1, source.len as u32);
        psn = psn.plus(1);
    }
    *burst = taken;
    has_inline
}

/// Gives the parcels their lead, or makes a packet of each.
fn emit(qp: &Qp, core: &Core, io: &mut Io, has_inline: bool, pkey: u16) {
    let (lane, parcels) = (&qp.lane, &mut io.convoy.parcels);
    let Some(peer) = &lane.peer else { return };
    let packet = |psn, (body, data)| Packet {
        route: peer.route,
        transport: QpType::RC,
        connection: None,
        pkey,
        dest_qpn: peer.qpn,
        psn,
        msn: lane.responder.answered_msn,
        is_resent: false,
        body,
        data,
        origin: Origin { nic: core.id, qpn: qp.qpn, lane: lane.id },
    };
    let has_terms = (qp.attr.sq_psn.since(lane.sq_psn) as usize) < parcels.len();
    // Where the driver would disband a convoy at once, none is made.
    let arrives_whole = core.sharing.is_none() && !io.faults.hit_links;
    if (arrives_whole && io.packets.is_empty()) && !(has_terms || has_inline) {
        io.convoy.lead = Some(packet(lane.sq_psn, parcels[0].contents()));
        return;
    }
    for (parcel, wqe) in parcels.iter().zip(lane.wqes.range(lane.requester.cursor..)) {
        let packet = io.packets.push_back_mut(packet(wqe.first_psn, parcel.contents()));
        if let Body::Request(request) = &mut packet.body {
            request.terms = Terms::of(&qp.attr, packet.psn, false);
        }
        if let Buffer::Inline(bytes) = &wqe.buffer {
            packet.data = Data::Owned(bytes.clone());
        }
    }
    parcels.clear();
}
