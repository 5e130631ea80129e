//! Where the libraries are unpacked, and how that place heals.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{self, VERBSIM};

const NOBODY: u32 = 65534;

/// A directory for each variable that can name the cache's place.
struct Places(TempDir);

impl Places {
    const VARIABLES: [&str; 4] = ["XDG_CACHE_HOME", "HOME", "XDG_RUNTIME_DIR", "TMPDIR"];

    fn new() -> Self {
        let places = Self(tempfile::tempdir().unwrap());
        Self::VARIABLES.iter().for_each(|name| fs::create_dir(places.of(name)).unwrap());
        places
    }

    fn of(&self, variable: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(variable)
    }

    /// A command that prints the libraries' directory, once `wrapper` has run verbsim.
    fn command(&self, wrapper: &[&str]) -> Command {
        let words = [wrapper, &[VERBSIM, "run", "printenv", "LD_LIBRARY_PATH"]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env_remove("LD_LIBRARY_PATH");
        command.envs(Self::VARIABLES.map(|name| (name, self.of(name))));
        command
    }

    fn unpack(&self) -> PathBuf {
        unpacked_by(&mut self.command(&[]))
    }

    #[track_caller]
    fn falls_back_to_home(&self, command: &mut Command) {
        assert_eq!(unpacked_by(command).parent().unwrap(), self.of("HOME").join(".cache/verbsim"));
    }
}

#[track_caller]
fn unpacked_by(command: &mut Command) -> PathBuf {
    let outcome = support::finish(command).succeeds();
    assert_eq!(outcome.stderr, "", "the loader complained");
    outcome.stdout.trim_end().into()
}

fn each_file<T>(directory: &Path, read: impl Fn(&Path) -> T) -> BTreeMap<PathBuf, T> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), read(&path))).collect()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn the_cache_is_private_and_written_once() {
    let places = Places::new();
    let directory = unpacked_by(&mut places.command(&["sh", "-c", r#"umask 0; exec "$@""#, "sh"]));
    assert_eq!(directory.parent().unwrap(), places.of("XDG_CACHE_HOME").join("verbsim"));
    for private in directory.ancestors().take(2) {
        assert_eq!(private.metadata().unwrap().mode() & 0o777, 0o700);
    }
    let inodes = || each_file(&directory, |file| file.metadata().unwrap().ino());
    let before = inodes();
    assert_eq!(places.unpack(), directory);
    assert_eq!(inodes(), before);
}

#[test]
fn a_damaged_cache_heals() {
    let places = Places::new();
    let directory = places.unpack();
    let contents = || each_file(&directory, |file| fs::read(file).unwrap());
    let whole = contents();
    let in_place = |name: &str, damage: fn(fs::File)| {
        let path = directory.join(name);
        let mode = path.metadata().unwrap().mode();
        set_mode(&path, 0o600);
        damage(fs::OpenOptions::new().write(true).open(&path).unwrap());
        set_mode(&path, mode);
    };

    in_place("libverbsim.so", |mut file| file.write_all(b"the same size").unwrap());
    in_place("libibverbs.so.1", |file| file.set_len(100).unwrap());
    fs::remove_file(directory.join("librdmacm.so")).unwrap();
    fs::remove_file(directory.join("libefa.so.1")).unwrap();
    symlink("libefa.so", directory.join("libefa.so.1")).unwrap();
    set_mode(&directory.join("libmlx5.so.1"), 0);
    set_mode(&directory, 0o500);
    assert_eq!(places.unpack(), directory);
    assert!(contents() == whole);

    fs::remove_dir_all(places.of("XDG_CACHE_HOME")).unwrap();
    assert_eq!(places.unpack(), directory);
    assert!(contents() == whole);
}

#[test]
fn first_runs_can_race() {
    let places = Places::new();
    let directories = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| places.unpack())).map(|run| run.join().unwrap())
    });
    assert!(directories.iter().all(|directory| *directory == directories[0]));
    assert_eq!(fs::read_dir(&directories[0]).unwrap().count(), 10);
}

#[test]
fn each_place_gives_way_to_the_next() {
    let places = Places::new();
    let missing = places.of("no/such/home");
    let mut command = places.command(&[]);
    for [broken, next] in Places::VARIABLES.array_windows() {
        assert!(unpacked_by(command.env(broken, &missing)).starts_with(places.of(next)));
    }
    assert!(!places.of("no").exists());
}

#[test]
fn a_path_that_the_loader_would_misread_is_passed_over() {
    let places = Places::new();
    for name in ["a b", "a:b", "a;b", "$ORIGIN"] {
        fs::create_dir(places.of(name)).unwrap();
        places.falls_back_to_home(places.command(&[]).env("XDG_CACHE_HOME", places.of(name)));
    }
    places.falls_back_to_home(places.command(&[]).env("XDG_CACHE_HOME", "."));
}

#[test]
fn a_place_that_others_could_change_is_passed_over() {
    let places = Places::new();
    let base = places.of("XDG_CACHE_HOME");
    set_mode(&base, 0o777);
    places.falls_back_to_home(&mut places.command(&[]));

    set_mode(&base, 0o1777);
    symlink(places.of("TMPDIR"), base.join("verbsim")).unwrap();
    places.falls_back_to_home(&mut places.command(&[]));
}

#[test]
#[ignore = "needs root"]
fn another_users_directory_is_passed_over() {
    for foreign in ["XDG_CACHE_HOME", "XDG_CACHE_HOME/verbsim"] {
        let places = Places::new();
        fs::create_dir_all(places.of(foreign)).unwrap();
        chown(places.of(foreign), Some(NOBODY), None).unwrap();
        places.falls_back_to_home(&mut places.command(&[]));
        assert_eq!(fs::read_dir(places.of(foreign)).unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_noexec_or_read_only_or_full_mount_is_passed_over() {
    for options in ["noexec", "ro", "size=64k"] {
        let places = Places::new();
        let script = format!(r#"mount -t tmpfs -o {options} none "$XDG_CACHE_HOME" && exec "$@""#);
        places
            .falls_back_to_home(&mut places.command(&["unshare", "-m", "sh", "-c", &script, "sh"]));
    }
}

#[test]
#[ignore = "needs root"]
fn with_no_place_at_all_the_error_says_why() {
    let script = r#"for d in /tmp /var/tmp; do mount -t tmpfs -o noexec none $d; done
        exec env -i /proc/self/fd/3 run true"#;
    let script = format!("exec 3<\"$0\"; {script}");
    let outcome =
        support::finish(Command::new("unshare").args(["-m", "sh", "-c", &script, VERBSIM]));
    let outcome = outcome.exits_with(125).complains("/var/tmp/verbsim-0: it is mounted noexec");
    assert_eq!(outcome.stderr.lines().count(), 1);
}
