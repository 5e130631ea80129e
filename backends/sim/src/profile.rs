//! What kind of device the model plays.

use verbsim_api::{AtomicCap, DeviceCaps, Errno, Error, Limits, LinkLayer, Result};

/// A kind of device: its link layer, its limits, and its choices where NICs differ.
///
/// Every built-in profile has the limits of a ConnectX-5. Lower one to see how a program copes:
///
/// ```
/// let mut small = verbsim_sim::Profile::roce();
/// small.limits.max_qp = 4;
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The counts and sizes that `query_device` reports.
    pub limits: Limits,
    /// The most inline bytes that a QP can be created for.
    pub max_inline_data: u32,
    /// The longest message, up to 2 GiB.
    pub max_msg_sz: u32,
    /// Whether it has atomics.
    pub atomic_cap: AtomicCap,
    pub(crate) name: &'static str,
    pub(crate) link_layer: LinkLayer,
    pub(crate) vendor_id: u32,
    pub(crate) vendor_part_id: u32,
    pub(crate) caps: DeviceCaps,
    pub(crate) clock_khz: u64,
    pub(crate) quirks: Quirks,
}

/// The places where NICs differ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    /// For a list posted before RTS, with too many gather entries, or with too much inline data.
    pub bad_send_errno: Errno,
    pub has_sqd: bool,
    /// Queues get a power of two of entries, where otherwise they get exactly what was asked for.
    pub rounds_queues_up: bool,
    /// A datagram no longer needs its address handle once it is posted.
    pub copies_ah_at_post: bool,
    /// An atomic's scatter entry counts as 8 bytes, whatever its length.
    pub ignores_atomic_length: bool,
    /// A datagram that does not fit fails the receive, where otherwise it is dropped.
    pub long_datagram_fails_receive: bool,
}

fn connectx5_limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_mr_size = u64::MAX;
    limits.max_mr = 1 << 24;
    limits.max_pd = 1 << 23;
    limits.max_ah = i32::MAX as u32;
    limits.max_qp = 1 << 18;
    limits.max_qp_wr = 32_768;
    limits.max_sge = 30;
    limits.max_sge_rd = 30;
    limits.max_qp_rd_atom = 16;
    limits.max_qp_init_rd_atom = 16;
    limits.max_cq = 1 << 24;
    limits.max_cqe = (1 << 22) - 1;
    limits.max_srq = 1 << 23;
    limits.max_srq_wr = 32_767;
    limits.max_srq_sge = 31;
    limits.num_comp_vectors = 8;
    limits
}

const COMMON_CAPS: DeviceCaps = DeviceCaps::BAD_PKEY_CNTR
    .union(DeviceCaps::BAD_QKEY_CNTR)
    .union(DeviceCaps::CHANGE_PHY_PORT)
    .union(DeviceCaps::PORT_ACTIVE_EVENT)
    .union(DeviceCaps::RC_RNR_NAK_GEN);

impl Profile {
    /// `roce`, the default: every modelled feature, and the strict choice where NICs differ.
    pub fn roce() -> Self {
        Self {
            limits: connectx5_limits(),
            max_inline_data: 828,
            max_msg_sz: 1 << 30,
            atomic_cap: AtomicCap::HCA,
            name: "roce",
            link_layer: LinkLayer::ETHERNET,
            vendor_id: 0,
            vendor_part_id: 0,
            caps: COMMON_CAPS | DeviceCaps::SRQ_RESIZE | DeviceCaps::CURR_QP_STATE_MOD,
            clock_khz: 1_000_000,
            quirks: Quirks {
                bad_send_errno: Errno::EINVAL,
                has_sqd: true,
                rounds_queues_up: false,
                copies_ah_at_post: false,
                ignores_atomic_length: false,
                long_datagram_fails_receive: false,
            },
        }
    }

    /// `ib`: the default, on InfiniBand.
    pub fn ib() -> Self {
        Self { name: "ib", link_layer: LinkLayer::INFINIBAND, ..Self::roce() }
    }

    /// `mlx5-roce`: a ConnectX-5 on Ethernet, with the choices of its driver. It has no SQD and
    /// cannot resize an SRQ.
    pub fn mlx5_roce() -> Self {
        Self {
            name: "mlx5-roce",
            vendor_id: 0x02c9,
            vendor_part_id: 0x1017,
            caps: COMMON_CAPS,
            clock_khz: 156_250,
            quirks: Quirks {
                bad_send_errno: Errno::ENOMEM,
                has_sqd: false,
                rounds_queues_up: true,
                copies_ah_at_post: true,
                ignores_atomic_length: true,
                long_datagram_fails_receive: true,
            },
            ..Self::roce()
        }
    }

    /// `mlx5-ib`: the same, on InfiniBand.
    pub fn mlx5_ib() -> Self {
        Self { name: "mlx5-ib", link_layer: LinkLayer::INFINIBAND, ..Self::mlx5_roce() }
    }

    /// Every built-in profile, the default first.
    pub fn all() -> Vec<Self> {
        vec![Self::roce(), Self::ib(), Self::mlx5_roce(), Self::mlx5_ib()]
    }

    /// The built-in profile called `name`.
    pub fn named(name: &str) -> Result<Self> {
        Self::all().into_iter().find(|profile| profile.name == name).ok_or_else(|| {
            let names: Vec<&str> = Self::all().iter().map(Self::name).collect();
            Error::new(
                Errno::EINVAL,
                format!("no profile {name:?}; there are {}", names.join(", ")),
            )
        })
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Refuses limits that the protocol's fields cannot hold.
    pub(crate) fn validate(&self) -> Result<()> {
        let limits = &self.limits;
        let ceilings: [(&str, u32, u32); 5] = [
            ("max_msg_sz", self.max_msg_sz, 1 << 31),
            ("max_qp", limits.max_qp, 1 << 23),
            ("max_mr", limits.max_mr, 1 << 24),
            ("max_qp_rd_atom", limits.max_qp_rd_atom, 128),
            ("max_qp_init_rd_atom", limits.max_qp_init_rd_atom, 128),
        ];
        match ceilings.into_iter().find(|&(_, value, most)| value > most) {
            Some((name, value, most)) => Err(Error::new(
                Errno::EINVAL,
                format!("the profile's {name} is {value}; it can be at most {most}"),
            )),
            None if self.atomic_cap > AtomicCap::HCA => Err(Error::new(
                Errno::EOPNOTSUPP,
                "atomics are modelled as atomic within one device only",
            )),
            None => Ok(()),
        }
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::roce()
    }
}
