//! An exchange: each block of a grid posts its part, and reads the others'.
//!
//! One that goes well runs straight through inlined code; failures, long waits and large parts are
//! left to [`collect`].

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{FENCE, TO_LEADER};
use crate::platform::{self, now_ns, pipeline, spread, workers};
use crate::serve::grid::cells::{Cells, FAILED};
use crate::serve::grid::members::closed;
use crate::serve::lease::baton::Baton;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::orders::refresh;
use crate::wire::{Cell, Words, acquire, release};

const THREADS: u32 = workers::THREADS as u32;
/// Reads of a cell before an exchange takes the slow path.
const QUICK_TRIES: u32 = if cfg!(loom) { 1 } else { 32 };
/// The deadline of a wait that ends only with the grid.
pub const NEVER: u64 = u64::MAX;

/// How a worker leaves a request whose grid has broken up.
pub type Abort = fn(&BlockState) -> !;

/// Between two looks at another block. On the CPU that block may need this core.
#[inline(always)]
pub fn give_way(block: &BlockState) {
    if THREADS == 1 {
        refresh(block);
        platform::relax();
    }
}

/// An array of equal parts, each of which travels in cells of its own.
#[derive(Clone, Copy)]
pub struct Parts {
    pub first: *mut u32,
    /// The words in a part.
    pub words: u32,
}

impl Parts {
    /// Nothing but the signal.
    pub const EMPTY: Self = Self {
        first: core::ptr::null_mut(),
        words: 0,
    };

    #[inline(always)]
    pub fn cells(self) -> u32 {
        self.words.div_ceil(2).max(1)
    }

    /// The first word that cell `index` stands for, and whether it has a second.
    #[inline(always)]
    fn place(self, index: u32) -> (*mut u32, bool) {
        let (word, two) = match (self.words % 2, self.cells()) {
            (0, _) => (2 * index, true),
            (_, cells) => (2 * index - index / cells, index % cells != cells - 1),
        };
        (self.first.wrapping_add(word as usize), two)
    }

    /// Sends cell `index`, or `failure` in its place.
    ///
    /// # Safety
    /// The cell is of this block's part.
    #[inline(always)]
    unsafe fn send(self, cells: Cells, index: u32, flags: u32, failure: u64) {
        if flags & FENCE != 0 {
            release(); // E5
        }
        let (mut data, (word, two)) = ([failure as u32, (failure >> 32) as u32], self.place(index));
        if failure == 0 && self.words > 0 {
            // SAFETY: the caller's promise.
            data = unsafe { [*word, if two { *word.add(1) } else { 0 }] };
        }
        let tag = cells.tag | if failure == 0 { 0 } else { FAILED };
        Cells { tag, ..cells }.post(index, data);
    }

    /// # Safety
    /// Cell `index` is of these parts, and belongs to this thread. If it is the block's own, it has
    /// been sent, so nothing reads its words now.
    #[inline(always)]
    unsafe fn keep(self, index: u32, &Words([low, high, ..]): &Words) {
        let (word, two) = self.place(index);
        // SAFETY: the caller's promise.
        unsafe {
            if self.words > 0 {
                word.write(low);
                if two {
                    word.add(1).write(high);
                }
            }
        }
    }
}

#[inline(never)]
unsafe fn send_many(
    first: *const Cell,
    tag: u64,
    readers: u32,
    part: *mut u32,
    words: u32,
    flags: u32,
    failure: u64,
) {
    let (readers, part) = ([0, readers], Parts { first: part, words });
    let cells = Cells {
        first,
        tag,
        readers,
    };
    // SAFETY: the caller passes this block's part, and its cells.
    spread(part.cells() as usize, |index| unsafe {
        part.send(cells, index as u32, flags, failure)
    });
}

/// Reads `count` cells into `parts`, and returns the largest failure among them, or zero. It gives
/// up when the grid is over; and if there is a `deadline`, then or when the lease must leave.
///
/// # Safety
/// As for [`Parts::keep`], for each of the cells. If they have readers, rank 0 is the first.
#[inline(always)]
pub unsafe fn collect(
    block: &BlockState,
    cells: Cells,
    count: u32,
    parts: Parts,
    deadline: u64,
) -> Option<u64> {
    let (
        Cells {
            first,
            tag,
            readers,
        },
        Parts { first: to, words },
    ) = (cells, parts);
    // SAFETY: the caller's promise.
    let worst =
        unsafe { collect_or_max(block, first, tag, readers[1], count, to, words, deadline) };
    (worst != u64::MAX).then_some(worst)
}

/// Takes and returns only scalars, which keeps its callers off the stack.
#[inline(never)]
#[allow(clippy::too_many_arguments, reason = "see above")]
unsafe fn collect_or_max(
    block: &BlockState,
    first: *const Cell,
    tag: u64,
    readers: u32,
    count: u32,
    to: *mut u32,
    words: u32,
    deadline: u64,
) -> u64 {
    let (readers, parts) = ([0, readers], Parts { first: to, words });
    let cells = Cells {
        first,
        tag,
        readers,
    };
    collect_with(
        block.on_chip(),
        cells,
        count,
        deadline,
        #[inline(always)]
        // SAFETY: the caller's promise.
        |index, cell| unsafe { parts.keep(index, cell) },
    )
}

