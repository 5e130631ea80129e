//! The express way of a run of frames through one rule and a hash QP into work queues.
//!
//! As on a QP's express way, nothing is decided here. A frame with anything unusual about it is left
//! untouched, for `wire` to steer.

use verbsim_api::{
    Access, Completion, CqFields, PdHandle, Qpn, Success, WcOpcode, WqHandle, WqInit, WqState,
};

use super::{Frame, Headers, Spreader};
use crate::model::cq::{Entry, Release};
use crate::model::memory::{Grant, Scope, Span};
use crate::model::{Core, Io, Nic};

/// What the frames of a run have looked up. It holds while no verb is called.
#[derive(Default)]
pub(crate) struct Lookups {
    spreader: Option<(Qpn, Option<Spreader>)>,
    grant: Option<(Option<PdHandle>, Grant)>,
}

impl Lookups {
    /// The memory behind a key, if it is pinned, and the checker has nothing to say of its region.
    #[inline(always)]
    fn span(
        &mut self,
        (core, io): (&Core, &mut Io),
        (scope, key): (Scope, u32),
        range: (u64, u32),
    ) -> Option<Span> {
        if self.grant.as_ref().is_none_or(|(domain, it)| (*domain, it.key) != (scope.domain, key)) {
            let grant = core.keys.grant(key, scope, Access::LOCAL_WRITE);
            self.grant = Some((scope.domain, grant.filter(|it| core.is_plain(io, it.memory))?));
        }
        self.grant.as_ref()?.1.span(range)
    }
}

impl Nic {
    /// Says whether it has taken a frame that has entered `port`.
    #[inline]
    pub fn take_frame_express(
        &mut self,
        io: &mut Io,
        port: u8,
        arrival: (&Frame, &Headers),
        lookups: &mut Lookups,
    ) -> bool {
        let (frame, headers) = arrival;
        let Some((wq, tag)) = self.queue_for(port, headers, lookups) else { return false };
        (frame.from.nic != self.core.id && io.allows_express())
            && self.core.land(io, wq, (&frame.bytes, tag), lookups).is_some()
    }

    #[inline(always)]
    fn queue_for(
        &self,
        port: u8,
        headers: &Headers,
        lookups: &mut Lookups,
    ) -> Option<(WqHandle, u32)> {
        let (qpn, tag) = self.core.ethernet.steering.get(&port)?.only_taker(headers)?;
        if lookups.spreader.as_ref().is_none_or(|(known, _)| *known != qpn) {
            lookups.spreader = Some((qpn, self.spreader_of(qpn).cloned()));
        }
        Some((lookups.spreader.as_ref()?.1.as_ref()?.pick(&self.core, headers), tag))
    }
}

impl Core {
    /// Takes a frame that needs no offload, and fits the first entry of a receive.
    #[inline(always)]
    fn land(
        &mut self,
        io: &mut Io,
        handle: WqHandle,
        (bytes, tag): (&[u8], u32),
        lookups: &mut Lookups,
    ) -> Option<()> {
        let wq = &self.ethernet.wqs[handle];
        let (receive, WqInit { cq: cq_handle, flags, .. }) =
            (wq.queue.waiting.front()?, wq.settings);
        let (wr_id, number, len) = (receive.wr_id, wq.scope.qpn, bytes.len() as u32);
        let (sge, cq) = (receive.sges.first()?, &self.cqs[cq_handle]);
        if wq.state != WqState::RDY || !flags.is_empty() || len > sge.len || cq.quiet_room() == 0 {
            return None;
        }
        let target = lookups.span((self, io), (wq.scope, sge.lkey.0), (sge.addr, len))?;
        io.before_device_write(self, &[target]);
        io.memory.write(bytes, target).ok()?;

        let timestamp = self.timestamp(io, cq_handle);
        let flow_tag = if cq.fields.contains(CqFields::FLOW_TAG) { tag } else { 0 };
        self.ethernet.wqs[handle].queue.waiting.pop_front();
        let cq = &mut self.cqs[cq_handle];
        let mut success = Success::new(WcOpcode::RECV, len);
        (success.timestamp, success.flow_tag) = (timestamp, flow_tag);
        let completion = Completion::succeeded(wr_id, number, success);
        cq.entries.push_back(Entry { completion, release: Release::Wq(handle) });
        cq.count_entries(io, (self.id, cq_handle), 1, None);
        Some(())
    }
}
