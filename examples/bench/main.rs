//! Measures round trips through warpmail, beside the other ways to reach a GPU.

mod compare;
mod fairness;
mod from_c;
mod handlers;
mod info;
mod lifecycle;
mod load;
mod logging;
mod mailbox;
mod memory;
mod neighbours;
mod ping;
mod plot;
mod programs;
mod server;
mod soak;
mod sweep;
mod threads;
mod throughput;
mod transfers;
mod waking;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use warpmail_examples::{Harness, Options, between, exit_status};

/// Measures round trips through warpmail, beside the other ways to reach a GPU.
///
/// Every reply is checked, and a wrong or missing one makes the exit status 1.
#[derive(Parser)]
#[command(name = "warpmail-bench", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    /// The size of each request and reply, for ping, compare and sweep [default: 48]
    #[arg(long, global = true, value_name = "N", help_heading = "Common options")]
    #[arg(value_parser = between(0, 65536))]
    bytes: Option<usize>,

    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// The distribution of one caller's round trips (the default)
    Ping(ping::Args),
    /// The mailbox beside bare resident kernels, launches and graphs
    Compare(plot::Flag),
    /// Round trips from 8 bytes to 64 KiB
    Sweep(plot::Flag),
    /// Round trips per second with the rings kept full
    Throughput(throughput::Args),
    /// Latency at a fixed rate, timed from when each request was due
    Load(load::Args),
    /// Blocking calls from many threads, beside those from one
    Threads(threads::Args),
    /// What a caller waits when others want the same ring, core, executor or streams
    Fairness(fairness::Args),
    /// What a message's fields, a program's size and its language cost
    Handlers,
    /// What a handler's log line adds to a call
    Logging,
    /// Copies, fills, buffers and parameters beside the resident kernel
    Transfers(transfers::Args),
    /// Killing a full ring, resting while parked, and waking
    Lifecycle(lifecycle::Args),
    /// Whether the process grows as calls go by
    Memory(memory::Args),
    /// What other work in the process and the mailbox cost each other
    Neighbours(neighbours::Args),
    /// Checked traffic of every size and verb, with pauses, program swaps and foreign calls
    Soak(soak::Args),
    /// Calls from other processes through a server, and its failovers
    Server(server::Args),
    /// Checked traffic from four processes, which are killed at random, as their server is
    ServerSoak(server::soak::Args),
    /// Calls that C code makes through the C library, beside Rust's
    C(from_c::Args),
    #[command(hide = true, subcommand)]
    Role(server::Role),
    /// What this machine supports, and what will hurt latency
    Info,
    /// Draw the saved JSON of compare or sweep
    Plot(plot::Args),
}

fn main() -> ExitCode {
    exit_status(run(Cli::parse()))
}

fn run(cli: Cli) -> Result<()> {
    let command = cli.command.unwrap_or(Command::Ping(ping::Args::default()));
    let (options, bytes) = (&cli.options, cli.bytes.unwrap_or(mailbox::PING_BYTES));
    let takes_any_size = matches!(
        command,
        Command::Ping(_) | Command::Compare(_) | Command::Sweep(_)
    );
    ensure!(
        takes_any_size || bytes == mailbox::PING_BYTES,
        "--bytes {bytes} is for ping, compare and sweep; this command has sizes of its own"
    );
    match command {
        Command::Ping(args) => Harness::run("ping", options, |h, r| args.run(h, r, bytes)),
        Command::Compare(flag) => flag.run("compare", options, |h, r| compare::run(h, r, bytes)),
        Command::Sweep(flag) => flag.run("sweep", options, |h, r| sweep::run(h, r, cli.bytes)),
        Command::Throughput(args) => Harness::run("throughput", options, |h, r| args.run(h, r)),
        Command::Load(args) => Harness::run("load", options, |h, r| args.run(h, r)),
        Command::Threads(args) => Harness::run("threads", options, |h, r| args.run(h, r)),
        Command::Fairness(args) => Harness::run("fairness", options, |h, r| args.run(h, r)),
        Command::Handlers => Harness::run("handlers", options, handlers::run),
        Command::Logging => Harness::run("logging", options, logging::run),
        Command::Transfers(args) => Harness::run("transfers", options, |h, r| args.run(h, r)),
        Command::Lifecycle(args) => Harness::run("lifecycle", options, |h, r| args.run(h, r)),
        Command::Memory(args) => Harness::run("memory", options, |h, r| args.run(h, r)),
        Command::Neighbours(args) => Harness::run("neighbours", options, |h, r| args.run(h, r)),
        Command::Soak(args) => Harness::run("soak", options, |h, r| args.run(h, r)),
        Command::Server(args) => Harness::run("server", options, |h, r| args.run(h, r)),
        Command::ServerSoak(args) => Harness::run("server-soak", options, |h, r| args.run(h, r)),
        Command::C(args) => Harness::run("c", options, |h, r| args.run(h, r)),
        Command::Role(role) => role.run(options),
        Command::Info => Harness::run("info", options, info::run),
        Command::Plot(args) => args.run(),
    }
}
