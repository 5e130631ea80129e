//! The answers that wait to be read in this process.

use std::ffi::c_int;

use super::super::kernel::{Outcome, Socket};
use super::super::table::{Record, Table};
use super::answer::Exchange;

#[derive(Clone)]
struct Pending {
    exchange: Exchange,
    /// How many of its datagrams have been read.
    read: usize,
}

static PENDING: Table<Pending> = Table::new();

/// Forgets those whose sockets were closed, or read past the hooks: the kernel answers at once, so the
/// others' are readable. It comes before every request, whose answer could be taken for an old one's.
pub fn forget_stale() {
    PENDING.with_existing(|all| all.retain(|it| it.open_socket().is_some_and(Socket::is_readable)));
}

/// Keeps the exchanges if `send` succeeds. No reader sees the kernel's answers before that.
pub fn add(
    fd: c_int,
    socket: Socket,
    exchanges: Vec<Exchange>,
    send: impl FnOnce() -> Outcome<usize>,
) -> Option<Outcome<usize>> {
    let socket = socket.identity()?;
    let waiting = |exchange| Record { fd, socket, value: Pending { exchange, read: 0 } };
    PENDING.with(|all| send().inspect(|_| all.extend(exchanges.into_iter().map(waiting))))
}

pub fn has_any(socket: Socket) -> bool {
    let identity = socket.identity();
    PENDING.with_existing(|all| all.iter().any(|it| Some(it.socket) == identity)) == Some(true)
}

/// If one of ours is the socket's next datagram, hands it to `give`, and says if it is the last in place
/// of the kernel's.
pub fn deliver(
    socket: Socket,
    is_peek: bool,
    give: impl FnOnce(&[u8], bool) -> Outcome<usize>,
) -> Option<Outcome<usize>> {
    PENDING.with_existing(|all| {
        let identity = socket.identity()?;
        let mut waiting = all.iter().enumerate().filter(|(_, it)| it.socket == identity).peekable();
        let real = waiting.peek().and_then(|_| socket.peek())?;
        let (at, datagrams) =
            waiting.find_map(|(at, it)| Some((at, it.value.exchange.in_place_of(&real)?)))?;
        let read = all[at].value.read;
        let is_last = read + 1 == datagrams.len();
        let outcome = give(datagrams.get(read)?, is_last);
        match outcome {
            Ok(_) if !is_peek && is_last => drop(all.remove(at)),
            Ok(_) if !is_peek => all[at].value.read += 1,
            _ => {}
        }
        Some(outcome)
    })?
}
