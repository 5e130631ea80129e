//! Connections by IP address and port: rdma_cm.
//!
//! [`Context::open_cm`] gives a [`Cm`]. That makes [`EventChannel`]s, whose [`Id`]s report to them,
//! and [`SyncId`]s, whose calls wait for their own events. All are `Send + Sync`, and drop in any
//! order.
//!
//! ```
//! use verbsim::cm::{ConnParam, EventKind, PortSpace};
//! use verbsim::{Net, QpConfig, QpState, QpType, Result};
//!
//! # #[cfg(feature = "sim")]
//! verbsim::run(async |net: Net| -> Result<()> {
//!     let (here, there) = (net.host(0)?, net.host(1)?);
//!     let rc = |context: &verbsim::Context| -> Result<_> {
//!         Ok(QpConfig::new(QpType::RC).cq(&context.create_cq(128)?))
//!     };
//!     let cm = there.open_cm()?;
//!     let requests = cm.create_channel()?;
//!     let listener = requests.create_id(PortSpace::TCP)?;
//!     listener.bind((cm.local_ip()?, 7471))?;
//!     listener.listen(16)?;
//!     let address = (cm.local_ip()?, 7471);
//!
//!     let server = net.spawn(async move {
//!         let id = requests.next().await?.take_request()?;
//!         let qp = id.create_qp(&there.alloc_pd()?, &rc(&there)?)?;
//!         id.accept(&ConnParam::new())?;
//!         requests.next().await?.require(EventKind::ESTABLISHED)?;
//!         Ok((id, qp))
//!     });
//!
//!     let id = here.open_cm()?.create_sync_id(PortSpace::TCP)?;
//!     id.resolve(address, std::time::Duration::from_secs(2)).await?;
//!     let qp = id.create_qp(&here.alloc_pd()?, &rc(&here)?)?;
//!     id.connect(&ConnParam::new()).await?;
//!     assert_eq!(qp.state()?, QpState::RTS);
//!     server.await;
//!     Ok(())
//! });
//! ```

mod channel;
mod id;
mod sync;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use channel::{Event, EventChannel};
pub use id::Id;
pub use sync::SyncId;
pub use verbsim_api::cm::{
    Binding, ConnParam, EventKind, IdHandle, IdInfo, IdOption, JoinKind, PortSpace, RejectReason,
    UdParam,
};

use super::Context;
use crate::raw::cm::{Library, Manager};
use crate::{Errno, Error, Result};

/// The connection manager of a context's host. Clones are the same one.
#[derive(Clone)]
pub struct Cm(Arc<Inner>);

struct Inner {
    // Fields drop in order, and the manager must go before its context.
    library: Library,
    context: Context,
}

impl Context {
    /// Opens its host's connection manager; `EOPNOTSUPP` if the device has none.
    pub fn open_cm(&self) -> Result<Cm> {
        // SAFETY: `Inner` drops the manager before the context.
        let manager = unsafe { self.verbs().connection_manager() }?;
        Ok(Cm(Arc::new(Inner { library: Library::new(manager), context: self.clone() })))
    }
}

impl Cm {
    /// The IP addresses of the context's [port](Context::local_port), IPv4 first, without the
    /// link-local ones. On InfiniBand they are those of IPoIB.
    pub fn local_ips(&self) -> Result<Vec<IpAddr>> {
        let port = self.context().local_port()?;
        let mut ips = self.manager().addresses(port.number)?;
        ips.sort_by_key(|ip| (ip.is_ipv6(), *ip != port.gid.gid.ip()));
        Ok(ips)
    }

    /// The first of [`local_ips`](Self::local_ips); `EADDRNOTAVAIL` if there is none.
    pub fn local_ip(&self) -> Result<IpAddr> {
        self.local_ips()?.first().copied().ok_or_else(|| {
            let cause = format!("the port of {} has no IP address", self.context().name());
            Error::new(Errno::EADDRNOTAVAIL, cause)
        })
    }

    /// The context that it was opened from, and whose clock its waits use.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    fn library(&self) -> &Library {
        &self.0.library
    }

    fn manager(&self) -> &dyn Manager {
        self.library().manager()
    }
}

impl fmt::Debug for Cm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cm({:?})", self.context().name())
    }
}
