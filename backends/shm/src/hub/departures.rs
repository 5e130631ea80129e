//! Members that have hung up, and whose things are still being taken back.
//!
//! When `wait` returns for a process, the kernel has freed all that it had. A hub hears of the end
//! a moment later, so it answers nobody meanwhile: a server that is restarted finds its port free.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::socket::Socket;

const PAUSE: Duration = Duration::from_micros(50);

pub(super) struct Departures(OwnedFd);

impl Departures {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Watches a member's socket and process until they are closed, which must come last.
    pub fn watch(&self, socket: &Socket, process: Option<&OwnedFd>) -> io::Result<()> {
        let name = EventData::new_u64(socket.as_fd().as_raw_fd() as u64);
        process.map(|process| epoll::add(&self.0, process, name, EventFlags::IN)).transpose()?;
        Ok(epoll::add(&self.0, socket, name, EventFlags::RDHUP)?)
    }

    /// Returns when none is left. It fails if `asker` is one, since two would wait for each other.
    pub fn wait(&self, asker: &Socket) -> io::Result<()> {
        loop {
            let mut room = [MaybeUninit::uninit(); 64];
            let (ended, _) = epoll::wait(&self.0, &mut room, Some(&Timespec::default()))?;
            if ended.is_empty() {
                return Ok(());
            }
            if ended.iter().any(|event| event.data.u64() == asker.as_fd().as_raw_fd() as u64) {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            std::thread::sleep(PAUSE);
        }
    }
}
