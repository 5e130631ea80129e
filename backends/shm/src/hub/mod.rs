//! The hub: a process that the first command starts, and that ends when nobody needs it.

mod departures;
mod exchange;
mod heirs;
mod managers;
mod operator;
mod session;
mod showroom;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::SocketAddrUnix;
use rustix::net::sockopt::socket_acceptconn;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use verbsim_sim::record::Sink;

use crate::socket::Socket;
use crate::{lock, process};
use departures::Departures;
use exchange::Exchange;
use showroom::Showroom;

const NAME: &str = "verbsim-hub";
const TUNABLES: &str = "GLIBC_TUNABLES";
/// How long it waits when it has run out of descriptors or threads.
const PAUSE: Duration = Duration::from_millis(10);

struct Hub {
    address: Vec<u8>,
    departures: Departures,
    clients: Mutex<usize>,
    /// The first command sets it up.
    exchange: Mutex<Option<Arc<Mutex<Exchange>>>>,
    showroom: Mutex<Showroom>,
}

/// The hub ends with the last of these.
struct Client(Arc<Hub>);

impl Drop for Client {
    fn drop(&mut self) {
        let mut clients = lock(&self.0.clients);
        let mut may_have_heirs = true;
        while *clients == 1 && may_have_heirs {
            drop(clients);
            may_have_heirs = heirs::outlive_one(&self.0.address);
            clients = lock(&self.0.clients);
        }
        *clients -= 1;
        if *clients == 0 {
            lock(&self.0.showroom).close();
            let exchange = lock(&self.0.exchange).clone();
            let scribe = exchange.and_then(|exchange| lock(&exchange).scribe.clone());
            _ = scribe.map(|mut scribe| scribe.finish());
            std::process::exit(0);
        }
    }
}

/// Runs this program again, as the hub of `listener`.
pub(crate) fn start(listener: OwnedFd) -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(NAME).current_dir("/").env_remove("LD_PRELOAD").env_remove(crate::entry::VARIABLE);
    command.env(TUNABLES, without_thread_caches(std::env::var_os(TUNABLES)));
    command.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null());
    process::spawn_detached(command)
}

/// malloc's cache in each of the hub's long-lived threads fills so slowly that it looks like a
/// leak, and doubles the hub's memory. Of two settings of a tunable, the last holds.
fn without_thread_caches(inherited: Option<OsString>) -> OsString {
    let mut tunables = inherited.unwrap_or_default();
    if !tunables.is_empty() {
        tunables.push(":");
    }
    tunables.push("glibc.malloc.tcache_count=0");
    tunables
}

/// Whether [`enter`](crate::enter) started this process, which must then call [`serve`] before
/// anything else.
pub fn is_hub() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// Runs a fabric's hub until nobody needs it.
#[allow(unsafe_code)]
pub fn serve() -> ExitCode {
    // SAFETY: the process has done nothing yet.
    unsafe { process::shed_inheritance() };
    for resource in [Resource::Nofile, Resource::Fsize] {
        let most = getrlimit(resource).maximum;
        _ = setrlimit(resource, Rlimit { current: most, maximum: most });
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let listener = io::stdin();
    let (Ok(true), Ok(departures)) = (socket_acceptconn(&listener), Departures::new()) else {
        return ExitCode::FAILURE;
    };
    let name =
        rustix::net::getsockname(&listener).ok().and_then(|it| SocketAddrUnix::try_from(it).ok());
    let address =
        name.as_ref().and_then(SocketAddrUnix::abstract_name).unwrap_or_default().to_vec();
    let (clients, exchange, showroom) = Default::default();
    let hub = Arc::new(Hub { address, departures, clients, exchange, showroom });
    loop {
        let served = Socket::accept(listener.as_fd()).and_then(|socket| {
            *lock(&hub.clients) += 1;
            let client = Client(Arc::clone(&hub));
            // Each has a thread, so one that is stopped half way through a request holds up nobody.
            std::thread::Builder::new().spawn(move || {
                _ = session::serve(&client.0, &socket);
                // The last client may wait for long, and others for its socket to close.
                drop(socket);
                drop(client);
            })
        });
        if served.is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied) {
            std::thread::sleep(PAUSE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::without_thread_caches;

    #[test]
    fn thread_caches_are_turned_off_after_the_users_tunables() {
        assert_eq!(without_thread_caches(None), "glibc.malloc.tcache_count=0");
        assert_eq!(without_thread_caches(Some("".into())), "glibc.malloc.tcache_count=0");
        assert_eq!(
            without_thread_caches(Some("glibc.pthread.rseq=0".into())),
            "glibc.pthread.rseq=0:glibc.malloc.tcache_count=0"
        );
    }
}
