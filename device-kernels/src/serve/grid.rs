//! Grid-wide requests on the GPU. The grid's lane is polled by its *leader*, which passes each
//! request to the *followers* through device memory.
//!
//! Blocks talk in cells of 8 bytes and a 64-bit tag, so one read brings both data and signal, and
//! a tag never comes round again. All blocks count tags in step.

use core::sync::atomic::Ordering::Relaxed;

use super::desk::{Desk, Job};
use super::{crew as work, kernel, services};
use crate::abi::EXCHANGE_BYTES;
use crate::platform::{self, crew, now_ns, pipeline, spread};
use crate::wire::{Cell, Common, Head, Request, Words, acquire, release};

/// How long the leader waits for SMs for its followers before it makes room for others.
const MUSTER_NS: u64 = 1_000_000_000;
/// Reads of an exchange between two looks at whether the grid has broken up.
const TRIES: u32 = 16;
/// On a broadcast request: take its parameters, but do not run it.
const SKIP: u32 = 1 << 31;
/// On a cell's tag: the cell holds the outcome of a block that failed.
const FAILED: u64 = 1 << 63;

#[inline(always)]
fn cell(desk: &Desk, index: usize) -> &Cell {
    let first = (desk.plan().launch.common as *const Common)
        .wrapping_add(1)
        .cast::<Cell>();
    // SAFETY: callers stay within `Sizes::common_bytes`.
    unsafe { &*first.add(index) }
}

/// Consecutive exchanges alternate between two areas. A block can only be two exchanges ahead of
/// another once that one has read the first.
#[inline(always)]
fn exchange_cell(desk: &Desk, tag: u64, index: usize) -> &Cell {
    cell(desk, (tag % 2) as usize * (EXCHANGE_BYTES / 8) + index)
}

#[inline(always)]
fn request_cell(desk: &Desk, index: usize) -> &Cell {
    cell(desk, 2 * EXCHANGE_BYTES / 8 + index)
}

#[inline(always)]
fn pack([a, b]: [u32; 2], tag: u64) -> Words {
    Words([a, b, tag as u32, (tag >> 32) as u32])
}

#[inline(always)]
fn unpack(Words([a, b, low, high]): Words, tag: u64) -> Option<[u32; 2]> {
    ((u64::from(low) | u64::from(high) << 32) & !FAILED == tag).then_some([a, b])
}

/// The next tag. Call [`used`] after a barrier, and put another before the next call.
#[inline(always)]
fn next_tag(desk: &Desk) -> u64 {
    desk.grid_tag.get() + 1
}

#[inline(always)]
fn used(desk: &Desk, tag: u64) {
    if crew::first() {
        desk.grid_tag.set(tag);
    }
    crew::sync();
}

#[inline(always)]
fn over(desk: &Desk) -> bool {
    desk.common().grid_over.load(Relaxed) == desk.plan().launch.lease
}

/// Reads `count` cells until all carry `tag`, or until `give_up` holds for thread 0.
#[inline(always)]
fn collect<'a>(
    count: usize,
    tag: u64,
    cell: impl Fn(usize) -> &'a Cell,
    keep: impl Fn(usize, [u32; 2], bool),
    give_up: impl Fn() -> bool,
) -> bool {
    loop {
        let mut missing = false;
        for _ in 0..TRIES {
            missing = false;
            pipeline::<4, Words>(
                count,
                |index| cell(index).load(),
                |index, words| match unpack(words, tag) {
                    Some(data) => keep(index, data, words.tag() >> 31 != 0),
                    None => missing = true,
                },
            );
            if !missing {
                break;
            }
        }
        if !crew::any(missing) {
            return true;
        }
        if crew::any(crew::first() && give_up()) {
            return false;
        }
    }
}

/// Tells the leader that this block has got this far. The leader waits for all.
#[inline(always)]
fn report(desk: &Desk, fence: bool, give_up: impl Fn() -> bool) -> bool {
    let (tag, plan) = (next_tag(desk), desk.plan());
    if crew::first() {
        if fence {
            release(); // E5
        }
        exchange_cell(desk, tag, plan.rank as usize).store(pack([0, 0], tag));
    }
    let awaited = if plan.rank == 0 {
        plan.launch.grid_blocks as usize
    } else {
        0
    };
    let all = collect(
        awaited,
        tag,
        |rank| exchange_cell(desk, tag, rank),
        |_, _, _| (),
        give_up,
    );
    if fence && plan.rank == 0 {
        acquire();
    }
    used(desk, tag);
    all
}

