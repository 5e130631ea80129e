//! An open device.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use verbsim_api::invalid;

use super::leftovers::Leftovers;
use crate::raw::{Source, Verbs};
use crate::{
    AsyncEvent, Device, DeviceAttr, GidEntry, LocalPort, PortAttr, PortSelector, Result, Tag,
};

/// An open device. Clones are the same context, which closes when nothing is left on it.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    verbs: Box<dyn Verbs>,
    name: String,
    attr: DeviceAttr,
    selector: PortSelector,
    /// Unique in the process.
    id: Tag,
    last_tag: AtomicU64,
    leftovers: Leftovers,
    /// When every wait fails. The test kit sets it where time is real.
    deadline: Option<Duration>,
}

impl Context {
    /// Opens `device`. Its QPs use the first active port, and that port's best GID.
    pub fn open(device: &dyn Device) -> Result<Self> {
        Self::open_with(device, PortSelector::new())
    }

    /// Opens `device`. Its QPs use the port and GID that `selector` picks.
    pub fn open_with(device: &dyn Device, selector: PortSelector) -> Result<Self> {
        Self::open_for(device, selector, None)
    }

    pub(crate) fn open_for(
        device: &dyn Device,
        selector: PortSelector,
        budget: Option<Duration>,
    ) -> Result<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let verbs = device.open()?;
        Ok(Self(Arc::new(Inner {
            name: device.name().to_owned(),
            attr: verbs.query_device()?,
            selector,
            id: Tag(LAST_ID.fetch_add(1, Ordering::Relaxed)),
            last_tag: AtomicU64::new(0),
            leftovers: Leftovers::default(),
            deadline: budget.map(|budget| verbs.now().saturating_add(budget)),
            verbs,
        })))
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The device's features and limits.
    pub fn attr(&self) -> &DeviceAttr {
        &self.0.attr
    }

    /// A port's state. Ports count from 1.
    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        self.verbs().query_port(port)
    }

    /// The filled slots of a port's GID table. There can be holes between them.
    pub fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.verbs().query_gids(port)
    }

    /// One slot of a port's P_Key table; 0 if it is empty.
    pub fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        self.verbs().query_pkey(port, index)
    }

    /// The port and GID that its QPs use by default, as they are now.
    pub fn local_port(&self) -> Result<LocalPort> {
        self.0.selector.select(self)
    }

    /// The next asynchronous event, if there is one.
    pub fn try_next_event(&self) -> Result<Option<AsyncEvent>> {
        self.verbs().get_async_event()
    }

    /// Waits for the next asynchronous event.
    pub async fn next_event(&self) -> Result<AsyncEvent> {
        // SAFETY: this source has no handle.
        unsafe { self.wait_for(Source::AsyncEvent, || self.try_next_event()) }.await
    }

    /// Blocks until the next asynchronous event.
    pub fn wait_event(&self) -> Result<AsyncEvent> {
        self.block_on(self.next_event())?
    }

    /// The backend, for what the handles do not offer.
    #[inline]
    pub fn verbs(&self) -> &dyn Verbs {
        &*self.0.verbs
    }

    #[inline]
    pub(super) fn id(&self) -> Tag {
        self.0.id
    }

    pub(super) fn leftovers(&self) -> &Leftovers {
        &self.0.leftovers
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.0.deadline
    }

    pub(super) fn fresh_tag(&self) -> Tag {
        Tag(self.0.last_tag.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// A raw handle means nothing, or something else, to any context but its own.
    #[inline]
    pub(super) fn check_owns(
        &self,
        owner: Tag,
        call: &'static str,
        what: &'static str,
    ) -> Result<()> {
        if owner == self.id() {
            return Ok(());
        }
        Err(invalid(call, format!("the {what} belongs to another context")))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:?})", self.name())
    }
}
