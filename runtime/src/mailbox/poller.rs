//! The poller thread. The GPU cannot wake a thread or a task, so this one looks for their replies.

use std::time::{Duration, Instant};

use super::Mailbox;
use crate::sync::{contain, offer_core, stamp};

/// How long the poller keeps its core while those that it waits for get nothing.
const YIELD_TIME: Duration = Duration::from_millis(2);
/// Its nap after that, which then adds at most a few percent to their wait.
const NAP: Duration = Duration::from_micros(50);

/// Runs until every lane has ended. It sleeps while nobody waits, and makes no driver call.
pub fn poll(mailbox: &Mailbox) {
    let (mut wakers, mut last_news) = (Vec::new(), Instant::now());
    loop {
        // Read before the pass, so that the last pass wakes everybody. A waiter that comes later
        // looks at its lane's end after it has asked to be woken.
        let (ended, now) = (mailbox.ended(), Instant::now());
        crate::sync::fence(crate::sync::Ordering::SeqCst);
        let mut waiting = mailbox.wake_waiters(&mut wakers);
        let mut news = !wakers.is_empty();
        wakers.drain(..).for_each(|waker| contain(|| waker.wake()));
        for lane in &mailbox.lanes {
            let (woken, left) = lane.wake_ready(stamp(now));
            news |= woken > 0;
            waiting |= left > 0;
        }
        if ended && !waiting {
            return;
        }
        if news {
            last_news = now;
        }
        if !waiting && !mailbox.stopping() {
            mailbox.poller.wait(None);
            last_news = Instant::now();
        } else if now.saturating_duration_since(last_news) >= YIELD_TIME || !offer_core() {
            mailbox.poller.wait(Some(NAP));
        }
    }
}
