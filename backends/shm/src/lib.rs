//! The fabric between processes. It serves `verbsim run`, and is not a stable interface.
//!
//! Each process that opens a device is a [`Member`], and runs the model for its own objects. Members
//! send each other packets through rings in shared memory. One *hub* process plays the kernel: it
//! hands out QP numbers and rings, runs rdma_cm, and tells the others when a member has ended.
#![cfg(target_os = "linux")]

mod attachment;
mod entry;
mod hub;
mod line;
pub mod machine;
mod manager;
mod member;
pub mod memory;
mod operator;
mod process;
mod protocol;
mod recording;
mod scenario;
mod settings;
mod shared;
mod socket;
mod topology;
mod uplink;
mod vigil;

pub use entry::{HOST_VARIABLE, Ticket, VARIABLE as FABRIC_VARIABLE, enter, enter_as, networks_in};
pub use hub::{is_hub, serve};
pub use member::{DeviceInfo, Member, OpenMemory, before_exit};
pub use operator::{FabricStatus, ProcessStatus, RunningFabric};
pub use process::{Lasting, generation, keep_in_sight};
pub use settings::{DeviceSettings, Settings};
pub use verbsim_sim::remote::lock;
