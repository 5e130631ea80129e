//! Compiles C programs against rdma-core's headers, and runs them under the built `verbsim run`.
//!
//! ```ignore
//! let program = support::compile("c/example.c");
//! support::run(&["--profile", "efa"], &program, &["a_case"]).succeeds().prints("done");
//! ```
#![allow(dead_code, unused_macros, reason = "each test binary uses a part")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};

/// Only a hang should reach it.
const TIMEOUT: Duration = Duration::from_secs(120);
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
pub const VERBSIM: &str = env!("CARGO_BIN_EXE_verbsim");
pub const ALL_PROFILES: [&str; 6] = ["roce", "ib", "mlx5-roce", "mlx5-ib", "efa", "rxe"];

/// One test for each case of a program in the test binary's folder, on `roce` unless it names
/// profiles.
macro_rules! cases {
    ($file:ident: $($case:ident $(on $profiles:expr)?,)*) => {
        mod $file {
            use super::*;
            $(
                #[test]
                fn $case() {
                    let source = concat!(env!("CARGO_CRATE_NAME"), "/", stringify!($file), ".c");
                    let program = support::compile(source);
                    for profile in [$(&$profiles[..],)? &["roce"]][0] {
                        support::run_case(&program, profile, stringify!($case)).succeeds();
                    }
                }
            )*
        }
    };
}

/// The prefix of conda-forge's rdma-core 65. A test that needs it is `#[ignore]`d, and CI runs it.
pub fn newest_rdma_core() -> PathBuf {
    let prefix = std::env::var_os("RDMA_CORE_PREFIX");
    prefix.expect("set RDMA_CORE_PREFIX to where conda-forge's rdma-core is installed").into()
}

/// Compiles `source`, a path from `cli/tests`, and links it with the four libraries.
pub fn compile(source: &str) -> PathBuf {
    compile_with(source, &["-libverbs", "-lrdmacm", "-lmlx5", "-lefa"])
}

/// Compiles `source` against the headers and libraries of [`newest_rdma_core`], with the macro
/// `NEWEST_RDMA_CORE` defined.
pub fn compile_for_newest(source: &str) -> PathBuf {
    let prefix = newest_rdma_core().display().to_string();
    let paths = [
        "-DNEWEST_RDMA_CORE".to_owned(),
        format!("-I{prefix}/include"),
        format!("-L{prefix}/lib"),
        format!("-Wl,--disable-new-dtags,-rpath,{prefix}/lib"),
    ];
    let libraries = ["-libverbs", "-lrdmacm", "-lmlx5", "-lefa"];
    compile_with(source, &paths.iter().map(String::as_str).chain(libraries).collect::<Vec<_>>())
}

/// Compiles `source` with these flags and libraries alone, once per test process.
pub fn compile_with(source: &str, flags: &[&str]) -> PathBuf {
    static COMPILED: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let mut hasher = DefaultHasher::new();
    (source, flags).hash(&mut hasher);
    let stem = Path::new(source).file_stem().unwrap().display();
    let program = Path::new(SCRATCH).join(format!("{stem}-{:x}", hasher.finish()));
    let once = Arc::clone(COMPILED.lock().unwrap().entry(program.clone()).or_default());
    once.get_or_init(|| {
        // Under nextest, other processes build and run the same program meanwhile.
        let unfinished = program.with_extension(std::process::id().to_string());
        let mut cc = Command::new("cc");
        cc.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
        cc.args(["-std=gnu11", "-D_GNU_SOURCE", "-g", "-Wall", "-Werror", "-pthread", "-Isupport"]);
        finish(cc.arg(source).arg("-o").arg(&unfinished).args(flags)).succeeds();
        fs::rename(unfinished, &program).unwrap();
    });
    program
}

/// The `verbsim` command, with no arguments yet, and its cache in the build directory.
pub fn verbsim() -> Command {
    let mut command = Command::new(VERBSIM);
    command.env("XDG_CACHE_HOME", SCRATCH).stdin(Stdio::null());
    command
}

/// The command `verbsim run OPTIONS -- PROGRAM ARGUMENTS`, to adjust and pass to [`finish`].
pub fn command(options: &[&str], program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = verbsim();
    command.arg("run").args(options).arg("--").arg(program).args(arguments);
    command
}

/// Runs `verbsim run OPTIONS -- PROGRAM ARGUMENTS` to its end.
#[track_caller]
pub fn run(options: &[&str], program: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
    finish(&mut command(options, program, arguments))
}

/// Runs one case of a program, with two devices.
#[track_caller]
pub fn run_case(program: &Path, profile: &str, case: &str) -> Outcome {
    run(&["--profile", profile, "--devices", "2", "--privileged"], program, &[case])
}

/// Runs a command until it has exited and its output has ended. If it hangs, its process group is
/// killed and the test fails.
#[track_caller]
pub fn finish(command: &mut Command) -> Outcome {
    let (mut stdout, stdout_end) = std::io::pipe().unwrap();
    let (mut stderr, stderr_end) = std::io::pipe().unwrap();
    let spawned = command.process_group(0).stdout(stdout_end).stderr(stderr_end).spawn();
    // The command holds the pipes' writing ends until it is given others.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let group = Pid::from_child(&child);

    let (sender, receiver) = mpsc::channel();
    let command = format!("{command:?}");
    thread::spawn(move || {
        let errors = thread::spawn(move || read_all(&mut stderr));
        let stdout = read_all(&mut stdout);
        let (stderr, status) = (errors.join().unwrap(), child.wait().unwrap());
        sender.send(Outcome { command, status, stdout, stderr })
    });
    if let Ok(outcome) = receiver.recv_timeout(TIMEOUT) {
        return outcome;
    }
    let _ = kill_process_group(group, Signal::KILL);
    match receiver.recv_timeout(Duration::from_secs(5)) {
        Ok(outcome) => panic!("timed out: {outcome}"),
        Err(_) => panic!("timed out, and a process outside the group keeps the output open"),
    }
}

fn read_all(pipe: &mut impl Read) -> String {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How a command ended, and what it printed.
pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn exits_with(self, status: i32) -> Self {
        assert!(self.status.code() == Some(status), "expected exit status {status}: {self}");
        self
    }

    /// Standard output contains `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on standard output: {self}");
        self
    }

    /// Standard error contains `text`.
    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error: {self}");
        self
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
