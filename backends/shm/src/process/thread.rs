//! The fabric's threads in a program's process.
//!
//! They are not std's. Those allocate as they start, which a `fork` can catch half way, and in the
//! child a leak checker would blame the program for what they held.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

type Work = Box<dyn Fn() + Send + Sync>;

/// A thread that gets no signal but for its own faults, since a program expects them on its own
/// threads. A drop joins it.
pub(crate) struct DeafThread {
    id: libc::pthread_t,
    work: *mut Work,
}

// SAFETY: the work is `Send` and `Sync`, and only a drop touches it from here.
unsafe impl Send for DeafThread {}
// SAFETY: as above.
unsafe impl Sync for DeafThread {}

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    // SAFETY: it lives until the thread has been joined.
    unsafe { (*work.cast::<Work>())() };
    null_mut()
}

impl DeafThread {
    pub fn spawn(name: &CStr, work: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let work: *mut Work = Box::into_raw(Box::new(Box::new(work)));
        let (mut all, mut usual, mut id) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
        // SAFETY: each set is filled before it is read, and `work` is freed only if no thread has it.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::sigdelset(all.as_mut_ptr(), libc::SIGSEGV);
            libc::sigdelset(all.as_mut_ptr(), libc::SIGBUS);
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), usual.as_mut_ptr());
            let errno = libc::pthread_create(&mut id, null(), run, work.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, usual.as_ptr(), null_mut());
            if errno != 0 {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(errno));
            }
            libc::pthread_setname_np(id, name.as_ptr());
        }
        Ok(Self { id, work })
    }
}

impl Drop for DeafThread {
    fn drop(&mut self) {
        // SAFETY: it is joined only here, and has then let go of its work.
        unsafe {
            if libc::pthread_join(self.id, null_mut()) == 0 {
                drop(Box::from_raw(self.work));
            }
        }
    }
}
