//! What kind of device the model plays.

mod devices;
mod quirks;
mod variations;

use std::time::Duration;

use verbsim_api::{
    Access, AtomicCap, CqFields, DeviceCaps, Errno, Error, HashFields, Limits, LinkLayer, OdpCaps,
    QpFlags, QpType, RawPacketCaps, Result,
};

pub(crate) use quirks::{AtomicLength, Quirks};
pub use variations::Variation;

/// A kind of device: its link layer, its features and limits, and its choices where NICs differ.
///
/// Lower a limit to see how a program copes. At 0, the feature is gone:
///
/// ```
/// let mut small = verbsim_sim::Profile::roce();
/// small.limits.max_qp = 4;
/// small.limits.max_mw = 0;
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
    /// What it can page on demand.
    pub odp: OdpCaps,
    /// How long a page fault or a prefetch takes.
    pub page_fault_time: Duration,
    pub(crate) name: &'static str,
    pub(crate) link_layer: LinkLayer,
    pub(crate) vendor_id: u32,
    pub(crate) vendor_part_id: u32,
    pub(crate) caps: DeviceCaps,
    /// 0 if it has no timestamps.
    pub(crate) clock_khz: u64,
    pub(crate) qp_types: &'static [QpType],
    pub(crate) qp_flags: QpFlags,
    pub(crate) cq_fields: CqFields,
    /// The rights that a region can have, of those that no capability speaks for.
    pub(crate) access: Access,
    pub(crate) raw_packet_caps: RawPacketCaps,
    pub(crate) hash_fields: HashFields,
    pub(crate) verbs: OptionalVerbs,
    pub(crate) quirks: Quirks,
}

/// The verbs that nothing advertises.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OptionalVerbs {
    pub rereg_mr: bool,
    pub resize_cq: bool,
    pub solicited_events: bool,
    pub null_mr: bool,
    pub dmabuf_mr: bool,
    pub parent_domains: bool,
}

impl Profile {
    /// Every built-in profile, the default first.
    pub fn all() -> Vec<Self> {
        vec![Self::roce(), Self::ib(), Self::mlx5_roce(), Self::mlx5_ib(), Self::efa(), Self::rxe()]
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

    /// Its maker's IEEE id. It is for verbsim's own crates; any release may change it.
    #[doc(hidden)]
    pub fn vendor_id(&self) -> u32 {
        self.vendor_id
    }

    /// What its ports are plugged into, unless they say otherwise.
    pub fn link_layer(&self) -> LinkLayer {
        self.link_layer
    }

    /// Its features, without those whose limit has been lowered to nothing.
    pub(crate) fn advertised_caps(&self) -> DeviceCaps {
        let mut caps = self.caps;
        if self.limits.max_mw == 0 {
            caps -= devices::WINDOW_CAPS;
        }
        if self.limits.max_srq == 0 {
            caps -= DeviceCaps::XRC | DeviceCaps::SRQ_RESIZE;
        }
        caps
    }

    pub(crate) fn has_qp_type(&self, qp_type: QpType) -> bool {
        let has_srqs = self.limits.max_srq > 0;
        self.qp_types.contains(&qp_type)
            && match qp_type {
                QpType::XRC_SEND | QpType::XRC_RECV => has_srqs,
                QpType::DCI | QpType::DCT => has_srqs && self.limits.max_dc_rd_atom > 0,
                _ => true,
            }
    }

    /// Refuses limits that the protocol's fields cannot hold.
    pub(crate) fn validate(&self) -> Result<()> {
        let limits = &self.limits;
        let ceilings: [(&str, u64, u64); 12] = [
            ("max_msg_sz", self.max_msg_sz.into(), 1 << 31),
            ("max_srd_rdma_size", limits.max_srd_rdma_size.into(), 1 << 31),
            ("max_qp", limits.max_qp.into(), 1 << 23),
            ("max_srq", limits.max_srq.into(), 1 << 23),
            ("max_mr", limits.max_mr.into(), 1 << 24),
            ("max_mw", limits.max_mw.into(), 1 << 24),
            ("max_dm_size", limits.max_dm_size, 1 << 30),
            ("max_qp_rd_atom", limits.max_qp_rd_atom.into(), 128),
            ("max_qp_init_rd_atom", limits.max_qp_init_rd_atom.into(), 128),
            ("max_dc_rd_atom", limits.max_dc_rd_atom.into(), 128),
            ("max_dc_log_concurrent", limits.max_dc_log_concurrent.into(), 16),
            ("max_dc_log_errored", limits.max_dc_log_errored.into(), 16),
        ];
        match ceilings.into_iter().find(|&(_, value, most)| value > most) {
            Some((name, value, most)) => Err(Error::new(
                Errno::EINVAL,
                format!("the profile's {name} is {value}; it can be at most {most}"),
            )),
            None if self.max_msg_sz == 0 => Err(Error::new(
                Errno::EINVAL,
                "the profile's max_msg_sz is 0; it must be at least 1",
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
