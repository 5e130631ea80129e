//! What a process says about itself: explanations and findings on standard error, and findings in
//! the files that `verbsim run` reads.
//!
//! It is called under the fabric's lock, so nothing here calls a verb or waits without a limit.

mod calls;
mod census;
mod folding;
mod log;
mod stderr;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use rustix::process::{Pid, getpid};
use verbsim_sim::reporting::{Findings, Listener, STRICT_STATUS, Sighting};
use verbsim_sim::{FindingKind, Hashing, Severity};

pub use calls::{explain_failed_call, take_inner_failure, within_call};
use census::Census;
pub use census::{enter, leave};
use folding::Repeats;
use log::Log;
use stderr::Stderr;

use crate::entry::lock;

unsafe extern "C" {
    static program_invocation_short_name: *const c_char;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

/// Later than any `atexit` handler, and than the destructors of the libraries that use ours.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// The child of a `fork` starts one of its own, since the parent's may be locked.
static CURRENT: AtomicPtr<(Pid, Mutex<Reporter>)> = AtomicPtr::new(std::ptr::null_mut());

thread_local!(static IS_REPORTING: Cell<bool> = const { Cell::new(false) });

struct Reporter {
    stderr: Stderr,
    log: Log,
    repeats: Repeats,
    findings: Findings,
    census: Census,
}

impl Reporter {
    fn new(pid: Pid) -> Self {
        // SAFETY: libc keeps it pointing to a string.
        let name = unsafe { program_invocation_short_name.as_ref().map(|it| CStr::from_ptr(it)) };
        let program = name.unwrap_or_default().to_string_lossy();
        let (stderr, log) =
            (Stderr::new(&program, pid, is_set("VERBSIM_QUIET")), Log::new(&program, pid));
        let (repeats, findings, census) = Default::default();
        Self { stderr, log, repeats, findings, census }
    }

    fn find(&mut self, sighting: Sighting, place: &str, words: fmt::Arguments<'_>) {
        let (position, finding) = self.findings.add(sighting, place, words);
        self.log.note(position, finding);
        self.repeats.note_finding(position, finding, &mut self.stderr);
    }

    /// It does not allocate.
    fn give_final_counts(&mut self) {
        self.log.give_final_counts();
        self.repeats.give_final_counts(&mut self.stderr);
    }
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

fn existing() -> Option<&'static Mutex<Reporter>> {
    // SAFETY: one that has been stored is never freed.
    let (pid, reporter) = unsafe { CURRENT.load(Ordering::Acquire).as_ref() }?;
    (*pid == getpid()).then_some(reporter)
}

fn current() -> &'static Mutex<Reporter> {
    loop {
        let old = CURRENT.load(Ordering::Acquire);
        if let Some(reporter) = existing() {
            return reporter;
        }
        verbsim_shm::keep_in_sight(old);
        let new = Box::into_raw(Box::new((getpid(), Mutex::new(Reporter::new(getpid())))));
        if CURRENT.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: no other thread has seen it.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

/// The same with no system call, for a process that has a device: a hot loop may repeat a finding.
fn current_of_member() -> Option<&'static Mutex<Reporter>> {
    static CHECKED_IN: AtomicU32 = AtomicU32::new(u32::MAX);
    let generation = verbsim_shm::generation();
    if CHECKED_IN.load(Ordering::Acquire) != generation {
        current();
        CHECKED_IN.store(generation, Ordering::Release);
    }
    // SAFETY: one that has been stored is never freed.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.map(|(_, reporter)| reporter)
}

/// It keeps `errno`. A signal handler that interrupts it gets nothing reported.
fn with(reporter: fn() -> Option<&'static Mutex<Reporter>>, work: impl FnOnce(&mut Reporter)) {
    if IS_REPORTING.replace(true) {
        return;
    }
    // SAFETY: it is this thread's own.
    let errno = unsafe { *libc::__errno_location() };
    if let Some(reporter) = reporter() {
        work(&mut lock(reporter));
    }
    crate::entry::set_errno(verbsim_api::Errno(errno));
    IS_REPORTING.set(false);
}

fn report(work: impl FnOnce(&mut Reporter)) {
    with(|| Some(current()), work);
}

/// Tells the user why something has failed. Lines that differ only in their numbers are repeats.
#[cold]
pub fn explain(words: impl fmt::Display) {
    Process.explain(None, format_args!("{words}"));
}

/// Makes a finding about an object of the C libraries, which `subject` tells from others.
#[cold]
pub fn find((severity, kind): (Severity, FindingKind), subject: usize, words: impl fmt::Display) {
    let sighting = Sighting { kind, severity, device: None, subject: subject as u64 };
    Process.find(sighting, "", format_args!("{words}"));
}

/// For a process that will never get on. Under `--strict`, a failure serves better than a hang.
pub fn give_up_if_strict() {
    let allowed = std::env::var("VERBSIM_ALLOW").unwrap_or_default();
    let is_allowed = allowed.split(',').any(|kind| kind.trim() == "stuck-destroy");
    if is_set("VERBSIM_STRICT") && !is_allowed {
        before_exit();
        // SAFETY: it takes no pointer. `exit` would run handlers that may need what is stuck.
        unsafe { libc::_exit(STRICT_STATUS.into()) }
    }
}

/// It is safe in a signal handler, and in the child of a `vfork`.
pub fn before_exit() {
    with(existing, Reporter::give_final_counts);
}

extern "C" fn at_load() {
    verbsim_sim::name_calls_with(calls::programs_call);
    stderr::remember();
    verbsim_sim::reporting::listen(&Process);
}

extern "C" fn at_exit() {
    with(existing, |reporter| {
        if let Some(left) = reporter.census.describe() {
            let (kind, severity) = (FindingKind::Leak, Severity::Warning);
            let sighting = Sighting { kind, severity, device: None, subject: 0 };
            reporter.find(sighting, "", format_args!("the program exits with {left}"));
        }
        reporter.give_final_counts();
    });
}

struct Process;

impl Listener for Process {
    fn hashing(&self) -> Hashing {
        let default = if is_set("VERBSIM_STRICT") { Hashing::Full } else { Hashing::Auto };
        let asked = std::env::var_os("VERBSIM_HASH").filter(|value| !value.is_empty());
        asked.map_or(Ok(default), |value| value.to_string_lossy().parse()).unwrap_or_else(|error| {
            explain(format_args!("VERBSIM_HASH is ignored: {error}"));
            default
        })
    }

    fn explain(&self, topic: Option<u64>, words: fmt::Arguments<'_>) {
        report(|reporter| {
            if !reporter.stderr.is_quiet {
                reporter.repeats.note(topic, words, &mut reporter.stderr);
            }
        });
    }

    fn find(&self, sighting: Sighting, place: &str, words: fmt::Arguments<'_>) {
        let reporter =
            if sighting.device.is_some() { current_of_member } else { || Some(current()) };
        with(reporter, |reporter| reporter.find(sighting, place, words));
    }
}
