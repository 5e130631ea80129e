//! What a test needs of a device, and how to find out whether one has it.

use std::fmt;

use crate::{
    Access, AtomicCap, Context, CqConfig, DeviceCaps, Errno, LinkLayer, Qp, QpAttr, QpConfig,
    QpState, QpType, Rereg, Result, SendOps,
};

/// Something that a test needs of a device. Where no flag advertises it, the kit tries it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Need {
    /// RC QPs.
    Rc,
    /// UC QPs.
    Uc,
    /// UD QPs.
    Ud,
    /// Compare-and-swap and fetch-and-add.
    Atomics,
    /// All-or-nothing batches.
    Batch,
    /// The SQD state.
    Sqd,
    /// Shared receive queues.
    Srq,
    /// Resizing an SRQ.
    SrqResize,
    /// Resizing a CQ.
    CqResize,
    /// Completion timestamps.
    Timestamps,
    /// Re-registration.
    Rereg,
    /// An Ethernet port.
    Roce,
    /// An InfiniBand port.
    Infiniband,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC QPs",
            Self::Uc => "UC QPs",
            Self::Ud => "UD QPs",
            Self::Atomics => "atomics",
            Self::Batch => "batches",
            Self::Sqd => "the SQD state",
            Self::Srq => "SRQs",
            Self::SrqResize => "SRQ resizing",
            Self::CqResize => "CQ resizing",
            Self::Timestamps => "completion timestamps",
            Self::Rereg => "re-registration",
            Self::Roce => "an Ethernet link",
            Self::Infiniband => "an InfiniBand link",
        })
    }
}

impl Need {
    /// Whether the context's default port has it. An error means that trying went wrong for some
    /// other reason, such as the limit on locked memory, and is no ground for a skip.
    pub fn is_met(self, context: &Context) -> Result<bool> {
        let attr = context.attr();
        let link_layer = || context.local_port().map(|port| port.attr.link_layer);
        match self {
            Self::Atomics => Ok(attr.atomic_cap != AtomicCap::NONE),
            Self::Srq => Ok(attr.limits.max_srq > 0),
            Self::SrqResize => {
                Ok(attr.limits.max_srq > 0 && attr.caps.contains(DeviceCaps::SRQ_RESIZE))
            }
            Self::Roce => Ok(link_layer()? == LinkLayer::ETHERNET),
            Self::Infiniband => Ok(link_layer()? == LinkLayer::INFINIBAND),
            Self::Rc => works(small_qp(context, QpConfig::new(QpType::RC))),
            Self::Uc => works(small_qp(context, QpConfig::new(QpType::UC))),
            Self::Ud => works(small_qp(context, QpConfig::new(QpType::UD))),
            Self::Batch => {
                works(small_qp(context, QpConfig::new(QpType::UD).send_ops(SendOps::SEND)))
            }
            Self::Sqd => works(small_qp(context, QpConfig::new(QpType::UD)).and_then(|qp| {
                qp.prepare()?;
                qp.modify(&QpAttr::new().with_state(QpState::SQD))
            })),
            Self::CqResize => works(context.create_cq(1)?.resize(2)),
            Self::Timestamps => Ok(attr.timestamp_mask != 0
                && works(context.create_cq(CqConfig::new(1).timestamps()))?),
            Self::Rereg => {
                let mut region = context.alloc_pd()?.region(1, Access::empty())?;
                works(region.reregister(Rereg::new().access(Access::LOCAL_WRITE)))
            }
        }
    }
}

fn small_qp(context: &Context, config: QpConfig) -> Result<Qp> {
    context
        .alloc_pd()?
        .create_qp(&config.cq(&context.create_cq(1)?).depth(1, 1).sges(1, 1).inline(0))
}

/// Older drivers say `EINVAL` or `ENOSYS` for what they do not have.
fn works<T>(attempt: Result<T>) -> Result<bool> {
    const LACKING: [Errno; 4] =
        [Errno::EOPNOTSUPP, Errno::EPROTONOSUPPORT, Errno::ENOSYS, Errno::EINVAL];
    match attempt {
        Err(error) if LACKING.contains(&error.errno()) => Ok(false),
        other => other.map(|_| true),
    }
}

/// What a test can run on, or else why it must be ignored.
pub(super) type Plan<T> = Result<T, String>;

/// `None` if `is_met` holds for all of `needs`, and else "`who` lacks …".
pub(super) fn shortfall(
    who: &str,
    needs: &[Need],
    mut is_met: impl FnMut(Need) -> Result<bool>,
) -> Result<Option<String>> {
    let mut lacking = Vec::new();
    for &need in needs {
        if !is_met(need)? {
            lacking.push(need.to_string());
        }
    }
    Ok((!lacking.is_empty()).then(|| format!("{who} lacks {}", lacking.join(" and "))))
}
