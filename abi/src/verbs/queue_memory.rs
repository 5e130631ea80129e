//! The variables by which mlx5's provider is told where to put its queues.

use std::io;

use verbsim_api::Result;

use super::context::Context;
use super::device::Family;

/// What the provider takes at a time.
const SEGMENT_BYTES: usize = 2 << 20;

/// Fails if `variable` demands huge pages and the process cannot get any. The queues are the
/// model's, so the pages are given back at once.
pub fn check(context: &Context, variable: &str) -> Result<()> {
    let demands = || std::env::var_os(variable).is_some_and(|it| it.eq_ignore_ascii_case("HUGE"));
    if context.device.family != Family::Mlx5 || !demands() {
        return Ok(());
    }
    // SAFETY: the segment is new, and is removed without having been attached.
    unsafe {
        let segment = libc::shmget(libc::IPC_PRIVATE, SEGMENT_BYTES, libc::SHM_HUGETLB | 0o600);
        if segment < 0 {
            return Err(io::Error::last_os_error().into());
        }
        libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
    }
    Ok(())
}
