//! ThreadSanitizer, which sees the library's allocations and none of its locks, and would report races.

use std::ffi::{CStr, c_char, c_void};

use super::Next;

/// The hooked calls by which it learns that a socket has ordered two of the program's threads, and
/// what becomes of signals. Each has a slot in `cli/build/relay.c`.
const RELAYED: [&CStr; 16] = [
    c"socket",
    c"connect",
    c"accept",
    c"accept4",
    c"send",
    c"sendto",
    c"sendmsg",
    c"sendmmsg",
    c"recv",
    c"recvfrom",
    c"recvmsg",
    c"recvmmsg",
    c"sigaction",
    c"signal",
    c"sigprocmask",
    c"pthread_sigmask",
];

/// `verbsim run` says the same in `TSAN_OPTIONS`, since a definition in the executable beats this one.
/// This serves a child for which that variable is replaced.
#[unsafe(export_name = "verbsim_hook___tsan_default_suppressions")]
extern "C" fn suppressions() -> *const c_char {
    c"called_from_lib:libverbsim.so\n".as_ptr()
}

/// A function in another library that calls `next`, if that is a call which it must not ignore.
pub fn relay(name: &CStr, next: *mut c_void) -> Option<*mut c_void> {
    type Relay = unsafe extern "C" fn(usize, *mut c_void) -> *mut c_void;
    let slot = RELAYED.iter().position(|&it| it == name && !next.is_null())?;
    let relay = Next::new(c"verbsim_relay").first();
    // SAFETY: the function has this type, and only stores the address.
    unsafe {
        let relay = std::mem::transmute::<*mut c_void, Option<Relay>>(relay)?;
        Some(relay(slot, next)).filter(|relay| !relay.is_null())
    }
}
