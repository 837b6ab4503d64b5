//! The `warpmail` command.

mod files;
mod serve;
mod status;

use std::process::ExitCode;

use clap::Parser;

/// Shares one GPU program between processes, and keeps it serving through faults.
#[derive(Parser)]
#[command(name = "warpmail", version)]
enum Command {
    /// Serve a program in the foreground. SIGTERM or Ctrl-C drains, and SIGHUP reads its files again
    Serve(Box<serve::Args>),
    /// Print what a server is doing. The exit status is 0 only if it is serving
    Status(status::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => args.run(),
        Command::Status(args) => args.run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
