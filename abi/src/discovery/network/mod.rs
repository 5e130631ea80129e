//! The simulated network interfaces, for programs that ask about the network or use their addresses.
//!
//! Most of these calls are cancellation points. A closure that leads to one is `Fn + Copy`, and is
//! called directly: anything else gives a debug build cleanup code, at which a cancellation aborts.

mod alias;
mod bytes;
mod connections;
mod ethtool;
mod fields;
mod groups;
mod ioctl;
mod kernel;
mod listing;
mod netlink;
mod options;
mod receiving;
mod sending;
mod table;

use std::ffi::c_int;

use verbsim_shm::machine::{Device, Interface, Machine};

use super::{errno, machine};

/// Every interface is up and running.
const FLAGS: c_int = libc::IFF_UP
    | libc::IFF_BROADCAST
    | libc::IFF_RUNNING
    | libc::IFF_MULTICAST
    | libc::IFF_LOWER_UP;
const QUEUE_LEN: u32 = Interface::QUEUE_LEN;
/// The size of `rtnl_link_stats`, which is 24 counters.
const STATISTICS_LEN: usize = 96;

type Port = (&'static Device, &'static Interface);

fn ports() -> impl Iterator<Item = Port> {
    machine().into_iter().flat_map(Machine::interfaces)
}

/// `name` ends at its first zero, if it has one.
fn port_named(name: &[u8]) -> Option<Port> {
    let name = Some(bytes::text(name)).filter(|name| Interface::may_be_named(name))?;
    ports().find(|(_, interface)| interface.id.name.as_bytes() == name)
}

fn port_numbered(index: u32) -> Option<Port> {
    Interface::may_be_numbered(index).then(|| ports().find(|(_, it)| it.id.index == index))?
}