/// Like [`collect`], but it gives each cell with data to `keep`, and gives up with `u64::MAX`.
#[inline(always)]
pub fn collect_with(
    block: &BlockState,
    cells: Cells,
    count: u32,
    deadline: u64,
    keep: impl Fn(u32, &Words),
) -> u64 {
    let mut last_look = false;
    loop {
        let mut missing = false;
        pipeline::<4, Words>(
            count as usize,
            |index| match last_look {
                true => cells.read_any_copy(index as u32),
                false => cells.read(index as u32),
            },
            #[inline(always)]
            |index, cell| match cells.difference(&cell) {
                0 => keep(index as u32, &cell),
                FAILED => {
                    let failure = u64::from(cell.0[0]) | u64::from(cell.0[1]) << 32;
                    block.grid.failure.fetch_max(failure, Relaxed);
                }
                _ => missing = true,
            },
        );
        if !workers::any(missing) {
            break;
        }
        if last_look {
            return u64::MAX;
        }
        give_way(block);
        // Followers that find a newer lease in the baton do not join.
        let given_up =
            || block.orders.retiring.load(Relaxed) != 0 || Baton::read(block).lost(block);
        let late = || deadline != NEVER && (given_up() || now_ns() > deadline);
        last_look = workers::any(workers::first() && (closed(block) || late()));
        if last_look {
            // Another block may have seen every cell and gone on, before this block saw them.
            acquire();
        }
    }
    let worst = block.grid.failure.load(Relaxed);
    if worst != 0 {
        workers::sync();
        block.grid.failure.store(0, Relaxed);
    }
    worst
}

/// This thread's index from the end. Small loops leave the last warps idle, so those reach an
/// exchange first.
#[inline(always)]
fn last_first() -> u32 {
    THREADS - 1 - workers::thread() as u32
}

/// Tries for a while to read `count` cells, `DEPTH` in each thread, and tells whether it did.
///
/// # Safety
/// As for [`collect`].
#[inline(always)]
pub unsafe fn collect_quickly<const DEPTH: usize>(cells: Cells, count: u32, parts: Parts) -> bool {
    let (thread, mut missing) = (last_first(), count > DEPTH as u32 * THREADS);
    if thread < count {
        // Past the end a thread repeats its first cell, which is cheaper than a branch.
        let mut indices = [thread; DEPTH];
        for (step, index) in indices.iter_mut().enumerate() {
            let further = thread + step as u32 * THREADS;
            *index = if further < count { further } else { thread };
        }
        match cells.poll(indices, QUICK_TRIES) {
            Some(seen) => {
                for (&index, cell) in indices.iter().zip(&seen) {
                    // SAFETY: the caller's promise.
                    unsafe { parts.keep(index, cell) };
                }
            }
            None => missing = true,
        }
    }
    !workers::any(missing)
}

/// The `exchange` service. After a panic in any block it calls `abort`.
///
/// # Safety
/// As for that service.
#[inline(always)]
pub unsafe fn exchange(
    block: &BlockState,
    cells: Cells,
    parts: Parts,
    flags: u32,
    failure: u64,
    abort: Abort,
) -> u64 {
    let (each, rank) = (parts.cells(), block.info().rank);
    let listens = flags & TO_LEADER == 0 || rank == 0;
    let all = each * block.info().launch.grid_blocks;
    let count = if listens { all } else { 0 };
    let ours = if flags & TO_LEADER == 0 {
        cells
    } else {
        cells.for_leader()
    };
    let (ours, thread, mut worst) = (ours.skip(rank * each), last_first(), failure);
    let first = parts.first.wrapping_add((rank * parts.words) as usize);
    let own = Parts { first, ..parts };
    if block.sync_finds_panic(false) {
        abort(block);
    }
    cells.used(block);
    // SAFETY: the caller's promise; each cell is sent by one thread, and kept by one.
    unsafe {
        // The size of a part is usually a constant, which leaves one arm of each choice.
        if each > THREADS {
            send_many(
                ours.first,
                ours.tag,
                ours.readers[1],
                own.first,
                own.words,
                flags,
                failure,
            );
        } else if thread < each {
            own.send(ours, thread, flags, failure);
        }
        let done = match each {
            ..=4 => collect_quickly::<1>(cells, count, parts),
            _ => collect_quickly::<5>(cells, count, parts),
        };
        if !done {
            cold_path();
            worst = collect(block, cells, count, parts, NEVER).unwrap_or_else(|| abort(block));
        }
    }
    if flags & FENCE != 0 && listens {
        acquire();
    }
    worst
}
