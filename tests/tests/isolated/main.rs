//! Tests that need a process of their own: other CUDA code, faults, signals and a failing driver.

#[path = "../../programs/buffers.rs"]
#[allow(dead_code, reason = "the tests of buffers use the rest")]
mod buffers;
mod cards;
mod compiling;
mod crowding;
mod driver_failures;
mod faults;
mod forks;
mod greedy_neighbours;
mod mock;
mod neighbours;
mod pinning;
mod process;
mod pushing;
mod resets;
mod stack;
mod stalls;
mod threads;
#[path = "../../programs/wild.rs"]
mod wild;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs};

use warpmail::{Builder, DeviceInfo, Program, Runtime};
use warpmail_examples::Neighbour;
use warpmail_examples::cuda::Gpu;
use warpmail_tests::{Rerun, in_child};

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs `test` in a child process, under a deadline.
fn isolated(test: impl FnOnce()) {
    if in_child() {
        test();
    } else {
        Rerun::this_test().passes();
    }
}

/// The built-in program, with rings that are quick to allocate.
#[track_caller]
fn start(builder: Builder) -> Runtime {
    try_start(builder).unwrap()
}

fn try_start(builder: Builder) -> warpmail::Result<Runtime> {
    builder.slots(16).start(Program::builtin())
}

fn wild_program() -> Program {
    // SAFETY: `cargo ptx` compiled it from that module. Only `Peek` is unsound, on purpose.
    unsafe { Program::from_ptx::<wild::Wild>(warpmail_tests::ptx("wild")) }
}

fn neighbour(runtime: &Runtime) -> Neighbour {
    let (gpu, info) = (Gpu::open(0).unwrap(), DeviceInfo::query(0).unwrap());
    Neighbour::new(&gpu, &info, runtime.remaining_sms()).unwrap()
}

/// Runs `work`, which would wait for much longer than `limit` if it were not bounded.
#[track_caller]
fn within<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    let (start, outcome) = (Instant::now(), work());
    assert!(start.elapsed() < limit, "it took {:?}", start.elapsed());
    outcome
}

/// One of the shared libraries in `tests/libraries`.
fn library(name: &str) -> PathBuf {
    let (test, file) = (
        env::current_exe().unwrap(),
        format!("libwarpmail_{name}.so"),
    );
    let mut places = test
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(&file));
    places
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("no {file} beside {test:?}"))
}

/// The entries of a folder in `/proc/self`.
fn count(folder: &str) -> usize {
    fs::read_dir(format!("/proc/self/{folder}"))
        .unwrap()
        .count()
}

static WARNINGS: Mutex<String> = Mutex::new(String::new());

/// Starts to collect the process's warnings and errors, and returns a search among them.
fn warnings() -> impl Fn(&str) -> bool {
    struct Collector;
    impl Write for Collector {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            *WARNINGS.lock().unwrap() += &String::from_utf8_lossy(bytes);
            io::stderr().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let level = tracing_subscriber::filter::LevelFilter::WARN;
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(|| Collector)
        .init();
    |text| WARNINGS.lock().unwrap().contains(text)
}
