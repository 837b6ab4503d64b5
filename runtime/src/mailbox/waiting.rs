//! Waiting for one of a route's slots.

use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::queue::{FIRST_ORDINARY, WaitQueue, Waiting};
use super::{Mailbox, Route, Waiter};
use crate::lane::Lane;
use crate::sync::contain;

/// How long every slot must hold an uncollected reply before a wait for one is an error. A shorter
/// time would take a consumer on another thread for a deadlock.
const EXHAUSTED_AFTER: Duration = Duration::from_secs(1);

impl Mailbox {
    #[inline(always)]
    fn queue(&self, route: Route) -> &WaitQueue {
        match route {
            Route::Only(index) => &self.queues[index],
            Route::Shared => &self.queues[self.lanes.len()],
        }
    }

    /// Whether anybody waits for one of the route's slots.
    #[inline(always)]
    pub fn has_waiters(&self, route: Route) -> bool {
        self.queue(route).occupied.load(Ordering::Acquire)
    }

    fn free_slots(&self, route: Route) -> usize {
        let open = self.lanes_of(route).filter(|(_, lane)| !lane.held());
        open.map(|(_, lane)| lane.free_slots()).sum()
    }

    /// Whether the route will refuse every request, so that waiting is useless.
    fn refuses(&self, route: Route) -> bool {
        self.process.forked()
            || self.lanes_of(route).all(|(_, lane)| lane.closed())
            || self.lanes[0].held() && self.outage().is_some()
    }

    /// The free slots that are not set aside for those before `waiter`. A route that refuses every
    /// request has any number, so that its callers go on to learn why.
    pub fn slots_for(&self, route: Route, waiter: &Waiter) -> usize {
        if self.refuses(route) {
            return usize::MAX;
        }
        match self.free_slots(route) {
            0 => 0,
            // Those who wait cannot send until this thread has finished.
            free if self.lanes[0].is_restoring() => free,
            free => free - (self.queue(route)).front(waiter.0.unwrap_or(u64::MAX), free, |_| ()),
        }
    }

    /// Puts `waiter` in the queue, or keeps it there. With a `waker`, the monitor wakes it when it
    /// has a slot or waiting has become useless. Without one it must soon call this again.
    pub fn queue_up(&self, route: Route, waiter: &mut Waiter, waker: Option<&Waker>) {
        // A waker's `clone` and `Drop` are the user's code, so neither runs under the lock.
        let waiting = waker.map_or_else(
            || Waiting::Awake(Instant::now()),
            |waker| Waiting::Asleep(waker.clone()),
        );
        let queue = self.queue(route);
        let mut state = queue.state.lock();
        state.arrivals += 1;
        let first = u64::from(!self.lanes[0].is_restorer()) * FIRST_ORDINARY;
        let number = *waiter.0.get_or_insert(first + state.arrivals);
        let _replaced = state.waiters.insert(number, waiting);
        queue.note_occupancy(&state);
        drop(state);
        if waker.is_some() {
            self.monitor.wake.notify();
        }
    }

    #[inline]
    pub fn leave_queue(&self, route: Route, waiter: &mut Waiter) {
        if let Some(number) = waiter.0.take().filter(|_| !self.process.forked()) {
            let queue = self.queue(route);
            let mut state = queue.state.lock();
            let _removed = state.waiters.remove(&number);
            queue.note_occupancy(&state);
            drop(state);
        }
    }

    /// Whether all the route's slots have held uncollected replies for too long.
    pub fn exhausted(&self, route: Route) -> bool {
        if !self.lanes_of(route).all(|(_, lane)| lane.exhausted()) {
            return false;
        }
        let submitted = self.lanes_of(route).map(|(_, lane)| lane.submitted()).sum();
        let (mut state, now) = (self.queue(route).state.lock(), Instant::now());
        let known = state.exhaustion.filter(|(count, _)| *count == submitted);
        let (_, since) = *state.exhaustion.insert(known.unwrap_or((submitted, now)));
        now.saturating_duration_since(since) >= EXHAUSTED_AFTER
    }

    /// Among the waiters below which number to wake, and how many.
    fn due(&self, route: Route) -> (u64, usize) {
        if self.refuses(route) || self.exhausted(route) {
            return (u64::MAX, usize::MAX);
        }
        if !self.lanes[0].held() {
            return (u64::MAX, self.free_slots(route));
        }
        let for_hook = |(_, lane): (_, &Lane)| {
            if lane.admits_restorer() {
                lane.free_slots()
            } else {
                usize::MAX
            }
        };
        (
            FIRST_ORDINARY,
            self.lanes_of(route)
                .map(for_hook)
                .fold(0, usize::saturating_add),
        )
    }

    /// Wakes those whose turn has come, with `woken` as scratch space. Returns how many they were,
    /// and whether anybody still waits.
    pub(super) fn wake_waiters(&self, woken: &mut Vec<Waker>) -> (usize, bool) {
        let routes = (0..self.lanes.len())
            .map(Route::Only)
            .chain([Route::Shared]);
        let mut left = false;
        for route in routes.filter(|route| self.has_waiters(*route)) {
            let (before, due) = self.due(route);
            let (queue, now) = (self.queue(route), Instant::now());
            queue.front(before, due, |waiting| {
                if matches!(waiting, Waiting::Asleep(_))
                    && let Waiting::Asleep(waker) = std::mem::replace(waiting, Waiting::Awake(now))
                {
                    woken.push(waker);
                }
            });
            let asleep = |waiting: &Waiting| matches!(waiting, Waiting::Asleep(_));
            left |= queue.state.lock().waiters.values().any(asleep);
        }
        let count = woken.len();
        woken.drain(..).for_each(|waker| contain(|| waker.wake()));
        (count, left)
    }
}
