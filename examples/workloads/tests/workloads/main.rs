//! The workloads and the service, on the backend that `WARPMAIL_TEST_BACKEND` names.

mod cards;
mod cli;
mod nearest;
mod service;
mod tick;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use warpmail::{DeviceInfo, ErrorKind};
use warpmail_tests::{builder, on_gpu};
use warpmail_workloads::variant::Variant;

/// The GPU under test, or `None` on the CPU backend.
fn gpu() -> Option<DeviceInfo> {
    on_gpu().then(|| DeviceInfo::query(0).unwrap())
}

/// Runs `test` if the backend has room for `variant`, and otherwise expects start-up to say so.
fn runs_or_is_refused(variant: &Variant, test: impl FnOnce()) {
    if gpu().is_none_or(|gpu| variant.shared_bytes <= gpu.program_shared_bytes()) {
        return test();
    }
    let error = builder()
        .grid_blocks(1)
        .start(variant.program())
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidProgram, "{error}");
    assert!(
        error
            .to_string()
            .contains(&variant.shared_bytes.to_string()),
        "{error}"
    );
}

/// A file in the folder of the built programs.
fn beside_the_tests(name: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    test.ancestors().nth(2).unwrap().join(name)
}

/// One of this package's programs, on the backend under test, with the words of `line` as arguments.
fn program(name: &str, line: &str) -> Command {
    let mut command = Command::new(beside_the_tests(name));
    let backend = if on_gpu() { "cuda" } else { "cpu" };
    command
        .args(["--backend", backend])
        .args(line.split_whitespace());
    command
}
