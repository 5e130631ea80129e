//! Completions that an unkind schedule holds back. Nothing orders a QP's two queues, and an ACK
//! does not say that its message has reached memory.
//!
//! A completion is late by one round at most: the next of its queue brings it out, as the next ACK
//! makes up for a lost one. So does a failure of the QP.

use bytes::Bytes;
use verbsim_api::Success;

use super::complete::Ended;
use super::execute::Fault;
use super::local::Denied;
use super::{Engine, Timer};
use crate::model::memory::{Data, Span, place_bytes};
use crate::model::{Alarm, Late, Time, Why};

/// One lane's.
#[derive(Default)]
pub(super) struct Withheld {
    sends: Option<Sends>,
    receive: Option<Receive>,
}

/// Requests that have ended at one moment.
struct Sends {
    since: Time,
    until: Time,
    ended: Vec<Ended>,
}

/// The end of the receive that the lane has claimed.
struct Receive {
    until: Time,
    /// The last packet, and its offset.
    tail: Option<(u32, Bytes)>,
    completion: Option<(Success, bool)>,
}

impl Withheld {
    pub fn sends(&self) -> impl Iterator<Item = &Ended> {
        self.sends.iter().flat_map(|sends| &sends.ended)
    }

    pub fn is_due_at(&self, at: Time) -> bool {
        self.sends.as_ref().is_some_and(|sends| sends.until == at)
            || self.receive.as_ref().is_some_and(|receive| receive.until == at)
    }
}

impl Engine<'_> {
    /// When something that is late this time is due. The alarm for that is set.
    fn postpone(&mut self, what: Late) -> Option<Time> {
        let at = self.io.now + self.io.lateness(what)?;
        let (nic, qpn, lane) = (self.core.id, self.qp.qpn, self.qp.lane.id);
        self.io.timers.push(Alarm { at, nic, qpn, lane, timer: Timer::Report });
        Some(at)
    }

    fn withheld(&mut self) -> &mut Withheld {
        self.qp.lane.withheld.get_or_insert_default()
    }

    /// Reports a request that has succeeded, now or later.
    pub(super) fn report_send_unkindly(&mut self, ended: Ended) {
        let now = self.io.now;
        if let Some(sends) = self.withheld().sends.as_mut().filter(|sends| sends.since == now) {
            return sends.ended.push(ended);
        }
        self.report_late_sends();
        match ended.is_signaled.then(|| self.postpone(Late::SendCompletion)).flatten() {
            Some(until) => {
                self.withheld().sends = Some(Sends { since: now, until, ended: vec![ended] });
            }
            None => self.report_send(ended),
        }
    }

    #[inline]
    pub(super) fn report_late_sends(&mut self) {
        if let Some(sends) = self.qp.lane.withheld.as_mut().and_then(|it| it.sends.take()) {
            self.report_sends(sends);
        }
    }

    #[cold]
    fn report_sends(&mut self, sends: Sends) {
        sends.ended.into_iter().for_each(|ended| self.report_send(ended));
    }

    /// Keeps a message's last packet from its receive, if that is to end late, and says so.
    #[inline]
    pub(super) fn withholds_tail(&mut self, offset: u32, data: &Data, targets: &[Span]) -> bool {
        self.io.unkindness.is_some()
            && targets.iter().all(|span| span.is_pinned())
            && self.withhold_tail(offset, data)
    }

    #[cold]
    fn withhold_tail(&mut self, offset: u32, data: &Data) -> bool {
        let Some(until) = self.postpone(Late::Receive) else { return false };
        let Ok(bytes) = data.to_bytes(&mut *self.io.memory) else { return false };
        let tail = Some((offset, bytes));
        self.withheld().receive = Some(Receive { until, tail, completion: None });
        true
    }

    /// Keeps the completion of the claimed receive back, if it is to be late, and says so.
    pub(super) fn withholds_receive(&mut self, success: Success, solicited: bool) -> bool {
        if self.withheld().receive.is_none() {
            let Some(until) = self.postpone(Late::Receive) else { return false };
            self.withheld().receive = Some(Receive { until, tail: None, completion: None });
        }
        if self.connects_on_demand() {
            self.qp.lanes().late_receiver = Some(self.qp.lane.id);
        }
        self.withheld()
            .receive
            .iter_mut()
            .for_each(|it| it.completion = Some((success, solicited)));
        true
    }

    /// Comes before anything else that the responder does.
    #[inline]
    pub(super) fn end_late_receive(&mut self) {
        if let Some(receive) = self.qp.lane.withheld.as_mut().and_then(|it| it.receive.take()) {
            self.finish(receive);
        }
    }

    #[cold]
    fn finish(&mut self, Receive { tail, completion, .. }: Receive) {
        let Some((success, solicited)) = completion else { return };
        let placed = tail.map_or(Ok(()), |(offset, bytes)| {
            let targets = self.receive_memory(offset, bytes.len() as u32)?;
            Ok(place_bytes(&bytes, &targets, &mut *self.io.memory)?)
        });
        let status = Fault::ReceiveKey.receive_status(&self.core.profile.quirks);
        match placed {
            Ok(()) => _ = self.end_receive(Ok(success), solicited),
            Err(Denied::Refused(why)) => self.fail_receive(status, why),
            Err(Denied::Until(_)) => self.fail_receive(status, Why::Paging),
        }
        self.watch_for_abandonment();
    }

    /// Comes before an event or a change of state that says that earlier work has ended.
    pub(super) fn report_all_that_is_late(&mut self) {
        if self.io.unkindness.is_some() {
            self.on_every_lane(|engine| {
                engine.report_late_sends();
                engine.end_late_receive();
            });
        }
    }

    pub(super) fn report_what_is_due(&mut self, at: Time) {
        if self.withheld().sends.as_ref().is_some_and(|sends| sends.until <= at) {
            self.report_late_sends();
        }
        if self.withheld().receive.as_ref().is_some_and(|receive| receive.until <= at) {
            self.end_late_receive();
        }
    }
}
