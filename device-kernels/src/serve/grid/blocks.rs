//! Grid-wide requests. The grid's lane is polled by its *leader*, which passes each
//! request to the *followers* through device memory.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{FENCE, SMALL_BYTES, TO_LEADER};
use crate::platform::{self, now_ns, spread, workers};
use crate::serve::grid::exchange::{Abort, Cells, NEVER, Parts, collect, exchange, give_way};
use crate::serve::grid::members::{self, START_NS, closed};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::hand_over::publish_lease_status;
use crate::serve::lease::job::Job;
use crate::wire::{Head, RequestHead, Words, acquire, release};

const THREADS: u32 = workers::THREADS as u32;
/// A follower's reads of the request between two looks at whether the lease is over.
const TRIES: u32 = if cfg!(loom) { 1 } else { 8 };
/// On a broadcast request: take its parameters, but do not run it.
pub const SKIP: u32 = 1 << 31;

/// Where this block's shard rests between leases, and its size.
#[inline(always)]
fn saved_shard(block: &BlockState) -> (*mut u8, usize) {
    let info = block.info();
    (
        info.launch.shard(info.rank),
        info.launch.sizes.shard as usize,
    )
}

/// Loads this block's shard, and for the leader tells whether every follower has an SM. No request
/// starts before that, so a neighbour on one of them can delay the grid but not deadlock it.
#[inline(always)]
pub fn start(block: &BlockState) -> bool {
    let (info, start) = (block.info(), now_ns());
    let (saved, len) = saved_shard(block);
    if workers::first() {
        block.grid.tag.set(block.common().grid_tag.load(Relaxed));
        block.grid.failure.store(0, Relaxed);
        block.grid.width.set(1);
        if info.rank == 0 {
            members::open(block);
        }
    }
    // SAFETY: the shard has that size both in device memory and in shared memory.
    unsafe { platform::copy(block.shard(), saved, len) };
    workers::sync();
    let cells = Cells::for_exchange(block);
    if workers::first() {
        cells.post(info.rank, [0; 2]);
    }
    let awaited = u32::from(info.rank == 0) * info.launch.grid_blocks;
    // SAFETY: there are no words to keep.
    let all = unsafe { collect(block, cells, awaited, Parts::EMPTY, start + START_NS) };
    cells.used(block);
    if info.rank == 0 && workers::first() {
        publish_lease_status(block, true, false);
    }
    workers::sync();
    all.is_some()
}

/// Saves this block's shard, and has every thread's part of it written.
#[inline(always)]
fn save_shard(block: &BlockState) {
    let (saved, len) = saved_shard(block);
    // SAFETY: as in `start`.
    unsafe { platform::copy(saved, block.shard(), len) };
    workers::sync();
}

/// The leader sends the followers away, and its first thread returns once every shard is saved.
#[inline(always)]
pub fn leave(block: &BlockState) {
    if workers::first() {
        members::close(block);
    }
    save_shard(block);
    if workers::first() {
        members::await_empty(block);
        // After a panic some followers are a few tags ahead.
        block
            .common()
            .grid_tag
            .store(block.grid.tag.get() + 16, Relaxed);
    }
}

/// The cells of a request: its head, and then its message.
#[inline(always)]
fn cells_of(request: RequestHead) -> u32 {
    1 + (request.0.bytes() as u32).div_ceil(8)
}

/// Counts a request as passed on. It takes two tags, so that the exchanges on either side of it use
/// different areas.
#[inline(always)]
fn passed_on(block: &BlockState, cells: Cells) {
    workers::sync();
    if workers::first() {
        block.grid.tag.set(cells.tag + 1);
        block.grid.asked.set(cells.tag + 1);
    }
}

/// Polling as many cells as the last request had saves followers a second trip to memory.
#[inline(always)]
fn expect_again(block: &BlockState, count: u32) {
    if workers::first() {
        let width = if count <= THREADS { count } else { 1 };
        block.grid.width.set(width);
    }
}

/// The leader passes on the staged request, padded to what the followers poll.
#[inline(always)]
pub fn broadcast(block: &BlockState, Job { request, seq, .. }: Job, skip: bool) {
    let cells = Cells::for_request(block);
    let count = cells_of(request);
    let thread = workers::thread() as u32;
    let head = [
        request.0.low & !RequestHead::BACKLOG | if skip { SKIP } else { 0 },
        request.0.high,
    ];
    let post = |from: *const [u32; 2], index: u32| {
        // SAFETY: staging ends in a whole cell, and is longer than any padding.
        let data = unsafe { from.add(index.saturating_sub(1) as usize).read() };
        cells.post(index, if index == 0 { head } else { data });
    };
    if request.has(RequestHead::READS) {
        cold_path();
        release(); // E4
    }
    if count > THREADS {
        cold_path();
        let from = block.input_for(request.0.bytes());
        spread(count as usize, |index| post(from.cast(), index as u32));
    } else if thread < count.max(block.grid.width.get()) {
        post(block.input.ptr().cast(), thread);
    }
    if platform::opaque(thread) == THREADS - 1 {
        let running = cells.tag << 32 | u64::from(seq);
        block.common().grid_running.store(running, Relaxed);
    }
    passed_on(block, cells);
    expect_again(block, count);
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
/// any exchange has proved, and when none can touch its buffers.
#[inline(always)]
pub fn join(block: &BlockState, request: RequestHead, abort: Abort) {
    let exchanged = block.grid.tag.get() != block.grid.asked.get();
    if !exchanged | request.has(RequestHead::READS | RequestHead::WRITES) {
        let fence = u32::from(request.has(RequestHead::WRITES)) * FENCE;
        let cells = Cells::for_join(block);
        // SAFETY: there are no parts, and every block decides alike.
        unsafe { exchange(block, cells, Parts::EMPTY, TO_LEADER | fence, 0, abort) };
    }
}

/// Stages the next request in a follower. `None` means that the lease is over.
#[inline(always)]
pub fn receive(block: &BlockState) -> Option<RequestHead> {
    let cells = Cells::for_request(block);
    let width = block.grid.width.get();
    let thread = workers::thread() as u32;
    passed_on(block, cells);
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
                first: block.input_for(request.0.bytes()).cast(),
                words: 2,
            };
            // SAFETY: staging holds the longest request.
            unsafe { collect(block, cells.skip(1), count - 1, message, NEVER)? };
        }
        if request.has(RequestHead::READS) {
            acquire(); // E4
        }
    }
    expect_again(block, count);
    Some(request)
}

/// After a panic in any block: the first to report gives its site, and all leave. Followers end
/// here; the leader returns, with the site in its block state, once they have.
#[inline(always)]
pub fn stop_after_panic(block: &BlockState) {
    let (info, common) = (block.info(), block.common());
    if workers::first() {
        // SAFETY: closing elects one writer, and the leader reads after that one has left.
        unsafe {
            if block.ending.panicked.load(Relaxed) != 0 && members::close(block) {
                common.grid_panic.get().write(block.ending.panic_site.get());
            }
            // The reply returns the request's buffers, so no follower may still be using them.
            if info.rank == 0 {
                members::await_empty(block);
                let site = common.grid_panic.get().read_volatile();
                block.ending.panic_site.set(site);
            }
        }
    }
    workers::sync();
    if info.rank != 0 {
        leave_as_follower(block);
    }
}

/// Saves the shard, is counted as gone, and exits.
#[inline(never)]
pub fn leave_as_follower(block: &BlockState) -> ! {
    let block = block.on_chip();
    save_shard(block);
    if workers::first() {
        members::leave(block);
    }
    platform::exit()
}
