//! Runs each workload four ways: through warpmail, as a CUDA graph, as a launch, and on one core.

mod nearest;
mod tick;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use warpmail_examples::{Harness, Options, Report, RoundTrip, exit_status};
use warpmail_workloads::launched::Way;

/// The baselines on the GPU, by the names of their rows.
const WAYS: [(&str, Way); 2] = [("graph", Way::Graph), ("launch", Way::Launch)];

/// Runs each workload four ways: through warpmail, as a CUDA graph, as a launch, and on one core.
///
/// Every reply is checked against an f64 reference, and a wrong one makes the exit status 1.
#[derive(Parser)]
#[command(name = "warpmail-workloads", version)]
struct Cli {
    /// Run only this workload
    workload: Option<Workload>,

    /// The seed of the weights, the vectors and the requests
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    #[command(flatten)]
    nearest: nearest::Args,

    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// A two-layer LSTM of 96 units, one tick of 128 numbers a call
    Tick,
    /// The exact 10 nearest vectors of 128 numbers, one query a call
    Nearest,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    exit_status(Harness::run(
        "workloads",
        &cli.options,
        |harness, report| {
            let data = format!(
                "weights, vectors and requests are random numbers of seed {}",
                cli.seed
            );
            harness.announce(report, "data", &data)?;
            if cli.workload != Some(Workload::Nearest) {
                tick::run(harness, report, cli.seed)?;
            }
            if cli.workload != Some(Workload::Tick) {
                cli.nearest.run(harness, report, cli.seed)?;
            }
            Ok(())
        },
    ))
}

/// Says how many times slower than the mailbox each other way is.
fn add_ratios(report: &mut Report, workload: &str) {
    for way in ["graph", "launch", "cpu"] {
        report.ratio(&format!("{workload}/{way}"), &format!("{workload}/mailbox"));
    }
}

/// The requests of a workload, and its reference.
trait Script: Sync {
    type Reply: Default;

    fn request(&self, number: u64) -> &[f32; 128];

    fn agrees(&self, number: u64, reply: &Self::Reply) -> bool;

    /// The round trip that sends the requests through `call`, in order.
    fn through(&self, call: impl FnMut(&[f32; 128]) -> Result<Self::Reply>) -> impl RoundTrip {
        Trip {
            script: self,
            call,
            number: 0,
            request: [0.0; 128],
            reply: Self::Reply::default(),
        }
    }
}

struct Trip<'a, S: Script + ?Sized, F> {
    script: &'a S,
    call: F,
    number: u64,
    request: [f32; 128],
    reply: S::Reply,
}

impl<S: Script + ?Sized, F: FnMut(&[f32; 128]) -> Result<S::Reply>> RoundTrip for Trip<'_, S, F> {
    fn prepare(&mut self, number: u64) {
        (self.number, self.request) = (number, *self.script.request(number));
    }

    #[inline]
    fn call(&mut self) -> Result<()> {
        self.reply = (self.call)(&self.request)?;
        Ok(())
    }

    fn is_right(&mut self) -> bool {
        self.script.agrees(self.number, &self.reply)
    }
}
