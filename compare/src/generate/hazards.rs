//! Takes out of finished steps what would meet one of the device's hazards.

use verbsim::{Opcode, QpType, SendFlags};

use super::Writer;
use crate::hazard::Hazard;
use crate::program::{Data, End, Operand, Request, Step};

impl Writer<'_> {
    pub(super) fn keep_clear(&mut self, end: End, requests: &mut Vec<Request>, is_batch: bool) {
        let is_uneven =
            |it: &Request| it.data.spans().windows(2).any(|two| two[0].len != two[1].len);
        if is_batch && self.features.avoids(Hazard::UnevenEntries) {
            for request in requests.iter_mut().filter(|it| is_uneven(it)) {
                request.data = Data::Entries(request.data.spans()[..1].to_vec());
            }
        }
        if self.features.avoids(Hazard::CutAhead) {
            let mut is_behind = false;
            requests.retain(|request| {
                is_behind |= request.is_answered();
                !is_behind || request.is_answered() || request.has_sound_entries()
            });
        }
        if self.transport(end) == QpType::RC && self.features.avoids(Hazard::RetriedFence) {
            let mut is_fenced = false;
            requests.retain(|request| {
                is_fenced |= request.flags.contains(SendFlags::FENCE);
                !(is_fenced && request.is_answered())
            });
            // So that the bench can tell whether a request is still waiting.
            requests.last_mut().into_iter().for_each(|last| last.flags |= SendFlags::SIGNALED);
        }
    }
}

/// Whatever the order of the steps, so that it holds for a shrunk program too.
pub fn keep_flushes_from_depthless_qps(steps: &mut [Step]) {
    let is_depthless = |step: &Step| matches!(step, Step::Connect(.., settings) | Step::Modify { settings, .. } if settings.max_dest_rd_atomic == 0);
    if !steps.iter().any(is_depthless) {
        return;
    }
    for step in steps {
        let Step::Send { requests, .. } = step else { continue };
        for flush in requests.iter_mut().filter(|request| request.opcode == Opcode::FLUSH) {
            (flush.opcode, flush.operand) = (Opcode::RDMA_READ, Operand::None);
        }
    }
}
