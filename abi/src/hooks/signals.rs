//! Hooks on the calls that set a signal's action or a thread's mask. With them, copies can do
//! without the kernel: the handler that catches their faults steps aside for the program's.

use std::ffi::{CStr, c_int};

use libc::{SIG_ERR, sighandler_t, sigset_t};
use verbsim_shm::memory::calls::{change_action, change_mask, follow_signals};

use super::Next;

impl crate::discovery::Failure for sighandler_t {
    const FAILED: Self = SIG_ERR;
}

macro_rules! setters {
    ($($name:ident),*) => {$(
        interpose! {
            fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t,
            |next| change_action(signal, || next(signal, handler));
        }
    )*};
}

setters!(signal, bsd_signal, ssignal, sysv_signal, __sysv_signal, sigset);

interpose! {
    fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int,
    |next| change_action(signal, || next(signal, new, old));

    fn sigignore(signal: c_int) -> c_int,
    |next| change_action(signal, || next(signal));

    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int,
    |next| change_mask(new, || next(how, new, old));

    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int,
    |next| change_mask(new, || next(how, new, old));
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn look_around() {
        let next = Next::new(c"sigaction");
        let is_preloaded = !next.find().is_null() && next.first() != next.find();
        if is_preloaded && !is_under_valgrind() {
            follow_signals();
        }
    }
    look_around
};

/// It would take the device's reads and writes for the program's.
fn is_under_valgrind() -> bool {
    // SAFETY: the value is null or a string, and nothing changes it while constructors run.
    let preloads =
        unsafe { libc::getenv(c"LD_PRELOAD".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    preloads.is_some_and(|list| list.to_string_lossy().contains("vgpreload"))
}
