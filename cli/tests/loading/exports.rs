//! Our symbols and versions, against those of rdma-core's own libraries.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support;

const LIBRARIES: [&str; 4] = ["libibverbs", "librdmacm", "libmlx5", "libefa"];

pub fn our_directory() -> PathBuf {
    let mut command = support::command(&[], "printenv", &["LD_LIBRARY_PATH"]);
    support::finish(command.env_remove("LD_LIBRARY_PATH")).succeeds().stdout.trim_end().into()
}

/// Where the compiler finds one of the system's libraries.
pub fn system_library(file: &str) -> PathBuf {
    let found = support::finish(Command::new("cc").arg(format!("-print-file-name={file}")));
    Path::new(found.succeeds().stdout.trim_end()).canonicalize().unwrap()
}

fn readelf(option: &str, library: &Path) -> String {
    support::finish(Command::new("readelf").args(["-W", option]).arg(library)).succeeds().stdout
}

/// `name@@NODE` for a default version, `name@NODE` for another, and `name` for none.
fn symbols(library: &Path) -> BTreeSet<String> {
    let defined = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [.., "GLOBAL" | "WEAK", _, section, name] if section.parse::<u16>().is_ok() => {
            Some(name.to_owned())
        }
        _ => None,
    };
    readelf("--dyn-syms", library).lines().filter_map(defined).collect()
}

fn nodes(library: &Path) -> BTreeSet<String> {
    let listing = readelf("--version-info", library);
    let definitions =
        listing.lines().filter(|line| line.contains("Index:") && !line.contains("BASE"));
    definitions.map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect()
}

fn assert_we_stand_in_for(directory: &Path) {
    let our_directory = our_directory();
    let ours = symbols(&our_directory.join("libverbsim.so"));
    for name in LIBRARIES {
        let real = directory.join(format!("{name}.so.1"));
        let theirs = symbols(&real);
        assert!(theirs.len() >= 5, "{real:?} exports only {theirs:?}");
        // No program is linked against us, so which private version is the default does not matter.
        let has = |symbol: &String| {
            ours.contains(symbol) || ours.contains(&symbol.replace("@@IBVERBS_PR", "@IBVERBS_PR"))
        };
        let missing: Vec<_> = theirs.iter().filter(|symbol| !has(symbol)).collect();
        assert!(missing.is_empty(), "{name} lacks {missing:?}");

        let their_nodes = nodes(&real);
        assert!(!their_nodes.is_empty());
        for stub in [format!("{name}.so.1"), format!("{name}.so")] {
            let our_nodes = nodes(&our_directory.join(&stub));
            assert!(our_nodes.is_superset(&their_nodes), "{stub} has only {our_nodes:?}");
        }
    }
}

#[test]
fn every_symbol_of_the_systems_rdma_core_exists() {
    assert_we_stand_in_for(system_library("libibverbs.so").parent().unwrap());
}

#[test]
#[ignore = "needs RDMA_CORE_PREFIX"]
fn every_symbol_of_rdma_core_65_exists_and_no_other_public_one() {
    let directory = support::newest_rdma_core().join("lib");
    assert_we_stand_in_for(&directory);

    let theirs = LIBRARIES.map(|name| symbols(&directory.join(format!("{name}.so.1"))));
    let mut extra = symbols(&our_directory().join("libverbsim.so"));
    extra.retain(|symbol| symbol.contains('@') && !symbol.contains("@IBVERBS_PRIVATE_"));
    extra.retain(|symbol| !symbol.contains("@GLIBC_") && !symbol.ends_with("@@VERBSIM_DLSYM"));
    extra.retain(|symbol| !theirs.iter().any(|library| library.contains(symbol)));
    assert!(extra.is_empty(), "rdma-core has no {extra:?}");
}

#[test]
fn rdma_cores_programs_find_their_private_version_whatever_its_number() {
    let directory = our_directory();
    let ours = symbols(&directory.join("libverbsim.so"));
    let nodes = nodes(&directory.join("libibverbs.so.1"));
    for number in 34..=65 {
        let (node, at) =
            (format!("IBVERBS_PRIVATE_{number}"), if number == 65 { "@@" } else { "@" });
        assert!(nodes.contains(&node), "no {node}");
        assert!(ours.contains(&format!("ibv_query_gid_type{at}{node}")), "{node}");
        assert!(ours.contains(&format!("verbs_register_driver_{number}@{node}")), "{node}");
    }
}

/// The library is loaded into every process, where a stray symbol would replace the program's.
#[test]
fn a_symbol_with_no_version_is_a_hook() {
    let libc = symbols(&system_library("libc.so.6"));
    let libc: BTreeSet<&str> = libc.iter().filter_map(|symbol| symbol.split('@').next()).collect();
    let mut strays = symbols(&our_directory().join("libverbsim.so"));
    assert!(strays.contains("free"));
    strays.retain(|symbol| !symbol.contains('@') && !libc.contains(symbol.as_str()));
    assert_eq!(Vec::from_iter(strays), ["__tsan_default_suppressions"]);
}

#[test]
fn the_library_needs_only_glibc() {
    let dynamic = readelf("--dynamic", &our_directory().join("libverbsim.so"));
    let needed: Vec<&str> = dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let glibc = ["[libc.so", "[libm.so", "[libdl.so", "[librt.so", "[libpthread.so", "[ld-linux"];
    assert!(!needed.is_empty());
    assert!(needed.iter().all(|line| glibc.iter().any(|name| line.contains(name))), "{needed:?}");
    assert!(dynamic.contains("NODELETE"));
}
