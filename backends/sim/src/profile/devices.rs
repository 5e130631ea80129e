//! The built-in profiles.

use std::time::Duration;

use verbsim_api::{
    Access, AtomicCap, CqFields, DeviceCaps, HashFields, Limits, LinkLayer, OdpCaps, OdpOps,
    OdpSupport, QpFlags, QpType, RawPacketCaps,
};

use super::{OptionalVerbs, Profile, Quirks};

/// Sets fields of a value that cannot be written as a literal outside its crate.
macro_rules! with {
    ($base:expr; $($field:ident: $value:expr),* $(,)?) => {{
        let mut changed = $base;
        $(changed.$field = $value;)*
        changed
    }};
}

pub(super) const MELLANOX: u32 = 0x02c9;
pub(super) const AMAZON: u32 = 0x1d0f;
pub(super) const SOFT_ROCE: u32 = 0xff_ffff;

pub(super) const WINDOW_CAPS: DeviceCaps = DeviceCaps::MEM_WINDOW
    .union(DeviceCaps::MEM_WINDOW_TYPE_2B)
    .union(DeviceCaps::MEM_MGT_EXTENSIONS);
const COMMON_CAPS: DeviceCaps = DeviceCaps::BAD_PKEY_CNTR
    .union(DeviceCaps::BAD_QKEY_CNTR)
    .union(DeviceCaps::CHANGE_PHY_PORT)
    .union(DeviceCaps::PORT_ACTIVE_EVENT)
    .union(DeviceCaps::SYS_IMAGE_GUID)
    .union(DeviceCaps::RC_RNR_NAK_GEN)
    .union(WINDOW_CAPS);
const ETHERNET_CAPS: DeviceCaps = DeviceCaps::RAW_IP_CSUM
    .union(DeviceCaps::RAW_SCATTER_FCS)
    .union(DeviceCaps::MANAGED_FLOW_STEERING);
const PLACEMENT_CAPS: DeviceCaps =
    DeviceCaps::FLUSH_GLOBAL.union(DeviceCaps::FLUSH_PERSISTENT).union(DeviceCaps::ATOMIC_WRITE);

/// The last one is for Ethernet only.
const MLX5_QP_TYPES: [QpType; 8] = [
    QpType::RC,
    QpType::UC,
    QpType::UD,
    QpType::XRC_SEND,
    QpType::XRC_RECV,
    QpType::DCI,
    QpType::DCT,
    QpType::RAW_PACKET,
];

fn connectx_limits() -> Limits {
    with! { Limits::default();
        max_mr_size: u64::MAX, max_mr: 1 << 24, max_mw: 1 << 24, max_dm_size: 128 << 10,
        max_pd: 1 << 23, max_ah: i32::MAX as u32,
        max_qp: 1 << 18, max_qp_wr: 32_768, max_sge: 30, max_sge_rd: 30,
        max_qp_rd_atom: 16, max_qp_init_rd_atom: 16,
        max_cq: 1 << 24, max_cqe: (1 << 22) - 1, num_comp_vectors: 8,
        max_srq: 1 << 23, max_srq_wr: 32_767, max_srq_sge: 31,
        max_mcast_grp: 1 << 21, max_mcast_qp_attach: 240, max_total_mcast_qp_attach: 240 << 21,
        max_dc_rd_atom: 16, max_dc_log_concurrent: 4, max_dc_log_errored: 4,
        max_wq: 1 << 23, max_ind_tables: 1 << 19, max_ind_table_size: 2048, max_tso: 256 << 10,
        min_rate_limit: 1, max_rate_limit: 100_000_000,
    }
}

fn connectx_odp() -> OdpCaps {
    let shared = OdpOps::SEND | OdpOps::WRITE | OdpOps::READ | OdpOps::ATOMIC | OdpOps::SRQ_RECV;
    with! { OdpCaps::default();
        support: OdpSupport::all(), rc: shared | OdpOps::RECV, ud: OdpOps::SEND, xrc: shared,
        dc: shared,
    }
}

impl Profile {
    /// `roce`, the default: every feature that can coexist, and the strict choice where NICs differ.
    ///
    /// It has Mellanox's ids, which programs ask for before they try DC. SRD would need Amazon's.
    pub fn roce() -> Self {
        let mlx5 = Self::mlx5_roce();
        Self {
            name: "roce",
            odp: with!(mlx5.odp; rc: OdpOps::all()),
            caps: mlx5.caps
                | PLACEMENT_CAPS
                | DeviceCaps::SRQ_RESIZE
                | DeviceCaps::CURR_QP_STATE_MOD,
            clock_khz: 1_000_000,
            quirks: Quirks::STRICT,
            ..mlx5
        }
    }

    /// `ib`: the default, on InfiniBand.
    pub fn ib() -> Self {
        Self::roce().on_infiniband("ib")
    }

