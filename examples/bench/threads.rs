//! `threads`: blocking calls from many threads on as many lanes, beside those from one.

use anyhow::Result;
use warpmail::Program;
use warpmail::builtin::Ping;
use warpmail_examples::{Case, Harness, Report, between, measure};

use crate::mailbox::{self, PING_BYTES};

#[derive(clap::Args)]
pub struct Args {
    /// Calling threads, and lanes
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = between(1, 1024))]
    threads: usize,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let cases = vec![
            callers("one-thread", harness, 1, false),
            callers("shared-lanes", harness, self.threads, false),
            callers("own-lanes", harness, self.threads, true),
        ];
        measure(harness, report, cases)?;
        report.ratio("shared-lanes", "one-thread");
        report.ratio("own-lanes", "one-thread");
        Ok(())
    }
}

fn callers(name: &str, harness: &Harness, threads: usize, takes_lane: bool) -> Case<'static> {
    let (builder, program) = (harness.builder().lanes(threads), Program::builtin());
    let case = Case::served(name, PING_BYTES, builder, program, move |runtime, timer| {
        let shared = runtime.client::<Ping>()?;
        timer.time_each(0..threads, |_, sampler| {
            let client = if takes_lane {
                shared.take_lane()?
            } else {
                shared.clone()
            };
            sampler.run(&mut mailbox::echo_words::<Ping, 6>(client))
        })
    });
    case.threads(threads)
}
