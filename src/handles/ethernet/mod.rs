//! Raw Ethernet: steering rules, their counters, and the work queues that RSS spreads frames over.
//!
//! A `RAW_PACKET` QP sends whole frames, and receives none until a [`Flow`] steers some to it. It
//! needs `CAP_NET_RAW`, and so does a flow.
//!
//! ```
//! # #[cfg(feature = "sim")]
//! # fn main() -> verbsim::Result<()> {
//! use verbsim::sim::{Fabric, Profile};
//! use verbsim::{Access, EthMatch, FlowRule, Match, Net, QpConfig, QpType, Recv, Wr};
//!
//! let net = Net::simulated(&Fabric::builder().privileged(true).build()?, Profile::roce())?;
//! let (client, server) = net.pair(&QpConfig::new(QpType::RAW_PACKET))?;
//! let mac = server.context.mac_address(1)?;
//! let rule = FlowRule::new(1).matching(Match::Eth(EthMatch::any().dst(mac)));
//! let _flow = server.qp.create_flow(&rule)?;
//!
//! let (outbox, inbox) = (client.region(64, Access::empty())?, server.region(64, Access::FULL)?);
//! outbox.write(0, &mac)?;
//! server.qp.post_recv(Recv::new(inbox.slice(..)))?;
//! client.qp.post(Wr::send(outbox.slice(..)))?;
//! assert_eq!(server.cq.wait()?.success()?.byte_len, 64);
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "sim"))]
//! # fn main() {}
//! ```

mod counters;
mod flow;
mod table;
mod work_queue;

pub use counters::Counters;
pub use flow::Flow;
pub use table::IndirectionTable;
pub use work_queue::{WorkQueue, WqConfig};

use super::{Context, Qp};
use crate::{Errno, Error, Gid, GidType, RateLimit, Result};

impl Context {
    /// An Ethernet port's own address, which its default GID spells. `ENODATA` without that GID,
    /// as on InfiniBand.
    pub fn mac_address(&self, port: u8) -> Result<[u8; 6]> {
        const UNIVERSAL_BIT: u8 = 0x02;
        let gids = self.query_gids(port)?;
        let mut roce = gids.iter().filter(|entry| entry.gid_type != GidType::IB);
        let mac = roce.find_map(|entry| match entry.gid {
            Gid([0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f]) => {
                Some([a ^ UNIVERSAL_BIT, b, c, d, e, f])
            }
            _ => None,
        });
        mac.ok_or_else(|| {
            let cause = format!("{} port {port} has no GID made from a MAC address", self.name());
            Error::new(Errno::ENODATA, cause)
        })
    }
}

impl Qp {
    /// Paces a raw packet QP that is in RTS; `EINVAL` for a rate outside the device's
    /// [`Limits`](crate::Limits), and for a burst size without a rate.
    pub fn set_rate_limit(&self, limit: RateLimit) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.context().verbs().set_rate_limit(self.handle(), &limit) }
    }
}
