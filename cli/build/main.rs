//! Builds the libraries that the command carries, since `cargo install` ships only executables.

mod archive;
mod link;
mod symbols;

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LIBRARIES: [&str; 4] = ["libibverbs", "librdmacm", "libmlx5", "libefa"];

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || env::var("CARGO_CFG_TARGET_ENV")? != "gnu" {
        return Err("`verbsim run` needs Linux with glibc".into());
    }
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = package.parent().ok_or("the package is not in its workspace")?;
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut libraries = Vec::new();
    for name in LIBRARIES {
        let list = workspace.join(format!("abi/symbols/{name}.txt"));
        println!("cargo::rerun-if-changed={}", list.display());
        libraries.push(symbols::Library::parse(name, &fs::read_to_string(list)?)?);
    }
    let archive = archive::build(workspace, &out)?;

    let linker = link::Linker::new(&out);
    linker.link_main(&archive, &libraries)?;
    let mut files = vec![link::MAIN.to_owned()];
    for library in &libraries {
        // `dlopen` matches a loaded library by its soname, so each spelling needs a stub.
        for suffix in ["so.1", "so"] {
            let soname = format!("{}.{suffix}", library.name);
            linker.link_stub(&soname, library)?;
            files.push(soname);
        }
    }
    embed(&out, &files)
}

/// Writes the Rust source that includes the files, and names their hash.
fn embed(out: &Path, files: &[String]) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    let mut entries = String::new();
    for name in files {
        let path = out.join(name);
        hasher.write(&fs::read(&path)?);
        entries += &format!("({name:?}, include_bytes!({path:?})),");
    }
    let (hash, count) = (hasher.finish(), files.len());
    let source = format!(
        "const HASH: &str = \"{hash:016x}\"; static FILES: [(&str, &[u8]); {count}] = [{entries}];"
    );
    Ok(fs::write(out.join("libraries.rs"), source)?)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} failed to build the libraries: {status}").into()),
        Err(error) => Err(format!("cannot run {program}: {error}").into()),
    }
}
