//! Open-loop traffic, and what it and some other work cost each other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::Result;
use warpmail::builtin::Ping;
use warpmail::{Builder, Program, Residency, Runtime};
use warpmail_examples::{Cores, Harness, Latency, PingPipeline, Row, STOP_LIMIT, open_loop};

/// Traffic before and after each piece of work.
const MARGIN: Duration = Duration::from_millis(3);

/// A runtime, and the core from which it gets pings at a fixed rate.
pub struct Traffic {
    pub runtime: Runtime,
    pub lease: Duration,
    cores: Cores,
    rate: f64,
}

/// What both sides saw, over one or more foreign calls.
#[derive(Default)]
pub struct Seen {
    took: Duration,
    stalled: Duration,
    late_leases: u64,
    latency: Latency,
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let start = Instant::now();
    work().map(|left| (start.elapsed(), left))
}

impl Seen {
    pub fn add_to(&self, row: Row) -> Row {
        row.with("took_ms", millis(self.took))
            .with("stalled_ms", millis(self.stalled))
            .with("late_leases", self.late_leases)
            .with_latency(&self.latency)
    }
}

impl Traffic {
    pub fn start(harness: &Harness, builder: Builder, program: Program) -> Result<Self> {
        let cores = harness.cores(1)?;
        Self::on(harness, cores, builder.start(program)?)
    }

    /// The same for a runtime that was started after `cores` were set aside.
    pub fn on(harness: &Harness, cores: Cores, runtime: Runtime) -> Result<Self> {
        let Residency::Leased(lease) = runtime.settings().residency() else {
            anyhow::bail!("foreign calls would wait for ever: leave out --dedicated");
        };
        let rate = harness.gpu().map_or(5e3, |_| 1e5);
        Ok(Self {
            runtime,
            cores,
            rate,
            lease,
        })
    }

    /// Does `work` on this thread, at a random point of a lease, while requests fall due. What
    /// it returns is dropped after the traffic has ended.
    pub fn during<T>(&self, seen: &mut Seen, work: impl FnOnce() -> Result<T>) -> Result<()> {
        let (client, done) = (self.runtime.client::<Ping>()?, AtomicBool::new(false));
        client.call_timeout(&[0; 6], STOP_LIMIT)?;
        let late_before = self.runtime.stats().late_leases();
        let (begun, beginning) = mpsc::channel();
        let (load, worked) = thread::scope(|scope| {
            let offer = || {
                let mut pipeline = PingPipeline::new(client);
                drop::<mpsc::Sender<()>>(begun);
                open_loop(&mut pipeline, self.rate, |_| !done.load(Relaxed))
            };
            let caller = scope.spawn(|| self.cores.run(offer));
            _ = beginning.recv();
            thread::sleep(MARGIN + self.lease.mul_f32(fastrand::f32()));
            let worked = timed(work);
            thread::sleep(MARGIN);
            done.store(true, Relaxed);
            (
                caller.join().unwrap_or_else(|p| panic::resume_unwind(p)),
                worked,
            )
        });
        let (load, (took, _left)) = (load?, worked?);
        seen.took = seen.took.max(took);
        seen.stalled = seen.stalled.max(load.stalled);
        seen.late_leases += self.runtime.stats().late_leases() - late_before;
        seen.latency.merge(&load.latency);
        Ok(())
    }

    pub fn once<T>(&self, row: Row, work: impl FnOnce() -> Result<T>) -> Result<Row> {
        let mut seen = Seen::default();
        self.during(&mut seen, work)?;
        Ok(seen.add_to(row))
    }

    /// How long `work` takes with the kernel off the GPU, once it has warmed the driver.
    pub fn alone(&self, work: impl Fn() -> Result<Duration>) -> Result<f64> {
        let _pause = self.runtime.pause(STOP_LIMIT)?;
        work().and_then(|_| work()).map(millis)
    }
}
