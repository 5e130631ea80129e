//! A handler for the faults of our own copies, which the program never gets to see.
//!
//! It is taken down around each call that sets or reads the action of its signals, and the next copy
//! puts it up again. The first signal that reaches it takes it down for good. If that was not ours,
//! it then comes again, and meets the program's own action with all of its flags.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::routines;
use crate::memory::calls::with_state;
use crate::memory::registry::Registry;

const SA_RESTORER: c_int = 0x0400_0000;
const SET_LEN: usize = size_of::<u64>();

/// Whether hooks tell us of the program's handlers and masks.
static IS_PERMITTED: AtomicBool = AtomicBool::new(false);
/// The program's calls that are under way.
static CHANGES: AtomicUsize = AtomicUsize::new(0);
static MASKS_SET: AtomicU64 = AtomicU64::new(1);
static TRAPS: [Trap; 2] = [Trap::new(libc::SIGSEGV), Trap::new(libc::SIGBUS)];

/// As the kernel has it: the handler, flags, restorer and mask.
type Action = [usize; 4];

struct Trap {
    signal: c_int,
    is_set: AtomicBool,
    programs_action: [AtomicUsize; 4],
}

impl Trap {
    const fn new(signal: c_int) -> Self {
        let programs_action = [const { AtomicUsize::new(0) }; _];
        Self { signal, is_set: AtomicBool::new(false), programs_action }
    }

    /// It goes past the hooks, and past a sanitizer.
    fn exchange(&self, new: Option<&Action>) -> Option<Action> {
        let (new, mut old) = (new.map_or(null(), std::ptr::from_ref), Action::default());
        // SAFETY: the action is ours, or one that the program had.
        let result =
            unsafe { libc::syscall(libc::SYS_rt_sigaction, self.signal, new, &mut old, SET_LEN) };
        (result == 0).then_some(old)
    }

    fn set(&self) -> Option<()> {
        let old = self.exchange(None)?;
        // `exec` keeps a signal ignored, and would not if we handled it.
        if old[0] == libc::SIG_IGN {
            return None;
        }
        // It is still ours if only the child of a `vfork` has taken it down.
        if old[0] != handler() {
            self.programs_action.iter().zip(old).for_each(|(kept, word)| kept.store(word, SeqCst));
            let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART | SA_RESTORER;
            self.exchange(Some(&[handler(), flags as usize, routines::restorer()?, usize::MAX]))?;
        }
        self.is_set.store(true, SeqCst);
        Some(())
    }

    fn is_on_top(&self) -> bool {
        self.exchange(None).is_some_and(|now| now[0] == handler())
    }

    fn restore(&self) {
        self.is_set.store(false, SeqCst);
        self.exchange(Some(&self.programs_action.each_ref().map(|word| word.load(SeqCst))));
    }
}

/// From now on, [`around_change`] and [`note_new_mask`] hear of the program's calls.
pub fn permit() {
    IS_PERMITTED.store(true, SeqCst);
}

/// Puts it up if need be, and says whether it is up. The caller holds the registry's lock.
#[inline]
pub fn raise() -> bool {
    IS_PERMITTED.load(SeqCst) && (TRAPS.iter().all(|trap| trap.is_set.load(SeqCst)) || set_traps())
}

#[cold]
fn set_traps() -> bool {
    if CHANGES.load(SeqCst) > 0 {
        return false;
    }
    let are_set = TRAPS.iter().all(|trap| trap.is_set.load(SeqCst) || trap.set().is_some());
    IS_PERMITTED.fetch_and(are_set, SeqCst);
    are_set
}

/// Does `work` while no copy runs, if that can be had.
fn between_copies(work: impl Fn()) {
    if Registry::current().and_then(|registry| with_state(registry, |_| work())).is_none() {
        work();
    }
}

/// Makes a call that sets or reads the action of `signal`.
pub fn around_change<R>(signal: c_int, call: impl FnOnce() -> R) -> R {
    let Some(trap) = TRAPS.iter().find(|trap| trap.signal == signal) else { return call() };
    CHANGES.fetch_add(1, SeqCst);
    between_copies(|| {
        if trap.is_on_top() {
            trap.restore();
        } else if trap.is_set.load(SeqCst) {
            // Someone sets handlers past the hooks.
            IS_PERMITTED.store(false, SeqCst);
        }
    });
    let result = call();
    CHANGES.fetch_sub(1, SeqCst);
    note_new_mask();
    result
}

/// Some thread may have blocked or unblocked signals.
#[inline]
pub fn note_new_mask() {
    MASKS_SET.fetch_add(1, SeqCst);
}

/// Whether this thread's fault would reach a handler. If its signal is blocked, it kills.
#[inline]
pub fn is_open_to_faults() -> bool {
    thread_local!(static KNOWN: Cell<(u64, bool)> = const { Cell::new((0, false)) });
    let (masks_set, (known_at, is_open)) = (MASKS_SET.load(SeqCst), KNOWN.get());
    if known_at == masks_set {
        return is_open;
    }
    let is_open = IS_PERMITTED.load(SeqCst) && {
        let (mut mask, no_change) = (u64::MAX, null_mut::<u64>());
        // SAFETY: it only fills `mask`.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, 0, no_change, &mut mask, SET_LEN) };
        TRAPS.iter().all(|trap| mask >> (trap.signal - 1) & 1 == 0)
    };
    KNOWN.set((masks_set, is_open));
    is_open
}

fn handler() -> usize {
    catch as *const () as usize
}

unsafe extern "C" fn catch(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives a handler both, and `errno` is this thread's.
    unsafe {
        let (errno, code) = (*libc::__errno_location(), (*info).si_code);
        let is_fault = code > 0 && (signal, code) != (libc::SIGBUS, libc::BUS_MCEERR_AO);
        IS_PERMITTED.store(false, SeqCst);
        // The rest of that transfer still counts on the handler.
        if is_fault && routines::abandon(&mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) {
            return;
        }
        // It may be set and not on top, if a handler that no hook saw has passed the signal on.
        between_copies(|| {
            let traps = TRAPS.iter().filter(|trap| trap.signal == signal);
            traps.filter(|it| it.is_set.load(SeqCst) || it.is_on_top()).for_each(Trap::restore);
        });
        // A fault comes again by itself.
        if !is_fault {
            let thread = rustix::thread::gettid().as_raw_pid();
            libc::syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), thread, signal, info);
        }
        *libc::__errno_location() = errno;
    }
}
