//! How a request gets from a grid's leader to its followers, and how it ends.

use core::hint::{cold_path, select_unpredictable};
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::SMALL_BYTES;
use crate::platform::{spread, warp, workers};
use crate::serve::grid::cells::Cells;
use crate::serve::grid::exchange::{Abort, NEVER, Parts, collect, collect_quickly, give_way};
use crate::serve::grid::members::found_closed;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::grid_state::{CLUSTER_REQUEST, GridState};
use crate::serve::lease::job::Job;
use crate::wire::{Head, RequestHead, Words, acquire, release};

const THREADS: u32 = workers::THREADS as u32;
/// On a request that is passed on: take its parameters, but do not run it.
const SKIP: u32 = 1 << 31;

/// The cells of a request: its head, and then its message.
#[inline(always)]
fn cells_of(request: RequestHead) -> u32 {
    1 + (request.0.bytes() as u32).div_ceil(8)
}

/// One thread counts the request of `tag` as begun. It takes two tags, so that the exchanges on
/// either side of it use different areas.
#[inline(always)]
pub fn begin(block: &BlockState, tag: u64) {
    block.grid.tag.set(tag + 1);
    block.grid.asked.set(tag + 1);
}

/// Followers poll as many cells as the `last` request had, which saves them a second trip.
#[inline(always)]
fn width_after(last: RequestHead) -> u32 {
    let count = cells_of(last);
    if count <= 2 * THREADS { count } else { 1 }
}

/// The cells that a follower polls for its next request.
#[inline(always)]
pub fn polled(block: &BlockState) -> Cells {
    Cells::for_request(block, width_after(block.job.get().request))
}

/// Posts cell `index` of `request`, whose message is staged at `from`.
#[inline(always)]
fn post(cells: Cells, index: u32, request: RequestHead, from: *const u8) {
    let word = from.cast::<[u32; 2]>();
    // SAFETY: staging ends in a whole cell, and is longer than any padding.
    let data = unsafe { word.add(index.saturating_sub(1) as usize).read() };
    let head = [request.0.low, request.0.high];
    cells.post(index, if index == 0 { head } else { data });
}

/// One thread of the leader notes that all threads have posted their cells of `job`.
#[inline(always)]
fn passed_on(block: &BlockState, job: Job, tag: u64) {
    let running = tag << 32 | u64::from(job.seq);
    block.common().grid_running.store(running, Relaxed);
    block.grid.permit.store(GridState::NO_PERMIT, Relaxed);
    begin(block, tag);
    block.grid.width.set(width_after(job.request));
}

/// Whether a request needs nothing but its bytes to run, so that any warp that has those can start it.
#[inline(always)]
pub fn is_plain(request: RequestHead) -> bool {
    !request.has(RequestHead::PARAMS | RequestHead::READS)
}

/// A scout passes on the plain request that it has staged whole, padded to what the followers poll,
/// and makes it the workers' job. They are quicker with a wide one, which is left to them. `narrow` are
/// the cells of an earlier narrow request.
#[inline(always)]
pub fn relay(block: &BlockState, narrow: Cells, mut job: Job) {
    warp::sync();
    let (cells, width) = (narrow.next(block), block.grid.width.get());
    let count = cells_of(job.request).max(width);
    let unsent = if count > CLUSTER_REQUEST { count } else { 0 };
    warp::spread(count - unsent, |index| {
        post(cells, index, job.request, block.input.ptr().cast())
    });
    warp::sync();
    warp::first(|| {
        // Otherwise the followers poll one place, and the request is for another.
        if (count <= CLUSTER_REQUEST) | (width > CLUSTER_REQUEST) {
            passed_on(block, job, cells.tag);
            block.grid.unsent.set(unsent);
            job.flags = Job::RELAYED;
        }
        block.job.set(job);
    });
}

/// The workers post what the scout has left to them. No barrier follows, since a handler that decodes
/// its input in place has one first.
#[inline(always)]
pub fn finish_relay(block: &BlockState, job: Job) {
    let wide = Cells::for_request(block, CLUSTER_REQUEST + 1).first;
    let cells = Cells::single(wide, block.grid.asked.get() - 1);
    spread(
        block.grid.unsent.get() as usize,
        #[inline(always)]
        |index| post(cells, index as u32, job.request, block.input.ptr().cast()),
    );
}

/// The workers do the same for any other request.
#[inline(always)]
pub fn broadcast(block: &BlockState, job: Job, skip: bool) {
    let (count, width) = (cells_of(job.request), block.grid.width.get());
    let (cells, from) = (
        Cells::for_request(block, count.max(width)),
        block.input_for(job.request),
    );
    let mut request = job.request;
    request.0.low |= u32::from(skip) * SKIP;
    if request.has(RequestHead::READS) {
        cold_path();
        release(); // E4
    }
    spread(count.max(width) as usize, |index| {
        post(cells, index as u32, request, from)
    });
    if block.clustered() && count > CLUSTER_REQUEST && width <= CLUSTER_REQUEST {
        cold_path();
        let polled = Cells::for_request(block, 1);
        spread(
            width as usize,
            #[inline(always)]
            |index| post(polled, index as u32, request, from),
        );
    }
    workers::sync();
    if workers::first() {
        passed_on(block, job, cells.tag);
    }
    workers::sync();
}

