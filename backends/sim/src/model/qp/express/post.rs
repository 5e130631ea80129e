//! Posting.

use verbsim_api::{Payload, SendFlags, Sge, Wr};

use super::is_write;
use crate::model::check::{Named, Posted};
use crate::model::qp::post::{Buffer, Extra, Wqe};
use crate::model::qp::{Engine, Qp, Timer};
use crate::model::{Core, Io};

impl Engine<'_> {
    /// Queues requests from the front of a list, and says how many.
    #[inline]
    pub(in crate::model::qp) fn post_express(&mut self, requests: &[Wr<'_>]) -> usize {
        let requests = if self.is_express() { requests } else { self.plain_frames(requests) };
        // Behind a read, the checker looks for a missing fence.
        let is_open = !requests.is_empty()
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
    let (caps, scope) = (qp.attr.caps, qp.scope());
    let room = caps.max_send_wr.saturating_sub(qp.slots.occupied) as usize;
    let always = if qp.signal_all { SendFlags::SIGNALED } else { SendFlags::empty() };
    let requests = &requests[..room.min(requests.len())];
    io.spares.sends.lend(&mut qp.lane.wqes);
    let registered = run_of(requests, |request| entry_of(request).len > 0 && caps.max_send_sge > 0);
    let taken = if registered.is_empty() {
        let inline = run_of(requests, |request| {
            (1..=caps.max_inline_data as usize).contains(&bytes_of(request).len())
        });
        qp.lane.wqes.extend(inline.iter().map(|request| {
            let buffer = Buffer::Inline(io.spares.keep_inline(bytes_of(request)));
            Wqe::new(request, request.flags | always, buffer, None, Extra::None)
        }));
        inline
    } else {
        qp.lane.wqes.extend(registered.iter().map(
            #[inline(always)]
            move |request| {
                let (&Wr { wr_id, opcode, .. }, sge) = (request, entry_of(request));
                let (flags, named) = (request.flags | always, Named::Nothing);
                let is_signaled = flags.contains(SendFlags::SIGNALED);
                let posted = || Posted {
                    scope,
                    wr_id,
                    opcode,
                    is_signaled,
                    has_source: true,
                    sges: sge.into(),
                    named,
                };
                let watch = io.watch_send(core, posted);
                Wqe {
                    watch,
                    ..Wqe::new(request, flags, Buffer::Registered(sge.into()), None, Extra::None)
                }
            },
        ));
        registered
    };
    taken.iter().for_each(|request| qp.slots.occupy(request.flags | always));
    taken.len()
}

/// The sends and writes at the front that `fit`.
#[inline(always)]
fn run_of<'a, 'b>(requests: &'a [Wr<'b>], fits: impl Fn(&Wr<'b>) -> bool) -> &'a [Wr<'b>] {
    let is_plain = |request: &&Wr<'b>| is_write(request.opcode).is_some() && fits(request);
    &requests[..requests.iter().take_while(is_plain).count()]
}

/// A request's only entry, or else an empty one.
#[inline(always)]
fn entry_of(request: &Wr<'_>) -> Sge {
    match &request.payload {
        Payload::Registered(sges) => sges.only().copied().unwrap_or_default(),
        Payload::Inline(_) => Sge::default(),
    }
}

#[inline(always)]
fn bytes_of<'a>(request: &Wr<'a>) -> &'a [u8] {
    if let Payload::Inline(bytes) = request.payload { bytes } else { &[] }
}
