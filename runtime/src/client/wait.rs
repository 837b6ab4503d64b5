//! How a caller passes the time.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::settings::{Backend, Settings, WaitPolicy};

/// The longest sleep. Wakes do not depend on it; it only bounds the harm of a missing one.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
const ASK_EVERY: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn unparker() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

thread_local! {
    static UNPARKER: Waker = unparker();
}

/// When a blocking wait gives up. The clock is first read when the wait turns out to be long, so
/// a limit costs a quick call nothing.
#[derive(Clone, Copy, Debug)]
pub struct Timeout {
    timeout: Option<Duration>,
    start: Option<Instant>,
    /// What ends the wait early, and how often that has been asked.
    interrupt: Option<(fn() -> bool, u32)>,
}

impl Timeout {
    /// Never.
    pub const ENDLESS: Self = Self {
        timeout: None,
        start: None,
        interrupt: None,
    };

    /// After `timeout`.
    pub const fn of(timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..Self::ENDLESS
        }
    }

    /// The same, or once `is_interrupted`, which is asked twenty times a second.
    #[must_use]
    pub const fn unless(self, is_interrupted: fn() -> bool) -> Self {
        Self {
            interrupt: Some((is_interrupted, 0)),
            ..self
        }
    }

    /// Whether it allows no time at all.
    pub fn is_zero(&self) -> bool {
        self.timeout == Some(Duration::ZERO)
    }

    /// The longest that a sleep may last now, which is zero once the wait is over.
    pub fn left(&mut self, now: Instant) -> Duration {
        let waited = now.saturating_duration_since(*self.start.get_or_insert(now));
        let left = (self.timeout).map_or(LONGEST_SLEEP, |timeout| {
            timeout.saturating_sub(waited).min(LONGEST_SLEEP)
        });
        let Some((is_interrupted, asked)) = &mut self.interrupt else {
            return left;
        };
        let due = waited.div_duration_f32(ASK_EVERY) as u32;
        match std::mem::replace(asked, due) != due && is_interrupted() {
            true => Duration::ZERO,
            false => left.min(ASK_EVERY),
        }
    }

    /// Passes a little time, as the settings say. Before it sleeps it calls `register`, which
    /// arranges for the waker to be woken and returns `false` if that is no longer needed.
    /// Returns `false`, without waiting, once the time is up.
    pub(crate) fn pass(
        &mut self,
        settings: &Settings,
        now: Instant,
        register: impl FnOnce(&Waker) -> bool,
    ) -> bool {
        let left = self.left(now);
        let waited = now.saturating_duration_since(self.start.unwrap_or(now));
        match settings.wait_policy {
            _ if left.is_zero() => return false,
            WaitPolicy::SpinThenSleep(budget) if waited >= budget => {
                // A thread that is being torn down has lost its own waker.
                let waker = UNPARKER
                    .try_with(Waker::clone)
                    .unwrap_or_else(|_| unparker());
                if register(&waker) {
                    thread::park_timeout(left);
                }
            }
            // The CPU backend's lanes need a core to answer at all.
            _ if settings.backend == Backend::Cpu => thread::yield_now(),
            // A yield would cost a whole time slice on a core that another thread wants.
            _ => std::hint::spin_loop(),
        }
        true
    }
}
