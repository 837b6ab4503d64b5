//! Serves `nearest` over HTTP on the loopback address, until SIGTERM or Ctrl-C.

mod cli;
mod http;
mod workers;

use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use warpmail_examples::exit_status;
use warpmail_workloads::nearest;

use cli::Cli;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    exit_status(run(&Cli::parse()).await)
}

async fn run(cli: &Cli) -> Result<()> {
    if let Some(socket) = &cli.server {
        return workers::work(cli, socket).await;
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, cli.port)).with_context(|| {
        format!(
            "cannot listen on port {} (choose another with --port)",
            cli.port
        )
    })?;
    match cli.workers {
        Some(count) => workers::supervise(cli, listener, count).await?,
        None => {
            let (builder, size, vectors) = cli.index(1)?;
            let (runtime, signal) = (
                nearest::start(builder, &size, &vectors)?,
                http::stop_signal()?,
            );
            println!("listening on http://{}", listener.local_addr()?);
            let stop = async {
                signal.await;
                eprintln!("stopping");
            };
            http::answer(cli, listener, runtime.into(), &size, stop).await?;
        }
    }
    eprintln!("stopped");
    Ok(())
}
