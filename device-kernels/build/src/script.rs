//! The conversation with cargo: where the output goes, when to run again, how to fail.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use crate::error::Error;
use crate::nvcc::{self, Nvcc};
use crate::process::Compiled;
use crate::rustc::Rustc;
use crate::sysroot::{SOURCE_VARIABLE, Toolchain};

/// The runtime reports the rest of a first line that starts like this.
const UNAVAILABLE: &str = "// warpmail: unavailable: ";

/// Compiles a source file, given a scratch folder.
type Compile = fn(&Path, &Path) -> Result<Compiled, Error>;

/// Writes `$OUT_DIR/<stem>.<extension>`, or ends the build script with the reason why not.
pub(crate) fn run(source: &Path, compile: Compile, extension: &str) {
    if let Err(error) = write_ptx(source, compile, extension) {
        eprintln!("error: {error}");
        process::exit(1);
    }
}

fn write_ptx(source: &Path, compile: Compile, extension: &str) -> Result<(), Error> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or_else(|| {
        Error::Invalid("OUT_DIR is not set: call warpmail-build from build.rs".into())
    })?);
    let stem = source
        .file_stem()
        .filter(|_| source.is_file())
        .ok_or_else(|| {
            Error::Invalid(format!(
                "there is no file {source:?}: give the handlers' path from the folder of Cargo.toml"
            ))
        })?;
    let scratch = out_dir.join("warpmail").join(stem);
    fs::create_dir_all(&scratch).map_err(Error::at(&scratch))?;

    watch(source);
    let text = match compile(source, &scratch) {
        Ok(compiled) => {
            compiled.inputs.iter().for_each(|input| watch(input));
            compiled
                .warnings
                .lines()
                .for_each(|line| println!("cargo::warning={line}"));
            compiled.ptx
        }
        Err(Error::Unavailable(remedy)) => {
            println!(
                "cargo::warning={} cannot run on a GPU. {remedy}",
                source.display()
            );
            format!("{UNAVAILABLE}{remedy}\n")
        }
        Err(error) => return Err(error),
    };
    let output = out_dir.join(stem).with_added_extension(extension);
    fs::write(&output, text).map_err(Error::at(&output))
}

pub(crate) fn compile_rust(source: &Path, scratch: &Path) -> Result<Compiled, Error> {
    let toolchain = Toolchain::find()?;
    watch_variable(SOURCE_VARIABLE);
    watch(&toolchain.component_list());
    let rustc = Rustc::new(toolchain, &cache_folder(scratch))?;
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let cfgs: Vec<_> = features
        .split_terminator(',')
        .map(|name| format!("feature={name:?}"))
        .collect();
    rustc.program(&rustc.device_library(scratch)?, source, &cfgs, scratch)
}

pub(crate) fn compile_cuda(source: &Path, scratch: &Path) -> Result<Compiled, Error> {
    nvcc::VARIABLES.into_iter().for_each(watch_variable);
    // PATH differs between an editor and a shell, so it is watched only while nvcc is missing.
    let nvcc = Nvcc::find(None).inspect_err(|_| watch_variable("PATH"))?;
    nvcc.program(source, &[], scratch)
}

/// `core` takes half a minute to build, so all profiles and packages of a target folder share it.
fn cache_folder(scratch: &Path) -> PathBuf {
    if let Some(named) = env::var_os("WARPMAIL_CACHE_DIR").filter(|named| !named.is_empty()) {
        return named.into();
    }
    let target = scratch
        .ancestors()
        .find(|folder| folder.join("CACHEDIR.TAG").exists());
    target.unwrap_or(scratch).join("warpmail")
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn watch_variable(name: &str) {
    println!("cargo::rerun-if-env-changed={name}");
}
