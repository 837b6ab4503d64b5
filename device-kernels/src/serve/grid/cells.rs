//! The cells through which the blocks of a grid talk, in device memory or in a cluster's shared memory.
//!
//! A cell has 8 bytes and a 64-bit tag, so one read brings both data and signal, and a tag never
//! comes round again. All blocks count tags in step.

use crate::abi::EXCHANGE_BYTES;
use crate::platform::{self, cluster, opaque, workers};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::grid_state::{CLUSTER_EXCHANGE, CLUSTER_JOIN, CLUSTER_REQUEST};
use crate::wire::{Cell, Common, Words};

/// The cells of one area of device memory.
pub const AREA: u32 = EXCHANGE_BYTES as u32 / 8;
/// On a cell's tag: the cell holds the outcome of a block that failed.
pub const FAILED: u64 = 1 << 63;

/// A run of cells, and the tag that they are to carry.
#[derive(Clone, Copy)]
pub struct Cells {
    pub first: *const Cell,
    pub tag: u64,
    /// In a cluster each reader has its own copy, and these are their ranks, from and below.
    /// Zeros mean that all read the one in device memory.
    pub readers: [u32; 2],
}

impl Cells {
    /// The cells from `at` on in device memory. A barrier must part this from the last
    /// [`Cells::used`], and another from the next.
    #[inline(always)]
    fn in_device(block: &BlockState, at: impl Fn(u64) -> u32) -> Self {
        let tag = block.grid.tag.get() + 1;
        Self::single(device_cells(block), tag).skip(at(tag))
    }

    /// The same in a cluster, for the ranks from `first_reader` on.
    #[inline(always)]
    fn in_cluster(block: &BlockState, at: impl Fn(u64) -> u32, first_reader: u32) -> Self {
        let (first, tag) = (own_cells(block), block.grid.tag.get() + 1);
        let readers = [first_reader, block.info().launch.grid_blocks];
        Self {
            first,
            tag,
            readers,
        }
        .skip(at(tag))
    }

    /// Cells in device memory, or ones that are only to be read.
    #[inline(always)]
    pub fn single(first: *const Cell, tag: u64) -> Self {
        let readers = [0; 2];
        Self {
            first,
            tag,
            readers,
        }
    }

    /// Consecutive exchanges alternate between two areas. A block can only be two exchanges ahead
    /// of another once that one has read the first. This one has `count` cells in all.
    #[inline(always)]
    pub fn for_exchange(block: &BlockState, count: u32) -> Self {
        if block.clustered() && count <= CLUSTER_EXCHANGE {
            return Self::in_cluster(block, cluster_area, 0);
        }
        Self::in_device(block, device_area)
    }

    /// Whether the exchange of `tag` is in a cluster's memory, and its first cell if not and if so.
    #[inline(always)]
    pub fn areas(block: &BlockState, tag: u64, count: u32) -> (bool, [*const Cell; 2]) {
        let far = device_cells(block).wrapping_add(device_area(tag) as usize);
        let near = own_cells(block).wrapping_add(cluster_area(tag) as usize);
        (block.clustered() & (count <= CLUSTER_EXCHANGE), [far, near])
    }

    /// The end of a request has an area of its own, since it may follow an exchange that only the
    /// leader waited for. So it need not use up its tag.
    #[inline(always)]
    pub fn for_join(block: &BlockState) -> Self {
        match block.clustered() {
            true => Self::in_cluster(block, |_| CLUSTER_REQUEST, 0).for_leader(),
            false => Self::in_device(block, |_| 2 * AREA),
        }
    }

    /// The leader's permit for the next request, and then each follower's answer.
    #[inline(always)]
    pub fn for_permit(block: &BlockState) -> Self {
        Self::in_device(block, |_| 2 * AREA + AREA / 2)
    }

    /// For a request of `count` cells.
    #[inline(always)]
    pub fn for_request(block: &BlockState, count: u32) -> Self {
        match block.clustered() && count <= CLUSTER_REQUEST {
            true => Self::in_cluster(block, |_| 0, 1),
            false => Self::in_device(block, |_| 3 * AREA),
        }
    }

    #[inline(always)]
    pub fn skip(self, count: u32) -> Self {
        let first = self.first.wrapping_add(count as usize);
        Self { first, ..self }
    }

    /// The same cells, if only the leader reads them.
    #[inline(always)]
    pub fn for_leader(self) -> Self {
        let readers = [0, self.readers[1].min(1)];
        Self { readers, ..self }
    }

