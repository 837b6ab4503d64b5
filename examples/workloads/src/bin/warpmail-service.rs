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
use warpmail_workloads::nearest::{self, MOST_VECTORS, Size};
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

    /// The random vectors to start with [default: 32768, or as many as the GPU holds]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = between(1, MOST_VECTORS as u64))]
    vectors: Option<usize>,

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
    let (runtime, size) = start(&cli)?;
    let runtime = Arc::new(runtime);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    println!("listening on http://{}", listener.local_addr()?);

    let (stop, stopping) = oneshot::channel();
    let routes = router(runtime.clone(), &size, cli.deadline_ms)?;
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

fn start(cli: &Cli) -> Result<(Runtime, Size)> {
    let gpu = match cli.backend {
        BackendChoice::Cpu => None,
        _ => DeviceInfo::query(cli.device).ok(),
    };
    let (backend, place) = match (cli.backend, gpu.is_some()) {
        (BackendChoice::Cpu, _) => (Backend::Cpu, "the CPU backend"),
        (BackendChoice::Auto, false) => (
            Backend::Cpu,
            "the CPU backend, because there is no GPU to use",
        ),
        _ => (Backend::Cuda, "the GPU"),
    };
    let size = Size::largest_for(gpu.as_ref())?;
    let count = cli.vectors.unwrap_or(size.most_vectors());
    eprintln!(
        "loading {count} random vectors of seed {} on {place}",
        cli.seed
    );
    let builder = Runtime::builder()
        .backend(backend)
        .device(cli.device)
        .slots(cli.slots);
    let vectors = nearest::random_vectors(count, cli.seed);
    Ok((nearest::start(builder, &size, &vectors)?, size))
}
