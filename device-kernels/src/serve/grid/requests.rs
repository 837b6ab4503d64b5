//! How a request gets from a grid's leader to its followers, and how it ends.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::SMALL_BYTES;
use crate::platform::{self, spread, warp, workers};
use crate::serve::grid::cells::Cells;
use crate::serve::grid::exchange::{Abort, NEVER, Parts, collect, collect_quickly, give_way};
use crate::serve::grid::members::closed;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::grid_state::{CLUSTER_REQUEST, GridState};
use crate::serve::lease::job::Job;
use crate::wire::{Head, RequestHead, Words, acquire, release};

const THREADS: u32 = workers::THREADS as u32;
/// A follower's reads of the request between two looks at whether the lease is over.
const TRIES: u32 = if cfg!(loom) { 1 } else { 8 };
/// On a request that is passed on: take its parameters, but do not run it.
pub const SKIP: u32 = 1 << 31;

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
    if count <= THREADS { count } else { 1 }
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

/// A scout passes on the plain request that it has staged whole, padded to what the followers poll.
#[inline(always)]
pub fn relay(block: &BlockState, job: Job) {
    const { assert!(crate::wire::QUEUED_BYTES / 8 < CLUSTER_REQUEST as usize) };
    warp::sync();
    let cells = Cells::for_request(block, 1);
    let count = cells_of(job.request).max(block.grid.width.get());
    warp::spread(count, |index| {
        post(cells, index, job.request, block.input.ptr().cast())
    });
    warp::sync();
    warp::first(|| passed_on(block, job, cells.tag));
}

/// The workers do the same for any other request.
#[inline(always)]
pub fn broadcast(block: &BlockState, job: Job, skip: bool) {
    let (count, width) = (cells_of(job.request), block.grid.width.get());
    let (cells, from) = (
        Cells::for_request(block, count),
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
    if block.clustered() && count > CLUSTER_REQUEST {
        cold_path();
        let polled = Cells::for_request(block, 1);
        spread(width as usize, |index| {
            post(polled, index as u32, request, from)
        });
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

/// The end of a request. The leader may reply only when every block has read the request, which
/// any exchange has proved, and when none can touch its buffers. The workers have just passed a barrier.
#[inline(always)]
pub fn join(block: &BlockState, request: RequestHead, abort: Abort) {
    let exchanged = block.grid.tag.get() != block.grid.asked.get();
    if exchanged & !request.has(RequestHead::READS | RequestHead::WRITES) {
        return;
    }
    let (cells, info) = (Cells::for_join(block).for_leader(), block.info());
    if info.rank != 0 {
        if workers::first() {
            if request.has(RequestHead::WRITES) {
                cold_path();
                release(); // E5
            }
            cells.post(info.rank, [0; 2]);
        }
        return;
    }
    let (theirs, count) = (cells.skip(1), info.launch.grid_blocks - 1);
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

/// Stages the next request in a follower. `None` means that the lease is over.
#[inline(always)]
pub fn receive(block: &BlockState) -> Option<RequestHead> {
    let cells = Cells::for_request(block, 1);
    let width = width_after(block.job.get().request);
    let thread = workers::thread() as u32;
    workers::sync();
    if workers::first() {
        begin(block, cells.tag);
    }
    let (mut missing, mut is_over) = (thread < width, false);
    loop {
        if missing && let Some([Words([low, high, ..])]) = cells.poll([thread], TRIES) {
            missing = false;
            if thread == 0 {
                let request = RequestHead(Head { low, high });
                let flags = u32::from(request.0.bytes() > SMALL_BYTES) * Job::LONG;
                block.job.set(Job::new(request, 0, flags));
            } else {
                let staging = block.input.ptr().cast::<[u32; 2]>();
                // SAFETY: staging is longer than any width, and each index belongs to one thread.
                unsafe { staging.add(thread as usize - 1).write([low, high]) };
            }
        }
        if !workers::any(missing) {
            break;
        }
        if workers::any(is_over) {
            return None;
        }
        give_way(block);
        // The last thread seldom has a cell to read, so the others go on polling while it looks.
        is_over = platform::opaque(thread) == THREADS - 1 && closed(block);
    }
    let request = block.job.get().request;
    let count = cells_of(request);
    if (count > width) | request.has(RequestHead::READS) {
        cold_path();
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
    }
    Some(request)
}
