//! A soak's client. Each request's handler counts its runs in a buffer, which outlives a GPU process.

use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use warpmail::{BufferError, Error, ErrorKind, MappedBuffer, Runtime};
use warpmail_examples::STOP_LIMIT;

use crate::programs::marks::{Mark, MarkAcross};
use crate::server::process::{PATIENCE, await_parent};

const IN_FLIGHT: usize = 8;
const REPORT_EVERY: Duration = Duration::from_millis(10);

type Runs = MappedBuffer<u32>;

/// The outcomes of requests.
#[derive(Default)]
pub struct Tally {
    pub answered: u64,
    pub may_have_run: u64,
    pub never_ran: u64,
    pub wrong: u64,
}

impl Tally {
    /// Prints the counts, for [`Self::add`], and starts again from zero.
    fn report(&mut self) {
        let Self {
            answered,
            may_have_run,
            never_ran,
            wrong,
        } = std::mem::take(self);
        println!("{:?}", [answered, may_have_run, never_ran, wrong]);
    }

    pub fn add(&mut self, line: &str) -> Result<()> {
        let [answered, may_have_run, never_ran, wrong]: [u64; 4] = serde_json::from_str(line)?;
        self.answered += answered;
        self.may_have_run += may_have_run;
        self.never_ran += never_ran;
        self.wrong += wrong;
        Ok(())
    }

    /// Counts the outcome of the request `number`. The error says that the server has gone.
    fn count(
        &mut self,
        number: u64,
        outcome: Result<(u64, Runs), BufferError<Runs>>,
        spent: &mut Vec<(Runs, u32)>,
    ) -> Result<(), Error> {
        let (runs, allowed, error) = match outcome {
            Ok((reply, runs)) => {
                self.answered += 1;
                self.wrong += u64::from(reply != !number);
                (Some(runs), 1..=1, None)
            }
            Err(failed) => {
                let (error, may_have_run) = (failed.error().clone(), failed.may_have_run());
                self.may_have_run += u64::from(may_have_run);
                self.never_ran += u64::from(!may_have_run);
                (
                    failed.into_buffers(),
                    0..=u32::from(may_have_run),
                    Some(error),
                )
            }
        };
        if let Some(runs) = runs {
            let seen = runs[0];
            self.wrong += u64::from(!allowed.contains(&seen));
            spent.push((runs, seen));
        }
        error
            .filter(|error| error.kind() != ErrorKind::Failover)
            .map_or(Ok(()), Err)
    }
}

/// Calls the server at `socket`, and the next one if that dies, until its parent has finished.
#[derive(clap::Args)]
pub struct Client {
    socket: PathBuf,
}

impl Client {
    pub fn run(&self) -> Result<()> {
        let (parent, mut tally) = (thread::spawn(await_parent), Tally::default());
        while !parent.is_finished() {
            let runtime = self.connect()?;
            let ended = call_until(&runtime, &mut tally, || parent.is_finished());
            let total = runtime.stats().total();
            tally.wrong += u64::from(total.submitted() != total.completed() + total.failed());
            tally.report();
            match ended {
                Ok(()) => runtime.shutdown(STOP_LIMIT)?,
                Err(error) => ensure!(error.kind() == ErrorKind::Unavailable, error),
            }
        }
        Ok(())
    }

    fn connect(&self) -> Result<Runtime> {
        let start = Instant::now();
        loop {
            match Runtime::builder().connect(&self.socket) {
                Ok(runtime) => return Ok(runtime),
                Err(error)
                    if start.elapsed() < PATIENCE
                        && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::NoLane) =>
                {
                    sleep(Duration::from_millis(5))
                }
                Err(error) => bail!(error),
            }
        }
    }
}

fn call_until(
    runtime: &Runtime,
    tally: &mut Tally,
    is_over: impl Fn() -> bool,
) -> Result<(), Error> {
    let (lane, grid) = (runtime.client::<Mark>()?, runtime.client::<MarkAcross>()?);
    // A buffer rests here for a round with the count that it came back with, in case a request runs late.
    let (mut resting, mut spent) = (Vec::<(Runs, u32)>::new(), Vec::new());
    let mut reported = Instant::now();
    while !is_over() {
        let first = fastrand::u64(..1 << 62);
        let numbers = first..first + fastrand::u64(1..=IN_FLIGHT as u64);
        let mut buffers = Vec::new();
        for _ in numbers.clone() {
            let (mut runs, seen) = resting
                .pop()
                .map_or_else(|| runtime.mapped_buffer(1).map(|new| (new, 0)), Ok)?;
            tally.wrong += u64::from(std::mem::take(&mut runs[0]) != seen);
            buffers.push(runs);
        }
        resting.append(&mut spent);
        let submit = |(number, runs)| match fastrand::bool() {
            true => lane.submit_with(&number, runs),
            false => grid.submit_with(&number, runs),
        };
        let tickets: Vec<_> = numbers.clone().zip(buffers).map(submit).collect();
        let mut ended = Ok(());
        for (number, ticket) in numbers.zip(tickets) {
            let outcome = ticket.and_then(|mut ticket| ticket.wait_timeout(PATIENCE));
            ended = ended.and(tally.count(number, outcome, &mut spent));
        }
        ended?;
        if reported.elapsed() > REPORT_EVERY || tally.wrong > 0 {
            tally.report();
            reported = Instant::now();
        }
    }
    Ok(())
}
