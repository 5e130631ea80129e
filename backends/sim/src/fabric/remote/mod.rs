//! A fabric's devices, spread over processes. Nothing here does I/O.
//!
//! Each process has a [`Node`]: a model of every device, which holds that process's objects. Nodes
//! send each other packets through an [`Uplink`], and learn what they share from one [`Registry`].
//!
//! | File | Job |
//! | --- | --- |
//! | `carry` | Packets and frames, out and in |
//! | `count` | The ports' counters |
//! | `hold` | Timers that must wait for another process |
//! | `message`, `brief` | What goes through a ring, as bytes |
//! | `progress` | Who drives a node: the program's polls, or a thread |
//! | `publish`, `registry` | What all nodes must know: the node's half, and the hub's |

mod brief;
mod carry;
mod count;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod hold;
mod message;
mod progress;
mod publish;
mod registry;
mod uplink;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use verbsim_api::cm::Manager;
use verbsim_api::{Errno, Error, Gid, Result, Verbs};

pub use count::Counts;
pub use progress::Rest;
pub use registry::{Answer, Condition, News, Question, Registry};
pub use uplink::{Bulk, CatchUp, Incoming, MemberId, Pressure, Uplink};

use super::context::SimContext;
use super::shared::Shared;
use super::world::World;
use super::{Fabric, FabricBuilder};
use crate::model::{Block, HostMemory};
use crate::scenario::HostPlan;

/// One process's part of a fabric.
pub struct Node {
    shared: Arc<Shared>,
    device_count: usize,
    trust: progress::Trust,
}

/// Something that an open context or manager keeps alive.
pub type Keepsake = Arc<dyn Send + Sync>;

/// What a world has if it is a node.
pub(super) struct Remote {
    uplink: Box<dyn Uplink>,
    /// This process's own.
    blocks: BTreeSet<Block>,
    /// The other processes, by one of their blocks, whose QPs listen to a group on some device.
    listeners: BTreeMap<Gid, BTreeSet<(Block, u32)>>,
    /// The other processes that have steering rules, and how many.
    steerers: BTreeMap<Block, usize>,
    held: hold::Held,
    polls: progress::Polls,
    /// The last block that was looked for, and whose it is.
    reached: Option<(Block, MemberId)>,
    routes: message::Routes,
    outgoing: message::Draft,
    /// The message that is being read.
    incoming: Vec<u8>,
}

impl Remote {
    fn new(uplink: Box<dyn Uplink>) -> Self {
        let (blocks, listeners, steerers, held, polls, routes, outgoing, incoming) =
            Default::default();
        Self {
            uplink,
            blocks,
            listeners,
            steerers,
            held,
            polls,
            reached: None,
            routes,
            outgoing,
            incoming,
        }
    }

    pub fn connection_manager(
        &self,
        shared: &Arc<Shared>,
        nic: u32,
        keeps: Option<Keepsake>,
    ) -> Box<dyn Manager> {
        let shared = Arc::clone(shared);
        let catch_up = move || {
            let _kept = &keeps;
            _ = shared.try_with(|_| ());
        };
        self.uplink.connection_manager(nic, Box::new(catch_up))
    }
}

/// Gives the number of their devices.
fn add_hosts(shared: &Arc<Shared>, hosts: &[HostPlan]) -> Result<usize> {
    let fabric = Fabric { shared: Arc::clone(shared) };
    hosts.iter().map(|host| host.add_to(&fabric).map(|_| host.devices.len())).sum()
}

impl Node {
    /// Builds the devices that the [`Registry`] has. `uptime` is the fabric's age, and `settings`
    /// should have a seed that no other node has.
    pub fn new(
        (settings, hosts): (&FabricBuilder, &[HostPlan]),
        uptime: Duration,
        memory: Box<dyn HostMemory>,
        uplink: Box<dyn Uplink>,
    ) -> Result<Self> {
        let shared = Shared::undriven(settings, uptime);
        let device_count = add_hosts(&shared, hosts)?;
        let trust = shared.with(|world| {
            world.io.memory = memory;
            // No process makes more than one connection per nanosecond.
            world.nics.iter_mut().for_each(|nic| nic.share(uptime.as_nanos() as u64));
            world.remote = Some(Box::new(Remote::new(uplink)));
            world.trust()
        });
        Ok(Self { shared, device_count, trust })
    }

    /// Opens a context on the device at `index` among those of all hosts.
    pub fn open(&self, index: usize, keeps: Keepsake) -> Result<Box<dyn Verbs>> {
        if index >= self.device_count {
            return Err(Error::from_errno(Errno::ENODEV));
        }
        let admitted = self.shared.with(|it| it.admit_call(index as u32, "open_device", None));
        admitted.map_err(|error| error.in_call("open_device"))?;
        Ok(Box::new(SimContext::open(Arc::clone(&self.shared), index as u32, Some(keeps))))
    }

    /// The rdma_cm of the host that has device `nic`, whatever devices it has.
    pub fn connection_manager(&self, nic: u32, keeps: Keepsake) -> Box<dyn Manager> {
        super::cm::open_unchecked(&self.shared, nic, Some(keeps))
    }

    /// Handles all that has arrived so far.
    pub fn drain(&self) {
        self.shared.with(World::drain);
    }

    /// How much longer a thread that has not been woken can rest, since the program is polling. It
    /// takes no lock, for which the two would fight.
    pub fn further_rest(&self) -> Option<Duration> {
        self.trust.time_left()
    }

    /// Does some of what is due. A thread must call this whenever the uplink is woken, and when
    /// the rest that it has given is over. It says too whether the thread has had to take messages.
    pub fn serve(&self) -> (Rest, bool) {
        let rest = self.shared.with(|world| world.serve());
        self.shared.let_others_in();
        rest
    }
}
