//! Ids whose calls wait for their own events.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::time::Duration;

use super::{Cm, ConnParam, Event, EventChannel, Id, JoinKind, PortSpace};
use crate::Result;

/// A synchronous id: one with a channel to itself. A call that has an outcome waits for the id's
/// next event, and turns a failure into an error. The other calls are those of [`Id`].
///
/// The calls are `async`, so that both sides can share a thread. To block, pass one to
/// [`Context::block_on`](crate::Context::block_on).
#[derive(Debug)]
pub struct SyncId(Id);

impl Cm {
    /// Creates a synchronous id.
    pub fn create_sync_id(&self, space: PortSpace) -> Result<SyncId> {
        self.create_channel()?.create_id(space).map(SyncId)
    }
}

impl Id {
    /// Makes it synchronous, by migrating it to a new channel.
    pub fn into_sync(self) -> Result<SyncId> {
        self.migrate(&self.channel().cm().create_channel()?)?;
        Ok(SyncId(self))
    }
}

impl SyncId {
    /// Makes it an ordinary id, which reports to `channel`.
    pub fn into_async(self, channel: &EventChannel) -> Result<Id> {
        self.0.migrate(channel).map(|()| self.0)
    }

    /// [`Id::resolve_addr`].
    pub async fn resolve_addr(&self, peer: impl Into<SocketAddr>, timeout: Duration) -> Result<()> {
        self.0.resolve_addr(peer, timeout)?;
        self.outcome("resolve_addr").await.map(drop)
    }

    /// [`Id::resolve_route`].
    pub async fn resolve_route(&self, timeout: Duration) -> Result<()> {
        self.0.resolve_route(timeout)?;
        self.outcome("resolve_route").await.map(drop)
    }

    /// Resolves the address and then the route, each within `timeout`.
    pub async fn resolve(&self, peer: impl Into<SocketAddr>, timeout: Duration) -> Result<()> {
        self.resolve_addr(peer, timeout).await?;
        self.resolve_route(timeout).await
    }

    /// Waits for a listener's next request, and gives its id and what the peer said.
    pub async fn get_request(&self) -> Result<(Self, ConnParam)> {
        let mut event = self.outcome("get_request").await?;
        Ok((event.take_request()?.into_sync()?, event.param.clone()))
    }

    /// [`Id::connect`]; `ECONNREFUSED` if the peer rejects it.
    pub async fn connect(&self, param: &ConnParam) -> Result<Event> {
        self.0.connect(param)?;
        self.outcome("connect").await
    }

    /// [`Id::accept`]. In the UDP space there is nothing to wait for.
    pub async fn accept(&self, param: &ConnParam) -> Result<()> {
        self.0.accept(param)?;
        if !self.query()?.space.is_datagram() {
            self.outcome("accept").await?;
        }
        Ok(())
    }

    /// [`Id::disconnect`].
    pub async fn disconnect(&self) -> Result<()> {
        self.0.disconnect()?;
        self.outcome("disconnect").await.map(drop)
    }

    /// [`Id::join_multicast`].
    pub async fn join_multicast(&self, group: impl Into<IpAddr>, kind: JoinKind) -> Result<Event> {
        self.0.join_multicast(group, kind)?;
        self.outcome("join_multicast").await
    }

    async fn outcome(&self, call: &'static str) -> Result<Event> {
        let event = self.channel().next().await?;
        event.check().map_err(|error| error.in_call(call)).map(|()| event)
    }
}

impl Deref for SyncId {
    type Target = Id;

    fn deref(&self) -> &Id {
        &self.0
    }
}
