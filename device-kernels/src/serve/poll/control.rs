//! The control warp: it polls the ring itself, mirrors the host's control words, and ends the lease.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{self, fence_block, warp, workers};
use crate::serve::lease::baton::Baton;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::grid_state::GridState;
use crate::serve::lease::hand_over::publish_held_up;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::ControlWords;
use crate::serve::poll::prefetch::Heads;
use crate::serve::poll::scout::PollResult;
use crate::serve::poll::snapshot::Snapshot;
use crate::wire::{CELL_BYTES, COPY_CELLS, HEAD_CELLS, RequestHead};

/// Looks at a busy lane before the lease's end is put off for a turn. They outlast a short request,
/// after which the lane would stand idle for the rest of that turn.
const IDLE_LOOKS: u32 = if workers::THREADS > 1 { 32 } else { 1 };

/// The control warp's memory between turns.
pub struct ControlWarp {
    /// A request that was left for the scouts once already.
    passed_over: u32,
    /// The last turn found requests for the grid's queue, so there may be more.
    found: bool,
}

impl ControlWarp {
    pub const NEW: Self = Self {
        passed_over: u32::MAX,
        found: true,
    };

    /// Reads the ring's next head and the control words in one trip, and acts on them.
    #[inline(always)]
    pub fn turn(&mut self, block: &BlockState) -> PollResult {
        if block.has_queue() {
            return self.turn_with_queue(block);
        }
        // Reads of one line take turns on the bus, so the ring is left to the workers while they work.
        let (cursor, width) = block
            .claim
            .idle_cursor()
            .map_or((0, 0), |cursor| (cursor, HEAD_CELLS as u32));
        let snapshot =
            Snapshot::<1>::read(block.info().requests.head(cursor as usize), width, cursor);
        if ends_lease(block) {
            return PollResult::Left;
        }
        let Some(sighting) = snapshot.request(block) else {
            return PollResult::Nothing;
        };
        let copied = was_copied(block, sighting.request);
        if copied && self.passes_over(sighting.seq) {
            return PollResult::Nothing;
        }
        snapshot.post(block, sighting, u32::from(copied) * Job::BEHIND, false)
    }

    /// A scout is about to bring a request that was copied, and is quicker with it, unless its copy
    /// was overwritten. So each is left for one turn.
    #[inline(always)]
    fn passes_over(&mut self, seq: u32) -> bool {
        core::mem::replace(&mut self.passed_over, seq) != seq
    }

    /// A turn on a grid's lane, where the warp reads ahead whether or not the workers are busy.
    #[inline(always)]
    fn turn_with_queue(&mut self, block: &BlockState) -> PollResult {
        let heads = Heads::read(block, self.found);
        if ends_lease(block) {
            return PollResult::Left;
        }
        self.found = heads.enqueue(block);
        let Some(cursor) = block.claim.idle_cursor() else {
            return PollResult::Nothing;
        };
        let (queue, permit) = (&block.grid_room().queue, block.grid.permit.load(Relaxed));
        let order = if block.is_closing() && permit == GridState::PERMIT_OPEN {
            Job::WITHDRAW
        } else if !queue.holds(cursor)
            || was_copied(block, queue.request(cursor)) && self.passes_over(cursor)
        {
            0
        } else {
            Job::QUEUED
        };
        let order = warp::uniform(order);
        if order == 0 || !block.claim.take(cursor) {
            return PollResult::Nothing;
        }
        block.job.set(Job::order(cursor, order));
        workers::wake();
        PollResult::Posted
    }
}

/// Whether the host has put all of `request` in the timed copies.
#[inline(always)]
fn was_copied(block: &BlockState, request: RequestHead) -> bool {
    request.0.within((COPY_CELLS * CELL_BYTES) as u32)
        && !request.has(RequestHead::BACKLOG)
        && block.info().launch.copies > 0
}

/// Reads the control words, and tells whether the workers now have the order to leave.
#[inline(always)]
fn ends_lease(block: &BlockState) -> bool {
    warp::first(|| decide(block, ControlWords::read(block), Baton::read(block)));
    let leaving = warp::uniform(block.ending.leaving.load(Relaxed)) != 0;
    if leaving {
        workers::wake();
    }
    leaving
}

/// Decides whether the lease ends now, and if so writes the order to leave.
#[inline(always)]
fn decide(block: &BlockState, orders: ControlWords, baton: Baton) {
    let quitting = block.ending.quitting.load(Relaxed) != 0;
    let closing = orders.end_lease(block, baton) || quitting;
    block.ending.closing.store(closing.into(), Relaxed);
    if !closing {
        if block.claim.wanted() {
            block.claim.let_go();
            publish_held_up(block, false);
        }
        return;
    }
    // Workers that quit keep the claim, so that no scout posts to it.
    if !(0..platform::opaque(IDLE_LOOKS)).any(|_| block.claim.want()) && !quitting {
        return publish_held_up(block, true);
    }
    // E7: the last reply may be a scout's, which only the claim orders before this.
    fence_block();
    // E15: the lane stays open until the permit is withdrawn, or its request has run.
    if block.in_grid() && block.grid.has_permit() && !quitting {
        return block.claim.let_go();
    }
    block.ending.leaving.store(1, Relaxed);
    block.job.set(Job::order(0, Job::LEAVE));
}
