//! Completion queues and their channels.

mod polled;
mod report;

use std::collections::{BTreeSet, VecDeque};

use verbsim_api::{
    Arm, AsyncEvent, Cause, ChannelHandle, Completion, CqFields, CqHandle, CqInit, EventKind, Qpn,
    Result, SrqHandle, Status, Subject, Tag, WqHandle,
};

pub(super) use polled::Polled;

use super::cause::{Refusal, Why};
use super::domain::Object;
use super::journal::{Fact, WorkQueue};
use super::{ContextId, Core, Io, Nic, Queue, check_range, check_room, check_unused, first_of};

/// The queue slots that polling a completion gives back.
#[derive(Clone, Copy)]
pub(super) enum Release {
    /// Its own, and those of the unsignalled sends before it.
    Sends(u64),
    Receive,
    Shared(SrqHandle),
    /// The completion belongs to the SRQ, and outlives the target QP that it names.
    Xrc(SrqHandle),
    Wq(WqHandle),
}

impl Release {
    /// Whether the completion belongs to the QP that it names.
    pub fn is_of_qp(self) -> bool {
        !matches!(self, Self::Xrc(_) | Self::Wq(_))
    }
}

pub(super) struct Entry {
    pub completion: Completion,
    pub release: Release,
}

impl Entry {
    /// The QP that it names. A work queue's number names none.
    #[inline]
    fn qp(&self) -> Option<Qpn> {
        (!matches!(self.release, Release::Wq(_))).then(|| self.completion.qpn())
    }
}

pub(super) struct Cq {
    pub context: ContextId,
    pub fields: CqFields,
    pub capacity: u32,
    pub qps: BTreeSet<Qpn>,
    /// The XRC SRQs and work queues that use it.
    pub other_users: usize,
    pub entries: VecDeque<Entry>,
    tag: Tag,
    channel: Option<ChannelHandle>,
    armed: Option<Arm>,
    /// How many entries have come since the last notification.
    unannounced: usize,
    /// How many of those have come since the last that was solicited or failed, if one was.
    since_urgent: Option<usize>,
    overran: bool,
}

impl Cq {
    pub fn is_ready(&self) -> bool {
        self.overran || !self.entries.is_empty()
    }

    /// How many more entries it takes.
    pub fn room(&self) -> usize {
        if self.overran { 0 } else { (self.capacity as usize).saturating_sub(self.entries.len()) }
    }

    /// How many it takes without a notification.
    #[inline]
    pub fn quiet_room(&self) -> usize {
        if self.armed.is_some() { 0 } else { self.room() }
    }

    /// Takes note of the last `count` entries, and wakes those that wait for any. `since_urgent` of
    /// them follow the last that is urgent.
    #[inline]
    pub fn count_entries(
        &mut self,
        io: &mut Io,
        (nic, handle): (u32, CqHandle),
        count: usize,
        since_urgent: Option<usize>,
    ) {
        if self.entries.len() == count {
            io.ready.push((nic, Queue::Cq(handle)));
        }
        self.unannounced = self.unannounced.saturating_add(count);
        self.since_urgent = since_urgent.or(self.since_urgent.map(|it| it.saturating_add(count)));
    }

    /// Whether it still holds an unannounced entry of the kind that `arm` waits for.
    fn has_missed(&self, arm: Arm) -> bool {
        match arm {
            Arm::Any => self.unannounced > 0 && !self.entries.is_empty(),
            _ => self.since_urgent.is_some_and(|newer| newer < self.entries.len()),
        }
    }
}

pub(super) struct Channel {
    pub context: ContextId,
    pub events: VecDeque<CqHandle>,
    cqs: usize,
}

#[cold]
fn tell_observers(
    io: &mut Io,
    (nic, queue, cq): (u32, WorkQueue, CqHandle),
    completion: &Completion,
    has_room: bool,
) {
    io.note(nic, || Fact::Completed { queue, cq, completion: completion.clone(), has_room });
    if completion.status() != Status::SUCCESS {
        io.explain_failure(nic, completion, !matches!(queue, WorkQueue::Send(..)));
    }
}

impl Core {
    /// Gives back the slots of a completion that has left its CQ, other than those of a QP.
    #[inline]
    pub(super) fn release(&mut self, release: Release) {
        match release {
            Release::Shared(srq) | Release::Xrc(srq) => self.srqs[srq].queue.occupied -= 1,
            Release::Wq(wq) => self.release_wq_slot(wq),
            Release::Sends(_) | Release::Receive => {}
        }
    }

