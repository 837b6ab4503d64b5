//! 64 threads and 10,000 tasks mix every verb, with drops, timeouts and cancellations, while the
//! runtime is stopped under them.
//!
//! Each reply is a hash of its request, which shows whose it is. Callers count what
//! they were told, and those counts must bracket the runtime's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_lite::future::poll_once;
use warpmail::builtin::Mix;
use warpmail::{Client, ErrorKind, Residency, Result, Runtime, Ticket};
use warpmail_tests::{LONG, Rng, builder, deadline, eventually, on_gpu, seed};

use crate::support::{on_threads, settled, start_mix};

const THREADS: u64 = 64;
const TASKS: u64 = 10_000;

/// What callers know about their requests.
#[derive(Debug, Default)]
struct Tally {
    completed: AtomicU64,
    /// Accepted, and then failed.
    failed: AtomicU64,
    /// Accepted, and nobody saw the outcome.
    unseen: AtomicU64,
    refused: AtomicU64,
    /// Stopped, without a sign of whether it had been accepted.
    turned_away: AtomicU64,
    /// Dropped while it waited, either for a slot or for its reply.
    dropped: AtomicU64,
}

fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

struct Caller {
    mix: Client<Mix>,
    tally: Arc<Tally>,
    rng: Rng,
    stopped: bool,
}

impl Caller {
    fn moment(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(..300))
    }

    /// Counts the outcome of a verb that both sends and waits.
    fn called(&mut self, n: u64, outcome: Result<u64>) {
        match outcome.as_ref().map_err(|e| (e.kind(), e.may_have_run())) {
            Err((ErrorKind::Timeout, true)) => count(&self.tally.unseen),
            Err((ErrorKind::Stopped, false)) => {
                self.stopped = true;
                count(&self.tally.turned_away);
            }
            Ok(_) | Err((ErrorKind::Cancelled, _)) => self.answered(n, outcome),
            Err(_) => _ = self.accepted(outcome),
        }
    }

    /// Counts a refusal.
    fn accepted<T>(&mut self, result: Result<T>) -> Option<T> {
        use ErrorKind::{Full, Stopped, TicketsExhausted, Timeout};
        let refusal = |error: &warpmail::Error| {
            let expected = matches!(error.kind(), Full | Timeout | Stopped | TicketsExhausted);
            assert!(expected && !error.may_have_run(), "{error}");
            self.stopped |= error.kind() == Stopped;
            count(&self.tally.refused);
        };
        result.inspect_err(refusal).ok()
    }

    /// Counts the outcome of an accepted request.
    fn answered(&mut self, n: u64, outcome: Result<u64>) {
        match outcome {
            Ok(reply) => {
                assert_eq!(reply, Mix::of(n));
                count(&self.tally.completed);
            }
            Err(error) => {
                let expected = matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Stopped);
                // This handler never gives up, so a request either succeeds or never starts.
                assert!(expected && !error.may_have_run(), "{error:?}");
                count(&self.tally.failed);
            }
        }
    }

    /// Perhaps cancels the ticket, and perhaps drops it.
    fn tamper(&mut self, ticket: Result<Ticket<Mix>>) -> Option<Ticket<Mix>> {
        let ticket = self.accepted(ticket)?;
        match self.rng.u8(..8) {
            0 => ticket.cancel(),
            1 => ticket.cancel_at(Instant::now() + self.moment()),
            _ => {}
        }
        if self.rng.u8(..5) == 0 {
            count(&self.tally.unseen);
            return None;
        }
        Some(ticket)
    }

    fn redeem(&mut self, n: u64, ticket: Result<Ticket<Mix>>) {
        let Some(mut ticket) = self.tamper(ticket) else {
            return;
        };
        let outcome = match self.rng.u8(..3) {
            0 => ticket.try_wait().unwrap_or_else(|| ticket.wait()),
            1 => ticket.wait_timeout(self.moment()),
            _ => ticket.wait(),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Timeout => count(&self.tally.unseen),
            outcome => self.answered(n, outcome),
        }
    }

    fn blocking_step(&mut self) {
        let (mix, n, moment) = (self.mix.clone(), self.rng.u64(..1 << 60), self.moment());
        match self.rng.u8(..10) {
            0 => self.called(n, mix.call(&n)),
            1 => self.called(n, mix.try_call(&n)),
            2 => self.called(n, mix.call_timeout(&n, moment)),
            3 => self.called(n, mix.cancel_after(moment).call(&n)),
            4 => self.redeem(n, mix.submit(&n)),
            5 => self.redeem(n, mix.try_submit(&n)),
            6 => self.redeem(n, mix.submit_timeout(&n, moment)),
            7 => {
                _ = self
                    .accepted(mix.send(&n))
                    .map(|()| count(&self.tally.unseen))
            }
            8 => {
                _ = self
                    .accepted(mix.try_send(&n))
                    .map(|()| count(&self.tally.unseen))
            }
            _ => (n..)
                .zip(mix.stream(n..n + 5))
                .for_each(|(n, outcome)| self.called(n, outcome)),
        }
    }

    async fn async_step(&mut self) {
        let (mix, n, moment) = (self.mix.clone(), self.rng.u64(..), self.moment());
        let outcome = match self.rng.u8(..8) {
            0 => poll_once(mix.call_async(&n)).await,
            1 => tokio::time::timeout(moment, mix.call_async(&n)).await.ok(),
            2 => Some(mix.cancel_after(moment).call_async(&n).await),
            3 | 4 => Some(mix.call_async(&n).await),
            _ => {
                if let Some(ticket) = self.tamper(mix.submit_async(&n).await) {
                    self.answered(n, ticket.await);
                }
                return;
            }
        };
        match outcome {
            Some(outcome) => self.called(n, outcome),
            None => count(&self.tally.dropped),
        }
    }
}

