//! What drivers report of a link, beyond what the model needs.

use serde::{Deserialize, Serialize};
use verbsim_api::{LinkLayer, PortState};

const EXTENDED_SPEEDS_SUP: u32 = 1 << 14;
const CAP_MASK2_SUP: u32 = 1 << 15;
const CM_SUP: u32 = 1 << 16;
const IP_BASED_GIDS: u32 = 1 << 26;
const LINK_WIDTH_2X_SUP: u16 = 1 << 4;
const LINK_SPEED_HDR_SUP: u16 = 1 << 5;

/// Whose driver and provider library a device would have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// Mellanox's.
    Mlx5,
    /// Amazon's.
    Efa,
    /// Soft-RoCE.
    Rxe,
}

impl Family {
    /// By a device's `vendor_id`.
    pub fn of_vendor(vendor_id: u32) -> Self {
        match vendor_id {
            0x02c9 => Self::Mlx5,
            0x1d0f => Self::Efa,
            _ => Self::Rxe,
        }
    }

    /// Its devices' node type, and the kernel's name for that.
    pub fn node_type(self) -> (u8, &'static str) {
        if self == Self::Efa { (7, "unspecified") } else { (1, "CA") }
    }

    /// The `sys_image_guid` of its device with this node GUID.
    pub fn system_guid(self, guid: u64) -> u64 {
        if self == Self::Efa { 0 } else { guid }
    }
}

/// A port's link, in InfiniBand's codes.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The code of its number of lanes.
    pub width: u8,
    /// The code of each lane's speed.
    pub speed: u8,
    /// The whole speed, in 100 Mbit/s.
    pub rate: u64,
    /// The same three as sysfs puts them.
    pub description: &'static str,
    /// The physical state's code and name.
    pub physical_state: (u8, &'static str),
    /// `port_cap_flags`.
    pub caps: u32,
    /// `port_cap_flags2`.
    pub caps2: u16,
    /// The subnet manager's LID, or 0.
    pub manager: u16,
}

impl Link {
    /// That of a port of this kind, in this state.
    pub fn of(family: Family, link_layer: LinkLayer, state: PortState) -> Self {
        let is_infiniband = link_layer == LinkLayer::INFINIBAND;
        let (x1, x4, sdr, edr, hdr) = (1, 2, 1, 32, 64);
        let (width, speed, rate, description) = match family {
            Family::Rxe => (x1, sdr, 25, "2.5 Gb/sec (1X SDR)"),
            _ if is_infiniband => (x4, hdr, 2000, "200 Gb/sec (4X HDR)"),
            _ => (x4, edr, 1000, "100 Gb/sec (4X EDR)"),
        };
        let physical_state = match state {
            PortState::DOWN if is_infiniband => (2, "Polling"),
            PortState::DOWN => (3, "Disabled"),
            _ => (5, "LinkUp"),
        };
        let (caps, caps2, manager) = match link_layer {
            LinkLayer::INFINIBAND => (
                CM_SUP | EXTENDED_SPEEDS_SUP | CAP_MASK2_SUP,
                LINK_WIDTH_2X_SUP | LINK_SPEED_HDR_SUP,
                1,
            ),
            LinkLayer::ETHERNET => (CM_SUP | IP_BASED_GIDS, 0, 0),
            _ => (0, 0, 0),
        };
        Self { width, speed, rate, description, physical_state, caps, caps2, manager }
    }
}
