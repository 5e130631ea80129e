//! What `verbsim-shm` needs to spread a fabric over processes. It is not a stable interface.

use crate::Fabric;
pub use crate::fabric::process_memory::{Guard, map_file};
pub use crate::model::memory::{
    Backing, Hold, HostMemory, Mapping, PinId, Span, Unmapped, pair_up,
};

/// Memory whose registrations are trusted.
pub fn trusted_memory() -> Box<dyn HostMemory> {
    Box::new(crate::fabric::ProcessMemory::default())
}

/// Has a new fabric reach memory through `memory`.
pub fn with_memory(fabric: Fabric, memory: Box<dyn HostMemory>) -> Fabric {
    fabric.set_memory(memory);
    fabric
}
