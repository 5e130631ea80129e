//! Wakes tasks when a descriptor can be read or a time has come, under any executor or none.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use verbsim_api::{Result, WatchId};

/// One clock for the whole process, so that times from different contexts compare.
pub fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

#[derive(Clone, Copy)]
pub enum Awaited {
    Readable(RawFd),
    Time(Duration),
}

#[derive(Default)]
struct State {
    last_id: u64,
    watches: BTreeMap<WatchId, (Awaited, Waker)>,
    /// Interrupts the thread's wait. The thread runs while this is set.
    bell: Option<Arc<OwnedFd>>,
}

/// Its thread starts with the first watch, and ends when it is dropped.
#[derive(Default)]
pub struct Reactor(Arc<Mutex<State>>);

impl Reactor {
    /// The id of a watch that has already fired.
    pub const FIRED: WatchId = WatchId(0);

    pub fn watch(&self, awaited: Awaited, waker: Waker) -> Result<WatchId> {
        let mut state = self.0.lock();
        if state.bell.is_none() {
            let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
            let bell = Arc::new(eventfd(0, flags).map_err(io::Error::from)?);
            let (shared, heard) = (Arc::clone(&self.0), Arc::clone(&bell));
            thread::Builder::new()
                .name("verbsim-wait".into())
                .spawn(move || serve(&shared, &heard))?;
            state.bell = Some(bell);
        }
        state.last_id += 1;
        let id = WatchId(state.last_id);
        state.watches.insert(id, (awaited, waker));
        ring(state.bell.as_deref());
        Ok(id)
    }

    pub fn unwatch(&self, id: WatchId) {
        // Dropping a waker can run the user's code, so the lock is released first.
        let watch = self.0.lock().watches.remove(&id);
        drop(watch);
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        ring(self.0.lock().bell.take().as_deref());
    }
}

fn ring(bell: Option<&OwnedFd>) {
    if let Some(bell) = bell {
        // It fails only when the counter is full, and then the bell is ringing already.
        _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
    }
}

fn serve(shared: &Mutex<State>, bell: &OwnedFd) {
    let readable = |fd: RawFd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    loop {
        let (mut fds, mut deadline) = (vec![readable(bell.as_raw_fd())], Duration::MAX);
        {
            let state = shared.lock();
            if state.bell.is_none() {
                return;
            }
            for (awaited, _) in state.watches.values() {
                match *awaited {
                    Awaited::Readable(fd) => fds.push(readable(fd)),
                    Awaited::Time(at) => deadline = deadline.min(at),
                }
            }
        }
        let wait = deadline.saturating_sub(now()).min(Duration::from_secs(3600));
        let wait =
            libc::timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos() as _ };
        // SAFETY: both pointers are valid for the call. A descriptor that has been closed since
        // its watch ended is only reported as such, and at worst wakes a task early.
        unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, &wait, std::ptr::null()) };
        _ = rustix::io::read(bell, &mut [0; 8]);

        let time = now();
        let is_due = |_: &WatchId, (awaited, _): &mut (Awaited, Waker)| match *awaited {
            Awaited::Readable(fd) => {
                fds.iter().any(|polled| polled.fd == fd && polled.revents != 0)
            }
            Awaited::Time(at) => at <= time,
        };
        let due: Vec<_> = shared.lock().watches.extract_if(.., is_due).collect();
        due.into_iter().for_each(|(_, (_, waker))| waker.wake());
    }
}
