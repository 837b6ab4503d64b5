//! The closed loop: one round trip at a time, each timed and checked.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Latency, Payload, Progress};

/// How long a bare spin waits before it calls a reply missing.
pub const REPLY_LIMIT: Duration = Duration::from_secs(3);

const PROGRESS_STEP: u64 = 4096;

/// What the caller does between two calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pacing {
    /// It spins for a random 3 to 7 us, so that calls meet the poll loop in every phase.
    Paused,
    /// Nothing but check the reply and make the next request.
    Tight,
}

impl Pacing {
    /// Both, in the order of their rows.
    pub const BOTH: [Self; 2] = [Self::Paused, Self::Tight];

    /// The name in tables and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Tight => "tight",
        }
    }

    /// Spins for as long as this pacing asks before a call.
    #[inline]
    pub fn wait(self, rng: &mut fastrand::Rng) {
        self.wait_longer(Duration::ZERO, rng);
    }

    #[inline]
    fn wait_longer(self, longer: Duration, rng: &mut fastrand::Rng) {
        if self == Self::Paused {
            let until = Instant::now() + longer + Duration::from_nanos(rng.u64(3000..7000));
            while Instant::now() < until {}
        }
    }
}

/// One way to get a request to the GPU and its reply back. Only [`Self::call`] is timed.
pub trait RoundTrip {
    /// Makes request `number` in the caller's own memory. Numbers count up from zero.
    fn prepare(&mut self, number: u64);

    /// Sends the request, and brings the whole reply into the caller's own memory.
    fn call(&mut self) -> Result<()>;

    /// Whether that reply is the right one.
    fn is_right(&mut self) -> bool;
}

/// A round trip whose reply must equal its request. `shape` gives the size of both.
pub fn echo<T: Payload>(shape: T, call: impl FnMut(&T, &mut T) -> Result<()>) -> impl RoundTrip {
    struct Echo<T, F> {
        request: T,
        reply: T,
        call: F,
    }

    impl<T: Payload, F: FnMut(&T, &mut T) -> Result<()>> RoundTrip for Echo<T, F> {
        #[inline]
        fn prepare(&mut self, number: u64) {
            self.request.fill(number);
        }

        #[inline]
        fn call(&mut self) -> Result<()> {
            (self.call)(&self.request, &mut self.reply)
        }

        #[inline]
        fn is_right(&mut self) -> bool {
            self.request == self.reply
        }
    }

    Echo {
        request: shape.clone(),
        reply: shape,
        call,
    }
}

/// Spins until `poll` gives something, for at most [`REPLY_LIMIT`]. It seldom reads the clock.
#[inline]
pub fn spin_for<T>(mut poll: impl FnMut() -> Option<T>) -> Result<T> {
    let mut since = None;
    loop {
        for _ in 0..1 << 20 {
            if let Some(value) = poll() {
                return Ok(value);
            }
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        ensure!(waited < REPLY_LIMIT, "no reply in {REPLY_LIMIT:?}");
    }
}

/// Times round trips in one pacing after the other, each after a warm-up that is only checked.
///
/// [`Self::run`] is the whole loop. Its three steps are public for a call that must be awaited.
pub struct Sampler<'a> {
    warm_up: u64,
    turns: u64,
    turn: u64,
    pacing: usize,
    requests: u64,
    latencies: [Latency; 2],
    pauses: fastrand::Rng,
    pub(crate) longer_pause: Duration,
    progress: &'a Progress,
}

impl<'a> Sampler<'a> {
    /// Takes `samples` samples in each pacing, and advances `progress` by as many.
    pub fn new(samples: u64, progress: &'a Progress) -> Self {
        let warm_up = samples.div_ceil(10).min(100_000);
        Self {
            warm_up,
            turns: warm_up.saturating_add(samples),
            turn: 0,
            pacing: 0,
            requests: 0,
            latencies: Default::default(),
            pauses: fastrand::Rng::new(),
            longer_pause: Duration::ZERO,
            progress,
        }
    }

    /// Takes all the samples from `trip`.
    pub fn run(&mut self, trip: &mut impl RoundTrip) -> Result<()> {
        while let Some(number) = self.next_request() {
            trip.prepare(number);
            let start = self.start();
            trip.call()?;
            let took = start.elapsed();
            self.record(took, trip.is_right());
        }
        Ok(())
    }

    /// The number of the request to make now, or `None` when all samples are taken.
    #[inline]
    pub fn next_request(&self) -> Option<u64> {
        (self.turns > 0 && self.pacing < Pacing::BOTH.len()).then_some(self.requests)
    }

    /// Pauses as the pacing asks, then reads the clock.
    #[inline]
    pub fn start(&mut self) -> Instant {
        Pacing::BOTH[self.pacing].wait_longer(self.longer_pause, &mut self.pauses);
        Instant::now()
    }

    /// Ends one round trip.
    #[inline]
    pub fn record(&mut self, took: Duration, is_right: bool) {
        let latency = &mut self.latencies[self.pacing];
        latency.check(is_right);
        if self.turn >= self.warm_up {
            latency.record(took);
            if latency.samples().is_multiple_of(PROGRESS_STEP) {
                self.progress.advance(PROGRESS_STEP);
            }
        }
        self.requests += 1;
        self.turn += 1;
        if self.turn == self.turns {
            self.progress.advance(latency.samples() % PROGRESS_STEP);
            (self.turn, self.pacing) = (0, self.pacing + 1);
        }
    }

    /// What was measured, in the order of [`Pacing::BOTH`].
    pub fn finish(self) -> [Latency; 2] {
        self.latencies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warm_up_is_checked_but_not_timed() {
        let mut calls = 0;
        let progress = Progress::new("test", 200);
        let mut sampler = Sampler::new(100, &progress);
        let stale_at_times = |request: &[u64; 2], reply: &mut [u64; 2]| {
            calls += 1;
            if ![3, 50, 111].contains(&calls) {
                *reply = *request;
            }
            Ok(())
        };
        sampler.run(&mut echo([0; 2], stale_at_times)).unwrap();
        let counts = sampler.finish().map(|l| (l.samples(), l.wrong()));
        assert_eq!((calls, counts), (220, [(100, 2), (100, 1)]));
    }

    #[test]
    fn a_missing_reply_ends_the_run() {
        let mut silent = echo(0u32, |_, _| spin_for(|| std::hint::black_box(None)));
        let outcome = Sampler::new(1, &Progress::new("test", 2)).run(&mut silent);
        assert_eq!(outcome.unwrap_err().to_string(), "no reply in 3s");
    }
}
