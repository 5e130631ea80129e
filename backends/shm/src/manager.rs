//! rdma_cm, as calls to the hub. So a process that is stopped or killed has a kernel to speak for it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use serde::de::DeserializeOwned;
use verbsim_api::cm::{
    self, ChannelHandle, ConnParam, Event, IdHandle, IdInfo, IdOption, JoinKind, Manager, PortSpace,
};
use verbsim_api::{Errno, Error, EventKind, QpAttr, QpState, Result, Tag, WatchId};
use verbsim_sim::remote::CatchUp;

use crate::line::Line;
use crate::lock;
use crate::protocol::{CmCall, ManagerId, Request};

/// The watches that have not fired: each one's waker, and what the hub calls it.
pub(crate) type Watches = Mutex<BTreeMap<u64, (Waker, Option<u64>)>>;

fn fresh_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

pub(crate) struct HubManager {
    id: ManagerId,
    line: Arc<Line>,
    catch_up: CatchUp,
    watches: Arc<Watches>,
}

impl HubManager {
    pub fn new(nic: u32, line: Arc<Line>, catch_up: CatchUp, watches: Arc<Watches>) -> Self {
        Self { id: ManagerId { number: fresh_number(), nic }, line, catch_up, watches }
    }

    fn call<T: DeserializeOwned>(&self, name: &'static str, call: CmCall) -> Result<T> {
        let answer = self.line.ask::<Vec<u8>>(&Request::Cm(self.id, Box::new(call)));
        // A channel that the call has made ready is so on return.
        (self.catch_up)();
        let decode = |bytes: Vec<u8>| {
            postcard::from_bytes(&bytes).map_err(|error| Error::new(Errno::EIO, error))
        };
        answer.and_then(decode).map_err(|error| error.in_call(name))
    }
}

impl Drop for HubManager {
    fn drop(&mut self) {
        _ = self.call::<()>("close", CmCall::Close);
    }
}

impl Manager for HubManager {
    fn addresses(&self, port: u8) -> Result<Vec<IpAddr>> {
        self.call("getifaddrs", CmCall::Addresses(port))
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.call("create_event_channel", CmCall::CreateChannel)
    }

    fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.call("destroy_event_channel", CmCall::DestroyChannel(channel))
    }

    fn get_event(&self, channel: ChannelHandle) -> Result<Option<Event>> {
        self.call("get_cm_event", CmCall::GetEvent(channel))
    }

    fn watch(&self, channel: ChannelHandle, waker: Waker) -> Result<WatchId> {
        let number = fresh_number();
        lock(&self.watches).insert(number, (waker, None));
        let at_hub = self.call::<Option<u64>>("wait", CmCall::Watch(channel, number));
        let at_hub = at_hub.inspect_err(|_| self.unwatch(WatchId(number)))?;
        let mut watches = lock(&self.watches);
        if at_hub.is_some() {
            watches.entry(number).and_modify(|watch| watch.1 = at_hub);
        } else if let Some((waker, _)) = watches.remove(&number) {
            drop(watches);
            waker.wake();
        }
        Ok(WatchId(number))
    }

    fn unwatch(&self, WatchId(number): WatchId) {
        let watch = lock(&self.watches).remove(&number);
        if let Some((_, Some(at_hub))) = watch {
            _ = self.call::<()>("wait", CmCall::Unwatch(at_hub));
        }
    }

    fn create_id(&self, channel: ChannelHandle, space: PortSpace) -> Result<IdHandle> {
        self.call("create_id", CmCall::CreateId(channel, space))
    }

    fn destroy_id(&self, id: IdHandle) -> Result<()> {
        self.call("destroy_id", CmCall::DestroyId(id))
    }

    fn query_id(&self, id: IdHandle) -> Result<IdInfo> {
        self.call("query_id", CmCall::QueryId(id))
    }

    fn migrate_id(&self, id: IdHandle, channel: ChannelHandle) -> Result<()> {
        self.call("migrate_id", CmCall::MigrateId(id, channel))
    }

    fn set_option(&self, id: IdHandle, option: IdOption) -> Result<()> {
        self.call("set_option", CmCall::SetOption(id, option))
    }

    fn bind_addr(&self, id: IdHandle, local: SocketAddr) -> Result<()> {
        self.call("bind_addr", CmCall::BindAddr(id, local.into()))
    }

    fn resolve_addr(
        &self,
        id: IdHandle,
        local: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let call = CmCall::ResolveAddr(id, local.map(Into::into), peer.into(), timeout);
        self.call("resolve_addr", call)
    }

    fn resolve_route(&self, id: IdHandle, timeout: Duration) -> Result<()> {
        self.call("resolve_route", CmCall::ResolveRoute(id, timeout))
    }

    fn listen(&self, id: IdHandle, backlog: u32) -> Result<()> {
        self.call("listen", CmCall::Listen(id, backlog))
    }

    fn init_qp_attr(&self, id: IdHandle, state: QpState) -> Result<QpAttr> {
        self.call("init_qp_attr", CmCall::InitQpAttr(id, state))
    }

    fn connect(&self, id: IdHandle, param: &ConnParam) -> Result<()> {
        self.call("connect", CmCall::Connect(id, param.clone()))
    }

    fn accept(&self, id: IdHandle, param: &ConnParam) -> Result<()> {
        self.call("accept", CmCall::Accept(id, param.clone()))
    }

    fn reject(&self, id: IdHandle, private_data: &[u8]) -> Result<()> {
        self.call("reject", CmCall::Reject(id, private_data.to_vec()))
    }

    fn establish(&self, id: IdHandle) -> Result<()> {
        self.call("establish", CmCall::Establish(id))
    }

    fn notify(&self, id: IdHandle, event: EventKind) -> Result<()> {
        self.call("notify", CmCall::Notify(id, event))
    }

    fn disconnect(&self, id: IdHandle) -> Result<()> {
        self.call("disconnect", CmCall::Disconnect(id))
    }

    fn join_multicast(&self, id: IdHandle, group: IpAddr, kind: JoinKind, tag: Tag) -> Result<()> {
        self.call("join_multicast", CmCall::JoinMulticast(id, group, kind, tag))
    }

    fn leave_multicast(&self, id: IdHandle, group: IpAddr) -> Result<()> {
        self.call("leave_multicast", CmCall::LeaveMulticast(id, group))
    }

    fn write_event(&self, id: IdHandle, kind: cm::EventKind, status: i32, tag: Tag) -> Result<()> {
        self.call("write_cm_event", CmCall::WriteEvent(id, kind, status, tag))
    }
}