fn storm(stop: fn(&Runtime, Duration) -> Result<()>) {
    let _deadline = deadline();
    let leases = Residency::Leased(Duration::from_millis(2));
    let (runtime, mix) = start_mix(builder().lanes(3).slots(64).residency(leases));
    let (tally, seed) = (Arc::<Tally>::default(), seed());
    let caller = |number: u64| Caller {
        mix: mix.clone(),
        tally: tally.clone(),
        rng: Rng::with_seed(seed + number),
        stopped: false,
    };
    let mut executor = tokio::runtime::Builder::new_multi_thread();
    let executor = executor.worker_threads(4).enable_time().build().unwrap();
    let tasks = Vec::from_iter((0..TASKS).map(|number| {
        let mut caller = caller(THREADS + number);
        executor.spawn(async move {
            while !caller.stopped {
                caller.async_step().await;
                tokio::task::yield_now().await;
            }
        })
    }));
    on_threads(THREADS + 1, |number| {
        if number == THREADS {
            let enough = if on_gpu() { 300_000 } else { 30_000 };
            eventually("it is under way", || {
                runtime.stats().total().submitted() > enough
            });
            return stop(&runtime, LONG).unwrap();
        }
        let mut caller = caller(number);
        while !caller.stopped {
            caller.blocking_step();
        }
    });
    tasks
        .into_iter()
        .for_each(|task| executor.block_on(task).unwrap());

    let (completed, failed) = settled(&runtime);
    let refused = runtime.stats().total().refused();
    println!("{completed} completed, {failed} failed, {refused} refused; {tally:?}");
    let told = |counter: &AtomicU64| counter.load(Relaxed);
    assert!(completed >= told(&tally.completed) && failed >= told(&tally.failed));
    assert!(refused >= told(&tally.refused));
    let certain = [
        &tally.completed,
        &tally.failed,
        &tally.unseen,
        &tally.refused,
        &tally.turned_away,
    ];
    let certain: u64 = certain.into_iter().map(told).sum();
    let counted = completed + failed + refused;
    assert!((certain..=certain + told(&tally.dropped)).contains(&counted));
}

#[test]
fn every_request_has_one_outcome_through_a_shutdown() {
    storm(Runtime::shutdown);
}

#[test]
fn every_request_has_one_outcome_through_a_kill() {
    storm(Runtime::kill);
}
