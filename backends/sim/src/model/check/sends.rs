//! What a send request has borrowed: its buffer, its regions, its address handle, its window.
//!
//! A request is watched from its post until the program can know that it has arrived. That is when
//! it polls the request's completion or a later one of the queue, or when it hears from a peer after
//! the last packet has left, since what it hears may be the answer.

use std::collections::{BTreeSet, VecDeque};

use verbsim_api::Qpn;

use super::digest::Hashing;
use super::watches::{Posted, Used, Watch, WatchId, Watches};
use super::{FindingKind, Severity};
use crate::model::cq::Polled;
use crate::model::memory::{Backing, Span, Spans};
use crate::model::spares::Spares;
use crate::model::{Core, Io, Nic};

/// A QP's successes that no poll has covered, and whether each has a completion.
#[derive(Default)]
pub(crate) struct Unpolled(VecDeque<(WatchId, bool)>);

#[derive(Default)]
pub(super) struct Sends {
    watches: Watches,
    spares: Spares<(WatchId, bool)>,
    /// Empty, but while the program is hearing from a peer.
    answered: VecDeque<(u32, WatchId, bool)>,
    has_heard: bool,
}

impl Io {
    #[inline(always)]
    pub(in crate::model) fn watch_send(
        &mut self,
        core: &Core,
        request: impl FnOnce() -> Posted,
    ) -> WatchId {
        let id = self.checker.sends.watches.insert(core.id, request);
        if self.checker.digests.hashing != Hashing::Off {
            self.hash_buffer(core, id);
        }
        id
    }

    fn hash_buffer(&mut self, core: &Core, id: WatchId) {
        let watches = &mut self.checker.sends.watches;
        if let Some(spans) = watches.get_mut(id).and_then(|watch| watch.request.resolve(core))
            && let Some(digest) = self.checker.digests.take(&spans, &mut *self.memory)
        {
            watches.set_buffer(id, (spans, digest));
        }
    }

    /// Its last packet has left.
    #[inline(always)]
    pub(in crate::model) fn note_sent(&mut self, id: WatchId) {
        self.checker.sends.watches.enter_as_sent(id);
    }

    /// It has succeeded.
    #[inline(always)]
    pub(in crate::model) fn note_done(&mut self, core: &Core, id: WatchId, is_signaled: bool) {
        match self.checker.sends.watches.get_mut(id) {
            None => {}
            // A program can see the result of a read in memory, and that of a bind at its peer.
            Some(watch) if !is_signaled && !watch.request.has_source => self.forget_send(id),
            Some(watch) if (is_signaled || watch.buffer.is_none()) && watch.has_left() => {
                watch.is_done = true;
            }
            Some(_) => self.note_done_slowly(core, id, is_signaled),
        }
    }

    fn note_done_slowly(&mut self, core: &Core, id: WatchId, is_signaled: bool) {
        // From here on, a change to an unsignalled request's buffer is only a warning.
        if !is_signaled {
            self.compare(core, id);
        }
        let watches = &mut self.checker.sends.watches;
        watches.enter_as_sent(id);
        watches.get_mut(id).into_iter().for_each(|watch| watch.is_done = true);
    }

    /// Its success takes its place among its QP's completions. Those of other lanes may have passed
    /// it since it was done.
    #[inline(always)]
    pub(in crate::model) fn note_reported(
        &mut self,
        Unpolled(unpolled): &mut Unpolled,
        id: WatchId,
        is_signaled: bool,
    ) {
        if is_signaled || id != WatchId::NONE {
            self.checker.sends.spares.lend(unpolled);
            unpolled.push_back((id, is_signaled));
        }
    }

    /// It has failed, so nothing that happens to its buffer matters.
    pub(in crate::model) fn forget_send(&mut self, id: WatchId) {
        self.checker.sends.watches.remove(id);
    }

    /// The same for the successes of a QP that fails or is reset.
    pub(in crate::model) fn forget_unpolled(&mut self, unpolled: &mut Unpolled) {
        std::mem::take(unpolled).0.into_iter().for_each(|(id, _)| self.forget_send(id));
    }

    /// The device is about to write `spans`, which is no fault of a request that sends from there.
    #[inline]
    pub(in crate::model) fn before_device_write(&mut self, core: &Core, spans: &[Span]) {
        if !self.checker.sends.watches.buffers.is_empty() {
            self.excuse_overwritten(core, spans);
        }
    }

    fn excuse_overwritten(&mut self, core: &Core, spans: &[Span]) {
        for &span in spans.iter().filter(|span| span.backing != Backing::Void) {
            while let Some(id) = self.checker.sends.watches.buffers.any_overlapping(span) {
                self.compare(core, id);
                self.checker.sends.watches.forget_buffer(id);
            }
        }
    }

    /// A peer's write is about to land, where a program may be spinning. It answers no request of
    /// the QP that it comes `from`.
    pub(in crate::model) fn before_peer_is_heard(&mut self, core: &Core, from: (u32, Qpn)) {
        self.answer_sent(Some(from), |_| core);
    }

    /// The program has read memory that a peer may have written, or polled what a peer has caused.
    pub fn note_peer_was_heard(&mut self, nics: &[Nic]) {
        self.answer_sent(None, |nic| &nics[nic as usize].core);
    }

