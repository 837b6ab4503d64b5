//! What a runtime reports about itself. None of it waits for the device or the driver.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::lane::Lane;

/// The state of a runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Health {
    /// Leases are on the GPU.
    Serving,
    /// No request has come for a while, so no kernel is on the GPU. The next one wakes it.
    Parked,
    /// A [`Pause`](crate::Pause) keeps the kernel off the GPU, and requests queue.
    Paused,
    /// Requests are waiting while other work keeps the next lease off the GPU. Nothing is lost.
    Stalled,
    /// A handler has run for longer than the builder's `stuck_after`. It may yet return.
    #[non_exhaustive]
    Stuck {
        /// The index of its lane.
        lane: usize,
        /// The name of its operation.
        operation: String,
    },
    /// A shutdown or a kill has begun, and new requests are refused.
    Stopped,
    /// The GPU faulted or the driver failed. Every call returns the cause.
    Failed,
    /// A server's GPU process has ended, and requests wait for the next one.
    FailingOver,
    /// A server's GPU processes keep failing, so it waits before it starts the next. Requests are refused.
    #[non_exhaustive]
    BackingOff {
        /// How the last one failed.
        cause: String,
    },
}

/// The counters of one lane, or their sums.
///
/// `submitted` is always `completed + failed + in_flight`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneStats {
    completed: u64,
    failed: u64,
    in_flight: u64,
    refused: u64,
    timed_out: u64,
}

impl LaneStats {
    fn of(lane: &Lane) -> Self {
        let (completed, failed) = lane.finished();
        Self {
            completed,
            failed,
            in_flight: lane.submitted().saturating_sub(completed + failed),
            refused: lane.refused.load(Relaxed),
            timed_out: lane.timed_out.load(Relaxed),
        }
    }

    /// Requests that were accepted.
    pub fn submitted(&self) -> u64 {
        self.completed + self.failed + self.in_flight
    }

    /// Requests that succeeded, whether or not anybody waited for the reply.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// Accepted requests that ended in an error, whether or not anybody waited for it.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// Requests that are queued or running, or whose ticket has not taken its reply.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Requests that were not accepted.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// Waits for a reply that ran out of time. Their requests still complete or fail.
    pub fn timed_out(&self) -> u64 {
        self.timed_out
    }
}

/// A snapshot of a runtime's counters.
#[derive(Clone, Debug)]
pub struct Stats {
    lanes: Vec<LaneStats>,
    leases: u64,
    late_leases: u64,
    stalled: Duration,
    events_dropped: u64,
    failovers: u64,
}

impl Stats {
    /// `dropped` counts the events that the host had no room for.
    pub(super) fn of(lanes: &[Lane], leases: u64, dropped: u64, failovers: u64) -> Self {
        let lateness = lanes.iter().map(Lane::lateness);
        let (late_leases, nanos) = lateness.fold((0, 0), |(a, b), (c, d)| (c.max(a), d.max(b)));
        let dropped_on = |lane: &Lane| lane.page().events_dropped.load(Relaxed);
        Self {
            lanes: lanes.iter().map(LaneStats::of).collect(),
            leases,
            failovers,
            late_leases,
            stalled: Duration::from_nanos(nanos),
            events_dropped: dropped + lanes.iter().map(dropped_on).sum::<u64>(),
        }
    }

    /// Each lane's counters. The grid's lane, if there is one, is the last.
    pub fn lanes(&self) -> &[LaneStats] {
        &self.lanes
    }

    /// The sums over all lanes.
    pub fn total(&self) -> LaneStats {
        self.lanes
            .iter()
            .fold(LaneStats::default(), |sum, lane| LaneStats {
                completed: sum.completed + lane.completed,
                failed: sum.failed + lane.failed,
                in_flight: sum.in_flight + lane.in_flight,
                refused: sum.refused + lane.refused,
                timed_out: sum.timed_out + lane.timed_out,
            })
    }

    /// The leases launched. A server's client launches none.
    pub fn leases(&self) -> u64 {
        self.leases
    }

    /// Leases that came over a millisecond after their predecessor left, on the worst lane.
    pub fn late_leases(&self) -> u64 {
        self.late_leases
    }

    /// The time that those gaps add up to.
    pub fn stalled(&self) -> Duration {
        self.stalled
    }

    /// Events and log lines that were dropped because the host was behind.
    pub fn events_dropped(&self) -> u64 {
        self.events_dropped
    }

    /// How often a server's GPU process has ended since this client connected. Each time, all states,
    /// shards and streams were lost. It has risen before any caller gets the error that says so.
    pub fn failovers(&self) -> u64 {
        self.failovers
    }
}
