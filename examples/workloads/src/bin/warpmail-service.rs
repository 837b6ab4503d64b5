//! Serves `nearest` over HTTP on the loopback address, until SIGTERM or Ctrl-C.

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use warpmail::{Backend, DeviceInfo, Runtime};
use warpmail_examples::{BackendChoice, STOP_LIMIT, between, exit_status, milliseconds};
use warpmail_workloads::nearest::{self, MOST_VECTORS};
use warpmail_workloads::service::{self, BODY_TIMEOUT, router};

/// Serves an exact nearest-neighbour search over HTTP on 127.0.0.1, until SIGTERM or Ctrl-C.
///
/// Routes: POST /nearest and PUT /vectors/ID take {"vector": [128 numbers]}; GET /health and
/// GET /metrics take nothing.
#[derive(Parser)]
#[command(name = "warpmail-service", version)]
struct Cli {
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// Where the search runs
    #[arg(long, value_enum, default_value_t = BackendChoice::Auto)]
    backend: BackendChoice,

    /// The GPU's ordinal
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,

    /// The random vectors to start with; each 256 take one SM
    #[arg(long, value_name = "N", default_value_t = MOST_VECTORS)]
    #[arg(value_parser = between(1, MOST_VECTORS as u64))]
    vectors: usize,

    /// The seed of those vectors
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// The requests that may wait for the GPU, a power of two; any more get 503
    #[arg(long, value_name = "N", default_value_t = 256)]
    slots: usize,

    /// The longest that a request waits for the GPU before it gets 504
    #[arg(long, value_name = "MS", default_value = "250", value_parser = milliseconds)]
    deadline_ms: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    exit_status(serve(Cli::parse()).await)
}

async fn serve(cli: Cli) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, cli.port))
        .await
        .with_context(|| {
            format!(
                "cannot listen on port {} (choose another with --port)",
                cli.port
            )
        })?;
    let runtime = Arc::new(start(&cli)?);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    println!("listening on http://{}", listener.local_addr()?);

    let (stop, stopping) = oneshot::channel();
    let routes = router(runtime.clone(), cli.deadline_ms)?;
    let server = tokio::spawn(service::serve(listener, routes, async {
        _ = stopping.await
    }));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    _ = stop.send(());
    eprintln!("stopping");
    // By then every request whose headers had arrived has its reply.
    let grace = BODY_TIMEOUT + cli.deadline_ms + Duration::from_secs(1);
    match tokio::time::timeout(grace, server).await {
        Ok(served) => served?,
        Err(_) => eprintln!("closing the connections that are still open after {grace:?}"),
    }
    runtime.shutdown(STOP_LIMIT)?;
    eprintln!("stopped");
    Ok(())
}

fn start(cli: &Cli) -> Result<Runtime> {
    let (backend, place) = match (
        cli.backend,
        cli.backend != BackendChoice::Cpu && DeviceInfo::query(cli.device).is_ok(),
    ) {
        (BackendChoice::Cpu, _) => (Backend::Cpu, "the CPU backend"),
        (BackendChoice::Auto, false) => (
            Backend::Cpu,
            "the CPU backend, because there is no GPU to use",
        ),
        _ => (Backend::Cuda, "the GPU"),
    };
    eprintln!(
        "loading {} random vectors of seed {} on {place}",
        cli.vectors, cli.seed
    );
    let builder = Runtime::builder()
        .backend(backend)
        .device(cli.device)
        .slots(cli.slots);
    nearest::start(builder, &nearest::random_vectors(cli.vectors, cli.seed))
}
