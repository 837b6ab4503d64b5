//! Runs each workload through warpmail, as a CUDA graph, and on one core.

mod models;
mod nearest;
mod tick;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use warpmail_examples::{
    Case, Harness, Options, Report, RoundTrip, baselines, exit_status, measure,
};
use warpmail_workloads::launched::Way;
use warpmail_workloads::models::KINDS;

/// The row of the least that a round trip can take.
const FLOOR: &str = "word-pingpong";
/// The baselines on the GPU, by the names of their rows.
const WAYS: [(&str, Way); 2] = [("graph", Way::Graph), ("launch", Way::Launch)];

/// Runs each workload through warpmail, as a CUDA graph, and on one core.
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
    /// An LSTM of 128 inputs and 2 layers of 96
    LstmS,
    /// An LSTM of 192 inputs and 3 layers of 160
    LstmM,
    /// An LSTM of 512 inputs and 4 layers of 736
    LstmL,
    /// An LSTM of 100 inputs and 3 layers of 72
    LstmOdd,
    /// Dense layers of 784, 1024, 1024, 256 and 10
    Mlp,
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
            let chosen = cli.workload.and_then(|one| one.to_possible_value());
            let runs = |name| chosen.as_ref().is_none_or(|one| one.get_name() == name);
            if runs("tick") {
                tick::run(harness, report, cli.seed)?;
            }
            if runs("nearest") {
                cli.nearest.run(harness, report, cli.seed)?;
            }
            for kind in KINDS.iter().filter(|kind| runs(kind.name)) {
                models::run(harness, report, kind, cli.seed)?;
            }
            let floor = Case::baseline(FLOOR, 4, harness, baselines::word_pingpong);
            measure(harness, report, vec![floor])?;
            let names = report.rows().iter().map(|row| row.name().to_owned());
            let served = names
                .filter(|name| name.ends_with("/mailbox") || name.ends_with("/mailbox-pushed"));
            (BTreeSet::from_iter(served).iter()).for_each(|name| report.ratio(name, FLOOR));
            Ok(())
        },
    ))
}

/// Says how many times slower than the mailbox each other way is.
fn add_ratios(report: &mut Report, workload: &str) {
    let row = |way| format!("{workload}/{way}");
    for way in ["graph", "launch", "cpu", "mailbox-streams"] {
        report.ratio(&row(way), &row("mailbox"));
    }
    report.ratio(&row("graph"), &row("mailbox-pushed"));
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