    fn answer_sent<'a>(&mut self, except: Option<(u32, Qpn)>, core_of: impl Fn(u32) -> &'a Core) {
        self.checker.sends.watches.answer_sent(except, &mut self.checker.sends.answered);
        while let Some((nic, id, is_signaled)) = self.checker.sends.answered.pop_front() {
            self.compare(core_of(nic), id);
            match is_signaled {
                true => self.checker.sends.watches.forget_buffer(id),
                false => self.forget_send(id),
            }
        }
    }

    /// The program takes completions of one QP, which has these `unpolled` if it is still there.
    #[inline]
    pub(in crate::model) fn note_polled(
        &mut self,
        core: &Core,
        unpolled: Option<&mut Unpolled>,
        polled: &Polled,
    ) {
        let mut signaled = polled.succeeded_sends;
        self.checker.sends.has_heard |= polled.has_heard;
        let Some(Unpolled(unpolled)) = unpolled.filter(|_| signaled > 0) else { return };
        let mut covered = 0;
        for &(id, is_signaled) in unpolled.iter() {
            self.release(core, id);
            (covered, signaled) = (covered + 1, signaled - usize::from(is_signaled));
            if signaled == 0 {
                break;
            }
        }
        unpolled.drain(..covered);
        self.checker.sends.spares.reclaim(unpolled);
    }

    /// What a poll shows may concern any device's requests.
    #[inline]
    pub fn finish_poll(&mut self, nics: &[Nic]) {
        if std::mem::take(&mut self.checker.sends.has_heard) {
            self.note_peer_was_heard(nics);
        }
    }

    /// A completion that covers it is polled.
    #[inline(always)]
    fn release(&mut self, core: &Core, id: WatchId) {
        let has_nothing_to_say =
            |watch: &Watch| watch.buffer.is_none() && watch.orphaned_by.is_none();
        if !self.checker.sends.watches.remove_if(id, has_nothing_to_say) {
            self.release_slowly(core, id);
        }
    }

    #[inline(never)]
    fn release_slowly(&mut self, core: &Core, id: WatchId) {
        self.compare(core, id);
        self.report_orphan(core, id);
        self.checker.sends.watches.remove(id);
    }

    fn report_orphan(&mut self, core: &Core, id: WatchId) {
        if let Some(Watch { request, orphaned_by: Some(gone), .. }) =
            self.checker.sends.watches.get_mut(id)
            && request.is_signaled
        {
            let (gone, qpn, request) = (*gone, request.scope.qpn, request.to_string());
            let words = format_args!(
                "{} before the completion of {request}, which uses it, was polled; the device may \
                 need it until then",
                gone.end()
            );
            self.find((Severity::Error, gone.kind()), (core.id, qpn.0.into()), words);
        }
    }

    /// Reports a change of the buffer, once.
    fn compare(&mut self, core: &Core, id: WatchId) {
        let (watches, digests) = (&mut self.checker.sends.watches, &mut self.checker.digests);
        let Some(watch) = watches.get_mut(id).filter(|watch| watch.nic == core.id) else {
            return;
        };
        let Some((old, digest)) = &watch.buffer else { return };
        let is_same_memory =
            |now: &Spans| now.iter().map(|it| it.start).eq(old.iter().map(|it| it.start));
        let Some(spans) = watch.request.resolve(core).filter(is_same_memory) else { return };
        if !digests.has_changed(&spans, *digest, &mut *self.memory) {
            return;
        }
        let (severity, before) = match (watch.request.is_signaled, watch.is_done) {
            (true, _) => (Severity::Error, "its completion was polled"),
            (false, false) => (Severity::Error, "the device had finished with it"),
            (false, true) => {
                (Severity::Warning, "a later completion or an answer showed that it had left")
            }
        };
        let (request, qpn) = (watch.request.to_string(), watch.request.scope.qpn);
        watches.forget_buffer(id);
        self.find(
            (severity, FindingKind::SendBufferChanged),
            (core.id, qpn.0.into()),
            format_args!(
                "the buffer of {request} changed before {before}; a device may read it at any time until then"
            ),
        );
    }

    /// Reports the requests that still need an object which has just gone.
    pub(in crate::model) fn check_unused_by_sends(&mut self, nic: u32, gone: Used) {
        let (watches, mut users) = (&mut self.checker.sends.watches, BTreeSet::new());
        for watch in watches.users_of(nic, gone) {
            watch.orphaned_by = Some(gone);
            users.extend((!watch.is_answered).then_some((watch.is_done, watch.id)));
        }
        let oldest = users.first().and_then(|&(_, id)| watches.get_mut(id));
        let Some(&mut Watch { is_done, ref request, .. }) = oldest else { return };
        let (request, qpn) = (request.to_string(), request.scope.qpn);
        users.iter().filter(|(is_done, _)| !is_done).for_each(|&(_, id)| watches.remove(id));
        let (severity, when) = match is_done {
            false => (Severity::Error, "was still pending"),
            true => (Severity::Warning, "had no polled completion to show that it was over"),
        };
        let words = format_args!("{} while {request}, which uses it, {when}", gone.end());
        self.find((severity, gone.kind()), (nic, qpn.0.into()), words);
    }
}
