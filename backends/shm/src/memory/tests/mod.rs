//! Each test runs in processes of its own, since it unmaps memory that is registered: once as the
//! kernel is, once without `process_vm_readv`, `process_vm_writev` and `MADV_POPULATE_*`, and once
//! with copies by the CPU.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use verbsim_api::Errno;
use verbsim_sim::remote::{Backing, Hold, HostMemory, Span};

use super::{calls, open, pointer};

macro_rules! alone {
    ($(fn $name:ident($memory:pat_param) $body:block)*) => {$(
        #[test]
        fn $name() {
            run_alone(concat!(module_path!(), "::", stringify!($name)), |$memory| $body);
        }
    )*};
}

mod copying;
mod paging;
mod pinning;
mod registering;

const KERNEL: &str = "VERBSIM_TEST_KERNEL";
const READ_WRITE: c_int = PROT_READ | PROT_WRITE;
const ANONYMOUS: c_int = MAP_PRIVATE | MAP_ANONYMOUS;

fn run_alone(path: &str, test: fn(&mut dyn HostMemory)) {
    if let Ok(kernel) = std::env::var(KERNEL) {
        // SAFETY: the signal only ends a test that hangs.
        unsafe { libc::alarm(120) };
        if kernel == "restricted" {
            restrict_kernel();
        } else if kernel == "bypassed" {
            calls::follow_signals();
        }
        return test(&mut *open(false).unwrap());
    }
    for kernel in ["whole", "restricted", "bypassed"] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", path.split_once("::").unwrap().1]).env(KERNEL, kernel);
        let output = command.output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains(" 1 passed"), "{kernel} kernel, {}: {printed}", output.status);
    }
}

fn restrict_kernel() {
    let statement = |code: u32, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset| statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset);
    let branch = |value: i64, jt, jf| libc::sock_filter {
        jt,
        jf,
        ..statement(libc::BPF_JMP | libc::BPF_JEQ, value as u32)
    };
    let fail = |errno: c_int| statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32);
    let (number, third_argument) = (0, 32);
    let mut filter = [
        load(number),
        branch(libc::SYS_process_vm_readv, 1, 0),
        branch(libc::SYS_process_vm_writev, 0, 1),
        fail(libc::EPERM),
        branch(libc::SYS_madvise, 0, 4),
        load(third_argument),
        branch(libc::MADV_POPULATE_READ.into(), 1, 0),
        branch(libc::MADV_POPULATE_WRITE.into(), 0, 1),
        fail(libc::EINVAL),
        statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call, and the last two name no memory.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
        let nothing = std::ptr::null();
        assert_eq!(libc::process_vm_writev(libc::getpid(), nothing, 0, nothing, 0, 0), -1);
        assert_eq!(libc::madvise(pointer(0), 0, libc::MADV_POPULATE_READ), -1);
    }
}

fn pages(count: usize) -> usize {
    count * rustix::param::page_size()
}

/// Addresses of a test's own. Its methods go through [`calls`], as the hooks do.
#[derive(Clone, Copy)]
struct Area {
    start: usize,
    len: usize,
}

impl Area {
    fn filled(count: usize, byte: u8) -> Self {
        let area = Self::untouched(count);
        area.fill(byte);
        area
    }

    fn untouched(count: usize) -> Self {
        Self { start: 0, len: pages(count) }.map(ANONYMOUS, -1).unwrap()
    }

    fn shared(file: &File) -> Self {
        let len = file.metadata().unwrap().len() as usize;
        Self { start: 0, len }.map(MAP_SHARED, file.as_raw_fd()).unwrap()
    }

    fn part(self, offset: usize, len: usize) -> Self {
        Self { start: self.start + offset, len }
    }

    fn page(self, index: usize) -> Self {
        self.part(pages(index), pages(1))
    }

    fn pointer(self) -> *mut c_void {
        pointer(self.start)
    }

    fn range(self) -> Span {
        Span::pinned(self.start, self.len)
    }

