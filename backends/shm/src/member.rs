//! A process's way into the fabric.

use std::sync::{Arc, Mutex, Weak};

use verbsim_api::{Device as _, Result, Verbs, cm};
use verbsim_sim::remote::HostMemory;
use verbsim_sim::{Fabric, Profile};

use crate::attachment::Attachment;
use crate::line::Line;
use crate::protocol::Role;
use crate::topology::Topology;
use crate::{entry, lock, memory, process};

pub(crate) type Slot = Mutex<Option<Arc<Member>>>;

/// Gives the way to the process's memory. It is told whether to enforce `RLIMIT_MEMLOCK`.
pub type OpenMemory = fn(bool) -> Result<Box<dyn HostMemory>>;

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

/// A process's way into the fabric. It has threads and descriptors only while something is open.
pub struct Member {
    generation: u32,
    address: String,
    open_memory: OpenMemory,
    devices: Vec<DeviceInfo>,
    attachment: Mutex<Weak<Attachment>>,
}

impl Member {
    /// This process's. The child of a `fork` gets a new one.
    pub fn current() -> Result<Arc<Self>> {
        let mut slot = lock(process::slot());
        if let Some(member) = &*slot {
            return Ok(Arc::clone(member));
        }
        let member = Arc::new(Self::new(&entry::address()?, memory::open)?);
        process::at_exit(before_exit);
        Ok(Arc::clone(slot.insert(member)))
    }

    /// One more for the fabric at `address`, which takes it for another process.
    pub fn new(address: &str, open_memory: OpenMemory) -> Result<Self> {
        let (topology, _) = Line::connect(address)?.introduce::<Topology>(&Role::Visitor)?;
        let (host, mut devices) = (Fabric::new(0).add_host("host"), Vec::new());
        for (config, settings) in topology.devices()?.into_iter().zip(topology.settings.devices) {
            let guid = host.add_device(config)?.open()?.query_device()?.node_guid;
            let profile = Profile::named(&settings.profile)?;
            devices.push(DeviceInfo { name: settings.name, guid, profile });
        }
        let (generation, address) = (process::generation(), address.to_owned());
        Ok(Self { generation, address, open_memory, devices, attachment: Mutex::default() })
    }

    /// The fabric's devices. Every process sees the same, in the same order.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    /// Opens a context on the device at `index`.
    pub fn open(&self, index: usize) -> Result<Box<dyn Verbs>> {
        let attachment = self.attach()?;
        attachment.node().open(index, Arc::clone(&attachment) as _)
    }

    /// The machine's rdma_cm, for all of its devices. Dropping it destroys its ids and channels.
    pub fn connection_manager(&self) -> Result<Box<dyn cm::Manager>> {
        let attachment = self.attach()?;
        Ok(attachment.node().connection_manager(Arc::clone(&attachment) as _))
    }

    /// Whether this is the child of a `fork`, and the member its parent's. Nothing that came from
    /// the member may then be called or dropped: its locks may be held by threads that are gone.
    pub fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    fn attach(&self) -> Result<Arc<Attachment>> {
        let mut current = lock(&self.attachment);
        let attachment = match current.upgrade() {
            Some(attachment) => attachment,
            None => Arc::new(Attachment::new(&self.address, self.open_memory)?),
        };
        *current = Arc::downgrade(&attachment);
        Ok(attachment)
    }
}

/// Lets this process's devices answer what has reached them. A program may see a write land and
/// exit at once, and a NIC has acknowledged it by then. It is safe in a signal handler.
pub extern "C" fn before_exit() {
    let attachment = || {
        process::existing_slot()?.try_lock().ok()?.as_ref()?.attachment.try_lock().ok()?.upgrade()
    };
    if let Some(attachment) = attachment() {
        attachment.finish_answering();
    }
}
