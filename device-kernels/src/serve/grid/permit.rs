//! The leader's permit for followers to start a pushed request by themselves (E15).
//!
//! A request that has begun in one block must run in all. So while a permit is out, the leader runs
//! the next request whatever else it learns, and it leaves only once every follower has declined.
//! There is at most one permit for each tag, and each follower answers it at most once.

use core::hint::select_unpredictable;
use core::sync::atomic::Ordering::Relaxed;

use crate::platform::workers;
use crate::serve::grid::cells::{Cells, FAILED};
use crate::serve::grid::exchange::{NEVER, Parts, collect};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::grid_state::GridState;

/// What a follower finds in the permit's cell, besides the number of a request.
pub const NOT_YET: u32 = u32::MAX;
pub const WITHDRAWN: u32 = u32::MAX - 1;

/// Whether this grid's followers poll the timed copy.
#[inline(always)]
pub fn followers_poll(block: &BlockState) -> bool {
    let launch = &block.info().launch;
    block.has_peers() && launch.pushed != 0 && !launch.request_geometry.fenced(0)
}

/// The leader's first thread permits request `seq`, unless it may have to be refused.
#[inline(always)]
pub fn offer(block: &BlockState, seq: u32) {
    if followers_poll(block) && !block.is_closing() && !block.maybe_cancelled(seq) {
        Cells::for_permit(block).post(0, [seq, 0]);
        block.grid.permit.store(GridState::PERMIT_OPEN, Relaxed);
    }
}

/// The leader's workers take the permit back, and learn whether a follower has used it.
#[inline(always)]
pub fn withdraw(block: &BlockState) {
    let (cells, followers) = (
        Cells::for_permit(block),
        block.info().launch.grid_blocks - 1,
    );
    if workers::first() {
        cells.failed().post(0, [0; 2]);
    }
    // SAFETY: there are no words to keep.
    let worst = unsafe { collect(block, cells.skip(1), followers, Parts::EMPTY, NEVER) };
    if workers::first() {
        // A follower that has panicked sends the others away unasked, but has answered itself.
        let permit = match worst.unwrap_or_else(|| block.grid.failure.swap(0, Relaxed)) {
            0 => GridState::NO_PERMIT,
            _ => GridState::PERMIT_USED,
        };
        block.grid.permit.store(permit, Relaxed);
    }
}

/// A follower reads the permit in `cells`.
#[inline(always)]
pub fn read(cells: Cells) -> u32 {
    let cell = cells.read(0);
    let difference = cells.difference(&cell);
    let none = select_unpredictable(difference == FAILED, WITHDRAWN, NOT_YET);
    select_unpredictable(difference == 0, cell.0[0], none)
}

/// A follower's first thread says whether it has `started` the request, or never will by itself.
#[inline(always)]
pub fn answer(block: &BlockState, cells: Cells, started: bool) {
    let cells = if started { cells.failed() } else { cells };
    cells.post(block.info().rank, [1, 0]);
}
