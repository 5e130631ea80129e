//! This process's part of the fabric.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use rustix::thread::CapabilitySet;
use verbsim_api::{Device as _, Errno, Error, Result, Verbs, cm};
use verbsim_sim::Profile;
use verbsim_sim::remote::{HostMemory, Node, Rest};

use crate::entry::VARIABLE;
use crate::line::Line;
use crate::protocol::{Request, Role, Welcome};
use crate::shared::{Arena, Bell, Bells};
use crate::socket::Socket;
use crate::uplink::Links;
use crate::{lock, memory, process};

pub(crate) type Slot = Mutex<Option<&'static Arc<Member>>>;

/// A device of the fabric.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// Its name.
    pub name: String,
    /// Its node GUID.
    pub guid: u64,
    /// What kind of device it plays.
    pub profile: Profile,
}

/// This process's part of the fabric.
pub struct Member {
    generation: u32,
    devices: Vec<DeviceInfo>,
    line: Arc<Line>,
    arena: Arc<Arena>,
    bell: Bell,
    node: Arc<Node>,
    /// How many of its two threads run. A process that only lists devices gets none.
    threads: Mutex<usize>,
}

impl Member {
    /// Joins the fabric on first use, and again in the child of a `fork`.
    pub fn current() -> Result<Arc<Self>> {
        let mut slot = lock(process::slot());
        if let Some(member) = *slot {
            return Ok(Arc::clone(member));
        }
        let address = std::env::var(VARIABLE).map_err(|_| {
            Error::new(Errno::ENODEV, format!("{VARIABLE} is not set; `verbsim run` sets it"))
        })?;
        let member = &*Box::leak(Box::new(Arc::new(Self::join(&address, memory::open)?)));
        process::close_in_children([member.line.as_fd(), member.arena.as_fd()]);
        Ok(Arc::clone(slot.insert(member)))
    }

    /// Joins the fabric at `address`, for as long as the process lives. `open_memory` is told whether to enforce `RLIMIT_MEMLOCK`.
    pub fn join(
        address: &str,
        open_memory: impl FnOnce(bool) -> Result<Box<dyn HostMemory>>,
    ) -> Result<Self> {
        let socket = Socket::connect(address).map_err(|error| {
            Error::new(Errno::ENODEV, format!("cannot reach fabric {address:?}: {error}"))
        })?;
        let line = Arc::new(Line::new(socket));
        let (Welcome { id, bell, topology, uptime }, file) = line.introduce(&Role::Member)?;
        let file = file.ok_or(std::io::Error::from(rustix::io::Errno::MFILE))?;
        let arena = Arc::new(Arena::from(file));
        let bells = Bells::map(&arena)?;
        let bell = bells.get(bell);
        let links = Links::new(Arc::clone(&line), Arc::clone(&arena), bells, bell.clone());

        let settings = &topology.settings;
        let builder = settings.builder(CapabilitySet::NET_RAW).seed(id.0);
        let memory = open_memory(settings.enforces_memlock)?;
        let node = Node::new((&builder, &topology.devices()?), uptime, memory, Box::new(links))?;
        let mut devices = Vec::new();
        for (device, settings) in node.devices().iter().zip(&settings.devices) {
            let (guid, profile) = (device.open()?.query_device()?.node_guid, &settings.profile);
            devices.push(DeviceInfo {
                name: settings.name.clone(),
                guid,
                profile: Profile::named(profile)?,
            });
        }
        let (generation, node, threads) = (process::generation(), Arc::new(node), Mutex::new(0));
        Ok(Self { generation, devices, line, arena, bell, node, threads })
    }

    /// The fabric's devices. Every process sees the same, in the same order.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// Opens a context on the device at `index`.
    pub fn open(&self, index: usize) -> Result<Box<dyn Verbs>> {
        let device = self.node.devices().get(index).ok_or(Error::from_errno(Errno::ENODEV))?;
        self.start().and_then(|()| device.open())
    }

    /// The machine's rdma_cm, for all of its devices. Dropping it destroys its ids and channels.
    pub fn connection_manager(&self) -> Result<Box<dyn cm::Manager>> {
        self.start().map(|()| self.node.connection_manager())
    }

    /// Whether this is the child of a `fork`, and the member its parent's. Nothing that came from
    /// the member may then be called or dropped: its locks may be held by threads that are gone.
    pub fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    fn start(&self) -> Result<()> {
        let mut threads = lock(&self.threads);
        if *threads == 0 {
            self.line.ask::<()>(&Request::Attend)?;
            let (node, bell) = (Arc::clone(&self.node), self.bell.clone());
            process::spawn_deaf("verbsim-nic", move || serve(&node, &bell))?;
            *threads += 1;
        }
        if *threads == 1 {
            let (line, bell) = (Arc::clone(&self.line), self.bell.clone());
            process::spawn_deaf("verbsim-hub", move || {
                line.wait_for_hang_up();
                // Asking for the notices then shows that the hub has gone.
                bell.post();
            })?;
            *threads += 1;
        }
        Ok(())
    }
}

/// The device's work, while the program is not polling.
fn serve(node: &Node, bell: &Bell) {
    loop {
        bell.reset();
        match node.serve() {
            Rest::Not => {}
            Rest::For(longest) => bell.sleep(Some(longest)),
            Rest::UntilWoken => bell.sleep(None),
        }
    }
}
