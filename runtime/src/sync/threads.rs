//! Threads, clocks, and waits that need no lock of the caller's.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32 as StdAtomicU32, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{AtomicBool, Condvar, Mutex, Ordering};
use crate::error::{Error, Result};

/// How long one of the runtime's threads keeps its core while what it waits for gets nowhere.
pub const YIELD_TIME: Duration = Duration::from_millis(2);
/// Its nap after that, which then adds at most a few percent to the wait.
pub const NAP: Duration = Duration::from_micros(50);

/// Lets the thread that this one waits for make progress.
pub fn snooze(backoff: &crossbeam::utils::Backoff) {
    backoff.snooze();
    #[cfg(loom)]
    loom::thread::yield_now();
}

/// Nanoseconds since the first call, plus one, so that zero can mean "never".
pub fn stamp(time: Instant) -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    let since = time.saturating_duration_since(*START.get_or_init(Instant::now));
    u64::try_from(since.as_nanos())
        .unwrap_or(u64::MAX)
        .saturating_add(1)
}

/// The end of a wait of `timeout` from now, or `None` if that is beyond the clock's range.
pub fn deadline(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

/// A time limit that several waits share.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub deadline: Option<Instant>,
    /// How long it was at first, for errors.
    pub timeout: Duration,
}

impl Allowance {
    pub fn of(timeout: Duration) -> Self {
        Self::until(deadline(timeout), timeout)
    }

    pub fn until(deadline: Option<Instant>, timeout: Duration) -> Self {
        Self { deadline, timeout }
    }

    pub fn left(self) -> Duration {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.deadline.map_or(Duration::MAX, left)
    }
}

/// Whether `deadline` has passed.
pub fn passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// Waits for something that nobody announces, off the path of any request: yields at first, then
/// naps. Returns what `look` found, if that was in time.
pub fn poll_for<T>(deadline: Option<Instant>, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = look();
        if found.is_some() || passed(deadline) {
            return found;
        }
        match start.elapsed() {
            waited if waited < Duration::from_micros(500) => thread::yield_now(),
            waited => thread::sleep((waited / 16).min(Duration::from_millis(5))),
        }
    }
}

/// The same for a condition. Returns whether it came true in time.
pub fn poll_until(deadline: Option<Instant>, mut done: impl FnMut() -> bool) -> bool {
    poll_for(deadline, || done().then_some(())).is_some()
}

/// The same for a question to the driver, whose error ends the wait.
pub fn poll_driver(
    deadline: Option<Instant>,
    mut done: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    poll_for(deadline, || {
        Some(done()).filter(|answer| !matches!(answer, Ok(false)))
    })
    .unwrap_or(Ok(false))
}

/// Lets other threads have this core for a moment, if any want it. On a core with a thread that
/// never sleeps, that moment is a whole time slice. For a while after such a one this returns
/// `false` instead, and the caller should sleep: a sleeper gets its core back at once.
pub fn offer_core() -> bool {
    const TIME_SLICE: Duration = Duration::from_micros(500);
    const MEMORY: Duration = Duration::from_millis(250);
    thread_local! {
        static CROWDED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    let start = Instant::now();
    if CROWDED_UNTIL.get().is_some_and(|until| start < until) {
        return false;
    }
    thread::yield_now();
    if start.elapsed() >= TIME_SLICE {
        CROWDED_UNTIL.set(Some(Instant::now() + MEMORY));
    }
    true
}

/// Has this thread's sleeps end on time, where the system would add up to 50 us to each.
pub fn sleep_exactly() {
    // SAFETY: it takes one number, of nanoseconds. If it fails, sleeps are as before.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
}

/// Starts a thread named `warpmail-{role}`.
pub fn spawn<T: Send + 'static>(
    role: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = thread::Builder::new().name(format!("warpmail-{role}"));
    builder
        .spawn(body)
        .map_err(|cause| Error::system("start a thread", &cause))
}

/// Runs a user's waker, `Drop` or subscriber. A panic in it must not end a thread that others
/// depend on.
pub fn contain(foreign: impl FnOnce()) {
    if std::panic::catch_unwind(std::panic::AssertUnwindSafe(foreign)).is_err() {
        let text = "a waker, a subscriber or a buffer's owner panicked, and the runtime carries on";
        _ = std::panic::catch_unwind(|| tracing::error!("{text}"));
    }
}

static FORKS: StdAtomicU32 = StdAtomicU32::new(0);

/// Tells the process that made something from a child that inherited it, without a system call.
#[derive(Clone, Copy, Debug)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        static WATCH: Once = Once::new();
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler only adds to an atomic, which is safe after a fork.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(FORKS.load(Relaxed))
    }

    /// Fails in a forked child.
    pub fn check(self) -> Result<()> {
        (!self.forked()).then_some(()).ok_or_else(Error::forked)
    }

    #[inline(always)]
    pub fn forked(self) -> bool {
        FORKS.load(Relaxed) != self.0
    }
}

/// Wakes one thread. A notification is kept until that thread waits, so none is lost, and
/// repeating one that it has not taken yet needs no lock.
#[derive(Default)]
pub struct Notify {
    pending: AtomicBool,
    is_asleep: Mutex<bool>,
    sleeper: Condvar,
}

impl Notify {
    pub fn notify(&self) {
        if !self.pending.swap(true, Ordering::AcqRel) {
            // The waiter holds the lock from its look at `pending` until it sleeps.
            let is_asleep = *self.is_asleep.lock();
            if is_asleep {
                self.sleeper.notify_one();
            }
        }
    }

    /// Returns `true` after a notification, or `false` after `timeout` and now and then before. It then
    /// sees all that came before that.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut is_asleep = self.is_asleep.lock();
        if self.pending.swap(false, Ordering::AcqRel) {
            return true;
        }
        *is_asleep = true;
        let mut is_asleep = self.sleeper.wait(is_asleep, timeout);
        *is_asleep = false;
        self.pending.swap(false, Ordering::AcqRel)
    }
}
