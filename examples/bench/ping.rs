//! `ping`: the distribution of one caller's round trips.

use anyhow::Result;
use clap::ValueEnum;
use warpmail_examples::{Harness, Report, measure};

use crate::{info, mailbox};

#[derive(Clone, Copy, Default, ValueEnum)]
enum Api {
    /// Block in `call`
    #[default]
    Blocking,
    /// Await `call_async` on tokio
    Async,
}

#[derive(Default, clap::Args)]
pub struct Args {
    /// How to call
    #[arg(long, value_enum, default_value_t)]
    api: Api,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report, bytes: usize) -> Result<()> {
        info::announce_settings(harness, report)?;
        let case = match self.api {
            Api::Blocking => mailbox::blocking(harness, bytes),
            Api::Async => mailbox::awaited(harness, bytes),
        };
        measure(harness, report, vec![case])?;
        report.add_histograms();
        Ok(())
    }
}