/// A follower copies the leader's control words, and gets the running request's number once that
/// has arrived.
#[inline(always)]
pub fn learn_orders(block: &BlockState) -> Option<u32> {
    let common = block.common();
    let running = common.grid_running.load(Relaxed);
    let stop = common.grid_stop.load(Relaxed);
    block.orders.stopping.store(stop, Relaxed);
    block.note_cancels(common.grid_cancels.load(Relaxed));
    ((running >> 32) as u32 == (block.grid.asked.get() - 1) as u32).then_some(running as u32)
}

/// The leader may reply only when every block has read the request, which any exchange has proved,
/// and when none can touch its buffers. This tells whether the followers have yet to say so.
#[inline(always)]
pub fn needs_join(block: &BlockState, request: RequestHead) -> bool {
    let exchanged = block.grid.tag.get() != block.grid.asked.get();
    !exchanged | request.has(RequestHead::READS | RequestHead::WRITES)
}

/// A follower's end of a request. Its workers have just passed a barrier.
#[inline(always)]
pub fn report_done(block: &BlockState, request: RequestHead) {
    let cell = Cells::single(block.grid.join_cell.get(), 0).next(block);
    if needs_join(block, request) & workers::first() {
        if request.has(RequestHead::WRITES) {
            cold_path();
            release(); // E5
        }
        cell.post(0, [0; 2]);
    }
}

/// The leader's end of it, likewise.
#[inline(always)]
pub fn await_followers(block: &BlockState, request: RequestHead, abort: Abort) {
    if !needs_join(block, request) {
        return;
    }
    let theirs = Cells::for_join(block).skip(1);
    let count = block.info().launch.grid_blocks - 1;
    // SAFETY: there are no words to keep.
    unsafe {
        if !collect_quickly::<1>(theirs, count, Parts::EMPTY) {
            cold_path();
            collect(block, theirs, count, Parts::EMPTY, NEVER).unwrap_or_else(|| abort(block));
        }
    }
    if request.has(RequestHead::WRITES) {
        acquire(); // E5
    }
}

/// Keeps polled cell `index`, if it is one of the message's among `width`.
#[inline(always)]
fn stage(block: &BlockState, index: u32, width: u32, Words([low, high, ..]): Words) {
    if (index > 0) & (index < width) {
        let staging = block.input.ptr().cast::<[u32; 2]>();
        // SAFETY: staging is longer than any width, and each index belongs to one thread.
        unsafe { staging.add(index as usize - 1).write([low, high]) };
    }
}

/// Stages the next request in a follower, and makes it the job. `None` means that the lease is over.
#[inline(always)]
pub fn receive(block: &BlockState) -> Option<()> {
    let (cells, width) = (polled(block), width_after(block.job.get().request));
    let thread = workers::thread() as u32;
    workers::sync();
    if workers::first() {
        begin(block, cells.tag);
    }
    let (mut missing, mut wants_more) = (false, false);
    // Whole warps poll, since one that is split is slow at the barrier.
    if thread < width.next_multiple_of(32) {
        let own = thread.min(width - 1);
        // A thread with no second cell reads its first again, which is cheaper than a branch.
        let further = select_unpredictable(thread + THREADS < width, thread + THREADS, own);
        // A request takes as long as its slowest follower, so this loop has no pauses.
        let (first, second) = loop {
            let (is_over, first, second) =
                (found_closed(block), cells.read(own), cells.read(further));
            missing = cells.difference(&first) | cells.difference(&second) != 0;
            if !warp::any(missing & !is_over) {
                break (first, second);
            }
            give_way(block);
        };
        if thread == 0 {
            let Words([low, high, ..]) = first;
            let request = RequestHead(Head { low, high });
            wants_more = (request.0.bytes() as u32 > 8 * (width - 1))
                | request.has(SKIP | RequestHead::READS);
            block.job.set(Job::new(request, 0, 0));
        }
        stage(block, thread, width, first);
        stage(block, thread + THREADS, width, second);
    }
    if !workers::any(missing | wants_more) {
        return Some(());
    }
    cold_path();
    let request = block.job.get().request;
    if workers::any(missing) {
        return None;
    }
    let count = cells_of(request);
    if count > width {
        let message = Parts {
            first: block.input_for(request).cast(),
            words: 2,
        };
        let all = Cells::single(Cells::for_request(block, count).first, cells.tag);
        // SAFETY: staging holds the longest request.
        unsafe { collect(block, all.skip(1), count - 1, message, NEVER)? };
    }
    if request.has(RequestHead::READS) {
        acquire(); // E4
    }
    if workers::first() {
        let flags = (u32::from(request.0.bytes() > SMALL_BYTES) * Job::LONG)
            | (u32::from(request.has(SKIP)) * Job::SKIPPED);
        block.job.set(Job::new(request, 0, flags));
    }
    workers::sync();
    Some(())
}
