//! Finding out whether a device meets a need.

use std::time::Duration;

use super::Need;
use crate::{
    Access, AtomicCap, Context, CqConfig, CqFields, DeviceAttr, DeviceCaps, Errno, HashFields,
    LinkLayer, Lkey, OdpOps, OdpSupport, Qp, QpAttr, QpConfig, QpState, QpType, RawPacketCaps,
    RegionConfig, Rereg, Result, SendOps, Sge, Wr,
};

impl Need {
    /// Whether the context's default port has it. An error means that trying went wrong for some
    /// other reason, such as the limit on locked memory, and is no ground for a skip.
    pub fn is_met(self, context: &Context) -> Result<bool> {
        if !self.is_advertised(context.attr()) {
            return Ok(false);
        }
        let link_layer = || context.local_port().map(|port| port.attr.link_layer);
        let qp = |qp_type: QpType| small_qp(context, QpConfig::new(qp_type));
        let batching = |qp_type: QpType, ops: SendOps| {
            works(small_qp(context, QpConfig::new(qp_type).send_ops(ops)))
        };
        let region = |config: RegionConfig| context.alloc_pd()?.create_region(config);
        match self {
            Self::Roce => Ok(link_layer()? == LinkLayer::ETHERNET),
            Self::Infiniband => Ok(link_layer()? == LinkLayer::INFINIBAND),
            Self::Rc => works(qp(QpType::RC)),
            Self::Uc => works(qp(QpType::UC)),
            Self::Ud => works(qp(QpType::UD)),
            Self::Dc | Self::DcStreams => works(qp(QpType::DCI)),
            Self::AhMapping => works(qp(QpType::DCI).and_then(|qp| {
                qp.prepare()?;
                qp.ah_to(&qp.endpoint()?)?.map_to_qp(qp.qpn())
            })),
            Self::Srd => works(qp(QpType::SRD)),
            Self::SrdRdma => batching(QpType::SRD, SendOps::of_transport(QpType::SRD)),
            Self::SourceGid => works(context.create_cq(CqConfig::new(1).fields(CqFields::SGID))),
            Self::AtomicWrite => batching(QpType::RC, SendOps::ATOMIC_WRITE),
            Self::Flush => batching(QpType::RC, SendOps::FLUSH),
            Self::PersistentFlush => works(region(RegionConfig::new(1, Access::FLUSH_PERSISTENT))),
            Self::Batch => batching(QpType::UD, SendOps::SEND),
            Self::Grh => Ok(link_layer()? != LinkLayer::UNSPECIFIED),
            Self::Sqe => Ok(works(qp(QpType::UD))? && enters_sqe(&qp(QpType::UD)?)?),
            Self::Sqd => works(qp(QpType::UD).and_then(|qp| {
                qp.prepare()?;
                qp.modify(&QpAttr::new().with_state(QpState::SQD))
            })),
            Self::CqResize => works(context.create_cq(1)?.resize(2)),
            Self::Timestamps => works(context.create_cq(CqConfig::new(1).timestamps())),
            Self::Rereg => {
                let mut region = region(RegionConfig::new(1, Access::empty()))?;
                works(region.reregister(Rereg::new().access(Access::LOCAL_WRITE)))
            }
            Self::ExtendedMr => works(region(RegionConfig::new(1, Access::empty()).extended())),
            Self::ZeroBased => works(region(RegionConfig::new(1, Access::ZERO_BASED))),
            Self::NullMr => works(context.alloc_pd()?.null_region()),
            Self::Dmabuf => registers_a_file(context),
            Self::ParentDomains => works(
                context
                    .alloc_thread_domain()
                    .and_then(|threads| context.alloc_pd()?.parent_domain(Some(&threads))),
            ),
            Self::HugePages => {
                let huge = region(RegionConfig::new(1, Access::ON_DEMAND | Access::HUGETLB));
                works_unless(Errno::ENOMEM, huge)
            }
            Self::Cm => {
                works_unless(Errno::EADDRNOTAVAIL, context.open_cm().and_then(|cm| cm.local_ip()))
            }
            Self::RawPacket => Ok(link_layer()? == LinkLayer::ETHERNET
                && works_unless(Errno::EPERM, qp(QpType::RAW_PACKET))?),
            Self::FlowCounters => works(context.create_counters()),
            _ => Ok(true),
        }
    }

