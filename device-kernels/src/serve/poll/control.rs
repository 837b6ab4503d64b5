//! The control warp: it polls the ring itself, mirrors the host's control words, and ends the lease.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{self, fence_block, warp, workers};
use crate::serve::lease::baton::Baton;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::ControlWords;
use crate::serve::poll::scout::{PollResult, Snapshot};
use crate::wire::{CELL_BYTES, COPY_CELLS, HEAD_CELLS, RequestHead};

/// Looks at a busy lane before the lease's end is put off for a turn. They outlast a short request,
/// after which the lane would stand idle for the rest of that turn.
const IDLE_LOOKS: u32 = if workers::THREADS > 1 { 32 } else { 1 };

/// The control warp's memory between turns.
pub struct ControlWarp {
    /// A request that was left for the scouts once already.
    passed_over: u32,
}

impl ControlWarp {
    pub const NEW: Self = Self {
        passed_over: u32::MAX,
    };

    /// Reads the ring's next head and the control words in one trip, and acts on them.
    #[inline(always)]
    pub fn turn(&mut self, block: &BlockState) -> PollResult {
        // Reads of one line take turns on the bus, so the ring is left to the workers while they work.
        let (cursor, width) = block
            .claim
            .idle_cursor()
            .map_or((0, 0), |cursor| (cursor, HEAD_CELLS as u32));
        let snapshot =
            Snapshot::<1>::read(block.info().requests.head(cursor as usize), width, cursor);
        warp::first(|| decide(block, ControlWords::read(block), Baton::read(block)));
        if warp::uniform(block.ending.leaving.load(Relaxed)) != 0 {
            workers::wake();
            return PollResult::Left;
        }
        let Some(sighting) = snapshot.request() else {
            return PollResult::Nothing;
        };
        // A scout is about to bring it, and is quicker with it, unless its copy was overwritten.
        let copied = sighting.request.0.within((COPY_CELLS * CELL_BYTES) as u32)
            && !sighting.request.has(RequestHead::BACKLOG)
            && block.info().launch.copies > 0;
        if copied && core::mem::replace(&mut self.passed_over, sighting.seq) != sighting.seq {
            return PollResult::Nothing;
        }
        snapshot.post(block, sighting, u32::from(copied) * Job::BEHIND, false)
    }
}

/// Decides whether the lease ends now, and if so writes the order to leave.
#[inline(always)]
fn decide(block: &BlockState, orders: ControlWords, baton: Baton) {
    let quitting = block.ending.quitting.load(Relaxed) != 0;
    if !(orders.end_lease(block, baton) || quitting) {
        if block.claim.wanted() {
            block.claim.let_go();
        }
        return;
    }
    // Workers that quit keep the claim, so that no scout posts to it.
    if !(0..platform::opaque(IDLE_LOOKS)).any(|_| block.claim.want()) && !quitting {
        return;
    }
    // E7: the last reply may be a scout's, which only the claim orders before this.
    fence_block();
    block.ending.leaving.store(1, Relaxed);
    block.job.set(Job::order(0, Job::LEAVE));
}
