//! Ids, and the QPs that they drive.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use verbsim_api::invalid;

use super::{Cm, ConnParam, EventChannel, IdHandle, IdInfo, IdOption, JoinKind, PortSpace};
use crate::handles::report_leak;
use crate::raw::cm::{Library, ManagedQp, Manager, Released};
use crate::{EventKind, Gid, Lid, Pd, Qp, QpAttr, QpConfig, QpState, Qpn, Result, Tag};

/// What a socket is to TCP. Its calls return at once, and their outcome comes to its channel.
///
/// Clones are the same id. Dropping the last rejects or disconnects its peer, leaves its groups
/// and removes its unread events. Its QP keeps its state.
#[derive(Clone, Debug)]
pub struct Id(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    cm: Cm,
    handle: IdHandle,
    channel: Mutex<EventChannel>,
}

impl EventChannel {
    /// Creates an id that reports here.
    pub fn create_id(&self, space: PortSpace) -> Result<Id> {
        Ok(Id::adopt(self, self.cm().library().create_id(self.handle(), space)?))
    }
}

impl Id {
    pub(super) fn adopt(channel: &EventChannel, handle: IdHandle) -> Self {
        let cm = channel.cm().clone();
        Self(Arc::new(Inner { cm, handle, channel: Mutex::new(channel.clone()) }))
    }

    /// What its events call it, in their `id` and `listener`. No other id of its [`Cm`] ever has the
    /// same, so it can be the key of a map.
    pub fn handle(&self) -> IdHandle {
        self.0.handle
    }

    /// The channel that it reports to.
    pub fn channel(&self) -> EventChannel {
        self.0.channel.lock().clone()
    }

    /// Its addresses and device.
    pub fn query(&self) -> Result<IdInfo> {
        self.manager().query_id(self.handle())
    }

