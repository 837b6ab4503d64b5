//! Runs the benchmark programs as a user does. No test here depends on how fast anything is.

mod baselines;
mod commands;
mod flags;
mod pictures;
mod server;
mod sharing;
mod transfers;

use std::env;
use std::process::{Command, Output};

use serde_json::Value;

/// The backend under test: `cpu`, unless `WARPMAIL_TEST_BACKEND` says `cuda`.
fn backend() -> String {
    env::var("WARPMAIL_TEST_BACKEND").unwrap_or_else(|_| "cpu".to_owned())
}

/// One of this package's programs, with the words of `line` as its arguments.
fn program(name: &str, line: &str) -> Command {
    let test = env::current_exe().unwrap();
    let mut command = Command::new(test.ancestors().nth(2).unwrap().join(name));
    command.args(line.split_whitespace());
    command
}

fn bench(line: &str) -> Command {
    program("warpmail-bench", line)
}

/// Runs `command`, checks its exit status, and returns its standard output and error.
#[track_caller]
fn finish(command: &mut Command, expected: i32) -> (String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(
        status.code(),
        Some(expected),
        "{command:?}\n{stdout}\n{stderr}"
    );
    (stdout, stderr)
}

/// The JSON of a good run on `backend`, with no wrong reply in any row.
#[track_caller]
fn report_on(backend: &str, line: &str) -> Value {
    let (stdout, _) = finish(bench(line).args(["--json", "--backend", backend]), 0);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (&report["schema"], &report["backend"]),
        (&1.into(), &backend.into())
    );
    for row in report["rows"].as_array().unwrap() {
        assert_eq!(row["wrong"], 0, "{row}");
    }
    report
}

#[track_caller]
fn report(line: &str) -> Value {
    report_on(&backend(), line)
}

/// The names in one of a report's lists, each once, in order.
fn names(list: &Value) -> Vec<&str> {
    let mut names = Vec::new();
    for row in list.as_array().unwrap() {
        let name = row["name"].as_str().unwrap();
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// A figure of the first row called `name`.
#[track_caller]
fn figure(report: &Value, name: &str, key: &str) -> f64 {
    let mut rows = report["rows"].as_array().unwrap().iter();
    let figure = rows
        .find(|row| row["name"] == name)
        .and_then(|row| row[key].as_f64());
    figure.unwrap_or_else(|| panic!("no {key} of {name} in {report}"))
}
