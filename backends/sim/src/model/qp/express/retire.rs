//! Ending what has been acknowledged.

use verbsim_api::{Completion, SendFlags};

use super::is_write;
use crate::model::cq::{Entry, Release};
use crate::model::qp::complete::success_of;
use crate::model::qp::{Engine, Qp};
use crate::model::{Core, Io};

impl Engine<'_> {
    /// Ends sends and writes at the front of the queue whose packets are all done.
    #[inline]
    pub(in crate::model::qp) fn retire_express(&mut self) {
        if self.is_express() && self.qp.lane.requester.stuck.is_none() {
            let count = tell_checker(self.qp, self.core, self.io);
            if count > 0 {
                complete(self.qp, self.core, self.io, count);
            }
        }
    }
}

/// Says how many are to end.
fn tell_checker(qp: &mut Qp, core: &Core, io: &mut Io) -> usize {
    let (requester, mut count) = (&qp.lane.requester, 0);
    let room = qp.send_cq.map_or(0, |cq| core.cqs[cq].quiet_room());
    for wqe in qp.lane.wqes.iter().take(requester.started.min(room)) {
        if is_write(wqe.opcode).is_none() || requester.unacked.since(wqe.first_psn) < wqe.packets {
            break;
        }
        let is_signaled = wqe.flags.contains(SendFlags::SIGNALED);
        io.note_done(core, wqe.watch, is_signaled);
        io.note_reported(&mut qp.unpolled_sends, wqe.watch, is_signaled);
        count += 1;
    }
    count
}

fn complete(qp: &mut Qp, core: &mut Core, io: &mut Io, count: usize) {
    let Some(handle) = qp.send_cq else { return };
    let (timestamp, cq, lane) = (core.timestamp(io, handle), &mut core.cqs[handle], &mut qp.lane);
    let before = cq.entries.len();
    for wqe in lane.wqes.range(..count) {
        lane.ended_silently += 1;
        if wqe.flags.contains(SendFlags::SIGNALED) {
            let mut success = success_of(wqe.opcode, wqe.len);
            success.timestamp = timestamp;
            let completion = Completion::succeeded(wqe.wr_id, qp.qpn, success);
            let release = Release::Sends(std::mem::take(&mut lane.ended_silently));
            cq.entries.push_back(Entry { completion, release });
            cq.count_entry(false);
        }
    }
    qp.unpolled += (cq.entries.len() - before) as u32;
    cq.tell_if_first(io, (core.id, handle), before);
    lane.wqes.drain(..count);
    io.spares.sends.reclaim(&mut lane.wqes);
    lane.ended += count as u64;
    lane.requester.started -= count;
    lane.requester.cursor = lane.requester.cursor.saturating_sub(count);
}