    /// The clock's reading, if the CQ's completions carry it.
    #[inline]
    pub(super) fn timestamp(&self, io: &Io, cq: CqHandle) -> Option<u64> {
        let is_stamped = self.cqs[cq].fields.contains(CqFields::TIMESTAMP);
        is_stamped.then(|| io.now.ticks(self.profile.clock_khz))
    }

    /// Adds an entry, and says whether there was room. If not, the caller gives its slots back.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        io: &mut Io,
        handle: CqHandle,
        (queue, entry): (WorkQueue, Entry),
        solicited: bool,
    ) -> bool {
        let cq = &mut self.cqs[handle];
        let has_room = cq.room() > 0;
        let has_failed = entry.completion.status() != Status::SUCCESS;
        let entry = cq.entries.push_back_mut(entry);
        if has_failed || io.journal.is_some() {
            tell_observers(io, (self.id, queue, handle), &entry.completion, has_room);
        }
        if !has_room {
            self.overrun(io, handle);
            return false;
        }
        let urgent = solicited || (has_failed && self.profile.quirks.failures_are_solicited);
        cq.count_entries(io, (self.id, handle), 1, urgent.then_some(0));
        if cq.armed.is_some_and(|arm| arm == Arm::Any || urgent) {
            self.notify(io, handle);
        }
        true
    }

    fn notify(&mut self, io: &mut Io, handle: CqHandle) {
        let cq = &mut self.cqs[handle];
        (cq.armed, cq.unannounced, cq.since_urgent) = (None, 0, None);
        if let Some(channel) = cq.channel {
            io.note(self.id, || Fact::Notified(handle));
            self.channels[channel].events.push_back(handle);
            io.ready.push((self.id, Queue::Channel(channel)));
        }
    }

    /// Takes back the last entry, for which there was no room.
    #[cold]
    fn overrun(&mut self, io: &mut Io, handle: CqHandle) {
        self.cqs[handle].entries.pop_back();
        if !self.overrun.contains(&handle) {
            self.overrun.push(handle);
        }
        let cq = &mut self.cqs[handle];
        if !std::mem::replace(&mut cq.overran, true) {
            let mut event = AsyncEvent::new(EventKind::CQ_ERR, Subject::Cq(cq.tag));
            event.cause = Some(Cause::new(Why::CqOverrun { capacity: cq.capacity }));
            let context = cq.context;
            self.raise(io, context, Some(Object::Cq(handle)), event);
        }
    }

    fn cq_size(&self, entries: u32) -> Result<u32> {
        let most = self.profile.limits.max_cqe;
        check_range("the CQ size", entries, 1, most)?;
        Ok(self.profile.quirks.cq_and_srq_sizes.apply(entries, most))
    }
}

impl Nic {
    pub fn create_channel(&mut self, context: ContextId) -> Result<ChannelHandle> {
        self.core.contexts.get_mut(context)?.objects += 1;
        Ok(self.core.channels.insert(Channel { context, events: VecDeque::new(), cqs: 0 }))
    }

    pub fn destroy_channel(&mut self, channel: ChannelHandle) -> Result<()> {
        check_unused("channel", self.core.channels.get(channel)?.cqs, "CQs")?;
        let context = self.core.channels.remove(channel)?.context;
        self.core.contexts[context].objects -= 1;
        Ok(())
    }

    pub fn get_cq_event(&mut self, channel: ChannelHandle) -> Result<Option<Tag>> {
        let cq = self.core.channels.get_mut(channel)?.events.pop_front();
        Ok(cq.map(|cq| self.core.cqs[cq].tag))
    }

    pub fn create_cq(&mut self, context: ContextId, init: &CqInit) -> Result<CqHandle> {
        let core = &mut self.core;
        let limits = core.profile.limits;
        let fields = init.fields - core.profile.cq_fields;
        if !fields.is_empty() {
            return Err(Refusal::UnsupportedCqFields { fields }.into());
        }
        let capacity = core.cq_size(init.entries)?;
        let last_vector = limits.num_comp_vectors.saturating_sub(1);
        check_range("the completion vector", init.comp_vector, 0, last_vector)?;
        check_room("CQs", core.cqs.len(), limits.max_cq)?;
        if let Some(channel) = init.channel {
            core.channels.get_mut(channel)?.cqs += 1;
        }
        core.contexts.get_mut(context)?.objects += 1;
        Ok(core.cqs.insert(Cq {
            context,
            fields: init.fields,
            capacity,
            qps: BTreeSet::new(),
            other_users: 0,
            entries: VecDeque::new(),
            tag: init.tag,
            channel: init.channel,
            armed: None,
            unannounced: 0,
            since_urgent: None,
            overran: false,
        }))
    }

