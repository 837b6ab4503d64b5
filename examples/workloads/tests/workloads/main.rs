//! The workloads and the service, on the backend that `WARPMAIL_TEST_BACKEND` names.

mod cli;
mod nearest;
mod service;
mod tick;

use std::env;
use std::process::Command;

/// One of this package's programs, on the backend under test, with the words of `line` as arguments.
fn program(name: &str, line: &str) -> Command {
    let folder = env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned();
    let mut command = Command::new(folder.join(name));
    let backend = if warpmail_tests::on_gpu() {
        "cuda"
    } else {
        "cpu"
    };
    command
        .args(["--backend", backend])
        .args(line.split_whitespace());
    command
}
