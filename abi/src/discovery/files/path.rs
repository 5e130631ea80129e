//! Paths as text. Nothing here allocates, since a signal handler or an allocator may open a file.

use std::ffi::{CStr, c_char, c_int};

use verbsim_shm::machine::NAME_PREFIX;

/// No simulated path is longer, and a signal handler may have little stack.
const ROOM: usize = 768;

/// Every simulated path starts with one of these, or is a directory above one.
const PLACES: [&[u8]; 7] = [
    b"/dev/infiniband",
    b"/sys/bus/pci",
    b"/sys/class/infiniband",
    b"/sys/class/misc",
    b"/sys/class/net",
    b"/sys/class/pci_bus",
    b"/sys/devices/pci",
];

/// What the real machine has at a path that starts with one of these may be hidden.
const HIDING: [&[u8]; 3] =
    [b"/dev/infiniband", b"/sys/class/infiniband", b"/sys/class/misc/rdma_cm"];

pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// Whether its first step down is into `sys` or `dev`.
pub fn starts_in_the_kernels(path: &[u8]) -> bool {
    matches!(components(path).find(|name| *name != b".."), Some(b"sys" | b"dev"))
}

/// Whether an absolute path may be simulated, or lead to one that is.
pub fn is_near_a_place(path: &[u8]) -> bool {
    let is_near = |place: &&[u8]| {
        let mut pairs = components(path).zip(components(place));
        pairs.all(|(given, known)| given.starts_with(known))
    };
    starts_in_the_kernels(path)
        && (PLACES.iter().any(is_near) || components(path).any(|name| name == b".."))
}

pub fn may_be_hidden(path: &[u8]) -> bool {
    HIDING.iter().any(|start| path.starts_with(start))
}

/// Whether it names a hub's directory, or goes through one.
#[inline]
pub fn names_a_hubs(path: &[u8]) -> bool {
    components(path).any(|name| name.starts_with(NAME_PREFIX.as_bytes()))
}

/// Whether `path` is `directory`, or lies in it.
pub fn is_within(path: &[u8], directory: &[u8]) -> bool {
    matches!(path.strip_prefix(directory), Some([] | [b'/', ..]))
}

/// For a real path in the hub's directory, where the part that programs know begins.
pub fn simulated_part(path: &[u8]) -> Option<usize> {
    let mut end = 0;
    for name in path.split(|&byte| byte == b'/') {
        end += name.len() + 1;
        let rest = path.get(end - 1..)?;
        if name.starts_with(NAME_PREFIX.as_bytes()) && starts_in_the_kernels(rest) {
            return Some(end - 1);
        }
    }
    None
}

/// An absolute path with no `.` and no slash to spare. The root is empty. `None` means too long.
pub struct Buffer {
    bytes: [u8; ROOM],
    len: usize,
}

impl Buffer {
    pub fn new() -> Self {
        Self { bytes: [0; ROOM], len: 0 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn as_c(&mut self) -> &CStr {
        if self.len == 0 {
            return c"/";
        }
        self.bytes[self.len] = 0;
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }

    pub fn push(&mut self, name: &[u8]) -> Option<()> {
        let end = Some(self.len + 1 + name.len()).filter(|&end| end < ROOM)?;
        self.bytes[self.len] = b'/';
        self.bytes[self.len + 1..end].copy_from_slice(name);
        self.len = end;
        Some(())
    }

    pub fn pop(&mut self) {
        self.len = self.as_bytes().iter().rposition(|&byte| byte == b'/').unwrap_or(0);
    }

    pub fn prepend(&mut self, directory: &[u8]) -> Option<()> {
        let end = Some(directory.len() + self.len).filter(|&end| end < ROOM)?;
        self.bytes.copy_within(..self.len, directory.len());
        self.bytes[..directory.len()].copy_from_slice(directory);
        self.len = end;
        Some(())
    }

    /// Leaves out the first `len` bytes.
    pub fn cut_off(&mut self, len: usize) {
        self.bytes.copy_within(len..self.len, 0);
        self.len -= len;
    }

    /// Becomes the real path of an open directory, or of the working one.
    pub fn locate(&mut self, directory: c_int) -> Option<()> {
        let (into, room) = (self.bytes.as_mut_ptr().cast::<c_char>(), ROOM - 1);
        let len = if directory == libc::AT_FDCWD {
            // SAFETY: there is that much room. The kernel counts the final zero.
            unsafe { libc::syscall(libc::SYS_getcwd, into, room) - 1 }
        } else {
            let mut link = [0; 32];
            let mut rest = &mut link[..];
            std::io::Write::write_fmt(&mut rest, format_args!("/proc/self/fd/{directory}")).ok()?;
            // SAFETY: as above, and the link's name is followed by zeros.
            unsafe { libc::syscall(libc::SYS_readlinkat, directory, link.as_ptr(), into, room) }
        };
        // A link that fills the room may have been cut short.
        let found = &self.bytes[..usize::try_from(len).ok().filter(|&len| len < room)?];
        self.len = found.strip_suffix(b"/").unwrap_or(found).len();
        found.starts_with(b"/").then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_at_or_above_the_places_are_looked_at() {
        let near = ["/sys", "//sys/./class/", "/dev", "/sys/class/infiniband_verbs/uverbs0"];
        for path in near.into_iter().chain(["/sys/devices/pci0000:a0", "/dev/fd/../infiniband"]) {
            assert!(is_near_a_place(path.as_bytes()), "{path}");
        }
        for path in ["/", "/dev/null", "/sys/devices/system/cpu", "/sys/kernel", "/system", "/etc"]
        {
            assert!(!is_near_a_place(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn the_hubs_directory_is_known_by_its_name_and_what_follows() {
        let part = |path: &'static str| simulated_part(path.as_bytes()).map(|at| &path[at..]);
        assert_eq!(part("/dev/shm/.verbsim-machine-x/sys/class"), Some("/sys/class"));
        assert_eq!(part("/tmp/.verbsim-machine-x/src"), None);
        assert_eq!(part("/tmp/.verbsim-machine-x"), None);
        assert_eq!(part("/sys/class"), None);
    }

    #[test]
    fn a_path_that_would_be_too_long_is_refused() {
        let mut buffer = Buffer::new();
        assert_eq!(buffer.push(&[b'a'; ROOM - 2]), Some(()));
        assert_eq!((buffer.push(b""), buffer.prepend(b"/")), (None, None));
        assert_eq!(buffer.as_c().count_bytes(), ROOM - 1);
    }
}
