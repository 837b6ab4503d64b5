//! `throughput`: round trips per second, with a full ring for each thread.

use std::time::{Duration, Instant};

use anyhow::Result;
use warpmail::builtin::Ping;
use warpmail::{Builder, Client, Program};
use warpmail_examples::baselines::{RawRing, RawStream};
use warpmail_examples::{Cores, Harness, NEEDS_GPU, Progress, Report, Row, STOP_LIMIT};
use warpmail_examples::{are_words, between, seconds, words};

use crate::mailbox::PING_BYTES;

/// Round trips between two looks at the clock. The ring runs empty once in so many.
pub const CHUNK: u64 = 128 * RawRing::LAP;

#[derive(clap::Args)]
pub struct Args {
    /// Streaming threads, each with a lane of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = between(1, 128))]
    threads: usize,

    /// How long to measure each row
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
}

/// What one thread did after its warm-up.
struct Share {
    start: Instant,
    end: Instant,
    round_trips: u64,
    wrong: u64,
}

impl Args {
    pub fn run(&self, harness: &Harness, report: &mut Report) -> Result<()> {
        let cores = harness.cores(self.threads)?;
        let mailbox = |row, builder: Builder| {
            let runtime = builder.lanes(self.threads).start(Program::builtin())?;
            let shared = runtime.client::<Ping>()?;
            let lanes = (0..self.threads).map(|_| shared.take_lane());
            let lanes = lanes.collect::<Result<Vec<_>, _>>()?;
            let row = self.measure(row, &cores, lanes, |lane, n| stream(lane, n, CHUNK))?;
            runtime.shutdown(STOP_LIMIT)?;
            Ok(row)
        };
        report.attempt("mailbox", |row| mailbox(row, harness.builder()));
        match harness.gpu() {
            Some(gpu) => report.attempt("raw-stream", |row| {
                let mut kernel = RawStream::start(gpu, self.threads)?;
                self.measure(row, &cores, kernel.rings(), |ring, _| ring.stream(CHUNK))
            }),
            None => report.leave_out("raw-stream", NEEDS_GPU),
        }
        match harness.push_route() {
            Ok(_) => report.attempt("mailbox-pushed", |row| {
                mailbox(row, harness.pushed_builder())
            }),
            Err(why) => report.leave_out("mailbox-pushed", why),
        }
        report.ratio("mailbox", "raw-stream");
        report.ratio("mailbox-pushed", "raw-stream");
        Ok(())
    }

    /// `chunk` makes [`CHUNK`] round trips from the given number on, and counts the wrong ones.
    fn measure<Ring: Send>(
        &self,
        row: Row,
        cores: &Cores,
        rings: Vec<Ring>,
        chunk: impl Fn(&mut Ring, u64) -> Result<u64> + Sync,
    ) -> Result<Row> {
        let total_us = self.seconds.as_micros() as u64 * self.threads as u64;
        let progress = Progress::new(row.name(), total_us);
        let warm = Instant::now() + self.seconds.min(Duration::from_secs(1)) / 10;
        let shares = cores.run_each(rings, |mut ring| {
            let (mut made, mut wrong) = (0, 0);
            let mut run_until = |deadline| {
                let before = made;
                loop {
                    let began = Instant::now();
                    wrong += chunk(&mut ring, made)?;
                    made += CHUNK;
                    let now = Instant::now();
                    progress.advance((now - began).as_micros() as u64);
                    if now >= deadline {
                        return anyhow::Ok((now, made - before));
                    }
                }
            };
            let (start, _) = run_until(warm)?;
            let (end, round_trips) = run_until(warm + self.seconds)?;
            Ok(Share {
                start,
                end,
                round_trips,
                wrong,
            })
        })?;
        let start = shares
            .iter()
            .map(|s| s.start)
            .fold(shares[0].start, Ord::min);
        let end = shares.iter().map(|s| s.end).fold(start, Ord::max);
        let round_trips: u64 = shares.iter().map(|s| s.round_trips).sum();
        Ok(row
            .with("bytes", PING_BYTES)
            .with("threads", self.threads)
            .with("pacing", "stream")
            .with("samples", round_trips)
            .with("wrong", shares.iter().map(|s| s.wrong).sum::<u64>())
            .with(
                "per_second",
                round_trips as f64 / (end - start).as_secs_f64(),
            ))
    }
}

/// Streams `count` requests numbered from `first`, and counts the wrong and missing replies.
pub fn stream(client: &Client<Ping>, first: u64, count: u64) -> Result<u64> {
    let mut right = 0;
    let requests = (first..first + count).map(words::<6>);
    for (reply, number) in client.stream(requests).zip(first..) {
        right += u64::from(are_words(reply?, number));
    }
    Ok(count.abs_diff(right))
}
