//! Compiles warpmail handlers to PTX from a build script.
//!
//! ```no_run
//! // In the `main` of build.rs:
//! warpmail_build::rust("src/handlers.rs");
//! ```
//!
//! [`rust`] writes `$OUT_DIR/<file stem>.rs.ptx`, and [`cuda`] `$OUT_DIR/<file stem>.cu.ptx`.
//!
//! A mistake in the handlers fails the build with the compiler's output.
//! A missing toolchain does not: cargo prints a warning, the crate still builds and runs on the
//! CPU backend, and starting it on a GPU says what to install.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WARPMAIL_RUST_SRC` | Rust's `library` source folder, where rustup does not provide it |
//! | `WARPMAIL_CACHE_DIR` | Where the GPU build of `core` is kept; by default `target/warpmail` |
//! | `NVCC` | The CUDA compiler; by default the one under `CUDA_HOME`, `CUDA_PATH`, `PATH` or `/usr/local/cuda` |

mod error;
mod nvcc;
mod process;
mod rustc;
mod script;
mod sysroot;

use std::path::Path;

/// The compilers themselves, for `cargo ptx`. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::error::Error;
    pub use crate::nvcc::Nvcc;
    pub use crate::process::Compiled;
    pub use crate::rustc::{DeviceLibrary, Rustc};
    pub use crate::sysroot::Toolchain;
}

/// Compiles the Rust program in `source`, a path from the package's root.
///
/// The file is compiled as a module of a `no_std`, edition 2024 crate that can name `core` and
/// `warpmail`, with the package's cargo features. It needs one rustup component:
/// `rustup component add rust-src` or `rustup target add nvptx64-nvidia-cuda`.
///
/// Rust's GPU target relies on unstable features, so this function sets `RUSTC_BOOTSTRAP=1` for
/// the compiler runs that it starts. The host build of your crate is not affected.
///
/// Ends the build script with a failure if the program does not compile.
pub fn rust(source: impl AsRef<Path>) {
    script::run(source.as_ref(), script::compile_rust, "rs.ptx");
}

/// Compiles the CUDA C++ program in `source`, a path from the package's root, with nvcc.
///
/// `#include <warpmail.cuh>` finds the header of this version of warpmail.
///
/// Ends the build script with a failure if the program does not compile.
pub fn cuda(source: impl AsRef<Path>) {
    script::run(source.as_ref(), script::compile_cuda, "cu.ptx");
}
