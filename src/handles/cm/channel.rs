//! Event channels and their events.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::{Cm, EventKind, Id};
use crate::handles::report_leak;
use crate::handles::wait::{Watch, Watcher};
use crate::raw::WatchId;
use crate::raw::cm::{self as raw, ChannelHandle};
use crate::{Errno, Error, Result};

/// Where ids report. Clones are the same channel.
#[derive(Clone, Debug)]
pub struct EventChannel(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    cm: Cm,
    handle: ChannelHandle,
}

impl Watcher for Cm {
    fn unwatch(&self, id: WatchId) {
        self.manager().unwatch(id);
    }
}

impl Cm {
    /// Creates an event channel.
    pub fn create_channel(&self) -> Result<EventChannel> {
        let handle = self.manager().create_channel()?;
        Ok(EventChannel(Arc::new(Inner { cm: self.clone(), handle })))
    }
}

impl EventChannel {
    /// The next event, if there is one. On a seeded fabric, finding none moves time a little.
    ///
    /// Reading is what moves an id's QP on, so a connection does not come up, and a QP joins no
    /// group, until its event is read.
    pub fn try_next(&self) -> Result<Option<Event>> {
        Ok(self.cm().library().get_event(self.handle())?.map(|raw| {
            let request = raw.listener.map(|_| Id::adopt(self, raw.id));
            Event { raw, request }
        }))
    }

    /// Waits for the next event, failed or not.
    pub async fn next(&self) -> Result<Event> {
        let mut watch = Watch::new(self.cm());
        poll_fn(|cx| {
            watch.end();
            if let Some(event) = self.try_next()? {
                return Poll::Ready(Ok(event));
            }
            watch.replace(|cm| cm.manager().watch(self.handle(), cx.waker().clone()))?;
            Poll::Pending
        })
        .await
    }

    /// Blocks until the next event.
    pub fn wait(&self) -> Result<Event> {
        self.cm().context().block_on(self.next())?
    }

    /// Blocks until the next event, or gives `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Option<Event>> {
        let context = self.cm().context();
        context.block_on(context.timeout(timeout, self.next()))?
    }

    /// The manager that it belongs to.
    pub fn cm(&self) -> &Cm {
        &self.0.cm
    }

    pub(super) fn handle(&self) -> ChannelHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        report_leak(self.cm.manager().destroy_channel(self.handle));
    }
}

/// An event, with the fields of [`raw::Event`]. It needs no acknowledgement.
///
/// Its `id` is the [`Id::handle`] of the id that it is for.
///
/// A `CONNECT_REQUEST` owns its new id, so dropping one without taking that rejects the request.
#[derive(Debug)]
pub struct Event {
    raw: raw::Event,
    request: Option<Id>,
}

impl Event {
    /// Passes it on if it is of `kind` and reports no failure. A failure gives the error of
    /// [`check`](raw::Event::check), and another kind `EINVAL`.
    pub fn require(self, kind: EventKind) -> Result<Self> {
        self.check()?;
        if self.kind != kind {
            return Err(Error::new(Errno::EINVAL, format!("expected {kind}, got {self}")));
        }
        Ok(self)
    }

    /// Takes the new id of a `CONNECT_REQUEST`, to accept or reject; `EINVAL` if there is none.
    pub fn take_request(&mut self) -> Result<Id> {
        self.request.take().ok_or_else(|| {
            Error::new(Errno::EINVAL, format!("there is no request to take from {self}"))
        })
    }
}

impl Deref for Event {
    type Target = raw::Event;

    fn deref(&self) -> &raw::Event {
        &self.raw
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}
