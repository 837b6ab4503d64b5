//! Getting all lanes off the GPU at once, without idling the quick ones for a slow one.
//!
//! It goes in rounds. All lanes are asked to leave. One that has left waits a little for the others,
//! and then serves again. When the slowest has left, the next round begins, with more patience.

use std::time::{Duration, Instant};

use super::pace::backoff;

/// How long a lane that left at once waits for the others in the first round.
const PATIENCE: Duration = Duration::from_micros(300);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Serving,
    /// It was asked to leave then.
    Asked(Instant),
    /// It has left, and waits for the others until then.
    Out(Instant),
}

pub struct Leaving {
    lanes: Vec<Stage>,
    /// The remote lanes that have no client, or one that has parked.
    pub idle: Vec<bool>,
    /// Zero while the runtime is to stay.
    round: u32,
    changed_at: Instant,
}

impl Leaving {
    pub fn new(lanes: usize) -> Self {
        Self {
            lanes: vec![Stage::Serving; lanes],
            idle: Vec::new(),
            round: 0,
            changed_at: Instant::now(),
        }
    }

    /// Whether `lane` is to be off the GPU.
    pub fn includes(&self, lane: usize) -> bool {
        self.lanes[lane] != Stage::Serving || self.idle.get(lane) == Some(&true)
    }

    /// Whether the runtime stays on the GPU, and does so without `lane`.
    pub fn stays_without(&self, lane: usize) -> bool {
        self.round == 0 && self.includes(lane)
    }

    pub fn stay(&mut self) {
        self.lanes.fill(Stage::Serving);
        self.round = 0;
    }

    /// Moves on, given which lanes are `vacant`.
    pub fn advance(&mut self, now: Instant, vacant: impl Fn(usize) -> bool) {
        let round = self.round;
        for (lane, stage) in self.lanes.iter_mut().enumerate() {
            if let Stage::Asked(since) = *stage
                && vacant(lane)
            {
                // A lane whose own requests are long loses little by waiting as long.
                *stage = Stage::Out(now + (PATIENCE + 2 * (now - since)) * round);
                self.changed_at = now;
            }
        }
        let awaited = (self.lanes.iter()).any(|stage| matches!(stage, Stage::Asked(_)));
        if !awaited && self.lanes.contains(&Stage::Serving) {
            (self.round, self.changed_at) = (round + 1, now);
        }
        for stage in &mut self.lanes {
            match *stage {
                Stage::Out(until) if awaited && now >= until => *stage = Stage::Serving,
                Stage::Serving if !awaited => *stage = Stage::Asked(now),
                _ => {}
            }
        }
    }

    /// How long the launcher can sleep, if the runtime is leaving.
    pub fn nap(&self, now: Instant) -> Option<Duration> {
        (self.round > 0).then(|| backoff(now - self.changed_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_lane_serves_on_until_the_slow_one_has_left() {
        let (mut leaving, start) = (Leaving::new(2), Instant::now());
        let mut at = |micros, vacant: [bool; 2]| {
            leaving.advance(start + Duration::from_micros(micros), |lane| vacant[lane]);
            [0, 1].map(|lane| leaving.includes(lane))
        };
        assert_eq!(at(0, [false, false]), [true, true]);
        assert_eq!(at(50, [true, false]), [true, true]);
        assert_eq!(at(1000, [true, false]), [false, true]);
        assert_eq!(at(40_000, [false, false]), [false, true]);
        assert_eq!(at(50_000, [false, true]), [true, true]);
        // The slow lane now waits far longer than the quick one did, and once all are out they stay.
        assert_eq!(at(90_000, [false, true]), [true, true]);
        assert_eq!(at(90_050, [true, true]), [true, true]);
        assert_eq!(at(9_000_000, [true, true]), [true, true]);
    }
}
