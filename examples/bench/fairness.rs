//! `fairness`: what a caller waits when others want the same ring, core, executor or streams.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use warpmail::builtin::{Mix, Spin};
use warpmail::{BufferTicket, DeviceBuffer, ErrorKind, MappedBuffer, Program, Runtime};
use warpmail_examples::{Harness, Latency, Report, Row, STOP_LIMIT, between};

const TASKS: usize = 1000;
const TIMEOUT: Duration = Duration::from_millis(5);
/// Long chains at once, which is more than the runtime has streams, and the copies in each.
const CHAINS: usize = 6;
const COPIES: usize = 4000;
const COPY_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// How many times to measure each wait
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = between(1, 100_000))]
    repeats: usize,
}

type Case = fn(&Args, &Runtime) -> Result<Latency>;

/// Runs `work` while each of `threads` keeps calling `load`.
fn beside<T, L: FnMut()>(
    threads: usize,
    load: impl Fn() -> L + Sync,
    work: impl FnOnce() -> T,
) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut step = load();
                while !done.load(Relaxed) {
                    step();
                }
            });
        }
        let outcome = work();
        done.store(true, Relaxed);
        outcome
    })
}

fn executor() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?)
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let cases: [(&str, Case); 8] = [
            ("1000-tasks-20us", Self::many_tasks),
            ("beside-full-ring-20us", Self::beside_full_ring),
            ("timeout-5ms", Self::timeout),
            ("busy-cores-40us", Self::on_busy_cores),
            ("blocking-15us", Self::blocking),
            ("awaited-15us", Self::awaited),
            ("beside-long-chains", Self::beside_long_chains),
            ("cancel-long-chain", Self::cancel_long_chain),
        ];
        for (name, case) in cases {
            report.attempt(name, |row: Row| {
                let runtime = harness.builder().start(Program::builtin())?;
                let latency = case(self, &runtime)?;
                runtime.shutdown(STOP_LIMIT)?;
                Ok(row.with_latency(&latency))
            });
        }
        Ok(())
    }

    /// Times `work`, which tells whether its result was right, once a millisecond.
    fn time(&self, mut work: impl FnMut() -> Result<bool>) -> Result<Latency> {
        let mut latency = Latency::default();
        for _ in 0..self.repeats {
            thread::sleep(Duration::from_millis(1));
            let (start, is_right) = (Instant::now(), work()?);
            latency.record(start.elapsed());
            latency.check(is_right);
        }
        Ok(latency)
    }

    fn many_tasks(&self, runtime: &Runtime) -> Result<Latency> {
        let (executor, spin) = (executor()?, runtime.client::<Spin>()?);
        let (calls, mut latency) = (self.repeats.div_ceil(10), Latency::default());
        let tasks = Vec::from_iter(std::iter::repeat_n(spin, TASKS).map(|spin| {
            executor.spawn(async move {
                let mut waits = Vec::new();
                for _ in 0..calls {
                    let start = Instant::now();
                    spin.call_async(&20).await?;
                    waits.push(start.elapsed());
                }
                Ok::<_, warpmail::Error>(waits)
            })
        }));
        for task in tasks {
            (executor.block_on(task)??.into_iter()).for_each(|wait| latency.record(wait));
        }
        Ok(latency)
    }

    fn beside_full_ring(&self, runtime: &Runtime) -> Result<Latency> {
        let (spin, mix) = (&runtime.client::<Spin>()?, runtime.client::<Mix>()?);
        let keep_full = || {
            let mut tickets = VecDeque::new();
            move || match spin.try_submit(&20) {
                Ok(ticket) => tickets.push_back(ticket),
                Err(_) => drop(tickets.pop_front().map(|oldest| oldest.wait())),
            }
        };
        beside(1, keep_full, || {
            self.time(|| Ok(mix.call(&7)? == Mix::of(7)))
        })
    }

    fn timeout(&self, runtime: &Runtime) -> Result<Latency> {
        let (executor, mix) = (executor()?, runtime.client::<Mix>()?);
        self.time(|| {
            let mix = mix.clone();
            let calls =
                async move { while mix.call_async(&7).await.is_ok_and(|n| n == Mix::of(7)) {} };
            let task = executor.spawn(async { tokio::time::timeout(TIMEOUT, calls).await });
            Ok(executor.block_on(task)?.is_err())
        })
    }

    fn on_busy_cores(&self, runtime: &Runtime) -> Result<Latency> {
        let (spin, cores) = (runtime.client::<Spin>()?, thread::available_parallelism()?);
        let calls = || self.time(|| Ok(spin.call(&40).is_ok()));
        beside(2 * cores.get(), || std::hint::spin_loop, calls)
    }

    fn blocking(&self, runtime: &Runtime) -> Result<Latency> {
        let spin = runtime.client::<Spin>()?;
        self.time(|| Ok(spin.call(&15).is_ok()))
    }

    fn awaited(&self, runtime: &Runtime) -> Result<Latency> {
        let (executor, spin) = (executor()?, runtime.client::<Spin>()?);
        self.time(|| Ok(executor.block_on(spin.call_async(&15)).is_ok()))
    }

    fn beside_long_chains(&self, runtime: &Runtime) -> Result<Latency> {
        let one_for_a_while = || {
            if let Ok(mut chain) = long_chain(runtime) {
                drop(chain.wait_timeout(Duration::from_millis(200)));
                chain.cancel();
            }
        };
        let chains = || one_for_a_while;
        beside(CHAINS, chains, || {
            self.time(|| {
                let ((), filled) = runtime.fill(runtime.mapped_buffer(1)?, 7_u32)?.wait()?;
                Ok(filled[0] == 7)
            })
        })
    }

    fn cancel_long_chain(&self, runtime: &Runtime) -> Result<Latency> {
        let mut latency = Latency::default();
        for _ in 0..self.repeats {
            let chain = long_chain(runtime)?;
            thread::sleep(Duration::from_millis(1));
            let start = Instant::now();
            chain.cancel();
            let outcome = chain.wait();
            latency.record(start.elapsed());
            latency.check(outcome.is_err_and(|failed| failed.kind() == ErrorKind::Cancelled));
        }
        Ok(latency)
    }
}

fn long_chain(runtime: &Runtime) -> Result<BufferTicket<(MappedBuffer<u8>, DeviceBuffer<u8>)>> {
    let buffers = (
        runtime.mapped_buffer(COPY_BYTES)?,
        runtime.device_buffer(COPY_BYTES)?,
    );
    Ok(runtime.chain(buffers, |chain, (from, to)| {
        (0..COPIES).fold(chain, |chain, _| chain.copy(from, to))
    })?)
}
