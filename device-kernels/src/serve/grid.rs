//! Grid-wide requests on the GPU. The grid's lane is polled by its *leader*, which passes each
//! request to the *followers* through device memory.
//!
//! Blocks talk in cells of 8 bytes and a 64-bit tag, so one read brings both data and signal, and
//! a tag never comes round again. All blocks count tags in step.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use super::desk::{Desk, Job};
use super::{crew as work, kernel, services};
use crate::abi::{EXCHANGE_BYTES, FENCE, TO_LEADER};
use crate::platform::{self, crew, now_ns, opaque, spread};
use crate::wire::{Cell, Common, Head, Request, Words, acquire, release};

/// How long the leader waits for SMs for its followers before it makes room for others.
const MUSTER_NS: u64 = 1_000_000_000;
/// Reads of an exchange between two looks at whether the grid has broken up.
const TRIES: u32 = 8;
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
fn carries(Words([_, _, low, high]): Words, tag: u64) -> bool {
    (u64::from(low) | u64::from(high) << 32) & !FAILED == tag
}

/// The next tag. A barrier must part it from the last [`used`], and another from the next.
#[inline(always)]
fn next_tag(desk: &Desk) -> u64 {
    desk.grid_tag.get() + 1
}

#[inline(always)]
fn used(desk: &Desk, tag: u64) {
    if crew::first() {
        desk.grid_tag.set(tag);
    }
}

/// Like [`used`], for a request of `cells` cells. It takes two tags, so that the exchanges on
/// either side of it use different areas.
#[inline(always)]
fn used_for_request(desk: &Desk, tag: u64, cells: usize) {
    if crew::first() {
        desk.grid_tag.set(tag + 1);
        desk.grid_asked.set(tag + 1);
        desk.grid_width.set(polled(cells) as u32);
    }
}

/// The cells that followers poll after a request of `cells`. Reading as much as the last request
/// had saves a second trip to memory, and the leader pads a shorter one.
#[inline(always)]
fn polled(cells: usize) -> usize {
    if cells <= crew::THREADS { cells } else { 1 }
}

#[inline(always)]
fn over(desk: &Desk) -> bool {
    desk.common().grid_over.load(Relaxed) == desk.plan().launch.lease
}

/// Reads `count` cells from `first` on until all carry `tag`, or until `give_up` holds. It ends in
/// a barrier. `keep` gets each cell's index and data, and whether that is a failure. Each thread
/// has `DEPTH` reads in flight.
#[inline(always)]
fn collect<const DEPTH: usize>(
    first: &Cell,
    count: u32,
    tag: u64,
    keep: impl Fn(u32, [u32; 2], bool),
    give_up: impl Fn() -> bool,
) -> bool {
    let (first, thread) = (core::ptr::from_ref(first), crew::thread() as u32);
    // SAFETY: callers stay within the area that `first` is in.
    let load = |index: u32| unsafe { &*first.add(index as usize) }.load();
    let (mut next, mut hopeless, mut tries) = (thread, false, TRIES);
    loop {
        let mut left = tries;
        while next < count && left > 0 {
            let index = |step: usize| next + (step * crew::THREADS) as u32;
            let (mut cells, mut whole) = ([Words::default(); DEPTH], true);
            for (step, cell) in cells.iter_mut().enumerate() {
                *cell = load(index(step).min(count - 1));
            }
            for cell in &cells {
                whole &= carries(*cell, tag);
            }
            if whole {
                for (step, &Words([a, b, _, high])) in cells.iter().enumerate() {
                    if step == 0 || index(step) < count {
                        keep(index(step), [a, b], high >> 31 != 0);
                    }
                }
                next = index(DEPTH);
            }
            left = opaque(left - u32::from(!whole));
        }
        if !crew::any(next < count) {
            return true;
        }
        cold_path();
        if tries == 1 {
            return false;
        }
        if crew::any(hopeless) {
            // The leader may have seen every cell and left before this block saw them: look again.
            acquire();
            tries = 1;
        }
        // The last thread seldom has a cell to read, so the others go on polling while it looks.
        hopeless = opaque(thread) == crew::THREADS as u32 - 1 && give_up();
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
        plan.launch.grid_blocks
    } else {
        0
    };
    let all = collect::<1>(
        exchange_cell(desk, tag, 0),
        awaited,
        tag,
        |_, _, _| (),
        give_up,
    );
    if fence && plan.rank == 0 {
        acquire();
    }
    used(desk, tag);
    crew::sync();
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
        desk.grid_width.set(1);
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
        release();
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
    if desk.plan().rank != 0 {
        return;
    }
    let (tag, Head { low, high }) = (next_tag(desk), request.0);
    let from = desk.input_for(request.0.bytes()).cast::<[u32; 2]>();
    let cells = 1 + request.0.bytes().div_ceil(8);
    spread(cells.max(desk.grid_width.get() as usize), |index| {
        if request.has(Request::READS) {
            release(); // E4
        }
        let data = match index {
            0 => [low & !Request::BACKLOG | if skip { SKIP } else { 0 }, high],
            // SAFETY: staging ends in a whole cell, and is longer than any padding.
            _ => unsafe { from.add(index - 1).read() },
        };
        request_cell(desk, index).store(pack(data, tag));
    });
    crew::sync();
    used_for_request(desk, tag, cells);
    if skip {
        crew::sync();
    }
}

