//! What a device and its ports say about themselves.

use std::time::Duration;

use crate::{HashFields, Lid, OdpCaps, RawPacketCaps};

flag_set! {
    /// Optional device features.
    DeviceCaps(u64) {
        RESIZE_MAX_WR = 0 => "A QP's queues can be resized.",
        BAD_PKEY_CNTR = 1 => "Ports count P_Key violations.",
        BAD_QKEY_CNTR = 2 => "Ports count Q_Key violations.",
        AUTO_PATH_MIG = 4 => "A QP can fail over to an alternate path.",
        CHANGE_PHY_PORT = 5 => "A drained QP can move to another port.",
        CURR_QP_STATE_MOD = 7 => "A modify may state the QP's current state.",
        PORT_ACTIVE_EVENT = 10 => "A port that comes up raises an event.",
        SYS_IMAGE_GUID = 11 => "The device reports a system image GUID.",
        RC_RNR_NAK_GEN = 12 => "An RC responder with no receive sends an RNR NAK.",
        SRQ_RESIZE = 13 => "An SRQ can be resized.",
        MEM_WINDOW = 17 => "Memory windows of type 1.",
        XRC = 20 => "The XRC transport.",
        MEM_MGT_EXTENSIONS = 21 => "Local invalidate, and send with invalidate.",
        MEM_WINDOW_TYPE_2A = 23 => "Type 2 windows that are checked by their QP.",
        MEM_WINDOW_TYPE_2B = 24 => "Type 2 windows that are checked by their QP and their domain.",
        RAW_IP_CSUM = 26 => "Checksum offload on raw packet QPs.",
        MANAGED_FLOW_STEERING = 29 => "Flow steering.",
        RAW_SCATTER_FCS = 34 => "A raw packet QP can keep the frame check sequence.",
        FLUSH_GLOBAL = 38 => "Flushes to global visibility.",
        FLUSH_PERSISTENT = 39 => "Flushes to persistence.",
        ATOMIC_WRITE = 40 => "Atomic writes.",
    }
}

open_enum! {
    /// What atomic operations are atomic against.
    AtomicCap(u32) {
        NONE = 0 => "The device has no atomics.",
        HCA = 1 => "Other atomics of the same device.",
        GLOB = 2 => "Every other access, the CPU's too.",
    }
}

/// The most that a device allows of each thing; 0 where it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in one region.
    pub max_mr_size: u64,
    /// Regions.
    pub max_mr: u32,
    /// Protection domains.
    pub max_pd: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests in one queue of a QP.
    pub max_qp_wr: u32,
    /// Scatter/gather entries in one request.
    pub max_sge: u32,
    /// Scatter entries in one read.
    pub max_sge_rd: u32,
    /// Reads and atomics that one QP serves at once.
    pub max_qp_rd_atom: u32,
    /// Reads and atomics that one QP has outstanding at once.
    pub max_qp_init_rd_atom: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in one CQ.
    pub max_cqe: u32,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Requests in one SRQ.
    pub max_srq_wr: u32,
    /// Scatter entries in one SRQ request.
    pub max_srq_sge: u32,
    /// Completion vectors.
    pub num_comp_vectors: u32,
    /// Memory windows.
    pub max_mw: u32,
    /// Bytes of device memory.
    pub max_dm_size: u64,
    /// Multicast groups with a QP attached.
    pub max_mcast_grp: u32,
    /// QPs attached to one group.
    pub max_mcast_qp_attach: u32,
    /// Attachments to all groups together.
    pub max_total_mcast_qp_attach: u32,
    /// Reads and atomics that a DC target serves at once for one initiator.
    pub max_dc_rd_atom: u32,
    /// The largest [`DcStreams::log_concurrent`](crate::DcStreams::log_concurrent).
    pub max_dc_log_concurrent: u32,
    /// The largest [`DcStreams::log_errored`](crate::DcStreams::log_errored).
    pub max_dc_log_errored: u32,
    /// Bytes in one SRD read or write.
    pub max_srd_rdma_size: u32,
    /// Work queues.
    pub max_wq: u32,
    /// Indirection tables.
    pub max_ind_tables: u32,
    /// Entries in one indirection table.
    pub max_ind_table_size: u32,
    /// Payload bytes in one TSO request.
    pub max_tso: u32,
    /// The lowest rate limit, in kbit/s.
    pub min_rate_limit: u32,
    /// The highest rate limit, in kbit/s.
    pub max_rate_limit: u32,
}

