//! A process's place in the fabric, from its first open context to the close of its last.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::{Pid, getpid};
use rustix::thread::{CapabilitySet, Timespec};
use verbsim_api::Result;
use verbsim_sim::record::{Batch, Process, Sink};
use verbsim_sim::remote::{Node, Rest};

use crate::line::Line;
use crate::member::OpenMemory;
use crate::process::{DeafThread, Descriptor};
use crate::protocol::{Role, Welcome};
use crate::recording::Courier;
use crate::shared::{Arena, Bell, Bells, Share};
use crate::uplink::Links;
use crate::vigil::Vigil;

/// An exit waits this long for the device's thread, which may need a lock that the exiting one holds.
const EXIT_PATIENCE: Duration = Duration::from_millis(250);
const EXIT_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };
/// Keeps the seeds of neighbouring runs' processes apart.
const SEED_SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) struct Attachment {
    pid: Pid,
    core: Arc<Core>,
    threads: Vec<DeafThread>,
    courier: Option<Courier>,
}

/// What its threads share.
struct Core {
    node: Node,
    line: Arc<Line>,
    bell: Bell,
    is_ending: AtomicBool,
    drains_asked: AtomicU32,
    drains_done: AtomicU32,
}

/// Whether libibverbs would take the kernel's refusal to destroy an object of a removed device for
/// a success.
fn may_destroy_orphans() -> bool {
    let is_on = |name| std::env::var_os(name).is_some_and(|value| value != "0");
    ["RDMAV_ALLOW_DISASSOC_DESTROY", "MLX4_DEVICE_FATAL_CLEANUP"].into_iter().any(is_on)
}

impl Attachment {
    pub fn new(address: &str, host: usize, open_memory: OpenMemory) -> Result<Self> {
        let line = Arc::new(Line::connect(address)?);
        let (Welcome { id, bell, topology, uptime, recording }, file) =
            line.introduce(&Role::Member(host))?;
        let welcomed = Instant::now();
        let file = file.ok_or(rustix::io::Errno::MFILE).and_then(Descriptor::hidden);
        let arena = Arena::from(file.map_err(std::io::Error::from)?);
        let (bells, share) = (Bells::map(&arena)?, Share::map(&arena, bell)?);
        let bell = bells.get(bell);
        bell.take_over();
        let links = Box::new(Links::new(Arc::clone(&line), arena, bells, bell.clone(), share));
        // Processes that drew alike would lose their packets in step.
        let seed = topology.settings.seed.unwrap_or(0).wrapping_mul(SEED_SPREAD).wrapping_add(id.0);
        let builder = topology.settings.builder(CapabilitySet::NET_RAW).seed(seed);
        let builder = builder.refuses_orphans(!may_destroy_orphans());
        let memory = open_memory(topology.settings.enforces_memlock)?;
        let node =
            Node::new((&builder, &topology.hosts), uptime + welcomed.elapsed(), memory, links)?;

        let courier = recording.map(|terms| Courier { line: Arc::clone(&line), terms });
        let process = Process { number: id.0 as u32, pid: std::process::id() };
        courier.iter().for_each(|courier| node.record(Box::new(courier.clone()), process));

        let (is_ending, drains_asked, drains_done) = Default::default();
        let core = Arc::new(Core { node, line, bell, is_ending, drains_asked, drains_done });
        let mut attachment = Self { pid: getpid(), core, threads: Vec::new(), courier };
        attachment.spawn(c"verbsim-nic", Core::serve)?;
        attachment.spawn(c"verbsim-watch", Core::watch_hub)?;
        Ok(attachment)
    }

    fn spawn(&mut self, name: &CStr, work: fn(&Core)) -> Result<()> {
        let core = Arc::clone(&self.core);
        self.threads.push(DeafThread::spawn(name, move || work(&core))?);
        Ok(())
    }

    pub fn node(&self) -> &Node {
        &self.core.node
    }

    /// Has the device answer all that has arrived, as a NIC would have by now. It neither locks nor
    /// allocates, so a signal handler may call it. In the child of a `vfork` it does nothing.
    pub fn finish_answering(&self) {
        if getpid() != self.pid {
            return;
        }
        let asked = self.core.drains_asked.fetch_add(1, SeqCst) + 1;
        self.core.bell.ring(true);
        let began = Instant::now();
        while self.core.drains_done.load(SeqCst) < asked && began.elapsed() < EXIT_PATIENCE {
            _ = rustix::thread::nanosleep(&EXIT_PAUSE);
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.core.is_ending.store(true, SeqCst);
        self.core.bell.ring(true);
        let mut threads = self.threads.drain(..);
        // The device's thread ends first, or it would take the hang-up for the hub's end.
        drop(threads.next());
        // For the news of a write of the hub's own that has failed.
        self.courier.iter_mut().for_each(|courier| courier.write(&Batch::default()));
        self.core.line.hang_up();
        drop(threads.next());
    }
}

impl Core {
    /// The device's work, while the program is not polling.
    fn serve(&self) {
        let mut vigil = Vigil::default();
        loop {
            self.bell.reset();
            if self.is_ending.load(SeqCst) {
                return;
            }
            let asked = self.drains_asked.load(SeqCst);
            if asked != self.drains_done.load(SeqCst) {
                self.node.drain();
                self.drains_done.store(asked, SeqCst);
            }
            let (rest, is_in_demand) = self.node.serve();
            match rest {
                Rest::Not => {}
                _ if is_in_demand && vigil.is_due() && vigil.keep(|| self.bell.has_rung()) => {}
                Rest::For(longest) => self.rest(longest),
                Rest::UntilWoken => self.bell.sleep(None),
            }
        }
    }

    fn rest(&self, longest: Duration) {
        let mut next = Some(longest);
        while next.is_some() {
            self.bell.sleep(next);
            next = self.node.further_rest().filter(|_| !self.bell.has_rung());
        }
    }

    fn watch_hub(&self) {
        self.line.wait_for_hang_up();
        // Asking for the notices then shows that it has gone.
        if !self.is_ending.load(SeqCst) {
            self.bell.post();
        }
    }
}
