//! The machine that a fabric's programs find when they look around: its devices, and their places on
//! the PCI bus and the network. The hub describes it once, so every process sees the same.

mod files;
mod link;
mod network;
mod pci;

use serde::{Deserialize, Serialize};
use verbsim_api::{Device as _, Gid, GidType, Lid, LinkLayer, PortState, Result, Verbs};
use verbsim_sim::Fabric;

pub(crate) use files::Directory;
pub use files::{Kind, Mount, NAME_PREFIX};
pub use link::{Family, Link};
pub use network::{Interface, InterfaceName, NETMASK, PREFIX_LEN, SUBNETS, mac_in};
pub use pci::PciAddress;

use crate::line::Line;
use crate::process::Lasting;
use crate::protocol::Role;
use crate::topology::Topology;

/// Every device has one port, with this number.
pub const PORT: u8 = 1;

/// A fabric's machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// In the order of `ibv_get_device_list`.
    pub devices: Vec<Device>,
    /// The paths in `/sys` and `/dev` that are simulated, in order.
    pub mounts: Vec<Mount>,
}

/// A device, with its port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    /// Such as `sim0`.
    pub name: String,
    /// Its place in [`Machine::devices`], and the number of its `uverbs` file.
    pub index: usize,
    /// Whose driver it would have.
    pub family: Family,
    /// Its node GUID.
    pub guid: u64,
    /// Its firmware's version.
    pub firmware: String,
    /// Its `vendor_part_id`.
    pub part: u32,
    /// Its `device_cap_flags_ex`.
    pub caps: u64,
    /// Where it is plugged in.
    pub pci: PciAddress,
    /// The port's link layer.
    pub link_layer: LinkLayer,
    /// The port's state.
    pub state: PortState,
    /// 0, except on InfiniBand.
    pub lid: Lid,
    /// How many slots the GID table has.
    pub gid_slots: u32,
    /// Those that are filled.
    pub gids: Vec<GidSlot>,
    /// The whole P_Key table.
    pub pkeys: Vec<u16>,
    /// An EFA device has none.
    pub interface: Option<Interface>,
}

/// A filled slot of a GID table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GidSlot {
    /// Its place in the table.
    pub index: u32,
    /// Its value.
    pub gid: Gid,
    /// Its type.
    pub gid_type: GidType,
    /// For RoCE, the interface that has the address: the port's, or one of the real machine's.
    pub interface: Option<InterfaceName>,
}

impl Machine {
    /// That of this process's fabric, unless it has none or cannot reach it. It takes no lock.
    pub fn current() -> Option<&'static Self> {
        static KNOWN: Lasting<Machine> = Lasting::new();
        KNOWN.get_or_make(|| visit(&Role::Machine)).ok()
    }

    /// The real directory that has its files, which is written on first use.
    pub fn directory() -> Result<&'static [u8]> {
        static KNOWN: Lasting<Vec<u8>> = Lasting::new();
        KNOWN.get_or_make(|| visit(&Role::Files)).map(Vec::as_slice)
    }

    /// Brings the files of its counters up to date.
    pub fn refresh() -> Result<()> {
        visit::<Vec<u8>>(&Role::Files).map(drop)
    }

    pub(crate) fn describe(topology: &Topology) -> Result<Self> {
        let (host, mut devices) = (Fabric::new(0).add_host("host"), Vec::new());
        let places = pci::free_places(topology.settings.devices.len());
        for ((index, config), pci) in topology.devices()?.into_iter().enumerate().zip(places) {
            let verbs = host.add_device(config)?.open()?;
            devices.push(Device::describe(topology, index, pci, &*verbs)?);
        }
        Ok(Self { mounts: files::mounts(&devices), devices })
    }

    /// The simulated network interfaces, with their devices.
    pub fn interfaces(&self) -> impl Iterator<Item = (&Device, &Interface)> {
        self.devices.iter().filter_map(|device| Some((device, device.interface.as_ref()?)))
    }
}

impl Device {
    fn describe(
        topology: &Topology,
        index: usize,
        pci: PciAddress,
        verbs: &dyn Verbs,
    ) -> Result<Self> {
        let (attr, port) = (verbs.query_device()?, verbs.query_port(PORT)?);
        let (family, entries) = (Family::of_vendor(attr.vendor_id), verbs.query_gids(PORT)?);
        let own_gid = entries.first().map(|entry| entry.gid).unwrap_or_default();
        let interface = topology.own_addresses()?[index]
            .map(|address| Interface::new(index, port.link_layer, own_gid, address));
        let gids = entries.iter().map(|entry| {
            let own = interface.as_ref().map(|interface| &interface.id);
            let holder = topology.real_interface_with(entry.gid.ip()).or(own);
            let interface = holder.filter(|_| entry.gid_type != GidType::IB).cloned();
            GidSlot { index: entry.index, gid: entry.gid, gid_type: entry.gid_type, interface }
        });
        let pkeys = (0..port.pkey_tbl_len).map(|slot| verbs.query_pkey(PORT, slot));
        Ok(Self {
            name: topology.settings.devices[index].name.clone(),
            index,
            family,
            guid: attr.node_guid,
            part: attr.vendor_part_id,
            caps: attr.caps.bits(),
            firmware: attr.fw_ver,
            pci,
            link_layer: port.link_layer,
            state: port.state,
            lid: port.lid,
            gid_slots: port.gid_tbl_len,
            gids: gids.collect(),
            pkeys: pkeys.collect::<Result<_>>()?,
            interface,
        })
    }

    /// What its port reports of its link.
    pub fn link(&self) -> Link {
        Link::of(self.family, self.link_layer, self.state)
    }
}

/// Asks this process's hub one thing.
fn visit<T: serde::de::DeserializeOwned>(role: &Role) -> Result<T> {
    Ok(Line::connect(&crate::entry::address()?)?.introduce(role)?.0)
}
