//! Serving a grid's queue: the leader's workers take the next request from it, or a batch as one.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{self, fence_block, workers};
use crate::serve::execute::staging::follow_width;
use crate::serve::grid::permit;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::refresh;
use crate::wire::{HEAD_BYTES, MAX_BATCH, QUEUED_BYTES, RequestHead, SEQ_MASK, acquire};

/// The slot of a batch. No cancellation names it, so one caller cannot stop the others' requests.
const NO_SLOT: u16 = u16::MAX;

/// Stages the request at the cursor, which is queued, with those that can run in a batch with it.
/// The cursor is then at the last of them.
#[inline(always)]
pub fn take(block: &BlockState) -> Job {
    let room = block.grid_room();
    // Every worker must have read the order before the job replaces it.
    workers::sync();
    if workers::first() {
        block.job.set(choose(block));
    }
    workers::sync();
    let (job, count) = (block.job.get(), room.queue.count.get());
    let each = match job.flags & Job::PARTIAL {
        0 => room.queue.request(job.seq).0.bytes(),
        _ => HEAD_BYTES,
    };
    for offset in 0..count {
        platform::keep_rolled();
        let to = (block.input.ptr().cast::<u8>()).wrapping_add(offset as usize * each);
        // SAFETY: an entry holds that much, and the host keeps a batch within the staging area.
        unsafe { platform::copy(to, room.message(job.seq + offset), each) };
    }
    if job.request.has(RequestHead::FENCED | RequestHead::READS) {
        acquire(); // E3, E4
    }
    workers::sync();
    if workers::first() {
        block.claim.advance(count - 1);
    }
    job
}

/// One thread decides how many requests to take.
#[inline(always)]
fn choose(block: &BlockState) -> Job {
    let (queue, seq) = (&block.grid_room().queue, block.claim.cursor());
    let most = u32::from(block.info().launch.max_batch);
    let is_queued = |offset: &u32| queue.holds((seq + offset) & SEQ_MASK);
    let queued = 1 + (1..most).take_while(is_queued).count() as u32;
    fence_block();
    let mut request = queue.request(seq);
    // E15: a follower may have started it alone, unless the host has left it out of the copy.
    let alone = block.grid.has_permit() && !request.has(RequestHead::BACKLOG);
    request.0.low &= !RequestHead::BACKLOG;
    // If a later request may have been cancelled, so may this one.
    let suspect = block.maybe_cancelled(seq) | (block.orders.stopping.load(Relaxed) != 0);
    let flags = (u32::from(suspect) * Job::SUSPECT)
        | (u32::from(request.0.bytes() > QUEUED_BYTES) * Job::PARTIAL);
    let mut count = 0;
    while count < queued && flags == 0 && !alone {
        platform::keep_rolled();
        let next = queue.request(seq + count);
        if !next.has(RequestHead::BATCH) || next.op() != request.op() {
            break;
        }
        queue.slots[count as usize % MAX_BATCH].set(next.slot() as u16);
        count += 1;
    }
    queue.count.set(count.max(1));
    if count < 2 {
        return Job::new(request, seq, flags);
    }
    let (op, len) = (request.op() as u16, count as usize * request.0.bytes());
    let all = RequestHead::new(op, NO_SLOT, len, RequestHead::BLOCK);
    Job::new(all, seq, Job::MERGED)
}

/// Moves the cursor past `job`, which is answered. Keeps the lane if the next request is queued,
/// and tells whether it has.
#[inline(always)]
pub fn go_on(block: &BlockState, job: Job) -> bool {
    workers::sync();
    let goes_on = workers::first() && {
        let (queue, last) = (&block.grid_room().queue, block.claim.cursor());
        let next = (last + 1) & SEQ_MASK;
        if job.flags & Job::MERGED == 0 {
            follow_width(block, job.request);
        }
        queue.forget(last);
        refresh(block);
        let goes_on = queue.holds(next) && !block.is_closing();
        if goes_on {
            fence_block();
            block.claim.advance(1);
        } else {
            permit::offer(block, next);
            block.claim.release(1);
        }
        goes_on
    };
    workers::any(goes_on)
}
