//! `server`: calls from other processes, failovers, and what a client's own CUDA work costs it.

mod beside;
mod calls;
mod failover;
mod process;
pub mod soak;

use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;
use warpmail_examples::{Harness, Options, Report, between};

#[derive(clap::Args)]
pub struct Args {
    /// How many failovers of each kind
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = between(1, 10_000))]
    repeats: usize,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        calls::run(harness, report)?;
        failover::run(harness, report, self.repeats);
        beside::run(harness, report)
    }
}

/// The processes that `server` and `server-soak` start.
#[derive(clap::Subcommand)]
pub enum Role {
    Caller(calls::Caller),
    SoakClient(soak::Client),
    SoakServer(soak::Server),
}

impl Role {
    pub fn run(&self, options: &Options) -> Result<()> {
        match self {
            Self::Caller(caller) => caller.run(options),
            Self::SoakClient(client) => client.run(),
            Self::SoakServer(server) => server.run(options),
        }
    }
}

/// A path for a socket, and its folder, which is removed when it is dropped.
fn socket_path() -> Result<(PathBuf, TempDir)> {
    let folder = tempfile::tempdir()?;
    Ok((folder.path().join("bench.sock"), folder))
}
