//! However a program loads the libraries, it finds the simulated device.

use std::path::Path;
use std::process::Command;

use crate::exports::system_library;
use crate::support;

const LINKED: &str = "loading/c/linked.c";
const OPENED: &str = "loading/c/opened.c";
const ALL: [&str; 4] = ["-libverbs", "-lrdmacm", "-lmlx5", "-lefa"];

#[track_caller]
fn finds_the_device(command: &mut Command) {
    let outcome = support::finish(command).succeeds();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("sim0\n", ""));
}

#[track_caller]
fn runs(program: &Path, arguments: &[&str]) {
    finds_the_device(&mut support::command(&[], program, arguments));
}

fn linked_with(flags: &[&str]) -> std::path::PathBuf {
    support::compile_with(LINKED, &[flags, &ALL].concat())
}

/// The flag that gives a program a `DT_RPATH` to the system's rdma-core.
fn rpath() -> String {
    let library = system_library("libibverbs.so");
    format!("-Wl,--disable-new-dtags,-rpath,{}", library.parent().unwrap().display())
}

#[test]
fn linked_lazily_or_bound_at_load() {
    runs(&linked_with(&["-Wl,-z,lazy"]), &[]);
    runs(&linked_with(&["-Wl,-z,now"]), &[]);
    runs(&linked_with(&["-no-pie", "-fno-pic"]), &[]);
}

#[test]
fn linked_with_an_rpath_to_the_real_libraries() {
    runs(&linked_with(&[&rpath()]), &[]);
}

#[test]
fn linked_with_a_provider_that_is_not_replaced() {
    runs(&linked_with(&["-Wl,--no-as-needed", "-lmlx4"]), &[]);
}

#[test]
#[ignore = "needs RDMA_CORE_PREFIX"]
fn linked_with_rdma_core_65_and_its_other_providers() {
    let library = support::newest_rdma_core().join("lib").display().to_string();
    let search = format!("-Wl,--disable-new-dtags,-rpath,{library},--no-as-needed");
    runs(&support::compile_for_newest(LINKED), &[]);
    runs(&linked_with(&[&format!("-L{library}"), &search, "-lmlx4", "-lhns", "-lmana"]), &[]);
}

#[test]
fn linked_while_under_verbsim() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = support::command(&[], "sh", &["-c", r#"cc "$@" -o "$0" && "$0""#]);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
    finds_the_device(command.arg(directory.path().join("a")).args(["-Isupport", LINKED]).args(ALL));
}

#[test]
fn opened_by_either_name_with_or_without_an_rpath() {
    for flags in [&["-ldl"][..], &["-ldl", &rpath()]] {
        for suffix in [".so.1", ".so"] {
            runs(&support::compile_with(OPENED, flags), &[suffix]);
        }
    }
}

#[test]
fn in_a_child_that_has_lost_the_preloads() {
    let (linked, opened) = (linked_with(&[]), support::compile_with(OPENED, &["-ldl"]));
    finds_the_device(support::command(&[], "env", &["-u", "LD_PRELOAD"]).arg(linked));
    finds_the_device(support::command(&[], "env", &["-u", "LD_PRELOAD"]).arg(opened).arg(".so"));
}

/// The loader is told to search one directory, which has libc alone.
#[test]
fn with_no_rdma_core_to_be_found() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["libc.so.6", "libm.so.6"] {
        std::os::unix::fs::symlink(system_library(name), directory.path().join(name)).unwrap();
    }
    let search = format!("-Wl,-z,nodefaultlib,-rpath,{}", directory.path().display());
    let linked = linked_with(&[&search]);
    support::finish(&mut Command::new(&linked)).exits_with(127).complains("libibverbs.so.1");
    runs(&linked, &[]);

    let opened = support::compile_with(OPENED, &[&search, "-ldl"]);
    support::finish(Command::new(&opened).arg(".so")).exits_with(1).complains("libibverbs.so");
    runs(&opened, &[".so"]);
}

#[test]
fn under_address_sanitizer() {
    runs(&linked_with(&["-fsanitize=address"]), &[]);
}

#[test]
fn beside_the_programs_own_allocator() {
    runs(&linked_with(&["loading/c/allocator.c"]), &[]);
}
