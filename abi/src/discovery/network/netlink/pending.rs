//! The answers that wait to be read in this process.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::super::kernel::{Outcome, Socket};
use super::answer::Exchange;
use crate::entry::lock;

struct Pending {
    fd: c_int,
    socket: (u64, u64),
    exchange: Exchange,
    /// How many of its datagrams have been read.
    read: usize,
}

/// It is never freed. The child of a `fork` makes its own, and takes no lock of its parent's.
struct Table {
    process: u32,
    pending: Mutex<Vec<Pending>>,
}

static CURRENT: AtomicPtr<Table> = AtomicPtr::new(null_mut());

impl Table {
    fn of(table: *mut Self) -> Option<&'static Self> {
        // SAFETY: a table that has been stored is never freed.
        unsafe { table.as_ref() }.filter(|table| table.process == std::process::id())
    }

    fn existing() -> Option<&'static Self> {
        Self::of(CURRENT.load(Ordering::Acquire))
    }

    fn current() -> &'static Self {
        loop {
            let old = CURRENT.load(Ordering::Acquire);
            if let Some(table) = Self::of(old) {
                return table;
            }
            verbsim_shm::keep_in_sight(old);
            let new = Self { process: std::process::id(), pending: Mutex::default() };
            let new = Box::into_raw(Box::new(new));
            if CURRENT.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// Signals wait meanwhile, since a handler may use netlink too.
    fn with<T>(&self, work: impl FnOnce(&mut Vec<Pending>) -> T) -> T {
        let _blocked = BlockedSignals::new();
        work(&mut lock(&self.pending))
    }
}

struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    fn new() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: zeros are a set, and both are valid for writes.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            // The program's buffers are written meanwhile, and it may handle faults in them.
            libc::sigdelset(all.as_mut_ptr(), libc::SIGSEGV);
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is whole.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}

/// Forgets those whose sockets were closed, or read past the hooks: the kernel answers at once, so the
/// others' are readable. It comes before every request, whose answer could be taken for an old one's.
pub fn forget_stale() {
    let is_current = |it: &Pending| {
        let socket = Socket::new(it.fd).filter(|socket| socket.identity() == Some(it.socket));
        socket.is_some_and(Socket::is_readable)
    };
    Table::existing().inspect(|table| table.with(|pending| pending.retain(is_current)));
}

/// Keeps the exchanges if `send` succeeds. No reader sees the kernel's answers before that.
pub fn add(
    fd: c_int,
    socket: Socket,
    exchanges: Vec<Exchange>,
    send: impl FnOnce() -> Outcome<usize>,
) -> Option<Outcome<usize>> {
    let identity = socket.identity()?;
    Some(Table::current().with(|pending| {
        let waiting = |exchange| Pending { fd, socket: identity, exchange, read: 0 };
        send().inspect(|_| pending.extend(exchanges.into_iter().map(waiting)))
    }))
}

pub fn has_any(socket: Socket) -> bool {
    let has_one = |pending: &mut Vec<Pending>| {
        let identity = socket.identity();
        pending.iter().any(|it| Some(it.socket) == identity)
    };
    Table::existing().is_some_and(|table| table.with(has_one))
}

/// If one of ours is the socket's next datagram, hands it to `give`, and says if it is the last in place
/// of the kernel's.
pub fn deliver(
    socket: Socket,
    is_peek: bool,
    give: impl FnOnce(&[u8], bool) -> Outcome<usize>,
) -> Option<Outcome<usize>> {
    let (table, identity) = (Table::existing()?, socket.identity()?);
    table.with(|pending| {
        let mut waiting =
            pending.iter().enumerate().filter(|(_, it)| it.socket == identity).peekable();
        let real = waiting.peek().and_then(|_| socket.peek())?;
        let (at, datagrams) =
            waiting.find_map(|(at, it)| Some((at, it.exchange.in_place_of(&real)?)))?;
        let read = pending[at].read;
        let is_last = read + 1 == datagrams.len();
        let outcome = give(datagrams.get(read)?, is_last);
        match outcome {
            Ok(_) if !is_peek && is_last => drop(pending.remove(at)),
            Ok(_) if !is_peek => pending[at].read += 1,
            _ => {}
        }
        Some(outcome)
    })
}
