//! Hooks on the libc calls that take pages away, on signals, and on `_exit`. `verbsim_hook_NAME` is
//! exported as `NAME`.
//!
//! They run in every process, inside allocators and before constructors. An allocator may map
//! memory while it holds a lock that `dlsym` would need, so until our constructor has looked up the
//! next definitions, those calls go straight to the kernel.

mod next;
mod patched;
mod sanitizer;
mod signals;

use std::ffi::{c_int, c_long, c_void};
use std::mem::transmute;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::off_t;
pub(crate) use next::Next;
use verbsim_shm::memory::calls;

type Address = *mut c_void;

/// Declares each hook with the system call behind it. Its body has `$next`, which passes it on.
macro_rules! hooks {
    ($(
        $hook:ident, $slot:ident = $name:literal or $number:ident:
        ($($argument:ident: $type:ty),*) -> $result:ty, |$next:ident| $body:expr;
    )*) => {
        $(
            static $slot: Next = Next::new($name);

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $hook($($argument: $type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: the function has this type, and gets the program's own arguments.
                let $next = || unsafe {
                    match transmute::<Address, Option<Function>>($slot.known()) {
                        Some(function) => function($($argument),*),
                        None => libc::syscall(libc::$number, $($argument as c_long),*) as $result,
                    }
                };
                // SAFETY: that makes this very call, for which the program answers.
                if calls::is_watching() { unsafe { $body } } else { $next() }
            }
        )*

        static SYSTEM_CALLS: &[&Next] = &[$(&$slot),*];
    };
}

// `mremap` is variadic, but x86-64 and AArch64 pass its last argument as they would a fixed one.
hooks! {
    verbsim_hook_mmap, MMAP = c"mmap" or SYS_mmap:
    (start: Address, len: usize, prot: c_int, flags: c_int, fd: c_int, offset: off_t) -> Address,
    |next| calls::mmap((start, len), flags, next);

    verbsim_hook_mmap64, MMAP64 = c"mmap64" or SYS_mmap:
    (start: Address, len: usize, prot: c_int, flags: c_int, fd: c_int, offset: off_t) -> Address,
    |next| calls::mmap((start, len), flags, next);

    verbsim_hook_munmap, MUNMAP = c"munmap" or SYS_munmap:
    (start: Address, len: usize) -> c_int,
    |next| calls::munmap(start, len, next);

    verbsim_hook_mremap, MREMAP = c"mremap" or SYS_mremap:
    (start: Address, len: usize, new_len: usize, flags: c_int, target: Address) -> Address,
    |next| calls::mremap((start, len), (target, new_len), flags, next);

    verbsim_hook_madvise, MADVISE = c"madvise" or SYS_madvise:
    (start: Address, len: usize, advice: c_int) -> c_int,
    |next| calls::madvise((start, len), advice, next);

    verbsim_hook_mprotect, MPROTECT = c"mprotect" or SYS_mprotect:
    (start: Address, len: usize, protection: c_int) -> c_int,
    |next| calls::mprotect((start, len), protection, next);

    verbsim_hook_pkey_mprotect, PKEY_MPROTECT = c"pkey_mprotect" or SYS_pkey_mprotect:
    (start: Address, len: usize, protection: c_int, key: c_int) -> c_int,
    |next| calls::mprotect((start, len), protection, next);

    verbsim_hook_shmat, SHMAT = c"shmat" or SYS_shmat:
    (id: c_int, start: Address, flags: c_int) -> Address,
    |next| calls::shmat((id, start), flags, next);

    verbsim_hook_shmdt, SHMDT = c"shmdt" or SYS_shmdt:
    (start: Address) -> c_int,
    |next| calls::shmdt(start, next);
}

static EXIT: Next = Next::new(c"_exit");
static FREE: Next = Next::new(c"free");
static REALLOC: Next = Next::new(c"realloc");
/// Other allocators give pages back through the calls above, and lay their blocks out otherwise.
static HEAP_IS_GLIBCS: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn look_up_all() {
        SYSTEM_CALLS.iter().chain([&&EXIT]).for_each(|next| _ = next.find());
        let (frees, reallocates) = (FREE.is_glibcs(), REALLOC.is_glibcs());
        HEAP_IS_GLIBCS.store(frees && reallocates, Ordering::Relaxed);
    }
    look_up_all
};

fn watches_heap() -> bool {
    calls::is_watching() && HEAP_IS_GLIBCS.load(Ordering::Relaxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verbsim_hook_free(block: Address) {
    // SAFETY: `free` has this type, and gets the program's own block.
    unsafe {
        match transmute::<Address, Option<unsafe extern "C" fn(Address)>>(FREE.find()) {
            Some(next) if watches_heap() => calls::free(block, || next(block)),
            Some(next) => next(block),
            // It is `dlsym`'s last error, which an outer call may be freeing already.
            None => {}
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verbsim_hook_realloc(block: Address, size: usize) -> Address {
    type Function = unsafe extern "C" fn(Address, usize) -> Address;
    // SAFETY: `realloc` has this type, and gets the program's own block.
    unsafe {
        match transmute::<Address, Option<Function>>(REALLOC.find()) {
            Some(next) if watches_heap() => calls::realloc(block, size, || next(block, size)),
            Some(next) => next(block, size),
            None => {
                *libc::__errno_location() = libc::ENOMEM;
                std::ptr::null_mut()
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn verbsim_hook__exit(status: c_int) -> ! {
    verbsim_shm::before_exit();
    crate::report::before_exit();
    // SAFETY: `_exit` has this type, and the system call takes no pointer.
    unsafe {
        match transmute::<Address, Option<extern "C" fn(c_int) -> !>>(EXIT.known()) {
            Some(next) => next(status),
            None => loop {
                libc::syscall(libc::SYS_exit_group, status);
            },
        }
    }
}

#[unsafe(export_name = "verbsim_hook__Exit")]
extern "C" fn exit_by_its_iso_name(status: c_int) -> ! {
    verbsim_hook__exit(status)
}
