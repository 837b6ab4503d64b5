//! Choosing a lane, and queueing for a slot when none is free.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Mailbox;
use crate::ring::{Lane, Turn};
use crate::sync::Mutex;

/// How long every slot must hold an uncollected reply before a wait for one is an error. A shorter
/// time would take a consumer on another thread for a deadlock.
const JAM: Duration = Duration::from_secs(1);
/// How long waiters that were woken have to take their slots before more are woken.
const HEAD_START: Duration = Duration::from_micros(200);

/// The lanes that a client may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Any lane for threads and blocks that no client has taken.
    Shared,
    Only(usize),
}

/// Why a request was not accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Full,
    Closed,
    AllTaken,
    Forked,
}

/// A waiter's place in the queue for slots, which it keeps when it is woken and loses the race.
#[derive(Debug, Default)]
pub struct Seat(Option<u64>);

#[derive(Default)]
pub(super) struct Room {
    occupied: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    wakers: BTreeMap<u64, Waker>,
    seats: u64,
    /// The count of submissions that the last wake should lead to, and when it was.
    expected: Option<(u64, Instant)>,
    /// The count of submissions at which the lanes were found jammed, and when.
    jam: Option<(u64, Instant)>,
}

thread_local! {
    /// Threads start on different lanes, and stay where they last found room.
    static FAVOURITE: Cell<usize> = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Cell::new(NEXT.fetch_add(1, Ordering::Relaxed))
    };
}

impl Mailbox {
    /// The route's lanes with their indices, from this thread's favourite on.
    #[inline(always)]
    fn lanes_of(&self, route: Route) -> impl Iterator<Item = (usize, &Lane)> + Clone {
        let count = self.settings.lanes;
        let (first, range) = match route {
            Route::Only(index) => (index, index..index + 1),
            Route::Shared if count == 1 => (0, 0..1),
            Route::Shared => {
                let favourite = FAVOURITE.get();
                (
                    if favourite < count {
                        favourite
                    } else {
                        favourite % count
                    },
                    0..count,
                )
            }
        };
        let lanes = (first..range.end)
            .chain(range.start..first)
            .map(|index| (index, &self.lanes[index]));
        lanes.filter(move |(_, lane)| route != Route::Shared || !lane.taken.load(Ordering::Relaxed))
    }

    /// The lane on which a refusal is counted.
    pub fn favourite(&self, route: Route) -> &Lane {
        self.lanes_of(route)
            .next()
            .map_or(&self.lanes[0], |(_, lane)| lane)
    }

    /// Gives `push` a turn on the best lane, and then on others until it finds a slot.
    #[inline(always)]
    pub fn offer<T>(
        &self,
        route: Route,
        mut push: impl FnMut(&mut Turn) -> Option<T>,
    ) -> Result<(usize, T), Refusal> {
        if self.process.forked() {
            return Err(Refusal::Forked);
        }
        let alone = route != Route::Shared || self.settings.lanes == 1;
        let (index, lane) = self.lanes_of(route).next().ok_or_else(|| self.no_lane())?;
        let turn = if alone {
            Some(lane.turn().ok_or(Refusal::Closed)?)
        } else {
            lane.turn_if_idle()
        };
        match turn.and_then(|mut turn| push(&mut turn)) {
            Some(pushed) => Ok((index, pushed)),
            None if alone => Err(Refusal::Full),
            None => self.offer_elsewhere(&mut push),
        }
    }

    #[cold]
    fn no_lane(&self) -> Refusal {
        if self.lanes[0].closed() {
            Refusal::Closed
        } else {
            Refusal::AllTaken
        }
    }

