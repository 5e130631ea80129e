//! Completion queues and their channels.

use std::collections::{BTreeSet, VecDeque};

use verbsim_api::{
    Arm, AsyncEvent, Cause, ChannelHandle, Completion, CqHandle, CqInit, EventKind, Qpn, Result,
    Status, Subject, Tag,
};

use super::cause::{Refusal, Why};
use super::domain::Object;
use super::{ContextId, Core, Io, Nic, Queue, check_range, check_room, check_unused};

/// The queue slots that polling a completion gives back.
#[derive(Clone, Copy)]
pub(super) enum Release {
    /// Every send slot, signalled or not, up to this count since the QP was reset.
    SendsUpTo(u64),
    Receive,
}

pub(super) struct Entry {
    pub completion: Completion,
    pub release: Release,
}

pub(super) struct Cq {
    pub context: ContextId,
    pub timestamps: bool,
    pub capacity: u32,
    pub qps: BTreeSet<Qpn>,
    pub entries: VecDeque<Entry>,
    tag: Tag,
    channel: Option<ChannelHandle>,
    armed: Option<Arm>,
    overran: bool,
}

impl Cq {
    pub fn is_ready(&self) -> bool {
        self.overran || !self.entries.is_empty()
    }
}

pub(super) struct Channel {
    pub context: ContextId,
    pub events: VecDeque<CqHandle>,
    cqs: usize,
}

impl Core {
    /// Adds an entry, and says whether there was room.
    pub(super) fn complete(
        &mut self,
        io: &mut Io,
        handle: CqHandle,
        entry: Entry,
        solicited: bool,
    ) -> bool {
        let cq = &mut self.cqs[handle];
        if cq.overran || cq.entries.len() >= cq.capacity as usize {
            self.overrun(io, handle);
            return false;
        }
        let urgent = solicited || entry.completion.status() != Status::SUCCESS;
        if cq.entries.is_empty() {
            io.ready.push((self.id, Queue::Cq(handle)));
        }
        cq.entries.push_back(entry);
        let fired = cq.armed.take_if(|arm| *arm == Arm::Any || urgent).is_some();
        if let Some(channel) = cq.channel.filter(|_| fired) {
            self.channels[channel].events.push_back(handle);
            io.ready.push((self.id, Queue::Channel(channel)));
        }
        true
    }

    fn overrun(&mut self, io: &mut Io, handle: CqHandle) {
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
        Ok(self.ring_size(entries, most))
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
            timestamps: init.fields.contains(verbsim_api::CqFields::TIMESTAMP),
            capacity,
            qps: BTreeSet::new(),
            entries: VecDeque::new(),
            tag: init.tag,
            channel: init.channel,
            armed: None,
            overran: false,
        }))
    }

    pub fn cq_capacity(&self, cq: CqHandle) -> Result<u32> {
        Ok(self.core.cqs.get(cq)?.capacity)
    }

    pub fn resize_cq(&mut self, cq: CqHandle, entries: u32) -> Result<()> {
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
        check_unused("CQ", core.cqs.get(handle)?.qps.len(), "QPs")?;
        let cq = core.cqs.remove(handle)?;
        if let Some(channel) = cq.channel {
            core.channels[channel].cqs -= 1;
            core.channels[channel].events.retain(|&notified| notified != handle);
        }
        core.forget_events(cq.context, Object::Cq(handle));
        core.contexts[cq.context].objects -= 1;
        Ok(())
    }

    pub fn req_notify_cq(&mut self, cq: CqHandle, arm: Arm) -> Result<()> {
        let cq = self.core.cqs.get_mut(cq)?;
        // Asking for less does not take back having asked for more.
        if cq.armed != Some(Arm::Any) {
            cq.armed = Some(arm);
        }
        Ok(())
    }

    /// An overrun CQ gives up what it holds, and then an error.
    pub fn poll_cq(
        &mut self,
        cq: CqHandle,
        max: usize,
        each: &mut dyn FnMut(Completion),
    ) -> Result<usize> {
        let cq = self.core.cqs.get_mut(cq)?;
        if cq.overran && cq.entries.is_empty() {
            return Err(Refusal::CqOverran { capacity: cq.capacity }.into());
        }
        let count = max.min(cq.entries.len());
        for Entry { completion, release } in cq.entries.drain(..count) {
            if let Some(qp) = self.qps.get_mut(&completion.qpn()) {
                qp.release(release, &mut self.core.srqs);
            }
            each(completion);
        }
        Ok(count)
    }
}
