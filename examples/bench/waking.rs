//! The rows of `lifecycle` that time the first work after a rest, and the driver's share of it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use warpmail::builtin::Ping;
use warpmail::{Health, Program, Runtime};
use warpmail_examples::{Harness, Latency, NEEDS_GPU, Progress, Report, RoundTrip, Row};
use warpmail_examples::{STOP_LIMIT, baselines, spin_for, words};

use crate::transfers::bare::{Bare, Shape, Way};

const PARK_AFTER: Duration = Duration::from_millis(2);
/// Time for threads to fall asleep, and their cores with them.
pub const SETTLE: Duration = Duration::from_millis(5);
const FILL_WORDS: usize = 1024;

/// Work that is timed after each rest.
type Work<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

pub struct Waking<'a> {
    pub harness: &'a Harness,
    pub repeats: u64,
}

impl Waking<'_> {
    pub fn run(&self, report: &mut Report) {
        report.attempt("after-parking", |row| self.call(row));
        report.attempt("idle-fill", |row| self.fill(row));
        report.attempt("wake-thread", |row| {
            self.by_a_sleeper(row, || Ok(Box::new(|| Ok(()))))
        });
        let Some(gpu) = self.harness.gpu() else {
            for name in ["cold-launch", "wake-launch", "cold-fill", "wake-fill"] {
                report.leave_out(name, NEEDS_GPU);
            }
            return;
        };
        let launch = || -> Result<Work> {
            let (mut trip, mut numbers) = (baselines::launch_spin(gpu)?, 0..);
            Ok(Box::new(move || {
                trip.prepare(numbers.next().unwrap_or_default());
                trip.call()?;
                ensure!(trip.is_right(), "a launch gave a wrong reply");
                Ok(())
            }))
        };
        let width = FILL_WORDS * size_of::<u32>();
        let shape = Shape {
            width,
            height: 1,
            device_pitch: width,
        };
        let bare = Bare::new(gpu, Way::Fill(size_of::<u32>()), shape);
        let fill = || -> Result<Work> {
            let bare = bare.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            Ok(Box::new(bare.transfer()?))
        };
        report.attempt("cold-launch", |row| self.by_the_caller(row, launch));
        report.attempt("wake-launch", |row| self.by_a_sleeper(row, launch));
        report.attempt("cold-fill", |row| self.by_the_caller(row, fill));
        report.attempt("wake-fill", |row| self.by_a_sleeper(row, fill));
        report.ratio("after-parking", "wake-launch");
        report.ratio("idle-fill", "wake-fill");
    }

    /// Times `work` after each `rest`, but not the first time, which may start a thread or load a kernel.
    fn time(
        &self,
        row: Row,
        rest: impl Fn() -> Result<()>,
        mut work: impl FnMut(u64) -> Result<bool>,
    ) -> Result<Row> {
        let (progress, mut latency) = (Progress::new(row.name(), self.repeats), Latency::default());
        latency.check(work(0)?);
        for number in 1..=self.repeats {
            rest()?;
            sleep(SETTLE);
            let start = Instant::now();
            let is_right = work(number)?;
            latency.record(start.elapsed());
            latency.check(is_right);
            progress.advance(1);
        }
        Ok(row.with_latency(&latency))
    }

    fn call(&self, row: Row) -> Result<Row> {
        let runtime = quick_to_park(self.harness)?;
        let row = self.harness.cores(1)?.run(|| {
            let client = runtime.client::<Ping>()?;
            let rest = || {
                // The health follows a moment after the wake-up.
                sleep(PARK_AFTER / 2);
                await_parking(&runtime)
            };
            self.time(row, rest, |n| Ok(client.call(&words(n))? == words(n)))
        })?;
        runtime.shutdown(STOP_LIMIT)?;
        Ok(row)
    }

    fn fill(&self, row: Row) -> Result<Row> {
        let runtime = self.harness.builder().start(Program::builtin())?;
        let mut buffer = Some(runtime.device_buffer::<u32>(FILL_WORDS)?);
        let row = self.harness.cores(1)?.run(|| {
            self.time(
                row,
                || Ok(()),
                |number| {
                    let to = buffer.take().context("a fill failed")?;
                    buffer = Some(runtime.fill(to, number as u32)?.wait()?.1);
                    Ok(true)
                },
            )
        })?;
        let (from, to) = (
            buffer.context("a fill failed")?,
            runtime.mapped_buffer(FILL_WORDS)?,
        );
        let (_, (_, words)) = runtime.copy(from, to)?.wait()?;
        ensure!(
            *words == [self.repeats as u32; FILL_WORDS],
            "the last fill is wrong"
        );
        runtime.shutdown(STOP_LIMIT)?;
        Ok(row)
    }

    fn by_the_caller<'w>(
        &self,
        row: Row,
        start: impl Fn() -> Result<Work<'w>> + Sync,
    ) -> Result<Row> {
        self.harness.cores(1)?.run(|| {
            let mut work = start()?;
            self.time(row, || Ok(()), |_| work().map(|()| true))
        })
    }

    /// The caller wakes another thread for the work, as a runtime's callers do, and spins meanwhile.
    fn by_a_sleeper<'w>(
        &self,
        row: Row,
        start: impl Fn() -> Result<Work<'w>> + Sync,
    ) -> Result<Row> {
        let (cores, done) = (self.harness.cores(1)?, AtomicU64::new(u64::MAX));
        let (order, orders) = mpsc::channel();
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| {
                let mut work = start()?;
                (orders.into_iter()).try_for_each(|n| work().map(|()| done.store(n, SeqCst)))
            });
            let done = &done;
            let timed = cores.run(move || {
                self.time(
                    row,
                    || Ok(()),
                    |number| {
                        order.send(number)?;
                        spin_for(|| (done.load(SeqCst) == number).then_some(true))
                    },
                )
            });
            sleeper.join().expect("it does not panic").and(timed)
        })
    }
}

pub fn quick_to_park(harness: &Harness) -> Result<Runtime> {
    let builder = harness.builder().park_after(Some(PARK_AFTER));
    Ok(builder.start(Program::builtin())?)
}

pub fn await_parking(runtime: &Runtime) -> Result<()> {
    await_state("park", || runtime.health() == Health::Parked)
}

pub fn await_state(what: &str, mut is_reached: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_reached() {
        ensure!(
            start.elapsed() < STOP_LIMIT,
            "the runtime did not {what} in {STOP_LIMIT:?}"
        );
        sleep(Duration::from_millis(1));
    }
    Ok(())
}
