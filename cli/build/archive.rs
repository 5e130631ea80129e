//! The `abi/` crate as a static library.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Result, run};

pub struct Archive {
    pub path: PathBuf,
    /// The global symbols that it defines.
    pub symbols: BTreeSet<String>,
}

/// Runs a cargo of its own: stable cargo cannot depend on another package's static library.
pub fn build(workspace: &Path, out: &Path) -> Result<Archive> {
    // Beside the build scripts' directories, so that check, clippy and build share it.
    let target_dir = out.ancestors().nth(2).unwrap_or(out).join("verbsim-libraries");
    let target = env::var("TARGET")?;
    let is_release = env::var("PROFILE")? == "release";

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(workspace).stdout(std::io::stderr());
    cargo.args(["rustc", "--locked", "--package=verbsim-abi", "--lib", "--crate-type=staticlib"]);
    cargo.args(["--target", &target]).arg("--target-dir").arg(&target_dir);
    // The outer cargo holds the lock of a build directory that the user has configured.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_dir);
    // Clippy's wrapper would force a rebuild. RUSTFLAGS pass, as CARGO_ENCODED_RUSTFLAGS.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_DEP_INFO_BASEDIR");
    // A panic must reach the C entry point that catches it.
    if is_release {
        cargo.arg("--release").env("CARGO_PROFILE_RELEASE_PANIC", "unwind");
        // A message passes through all four crates, and through many small functions in each.
        cargo.env("CARGO_PROFILE_RELEASE_LTO", "fat");
        cargo.env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1");
    } else {
        cargo.env("CARGO_PROFILE_DEV_PANIC", "unwind");
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only");
    }
    run(&mut cargo)?;

    let profile = if is_release { "release" } else { "debug" };
    let path = target_dir.join(target).join(profile).join("libverbsim_abi.a");
    watch_sources(workspace, &path.with_extension("d"))?;
    Ok(Archive { symbols: read_index(&path)?, path })
}

/// Asks to be run again when a file in cargo's list of the archive's sources changes.
fn watch_sources(workspace: &Path, dep_info: &Path) -> Result<()> {
    let rule = fs::read_to_string(dep_info)?.replace("\\ ", "\0");
    let (_, sources) = rule.split_once(": ").ok_or("cargo's dep-info has no rule")?;
    let mut watched = BTreeSet::from([workspace.join("Cargo.lock")]);
    for source in sources.split_whitespace() {
        let source = PathBuf::from(source.replace('\0', " "));
        let directories = source.ancestors().take_while(|path| path.starts_with(workspace));
        watched
            .extend(directories.map(|path| path.join("Cargo.toml")).filter(|path| path.exists()));
        watched.insert(source);
    }
    for path in watched {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    Ok(())
}

/// Reads an archive's first member: a count, that many offsets, and that many names.
fn read_index(path: &Path) -> Result<BTreeSet<String>> {
    let mut file = File::open(path)?;
    let mut header = [0; 68];
    file.read_exact(&mut header)?;
    if !header.starts_with(b"!<arch>\n/ ") {
        return Err(format!("{} has no symbol index", path.display()).into());
    }
    let mut index = vec![0; str::from_utf8(&header[56..66])?.trim().parse()?];
    file.read_exact(&mut index)?;
    let count = u32::from_be_bytes(index[..4].try_into()?) as usize;
    let names = str::from_utf8(&index[4 + 4 * count..])?;
    Ok(names.split('\0').take(count).map(str::to_owned).collect())
}
