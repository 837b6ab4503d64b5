//! What the tests share: the backend under test, deadlines, seeds and child processes.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WARPMAIL_TEST_BACKEND` | `cpu` (the default) or `cuda` |
//! | `WARPMAIL_TEST_REQUESTS` | `pulled` (the default) or `pushed` |
//! | `WARPMAIL_TEST_SEED` | Another seed for every random choice |

mod child;
mod files;
mod guard;
mod traffic;

use std::time::Duration;
use std::{env, fs};

pub use child::{Killed, Rerun, in_child};
pub use fastrand::Rng;
pub use files::safetensors_file;
pub use guard::{Deadline, deadline, deadline_after, eventually};
pub use traffic::Traffic;
use warpmail::{Backend, Builder, RequestMemory, Runtime};

/// A time limit that a working runtime never reaches, even on a busy machine.
pub const LONG: Duration = Duration::from_secs(20);

/// The backend under test.
///
/// # Panics
/// If `WARPMAIL_TEST_BACKEND` names no backend, so that a typo cannot pass for a GPU run.
pub fn backend() -> Backend {
    match env::var("WARPMAIL_TEST_BACKEND").as_deref() {
        Ok("cpu") | Err(env::VarError::NotPresent) => Backend::Cpu,
        Ok("cuda") => Backend::Cuda,
        other => panic!("WARPMAIL_TEST_BACKEND is {other:?}: set it to `cpu` or `cuda`"),
    }
}

/// Whether the backend under test is a GPU.
pub fn on_gpu() -> bool {
    backend() == Backend::Cuda
}

/// The request memory under test.
///
/// # Panics
/// If `WARPMAIL_TEST_REQUESTS` names none.
pub fn request_memory() -> RequestMemory {
    match env::var("WARPMAIL_TEST_REQUESTS").as_deref() {
        Ok("pulled") | Err(env::VarError::NotPresent) => RequestMemory::WriteBack,
        Ok("pushed") => RequestMemory::Device,
        other => panic!("WARPMAIL_TEST_REQUESTS is {other:?}: set it to `pulled` or `pushed`"),
    }
}

/// The default settings, with the backend and the request memory under test. On the CPU a grid has a thread for each block.
pub fn builder() -> Builder {
    Runtime::builder()
        .backend(backend())
        .request_memory(request_memory())
        .__thread_per_block()
}

/// The PTX of a test program, which `cargo ptx` writes. Without that file it is a note that a start
/// on a GPU reports, and that the CPU backend ignores.
pub fn ptx(name: &str) -> &'static str {
    let missing =
        |_| format!("// warpmail: unavailable: run `cargo ptx` to make tests/ptx/{name}.ptx");
    (fs::read_to_string(format!("ptx/{name}.ptx")).unwrap_or_else(missing)).leak()
}

/// The seed of this run. It is printed, so a failed test shows it.
///
/// # Panics
/// If `WARPMAIL_TEST_SEED` is not a number.
pub fn seed() -> u64 {
    let seed = env::var("WARPMAIL_TEST_SEED").map_or(0x5eed, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("WARPMAIL_TEST_SEED is {text:?}: set it to a whole number"))
    });
    println!("WARPMAIL_TEST_SEED={seed}");
    seed
}

/// A generator that starts from [`seed`]. Give each thread a [`Rng::fork`] of it.
pub fn rng() -> Rng {
    Rng::with_seed(seed())
}
