//! Servers and their clients, with real GPU processes on either backend.

mod calls;
mod deploys;
mod failover;
mod garbage;
#[path = "../../programs/served_next.rs"]
mod next;
mod processes;
#[path = "../../programs/served.rs"]
mod program;
mod sharing;
mod sockets;

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use program::{Net, Served};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use warpmail::{
    Builder, Error, ErrorKind, Operation, Payload, Program, RequestMemory, Runtime, Server, Weights,
};
use warpmail_tests::{Deadline, deadline, eventually};

/// The variable that tells a child where its server is.
const SOCKET: &str = "WARPMAIL_TEST_SOCKET";

/// `bonus` is in the table, and is the layer's bias.
fn weights(bonus: f32) -> Weights<Net> {
    let mut weights = Weights::zeroed();
    weights.set("bonus", &[0.0, bonus]).unwrap();
    weights.set("head.weight", &[1.0, 10.0]).unwrap();
    weights.set("head.bias", &[bonus]).unwrap();
    weights
}

fn program() -> Program {
    // SAFETY: `cargo ptx` builds that file from this program.
    unsafe { Program::from_ptx::<Served>(warpmail_tests::ptx("served")) }
        .with_weights(&weights(1.0))
}

/// Four small lanes, and no wait between failovers.
fn builder() -> Builder {
    (warpmail_tests::builder().request_memory(RequestMemory::WriteBack))
        .lanes(4)
        .slots(32)
        .max_message_bytes(20_000)
        .max_backoff(Duration::ZERO)
}

struct Fixture {
    server: Server,
    socket: PathBuf,
    _folder: TempDir,
    _deadline: Deadline,
}

impl Fixture {
    fn new(builder: Builder) -> Self {
        let (_deadline, _folder) = (deadline(), tempfile::tempdir().unwrap());
        let socket = _folder.path().join("warpmail.sock");
        Self {
            server: builder.serve(program(), &socket).unwrap(),
            socket,
            _folder,
            _deadline,
        }
    }

    fn connect(&self) -> Runtime {
        Runtime::builder().connect(&self.socket).unwrap()
    }

    fn await_standby(&self) {
        eventually("a standby is ready", || {
            self.server.status().unwrap().standby_pid().is_some()
        });
    }

    /// Kills the process that serves, and waits until `client` has heard of it.
    fn crash(&self, client: &Runtime) {
        eventually("a process serves", || {
            self.server.status().unwrap().gpu_pid().is_some()
        });
        let (pid, before) = (
            self.server.status().unwrap().gpu_pid().unwrap(),
            client.stats().failovers(),
        );
        signal(pid, Signal::KILL);
        eventually("the client has heard", || {
            client.stats().failovers() > before
        });
    }
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
fn call<O: Operation<Buffers = ()>>(
    runtime: &Runtime,
    input: &O::Input,
) -> <O::Output as Payload>::Owned {
    runtime.client::<O>().unwrap().call(input).unwrap()
}

/// Checks the kind of the error and that `words` are part of it.
#[track_caller]
fn fails<T: Debug>(
    result: Result<T, impl Into<Error> + Debug>,
    kind: ErrorKind,
    words: &str,
) -> Error {
    let error = result.unwrap_err().into();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
    error
}
