//! Bounds on how long a test may wait.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::LONG;

/// Aborts the process unless it is dropped in time. A hung thread cannot be ended any other way.
#[must_use = "the deadline ends when this is dropped"]
#[derive(Debug)]
pub struct Deadline {
    _disarm: Sender<()>,
}

/// A [`Deadline`] of 55 seconds. Make it the test's first variable, so that it is dropped last.
pub fn deadline() -> Deadline {
    deadline_after(Duration::from_secs(55))
}

/// A [`Deadline`] of `limit`.
pub fn deadline_after(limit: Duration) -> Deadline {
    let (disarm, disarmed) = mpsc::channel();
    let test = thread::current().name().unwrap_or("a test").to_owned();
    thread::spawn(move || {
        if disarmed.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            // Not `eprintln!`, whose output the harness would keep and lose.
            _ = writeln!(std::io::stderr(), "{test} still runs after {limit:?}");
            std::process::abort();
        }
    });
    Deadline { _disarm: disarm }
}

/// Waits until `holds`.
///
/// # Panics
/// If that takes [`LONG`].
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LONG, "waited {LONG:?} until {what}");
        thread::sleep(Duration::from_micros(200));
    }
}