    fn paged(self) -> Span {
        Span { backing: Backing::Paged(1), ..self.range() }
    }

    fn fill(self, byte: u8) {
        // SAFETY: the test has it mapped.
        unsafe { self.pointer().cast::<u8>().write_bytes(byte, self.len) }
    }

    fn bytes(self) -> Vec<u8> {
        // SAFETY: the test has it mapped.
        unsafe { std::slice::from_raw_parts(self.pointer().cast(), self.len) }.to_vec()
    }

    fn runs(self) -> Vec<u8> {
        runs(self.bytes())
    }

    fn map(self, flags: c_int, fd: c_int) -> Option<Self> {
        let (start, len) = (self.pointer(), self.len);
        // SAFETY: the addresses are the test's own.
        let mapped = unsafe {
            calls::mmap((start, len), flags, || libc::mmap(start, len, READ_WRITE, flags, fd, 0))
        };
        (mapped != MAP_FAILED).then(|| Self { start: mapped.expose_provenance(), len })
    }

    /// Puts a new mapping in its place.
    fn replace(self, byte: u8) {
        self.map(ANONYMOUS | MAP_FIXED, -1).unwrap().fill(byte);
    }

    fn unmap(self) {
        // SAFETY: the addresses are the test's own.
        let unmap = || unsafe { libc::munmap(self.pointer(), self.len) };
        // SAFETY: as above.
        assert_eq!(unsafe { calls::munmap(self.pointer(), self.len, unmap) }, 0);
    }

    fn unmap_unseen(self) {
        // SAFETY: the addresses are the test's own.
        unsafe { rustix::mm::munmap(self.pointer(), self.len) }.unwrap();
    }

    fn advise(self, advice: c_int) {
        let (start, len) = (self.pointer(), self.len);
        // SAFETY: the addresses are the test's own.
        let result =
            unsafe { calls::madvise((start, len), advice, || libc::madvise(start, len, advice)) };
        assert_eq!(result, 0);
    }

    fn protect(self, rights: c_int) {
        let (start, len) = (self.pointer(), self.len);
        // SAFETY: the addresses are the test's own.
        let result =
            unsafe { calls::mprotect((start, len), rights, || libc::mprotect(start, len, rights)) };
        assert_eq!(result, 0);
    }

    fn remap(self, to: Self, flags: c_int) -> Option<Self> {
        let (old, new) = ((self.pointer(), self.len), (to.pointer(), to.len));
        // SAFETY: the addresses are the test's own.
        let moved = unsafe {
            calls::mremap(old, new, flags, || libc::mremap(old.0, old.1, new.1, flags, new.0))
        };
        (moved != MAP_FAILED).then(|| Self { start: moved.expose_provenance(), len: to.len })
    }

    fn pin(self, memory: &mut dyn HostMemory) -> Pinned {
        self.try_pin(memory, true).unwrap_or_else(|errno| panic!("{errno:?}"))
    }

    fn try_pin(self, memory: &mut dyn HostMemory, writable: bool) -> Result<Pinned, Errno> {
        let hold = memory.pin(self.range(), writable).map_err(|error| error.errno())?.unwrap();
        Ok(Pinned {
            span: Span { backing: Backing::Pinned(hold.pin()), ..self.range() },
            _hold: hold,
        })
    }
}

/// Memory as the device sees it.
struct Pinned {
    span: Span,
    _hold: Box<dyn Hold>,
}

impl Pinned {
    fn fill(&self, memory: &mut dyn HostMemory, byte: u8) {
        memory.write(&vec![byte; self.span.len], self.span).unwrap();
    }

    fn runs(&self, memory: &mut dyn HostMemory) -> Vec<u8> {
        let mut bytes = vec![0xee; self.span.len];
        memory.read(self.span, &mut bytes).unwrap();
        runs(bytes)
    }
}

/// One byte for each run of equal ones.
fn runs(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.dedup();
    bytes
}

fn file_of(count: usize) -> File {
    let file =
        File::from(rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(pages(count) as u64).unwrap();
    file
}