/// Loads this block's shard, and for the leader tells whether every follower has an SM. No request
/// starts before that, so a neighbour on one of them can delay the grid but not deadlock it.
#[inline(always)]
pub fn muster(desk: &Desk) -> bool {
    let (plan, start) = (desk.plan(), now_ns());
    let sizes = &plan.launch.sizes;
    if crew::first() {
        desk.grid_tag.set(desk.common().grid_tag.load(Relaxed));
        desk.grid_failure.store(0, Relaxed);
        desk.common().grid_left[(plan.launch.lease as usize + 1) % 2].store(0, Relaxed);
    }
    // SAFETY: the shard has that size both at home and in shared memory.
    unsafe {
        platform::copy(
            services::shard(desk, 0),
            plan.memory.add(sizes.shard_at()),
            sizes.shard as usize,
        )
    };
    crew::sync();
    // A follower that arrives after the leader has left must not use the next lease's tags.
    acquire();
    if crew::any(crew::first() && over(desk)) {
        return false;
    }
    report(desk, false, || {
        desk.retiring.load(Relaxed) != 0 || now_ns().saturating_sub(start) > MUSTER_NS
    })
}

/// Saves this block's shard. The leader also sends the followers away.
#[inline(always)]
pub fn dismiss(desk: &Desk) {
    let (plan, common) = (desk.plan(), desk.common());
    if plan.rank == 0 && crew::first() {
        common.grid_over.store(plan.launch.lease, Relaxed);
        release();
        // After a panic some followers are a few tags ahead.
        common.grid_tag.store(desk.grid_tag.get() + 16, Relaxed);
    }
    let sizes = &plan.launch.sizes;
    // SAFETY: as in `muster`.
    unsafe {
        platform::copy(
            plan.memory.add(sizes.shard_at()),
            services::shard(desk, 0),
            sizes.shard as usize,
        )
    };
}

/// The leader passes on the staged request.
#[inline(always)]
pub fn broadcast(desk: &Desk, request: Request, skip: bool) {
    let (tag, Head { low, high }) = (next_tag(desk), request.0);
    let from = desk.input_for(request.0.bytes()).cast::<[u32; 2]>();
    spread(1 + request.0.bytes().div_ceil(8), |index| {
        if request.has(Request::READS) {
            release(); // E4
        }
        let data = match index {
            0 => [low | if skip { SKIP } else { 0 }, high],
            // SAFETY: staging ends in a whole cell.
            _ => unsafe { from.add(index - 1).read() },
        };
        request_cell(desk, index).store(pack(data, tag));
    });
    crew::sync();
    used(desk, tag);
}

/// The end of a request: the leader may reply only when no block can touch its buffers.
#[inline(always)]
pub fn join(desk: &Desk, request: Request) {
    if !report(desk, request.has(Request::WRITES), || over(desk)) {
        kernel::abandon(desk);
    }
}

/// A follower's whole lease.
#[inline(always)]
pub fn follow(desk: &Desk) {
    // Reading as much as the last request had saves a second trip to memory.
    let mut width = 1;
    loop {
        let tag = next_tag(desk);
        let keep = |to: *mut u8, index: usize, [low, high]: [u32; 2]| match index {
            0 => desk.job.set(Job {
                request: Request(Head { low, high }),
                seq: 0,
                flags: 0,
            }),
            // SAFETY: staging holds the longest request, and each index belongs to one thread.
            _ => unsafe { to.cast::<[u32; 2]>().add(index - 1).write([low, high]) },
        };
        let mut seen = false;
        for tries in 1_u32.. {
            let thread = crew::thread();
            if !seen
                && thread < width
                && let Some(data) = unpack(request_cell(desk, thread).load(), tag)
            {
                keep(desk.input.ptr().cast(), thread, data);
                seen = true;
            }
            if crew::any(thread == 0 && seen) {
                break;
            }
            if tries % 4 == 0 && crew::any(thread == 0 && over(desk)) {
                return;
            }
        }
        let request = desk.job.get().request;
        let cells = 1 + request.0.bytes().div_ceil(8);
        if crew::any(crew::thread() < cells && !seen) || cells > crew::THREADS {
            let to = desk.input_for(request.0.bytes());
            let rest = |index| request_cell(desk, index + 1);
            if !collect(
                cells - 1,
                tag,
                rest,
                |index, data, _| keep(to, index + 1, data),
                || over(desk),
            ) {
                return;
            }
        }
        if request.has(Request::READS) {
            acquire(); // E4
        }
        width = cells;
        used(desk, tag);
        let (input, len) = work::take_params(desk, request);
        if !request.has(SKIP) && !work::run(desk, request, input, len) {
            kernel::abandon(desk);
        }
        join(desk, request);
    }
}

