//! The safe handles. Each child holds its parents, so an object outlives all that use it.
//!
//! This is where the crate's `unsafe` lives. Its blocks rest on two facts: a raw handle is live for
//! as long as the value that holds it, and is only ever passed to the context that made it.
#![allow(unsafe_code)]

mod ah;
pub mod cm;
mod context;
mod cq;
mod device_memory;
mod direct;
pub mod ethernet;
mod leftovers;
mod mr;
mod multicast;
mod pages;
mod pd;
mod qp;
mod qp_config;
mod region;
mod srq;
mod wait;
mod window;
mod xrcd;

use std::io::{self, Write};

pub use ah::Ah;
pub use context::Context;
pub use cq::{Channel, Cq, CqConfig};
pub use device_memory::DeviceMemory;
pub use mr::Mr;
pub use pd::{Pd, ThreadDomain};
pub use qp::{Batch, Qp};
pub use qp_config::QpConfig;
pub use region::{Region, RegionConfig, Rereg};
pub use srq::Srq;
pub use window::Window;
pub use xrcd::Xrcd;

use crate::Result;

/// A drop cannot fail or panic. An object that the device will not give up is leaked, aloud.
fn report_leak(destroyed: Result<()>) {
    if let Err(error) = destroyed {
        _ = writeln!(
            io::stderr(),
            "verbsim: leaking an object that could not be destroyed: {error:?}"
        );
    }
}
