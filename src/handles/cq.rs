//! Completion queues and their channels.

use std::sync::Arc;
use std::time::Duration;

use super::direct::DirectCq;
use super::{Context, report_leak};
use crate::raw::{ChannelHandle, CqHandle, CqInit, Source};
use crate::{Arm, Completion, CqFields, Result, Tag};

/// A completion channel: where armed CQs announce that they have something, so that a program can
/// sleep. Clones are the same channel.
#[derive(Clone, Debug)]
pub struct Channel(Arc<ChannelInner>);

#[derive(Debug)]
struct ChannelInner {
    context: Context,
    handle: ChannelHandle,
}

/// A completion queue to create. A plain number of entries converts to one.
#[derive(Clone, Debug)]
#[must_use]
pub struct CqConfig {
    init: CqInit,
    channel: Option<Channel>,
}

impl CqConfig {
    /// A CQ that holds at least `entries`.
    pub fn new(entries: u32) -> Self {
        let mut init = CqInit::default();
        init.entries = entries;
        Self { init, channel: None }
    }

    /// Sends its notifications to `channel`.
    pub fn channel(self, channel: &Channel) -> Self {
        Self { channel: Some(channel.clone()), ..self }
    }

    /// Picks the interrupt vector.
    pub fn comp_vector(mut self, comp_vector: u32) -> Self {
        self.init.comp_vector = comp_vector;
        self
    }

    /// Gives each successful completion a [`timestamp`](crate::Success::timestamp).
    pub fn timestamps(self) -> Self {
        self.fields(CqFields::TIMESTAMP)
    }

    /// Adds optional fields to its completions.
    pub fn fields(mut self, fields: CqFields) -> Self {
        self.init.fields |= fields;
        self
    }
}

impl From<u32> for CqConfig {
    fn from(entries: u32) -> Self {
        Self::new(entries)
    }
}

/// A completion queue. Clones are the same queue.
///
/// One that overruns is lost: the context gets `CQ_ERR`, and its QPs fail.
#[derive(Clone, Debug)]
pub struct Cq(Arc<CqInner>);

#[derive(Debug)]
struct CqInner {
    context: Context,
    handle: CqHandle,
    direct: Option<DirectCq>,
    tag: Tag,
    _channel: Option<Channel>,
}

impl Context {
    /// Creates a completion channel.
    pub fn create_channel(&self) -> Result<Channel> {
        Ok(Channel(Arc::new(ChannelInner {
            handle: self.verbs().create_channel()?,
            context: self.clone(),
        })))
    }

    /// Creates a completion queue; `EINVAL` for no entries, too many, or a bad vector.
    pub fn create_cq(&self, config: impl Into<CqConfig>) -> Result<Cq> {
        let CqConfig { mut init, channel } = config.into();
        if let Some(channel) = &channel {
            self.check_owns(channel.0.context.id(), "create_cq", "channel")?;
        }
        init.channel = channel.as_ref().map(Channel::handle);
        init.tag = self.fresh_tag();
        // SAFETY: the channel is this context's, and the CQ keeps it alive.
        let handle = unsafe { self.verbs().create_cq(&init) }?;
        Ok(Cq(Arc::new(CqInner {
            context: self.clone(),
            handle,
            direct: DirectCq::of(self.verbs(), handle),
            tag: init.tag,
            _channel: channel,
        })))
    }
}

impl Channel {
    /// The [`Cq::tag`] of the next CQ that has fired, if there is one. That CQ is no longer armed:
    /// arm it again and *then* poll it until it is empty, or a completion can slip through.
    pub fn try_next(&self) -> Result<Option<Tag>> {
        // SAFETY: the handle is live.
        unsafe { self.0.context.verbs().get_cq_event(self.handle()) }
    }

    /// Waits for the next CQ to fire.
    pub async fn next(&self) -> Result<Tag> {
        // SAFETY: the future borrows `self`, which keeps the handle live.
        unsafe { self.0.context.wait_for(Source::Channel(self.handle()), || self.try_next()) }.await
    }

    /// Blocks until the next CQ fires.
    pub fn wait(&self) -> Result<Tag> {
        self.0.context.block_on(self.next())?
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> ChannelHandle {
        self.0.handle
    }
}

impl Cq {
    /// Appends up to `max` completions to `into`, and returns how many. On a seeded fabric, finding
    /// none moves time a little, so a polling loop makes progress.
    #[inline]
    pub fn poll(&self, into: &mut Vec<Completion>, max: usize) -> Result<usize> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().poll_into(self.handle(), max, into) }
    }

    /// The next completion, if there is one.
    #[inline(always)]
    pub fn try_next(&self) -> Result<Option<Completion>> {
        match self.0.direct {
            // SAFETY: the handle is live.
            Some(direct) => unsafe { direct.poll_one() },
            None => self.poll_one(),
        }
    }

    fn poll_one(&self) -> Result<Option<Completion>> {
        let (verbs, mut next) = (self.context().verbs(), None);
        // SAFETY: the handle is live, and storing calls no backend.
        unsafe { verbs.poll_cq(self.handle(), 1, &mut |completion| next = Some(completion)) }?;
        Ok(next)
    }

    /// Waits for the next completion, failed or not. On hardware this polls, with naps once it
    /// has found nothing for a while; a [`Channel`] sleeps until an interrupt instead.
    pub async fn next(&self) -> Result<Completion> {
        // SAFETY: the future borrows `self`, which keeps the handle live.
        unsafe { self.context().wait_for(Source::Cq(self.handle()), || self.try_next()) }.await
    }

    /// Blocks until the next completion.
    pub fn wait(&self) -> Result<Completion> {
        // SAFETY: the handle is live.
        match unsafe { self.context().verbs().try_wait_cq(self.handle()) }? {
            Some(completion) => Ok(completion),
            None => self.context().block_on(self.next())?,
        }
    }

    /// Blocks until the next completion, or gives `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Option<Completion>> {
        self.context().block_on(self.context().timeout(timeout, self.next()))?
    }

    /// Asks for one notification on its channel, for a completion that is added from now on.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().req_notify_cq(self.handle(), arm) }
    }

    /// How many entries it really holds.
    pub fn capacity(&self) -> Result<u32> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().cq_capacity(self.handle()) }
    }

    /// Resizes it and keeps its entries; `EINVAL` if they would not fit.
    pub fn resize(&self, entries: u32) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().resize_cq(self.handle(), entries) }
    }

    /// What its channel and its events call it.
    pub fn tag(&self) -> Tag {
        self.0.tag
    }

    /// The context that it is on.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    #[inline]
    pub fn handle(&self) -> CqHandle {
        self.0.handle
    }
}

impl Drop for ChannelInner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().destroy_channel(self.handle) });
    }
}

impl Drop for CqInner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().destroy_cq(self.handle) });
    }
}
