//! Servers, their clients and a failover.

use std::path::Path;
use std::process;
use std::time::Duration;

use rustix::process::{Pid, Signal, getegid, kill_process};
use warpmail::builtin::{Accumulate, Mix};
use warpmail::{
    Backend, ClientStatus, ErrorKind, Health, Program, Result, Runtime, Server, ServerStatus,
};

use crate::handlers::{Double, Rate, Restyle, Style};
use crate::runtimes::{desk, rates};
use crate::{LONG, call, wait_for};

pub fn use_all(backend: Backend, scratch: &Path) -> Result<()> {
    let builder = Runtime::builder().backend(backend).supervised(true);
    assert_eq!(
        call::<Mix>(&builder.start(Program::builtin())?, &7)?,
        Mix::of(7)
    );
    failover(backend, &scratch.join("failover.sock"))?;
    deploys(backend, &scratch.join("deploys.sock"))
}

fn failover(backend: Backend, socket: &Path) -> Result<()> {
    let server: Server = Runtime::builder()
        .backend(backend)
        .lanes(2)
        .standby(true)
        .kill_after(Some(LONG))
        .max_backoff(Duration::from_secs(1))
        .group(Some(getegid().as_raw()))
        .serve(Program::builtin(), socket)?;
    let (own, other) = (server.connect()?, Runtime::builder().connect(socket)?);
    let error = Runtime::builder().connect(socket).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoLane);
    let error = other.replace(Program::builtin(), LONG).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    assert_eq!(
        other.device_buffer::<u8>(1).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert!(other.device().is_none() && other.mapped_buffer::<u8>(1)?[..] == [0]);

    let standby = wait_for("a standby", || server.status().ok()?.standby_pid());
    let status: ServerStatus = ServerStatus::query(socket)?;
    assert!(*status.health() == Health::Serving && status.program().ends_with("Builtin"));
    assert_eq!(status.device().is_some(), backend == Backend::Cuda);
    assert_eq!(
        (status.lanes(), status.failovers(), status.last_failure()),
        (2, 0, None)
    );
    let clients: &[ClientStatus] = status.clients();
    let clients = clients.iter().map(|client| (client.pid(), client.lanes()));
    assert!(clients.eq([(process::id(), 1); 2]));

    other.on_failover(|runtime| call::<Accumulate>(runtime, &100).map(drop));
    assert_eq!(call::<Accumulate>(&other, &1)?, 1);
    let child = Pid::from_raw(status.gpu_pid().unwrap() as i32).unwrap();
    kill_process(child, Signal::KILL).unwrap();
    for runtime in [&own, &other] {
        let is_back =
            || runtime.stats().failovers() == 1 && runtime.health() != Health::FailingOver;
        wait_for("the failover", || is_back().then_some(()));
    }
    assert_eq!(call::<Accumulate>(&other, &2)?, 102);
    assert_eq!(call::<Accumulate>(&own, &2)?, 2);
    let status = server.status()?;
    assert_eq!((status.gpu_pid(), status.failovers()), (Some(standby), 1));
    assert!(status.last_failure().is_some());

    server.shutdown(LONG)?;
    assert_eq!(
        ServerStatus::query(socket).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    Ok(())
}

fn deploys(backend: Backend, socket: &Path) -> Result<()> {
    let builder = Runtime::builder()
        .backend(backend)
        .allow_spills(true)
        .allow_replace(true);
    let server = builder.serve(desk().with_weights(&rates(0.5)?), socket)?;
    let (client, style) = (Runtime::builder().connect(socket)?, Style::Capped(1.0));
    assert_eq!(call::<Double>(&client, &4)?, 8);
    assert_eq!(call::<Restyle>(&client, &style)?, Style::European);
    server.replace_weights(&rates(0.25)?, LONG)?;
    server.replace(desk(), LONG)?;
    assert_eq!(call::<Rate>(&client, &1)?, 0.25);
    client.replace_weights(&rates(2.0)?, LONG)?;
    client.replace(desk(), LONG)?;
    assert_eq!(call::<Rate>(&client, &1)?, 2.0);
    assert_eq!(call::<Restyle>(&client, &style)?, style);
    server.replace_and_reset(desk(), LONG)?;
    assert_eq!(call::<Restyle>(&client, &style)?, Style::European);
    server.shutdown(LONG)
}