    /// `mlx5-roce`: a ConnectX-6 Dx on Ethernet, with the choices of its driver. It has no SQD,
    /// flush or atomic write, and cannot resize an SRQ.
    pub fn mlx5_roce() -> Self {
        Self {
            limits: connectx_limits(),
            max_inline_data: 828,
            max_msg_sz: 1 << 30,
            atomic_cap: AtomicCap::HCA,
            odp: connectx_odp(),
            page_fault_time: Duration::from_micros(200),
            name: "mlx5-roce",
            link_layer: LinkLayer::ETHERNET,
            vendor_id: MELLANOX,
            vendor_part_id: 0x101d,
            caps: COMMON_CAPS | ETHERNET_CAPS | DeviceCaps::XRC,
            clock_khz: 156_250,
            qp_types: &MLX5_QP_TYPES,
            qp_flags: QpFlags::all(),
            cq_fields: CqFields::TIMESTAMP | CqFields::CVLAN | CqFields::FLOW_TAG,
            access: Access::FULL | Access::ZERO_BASED | Access::HUGETLB,
            raw_packet_caps: RawPacketCaps::all() - RawPacketCaps::DELAY_DROP,
            hash_fields: HashFields::all() - HashFields::IPSEC_SPI,
            verbs: OptionalVerbs {
                rereg_mr: true,
                resize_cq: true,
                solicited_events: true,
                null_mr: true,
                dmabuf_mr: true,
                parent_domains: true,
            },
            quirks: Quirks::MLX5.with_variations_of(MELLANOX),
        }
    }

    /// `mlx5-ib`: a ConnectX-6 on InfiniBand.
    pub fn mlx5_ib() -> Self {
        Self { vendor_part_id: 0x101b, ..Self::mlx5_roce().on_infiniband("mlx5-ib") }
    }

    fn on_infiniband(self, name: &'static str) -> Self {
        Self {
            name,
            link_layer: LinkLayer::INFINIBAND,
            limits: with! { self.limits;
                max_wq: 0, max_ind_tables: 0, max_ind_table_size: 0, max_tso: 0, min_rate_limit: 0,
                max_rate_limit: 0,
            },
            caps: self.caps - ETHERNET_CAPS,
            qp_types: &MLX5_QP_TYPES[..MLX5_QP_TYPES.len() - 1],
            qp_flags: QpFlags::BLOCK_SELF_MCAST_LB,
            raw_packet_caps: RawPacketCaps::empty(),
            hash_fields: HashFields::empty(),
            ..self
        }
    }

    /// `efa`: Amazon's Elastic Fabric Adapter, which has SRD and UD and little else.
    pub fn efa() -> Self {
        Self {
            limits: with! { Limits::default();
                max_mr_size: 96 << 30, max_mr: 1 << 18, max_pd: 256, max_ah: 1024,
                max_qp: 256, max_qp_wr: 4096, max_sge: 2, max_sge_rd: 1,
                max_cq: 512, max_cqe: 32_768, num_comp_vectors: 8,
                max_srd_rdma_size: 1 << 30,
            },
            max_inline_data: 32,
            max_msg_sz: 8928,
            atomic_cap: AtomicCap::NONE,
            odp: OdpCaps::default(),
            name: "efa",
            link_layer: LinkLayer::UNSPECIFIED,
            vendor_id: AMAZON,
            vendor_part_id: 0xefa1,
            caps: DeviceCaps::empty(),
            qp_types: &[QpType::UD, QpType::SRD],
            cq_fields: CqFields::SGID,
            access: Access::FULL - Access::REMOTE_ATOMIC,
            verbs: OptionalVerbs { dmabuf_mr: true, ..OptionalVerbs::default() },
            quirks: Quirks::EFA.with_variations_of(AMAZON),
            ..Self::rxe()
        }
    }

    /// `rxe`: Soft-RoCE as in Linux 6.12, with the on-demand paging of later kernels. It speaks only
    /// RoCE v2.
    pub fn rxe() -> Self {
        Self {
            limits: with! { Limits::default();
                max_mr_size: u64::MAX, max_mr: 524_287, max_mw: 524_287,
                max_pd: 1 << 20, max_ah: 32_767,
                max_qp: 1_048_560, max_qp_wr: 1 << 20, max_sge: 32, max_sge_rd: 32,
                max_qp_rd_atom: 128, max_qp_init_rd_atom: 128,
                max_cq: 1 << 20, max_cqe: 32_767, num_comp_vectors: 8,
                max_srq: 917_503, max_srq_wr: 1 << 20, max_srq_sge: 27,
                max_mcast_grp: 8192, max_mcast_qp_attach: 56, max_total_mcast_qp_attach: 56 * 8192,
            },
            max_inline_data: 512,
            max_msg_sz: 1 << 31,
            atomic_cap: AtomicCap::HCA,
            odp: with! { OdpCaps::default();
                support: OdpSupport::EXPLICIT, rc: OdpOps::all(),
                ud: OdpOps::SEND | OdpOps::RECV | OdpOps::SRQ_RECV,
            },
            // It faults pages in as it copies, so no peer ever has to wait.
            page_fault_time: Duration::ZERO,
            name: "rxe",
            link_layer: LinkLayer::ETHERNET,
            vendor_id: SOFT_ROCE,
            vendor_part_id: 0,
            caps: COMMON_CAPS | PLACEMENT_CAPS | DeviceCaps::SRQ_RESIZE,
            clock_khz: 0,
            qp_types: &[QpType::RC, QpType::UC, QpType::UD],
            qp_flags: QpFlags::empty(),
            cq_fields: CqFields::empty(),
            access: Access::FULL,
            raw_packet_caps: RawPacketCaps::empty(),
            hash_fields: HashFields::empty(),
            verbs: OptionalVerbs {
                resize_cq: true,
                solicited_events: true,
                ..OptionalVerbs::default()
            },
            quirks: Quirks::RXE.with_variations_of(SOFT_ROCE),
        }
    }
}
