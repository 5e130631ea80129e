//! The connection manager: rdma_cm.
//!
//! It has two halves, as on Linux. A [`Manager`] is a backend's, and plays the kernel: addresses,
//! ports, and the messages between hosts. It never touches a QP. verbsim itself does what
//! librdmacm adds, once for every backend: it moves an id's QP along as calls and events go by.
//! The types of that half are hidden, and are not a stable interface.
//!
//! Constants have the values of `<rdma/rdma_cma.h>`.

mod event;
mod library;
mod types;

use std::net::{IpAddr, SocketAddr};
use std::task::Waker;
use std::time::Duration;

pub use event::{Event, EventKind, RejectReason, UdParam};
#[doc(hidden)]
pub use library::{Library, ManagedQp, Released};
#[doc(hidden)]
pub use types::PathRecord;
pub use types::{
    Binding, ChannelHandle, ConnParam, IdHandle, IdInfo, IdOption, JoinKind, PortSpace,
};

use crate::verbs::unsupported;
use crate::{QpAttr, QpState, Result, Tag, WatchId};

/// One host's rdma_cm: each method is its `rdma_` function, on an id that has a channel and no QP.
///
/// No method blocks. A handle is never used twice, and a stale one gives `EINVAL`. Dropping the
/// manager destroys what is left of its ids and channels. Optional methods, and any that a later
/// release adds, default to `EOPNOTSUPP`.
pub trait Manager: Send + Sync {
    /// The addresses that bind an id to this port of the device that the manager came from.
    fn addresses(&self, port: u8) -> Result<Vec<IpAddr>>;

    /// Creates an event channel.
    fn create_channel(&self) -> Result<ChannelHandle>;

    /// Destroys an event channel; `EBUSY` while it has an id.
    fn destroy_channel(&self, channel: ChannelHandle) -> Result<()>;

    /// Takes and acknowledges the next event, if there is one.
    fn get_event(&self, channel: ChannelHandle) -> Result<Option<Event>>;

    /// Wakes `waker` once, when the channel has an event; at once if it has. It may wake early.
    fn watch(&self, channel: ChannelHandle, waker: Waker) -> Result<WatchId>;

    /// Ends a watch, whether or not it has fired.
    fn unwatch(&self, watch: WatchId);

    /// Creates an id whose events go to `channel`.
    fn create_id(&self, channel: ChannelHandle, space: PortSpace) -> Result<IdHandle>;

    /// Destroys an id in any state, with its unread events. A peer is rejected or disconnected.
    fn destroy_id(&self, id: IdHandle) -> Result<()>;

    /// An id's addresses and device.
    fn query_id(&self, id: IdHandle) -> Result<IdInfo>;

    /// Moves an id and its unread events to another channel.
    fn migrate_id(&self, _id: IdHandle, _channel: ChannelHandle) -> Result<()> {
        unsupported("migrate_id")
    }

    /// Sets an option.
    fn set_option(&self, _id: IdHandle, _option: IdOption) -> Result<()> {
        unsupported("set_option")
    }

    /// Takes a local address and port.
    fn bind_addr(&self, id: IdHandle, local: SocketAddr) -> Result<()>;

    /// Starts finding the device that reaches `peer`. An unbound id is bound first, to `local`.
    fn resolve_addr(
        &self,
        id: IdHandle,
        local: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()>;

    /// Starts finding the path to the peer.
    fn resolve_route(&self, id: IdHandle, timeout: Duration) -> Result<()>;

    /// Takes requests, of which up to `backlog` may be unread; 0 is the system's limit.
    fn listen(&self, id: IdHandle, backlog: u32) -> Result<()>;

    /// The attributes that take a QP to `state`, from what the id knows so far.
    fn init_qp_attr(&self, id: IdHandle, state: QpState) -> Result<QpAttr>;

    /// Sends a request.
    fn connect(&self, id: IdHandle, param: &ConnParam) -> Result<()>;

    /// Answers a request. If that fails, the request is rejected.
    fn accept(&self, id: IdHandle, param: &ConnParam) -> Result<()>;

    /// Refuses a request, or a response.
    fn reject(&self, id: IdHandle, private_data: &[u8]) -> Result<()>;

    /// Confirms a `CONNECT_RESPONSE`.
    fn establish(&self, id: IdHandle) -> Result<()>;

    /// Passes on an event of the connection's QP.
    fn notify(&self, _id: IdHandle, _event: crate::EventKind) -> Result<()> {
        unsupported("notify")
    }

    /// Starts a disconnect, or answers the peer's.
    fn disconnect(&self, id: IdHandle) -> Result<()>;

    /// Starts joining a multicast group. Its event carries `tag`.
    fn join_multicast(
        &self,
        _id: IdHandle,
        _group: IpAddr,
        _kind: JoinKind,
        _tag: Tag,
    ) -> Result<()> {
        unsupported("join_multicast")
    }

    /// Undoes the latest join of `group`, and removes its event if that is unread.
    fn leave_multicast(&self, _id: IdHandle, _group: IpAddr) -> Result<()> {
        unsupported("leave_multicast")
    }

    /// Queues an event of the caller's own for the id, behind those that its channel has.
    #[doc(hidden)]
    fn write_event(&self, _id: IdHandle, _kind: EventKind, _status: i32, _tag: Tag) -> Result<()> {
        unsupported("write_cm_event")
    }
}
