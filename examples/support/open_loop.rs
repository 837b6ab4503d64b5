//! The open loop: requests fall due on a fixed schedule, whether or not earlier ones are answered.
//!
//! Each is timed from when it was due. So a stall counts against every request that it delayed,
//! where a closed loop would count it once.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Latency, Row};

/// A wait for a reply that is longer than this counts as a stall.
pub const STALL: Duration = Duration::from_micros(50);

/// How long the loop goes without any reply before it calls one missing.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// A queue that answers in the order of sending. Neither method may block.
pub trait Pipeline {
    /// Sends request `number`, or returns `false` if there is no room now.
    fn try_send(&mut self, number: u64) -> Result<bool>;

    /// Takes the reply to request `number`, the oldest, if it has come. Says if it was right.
    fn try_receive(&mut self, number: u64) -> Result<Option<bool>>;
}

/// What [`open_loop`] measured.
#[derive(Debug)]
pub struct Load {
    /// From when each request was due until its reply was read.
    pub latency: Latency,
    /// Requests due per second.
    pub offered: f64,
    /// Replies per second, up to the last one.
    pub achieved: f64,
    /// The sum of the waits longer than [`STALL`] in which a request was due and no reply came.
    pub stalled: Duration,
}

impl Load {
    /// Adds the latency, `offered_per_second`, `achieved_per_second` and `stalled_ms` to `row`.
    pub fn add_to(&self, row: Row) -> Row {
        row.with_latency(&self.latency)
            .with("offered_per_second", self.offered)
            .with("achieved_per_second", self.achieved)
            .with("stalled_ms", self.stalled.as_secs_f64() * 1e3)
    }
}

/// Offers `rate` requests a second, evenly spaced, for as long as `goes_on` says; then waits for
/// the replies. `goes_on` gets the time from the start at which the next request is due.
pub fn open_loop(
    pipeline: &mut impl Pipeline,
    rate: f64,
    mut goes_on: impl FnMut(Duration) -> bool,
) -> Result<Load> {
    ensure!(rate >= 1.0, "a rate of {rate} is under 1 request a second");
    let gap_ns = 1e9 / rate;
    let due = |number: u64| Duration::from_nanos((number as f64 * gap_ns) as u64);
    let mut latency = Latency::default();
    let (mut sent, mut received, mut is_offering) = (0, 0, true);
    let (mut last_reply, mut stalled) = (Duration::ZERO, Duration::ZERO);
    let start = Instant::now();
    while is_offering || received < sent {
        let reply = if received < sent {
            pipeline.try_receive(received)?
        } else {
            None
        };
        let now = start.elapsed();
        let waited = now.saturating_sub(last_reply.max(due(received)));
        if let Some(is_right) = reply {
            latency.record(now - due(received));
            latency.check(is_right);
            if waited > STALL {
                stalled += waited;
            }
            (last_reply, received) = (now, received + 1);
        } else {
            ensure!(waited < GIVE_UP_AFTER, "no reply in {GIVE_UP_AFTER:?}");
        }
        if is_offering && due(sent) <= now {
            is_offering = goes_on(due(sent));
            sent += u64::from(is_offering && pipeline.try_send(sent)?);
        }
    }
    Ok(Load {
        latency,
        offered: rate,
        achieved: received as f64 / last_reply.max(due(received.max(1))).as_secs_f64(),
        stalled,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holds four requests, and answers none for 100 ms once it has taken request 50.
    #[derive(Default)]
    struct Stalling {
        held: usize,
        resumes: Option<Instant>,
    }

    impl Pipeline for Stalling {
        fn try_send(&mut self, number: u64) -> Result<bool> {
            let has_room = self.held < 4;
            self.held += usize::from(has_room);
            if has_room && number == 50 {
                self.resumes = Some(Instant::now() + Duration::from_millis(100));
            }
            Ok(has_room)
        }

        fn try_receive(&mut self, number: u64) -> Result<Option<bool>> {
            let has_come = self.resumes.is_none_or(|resumes| Instant::now() >= resumes);
            self.held -= usize::from(has_come);
            Ok(has_come.then_some(number != 7))
        }
    }

    #[test]
    fn a_stall_counts_against_every_request_that_fell_due_in_it() {
        let for_200_ms = |due| due < Duration::from_millis(200);
        let load = open_loop(&mut Stalling::default(), 1000.0, for_200_ms).unwrap();
        assert_eq!((load.latency.samples(), load.latency.wrong()), (200, 1));
        // Request 50 + n waits at least 100 - n ms, though only four were ever in the queue.
        assert!(load.latency.percentile_us(100.0) >= 100_000.0);
        assert!(load.latency.percentile_us(76.0) >= 50_000.0);
        assert!(load.stalled >= Duration::from_millis(100));
        assert!(load.achieved <= load.offered);
    }
}
