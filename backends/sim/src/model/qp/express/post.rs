//! Posting.

use verbsim_api::{Payload, SendFlags, Wr};

use super::is_write;
use crate::model::qp::post::{Buffer, Extra, Wqe};
use crate::model::qp::{Engine, Qp, Timer};
use crate::model::{Core, Io};

impl Engine<'_> {
    /// Queues requests from the front of a list, and says how many.
    #[inline]
    pub(in crate::model::qp) fn post_express(&mut self, requests: &[Wr<'_>]) -> usize {
        // Behind a read, the checker looks for a missing fence.
        let is_open = self.is_express()
            && !self.core.profile.quirks.takes_only_plain_posts
            && self.qp.lane.last_fetch <= self.qp.lane.ended;
        let count = if is_open { enqueue(self.qp, self.core, self.io, requests) } else { 0 };
        if count > 0 {
            self.check_filling();
            self.schedule(Timer::Doorbell);
        }
        count
    }
}

fn enqueue(qp: &mut Qp, core: &Core, io: &mut Io, requests: &[Wr<'_>]) -> usize {
    let (caps, scope, mut count) = (qp.attr.caps, qp.scope(), 0);
    let always = if qp.signal_all { SendFlags::SIGNALED } else { SendFlags::empty() };
    io.spares.sends.lend(&mut qp.lane.wqes);
    for request in requests.iter().take(caps.max_send_wr.saturating_sub(qp.slots.occupied) as usize)
    {
        let flags = request.flags | always;
        let mut push = |buffer| {
            let wqe = Wqe::new(request, flags, buffer, None, Extra::None);
            qp.lane.wqes.push_back_mut(wqe).watch(io, core, scope);
        };
        match &request.payload {
            _ if is_write(request.opcode).is_none() => break,
            Payload::Registered(sges) if sges.len() == 1 && caps.max_send_sge > 0 => {
                push(Buffer::Registered(sges[0].into()));
            }
            Payload::Inline(bytes) if bytes.len() <= caps.max_inline_data as usize => {
                let buffer = Buffer::Inline(io.spares.keep_inline(bytes));
                qp.lane.wqes.push_back(Wqe::new(request, flags, buffer, None, Extra::None));
            }
            _ => break,
        }
        qp.slots.occupy(flags);
        count += 1;
    }
    count
}
