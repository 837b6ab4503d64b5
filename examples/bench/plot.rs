//! `--plot` and `plot`: a picture of this run, or of a saved one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use warpmail_examples::{Harness, Options, Report, plot};

#[derive(clap::Args)]
pub struct Flag {
    /// Also draw the paused rows into this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl Flag {
    /// Runs a command as [`Harness::run`] does, and draws its report if asked to.
    pub fn run(
        &self,
        command: &str,
        options: &Options,
        measure: impl FnOnce(&Harness, &mut Report) -> Result<()>,
    ) -> Result<()> {
        Harness::run(command, options, |harness, report| {
            measure(harness, report)?;
            report.check_wanted()?;
            match &self.plot {
                Some(path) => draw(&serde_json::to_value(report)?, path),
                None => Ok(()),
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// What `compare --json` or `sweep --json` printed
    #[arg(value_name = "RUN.json")]
    run: PathBuf,

    /// The picture to write
    #[arg(value_name = "FILE.svg")]
    picture: PathBuf,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&self.run)?)?);
        let report = read().with_context(|| format!("cannot read {}", self.run.display()))?;
        draw(&report, &self.picture)
    }
}

fn draw(report: &Value, path: &Path) -> Result<()> {
    let svg = plot(report).context("cannot draw this run")?;
    fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}
