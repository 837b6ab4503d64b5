//! An exchange in steps, so that a block can work between sending its cells and reading the others'.
//!
//! It is inlined into the program, where the counts are constants. It carries no failures. It makes no
//! call that returns, since the code around one takes a hundred cycles even when it is skipped.

use core::hint::{cold_path, select_unpredictable};

use crate::abi::GRID_COPIES;
use crate::platform::{self, cluster, opaque, warp, workers};
use crate::serve::grid::cells::{AREA, Cells};
use crate::serve::grid::exchange::{Abort, give_way};
use crate::serve::grid::members::closed;
use crate::serve::lease::block::BlockState;
use crate::wire::{Cell, Words, acquire};

const THREADS: u32 = workers::THREADS as u32;
/// From one copy in device memory to the next, and the fewest cells that are worth copies.
const STRIDE: u32 = AREA / GRID_COPIES;
const FEWEST_COPIED: u32 = if THREADS > 1 { 64 } else { 1 };
/// Reads of a cell between two looks at whether the grid is over.
const TRIES: u32 = if THREADS > 1 { 64 } else { 1 };

/// The copies of an exchange's cells: one in each block of a cluster, or some in device memory.
#[derive(Clone, Copy)]
pub struct Copies {
    in_cluster: bool,
    /// The first in device memory, and this block's own in a cluster.
    far: *const Cell,
    near: *const Cell,
    in_device: u32,
    count: u32,
}

impl Copies {
    #[inline(always)]
    pub fn new(block: &BlockState, tag: u64, cells: u32) -> Self {
        let (in_cluster, [far, near]) = Cells::areas(block, tag, cells);
        let copied = (FEWEST_COPIED..=STRIDE).contains(&cells);
        let in_device = select_unpredictable(copied, GRID_COPIES, 1);
        let blocks = block.info().launch.grid_blocks;
        Self {
            in_cluster,
            far,
            near,
            in_device,
            count: select_unpredictable(in_cluster, blocks, in_device.min(blocks)),
        }
    }

    /// The first cell of `copy`.
    #[inline(always)]
    fn get(self, copy: u32) -> *const Cell {
        let far = self.far.wrapping_add((copy * STRIDE) as usize);
        select_unpredictable(self.in_cluster, cluster::in_block(self.near, copy), far)
    }

    /// The `exchange_target` service.
    #[inline(always)]
    pub fn target(self, index: u32, copy: u32) -> *const Cell {
        let cell = self.get(copy).wrapping_add(index as usize);
        select_unpredictable(copy < self.count, cell, core::ptr::null())
    }

    /// The first cell of the one that block `rank` reads.
    #[inline(always)]
    fn own(self, rank: u32) -> *const Cell {
        let far = (self.far).wrapping_add(((rank & (self.in_device - 1)) * STRIDE) as usize);
        select_unpredictable(self.in_cluster, self.near, far)
    }
}

/// The `exchange_receive` service. After a panic in any block it calls `abort`.
///
/// # Safety
/// As for that service.
#[inline(always)]
pub unsafe fn receive(block: &BlockState, tag: u64, count: u32, to: [u32; 2], abort: Abort) {
    // The first warps send, so the last ones are here first. They poll whole, and so never split.
    let (thread, mut missing) = (THREADS - 1 - workers::thread() as u32, false);
    if thread < count.next_multiple_of(32) {
        let run = Run {
            copies: Copies::new(block, tag, count),
            tag,
            count,
            to,
        };
        if thread == 0 {
            block.grid.tag.set(tag);
        }
        // SAFETY: the caller's promise.
        unsafe {
            missing = match count.div_ceil(THREADS) {
                ..=1 => !run.receive::<1>(block, thread),
                2 => !run.receive::<2>(block, thread),
                rounds => !(0..rounds.div_ceil(3)).all(
                    #[inline(always)]
                    |round| run.receive::<3>(block, round * 3 * THREADS + thread),
                ),
            }
        }
    }
    if workers::any(missing) {
        abort(block);
    }
}

#[derive(Clone, Copy)]
struct Run {
    copies: Copies,
    tag: u64,
    count: u32,
    to: [u32; 2],
}

impl Run {
    /// A warp receives `DEPTH` cells in each thread, from `first` on, unless the grid ends without them.
    #[inline(always)]
    unsafe fn receive<const DEPTH: usize>(self, block: &BlockState, first: u32) -> bool {
        let index = |step: usize| first + step as u32 * THREADS;
        let (mut cells, mut seen) = (
            self.copies.own(block.info().rank),
            [Words::default(); DEPTH],
        );
        let (mut tries, mut last_looks) = (TRIES, 0);
        loop {
            platform::keep_rolled();
            let (polled, mut stale) = (Cells::single(cells, self.tag), 0);
            // Past the end a thread reads the last cell, which is cheaper than a branch.
            for (step, cell) in seen.iter_mut().enumerate() {
                *cell = polled.read(index(step).min(self.count - 1));
            }
            for cell in &seen {
                stale |= polled.difference(cell);
            }
            if !warp::any(stale != 0) {
                break;
            }
            tries = opaque(tries - 1);
            if tries > 0 {
                continue;
            }
            cold_path();
            give_way(block);
            tries = TRIES;
            if warp::any(last_looks > 0 || closed(block)) {
                // Another block may have seen every cell of its own copy, and gone on.
                acquire();
                if last_looks == self.copies.count {
                    return false;
                }
                (cells, last_looks, tries) = (self.copies.get(last_looks), last_looks + 1, 1);
            }
        }
        for (step, &Words([low, high, ..])) in seen.iter().enumerate() {
            let place = |to: u32| {
                block
                    .scratch()
                    .wrapping_add((to + 8 * index(step)) as usize)
            };
            let data = u64::from(low) | u64::from(high) << 32;
            // SAFETY: the caller gives room for all cells, and each belongs to one thread.
            unsafe {
                if index(step) < self.count {
                    place(self.to[0]).cast::<u64>().write(data);
                }
                if (index(step) < self.count) & (self.to[1] != self.to[0]) {
                    place(self.to[1]).cast::<u64>().write(data);
                }
            }
        }
        true
    }
}
