//! Bringing one request from its ring to a staging area, and sizing the scouts' reads to suit.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{pipeline, workers};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::wire::{COPY_CELLS, HEAD_CELLS, RequestHead, Words, tail_tag};

/// Reads of a tail before the workers give the lane back, since the host may have been preempted.
const TAIL_TRIES: u32 = if cfg!(loom) { 1 } else { 8 };

/// Writes the payload of tagged cell `index` to its place in the message at `message`.
///
/// # Safety
/// The caller owns that place.
#[inline(always)]
pub unsafe fn stage(message: *mut u8, index: usize, Words([a, b, c, _]): Words) {
    // SAFETY: the caller's promise; staging areas are aligned.
    unsafe { message.cast::<[u32; 3]>().add(index).write([a, b, c]) }
}

/// Stages what the polling warp did not see, and tells whether the request is now whole.
#[inline(always)]
pub fn fetch(block: &BlockState, job: Job) -> bool {
    let (ring, head) = (&block.info().requests, job.request.0);
    if block.reads_in_place(job.request) {
        return true;
    }
    if head.fenced() {
        let (body, to) = (ring.body(job.request.slot()), block.input_for(job.request));
        pipeline::<8, Words>(
            head.bytes().div_ceil(16),
            // SAFETY: the host keeps a request within its slot's body.
            |index| unsafe { &*body.add(index) }.load(),
            // SAFETY: staging is as long as a body, and each index belongs to one thread.
            |index, cell| unsafe { to.cast::<Words>().add(index).write(cell) },
        );
        workers::sync();
        return true;
    }
    let tail = ring.tail(job.request.slot());
    let mut tries = 0;
    loop {
        let mut missing = false;
        pipeline::<3, Words>(
            head.cells() - HEAD_CELLS,
            // SAFETY: the host keeps a request within its slot's tail.
            |index| unsafe { &*tail.add(index) }.load(),
            |index, cell| {
                missing |= cell.tag() != tail_tag(job.seq); // E1
                // SAFETY: staging is as long as a tagged message, and the workers hold the claim.
                unsafe { stage(block.input.ptr().cast(), HEAD_CELLS + index, cell) };
            },
        );
        tries += 1;
        let whole = !workers::any(missing);
        if whole || tries == TAIL_TRIES {
            return whole;
        }
    }
}

/// Lets scouts read as many cells as either of the last two requests had, since fetching the rest
/// of a message costs a second trip over the bus. One thread calls it, under the claim.
#[inline(always)]
pub fn follow_width(block: &BlockState, request: RequestHead) {
    let cells = request.0.cells();
    let cells = if cells <= COPY_CELLS {
        cells
    } else {
        HEAD_CELLS
    } as u32;
    let width = cells.max(block.polling.last_cells.get());
    block.polling.width.store(width, Relaxed);
    block.polling.last_cells.set(cells);
}
