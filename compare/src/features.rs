//! What the device has, and so what programs may use and what the model must be told.

use verbsim::{
    Access, Context, Errno, Error, LinkLayer, LocalPort, Mtu, Need, QpConfig, QpType, Result,
    SendOps,
};

use crate::hazard::Hazard;

/// The receives that a queue is asked to hold.
const RECEIVES: u32 = 8;
/// Far more than a program leaves outstanding: devices free a send's slot at different times.
const SENDS: u32 = 200;
pub const INLINE: u32 = 32;

#[derive(Clone, Debug)]
pub struct Features {
    pub vendor_id: u32,
    pub link_layer: LinkLayer,
    pub mtu: Mtu,
    pub uses_grh: bool,
    pub transports: Vec<QpType>,
    pub entries: u32,
    /// What a QP of each transport really holds. The model is asked for as much.
    receives: Vec<u32>,
    pub srq_receives: u32,
    needs_met: Vec<Need>,
    /// What programs keep clear of.
    pub hazards: &'static [Hazard],
}

impl Features {
    pub const OPTIONAL: [Need; 7] = [
        Need::Atomics,
        Need::AtomicWrite,
        Need::Flush,
        Need::Batch,
        Need::Sqd,
        Need::Srq,
        Need::Windows,
    ];

    pub fn of(context: &Context, avoids_hazards: bool) -> Result<Self> {
        let LocalPort { attr: port, uses_grh, .. } = context.local_port()?;
        let mut features = Self {
            vendor_id: context.attr().vendor_id,
            link_layer: port.link_layer,
            mtu: port.active_mtu,
            uses_grh,
            transports: Vec::new(),
            entries: context.attr().limits.max_sge.min(3),
            receives: Vec::new(),
            srq_receives: 0,
            needs_met: Vec::new(),
            hazards: Hazard::of_maker(context.attr().vendor_id, avoids_hazards),
        };
        for need in Self::OPTIONAL {
            features.needs_met.extend(need.is_met(context)?.then_some(need));
        }
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(1)?);
        for (need, transport) in
            [(Need::Rc, QpType::RC), (Need::Uc, QpType::UC), (Need::Ud, QpType::UD)]
        {
            if need.is_met(context)? {
                let qp = pd.create_qp(&features.qp_config(transport).cq(&cq))?;
                features.transports.push(transport);
                features.receives.push(qp.caps().max_recv_wr);
            }
        }
        if features.transports.is_empty() {
            let cause = format!("{} has no RC, UC or UD QPs", context.name());
            return Err(Error::new(Errno::EOPNOTSUPP, cause));
        }
        if features.has(Need::Srq) {
            features.srq_receives = pd.create_srq(RECEIVES, features.entries)?.query()?.max_wr;
        }
        Ok(features)
    }

    pub fn has(&self, need: Need) -> bool {
        self.needs_met.contains(&need)
    }

    pub fn avoids(&self, hazard: Hazard) -> bool {
        self.hazards.contains(&hazard)
    }

    /// EFA lacks things that no flag advertises.
    pub fn is_efa(&self) -> bool {
        self.link_layer == LinkLayer::UNSPECIFIED
    }

    pub fn qp_config(&self, transport: QpType) -> QpConfig {
        let known = self.transports.iter().position(|&it| it == transport);
        QpConfig::new(transport)
            .depth(SENDS, known.map_or(RECEIVES, |index| self.receives[index]))
            .sges(self.entries, self.entries)
            .inline(INLINE)
            .send_ops(self.batch_ops(transport))
    }

    /// What a batch may hold.
    pub fn batch_ops(&self, transport: QpType) -> SendOps {
        let mut ops = SendOps::of_transport(transport);
        if transport == QpType::RC {
            ops.set(SendOps::ATOMICS, self.has(Need::Atomics));
            ops.set(SendOps::WINDOWS, self.has(Need::Windows));
            ops.set(SendOps::ATOMIC_WRITE, self.has(Need::AtomicWrite));
            ops.set(SendOps::FLUSH, self.has(Need::Flush));
        }
        if self.has(Need::Batch) { ops } else { SendOps::empty() }
    }

    /// `rights`, without those for operations that the device lacks.
    pub fn limit(&self, rights: Access) -> Access {
        let optional = [
            (Need::Atomics, Access::REMOTE_ATOMIC),
            (Need::Windows, Access::MW_BIND),
            (Need::Flush, Access::FLUSH_GLOBAL),
        ];
        let lacking = optional.into_iter().filter(|&(need, _)| !self.has(need));
        rights - lacking.map(|(_, right)| right).collect()
    }
}
