//! Running the current test again in a process of its own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

const MARK: &str = "WARPMAIL_TEST_CHILD";

/// Whether this process was started by a [`Rerun`].
pub fn in_child() -> bool {
    env::var_os(MARK).is_some()
}

/// The current test in a child process, for what needs its own environment, measures the whole
/// process, or ends CUDA for it.
///
/// ```text
/// if !in_child() {
///     return Rerun::this_test().env("NAME", "value").passes();
/// }
/// ```
#[must_use = "nothing runs until `output` or `passes`"]
#[derive(Debug)]
pub struct Rerun {
    command: Command,
    limit: Duration,
}

impl Rerun {
    /// Call it on the test's own thread, which has the test's name.
    pub fn this_test() -> Self {
        let thread = thread::current();
        let name = thread.name().expect("the test's thread has its name");
        let mut command = Command::new(env::current_exe().expect("the test binary has a path"));
        command
            .args([name, "--exact", "--include-ignored", "--nocapture"])
            .env(MARK, "1")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let limit = Duration::from_secs(50);
        Self { command, limit }
    }

    /// Sets a variable in the child.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Replaces the time limit of 50 seconds.
    pub fn within(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Starts the child, with its standard output piped, and leaves the rest to the caller.
    pub fn spawn(mut self) -> Killed {
        Killed(
            self.command
                .stderr(Stdio::inherit())
                .spawn()
                .expect("it starts"),
        )
    }

    /// Runs the child, however it ends.
    ///
    /// # Panics
    /// If it has to be killed at the time limit.
    #[track_caller]
    pub fn output(mut self) -> Output {
        let (start, mut child) = (Instant::now(), self.command.spawn().expect("it starts"));
        let stdout = collect(child.stdout.take().expect("it is piped"));
        let stderr = collect(child.stderr.take().expect("it is piped"));
        let mut late = false;
        while !late && child.try_wait().expect("it is ours").is_none() {
            thread::sleep(Duration::from_millis(2));
            late = start.elapsed() > self.limit && child.kill().is_ok();
        }
        let output = Output {
            status: child.wait().expect("it is ours"),
            stdout: stdout.join().expect("reading does not panic"),
            stderr: stderr.join().expect("reading does not panic"),
        };
        assert!(!late, "killed after {:?}\n{}", self.limit, text(&output));
        output
    }

    /// Runs the child and passes its output on.
    ///
    /// # Panics
    /// Unless the test ran there and passed.
    #[track_caller]
    pub fn passes(self) {
        let output = self.output();
        let text = text(&output);
        let passed = output.status.success() && text.contains("ok. 1 passed");
        assert!(passed, "the child ended with {}\n{text}", output.status);
        print!("{text}");
    }
}

/// A process that is killed when this is dropped.
#[derive(Debug)]
pub struct Killed(pub Child);

impl Killed {
    /// What follows `start` on the next line of its output that has that.
    ///
    /// # Panics
    /// If its output ends first.
    #[track_caller]
    pub fn line_after(&mut self, start: &str) -> String {
        // One byte at a time, so that nothing of the next line is lost.
        let mut lines =
            BufReader::with_capacity(1, self.0.stdout.as_mut().expect("it is piped")).lines();
        let rest = lines.find_map(|line| Some(line.ok()?.split_once(start)?.1.to_owned()));
        rest.unwrap_or_else(|| panic!("the child ended without saying {start:?}"))
    }
}

impl Drop for Killed {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn collect(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        _ = pipe.read_to_end(&mut bytes);
        bytes
    })
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}
