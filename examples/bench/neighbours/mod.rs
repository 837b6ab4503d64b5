//! `neighbours`: what other work in the process and the mailbox cost each other.

mod deploy;
mod foreign;
mod grid;
mod lanes;
mod matmuls;
mod quiet;
mod threads;
pub mod traffic;

use anyhow::{Context, Result};
use warpmail::{ErrorKind, Program, Settings};
use warpmail_examples::cuda::Stream;
use warpmail_examples::{Harness, NEEDS_GPU, Neighbour, Report, STOP_LIMIT, between};

use grid::FullGrid;
use matmuls::Matmuls;
use traffic::{Traffic, millis};

#[derive(clap::Args)]
pub struct Args {
    /// How often each `call/` and `grid/` row makes its call; `took_ms` is the longest
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = between(1, 10_000))]
    repeats: usize,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let matmuls = Matmuls::open(harness, report);
        let settings = self.on_shared_sms(harness, report, &matmuls)?;
        on_reserved_sms(harness, report, &matmuls)?;
        let grid = FullGrid::plan(harness, &settings);
        report.set("grid_blocks", grid.blocks);
        quiet::run(harness, report, &grid)?;
        grid.calls(harness, report, self.repeats)?;
        lanes::run(harness, report)?;
        // Last, since its buffers are freed in the background, which would hold up other rows.
        deploy::run(harness, report)
    }

    /// Returns the settings that the runtime had.
    fn on_shared_sms(
        &self,
        harness: &Harness,
        report: &mut Report,
        matmuls: &Matmuls,
    ) -> Result<Settings> {
        let traffic = Traffic::start(harness, harness.builder(), Program::builtin())?;
        report.set("lease_ms", millis(traffic.lease));
        harness.announce(report, "leases", &format!("{:?}", traffic.lease))?;
        report.attempt("threads/traffic", |row| threads::measure(&traffic, row));
        let neighbour = foreign::neighbour(harness, &traffic)?;
        let (neighbour, calls) = (neighbour.as_ref(), Neighbour::CALLS.map(|(name, _)| name));
        foreign::calls(report, "call", &traffic, neighbour, &calls, self.repeats);
        foreign::loads(report, "load", &traffic, neighbour);
        matmuls.on_shared_sms(harness, report, &traffic);
        traffic.runtime.shutdown(STOP_LIMIT)?;
        Ok(traffic.runtime.settings().clone())
    }
}

fn on_reserved_sms(harness: &Harness, report: &mut Report, matmuls: &Matmuls) -> Result<()> {
    let Some(gpu) = harness.gpu() else {
        report.leave_out("reserved", NEEDS_GPU);
        return Ok(());
    };
    let builder = harness.builder().reserve_sms(true);
    let traffic = match Traffic::start(harness, builder, Program::builtin()) {
        Err(error)
            if error.downcast_ref().map(warpmail::Error::kind) == Some(ErrorKind::Unsupported) =>
        {
            report.leave_out("reserved", &error.to_string());
            return Ok(());
        }
        started => started?,
    };
    let remaining = traffic.runtime.remaining_sms().context("no SMs remain")?;
    let sms = remaining.sm_count();
    report.set("remaining_sms", sms);
    let neighbour = foreign::neighbour(harness, &traffic)?;
    foreign::loads(report, "reserved", &traffic, neighbour.as_ref());
    // SAFETY: the runtime keeps the stream, and is dropped later.
    let stream = unsafe { Stream::borrowed(gpu, remaining.raw_stream()) };
    matmuls.measure(report, "reserved", &traffic, Some(&stream), sms);
    Ok(traffic.runtime.shutdown(STOP_LIMIT)?)
}
