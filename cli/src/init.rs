//! Stands in for `init` where verbsim is a container's first process.
//!
//! Orphans fall to that process, and the fabric's hub is one. If the program took verbsim's place
//! there, it would have a child that it never started, and a `wait` for all of them would not end.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rustix::process::{Pid, WaitOptions, getpid, wait};

/// A terminal sends these to the whole process group, and its hang-up only to the session's leader.
const FROM_A_TERMINAL: [libc::c_int; 6] =
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGWINCH];

/// As process 1, returns only in a child, for which it then passes on signals and the exit status.
/// The process must have one thread.
pub fn step_aside() -> io::Result<()> {
    if !getpid().is_init() {
        return Ok(());
    }
    let (mut all, mut usual) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read, and no other thread is there to miss the fork.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), usual.as_mut_ptr());
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::signal(libc::SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, usual.as_ptr(), null_mut());
                Ok(())
            }
            program => {
                // A reader or writer at the far end sees only what the program does with them.
                libc::close(libc::STDIN_FILENO);
                libc::close(libc::STDOUT_FILENO);
                libc::close(libc::STDERR_FILENO);
                std::process::exit(supervise(program, all.assume_init_ref()))
            }
        }
    }
}

/// Gives the status that a shell would, since process 1 cannot die of a signal.
fn supervise(program: libc::pid_t, signals: &libc::sigset_t) -> i32 {
    loop {
        let mut about = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: `about` has room for what the call writes, and zeros are a valid value.
        let (signal, about) =
            unsafe { (libc::sigwaitinfo(signals, about.as_mut_ptr()), about.assume_init()) };
        let has_it_too = about.si_code == libc::SI_KERNEL && FROM_A_TERMINAL.contains(&signal);
        if signal > 0 && signal != libc::SIGCHLD && !has_it_too {
            // SAFETY: it takes no pointer.
            unsafe { libc::kill(program, signal) };
        }
        while let Ok(Some((ended, status))) = wait(WaitOptions::NOHANG) {
            if Some(ended) == Pid::from_raw(program) {
                return status
                    .exit_status()
                    .or(status.terminating_signal().map(|it| 128 + it))
                    .unwrap_or(1);
            }
        }
    }
}
