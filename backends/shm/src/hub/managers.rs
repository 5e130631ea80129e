//! One member's use of rdma_cm. When the member ends, its ids go, as the kernel's would.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use serde::Serialize;
use verbsim_api::cm::Manager;
use verbsim_api::{Errno, Error, Result, WatchId};
use verbsim_sim::remote::Registry;

use super::exchange::Mailbox;
use crate::protocol::{CmCall, ManagerId, Notice};

pub(super) struct Managers {
    by_id: BTreeMap<ManagerId, Box<dyn Manager>>,
    mailbox: Arc<Mailbox>,
}

/// A watch that fires before its call is answered says so in the answer. A notice might still be in
/// another thread's hands when the call returns.
struct Notifier {
    mailbox: Arc<Mailbox>,
    number: u64,
    /// Set by whichever comes first: the wake or the answer.
    is_decided: AtomicBool,
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        if self.is_decided.swap(true, Ordering::AcqRel) {
            self.mailbox.post(Notice::Woken(self.number));
        }
    }
}

fn encode(answer: Result<impl Serialize>) -> Result<Vec<u8>> {
    postcard::to_allocvec(&answer?).map_err(|error| Error::new(Errno::EIO, error))
}

impl Managers {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { by_id: BTreeMap::new(), mailbox }
    }

    /// Gives the call's result, encoded.
    pub fn call(&mut self, registry: &Registry, which: ManagerId, call: CmCall) -> Result<Vec<u8>> {
        use CmCall::*;
        let cm = match self.by_id.entry(which) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(registry.connection_manager(which.nic)?),
        };
        match call {
            Addresses(port) => encode(cm.addresses(port)),
            CreateChannel => encode(cm.create_channel()),
            DestroyChannel(channel) => encode(cm.destroy_channel(channel)),
            GetEvent(channel) => encode(cm.get_event(channel)),
            Watch(channel, number) => {
                let mailbox = Arc::clone(&self.mailbox);
                let notifier = Arc::new(Notifier { mailbox, number, is_decided: false.into() });
                let watch = cm.watch(channel, Waker::from(Arc::clone(&notifier)));
                let has_fired = notifier.is_decided.swap(true, Ordering::AcqRel);
                encode(watch.map(|watch| (!has_fired).then_some(watch.0)))
            }
            Unwatch(watch) => {
                cm.unwatch(WatchId(watch));
                Ok(Vec::new())
            }
            CreateId(channel, space) => encode(cm.create_id(channel, space)),
            DestroyId(id) => encode(cm.destroy_id(id)),
            QueryId(id) => encode(cm.query_id(id)),
            MigrateId(id, channel) => encode(cm.migrate_id(id, channel)),
            SetOption(id, option) => encode(cm.set_option(id, option)),
            BindAddr(id, local) => encode(cm.bind_addr(id, local.into())),
            ResolveAddr(id, local, peer, timeout) => {
                encode(cm.resolve_addr(id, local.map(Into::into), peer.into(), timeout))
            }
            ResolveRoute(id, timeout) => encode(cm.resolve_route(id, timeout)),
            Listen(id, backlog) => encode(cm.listen(id, backlog)),
            InitQpAttr(id, state) => encode(cm.init_qp_attr(id, state)),
            Connect(id, param) => encode(cm.connect(id, &param)),
            Accept(id, param) => encode(cm.accept(id, &param)),
            Reject(id, data) => encode(cm.reject(id, &data)),
            Establish(id) => encode(cm.establish(id)),
            Notify(id, event) => encode(cm.notify(id, event)),
            Disconnect(id) => encode(cm.disconnect(id)),
            JoinMulticast(id, group, kind, tag) => encode(cm.join_multicast(id, group, kind, tag)),
            LeaveMulticast(id, group) => encode(cm.leave_multicast(id, group)),
            WriteEvent(id, kind, status, tag) => encode(cm.write_event(id, kind, status, tag)),
            Close => {
                self.by_id.remove(&which);
                Ok(Vec::new())
            }
        }
    }
}