/// The end of a request. The leader may reply only when every block has read the request, which
/// any exchange has proved, and when none can touch its buffers.
///
/// Returns whether this block is the one to reply.
#[inline(always)]
pub fn join(desk: &Desk, request: Request) -> bool {
    let exchanged = desk.grid_tag.get() != desk.grid_asked.get();
    if (!exchanged || request.has(Request::READS | Request::WRITES))
        && !report(desk, request.has(Request::WRITES), || over(desk))
    {
        kernel::abandon(desk);
    }
    desk.plan().rank == 0
}

/// Reads `count` cells of a request, from cell `first` on, into the job and the message at `to`.
#[inline(always)]
fn read_request<const DEPTH: usize>(
    desk: &Desk,
    tag: u64,
    to: *mut u8,
    first: usize,
    count: usize,
) -> Option<()> {
    let keep = |index, [low, high]: [u32; 2], _| match first + index as usize {
        0 => desk.job.set(Job {
            request: Request(Head { low, high }),
            seq: 0,
            flags: 0,
        }),
        // SAFETY: staging holds the longest request, and each index belongs to one thread.
        index => unsafe { to.cast::<[u32; 2]>().add(index - 1).write([low, high]) },
    };
    collect::<DEPTH>(request_cell(desk, first), count as u32, tag, keep, || {
        over(desk)
    })
    .then_some(())
}

/// Stages the next request in a follower. `None` means that the lease is over.
#[inline(always)]
fn receive(desk: &Desk) -> Option<Request> {
    let (tag, width) = (next_tag(desk), desk.grid_width.get() as usize);
    read_request::<1>(desk, tag, desk.input.ptr().cast(), 0, width)?;
    let request = desk.job.get().request;
    let cells = 1 + request.0.bytes().div_ceil(8);
    if cells > width {
        cold_path();
        read_request::<4>(desk, tag, desk.input_for(request.0.bytes()), 1, cells - 1)?;
    }
    if request.has(Request::READS) {
        acquire(); // E4
    }
    used_for_request(desk, tag, cells);
    Some(request)
}

/// A follower's way to get a job, which it then runs through the same code as the leader, so that
/// the kernel holds the handlers once. At the end of the lease it does not return.
#[inline(always)]
pub fn await_job(desk: &Desk) {
    loop {
        let Some(request) = receive(desk) else {
            leave_as_follower(desk);
        };
        if !request.has(SKIP) {
            return;
        }
        cold_path();
        work::take_params(desk, request);
        join(desk, request);
    }
}

/// The `exchange` service.
#[inline(always)]
pub unsafe fn exchange(desk: &Desk, parts: *mut u8, each: usize, flags: u32, failure: u64) -> u64 {
    let (parts, plan) = (parts.cast::<u32>(), desk.plan());
    let (words, rank) = (each as u32 / 4, plan.rank);
    let cells = words.div_ceil(2).max(1);
    let listens = flags & TO_LEADER == 0 || rank == 0;
    let count = if listens {
        cells * plan.launch.grid_blocks
    } else {
        0
    };
    // The first word that a cell of the exchange stands for, and whether it has a second.
    let place = |index: u32| match words % 2 {
        0 => (parts.wrapping_add(2 * index as usize), true),
        _ => (
            parts.wrapping_add((2 * index - index / cells) as usize),
            index % cells != cells - 1,
        ),
    };
    services::sync(desk);
    let (tag, mine) = (next_tag(desk), rank * cells);
    spread(cells as usize, |cell| {
        let (index, mut data) = (mine + cell as u32, [failure as u32, (failure >> 32) as u32]);
        if flags & FENCE != 0 {
            release();
        }
        if failure == 0 && words > 0 {
            let (word, two) = place(index);
            // SAFETY: the words are in this block's part.
            data = unsafe { [*word, if two { *word.add(1) } else { 0 }] };
        }
        let mark = if failure == 0 { 0 } else { FAILED };
        exchange_cell(desk, tag, index as usize).store(pack(data, tag | mark));
    });
    let keep = |index, [low, high]: [u32; 2], failed: bool| {
        if failed {
            cold_path();
            desk.grid_failure
                .fetch_max(u64::from(low) | u64::from(high) << 32, Relaxed);
        } else if words > 0 {
            let (word, two) = place(index);
            // SAFETY: the words are in `parts`, and belong to one thread. If they are this
            // block's own, the cell shows that they have been read.
            unsafe {
                word.write(low);
                if two {
                    word.add(1).write(high);
                }
            }
        }
    };
    // The size of a part is usually a constant, which leaves one of the two in the kernel.
    let complete = if cells <= 4 {
        collect::<1>(exchange_cell(desk, tag, 0), count, tag, keep, || over(desk))
    } else {
        collect::<5>(exchange_cell(desk, tag, 0), count, tag, keep, || over(desk))
    };
    if !complete {
        kernel::abandon(desk);
    }
    if flags & FENCE != 0 {
        acquire();
    }
    used(desk, tag);
    let worst = desk.grid_failure.load(Relaxed);
    if worst != 0 {
        cold_path();
        crew::sync();
        desk.grid_failure.store(0, Relaxed);
    }
    worst.max(failure)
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
#[inline(never)]
pub fn leave_as_follower(desk: &Desk) -> ! {
    dismiss(desk);
    crew::sync();
    if crew::first() {
        release();
        desk.common().grid_left[desk.plan().launch.lease as usize % 2].fetch_add(1, Relaxed);
    }
    platform::exit()
}
