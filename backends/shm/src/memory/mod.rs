//! The memory of a program that verbsim knows nothing about.

use verbsim_api::Result;
use verbsim_sim::remote::HostMemory;

/// The way to this process's memory, for a new member. In the child of a `fork` it starts afresh.
pub(crate) fn open(_enforces_memlock: bool) -> Result<Box<dyn HostMemory>> {
    Ok(verbsim_sim::remote::trusted_memory())
}
