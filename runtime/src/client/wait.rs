//! How a caller passes the time.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::settings::{Backend, Settings, WaitPolicy};

/// The longest sleep. Wakes do not depend on it; it only bounds the harm of a missing one.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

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
}

impl Timeout {
    pub const ENDLESS: Self = Self {
        timeout: None,
        start: None,
    };

    pub const fn of(timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            start: None,
        }
    }

    /// Passes a little time, as the settings say. Before it sleeps it calls `register`, which
    /// arranges for the waker to be woken and returns `false` if that is no longer needed.
    /// Returns `false`, without waiting, once the time is up.
    pub fn pass(
        &mut self,
        settings: &Settings,
        now: Instant,
        register: impl FnOnce(&Waker) -> bool,
    ) -> bool {
        let waited = now.saturating_duration_since(*self.start.get_or_insert(now));
        let left = self
            .timeout
            .map_or(LONGEST_SLEEP, |timeout| timeout.saturating_sub(waited));
        match settings.wait_policy {
            _ if left.is_zero() => return false,
            WaitPolicy::SpinThenSleep(budget) if waited >= budget => {
                // A thread that is being torn down has lost its own waker.
                let waker = UNPARKER
                    .try_with(Waker::clone)
                    .unwrap_or_else(|_| unparker());
                if register(&waker) {
                    thread::park_timeout(left.min(LONGEST_SLEEP));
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
