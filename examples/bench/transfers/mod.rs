//! `transfers`: bulk data beside the resident kernel.

mod bandwidth;
pub mod bare;
mod calls;
#[path = "../../basics/frame_pipeline/handlers.rs"]
mod handlers;
#[path = "../../basics/frame_pipeline/pipeline.rs"]
mod pipeline;

use anyhow::Result;
use warpmail_examples::{Harness, Report, Row, STOP_LIMIT, between};

#[derive(clap::Args)]
pub struct Args {
    /// Timed copies and frames for each row; fills get ten times as many
    #[arg(long, value_name = "N", default_value_t = 400, value_parser = between(1, 1 << 24))]
    repeats: usize,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        bandwidth::run(harness, report, self.repeats);
        for (name, depth) in [("frames-serial", 1), ("frames-overlapped", 2)] {
            report.attempt(name, |row| self.frames(harness, row, depth));
        }
        report.ratio("frames-overlapped", "frames-serial");
        calls::run(harness, report)
    }

    fn frames(&self, harness: &Harness, row: Row, depth: usize) -> Result<Row> {
        let cores = harness.cores(1)?;
        let runtime = pipeline::start(harness.builder(), harness.device())?;
        let run = |frames: usize| cores.run(|| Ok(pipeline::run(&runtime, frames as u32, depth)?));
        let ((_, wrong_at_first), (rate, wrong)) =
            (run(self.repeats.div_ceil(10))?, run(self.repeats)?);
        runtime.shutdown(STOP_LIMIT)?;
        let row = row.with(
            "bytes",
            pipeline::WIDTH * pipeline::HEIGHT * size_of::<u32>(),
        );
        Ok(row
            .with("wrong", wrong_at_first + wrong)
            .with("per_second", rate))
    }
}