    /// Tries the idle lanes, and then the others from the one whose oldest request is newest, so
    /// that a slow request holds up only callers that have nowhere else to go.
    #[inline(never)]
    fn offer_elsewhere<T>(
        &self,
        push: &mut impl FnMut(&mut Turn) -> Option<T>,
    ) -> Result<(usize, T), Refusal> {
        let lanes = self.lanes_of(Route::Shared);
        for (index, lane) in lanes.clone() {
            if let Some(pushed) = lane.turn_if_idle().and_then(|mut turn| push(&mut turn)) {
                FAVOURITE.set(index);
                return Ok((index, pushed));
            }
        }
        let waiting_since = |lane: &Lane| {
            lane.oldest_unanswered()
                .map_or(u64::MAX, |place| lane.sent(place).0)
        };
        let best = lanes
            .clone()
            .min_by_key(|(_, lane)| std::cmp::Reverse(waiting_since(lane)));
        for (index, lane) in best.into_iter().chain(lanes) {
            if let Some(pushed) = push(&mut lane.turn().ok_or(Refusal::Closed)?) {
                return Ok((index, pushed));
            }
        }
        Err(Refusal::Full)
    }

    fn room(&self, route: Route) -> &Room {
        match route {
            Route::Only(index) => &self.rooms[index],
            Route::Shared => &self.rooms[self.lanes.len()],
        }
    }

    /// Has the poller wake `waker` when the route may have a slot, or waiting has become useless.
    pub fn queue_up(&self, route: Route, seat: &mut Seat, waker: &Waker) {
        let (room, waker) = (self.room(route), waker.clone());
        let mut queue = room.queue.lock();
        queue.seats += 1;
        let number = *seat.0.get_or_insert(queue.seats);
        let replaced = queue.wakers.insert(number, waker);
        room.occupied.store(true, Ordering::Release);
        drop(queue);
        drop(replaced);
        self.poller.ring();
    }

    pub fn leave_queue(&self, route: Route, seat: &mut Seat) {
        if let Some(number) = seat.0.take().filter(|_| !self.process.forked()) {
            let waker = self.room(route).queue.lock().wakers.remove(&number);
            drop(waker);
        }
    }

    fn submitted(&self, route: Route) -> u64 {
        self.lanes_of(route).map(|(_, lane)| lane.submitted()).sum()
    }

    /// Whether all the route's slots have held uncollected replies for too long.
    pub fn jammed(&self, route: Route) -> bool {
        if !self.lanes_of(route).all(|(_, lane)| lane.jammed()) {
            return false;
        }
        let (submitted, now) = (self.submitted(route), Instant::now());
        let jam = &mut self.room(route).queue.lock().jam;
        let (_, since) = *jam.insert(
            jam.filter(|(count, _)| *count == submitted)
                .unwrap_or((submitted, now)),
        );
        now.saturating_duration_since(since) >= JAM
    }

    /// One pass of the poller over the queues. Returns how many it woke, and whether any are left.
    pub(super) fn usher(&self, woken: &mut Vec<Waker>) -> bool {
        let mut left = false;
        for route in (0..self.lanes.len())
            .map(Route::Only)
            .chain([Route::Shared])
        {
            let room = self.room(route);
            if !room.occupied.load(Ordering::Acquire) {
                continue;
            }
            let useless = self.lanes_of(route).all(|(_, lane)| lane.closed()) || self.jammed(route);
            let free: usize = self
                .lanes_of(route)
                .map(|(_, lane)| lane.free_slots())
                .sum();
            let (submitted, now) = (self.submitted(route), Instant::now());
            let mut queue = room.queue.lock();
            let served = queue
                .expected
                .is_none_or(|(count, at)| submitted >= count || now >= at + HEAD_START);
            let count = queue.wakers.len().min(if useless {
                usize::MAX
            } else if served {
                free
            } else {
                0
            });
            if count > 0 {
                woken.extend(
                    (0..count)
                        .filter_map(|_| queue.wakers.pop_first())
                        .map(|(_, waker)| waker),
                );
                queue.expected = Some((submitted + count as u64, now));
            }
            room.occupied
                .store(!queue.wakers.is_empty(), Ordering::Release);
            left |= !queue.wakers.is_empty();
        }
        left
    }
}
