//! Choosing a lane.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Mailbox;
use crate::lane::{Lane, WriteGuard};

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
    /// The lanes wait for the next process of their server.
    Held,
    Forked,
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
    pub(super) fn lanes_of(&self, route: Route) -> impl Iterator<Item = (usize, &Lane)> + Clone {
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
        lanes.filter(move |(_, lane)| route != Route::Shared || !lane.taken())
    }

    /// The lane on which a refusal is counted.
    pub fn favourite(&self, route: Route) -> &Lane {
        self.lanes_of(route)
            .next()
            .map_or(&self.lanes[0], |(_, lane)| lane)
    }

    /// Gives `push` a guard on the best lane, and then on others until it finds a slot.
    #[inline(always)]
    pub fn offer<T>(
        &self,
        route: Route,
        mut push: impl FnMut(&mut WriteGuard) -> Option<T>,
    ) -> Result<(usize, T), Refusal> {
        if self.process.forked() {
            return Err(Refusal::Forked);
        }
        let only = match route {
            Route::Only(index) => index,
            Route::Shared if self.settings.lanes == 1 => 0,
            Route::Shared => {
                let (index, lane) = self.lanes_of(route).next().ok_or_else(|| self.no_lane())?;
                return match lane.guard_if_idle().and_then(|mut guard| push(&mut guard)) {
                    Some(pushed) => Ok((index, pushed)),
                    None => self.offer_elsewhere(&mut push),
                };
            }
        };
        self.offer_on(only, route, push)
    }

    /// The same on lane `index` alone, which is one of the route's. The process has not forked.
    #[inline(always)]
    pub fn offer_on<T>(
        &self,
        index: usize,
        route: Route,
        push: impl FnOnce(&mut WriteGuard) -> Option<T>,
    ) -> Result<(usize, T), Refusal> {
        let guard = match route {
            Route::Only(_) => self.lanes[index].guard(),
            Route::Shared => self.lanes[index].shared_guard(),
        };
        let pushed = push(&mut guard.ok_or_else(|| no_guard(&self.lanes[index], route))?);
        pushed.map(|pushed| (index, pushed)).ok_or(Refusal::Full)
    }

    #[cold]
    fn no_lane(&self) -> Refusal {
        match self.lanes[0].closed() {
            true => Refusal::Closed,
            false => Refusal::AllTaken,
        }
    }

    /// Tries the idle lanes, and then the others from the one whose oldest request is newest, so
    /// that a slow request holds up only callers that have nowhere else to go.
    #[inline(never)]
    fn offer_elsewhere<T>(
        &self,
        push: &mut impl FnMut(&mut WriteGuard) -> Option<T>,
    ) -> Result<(usize, T), Refusal> {
        let lanes = self.lanes_of(Route::Shared);
        for (index, lane) in lanes.clone() {
            if let Some(pushed) = lane.guard_if_idle().and_then(|mut guard| push(&mut guard)) {
                FAVOURITE.set(index);
                return Ok((index, pushed));
            }
        }
        let waiting_since = |lane: &Lane| {
            lane.oldest_unanswered()
                .map_or(u64::MAX, |id| lane.sent(id).0)
        };
        let best = lanes
            .clone()
            .min_by_key(|(_, lane)| std::cmp::Reverse(waiting_since(lane)));
        for (index, _) in best.into_iter().chain(lanes) {
            match self.offer_on(index, Route::Shared, &mut *push) {
                Err(Refusal::Full | Refusal::AllTaken) => {}
                result => return result,
            }
        }
        Err((self.lanes_of(Route::Shared).next()).map_or_else(|| self.no_lane(), |_| Refusal::Full))
    }
}

/// Why `lane` gave no guard. If that has passed, the caller tries again as after a hold.
#[cold]
fn no_guard(lane: &Lane, route: Route) -> Refusal {
    if lane.closed() {
        Refusal::Closed
    } else if route == Route::Shared && lane.taken() {
        Refusal::AllTaken
    } else {
        Refusal::Held
    }
}