    /// Where the leader reads the first of them.
    #[inline(always)]
    pub fn in_leader(self) -> *const Cell {
        match platform::has_cluster() && self.readers[1] != 0 {
            true => cluster::in_block(self.first, 0),
            false => self.first,
        }
    }

    /// The same cells with the next tag, for an area that does not alternate.
    #[inline(always)]
    pub fn next(self, block: &BlockState) -> Self {
        let tag = block.grid.tag.get() + 1;
        Self { tag, ..self }
    }

    /// The same cells, for a block that sends its failure in place of data.
    #[inline(always)]
    pub fn failed(self) -> Self {
        let tag = self.tag | FAILED;
        Self { tag, ..self }
    }

    #[inline(always)]
    pub fn used(self, block: &BlockState) {
        if workers::first() {
            block.grid.tag.set(self.tag);
        }
    }

    #[inline(always)]
    pub fn read(self, index: u32) -> Words {
        // SAFETY: callers stay within the count that they asked for, or else within the area.
        unsafe { &*self.first.add(index as usize) }.load_between_blocks()
    }

    /// Like [`Cells::read`], but it also finds a cell that has reached only another reader so far.
    #[inline(always)]
    pub fn read_any_copy(self, index: u32) -> Words {
        let (mut found, [mut rank, end]) = (self.read(index), self.readers);
        while platform::has_cluster() && rank < end && self.difference(&found) & !FAILED != 0 {
            platform::keep_rolled();
            let cell = cluster::in_block(self.first.wrapping_add(index as usize), rank);
            // SAFETY: as in `post`.
            (found, rank) = (unsafe { &*cell }.load_between_blocks(), rank + 1);
        }
        found
    }

    #[inline(always)]
    pub fn post(self, index: u32, [low, high]: [u32; 2]) {
        let words = Words([low, high, self.tag as u32, (self.tag >> 32) as u32]);
        let (cell, [mut rank, end]) = (self.first.wrapping_add(index as usize), self.readers);
        if !platform::has_cluster() || end == 0 {
            // SAFETY: see `read`.
            return unsafe { &*cell }.store_between_blocks(words);
        }
        while rank < end {
            platform::keep_rolled();
            // Eight at a time, since a jump takes as long as several stores.
            for step in 0..8 {
                if rank + step < end {
                    // SAFETY: the same, and a block of a cluster stays until the others have finished.
                    unsafe { &*cluster::in_block(cell, rank + step) }.store_between_blocks(words);
                }
            }
            rank += 8;
        }
    }

    /// Reads the cell at each of `indices` together, until all carry the tag, for as long as
    /// `tries` reads of device memory take.
    #[inline(always)]
    pub fn poll<const N: usize>(self, indices: [u32; N], mut tries: u32) -> Option<[Words; N]> {
        if platform::has_cluster() && self.readers[1] != 0 {
            tries *= 16;
        }
        loop {
            let (mut cells, mut stale) = ([Words::default(); N], 0);
            for (cell, &index) in cells.iter_mut().zip(&indices) {
                *cell = self.read(index);
            }
            for cell in &cells {
                stale |= self.difference(cell);
            }
            tries = opaque(tries - 1);
            if (stale == 0) | (tries == 0) {
                return (stale == 0).then_some(cells);
            }
        }
    }

    /// Zero if `cell` carries the tag, and [`FAILED`] if it does so for a failure.
    #[inline(always)]
    pub fn difference(self, &Words([_, _, low, high]): &Words) -> u64 {
        (u64::from(low) | u64::from(high) << 32) ^ self.tag
    }
}

#[inline(always)]
fn device_area(tag: u64) -> u32 {
    tag as u32 % 2 * AREA
}

#[inline(always)]
fn cluster_area(tag: u64) -> u32 {
    CLUSTER_REQUEST + CLUSTER_JOIN + tag as u32 % 2 * CLUSTER_EXCHANGE
}

#[inline(always)]
fn device_cells(block: &BlockState) -> *const Cell {
    (block.info().launch.common as *const Common)
        .wrapping_add(1)
        .cast()
}

/// The cells in this block's shared memory, which the others of its cluster write.
#[inline(always)]
fn own_cells(block: &BlockState) -> *const Cell {
    #[cfg(target_arch = "nvptx64")]
    return block.grid_room().cluster_cells().cast();
    #[cfg(not(target_arch = "nvptx64"))]
    {
        let info = block.info();
        let end = info.launch.common as usize + info.launch.sizes.common_bytes(true);
        let first = end.next_multiple_of(crate::wire::Launch::EMULATED_CLUSTER_BYTES);
        cluster::in_block(first as *const Cell, info.rank)
    }
}