    /// Its own address and port; `EINVAL` before it is bound.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.query()?.local.ok_or_else(|| invalid("get_local_addr", "the id is not bound"))
    }

    /// Sets an option; `EINVAL` if it is too late for it, or it is not for this port space.
    pub fn set_option(&self, option: IdOption) -> Result<()> {
        self.manager().set_option(self.handle(), option)
    }

    /// Moves it and its unread events to another channel of the same [`Cm`]. A listener's unread
    /// requests are lost.
    pub fn migrate(&self, channel: &EventChannel) -> Result<()> {
        if !Arc::ptr_eq(&self.0.cm.0, &channel.cm().0) {
            return Err(invalid("migrate_id", "the channel belongs to another Cm"));
        }
        let mut current = self.0.channel.lock();
        self.manager().migrate_id(self.handle(), channel.handle())?;
        let old = std::mem::replace(&mut *current, channel.clone());
        drop((current, old));
        Ok(())
    }

    /// Takes a local address, or a wildcard, and a port, or with 0 any free one.
    ///
    /// A port that is taken gives `EADDRINUSE`, but `EADDRNOTAVAIL` if either address is a wildcard.
    pub fn bind(&self, local: impl Into<SocketAddr>) -> Result<()> {
        self.manager().bind_addr(self.handle(), local.into())
    }

    /// Takes requests, of which up to `backlog` may be unread; with 0, the system's limit.
    pub fn listen(&self, backlog: u32) -> Result<()> {
        self.manager().listen(self.handle(), backlog)
    }

    /// Finds the device that reaches `peer`: `ADDR_RESOLVED`, or `ADDR_ERROR`. To choose the local
    /// address, [`bind`](Self::bind) first. `ENETUNREACH` if the host has no route.
    pub fn resolve_addr(&self, peer: impl Into<SocketAddr>, timeout: Duration) -> Result<()> {
        self.manager().resolve_addr(self.handle(), None, peer.into(), timeout)
    }

    /// Finds the path to the resolved address: `ROUTE_RESOLVED`, or `ROUTE_ERROR`.
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        self.manager().resolve_route(self.handle(), timeout)
    }

    /// Creates the QP that it drives, and keeps a clone. An RC QP starts in INIT, and a UD QP in
    /// RTS. `EINVAL` unless `pd` is on the id's device, or if the id has a QP already.
    pub fn create_qp(&self, pd: &Pd, config: &QpConfig) -> Result<Qp> {
        let context = pd.context();
        let device = self.query()?.device;
        let device = device.ok_or_else(|| invalid("create_qp", "the id has no device yet"))?;
        if (device.name.as_str(), device.node_guid) != (context.name(), context.attr().node_guid) {
            let cause = format!("the id is on {}, and the PD on another device", device.name);
            return Err(invalid("create_qp", cause));
        }
        let qp = pd.create_qp(config)?;
        let managed: Arc<dyn ManagedQp> = Arc::new(Managed(qp.clone()));
        self.library().set_qp(self.handle(), &managed).map(|()| qp)
    }

    /// Lets go of its QP, after detaching that from the id's groups.
    pub fn release_qp(&self) -> Result<()> {
        self.library().release_qp(self.handle()).map(Released::detach)
    }

    /// For a QP that it does not drive: the attributes of the step to INIT, RTR or RTS. The last
    /// two are known once the peer's request or response is.
    pub fn init_qp_attr(&self, state: QpState) -> Result<QpAttr> {
        self.manager().init_qp_attr(self.handle(), state)
    }

    /// Asks the peer: `ESTABLISHED`, `REJECTED` or `UNREACHABLE`. An RC id without a QP gets
    /// `CONNECT_RESPONSE` instead of the first. `EINVAL` before the route is resolved.
    pub fn connect(&self, param: &ConnParam) -> Result<()> {
        self.library().connect(self.handle(), param)
    }

    /// Grants a request, and takes the QP to RTS. `ESTABLISHED` follows, except in the UDP space.
    pub fn accept(&self, param: &ConnParam) -> Result<()> {
        self.library().accept(self.handle(), param)
    }

    /// Refuses a request or a response, with up to 148 bytes; 136 in the UDP space.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.manager().reject(self.handle(), private_data)
    }

    /// Confirms a `CONNECT_RESPONSE`, which gives the peer `ESTABLISHED`.
    pub fn establish(&self) -> Result<()> {
        self.library().establish(self.handle())
    }

    /// Passes on the QP's `COMM_EST`, which establishes the connection without the peer's
    /// confirmation. `EISCONN` if that has come already.
    pub fn notify(&self, event: EventKind) -> Result<()> {
        self.manager().notify(self.handle(), event)
    }

    /// Moves the QP to ERR, and tells the peer. Both sides must call it, or drop their id: the
    /// first to call gets `DISCONNECTED` only when the other has.
    pub fn disconnect(&self) -> Result<()> {
        self.library().disconnect(self.handle())
    }

    /// Joins a group: `MULTICAST_JOIN`, or `MULTICAST_ERROR`. The id must be in the UDP space, and
    /// have a device but no route.
    pub fn join_multicast(&self, group: impl Into<IpAddr>, kind: JoinKind) -> Result<()> {
        self.library().join_multicast(self.handle(), group.into(), kind, Tag::default())
    }

    /// Leaves a group, and detaches the QP; `EADDRNOTAVAIL` if it is no member.
    pub fn leave_multicast(&self, group: impl Into<IpAddr>) -> Result<()> {
        self.library().leave_multicast(self.handle(), group.into())
    }

    fn library(&self) -> &Library {
        self.0.cm.library()
    }

    fn manager(&self) -> &dyn Manager {
        self.0.cm.manager()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        report_leak(self.cm.library().destroy_id(self.handle).map(Released::detach));
    }
}

struct Managed(Qp);

impl ManagedQp for Managed {
    fn qpn(&self) -> Qpn {
        self.0.qpn()
    }

    fn has_srq(&self) -> bool {
        self.0.config().srq.is_some()
    }

    fn modify(&self, attr: &QpAttr) -> Result<()> {
        self.0.modify(attr)
    }

    fn attach_mcast(&self, gid: Gid, lid: Lid) -> Result<()> {
        self.0.attach_multicast(gid, lid)
    }

    fn detach_mcast(&self, gid: Gid, lid: Lid) -> Result<()> {
        self.0.detach_multicast(gid, lid)
    }
}
