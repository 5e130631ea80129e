//! Ending what has been acknowledged.

use verbsim_api::{Completion, SendFlags, Success, WcOpcode};

use super::is_write;
use crate::model::cq::{Entry, Release};
use crate::model::qp::lane::Lane;
use crate::model::qp::post::Wqe;
use crate::model::qp::{Engine, Qp};
use crate::model::{Core, Io, first_of};

impl Engine<'_> {
    /// Ends sends and writes at the front of the queue whose packets are all done.
    #[inline]
    pub(in crate::model::qp) fn retire_express(&mut self) {
        if self.is_express() && self.qp.lane.requester.stuck.is_none() {
            self.retire_done();
        }
    }

    #[inline(always)]
    pub(super) fn retire_done(&mut self) {
        while let Some(first) = self.qp.lane.wqes.front().filter(|wqe| is_done(&self.qp.lane, wqe))
            && let is_signaled = first.flags.contains(SendFlags::SIGNALED)
            && let count @ 1.. = tell_checker(self.qp, self.core, self.io, is_signaled)
        {
            match is_signaled {
                true => complete(self.qp, self.core, self.io, count),
                false => self.qp.lane.ended_silently += count as u64,
            }
            let lane = &mut self.qp.lane;
            lane.wqes.drain(..count);
            self.io.spares.sends.reclaim(&mut lane.wqes);
            lane.ended += count as u64;
            lane.requester.started -= count;
            lane.requester.cursor = lane.requester.cursor.saturating_sub(count);
        }
    }
}

/// For a request that has started.
#[inline]
fn is_done(lane: &Lane, wqe: &Wqe) -> bool {
    is_write(wqe.opcode).is_some() && lane.requester.unacked.since(wqe.first_psn) >= wqe.packets
}

/// Says how many are to end. All of them are signalled, or none.
fn tell_checker(qp: &mut Qp, core: &Core, io: &mut Io, is_signaled: bool) -> usize {
    let (lane, mut count) = (&qp.lane, 0);
    let room = qp.send_cq.map_or(0, |cq| core.cqs[cq].quiet_room());
    for wqe in lane.wqes.range(..lane.requester.started.min(room)) {
        if !is_done(lane, wqe) || wqe.flags.contains(SendFlags::SIGNALED) != is_signaled {
            break;
        }
        io.note_done(core, wqe.watch, is_signaled);
        io.note_reported(&mut qp.unpolled_sends, wqe.watch, is_signaled);
        count += 1;
    }
    count
}

fn complete(qp: &mut Qp, core: &mut Core, io: &mut Io, count: usize) {
    let Some(handle) = qp.send_cq else { return };
    let (timestamp, cq) = (core.timestamp(io, handle), &mut core.cqs[handle]);
    let (qpn, first) = (qp.qpn, cq.entries.len());
    for wqes in first_of(&qp.lane.wqes, count) {
        cq.entries.extend(wqes.iter().map(
            #[inline(always)]
            move |wqe| {
                let is_write = is_write(wqe.opcode) == Some(true);
                let mut success =
                    Success::new(if is_write { WcOpcode::RDMA_WRITE } else { WcOpcode::SEND }, 0);
                success.timestamp = timestamp;
                let completion = Completion::succeeded(wqe.wr_id, qpn, success);
                Entry { completion, release: Release::Sends(1) }
            },
        ));
    }
    cq.entries[first].release = Release::Sends(std::mem::take(&mut qp.lane.ended_silently) + 1);
    cq.count_entries(io, (core.id, handle), count, None);
    qp.unpolled += count as u32;
}
