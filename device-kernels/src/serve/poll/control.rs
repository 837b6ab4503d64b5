//! The watcher: it polls the ring itself, mirrors the host's control words, and ends the lease.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{crew, fence_block, now_ns, warp};
use crate::serve::lease::block::{Desk, Job};
use crate::serve::lease::exit_vote::Roll;
use crate::serve::poll::scout::{Sight, Turn};
use crate::wire::{CELL_BYTES, COPY_CELLS, HEAD_CELLS, Request};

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
        #[cfg(target_arch = "nvptx64")]
        if desk.in_grid() {
            crate::serve::grid::blocks::relay_orders(desk, self.stop, self.cancels);
        }
        desk.note_cancels(self.cancels);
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
        // Reads of one line take turns on the bus, so the ring is left to the crew while it works.
        let (cursor, width) = desk
            .claim
            .idle_cursor()
            .map_or((0, 0), |cursor| (cursor, HEAD_CELLS as u32));
        let sight = Sight::<1>::read(desk.plan().requests.head(cursor as usize), width, cursor);
        warp::first(|| decide(desk, Orders::read(desk), Roll::read(desk)));
        if warp::uniform(desk.leaving.load(Relaxed)) != 0 {
            crew::wake();
            return Turn::Left;
        }
        let Some(sighting) = sight.request() else {
            return Turn::Nothing;
        };
        // A scout is about to bring it, and is quicker with it, unless its copy was overwritten.
        let copied = sighting.request.0.within((COPY_CELLS * CELL_BYTES) as u32)
            && !sighting.request.has(Request::BACKLOG)
            && desk.plan().launch.copies > 0;
        if copied && core::mem::replace(&mut self.passed_over, sighting.seq) != sighting.seq {
            return Turn::Nothing;
        }
        sight.post(desk, sighting, u32::from(copied) * Job::BEHIND, false)
    }
}

/// Decides whether the lease ends now, and if so writes the order to leave.
#[inline(always)]
fn decide(desk: &Desk, orders: Orders, roll: Roll) {
    let retiring = orders.mirror(desk);
    let quitting = desk.quitting.load(Relaxed) != 0;
    if !(retiring || quitting || roll.calls(desk, now_ns())) {
        if desk.claim.wanted() {
            desk.claim.let_go();
        }
        return;
    }
    // A crew that quits keeps the claim, so that no scout posts to it.
    if !desk.claim.want() && !quitting {
        return;
    }
    // A pause goes by the roll call, so that one which a long handler defeats costs no other lane.
    if quitting || desk.stopping.load(Relaxed) != 0 {
        roll.resign(desk);
    } else if !roll.answer(desk) {
        desk.claim.let_go();
        return;
    }
    // E7: the last reply may be a scout's, which only the claim orders before this.
    fence_block();
    desk.leaving.store(1, Relaxed);
    desk.job.set(Job::order(0, Job::LEAVE));
}
