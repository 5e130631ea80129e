//! This process's part of the fabric.

use std::sync::{Arc, Mutex, PoisonError};

use verbsim_api::{Device as _, Errno, Error, Result, Verbs, cm};
use verbsim_sim::{Device, DeviceConfig, Fabric, Mode, Profile};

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
    pid: u32,
    infos: Vec<DeviceInfo>,
    devices: Vec<Device>,
}

impl Member {
    /// Joins the fabric on first use, and again in the child of a `fork`.
    pub fn current() -> Result<Arc<Self>> {
        static CURRENT: Mutex<Option<Arc<Member>>> = Mutex::new(None);
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(member) = current.as_ref().filter(|member| !member.is_inherited()) {
            return Ok(Arc::clone(member));
        }
        std::mem::forget(current.take());
        let words = std::env::var("VERBSIM_FABRIC").unwrap_or("true,false,sim0=roce".into());
        let words: Vec<&str> = words.split(',').collect();
        let privileged = words[0] == "true" || rustix::process::geteuid().is_root();
        let memory = crate::memory::open(words[1] == "true")?;
        let builder = Fabric::builder().mode(Mode::Threaded).privileged(privileged);
        let host = verbsim_sim::remote::with_memory(builder.build()?, memory).add_host("host");
        let (mut infos, mut devices) = (Vec::new(), Vec::new());
        for (name, profile) in words[2..].iter().filter_map(|word| word.split_once('=')) {
            let profile = Profile::named(profile)?;
            let device = host.add_device(DeviceConfig::new(profile.clone()).name(name))?;
            let guid = device.open()?.query_device()?.node_guid;
            infos.push(DeviceInfo { name: name.into(), guid, profile });
            devices.push(device);
        }
        let member = Arc::new(Self { pid: std::process::id(), infos, devices });
        Ok(Arc::clone(current.insert(member)))
    }

    /// The fabric's devices. Every process sees the same, in the same order.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.infos
    }

    /// Opens a context on the device at `index`.
    pub fn open(&self, index: usize) -> Result<Box<dyn Verbs>> {
        self.devices.get(index).ok_or(Error::from_errno(Errno::ENODEV))?.open()
    }

    /// The machine's rdma_cm, for all of its devices. Dropping it destroys its ids and channels.
    #[allow(unsafe_code)]
    pub fn connection_manager(&self) -> Result<Box<dyn cm::Manager>> {
        // SAFETY: a simulated manager needs nothing of its context.
        unsafe { self.open(0)?.connection_manager() }
    }

    /// Whether this is the child of a `fork`, and the member its parent's. Nothing that came from
    /// the member may then be called or dropped: its locks may be held by threads that are gone.
    pub fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }
}
