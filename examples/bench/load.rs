//! `load`: latency at a fixed rate, open loop.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use warpmail::Program;
use warpmail::builtin::Spin;
use warpmail_examples::{Harness, PingPipeline, Progress, Report, Row, STOP_LIMIT};
use warpmail_examples::{measure, milliseconds, open_loop, seconds};

use crate::mailbox::{self, PING_BYTES};

const WARM_UP: Duration = Duration::from_millis(50);
const LONGEST_STALL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Requests per second [default: 1000000 on a GPU, 10000 on the CPU]
    #[arg(long, value_name = "R", value_parser = value_parser!(u32).range(1..=100_000_000))]
    rate: Option<u32>,

    /// How long to offer them
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,

    /// A quarter of the way through, keep the lane busy for this many milliseconds
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    stall_ms: Option<Duration>,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        if let Some(stall) = self.stall_ms {
            ensure!(
                stall <= LONGEST_STALL,
                "--stall-ms of {stall:?} is over the limit of {LONGEST_STALL:?}"
            );
        }
        report.attempt("mailbox", |row| self.offer(harness, row));
        measure(harness, report, vec![mailbox::word_pingpong(harness)])?;
        report.ratio("mailbox", "word-pingpong");
        Ok(())
    }

    fn offer(&self, harness: &Harness, row: Row) -> Result<Row> {
        let usual = harness.gpu().map_or(10_000, |_| 1_000_000);
        let rate = f64::from(self.rate.unwrap_or(usual));
        let cores = harness.cores(1)?;
        let runtime = harness.builder().start(Program::builtin())?;
        let progress = Progress::new(row.name(), self.seconds.as_millis() as u64);
        let load = cores.run(|| {
            let mut pipeline = PingPipeline::new(runtime.client()?);
            let spin = runtime.client::<Spin>()?;
            let warm_up = open_loop(&mut pipeline, rate, |due| due < WARM_UP)?;
            let (mut stall, mut shown) = (self.stall_ms, Duration::ZERO);
            let mut load = open_loop(&mut pipeline, rate, |due| {
                if let Some(length) = stall.filter(|_| due >= self.seconds / 4) {
                    // A full ring refuses it, and then the next turn tries again.
                    let sent = spin.try_submit(&(length.as_micros() as u32));
                    stall = stall.filter(|_| sent.is_err());
                }
                if due > shown {
                    shown += Duration::from_millis(100);
                    progress.advance(100);
                }
                due < self.seconds
            })?;
            ensure!(stall.is_none(), "the lane never had room for the stall");
            (0..warm_up.latency.wrong()).for_each(|_| load.latency.check(false));
            Ok(load)
        })?;
        runtime.shutdown(STOP_LIMIT)?;
        Ok(load.add_to(row.with("bytes", PING_BYTES).with("pacing", "open")))
    }
}