    pub fn cq_capacity(&self, cq: CqHandle) -> Result<u32> {
        Ok(self.core.cqs.get(cq)?.capacity)
    }

    pub fn resize_cq(&mut self, cq: CqHandle, entries: u32) -> Result<()> {
        if !self.core.profile.verbs.resize_cq {
            return Err(Refusal::Unsupported { what: "resizing a CQ" }.into());
        }
        let size = self.core.cq_size(entries)?;
        let cq = self.core.cqs.get_mut(cq)?;
        if cq.entries.len() > size as usize {
            return Err(Refusal::WouldLoseEntries { size, fill: cq.entries.len() }.into());
        }
        cq.capacity = size;
        Ok(())
    }

    pub fn destroy_cq(&mut self, handle: CqHandle) -> Result<()> {
        let core = &mut self.core;
        let cq = core.cqs.get(handle)?;
        check_unused("CQ", cq.qps.len() + cq.other_users, "QPs, XRC SRQs or WQs")?;
        let cq = core.cqs.remove(handle)?;
        if let Some(channel) = cq.channel {
            core.channels[channel].cqs -= 1;
            core.channels[channel].events.retain(|&notified| notified != handle);
        }
        core.forget_events(cq.context, Object::Cq(handle));
        core.contexts[cq.context].objects -= 1;
        Ok(())
    }

    pub fn req_notify_cq(&mut self, io: &mut Io, handle: CqHandle, arm: Arm) -> Result<()> {
        if arm == Arm::Solicited && !self.core.profile.verbs.solicited_events {
            return Err(Refusal::Unsupported { what: "solicited events" }.into());
        }
        let cq = self.core.cqs.get_mut(handle)?;
        // Asking for less does not take back having asked for more.
        if cq.armed != Some(Arm::Any) {
            cq.armed = Some(arm);
        }
        io.note(self.core.id, || Fact::Armed(handle, arm));
        if self.core.profile.quirks.arming_sees_missed_entries && cq.has_missed(arm) {
            self.core.notify(io, handle);
        }
        Ok(())
    }

    /// An overrun CQ gives up what it holds, and then an error.
    #[inline]
    pub fn poll_cq(
        &mut self,
        io: &mut Io,
        handle: CqHandle,
        max: usize,
        into: &mut impl Extend<Completion>,
    ) -> Result<usize> {
        let cq = self.core.cqs.get(handle)?;
        if cq.overran && cq.entries.is_empty() {
            return Err(Refusal::CqOverran { capacity: cq.capacity }.into());
        }
        let count = max.min(cq.entries.len());
        if count > 0 {
            for entries in first_of(&cq.entries, count) {
                into.extend(entries.iter().map(|entry| entry.completion.clone()));
            }
            self.remove_polled(io, handle, count);
        }
        Ok(count)
    }

    fn remove_polled(&mut self, io: &mut Io, handle: CqHandle, count: usize) {
        let (core, mut has_shared) = (&self.core, false);
        for mut entries in first_of(&core.cqs[handle].entries, count) {
            while let Some(first) = entries.first() {
                let polled = Polled::front_of(entries);
                if io.is_recorded {
                    for Entry { completion, .. } in &entries[..polled.entries] {
                        io.note(core.id, || Fact::Polled {
                            cq: handle,
                            completion: completion.clone(),
                        });
                    }
                }
                has_shared |= polled.has_shared;
                match first.qp().and_then(|qpn| self.qps.get_mut(&qpn)) {
                    Some(qp) => qp.note_polled(io, core, &polled),
                    None => io.note_polled(core, None, &polled),
                }
                entries = &entries[polled.entries..];
            }
        }
        for index in 0..if has_shared { count } else { 0 } {
            self.core.release(self.core.cqs[handle].entries[index].release);
        }
        self.core.cqs[handle].entries.drain(..count);
    }
}
