//! Rows of round trips: each is started afresh, timed in both pacings, and stopped, in turns.

use std::time::Duration;

use anyhow::Result;
use warpmail::{Builder, Program, Runtime};

use crate::cuda::Gpu;
use crate::{Cores, Harness, Latency, NEEDS_GPU, Pacing, Progress, Report};
use crate::{RoundTrip, Row, STOP_LIMIT, Sampler};

type Visit<'a> = Box<dyn Fn(&mut Timer) -> Result<()> + 'a>;

/// One way to make round trips, which gives a row for each pacing.
///
/// Nothing of a case outlives its visit, so no case is measured beside another's kernel.
pub struct Case<'a> {
    name: String,
    bytes: usize,
    threads: Option<usize>,
    most_samples: u64,
    longer_pause: Duration,
    fields: Box<dyn Fn(Row) -> Row + 'a>,
    visit: Result<Visit<'a>, &'a str>,
}

impl<'a> Case<'a> {
    /// `visit` runs on an untimed thread, once a round. It starts what it needs, hands the calls
    /// to the timer, and stops it all again.
    pub fn new(name: &str, bytes: usize, visit: impl Fn(&mut Timer) -> Result<()> + 'a) -> Self {
        Self {
            name: name.to_owned(),
            bytes,
            threads: None,
            most_samples: u64::MAX,
            longer_pause: Duration::ZERO,
            fields: Box::new(|row| row),
            visit: Ok(Box::new(visit)),
        }
    }

    /// A case that needs a runtime, which `builder` and `program` start for each visit.
    pub fn served(
        name: &str,
        bytes: usize,
        builder: Builder,
        program: Program,
        visit: impl Fn(&Runtime, &mut Timer) -> Result<()> + 'a,
    ) -> Self {
        Self::new(name, bytes, move |timer| {
            let runtime = builder.clone().start(program.clone())?;
            visit(&runtime, timer)?;
            runtime.shutdown(STOP_LIMIT)?;
            Ok(())
        })
    }

    /// A case that `start` sets up on the timed thread. The CPU backend leaves it out.
    pub fn baseline<T: RoundTrip>(
        name: &str,
        bytes: usize,
        harness: &'a Harness,
        start: impl Fn(&Gpu) -> Result<T> + Sync + 'a,
    ) -> Self {
        match harness.gpu() {
            Some(gpu) => Self::new(name, bytes, move |timer| timer.time(|| start(gpu))),
            None => Self::new(name, bytes, |_| Ok(())).only_if(false, NEEDS_GPU),
        }
    }

    /// Leaves the case out, saying `otherwise`, unless `condition` holds.
    pub fn only_if(mut self, condition: bool, otherwise: &'a str) -> Self {
        if !condition {
            self.visit = Err(otherwise);
        }
        self
    }

    /// Leaves the case out, with the reason, on a machine that cannot push requests.
    pub fn only_if_pushing(mut self, harness: &'a Harness) -> Self {
        self.visit = (self.visit).and_then(|visit| harness.push_route().map(|_| visit));
        self
    }

    /// Caps `--samples` for a case whose calls are slow.
    pub fn at_most(mut self, samples: u64) -> Self {
        self.most_samples = samples;
        self
    }

    /// Adds this much to each pause of [`Pacing::Paused`].
    pub fn pausing_longer(mut self, longer: Duration) -> Self {
        self.longer_pause = longer;
        self
    }

    /// Lets `fields` add to each of its rows, after the last visit.
    pub fn with_fields(mut self, fields: impl Fn(Row) -> Row + 'a) -> Self {
        self.fields = Box::new(fields);
        self
    }

    /// Sets cores aside for this many timed threads, and adds `threads` to the rows.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }
}

/// Takes the samples of one visit to a [`Case`], on pinned threads.
pub struct Timer<'a> {
    cores: Cores,
    samples: u64,
    longer_pause: Duration,
    progress: &'a Progress,
    latencies: &'a mut [Latency; 2],
}

impl Timer<'_> {
    /// Times the round trip that `start` makes on the timed thread.
    pub fn time<T: RoundTrip>(&mut self, start: impl FnOnce() -> Result<T> + Send) -> Result<()> {
        self.time_each([start], |start, sampler| sampler.run(&mut start()?))
    }

    /// Gives each of `inputs` a thread and a sampler of its own, and pools the samples.
    pub fn time_each<I: Send>(
        &mut self,
        inputs: impl IntoIterator<Item = I>,
        sample: impl Fn(I, &mut Sampler) -> Result<()> + Sync,
    ) -> Result<()> {
        let measured = self.cores.run_each(inputs, |input| {
            let mut sampler = Sampler::new(self.samples, self.progress);
            sampler.longer_pause = self.longer_pause;
            sample(input, &mut sampler)?;
            Ok(sampler.finish())
        })?;
        self.pool(&measured);
        Ok(())
    }

    /// Pools what other processes measure. `sample` gets their cores, and the samples that each is to take.
    pub fn time_elsewhere(
        &mut self,
        sample: impl FnOnce(&Cores, u64) -> Result<Vec<[Latency; 2]>>,
    ) -> Result<()> {
        if self.samples > 0 {
            let measured = sample(&self.cores, self.samples)?;
            self.progress
                .advance(2 * self.samples * measured.len() as u64);
            self.pool(&measured);
        }
        Ok(())
    }

    fn pool(&mut self, measured: &[[Latency; 2]]) {
        for latencies in measured {
            for (pooled, latency) in self.latencies.iter_mut().zip(latencies) {
                pooled.merge(latency);
            }
        }
    }
}

/// Measures the wanted `cases` and adds their rows to `report`, the paused ones first.
pub fn measure(harness: &Harness, report: &mut Report, cases: Vec<Case>) -> Result<()> {
    let mut running = Vec::new();
    for case in &cases {
        match &case.visit {
            Err(why) => report.leave_out(&case.name, why),
            Ok(visit) if report.wants(&case.name) => {
                running.push((case, visit, Default::default()))
            }
            Ok(_) => {}
        }
    }
    let options = harness.options();
    let rounds = options.rounds.min(options.samples);
    let samples = |case: &Case| options.samples.min(case.most_samples);
    let threads = |case: &Case| case.threads.unwrap_or(1);
    harness.cores(running.iter().map(|run| threads(run.0)).max().unwrap_or(1))?;
    let timed = running
        .iter()
        .map(|run| samples(run.0) * threads(run.0) as u64);
    let progress = Progress::new("measuring", 2 * timed.sum::<u64>());
    for round in 0..rounds {
        running.retain_mut(|(case, visit, latencies)| {
            let visited = harness.cores(threads(case)).and_then(|cores| {
                visit(&mut Timer {
                    cores,
                    samples: (samples(case) + round) / rounds,
                    longer_pause: case.longer_pause,
                    progress: &progress,
                    latencies,
                })
            });
            visited.map_err(|e| report.fail(&case.name, &e)).is_ok()
        });
    }
    for (index, pacing) in Pacing::BOTH.into_iter().enumerate() {
        for (case, _, latencies) in &running {
            let mut row = Row::new(&case.name).with("bytes", case.bytes);
            if let Some(threads) = case.threads {
                row = row.with("threads", threads);
            }
            let row = row.with("pacing", pacing.name());
            report.push((case.fields)(row.with_latency(&latencies[index])));
        }
    }
    Ok(())
}
