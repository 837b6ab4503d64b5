//! `--workers`: this process owns a warpmail server, and its children answer on one shared listener.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;
use warpmail::{ErrorKind, Health, Runtime};
use warpmail_examples::STOP_LIMIT;
use warpmail_workloads::nearest::{self, SIZES};

use crate::cli::Cli;
use crate::http;

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Runs `count` workers until SIGTERM or Ctrl-C.
pub async fn supervise(cli: &Cli, listener: TcpListener, count: usize) -> Result<()> {
    // One lane is this process's own, which loads the vectors.
    let (builder, size, vectors) = cli.index(count + 1)?;
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("nearest.sock");
    let builder = nearest::sized(builder, &size, vectors.len())?.standby(true);
    let server = builder.serve(size.variant.program(), &socket)?;
    let own = server.connect()?;
    nearest::load(&own, &vectors)?;
    own.on_failover(move |runtime| nearest::load(runtime, &vectors));

    let (signal, address) = (http::stop_signal()?, listener.local_addr()?);
    let mut command = Command::new(env::current_exe()?);
    (command.args(env::args_os().skip(1)))
        .arg(format!("--per-block={}", size.per_block))
        .arg("--server")
        .arg(&socket)
        .stdin(OwnedFd::from(listener));
    let mut workers = (0..count)
        .map(|_| command.spawn())
        .collect::<io::Result<Vec<_>>>()?;
    println!("listening on http://{address}");
    let outcome = tokio::select! {
        biased;
        () = signal => Ok(()),
        failed = keep_running(&mut workers, &mut command) => failed,
    };
    // With it goes this process's copy of the listener.
    drop(command);
    eprintln!("stopping");
    stop(&mut workers, cli.grace() + STOP_LIMIT).await?;
    drop(own);
    server.shutdown(STOP_LIMIT)?;
    outcome
}

/// Replaces each worker that ends, until one ends with an error of its own.
async fn keep_running(workers: &mut [Child], command: &mut Command) -> Result<()> {
    loop {
        sleep(LOOK_EVERY).await;
        for worker in &mut *workers {
            if let Some(status) = worker.try_wait()? {
                let news = format!("worker {} ended with {status}", worker.id());
                ensure!(status.success() || status.signal().is_some(), news);
                eprintln!("{news}: starting another");
                *worker = command.spawn()?;
            }
        }
    }
}

async fn stop(workers: &mut [Child], limit: Duration) -> Result<()> {
    let start = Instant::now();
    for worker in &mut *workers {
        if worker.try_wait()?.is_none() {
            kill_process(Pid::from_child(worker), Signal::TERM)?;
        }
    }
    for worker in workers {
        while worker.try_wait()?.is_none() {
            if start.elapsed() > limit {
                worker.kill()?;
            }
            sleep(LOOK_EVERY).await;
        }
    }
    Ok(())
}

/// A worker. It needs no CUDA, and also stops if its server has gone.
pub async fn work(cli: &Cli, socket: &Path) -> Result<()> {
    let size = SIZES
        .iter()
        .find(|size| Some(size.per_block) == cli.per_block);
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (signal, runtime) = (http::stop_signal()?, Arc::new(connect(socket).await?));
    let stop = async {
        let orphaned = async {
            while !matches!(runtime.health(), Health::Failed | Health::Stopped) {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            () = signal => {}
            () = orphaned => {}
        }
    };
    http::answer(
        cli,
        listener,
        runtime.clone(),
        size.context("no index has that size")?,
        stop,
    )
    .await
}

/// The lane of the worker that this one replaces may not be free yet.
async fn connect(socket: &Path) -> warpmail::Result<Runtime> {
    let start = Instant::now();
    loop {
        match Runtime::builder().connect(socket) {
            Err(error) if error.kind() == ErrorKind::NoLane && start.elapsed() < STOP_LIMIT => {
                sleep(LOOK_EVERY).await
            }
            outcome => return outcome,
        }
    }
}
