//! A device that goes away under its contexts, as it is removed or its host crashes.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use verbsim_api::{
    AsyncEvent, Cause, Completion, CqHandle, Errno, Error, EventKind, PostError, QpHandle,
    SrqHandle, Subject,
};

use super::{ContextId, Io, Nic, Time};

/// Why a device is gone.
#[derive(Clone, Debug)]
pub(crate) struct Loss {
    pub is_crash: bool,
    /// The host's, or the device's.
    pub name: Arc<str>,
    pub at: Time,
}

impl Loss {
    pub fn error(&self) -> Error {
        Error::new(if self.is_crash { Errno::EHOSTDOWN } else { Errno::EIO }, self.clone())
    }

    pub fn error_on_opening(&self) -> Error {
        Error::new(if self.is_crash { Errno::EHOSTDOWN } else { Errno::ENODEV }, self.clone())
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_crash { "crashed" } else { "was removed" };
        write!(f, "{} {what} at {:.1?}", self.name, self.at.elapsed())
    }
}

/// A work queue that a program fills without the kernel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Ring {
    Send(QpHandle),
    Receive(QpHandle),
    Shared(SrqHandle),
}

/// What a context keeps in the program's own memory, or in its file of events. Only ever looked up.
#[derive(Default)]
pub(crate) struct Remains {
    events: VecDeque<AsyncEvent>,
    completions: FxHashMap<CqHandle, VecDeque<Completion>>,
    pub(super) free_slots: FxHashMap<Ring, u32>,
}

impl Remains {
    pub fn next_event(&mut self) -> Option<AsyncEvent> {
        self.events.pop_front()
    }

    pub fn has_completions(&self, cq: CqHandle) -> bool {
        self.completions.get(&cq).is_some_and(|entries| !entries.is_empty())
    }

    pub fn poll(&mut self, cq: CqHandle, max: usize, into: &mut impl Extend<Completion>) -> usize {
        let Some(entries) = self.completions.get_mut(&cq) else { return 0 };
        let count = max.min(entries.len());
        into.extend(entries.drain(..count));
        count
    }

    /// Takes requests that no device will look at, while they fit.
    pub fn post(&mut self, ring: Ring, count: usize, loss: &Loss) -> Result<(), PostError> {
        let Some(free) = self.free_slots.get_mut(&ring) else {
            return Err(PostError::new(0, loss.error()));
        };
        let taken = count.min(*free as usize);
        *free -= taken as u32;
        if taken == count {
            return Ok(());
        }
        let cause = format!("the queue is full, and nothing empties it since {loss}");
        Err(PostError::new(taken, Error::new(Errno::ENOMEM, cause)))
    }
}

impl Nic {
    /// Destroys all that the contexts have, with no completion, and gives what is left of each.
    pub fn unplug(&mut self, io: &mut Io, loss: &Loss) -> Vec<(ContextId, Remains)> {
        let contexts: Vec<ContextId> = self.core.contexts.handles().collect();
        let mut left = Vec::new();
        for context in contexts {
            let mut fatal = AsyncEvent::new(EventKind::DEVICE_FATAL, Subject::Device);
            fatal.cause = Some(Cause::new(loss.clone()));
            if !loss.is_crash {
                self.core.raise(io, context, None, fatal);
            }
            left.push((context, self.remains_of(context)));
            self.close(io, context);
        }
        left
    }

    fn remains_of(&mut self, context: ContextId) -> Remains {
        let (core, mut remains) = (&mut self.core, Remains::default());
        // An object's unread events go with it.
        let events = std::mem::take(&mut core.contexts[context].events).into_iter();
        remains.events = events.filter(|(about, _)| about.is_none()).map(|(_, it)| it).collect();
        for cq in core.cqs.handles().filter(|&cq| core.cqs[cq].context == context) {
            let entries = core.cqs[cq].entries.iter().map(|entry| entry.completion.clone());
            remains.completions.insert(cq, entries.collect());
        }
        for srq in core.srqs.handles().filter(|&it| core.pds[core.srqs[it].pd].context == context) {
            remains.free_slots.insert(Ring::Shared(srq), core.srqs[srq].free_slots());
        }
        self.qps.values().for_each(|qp| qp.note_free_slots(context, &mut remains));
        remains
    }

    /// It is back. As a NIC does, it gives out the same QP numbers again.
    pub fn boot(&mut self) {
        self.next_qpn = self.first_qpn;
        for port in &mut self.core.ports {
            (port.bad_pkeys, port.bad_qkeys) = (0, 0);
        }
    }

    pub fn port_count(&self) -> u8 {
        self.core.ports.len() as u8
    }
}
