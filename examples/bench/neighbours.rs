//! `neighbours`: what other CUDA code in the process and the mailbox cost each other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result};
use warpmail::builtin::Ping;
use warpmail::{Builder, ErrorKind, Program, Residency, Runtime};
use warpmail_examples::cuda::{Gpu, Stream};
use warpmail_examples::{Case, Cores, Habit, Harness, Latency, Matmul, NEEDS_GPU, Neighbour};
use warpmail_examples::{PingPipeline, Report, Row, STOP_LIMIT, between, measure, open_loop};

use crate::mailbox::{PING_BYTES, echo_words};

/// Traffic before and after each foreign call.
const MARGIN: Duration = Duration::from_millis(3);
const NOTHING: Duration = Duration::from_millis(200);
const SHORTER_LEASES_MS: [u64; 2] = [1, 4];
/// The rows of a matrix, and the products that take about 100 ms on a fast GPU.
const PRODUCTS: [(usize, usize); 2] = [(4096, 512), (8192, 64)];
/// What cuBLAS is told to leave alone: the lane's SM, and its partner in a cluster of two.
const YIELDED_SMS: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// How often each `call/` row makes its call; `took_ms` is the longest
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = between(1, 10_000))]
    repeats: usize,
}

/// A runtime, and the core from which it gets requests at a fixed rate.
struct Traffic {
    runtime: Runtime,
    cores: Cores,
    rate: f64,
    lease: Duration,
}

/// What both sides saw, over one or more foreign calls.
#[derive(Default)]
struct Seen {
    took: Duration,
    stalled: Duration,
    late_leases: u64,
    latency: Latency,
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let start = Instant::now();
    work().map(|left| (start.elapsed(), left))
}

impl Seen {
    fn add_to(&self, row: Row) -> Row {
        row.with("took_ms", millis(self.took))
            .with("stalled_ms", millis(self.stalled))
            .with("late_leases", self.late_leases)
            .with_latency(&self.latency)
    }
}

impl Traffic {
    fn start(harness: &Harness, reserve_sms: bool) -> Result<Self> {
        let cores = harness.cores(1)?;
        let builder = harness.builder().reserve_sms(reserve_sms);
        let runtime = builder.start(Program::builtin())?;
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

    /// Does `work` on this thread, at a random point of a lease, while requests fall due.
    fn during<T>(&self, seen: &mut Seen, work: impl FnOnce() -> Result<T>) -> Result<()> {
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

    fn once(&self, row: Row, work: impl FnOnce() -> Result<()>) -> Result<Row> {
        let mut seen = Seen::default();
        self.during(&mut seen, work)?;
        Ok(seen.add_to(row))
    }

    /// How long `work` takes with the kernel off the GPU, once it has warmed the driver.
    fn alone(&self, work: impl Fn() -> Result<Duration>) -> Result<f64> {
        let _pause = self.runtime.pause(STOP_LIMIT)?;
        work().and_then(|_| work()).map(millis)
    }

    fn habit(&self, row: Row, neighbour: &Neighbour, habit: Habit, repeats: usize) -> Result<Row> {
        let mut seen = Seen::default();
        for _ in 0..repeats {
            self.during(&mut seen, habit.1(neighbour)?)?;
        }
        Ok(seen.add_to(row))
    }

    fn loads(&self, report: &mut Report, group: &str, neighbour: Option<&Neighbour>) {
        let nothing = format!("{group}/nothing");
        report.attempt(&nothing, |row| {
            self.once(row, || {
                thread::sleep(NOTHING);
                Ok(())
            })
        });
        for habit in Neighbour::LOADS {
            let name = format!("{group}/{}", habit.0);
            match neighbour {
                Some(neighbour) => {
                    report.attempt(&name, |row| self.habit(row, neighbour, habit, 1))
                }
                None => report.leave_out(&name, NEEDS_GPU),
            }
        }
        report.ratio(&format!("{group}/20ms-blocks"), &nothing);
    }

    /// Products on `stream`, planned for `sms` SMs, against the same on a GPU of their own.
    fn matmuls(
        &self,
        report: &mut Report,
        kind: &str,
        blas: &Blas,
        stream: Option<&Stream>,
        sms: usize,
    ) {
        for (size, count) in PRODUCTS {
            let name = format!("matmul/{size}-{kind}");
            let (matmul, whole) = match blas {
                Ok(blas) => blas,
                Err(why) => {
                    report.leave_out(&name, &why.to_string());
                    continue;
                }
            };
            report.attempt(&name, |row| {
                let alone = self.alone(|| Ok(timed(|| matmul.run(whole, size, count, 0))?.0))?;
                let stream = stream.unwrap_or(whole);
                matmul.run(stream, size, 1, sms)?;
                let row = self.once(row, || matmul.run(stream, size, count, sms))?;
                let slowdown = row.number("took_ms").map(|took| took / alone);
                Ok(row.with("alone_ms", alone).with("slowdown", slowdown))
            });
        }
    }

    fn neighbour(&self, harness: &Harness) -> Result<Option<Neighbour>> {
        let new = |(gpu, info)| Neighbour::new(gpu, info, self.runtime.remaining_sms());
        harness.gpu().zip(harness.device()).map(new).transpose()
    }
}

/// cuBLAS and a stream on the whole GPU, or why there is none.
type Blas = Result<(Matmul, Stream)>;

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let open = |gpu: &Gpu| Ok((Matmul::new(gpu)?, Stream::new(gpu)?));
        let blas = harness.gpu().context(NEEDS_GPU).and_then(open);
        self.on_shared_sms(harness, report, &blas)?;
        on_reserved_sms(harness, report, &blas)?;

        let has_watchdog = harness.device().is_some_and(|info| info.has_watchdog());
        let dedicated = harness.builder().residency(Residency::Dedicated);
        let mut cases = vec![
            quiet("quiet/leased", harness.builder()),
            quiet("quiet/dedicated", dedicated)
                .only_if(!has_watchdog, "this GPU has a display watchdog"),
        ];
        let names = SHORTER_LEASES_MS.map(|length| format!("quiet/leased-{length}ms"));
        for (name, length) in names.iter().zip(SHORTER_LEASES_MS) {
            let residency = Residency::Leased(Duration::from_millis(length));
            cases.push(quiet(name, harness.builder().residency(residency)));
        }
        measure(harness, report, cases)?;
        report.ratio("quiet/leased", "quiet/dedicated");
        names
            .iter()
            .for_each(|name| report.ratio(name, "quiet/dedicated"));
        Ok(())
    }

