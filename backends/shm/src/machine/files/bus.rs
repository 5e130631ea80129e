//! A device on the PCI bus, behind a root port of its own.

use super::Plan;
use crate::machine::{Device, Family, PciAddress};

const DEVICES: &str = "/sys/bus/pci/devices";
const BRIDGE_CLASS: u32 = 0x06_0400;
const ETHERNET_CLASS: u32 = 0x02_0000;
const INFINIBAND_CLASS: u32 = 0x02_0700;
/// The generic root port of virtual machines.
const ROOT_PORT: (u16, u16) = (0x1b36, 0x000c);
/// Soft-RoCE's interface is a virtual machine's.
const VIRTIO_NET: (u16, u16) = (0x1af4, 0x1041);
/// Makes a ConnectX's id one that no card has. A real one promises mlx5's own queues, which are not
/// modelled, and UCX gives up when they are refused.
const UNLISTED_PART: u16 = 0xf000;
/// Six address ranges, a ROM, and six for virtual functions.
const RESOURCES: usize = 13;
const REGISTERS_LEN: u64 = 32 << 20;
/// Memory that can be prefetched, with an address of 64 bits: in the range's low bits, and to Linux.
const REGISTERS_KIND: (u64, u64) = (0xc, 0x14_220c);

fn host_bridge(device: &Device) -> String {
    format!("/sys/devices/pci{}", device.pci.root_port().bus_name())
}

fn root_port(device: &Device) -> String {
    format!("{}/{}", host_bridge(device), device.pci.root_port())
}

pub(super) fn directory(device: &Device) -> String {
    format!("{}/{}", root_port(device), device.pci)
}

pub(super) fn add(plan: &mut Plan, device: &Device) {
    let (host, port, own) = (host_bridge(device), root_port(device), directory(device));
    let (ids, driver) = match device.family {
        Family::Mlx5 => ((0x15b3, UNLISTED_PART | device.part as u16), "mlx5_core"),
        Family::Efa => ((0x1d0f, device.part as u16), "efa"),
        Family::Rxe => (VIRTIO_NET, "virtio-pci"),
    };
    let is_infiniband = device.link_layer == verbsim_api::LinkLayer::INFINIBAND;
    let class = if is_infiniband { INFINIBAND_CLASS } else { ETHERNET_CLASS };
    let bridge = Function { at: device.pci.root_port(), ids: ROOT_PORT, class: BRIDGE_CLASS };
    bridge.add(plan, (&host, &port), Some(device.pci.bus()));
    Function { at: device.pci, ids, class }.add(plan, (&port, &own), None);
    plan.own(host);

    let drivers = format!("/sys/bus/pci/drivers/{driver}");
    let bound = plan.enrol(&own, &drivers);
    plan.own(bound);
    plan.link(format!("{own}/driver"), &drivers);
    let (slot, (vendor, part)) = (device.pci, ids);
    let facts = format!(
        "DRIVER={driver}\nPCI_CLASS={class:X}\nPCI_ID={vendor:04X}:{part:04X}\nPCI_SLOT_NAME={slot}"
    );
    plan.lines(&own, &[("uevent", &facts)]);
}

struct Function {
    at: PciAddress,
    /// Its vendor's, and its own.
    ids: (u16, u16),
    class: u32,
}

impl Function {
    /// A bridge has a bus `behind` it.
    fn add(&self, plan: &mut Plan, (parent, path): (&str, &str), behind: Option<u8>) {
        let (vendor, part) = (format!("{:#06x}", self.ids.0), format!("{:#06x}", self.ids.1));
        let (node, cpus, cpu_list) = first_node();
        let (speed, lanes) = ("16.0 GT/s PCIe", 16);
        let mut ranges = [[0; 3]; RESOURCES];
        if behind.is_none() {
            ranges[0] = [self.registers(), self.registers() + REGISTERS_LEN - 1, REGISTERS_KIND.1];
        }
        let ranges = ranges.map(|range| range.map(|number| format!("{number:#018x}")).join(" "));
        plan.lines(
            path,
            &[
                ("vendor", &vendor),
                ("device", &part),
                ("subsystem_vendor", &vendor),
                ("subsystem_device", &"0x0000"),
                ("class", &format!("{:#08x}", self.class)),
                ("revision", &"0x00"),
                ("enable", &1),
                ("irq", &0),
                ("resource", &ranges.join("\n")),
                ("numa_node", &node),
                ("local_cpus", &cpus),
                ("local_cpulist", &cpu_list),
                ("current_link_speed", &speed),
                ("max_link_speed", &speed),
                ("current_link_width", &lanes),
                ("max_link_width", &lanes),
                ("uevent", &format!("PCI_CLASS={:X}\nPCI_SLOT_NAME={}", self.class, self.at)),
            ],
        );
        plan.file(format!("{path}/config"), self.header(behind));
        plan.link(format!("{path}/subsystem"), "/sys/bus/pci");
        let listed = plan.enrol(path, DEVICES);
        plan.own(listed);

        let bus = format!("{parent}/pci_bus/{}", self.at.bus_name());
        plan.lines(&bus, &[("cpuaffinity", &cpus), ("cpulistaffinity", &cpu_list)]);
        plan.link(format!("{bus}/device"), parent);
        let listed = plan.enrol(&bus, "/sys/class/pci_bus");
        plan.own(listed);
    }

    /// Where its registers would be. Scripts match a device with its interface by this.
    fn registers(&self) -> u64 {
        (1 << 45) + u64::from(self.at.bus()) * REGISTERS_LEN
    }

    /// The part of its configuration space that any user may read.
    fn header(&self, behind: Option<u8>) -> [u8; 64] {
        const MEMORY_AND_BUS_MASTER: u8 = 0x06;
        let mut header = [0; 64];
        header[0..2].copy_from_slice(&self.ids.0.to_le_bytes());
        header[2..4].copy_from_slice(&self.ids.1.to_le_bytes());
        header[4] = MEMORY_AND_BUS_MASTER;
        header[9..12].copy_from_slice(&self.class.to_le_bytes()[..3]);
        match behind {
            Some(bus) => {
                header[0x0e] = 1;
                header[0x18..0x1b].copy_from_slice(&[self.at.bus(), bus, bus]);
            }
            None => {
                let range = self.registers() | REGISTERS_KIND.0;
                header[0x10..0x18].copy_from_slice(&range.to_le_bytes());
                header[0x2c..0x2e].copy_from_slice(&self.ids.0.to_le_bytes());
            }
        }
        header
    }
}

/// The real machine's first NUMA node, and its CPUs as a mask and as a list. Without NUMA it is -1,
/// with all CPUs.
fn first_node() -> (i32, String, String) {
    let read = |name: &str| {
        let text = std::fs::read_to_string(format!("/sys/devices/system/node/node0/{name}"));
        text.ok().map(|text| text.trim().to_owned())
    };
    if let Some((mask, list)) = read("cpumap").zip(read("cpulist")) {
        return (0, mask, list);
    }
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    let words = (0..count.div_ceil(32)).rev().map(|word| (count - word * 32).min(32));
    let mask: Vec<String> = words.map(|bits| format!("{:08x}", (1u64 << bits) - 1)).collect();
    (-1, mask.join(","), format!("0-{}", count - 1))
}
