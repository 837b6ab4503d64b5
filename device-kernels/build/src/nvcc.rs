//! Compiling CUDA C++ to PTX.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::Error;
use crate::process::{Compiled, run};

/// The variables that decide which nvcc is found.
pub(crate) const VARIABLES: [&str; 3] = ["NVCC", "CUDA_HOME", "CUDA_PATH"];

/// An installed nvcc.
#[derive(Debug)]
pub struct Nvcc {
    program: PathBuf,
}

impl Nvcc {
    /// The compiler named by `NVCC`; or else the first under `preferred`, `CUDA_HOME`,
    /// `CUDA_PATH`, `PATH` and `/usr/local/cuda`.
    pub fn find(preferred: Option<&Path>) -> Result<Self, Error> {
        let [named, home, path] = VARIABLES.map(|name| env::var_os(name).filter(|v| !v.is_empty()));
        if let Some(named) = named {
            return Ok(Self {
                program: named.into(),
            });
        }
        let toolkits = [
            preferred.map(Path::to_owned),
            home.map(PathBuf::from),
            path.map(PathBuf::from),
        ];
        let search_path = env::var_os("PATH").unwrap_or_default();
        let folders = (toolkits
            .into_iter()
            .flatten()
            .map(|toolkit| toolkit.join("bin")))
        .chain(env::split_paths(&search_path))
        .chain(["/usr/local/cuda/bin".into()]);
        let program = folders
            .map(|folder| folder.join("nvcc"))
            .find(|nvcc| nvcc.is_file());
        program.map(|program| Self { program }).ok_or_else(|| {
            Error::Unavailable(
                "CUDA C++ handlers need nvcc: install the CUDA toolkit, \
                 put nvcc on PATH or name it in NVCC, and build again"
                    .into(),
            )
        })
    }

    /// The release, such as `13.0`.
    pub fn release(&self) -> Result<String, Error> {
        let banner = run(Command::new(&self.program).arg("--version"), "", "anything")?;
        let (_, rest) = banner.split_once("release ").unwrap_or_default();
        Ok(rest.split(',').next().unwrap_or_default().to_owned())
    }

    /// Compiles the program in `source`, with each of `defines` as a `-D` flag.
    pub fn program(
        &self,
        source: &Path,
        defines: &[String],
        scratch: &Path,
    ) -> Result<Compiled, Error> {
        let mut command = Command::new(&self.program);
        // Without relocatable code, nvcc drops device functions that no kernel in the file calls.
        command.arg("-rdc=true");
        command
            .arg("-I")
            .arg(Path::new(warpmail_device::SOURCE_DIR).join("include"));
        emit(command, source, defines, scratch)
    }

    /// Compiles `source`, a file of kernels that does not use warpmail.
    pub fn kernel(
        &self,
        source: &Path,
        defines: &[String],
        scratch: &Path,
    ) -> Result<Compiled, Error> {
        emit(Command::new(&self.program), source, defines, scratch)
    }
}

fn emit(
    mut command: Command,
    source: &Path,
    defines: &[String],
    scratch: &Path,
) -> Result<Compiled, Error> {
    let (ptx, dependencies) = (scratch.join("module.ptx"), scratch.join("module.d"));
    command.args(["-ptx", "-arch=compute_75", "-std=c++17", "-O3", "-x", "cu"]);
    command.args(defines.iter().map(|define| format!("-D{define}")));
    command
        .args(["-MD", "-MF"])
        .arg(&dependencies)
        .arg("-o")
        .arg(&ptx)
        .arg(source);
    let warnings = run(&mut command, "", &source.display().to_string())?;
    Compiled::read(&ptx, &dependencies, warnings)
}
