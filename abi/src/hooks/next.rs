//! The definitions that the hooks stand in front of.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

/// The next definition of a function, in the loader's order.
pub(crate) struct Next {
    name: &'static CStr,
    version: Option<&'static CStr>,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, version: None, address: AtomicPtr::new(null_mut()) }
    }

    /// `name` ends with a zero.
    pub const fn named(name: &'static str) -> Self {
        Self::new(c_string(name))
    }

    /// Prefers this version of the function, where libc has it. `version` ends with a zero.
    pub const fn versioned(mut self, version: &'static str) -> Self {
        self.version = Some(c_string(version));
        self
    }

    /// Null until it has been looked up.
    #[inline]
    pub fn known(&self) -> *mut c_void {
        self.address.load(Ordering::Relaxed)
    }

    /// Looks it up if need be. Null if the caller is itself inside a lookup.
    #[inline]
    pub fn find(&self) -> *mut c_void {
        let known = self.known();
        if known.is_null() { self.look_up() } else { known }
    }

    /// The first definition in the loader's order. Null if the caller is itself inside a lookup.
    pub fn first(&self) -> *mut c_void {
        self.search(libc::RTLD_DEFAULT)
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let address = self.search(libc::RTLD_NEXT);
        if !address.is_null() {
            self.address.store(address, Ordering::Relaxed);
        }
        address
    }

    fn search(&self, handle: *mut c_void) -> *mut c_void {
        // The threads inside `dlsym`, which may call `free`. So may a thread-local's first use.
        static LOOKING: [AtomicI32; 32] = [const { AtomicI32::new(0) }; _];
        let thread = rustix::thread::gettid().as_raw_pid();
        if LOOKING.iter().any(|slot| slot.load(Ordering::Relaxed) == thread) {
            return null_mut();
        }
        let claim = |slot: &&AtomicI32| {
            slot.compare_exchange(0, thread, Ordering::Relaxed, Ordering::Relaxed).is_ok()
        };
        let Some(slot) = LOOKING.iter().cycle().find(claim) else { return null_mut() };
        // SAFETY: the name is a C string, and `errno` is this thread's.
        let address = unsafe {
            let errno = *libc::__errno_location();
            let mut address = self.version.map_or(null_mut(), |version| {
                libc::dlvsym(handle, self.name.as_ptr(), version.as_ptr())
            });
            if address.is_null() {
                address = libc::dlsym(handle, self.name.as_ptr());
            }
            if address.is_null() {
                // The program must not find our error.
                libc::dlerror();
            }
            *libc::__errno_location() = errno;
            address
        };
        slot.store(0, Ordering::Relaxed);
        address
    }

    /// Looks it up for good, in a constructor.
    pub fn settle(&self) {
        if let Some(relay) = super::sanitizer::relay(self.name, self.find()) {
            self.address.store(relay, Ordering::Release);
        }
    }

    /// Whether it is glibc's own. Other allocators copy glibc's names, so this goes by its file.
    pub fn is_glibcs(&self) -> bool {
        let file = file_of(self.find());
        file.is_some() && file == file_of(Self::new(c"gnu_get_libc_version").find())
    }
}

const fn c_string(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("it must end with its only zero"),
    }
}

fn file_of(address: *mut c_void) -> Option<*mut c_void> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: any address may be asked about, and the answer is read only if there is one.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}
