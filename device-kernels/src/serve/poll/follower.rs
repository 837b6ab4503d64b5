//! A follower gets its next job: from the leader, or from the timed copy if requests are pushed.

use core::hint::select_unpredictable;
use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{warp, workers};
use crate::serve::execute::staging::follow_width;
use crate::serve::grid::cells::Cells;
use crate::serve::grid::exchange::give_way;
use crate::serve::grid::permit::{self, NOT_YET, WITHDRAWN};
use crate::serve::grid::{blocks, members, requests};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::serve::poll::snapshot::Snapshot;
use crate::wire::{COPY_CELLS, NARROW_CELLS};

/// In place of a permit: the leader has passed the request on, or is leaving.
const OVERTAKEN: u32 = WITHDRAWN - 1;

/// Leaves the job in the block state, to be run through the same code as the leader's, so that the
/// kernel holds the handlers once. At the end of the lease it does not return.
#[inline(always)]
pub fn await_job(block: &BlockState) {
    if !(permit::followers_poll(block) && start_alone(block)) && requests::receive(block).is_none()
    {
        blocks::leave_as_follower(block);
    }
}

/// The workers' first warp polls the copy, and all learn whether it has staged a request.
#[inline(always)]
fn start_alone(block: &BlockState) -> bool {
    let started = warp::uniform(workers::thread() as u32 / 32) == 0 && {
        warp::first(|| follow_width(block, block.job.get().request));
        match warp::uniform(block.polling.width.load(Relaxed)) {
            width if width as usize <= NARROW_CELLS => watch::<1>(block, width),
            width => watch::<{ COPY_CELLS.div_ceil(32) }>(block, width),
        }
    };
    workers::any(started)
}

/// Reads `width` cells of the copy until they hold the permitted request, or the leader has spoken.
#[inline(always)]
fn watch<const ROWS: usize>(block: &BlockState, width: u32) -> bool {
    let (permit, relayed) = (Cells::for_permit(block), requests::polled(block));
    let (copy, mut seq) = (block.info().requests.copy(0), NOT_YET);
    loop {
        let snapshot = Snapshot::<ROWS>::read(copy, width, seq);
        let (head, closed, news) = (
            relayed.read(0),
            members::found_closed(block),
            permit::read(permit),
        );
        let overtaken = (relayed.difference(&head) == 0) | closed;
        let news = warp::uniform(select_unpredictable(overtaken, OVERTAKEN, news));
        // A request takes as long as its slowest follower, so an idle turn ends here.
        if (news == seq) & !snapshot.next_has_begun() {
            give_way(block);
            continue;
        }
        if seq != NOT_YET
            && let Some(request) = snapshot.next(block)
            && requests::is_plain(request)
            && snapshot.stage_whole(block, Job::new(request, seq, 0), 1)
        {
            warp::first(
                #[inline(always)]
                || {
                    permit::answer(block, permit, true); // E15
                    block.job.set(Job::new(request, 0, 0));
                    requests::begin(block, relayed.tag);
                },
            );
            return true;
        }
        seq = news;
        if matches!(seq, OVERTAKEN | WITHDRAWN) {
            break;
        }
        give_way(block);
    }
    if seq == WITHDRAWN {
        warp::first(
            #[inline(always)]
            || permit::answer(block, permit, false), // E15
        );
    }
    false
}