    fn on_shared_sms(&self, harness: &Harness, report: &mut Report, blas: &Blas) -> Result<()> {
        let traffic = Traffic::start(harness, false)?;
        report.set("lease_ms", millis(traffic.lease));
        harness.announce(report, "leases", &format!("{:?}", traffic.lease))?;
        let neighbour = traffic.neighbour(harness)?;
        for habit in Neighbour::CALLS {
            let name = format!("call/{}", habit.0);
            let Some(neighbour) = &neighbour else {
                report.leave_out(&name, NEEDS_GPU);
                continue;
            };
            report.attempt(&name, |row| {
                let alone = traffic.alone(|| Ok(timed(habit.1(neighbour)?)?.0))?;
                let row = traffic.habit(row, neighbour, habit, self.repeats)?;
                Ok(row.with("alone_ms", alone))
            });
        }
        traffic.loads(report, "load", neighbour.as_ref());
        let sms = harness.device().map_or(0, |info| info.sm_count());
        traffic.matmuls(report, "unaware", blas, None, 0);
        traffic.matmuls(
            report,
            "yielding",
            blas,
            None,
            sms.saturating_sub(YIELDED_SMS),
        );
        Ok(traffic.runtime.shutdown(STOP_LIMIT)?)
    }
}

/// Blocking calls, one at a time, with nothing else on the GPU.
fn quiet(name: &str, builder: Builder) -> Case<'static> {
    Case::served(
        name,
        PING_BYTES,
        builder,
        Program::builtin(),
        |runtime, timer| timer.time(|| Ok(echo_words::<Ping, 6>(runtime.client()?))),
    )
}

fn on_reserved_sms(harness: &Harness, report: &mut Report, blas: &Blas) -> Result<()> {
    let Some(gpu) = harness.gpu() else {
        report.leave_out("reserved", NEEDS_GPU);
        return Ok(());
    };
    let traffic = match Traffic::start(harness, true) {
        Err(error)
            if error.downcast_ref().map(warpmail::Error::kind) == Some(ErrorKind::Unsupported) =>
        {
            report.leave_out("reserved", &error.to_string());
            return Ok(());
        }
        started => started?,
    };
    let remaining = traffic.runtime.remaining_sms().context("no SMs remain")?;
    report.set("remaining_sms", remaining.sm_count());
    traffic.loads(report, "reserved", traffic.neighbour(harness)?.as_ref());
    // SAFETY: the runtime keeps the stream, and is dropped later.
    let stream = unsafe { Stream::borrowed(gpu, remaining.raw_stream()) };
    traffic.matmuls(
        report,
        "reserved",
        blas,
        Some(&stream),
        remaining.sm_count(),
    );
    Ok(traffic.runtime.shutdown(STOP_LIMIT)?)
}
