//! Contexts with their events, protection domains, and address handles.

use std::collections::VecDeque;

use verbsim_api::{AhAttr, AhHandle, AsyncEvent, CqHandle, PdHandle, Qpn, Result, SrqHandle};

use super::port::Path;
use super::{Core, Io, Neighbours, Nic, Queue, check_room, check_unused};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ContextId(pub u64);

/// What an unread event is about. Tags need not be unique, so they cannot say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Object {
    Qp(Qpn),
    Cq(CqHandle),
    Srq(SrqHandle),
}

#[derive(Default)]
pub(super) struct Context {
    pub events: VecDeque<(Option<Object>, AsyncEvent)>,
    /// Its PDs, CQs and channels. Everything else hangs from one of those.
    pub objects: usize,
}

pub(super) struct Pd {
    pub context: ContextId,
    pub users: usize,
}

pub(super) struct Ah {
    pub pd: PdHandle,
    pub path: Path,
}

impl Core {
    pub(super) fn raise(
        &mut self,
        io: &mut Io,
        context: ContextId,
        object: Option<Object>,
        event: AsyncEvent,
    ) {
        self.contexts[context].events.push_back((object, event));
        io.ready.push((self.id, Queue::Events(context)));
    }

    /// Unread events go with their object.
    pub(super) fn forget_events(&mut self, context: ContextId, object: Object) {
        self.contexts[context].events.retain(|(about, _)| *about != Some(object));
    }
}

impl Nic {
    pub fn open(&mut self) -> ContextId {
        self.core.contexts.insert(Context::default())
    }

    /// Destroys whatever the context still has, as the kernel does when a process lets go of it.
    pub fn close(&mut self, context: ContextId) {
        if !self.core.contexts.remove(context).is_ok_and(|closed| closed.objects > 0) {
            return;
        }
        let Core { pds, ahs, regions, cqs, channels, srqs, .. } = &mut self.core;
        let is_doomed = |pd: PdHandle| pds[pd].context == context;
        self.qps.retain(|_, qp| !is_doomed(qp.pd));
        ahs.retain(|ah| !is_doomed(ah.pd));
        srqs.retain(|srq| !is_doomed(srq.pd));
        regions.remove_where(is_doomed);
        cqs.retain(|cq| cq.context != context);
        channels.retain(|channel| channel.context != context);
        pds.retain(|pd| pd.context != context);
    }

    pub fn get_async_event(&mut self, context: ContextId) -> Result<Option<AsyncEvent>> {
        Ok(self.core.contexts.get_mut(context)?.events.pop_front().map(|(_, event)| event))
    }

    pub fn alloc_pd(&mut self, context: ContextId) -> Result<PdHandle> {
        check_room("PDs", self.core.pds.len(), self.core.profile.limits.max_pd)?;
        self.core.contexts.get_mut(context)?.objects += 1;
        Ok(self.core.pds.insert(Pd { context, users: 0 }))
    }

    pub fn dealloc_pd(&mut self, pd: PdHandle) -> Result<()> {
        check_unused("PD", self.core.pds.get(pd)?.users, "MRs, QPs, SRQs or AHs")?;
        let context = self.core.pds.remove(pd)?.context;
        self.core.contexts[context].objects -= 1;
        Ok(())
    }

    pub fn create_ah(
        &mut self,
        pd: PdHandle,
        av: &AhAttr,
        neighbours: &dyn Neighbours,
    ) -> Result<AhHandle> {
        let path = self.core.resolve(av, neighbours)?;
        check_room("AHs", self.core.ahs.len(), self.core.profile.limits.max_ah)?;
        self.core.pds.get_mut(pd)?.users += 1;
        Ok(self.core.ahs.insert(Ah { pd, path }))
    }

    pub fn destroy_ah(&mut self, ah: AhHandle) -> Result<()> {
        let pd = self.core.ahs.remove(ah)?.pd;
        self.core.pds[pd].users -= 1;
        Ok(())
    }
}