    /// False if the device's attributes rule it out.
    fn is_advertised(self, attr: &DeviceAttr) -> bool {
        let (caps, limits, odp) = (attr.caps, &attr.limits, &attr.odp);
        let pages = |have: OdpOps, need: OdpOps| {
            odp.support.contains(OdpSupport::EXPLICIT) && have.contains(need)
        };
        let one_sided = OdpOps::WRITE | OdpOps::READ;
        let offloads =
            RawPacketCaps::CVLAN_STRIPPING | RawPacketCaps::SCATTER_FCS | RawPacketCaps::IP_CSUM;
        match self {
            Self::Xrc => caps.contains(DeviceCaps::XRC),
            Self::DcStreams => limits.max_dc_log_concurrent > 0 && limits.max_dc_log_errored > 0,
            Self::Atomics => attr.atomic_cap != AtomicCap::NONE,
            Self::Srq => limits.max_srq > 0,
            Self::SrqResize => limits.max_srq > 0 && caps.contains(DeviceCaps::SRQ_RESIZE),
            Self::Timestamps => attr.timestamp_mask != 0,
            Self::DeviceMemory => limits.max_dm_size > 0,
            Self::Windows => caps.contains(DeviceCaps::MEM_WINDOW | DeviceCaps::MEM_WINDOW_TYPE_2B),
            Self::Odp | Self::HugePages => pages(odp.rc, OdpOps::SEND | OdpOps::RECV | one_sided),
            Self::OdpImplicit => odp.support.contains(OdpSupport::IMPLICIT),
            Self::OdpAtomics => pages(odp.rc, OdpOps::ATOMIC),
            Self::OdpAtomicWrite => pages(odp.rc, OdpOps::ATOMIC_WRITE),
            Self::OdpFlush => pages(odp.rc, OdpOps::FLUSH),
            Self::OdpUd => pages(odp.ud, OdpOps::SEND),
            Self::OdpXrc => pages(odp.xrc, OdpOps::SEND | OdpOps::SRQ_RECV),
            Self::OdpDc => pages(odp.dc, OdpOps::SEND | OdpOps::SRQ_RECV),
            Self::Multicast => limits.max_mcast_grp > 0,
            Self::Rss => limits.max_wq > 0 && limits.max_ind_tables > 0,
            Self::RawOffloads => {
                limits.max_tso > 0
                    && attr.raw_packet_caps.contains(offloads)
                    && attr.hash_fields.contains(HashFields::INNER)
            }
            Self::RateLimit => limits.max_rate_limit > 0,
            _ => true,
        }
    }
}

fn small_qp(context: &Context, config: QpConfig) -> Result<Qp> {
    let receives = config.init.caps.max_recv_wr.min(1);
    let config = config.cq(&context.create_cq(1)?).depth(1, receives).sges(1, receives).inline(0);
    context.alloc_pd()?.create_qp(&config)
}

/// Fails a send on its key, and sees where that leaves the QP.
fn enters_sqe(qp: &Qp) -> Result<bool> {
    const LOOKS: u32 = 100;
    qp.prepare()?;
    let (itself, context) = (qp.endpoint()?, qp.context());
    let (ah, unregistered) = (qp.ah_to(&itself)?, Sge { len: 1, lkey: Lkey(!0), addr: 0 });
    qp.post(Wr::send(unregistered).to(ah.to(itself.qpn, itself.qkey)).signaled())?;
    for _ in 0..LOOKS {
        match qp.state()? {
            QpState::RTS => context.block_on(context.sleep(Duration::from_millis(1)))??,
            state => return Ok(state == QpState::SQE),
        }
    }
    Ok(false)
}

#[cfg(unix)]
fn registers_a_file(context: &Context) -> Result<bool> {
    let file = std::fs::File::open(std::env::current_exe()?)?;
    works(context.alloc_pd()?.dmabuf_region(file, (0, 1), 0, Access::empty()))
}

#[cfg(not(unix))]
fn registers_a_file(_: &Context) -> Result<bool> {
    Ok(false)
}

fn works<T>(attempt: Result<T>) -> Result<bool> {
    works_unless(Errno::EOPNOTSUPP, attempt)
}

/// Older drivers say `EINVAL` or `ENOSYS` for what they do not have. `lacking` means so here too.
fn works_unless<T>(lacking: Errno, attempt: Result<T>) -> Result<bool> {
    const LACKING: [Errno; 4] =
        [Errno::EOPNOTSUPP, Errno::EPROTONOSUPPORT, Errno::ENOSYS, Errno::EINVAL];
    match attempt {
        Err(error) if error.errno() == lacking || LACKING.contains(&error.errno()) => Ok(false),
        other => other.map(|_| true),
    }
}
