//! How long to wait before the next GPU process, after a run of failures.

use std::time::{Duration, Instant};

/// A process that lasts this long ends a run.
const STEADY: Duration = Duration::from_secs(10);
/// The failures in a run that are followed at once, if their process got as far as being ready.
const FORGIVEN: u32 = 2;
/// The first wait, which then doubles.
const FIRST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// Counts the failure of a process that had been ready for `ready_for`, and returns the wait.
    pub fn note_failure(&mut self, ready_for: Option<Duration>, most: Duration) -> Duration {
        if ready_for.is_some_and(|time| time >= STEADY) {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        let doublings = self.failures.checked_sub(FORGIVEN + 1);
        let wait = doublings.map_or(Duration::ZERO, |times| {
            most.min(FIRST * (1 << times.min(20)))
        });
        let wait = wait.max(ready_for.map_or(FIRST, |_| Duration::ZERO));
        self.until = Instant::now().checked_add(wait);
        wait
    }

    pub fn is_over(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_limit_until_a_process_lasts() {
        let (mut backoff, brief) = (Backoff::default(), Some(Duration::ZERO));
        let lives = [brief, brief, brief, brief, None, brief, Some(STEADY), None];
        let waits = lives.map(|life| {
            backoff
                .note_failure(life, Duration::from_millis(500))
                .as_millis()
        });
        assert_eq!(waits, [0, 0, 100, 200, 400, 500, 0, 100]);
    }
}
