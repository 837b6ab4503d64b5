//! `memory`: whether the process grows as calls go by.

use anyhow::{Context, Result};
use clap::value_parser;
use warpmail::builtin::Ping;
use warpmail::{Client, Program};
use warpmail_examples::{Harness, Progress, Report, STOP_LIMIT, resident_kib, words};

use crate::throughput::{CHUNK, stream};

/// One call in this many is a blocking one. The others stream, to keep the run short.
const BLOCKING_SHARE: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Calls in all; memory is read after a tenth of them and at the end
    /// [default: 100000000 on a GPU, 1000000 on the CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(10..=1 << 50))]
    calls: Option<u64>,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let usual = harness.gpu().map_or(1_000_000, |_| 100_000_000);
        let calls = self.calls.unwrap_or(usual);
        let cores = harness.cores(1)?;
        report.attempt("resident", |row| {
            let runtime = harness.builder().start(Program::builtin())?;
            let progress = Progress::new("calling", calls);
            let ((wrong_early, early), (wrong_late, late)) = cores.run(|| {
                let client = runtime.client()?;
                let phase = |from, to| {
                    let wrong = make_calls(&client, from, to, &progress)?;
                    let kib = resident_kib().context("/proc/self/status has no VmRSS")?;
                    anyhow::Ok((wrong, kib as i64))
                };
                Ok((phase(0, calls / 10)?, phase(calls / 10, calls)?))
            })?;
            runtime.shutdown(STOP_LIMIT)?;
            Ok(row
                .with("samples", calls)
                .with("wrong", wrong_early + wrong_late)
                .with("after_a_tenth_kib", early)
                .with("at_the_end_kib", late)
                .with("growth_kib", late - early))
        });
        Ok(())
    }
}

/// Makes the calls numbered `from..to`, and counts the wrong replies.
fn make_calls(client: &Client<Ping>, from: u64, to: u64, progress: &Progress) -> Result<u64> {
    let mut wrong = 0;
    for first in (from..to).step_by(CHUNK as usize) {
        let count = CHUNK.min(to - first);
        let blocking = count / BLOCKING_SHARE;
        for request in (first..first + blocking).map(words) {
            wrong += u64::from(client.call(&request)? != request);
        }
        wrong += stream(client, first + blocking, count - blocking)?;
        progress.advance(count);
    }
    Ok(wrong)
}
