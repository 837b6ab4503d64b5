//! The watcher: it polls the ring itself, mirrors the host's control words, and ends the lease.

use core::sync::atomic::Ordering::Relaxed;

use super::desk::{Desk, Job};
use super::roll::Roll;
use super::scout::Sight;
use crate::platform::{crew, now_ns, warp};
use crate::wire::{COPY_CELLS, HEAD_CELLS, Request};

/// Leases in flight are at most this many behind the one that the host retires.
const RETIRE_REACH: u32 = 4;

/// The host's control words at one moment.
#[derive(Clone, Copy)]
pub struct Orders {
    stop: u32,
    retire: u32,
    cancels: u64,
}

impl Orders {
    #[inline(always)]
    pub fn read(desk: &Desk) -> Self {
        let (stop, retire, cancels) = desk.board().control.read();
        Self {
            stop,
            retire,
            cancels,
        }
    }

    /// Copies the orders to the desk, and tells whether the lease must leave at once.
    #[inline(always)]
    pub fn mirror(self, desk: &Desk) -> bool {
        desk.cancel_until.store(self.cancels as u32, Relaxed);
        desk.cancel_count
            .store((self.cancels >> 32) as u32, Relaxed);
        if self.stop != 0 {
            desk.stopping.store(1, Relaxed);
        }
        if self.stop != 0 || self.retire.wrapping_sub(desk.plan().launch.lease) < RETIRE_REACH {
            desk.retiring.store(1, Relaxed);
        }
        desk.retiring.load(Relaxed) != 0
    }
}

/// Where no warp watches beside the crew, does the watcher's mirroring in its place.
#[inline(always)]
pub fn refresh(desk: &Desk) {
    if crew::THREADS == 1
        && (Orders::read(desk).mirror(desk) || Roll::read(desk).calls(desk, now_ns()))
    {
        desk.claim.want();
    }
}

/// What one turn of the watcher came to.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Nothing,
    /// The crew has a request.
    Posted,
    /// The crew has the order to leave.
    Left,
}

/// The watcher's memory between turns.
pub struct Watcher {
    /// A request that was left for the scouts once already.
    passed_over: u32,
}

impl Watcher {
    pub const NEW: Self = Self {
        passed_over: u32::MAX,
    };

    /// Reads the ring's next head and the control words in one trip, and acts on them.
    #[inline(always)]
    pub fn turn(&mut self, desk: &Desk) -> Turn {
        let cursor = warp::once(|| desk.claim.cursor());
        let sight = Sight::<1>::read(
            desk.plan().requests.head(cursor as usize),
            HEAD_CELLS,
            cursor,
        );
        if warp::once(|| must_leave(desk, Orders::read(desk), Roll::read(desk)).into()) != 0 {
            crew::wake();
            return Turn::Left;
        }
        let Some((seq, request)) = sight.request() else {
            return Turn::Nothing;
        };
        // A scout may be about to bring the whole message, where this would fetch its tail.
        let copied = (HEAD_CELLS + 1..=COPY_CELLS).contains(&request.0.cells())
            && !request.has(Request::BACKLOG)
            && desk.plan().launch.copies > 0;
        if copied && self.passed_over != seq {
            self.passed_over = seq;
            return Turn::Nothing;
        }
        if sight.post(desk, seq, request, false) {
            Turn::Posted
        } else {
            Turn::Nothing
        }
    }
}

/// Decides whether the lease ends now, and if so writes the order to leave.
#[inline(always)]
fn must_leave(desk: &Desk, orders: Orders, roll: Roll) -> bool {
    let retiring = orders.mirror(desk);
    let quitting = desk.quitting.load(Relaxed) != 0;
    if !(retiring || quitting || roll.calls(desk, now_ns())) {
        if desk.claim.wanted() {
            desk.claim.let_go();
        }
        return false;
    }
    // A crew that quits keeps the claim, so that no scout posts to it.
    if !desk.claim.want() && !quitting {
        return false;
    }
    // A pause goes by the roll call, so that one which a long handler defeats costs no other lane.
    if quitting || desk.stopping.load(Relaxed) != 0 {
        roll.resign(desk);
    } else if !roll.answer(desk) {
        desk.claim.let_go();
        return false;
    }
    desk.leaving.store(1, Relaxed);
    desk.job.set(Job::order(0, Job::LEAVE));
    true
}
