//! This program again, in another role, and the lines that the two exchange.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

/// The longest that a process takes to start, or to end.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A child, which is killed when this is dropped.
pub struct Process {
    child: Child,
    pub lines: Receiver<String>,
}

impl Process {
    pub fn start(role: &str, socket: impl AsRef<OsStr>, flags: &[String]) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["role", role])
            .arg(socket)
            .args(flags)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start a {role}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            (output.lines().map_while(Result::ok)).try_for_each(|line| sender.send(line))
        });
        Ok(Self { child, lines })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn line(&self, limit: Duration) -> Result<String> {
        let line = self.lines.recv_timeout(limit);
        line.with_context(|| format!("process {} has not answered", self.id()))
    }

    /// Ends its [`await_parent`].
    pub fn signal(&mut self) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().expect("it is piped"))?)
    }

    /// Lets it end, and returns the lines that have not been read.
    pub fn finish(mut self) -> Result<Vec<String>> {
        drop(self.child.stdin.take());
        let lines = std::iter::from_fn(|| self.line(PATIENCE).ok()).collect();
        crate::waking::await_state("end", || !matches!(self.child.try_wait(), Ok(None)))?;
        let status = self.child.wait()?;
        ensure!(
            status.success(),
            "process {} ended with {status}",
            self.id()
        );
        Ok(lines)
    }

    /// Sends SIGKILL, and returns the lines that have not been read.
    pub fn kill(mut self) -> Result<Vec<String>> {
        if let Some(status) = self.child.try_wait()? {
            anyhow::bail!("process {} had ended by itself, with {status}", self.id());
        }
        self.child.kill()?;
        Ok(std::iter::from_fn(|| self.line(PATIENCE).ok()).collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// In the child: waits for the next signal, or for the parent to finish with it or to die.
pub fn await_parent() {
    _ = stdin().lines().next();
}

/// Sends SIGKILL to a GPU process.
pub fn kill(pid: u32) -> Result<()> {
    let pid = rustix::process::Pid::from_raw(pid as i32).context("there is no process 0")?;
    Ok(rustix::process::kill_process(
        pid,
        rustix::process::Signal::KILL,
    )?)
}
