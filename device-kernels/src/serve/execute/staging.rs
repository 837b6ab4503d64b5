//! Bringing one request from its ring to a staging area, and sizing the scouts' reads to suit.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::warp::{self, Each};
use crate::platform::{keep_rolled, pipeline, workers};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::wire::{COPY_CELLS, HEAD_CELLS, RequestHead, Words, tail_tag};

/// Reads of a tail before the workers give the lane back, since the host may have been preempted.
pub const TAIL_TRIES: u32 = if cfg!(loom) { 1 } else { 8 };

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

/// One warp stages the tail of a tagged request, and tells whether all of that came within `tries`.
#[inline(always)]
pub fn warp_fetches(block: &BlockState, job: Job, mut tries: u32) -> bool {
    const DEPTH: usize = 9;
    let (tail, tag) = (
        block.info().requests.tail(job.request.slot()),
        tail_tag(job.seq),
    );
    let (count, mut first) = ((job.request.0.cells() - HEAD_CELLS) as u32, 0);
    warp::sync();
    while tries > 0 && first < count {
        keep_rolled();
        let index = |thread: usize, row: usize| first + (row * 32 + thread) as u32;
        let cells = Each::new(
            #[inline(always)]
            |thread| {
                let mut rows = [Words([0, 0, 0, tag]); DEPTH];
                for (row, cell) in rows.iter_mut().enumerate() {
                    // Reading the last cell again would be slow: reads of one line take turns on the bus.
                    if index(thread, row) < count {
                        // SAFETY: the host keeps a request within its slot's tail.
                        *cell = unsafe { &*tail.add(index(thread, row) as usize) }.load();
                    }
                }
                rows
            },
        );
        // Staging only after the vote keeps all the reads in flight together.
        let stale = |rows: &[Words; DEPTH]| rows.iter().fold(0, |all, cell| all | cell.tag() ^ tag);
        if !cells.all(|_, rows| stale(rows) == 0) {
            tries -= 1; // E1
            continue;
        }
        cells.visit(
            #[inline(always)]
            |thread, rows| {
                for (row, cell) in rows.iter().enumerate() {
                    if index(thread, row) < count {
                        let at = HEAD_CELLS + index(thread, row) as usize;
                        // SAFETY: staging is as long as a tagged message, and no handler is running.
                        unsafe { stage(block.input.ptr().cast(), at, *cell) };
                    }
                }
            },
        );
        first += DEPTH as u32 * 32;
    }
    tries > 0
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
