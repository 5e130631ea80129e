//! rdma_cm. Every port is an ephemeral one, so that tests can share a machine.

mod binding;
mod channels;
mod connecting;
mod ending;
mod lookups;
pub mod multicast;
mod own_qps;
pub mod rig;
mod traffic;
