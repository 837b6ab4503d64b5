//! How long futures may keep their executor's thread.
//!
//! A reply usually comes within the first poll, so a task that calls in a loop would never yield,
//! and its executor would run neither timers nor other tasks. So each thread adds up the time that
//! this crate's futures have taken, and after a slice of it one of them yields.

use std::cell::Cell;
use std::task::{Context, Poll};
use std::time::Duration;

/// tokio looks at its timers once in 61 polls, which this makes about three milliseconds.
const SLICE: Duration = Duration::from_micros(50);
/// What a poll is taken to cost, since reading the clock would slow it.
pub const POLL: Duration = Duration::from_micros(1);

thread_local! {
    static SPENT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[inline(always)]
fn spend_up_to(limit: Duration, time: Duration, cx: &Context<'_>) -> Poll<()> {
    let spent = SPENT.get() + time;
    if spent < limit {
        SPENT.set(spent);
        return Poll::Ready(());
    }
    cx.waker().wake_by_ref();
    suspend()
}

/// Counts `time`, and yields if the slice is used up.
#[inline(always)]
pub fn spend(time: Duration, cx: &Context<'_>) -> Poll<()> {
    spend_up_to(SLICE, time, cx)
}

/// The same for a request that is not sent yet. It holds out for longer, since a yield costs the
/// caller nothing once the request is on its way.
#[inline(always)]
pub fn before_sending(cx: &Context<'_>) -> Poll<()> {
    spend_up_to(SLICE + 4 * POLL, POLL, cx)
}

/// Gives the thread back to the executor, which starts a new slice.
#[inline(always)]
pub fn suspend<T>() -> Poll<T> {
    SPENT.set(Duration::ZERO);
    Poll::Pending
}
