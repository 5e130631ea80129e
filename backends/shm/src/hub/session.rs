//! The hub's side of one connection.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{PidfdFlags, pidfd_open};
use serde::Serialize;
use verbsim_api::{Errno, Error, Result};
use verbsim_sim::remote::MemberId;

use super::Hub;
use super::exchange::{Exchange, Mailbox};
use super::managers::Managers;
use crate::protocol::{Failure, Request, Role, VERSION};
use crate::socket::Socket;
use crate::{Settings, lock};

pub(super) fn serve(hub: &Hub, socket: &Socket) -> io::Result<()> {
    let (version, _) = socket.receive::<String>()?;
    socket.send(&VERSION, None)?;
    if version != VERSION {
        return Ok(());
    }
    match socket.receive()?.0 {
        Role::Command(settings) => serve_command(hub, socket, settings),
        Role::Member => {
            let exchange = lock(&hub.exchange).clone();
            exchange.map_or(Ok(()), |exchange| serve_member(hub, &exchange, socket))
        }
    }
}

fn reply(socket: &Socket, answer: Result<impl Serialize>) -> io::Result<()> {
    socket.send(&answer.map_err(Failure::from), None)
}

/// Lasts while the command's process lives, or anything has inherited its end of the socket.
fn serve_command(hub: &Hub, socket: &Socket, settings: Option<Settings>) -> io::Result<()> {
    // It fails on old kernels, and across PID namespaces. Then the socket alone decides.
    let process =
        socket.peer().ok().and_then(|peer| pidfd_open(peer.pid, PidfdFlags::empty()).ok());
    let entered = set_up(hub, settings);
    let is_in = entered.is_ok();
    reply(socket, entered)?;
    let ends = [
        Some((socket.as_fd(), PollFlags::RDHUP)),
        process.as_ref().map(|it| (it.as_fd(), PollFlags::IN)),
    ];
    for (descriptor, end) in ends.into_iter().flatten().filter(|_| is_in) {
        let watched = &mut [PollFd::from_borrowed_fd(descriptor, end)];
        rustix::io::retry_on_intr(|| rustix::event::poll(watched, None))?;
    }
    Ok(())
}

fn set_up(hub: &Hub, settings: Option<Settings>) -> Result<()> {
    let mut exchange = lock(&hub.exchange);
    let Some(running) = &*exchange else {
        *exchange = Some(Arc::new(Mutex::new(Exchange::new(settings.unwrap_or_default())?)));
        return Ok(());
    };
    let running = lock(running).settings().clone();
    match settings.filter(|asked| *asked != running) {
        None => Ok(()),
        Some(asked) => {
            Err(Error::new(Errno::EEXIST, format!("it runs with {running}, not {asked}")))
        }
    }
}

/// A member's place in the exchange, which it gives up however its session ends.
struct Seat<'a> {
    exchange: &'a Mutex<Exchange>,
    id: MemberId,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        lock(self.exchange).leave(self.id);
    }
}

fn serve_member(hub: &Hub, exchange: &Mutex<Exchange>, socket: &Socket) -> io::Result<()> {
    hub.departures.watch(socket)?;
    let joined = lock(exchange).join();
    let (welcome, memory, mailbox) = match joined {
        Ok(joined) => joined,
        Err(error) => return reply(socket, Err::<(), _>(error)),
    };
    let seat = Seat { exchange, id: welcome.id };
    socket.send(&Ok::<_, Failure>(welcome), Some(memory.as_fd()))?;
    drop(memory);
    // They go before the seat, whose end sends the news of the groups that they leave.
    let mut managers = Managers::new(Arc::clone(&mailbox));
    loop {
        let (request, _) = socket.receive()?;
        hub.departures.wait(socket)?;
        answer(request, socket, &seat, &mailbox, &mut managers)?;
    }
}

/// The exchange is never locked while the socket is written, since a member may be stopped.
fn answer(
    request: Request,
    socket: &Socket,
    seat: &Seat<'_>,
    mailbox: &Mailbox,
    managers: &mut Managers,
) -> io::Result<()> {
    fn locked<T>(seat: &Seat<'_>, work: impl FnOnce(&mut Exchange) -> T) -> T {
        let mut exchange = lock(seat.exchange);
        let result = work(&mut exchange);
        exchange.post_news();
        result
    }
    let id = seat.id;
    match request {
        Request::Attend => {
            locked(seat, |it| it.registry.attend(id));
            reply(socket, Ok(()))
        }
        Request::Registry(asked) => reply(socket, locked(seat, |it| it.registry.answer(id, asked))),
        Request::Reach(block) => reply(socket, locked(seat, |it| it.reach(id, block))),
        Request::Release(ring) => {
            locked(seat, |it| it.release(id, ring));
            reply(socket, Ok(()))
        }
        Request::Notices => reply(socket, Ok(mailbox.take_some())),
        Request::Cm(which, call) => {
            let answer = locked(seat, |it| managers.call(&it.registry, which, *call));
            reply(socket, answer)
        }
    }
}
