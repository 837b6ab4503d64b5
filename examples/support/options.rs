//! The flags that every benchmark program takes.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum, value_parser};

/// Where the lanes run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum BackendChoice {
    /// The GPU if there is one, and the CPU if not
    Auto,
    /// The GPU, or an error
    Cuda,
    /// Threads that stand in for the GPU
    Cpu,
}

/// Flags for `#[command(flatten)]`. They may stand before or after a subcommand.
#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None, next_help_heading = "Common options")]
pub struct Options {
    /// Where the lanes run
    #[arg(long, global = true, value_enum, default_value_t = BackendChoice::Auto)]
    pub backend: BackendChoice,

    /// The GPU's ordinal [default: 0]
    #[arg(long, global = true, value_name = "N")]
    pub device: Option<usize>,

    /// Timed round trips for each row
    #[arg(long, global = true, value_name = "N", default_value_t = 20_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub samples: u64,

    /// Visit all rows this many times, each from a fresh start, and share the samples out
    #[arg(long, global = true, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u64).range(1..=1000))]
    pub rounds: u64,

    /// Measure only the rows of these names; one that ends in * stands for all that start so
    #[arg(long, global = true, value_name = "A,B", value_delimiter = ',')]
    pub rows: Vec<String>,

    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,

    /// Pin the first timed thread to this core [default: one near the GPU]
    #[arg(long, global = true, value_name = "N")]
    pub core: Option<usize>,

    /// Pin no thread
    #[arg(long, global = true, conflicts_with = "core")]
    pub no_pin: bool,

    /// Slots in each ring, instead of the default
    #[arg(long, global = true, value_name = "N", help_heading = RUNTIME)]
    pub slots: Option<usize>,

    /// The length of a lease in milliseconds, instead of the default
    #[arg(long, global = true, value_name = "MS", help_heading = RUNTIME)]
    #[arg(value_parser = milliseconds)]
    pub lease_ms: Option<Duration>,

    /// Run an endless kernel instead of leases
    #[arg(long, global = true, conflicts_with = "lease_ms", help_heading = RUNTIME)]
    pub dedicated: bool,

    /// Send every message in the fenced form
    #[arg(long, global = true, help_heading = RUNTIME)]
    pub fenced: bool,

    /// Put the request rings in write-combined memory
    #[arg(long, global = true, help_heading = RUNTIME)]
    pub write_combined: bool,

    /// Push requests into the GPU's memory, or fail
    #[arg(long, global = true, conflicts_with = "write_combined", help_heading = RUNTIME)]
    pub pushed: bool,
}

const RUNTIME: &str = "Runtime settings";
const LONGEST_SECONDS: f64 = 30.0 * 24.0 * 3600.0;

/// A `value_parser` for a count from `least` to `most`.
pub fn between(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

/// A `value_parser` for a time in seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    duration(text, 1.0)
}

/// A `value_parser` for a time in milliseconds.
pub fn milliseconds(text: &str) -> Result<Duration, String> {
    duration(text, 1e3)
}

fn duration(text: &str, per_second: f64) -> Result<Duration, String> {
    let (least, most) = (1e-6 * per_second, LONGEST_SECONDS * per_second);
    match text.parse::<f64>() {
        Ok(time) if (least..=most).contains(&time) => {
            Ok(Duration::from_secs_f64(time / per_second))
        }
        _ => Err(format!("expected a number from {least} to {most}")),
    }
}
