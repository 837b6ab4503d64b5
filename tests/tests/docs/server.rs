//! The examples of `docs/server.md`.

use rustix::process::{Pid, Signal, kill_process};
use warpmail::builtin::{Accumulate, Mix};
use warpmail::{Program, RequestMemory, Result};
use warpmail_tests::{deadline, eventually};

/// As [`crate::Runtime`], with the only request memory that processes can share.
enum Runtime {}

impl Runtime {
    fn builder() -> warpmail::Builder {
        warpmail_tests::builder().request_memory(RequestMemory::WriteBack)
    }
}

#[test]
fn a_supervised_runtime_answers() -> Result<()> {
    let _deadline = deadline();
    let runtime = Runtime::builder()
        .supervised(true)
        .standby(true)
        .start(Program::builtin())?;
    assert_eq!(runtime.client::<Mix>()?.call(&1)?, Mix::of(1));
    Ok(())
}

#[test]
fn a_client_connects_and_its_hook_restores_its_total() -> Result<()> {
    let (_deadline, folder) = (deadline(), tempfile::tempdir().unwrap());
    let socket = &folder.path().join("gpu.sock");
    let server = Runtime::builder()
        .lanes(4)
        .standby(true)
        .serve(Program::builtin(), socket)?;

    let runtime = Runtime::builder().connect(socket)?;
    assert_eq!(runtime.client::<Mix>()?.call(&7)?, Mix::of(7));

    runtime.on_failover(|runtime| runtime.client::<Accumulate>()?.call(&100).map(drop));

    let pid = server.status()?.gpu_pid().unwrap();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
    eventually("it has failed over", || runtime.stats().failovers() == 1);
    assert_eq!(runtime.client::<Accumulate>()?.call(&1)?, 101);
    Ok(())
}
