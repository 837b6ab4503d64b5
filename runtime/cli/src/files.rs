//! Reading a program and its weights.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use warpmail::Program;

const PTX_BYTES: u64 = 32 << 20;
/// The default of `device_pool_bytes`.
const WEIGHTS_BYTES: u64 = 4 << 30;

fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let failed = || format!("cannot read {path:?}");
    let file = fs::metadata(path).with_context(failed)?;
    ensure!(
        file.is_file(),
        "{path:?} is no ordinary file, which could be read again: name one"
    );
    let len = file.len();
    ensure!(
        len <= limit,
        "{path:?} has {len} bytes, and the limit is {limit}: check that it is the right file"
    );
    fs::read(path).with_context(failed)
}

/// The program in the PTX file at `path`, or the built-in one, with any `weights`.
pub fn program(path: &Path, weights: Option<&Path>) -> Result<Program> {
    let program = if path == "builtin" {
        Program::builtin()
    } else {
        let bytes = read(path, PTX_BYTES)?;
        let (ptx, ..) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(
            ptx.contains("warpmail_v"),
            "{path:?} is not the PTX of a warpmail program: name what `warpmail_build` or nvcc has written, or `builtin`"
        );
        // SAFETY: whoever names a program vouches for it, as for any executable.
        unsafe { Program::from_ptx_alone(&path.to_string_lossy(), ptx.into_owned()) }
    };
    Ok(match weights {
        Some(path) => program.with_safetensors(read(path, WEIGHTS_BYTES)?),
        None => program,
    })
}
