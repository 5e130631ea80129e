//! The libraries that the command carries, and the private directory that they are unpacked into.

use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::StatVfsMountFlags;

// `HASH`, and `FILES` in the order in which they are preloaded.
include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

const PREFIX: &str = "verbsim-lib-";
const FILE_MODE: u32 = 0o500;
/// Every unpacked file's modification time. Any write moves it, so no run has to read the files.
const STAMP: Duration = Duration::from_secs(1_000_000_000);

/// The libraries' file names.
pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|&(name, _)| name)
}

/// Whether some version of verbsim unpacks into `directory`.
pub fn is_ours(directory: &Path) -> bool {
    directory.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
}

/// Returns a directory that holds the libraries, after unpacking any that are missing or damaged.
pub fn unpack() -> Result<PathBuf, String> {
    let mut refusals = Vec::new();
    for (base, name) in places() {
        match unpack_under(&base, &name) {
            Ok(directory) => return Ok(directory),
            Err(error) => refusals.push(format!("{}: {error}", base.join(name).display())),
        }
    }
    Err(format!(
        "cannot unpack the libraries; point XDG_CACHE_HOME at a directory that can hold them ({})",
        refusals.join("; ")
    ))
}

/// Keeps `bytes` beside the libraries, in a file that is named by their hash.
pub fn store(directory: &Path, stem: &str, bytes: &[u8]) -> Result<PathBuf, String> {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    let path = directory.join(format!("{stem}-{:016x}", hasher.finish()));
    match restore(directory, &path, bytes) {
        Ok(()) => Ok(path),
        Err(error) => Err(format!("cannot write {}: {error}", path.display())),
    }
}

/// Where the cache may go, best first: a directory, and the cache's name in it.
fn places() -> impl Iterator<Item = (PathBuf, String)> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|p| p.is_absolute());
    let home = variable("HOME").map(|home| home.join(".cache"));
    let own = [variable("XDG_CACHE_HOME"), home, variable("XDG_RUNTIME_DIR")].into_iter().flatten();
    let shared = variable("TMPDIR").into_iter().chain(["/tmp", "/var/tmp"].map(PathBuf::from));
    own.map(|base| (base, "verbsim".to_owned()))
        .chain(shared.map(|base| (base, format!("verbsim-{}", user()))))
}

fn unpack_under(base: &Path, name: &str) -> io::Result<PathBuf> {
    let base = match base.canonicalize() {
        Ok(base) => base,
        Err(error) => create(base, error)?,
    };
    check_base(&base)?;
    let cache = base.join(name);
    let directory = cache.join(format!("{PREFIX}{HASH}"));
    make_private(&cache)?;
    make_private(&directory)?;
    if rustix::fs::statvfs(&directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    for (name, bytes) in FILES {
        restore(&directory, &directory.join(name), bytes)?;
    }
    Ok(directory)
}

/// Creates a missing base such as `~/.cache`, but not a missing home, nor in another user's home.
fn create(base: &Path, missing: io::Error) -> io::Result<PathBuf> {
    let (Some(parent), Some(name)) = (base.parent(), base.file_name()) else { return Err(missing) };
    let parent = parent.canonicalize()?;
    check_base(&parent)?;
    make_private(&parent.join(name))?;
    Ok(parent.join(name))
}

/// Refuses a place that the loader cannot name, or where another user could swap the libraries.
fn check_base(base: &Path) -> io::Result<()> {
    if base.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return Err(io::Error::other(
            "the loader cannot take a path with a space, `:`, `;` or `$`",
        ));
    }
    // In a user namespace, root's files have another owner than 0.
    let trusted = [user(), 0, fs::metadata("/")?.uid()];
    for ancestor in base.ancestors() {
        let found = fs::metadata(ancestor)?;
        let is_open = found.mode() & (libc::S_IWOTH | libc::S_ISVTX) == libc::S_IWOTH;
        if is_open || !trusted.contains(&found.uid()) {
            let ancestor = ancestor.display();
            return Err(io::Error::other(format!("another user can change {ancestor}")));
        }
    }
    Ok(())
}

fn make_private(directory: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let found = fs::symlink_metadata(directory)?;
    if !found.is_dir() || found.uid() != user() {
        return Err(io::Error::other("it is not a directory of this user's"));
    }
    if found.mode() & 0o777 != 0o700 {
        fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

fn is_intact(found: &Metadata, bytes: &[u8]) -> bool {
    found.mode() == libc::S_IFREG | FILE_MODE
        && found.uid() == user()
        && found.len() == bytes.len() as u64
        && found.modified().is_ok_and(|time| time == SystemTime::UNIX_EPOCH + STAMP)
}

/// Runs that race each other, and programs that have the old file loaded, see only whole files.
fn restore(directory: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| is_intact(&found, bytes)) {
        return Ok(());
    }
    let mut temporary = tempfile::NamedTempFile::new_in(directory)?;
    let file = temporary.as_file_mut();
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(FILE_MODE))?;
    file.set_modified(SystemTime::UNIX_EPOCH + STAMP)?;
    file.sync_data()?;
    temporary.persist(path)?;
    Ok(())
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}
