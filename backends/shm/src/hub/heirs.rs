//! Processes that a command has started, and that may yet open a device.
//!
//! Most inherit a connection to the hub. A daemon closes that, and so does Python's `subprocess`,
//! but they still have the variable that leads to the fabric.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::entry::VARIABLE;
use crate::socket::wait_for_any;

/// How often to look where a process cannot be waited for.
const PAUSE: Duration = Duration::from_millis(500);

fn find(address: &[u8]) -> Option<Pid> {
    let assignment = [VARIABLE.as_bytes(), b"=", address].concat();
    std::fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let variables = std::fs::read(entry.path().join("environ")).ok()?;
        variables.split(|&byte| byte == 0).any(|it| it == assignment).then_some(pid)
    })
}

/// Waits for one to end, and says whether there was one.
pub(super) fn outlive_one(address: &[u8]) -> bool {
    let Some(heir) = find(address) else { return false };
    let process = pidfd_open(heir, PidfdFlags::empty()).map_err(std::io::Error::from);
    let watch = |process| wait_for_any(&mut [PollFd::new(&process, PollFlags::IN)]);
    // A process of another PID namespace can be listed under a number that is somebody else's.
    if std::fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into())
        || process.and_then(watch).is_err()
    {
        std::thread::sleep(PAUSE);
    }
    true
}