/// The `exchange` service.
#[inline(always)]
pub unsafe fn exchange(desk: &Desk, parts: *mut u8, each: usize, fence: bool, failure: u64) -> u64 {
    services::sync(desk);
    let (tag, plan) = (next_tag(desk), desk.plan());
    let (words, rank) = (each as u32 / 4, plan.rank);
    let cells = words.div_ceil(2).max(1);
    // The one or two words that a cell of the exchange stands for.
    let places = |rank: u32, cell: u32| {
        [2 * cell, 2 * cell + 1].map(|word| {
            (word < words).then(|| {
                parts
                    .cast::<u32>()
                    .wrapping_add((rank * words + word) as usize)
            })
        })
    };
    spread(cells as usize, |cell| {
        if fence {
            release();
        }
        // SAFETY: the word is in this block's part.
        let data = places(rank, cell as u32).map(|place| place.map_or(0, |word| unsafe { *word }));
        let value = if failure == 0 {
            pack(data, tag)
        } else {
            pack([failure as u32, (failure >> 32) as u32], tag | FAILED)
        };
        exchange_cell(desk, tag, (rank * cells) as usize + cell).store(value);
    });
    let keep = |index: usize, data: [u32; 2], failed: bool| {
        if failed {
            desk.grid_failure
                .fetch_max(u64::from(data[0]) | u64::from(data[1]) << 32, Relaxed);
            return;
        }
        let (from, cell) = (index as u32 / cells, index as u32 % cells);
        for (place, value) in places(from, cell).into_iter().zip(data) {
            if let Some(word) = place.filter(|_| from != rank) {
                // SAFETY: the word is in `parts`, and belongs to one thread.
                unsafe { word.write(value) };
            }
        }
    };
    let count = (cells * plan.launch.grid_blocks) as usize;
    if !collect(
        count,
        tag,
        |index| exchange_cell(desk, tag, index),
        keep,
        || over(desk),
    ) {
        kernel::abandon(desk);
    }
    if fence {
        acquire();
    }
    let failure = desk.grid_failure.load(Relaxed);
    used(desk, tag);
    if crew::first() {
        desk.grid_failure.store(0, Relaxed);
    }
    failure
}

/// After a panic in any block: the first to report gives its site, and all leave. Followers end
/// here; the leader returns, with the site on its desk, once they have.
#[inline(always)]
pub fn break_up(desk: &Desk) {
    let (plan, common) = (desk.plan(), desk.common());
    let lease = plan.launch.lease;
    if crew::first() {
        // SAFETY: the swap elects one writer, and the leader reads after it has seen `grid_over`.
        unsafe {
            if desk.panicked.load(Relaxed) != 0
                && common.grid_panicked.swap(lease, Relaxed) != lease
            {
                common.grid_panic.get().write(desk.panic_site.get());
                release();
                common.grid_over.store(lease, Relaxed);
            }
            // The reply returns the request's buffers, so no follower may still be using them.
            while plan.rank == 0
                && common.grid_left[lease as usize % 2].load(Relaxed) != plan.launch.grid_blocks - 1
            {
                platform::relax();
            }
            if plan.rank == 0 {
                acquire();
                desk.panic_site.set(common.grid_panic.get().read_volatile());
            }
        }
    }
    crew::sync();
    if plan.rank != 0 {
        leave_as_follower(desk);
    }
}

/// Saves the shard, is counted as gone, and exits.
#[inline(always)]
pub fn leave_as_follower(desk: &Desk) -> ! {
    dismiss(desk);
    crew::sync();
    if crew::first() {
        release();
        desk.common().grid_left[desk.plan().launch.lease as usize % 2].fetch_add(1, Relaxed);
    }
    platform::exit()
}
