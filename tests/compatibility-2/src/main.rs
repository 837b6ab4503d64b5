//! Uses what warpmail's second release added to its API, its device header and its programs, and
//! version 1 of its server's handshake.
//!
//! `WARPMAIL_TEST_BACKEND=cuda` runs it on a GPU. The programs are looked for in the folder that
//! its argument names, or else beside it.

mod fixtures;
mod handlers;
mod handshake;
mod models;
mod names;
mod programs;
mod runtimes;
mod servers;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, thread};

use warpmail::{Backend, Operation, Payload, Result, Runtime};

const LONG: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let on_gpu = env::var("WARPMAIL_TEST_BACKEND").is_ok_and(|name| name == "cuda");
    let backend = if on_gpu { Backend::Cuda } else { Backend::Cpu };
    let scratch = tempfile::tempdir().unwrap();
    names::use_all();
    fixtures::use_all()?;
    runtimes::use_all(backend)?;
    models::use_all(backend)?;
    servers::use_all(backend, scratch.path())?;
    handshake::use_all(backend, scratch.path())?;
    let beside = || env::current_exe().ok()?.parent().map(PathBuf::from);
    let folder = env::args_os().nth(1).map(PathBuf::from).or_else(beside);
    let folder = folder.expect("this program is in a folder");
    programs::use_all(backend, &folder.canonicalize().unwrap(), scratch.path())?;
    println!("compatible with the second release on {backend:?}");
    Ok(())
}

fn call<O: Operation<Buffers = ()>>(
    runtime: &Runtime,
    input: &O::Input,
) -> Result<<O::Output as Payload>::Owned> {
    runtime.client::<O>()?.call_timeout(input, LONG)
}

#[track_caller]
fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + LONG;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
