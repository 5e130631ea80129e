//! What `verbsim-shm` needs to spread a fabric over processes. It is not a stable interface.

pub use crate::fabric::hosts::position_of_host;
pub use crate::fabric::lock;
pub use crate::fabric::pace::TIME_SCALES;
pub use crate::fabric::process_memory::{Guard, map_file};
#[cfg(feature = "fuzzing")]
pub use crate::fabric::remote::fuzzing::{Process, forge};
pub use crate::fabric::remote::{
    Answer, Bulk, CatchUp, Condition, Counts, Incoming, Keepsake, MemberId, News, Node, Pressure,
    Question, Registry, Rest, Uplink,
};
pub use crate::fault::text::{USAGE as FAULT_USAGE, duration as parse_duration};
pub use crate::model::memory::{
    Backing, Hold, HostMemory, Mapping, PinId, Span, Unmapped, pair_up,
};
pub use crate::model::{Block, Counter};
pub use crate::scenario::{DEFAULT_SUBNETS, DevicePlan, HostPlan, PortPlan, check_device_name};

/// Memory whose registrations are trusted.
pub fn trusted_memory() -> Box<dyn HostMemory> {
    Box::new(crate::fabric::ProcessMemory::default())
}
