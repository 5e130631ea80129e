//! The in-process fabric: hosts, their devices, and the time that they share.

mod alarms;
pub(crate) mod check;
mod cm;
mod config;
mod context;
mod faults;
mod groups;
pub(crate) mod hosts;
mod inject;
mod link;
mod network;
mod outages;
pub(crate) mod pace;
pub(crate) mod process_memory;
mod record;
mod recording;
pub(crate) mod remote;
mod report;
mod schedule;
mod shared;
mod switch;
mod watchers;
mod world;

use std::sync::Arc;
use std::time::Duration;

use verbsim_api::{Cause, LinkLayer, Result, Verbs};

pub use config::{DeviceConfig, FabricBuilder, Mode, PortConfig};
pub use faults::{IdleFault, Strike, name_calls_with};

pub use crate::model::Counters;
use crate::model::PortId;
pub(crate) use process_memory::ProcessMemory;
pub use schedule::Schedule;
use shared::Shared;
pub use shared::lock;

/// A simulated network. Clones are the same network, which lives as long as anything on it.
///
/// All InfiniBand ports form one subnet, and all Ethernet ports hang on one switch.
#[derive(Clone)]
pub struct Fabric {
    shared: Arc<Shared>,
}

impl Fabric {
    /// A seeded fabric with the default settings.
    pub fn new(seed: u64) -> Self {
        Self { shared: Shared::seeded(&Self::builder().seed(seed)) }
    }

    /// Starts a fabric with other settings.
    pub fn builder() -> FabricBuilder {
        FabricBuilder::default()
    }

    /// Adds a host with no devices. Its name appears in explanations.
    pub fn add_host(&self, name: impl Into<String>) -> Host {
        let index = self.shared.with(|world| world.add_host(name.into()));
        Host { fabric: self.clone(), index }
    }

    /// The time since the fabric was made.
    pub fn now(&self) -> Duration {
        self.shared.with(|world| world.io.now.elapsed())
    }

    /// Every kind of packet drop so far, in the order in which they first happened.
    pub fn drops(&self) -> Vec<Drops> {
        self.shared.with(|world| world.network.drops())
    }

    /// A number in `0..bound` from the seed, for choosing among tasks that are ready.
    pub fn choose(&self, bound: usize) -> usize {
        self.shared.with(|world| world.scheduler.below(bound as u64) as usize)
    }
}

/// The packets that were dropped for one kind of reason.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Drops {
    /// How many.
    pub count: u64,
    /// Why the latest was.
    pub latest: Cause,
}

/// A simulated machine.
#[derive(Clone)]
pub struct Host {
    fabric: Fabric,
    index: usize,
}

impl Host {
    /// Plugs in a device. A [`Profile`](crate::Profile) alone gives one with one port.
    pub fn add_device(&self, config: impl Into<DeviceConfig>) -> Result<Device> {
        let config = config.into();
        let added = self.fabric.shared.with(|world| world.add_device(self.index, &config));
        let (nic, name) = added.map_err(|error| error.in_call("add_device"))?;
        Ok(Device { shared: Arc::clone(&self.fabric.shared), nic, name })
    }
}

/// A simulated device: something to open, and the controls that its administrator has.
#[derive(Clone)]
pub struct Device {
    shared: Arc<Shared>,
    nic: u32,
    name: String,
}

impl Device {
    /// Takes a port's link down, or brings it up again. Its addresses stay.
    pub fn set_link(&self, port: u8, up: bool) -> Result<()> {
        self.administer("set_link", port, |world, id| {
            world.nics[id.nic as usize].set_link(&mut world.io, port, up)?;
            world.network.set_link(id, up);
            Ok(())
        })
    }

    /// Gives a port another address, such as `"10.1.0.5/24"`, and so on Ethernet more GIDs.
    pub fn add_address(&self, port: u8, address: &str) -> Result<()> {
        self.administer("add_address", port, |world, id| {
            let (nic, address) = (&mut world.nics[id.nic as usize], config::parse_subnet(address)?);
            if nic.query_port(port)?.link_layer == LinkLayer::UNSPECIFIED {
                return Err(config::invalid("an EFA port has no IP addresses"));
            }
            world.network.check_free(address.addr())?;
            nic.add_address(&mut world.io, port, address)?;
            world.network.claim(address.addr(), nic.port(port)?);
            Ok(())
        })
    }

    /// Takes an address, such as `"10.1.0.5"`, from a port. Its GIDs leave holes in the table.
    pub fn remove_address(&self, port: u8, address: &str) -> Result<()> {
        self.administer("remove_address", port, |world, id| {
            let bare = address.parse::<std::net::IpAddr>().map(|ip| ip.to_canonical());
            let ip = bare.or_else(|_| config::parse_subnet(address).map(|subnet| subnet.addr()));
            let ip = ip.map_err(|_| config::invalid(format!("{address:?} is no IP address")))?;
            world.nics[id.nic as usize].remove_address(&mut world.io, port, ip)?;
            world.network.release(ip.into());
            Ok(())
        })
    }

    /// What it has done so far.
    pub fn counters(&self) -> Counters {
        self.shared.with(|world| world.nics[self.nic as usize].counters())
    }

    fn administer(
        &self,
        call: &'static str,
        port: u8,
        change: impl FnOnce(&mut world::World, PortId) -> Result<()>,
    ) -> Result<()> {
        let id = PortId { nic: self.nic, port };
        self.shared.with(|world| change(world, id)).map_err(|error| error.in_call(call))
    }
}

impl verbsim_api::Device for Device {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> Result<Box<dyn Verbs>> {
        let present = self.shared.with(|world| {
            world.check_present(self.nic)?;
            world.admit_call(self.nic, "open_device", None)
        });
        present.map_err(|error| error.in_call("open_device"))?;
        Ok(Box::new(context::SimContext::open(Arc::clone(&self.shared), self.nic, None)))
    }
}
