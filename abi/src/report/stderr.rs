//! Writing a line where the program's standard error was, without disturbing the program.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Pid;
use verbsim_sim::reporting::one_line;

/// With its prefix and count, a line stays below the size that a pipe takes in one piece.
const LONGEST_TEXT: usize = 2048;
/// How long a full pipe gets to be read. Whoever should read it may be waiting for the program.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// The device and inode of descriptor 2 when the program started.
static ORIGINAL: OnceLock<Option<(u64, u64)>> = OnceLock::new();

fn descriptor() -> BorrowedFd<'static> {
    // SAFETY: it is only passed to system calls, which refuse it if it is closed.
    unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }
}

fn identity() -> Option<(u64, u64)> {
    rustix::fs::fstat(descriptor()).ok().map(|status| (status.st_dev, status.st_ino))
}

pub fn remember() {
    ORIGINAL.get_or_init(identity);
}

/// Makes any text fit for one line.
pub fn short_line(text: &str) -> String {
    let mut line = one_line(text);
    line.truncate(line.floor_char_boundary(LONGEST_TEXT));
    line
}

pub struct Stderr {
    pub is_quiet: bool,
    prefix: String,
    /// Set while lines are dropped for want of room, so that only the first waits.
    is_clogged: bool,
}

impl Stderr {
    pub fn new(program: &str, pid: Pid, is_quiet: bool) -> Self {
        let program = one_line(&program[..program.floor_char_boundary(64)]);
        Self { is_quiet, prefix: format!("verbsim: {program}[{pid}]: "), is_clogged: false }
    }

    /// It does not allocate.
    pub fn write(&mut self, text: &str, suffix: &[u8]) {
        // A program that has closed it may have a socket or a data file under that number now.
        if self.is_quiet || identity().is_none_or(|now| ORIGINAL.get() != Some(&Some(now))) {
            return;
        }
        let patience = if self.is_clogged { Timespec::default() } else { PATIENCE };
        let has_room =
            || poll(&mut [PollFd::from_borrowed_fd(descriptor(), PollFlags::OUT)], Some(&patience));
        // A signal cuts the wait short, and says nothing about the reader.
        self.is_clogged = has_room().or_else(|_| has_room()) != Ok(1);
        if !self.is_clogged {
            write_unsignalled(
                descriptor(),
                [self.prefix.as_bytes(), text.as_bytes(), suffix, b"\n"],
            );
        }
    }
}

/// One write, which no closed pipe, file size limit or terminal answers with a signal.
pub fn write_unsignalled<const N: usize>(to: BorrowedFd<'_>, parts: [&[u8]; N]) {
    // SAFETY: each set is filled before it is read.
    unsafe {
        let set_of = |signals: &[i32]| {
            let mut set = MaybeUninit::uninit();
            libc::sigemptyset(set.as_mut_ptr());
            signals.iter().for_each(|&signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
            set.assume_init()
        };
        let (mut before, mut pending) = (set_of(&[]), set_of(&[]));
        let blocked = set_of(&[libc::SIGPIPE, libc::SIGXFSZ, libc::SIGTTOU]);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        libc::sigpending(&mut pending);
        let raised =
            match rustix::io::retry_on_intr(|| rustix::io::writev(to, &parts.map(IoSlice::new))) {
                Err(Errno::PIPE) => Some(libc::SIGPIPE),
                Err(Errno::FBIG) => Some(libc::SIGXFSZ),
                _ => None,
            };
        if let Some(signal) = raised.filter(|&signal| libc::sigismember(&pending, signal) == 0) {
            // libc's own wrapper would act on a pending `pthread_cancel`.
            let (set, at_once, no_details) = (set_of(&[signal]), Timespec::default(), 0_usize);
            libc::syscall(libc::SYS_rt_sigtimedwait, &set, no_details, &at_once, size_of::<u64>());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}