/// The answer to `query_device`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceAttr {
    /// The firmware's version.
    pub fw_ver: String,
    /// The device's unique id, in host byte order.
    pub node_guid: u64,
    /// The maker's IEEE id.
    pub vendor_id: u32,
    /// The maker's part number.
    pub vendor_part_id: u32,
    /// How many ports it has. They count from 1.
    pub port_count: u8,
    /// Optional features.
    pub caps: DeviceCaps,
    /// How atomic its atomics are.
    pub atomic_cap: AtomicCap,
    /// Counts and sizes.
    pub limits: Limits,
    /// On-demand paging.
    pub odp: OdpCaps,
    /// Offloads for raw Ethernet.
    pub raw_packet_caps: RawPacketCaps,
    /// The fields that RSS can hash.
    pub hash_fields: HashFields,
    /// The bits of a completion timestamp that count; 0 if it has no timestamps.
    pub timestamp_mask: u64,
    /// The rate of the timestamp clock, in kHz; 0 if unknown.
    pub clock_khz: u64,
}

impl DeviceAttr {
    /// The time between two completion timestamps, or `None` if the clock's rate is unknown.
    pub fn time_between(&self, earlier: u64, later: u64) -> Option<Duration> {
        let ticks = u128::from(later.wrapping_sub(earlier) & self.timestamp_mask);
        let nanos = (ticks * 1_000_000).checked_div(self.clock_khz.into())?;
        u64::try_from(nanos).ok().map(Duration::from_nanos)
    }
}

open_enum! {
    /// The largest payload of one packet.
    Mtu(u32) {
        MTU_256 = 1 => "256 bytes.",
        MTU_512 = 2 => "512 bytes.",
        MTU_1024 = 3 => "1,024 bytes: RoCE on a 1,500-byte Ethernet.",
        MTU_2048 = 4 => "2,048 bytes.",
        MTU_4096 = 5 => "4,096 bytes.",
    }
}

impl Mtu {
    /// The size in bytes; 0 for an unknown code.
    pub const fn bytes(self) -> u32 {
        if self.is_known() { 128 << self.0 } else { 0 }
    }

    /// The code for exactly `bytes`, if there is one.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        (Self::MTU_256.0..=Self::MTU_4096.0).map(Self).find(|mtu| mtu.bytes() == bytes)
    }
}

open_enum! {
    /// A port's logical state.
    PortState(u32) {
        DOWN = 1 => "No link.",
        INIT = 2 => "Linked, and not yet configured by the subnet manager.",
        ARMED = 3 => "Configured, and not yet carrying traffic.",
        ACTIVE = 4 => "Carrying traffic.",
        ACTIVE_DEFER = 5 => "Recovering from a link error.",
    }
}

open_enum! {
    /// What a port is plugged into.
    LinkLayer(u8) {
        UNSPECIFIED = 0 => "Neither, as on EFA: peers are named by GID.",
        INFINIBAND = 1 => "InfiniBand: peers are named by LID.",
        ETHERNET = 2 => "RoCE: peers are named by GID.",
    }
}

/// The answer to `query_port`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttr {
    /// Whether it carries traffic.
    pub state: PortState,
    /// InfiniBand or Ethernet.
    pub link_layer: LinkLayer,
    /// The largest MTU that it can be set to.
    pub max_mtu: Mtu,
    /// The MTU in force.
    pub active_mtu: Mtu,
    /// The longest message, in bytes.
    pub max_msg_sz: u32,
    /// Its LID; 0 on Ethernet.
    pub lid: Lid,
    /// Slots in its GID table, filled or not.
    pub gid_tbl_len: u32,
    /// Slots in its P_Key table, filled or not.
    pub pkey_tbl_len: u16,
    /// Whether every address vector needs a global route, as on Ethernet.
    pub grh_required: bool,
    /// Packets dropped for their P_Key.
    pub bad_pkey_cntr: u32,
    /// Packets dropped for their Q_Key.
    pub qkey_viol_cntr: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_subtract_across_the_wrap() {
        let attr = DeviceAttr { timestamp_mask: 0xffff, clock_khz: 500_000, ..Default::default() };
        assert_eq!(attr.time_between(0xfffe, 3), Some(Duration::from_nanos(10)));
        assert_eq!(DeviceAttr::default().time_between(0, 1), None);
    }

    #[test]
    fn only_five_mtus_exist() {
        assert_eq!(Mtu::from_bytes(1024), Some(Mtu::MTU_1024));
        assert_eq!(Mtu::from_bytes(1500), None);
        assert_eq!(Mtu(99).bytes(), 0);
    }
}
