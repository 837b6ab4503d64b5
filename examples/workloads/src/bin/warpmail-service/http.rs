//! One process's HTTP server, from its start to the end of its drain.

use std::sync::Arc;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use warpmail::Runtime;
use warpmail_examples::STOP_LIMIT;
use warpmail_workloads::nearest::Size;
use warpmail_workloads::service::{self, router};

use crate::cli::Cli;

/// Is ready at the first SIGTERM or Ctrl-C from now on.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Answers until `stop`, finishes the requests that have begun, and shuts the runtime down.
pub async fn answer(
    cli: &Cli,
    listener: std::net::TcpListener,
    runtime: Arc<Runtime>,
    size: &Size,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (stopped, stopping) = oneshot::channel();
    let routes = router(runtime.clone(), size, cli.deadline_ms)?;
    let server = tokio::spawn(service::serve(
        TcpListener::from_std(listener)?,
        routes,
        async { _ = stopping.await },
    ));
    stop.await;
    _ = stopped.send(());
    let grace = cli.grace();
    match tokio::time::timeout(grace, server).await {
        Ok(served) => served?,
        Err(_) => eprintln!("closing the connections that are still open after {grace:?}"),
    }
    Ok(runtime.shutdown(STOP_LIMIT)?)
}
