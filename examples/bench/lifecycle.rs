//! `lifecycle`: what it costs to kill a runtime, to leave it parked, and to wake it.

use std::collections::VecDeque;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use warpmail::builtin::{Ping, Spin};
use warpmail::{Client, ErrorKind, Program};
use warpmail_examples::{Harness, Latency, Progress, Report, Row, STOP_LIMIT};
use warpmail_examples::{between, cpu_time, seconds, words};

use crate::waking::{SETTLE, Waking, await_parking, await_state, quick_to_park};

const CALLERS: usize = 4;
/// How long each request keeps the lane: long enough for the callers to keep the ring full.
const BUSY_US: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// How many times to kill, and to wake
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = between(1, 100_000))]
    repeats: usize,

    /// How long to watch the parked runtime
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        report.attempt("kill-full-ring", |row| self.kill(harness, row));
        let repeats = self.repeats as u64;
        Waking { harness, repeats }.run(report);
        report.attempt("parked", |row| self.rest(harness, row));
        Ok(())
    }

    fn kill(&self, harness: &Harness, row: Row) -> Result<Row> {
        let cores = harness.cores(1)?;
        let progress = Progress::new(row.name(), self.repeats as u64);
        let (mut latency, mut failed) = (Latency::default(), 0);
        for _ in 0..self.repeats {
            let runtime = harness.builder().start(Program::builtin())?;
            let spin = runtime.client::<Spin>()?;
            thread::scope(|scope| {
                let callers = [(); CALLERS].map(|()| scope.spawn(|| keep_full(&spin)));
                let killed = cores.run(|| {
                    await_state("fill its ring", || runtime.stats().total().refused() > 0)?;
                    sleep(SETTLE);
                    let start = Instant::now();
                    runtime.kill(STOP_LIMIT)?;
                    Ok(start)
                });
                // The callers end only with the runtime.
                let start = killed.inspect_err(|_| drop(runtime.kill(STOP_LIMIT)))?;
                let mut end = start;
                for caller in callers {
                    end = end.max(caller.join().expect("a caller does not panic")?);
                }
                latency.record(end - start);
                anyhow::Ok(())
            })?;
            let total = runtime.stats().total();
            latency.check(total.in_flight() == 0);
            failed += total.failed();
            progress.advance(1);
        }
        let row = row.with_latency(&latency);
        Ok(row.with("requests_failed", failed))
    }

    fn rest(&self, harness: &Harness, row: Row) -> Result<Row> {
        let runtime = quick_to_park(harness)?;
        await_parking(&runtime)?;
        sleep(SETTLE);
        let (leases, used, start) = (runtime.stats().leases(), cpu_time(), Instant::now());
        sleep(self.seconds);
        let share = (cpu_time() - used).div_duration_f64(start.elapsed());
        let leases = runtime.stats().leases() - leases;
        let is_right = runtime.client::<Ping>()?.call(&words(0))? == words(0);
        runtime.shutdown(STOP_LIMIT)?;
        Ok(row
            .with("wrong", u64::from(!is_right))
            .with("core_percent", share * 100.0)
            .with("leases", leases))
    }
}

/// Submits whenever there is room, until the runtime stops. Returns when it had its last answer.
fn keep_full(spin: &Client<Spin>) -> Result<Instant> {
    let mut tickets = VecDeque::new();
    let mut is_serving = true;
    while is_serving || !tickets.is_empty() {
        match is_serving.then(|| spin.try_submit(&BUSY_US)) {
            Some(Ok(ticket)) => {
                tickets.push_back(ticket);
                continue;
            }
            Some(Err(error)) if error.kind() == ErrorKind::Stopped => is_serving = false,
            Some(Err(error)) if error.kind() != ErrorKind::Full => return Err(error.into()),
            _ => {}
        }
        // A caller with no ticket queues for a slot, as any blocking call would.
        let oldest = tickets
            .pop_front()
            .map_or_else(|| spin.submit(&BUSY_US), Ok);
        match oldest.and_then(|ticket| ticket.wait()) {
            Err(error) if error.kind() != ErrorKind::Stopped => return Err(error.into()),
            _ => {}
        }
    }
    Ok(Instant::now())
}
