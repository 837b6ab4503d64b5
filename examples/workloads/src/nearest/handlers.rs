//! An exact search in which each block keeps 256 vectors in its shard, one for each thread.

use core::array::from_fn;

use warpmail::{Failure, Grid, Shared};

#[path = "select.rs"]
mod select;

/// Numbers in a vector.
pub const DIMENSIONS: usize = 128;
/// Neighbours in a reply.
pub const NEIGHBOURS: usize = 10;
/// Vectors in a block.
pub const PER_BLOCK: usize = 256;
/// The most blocks that a search has room for.
pub const MOST_BLOCKS: usize = 128;
/// The handlers' error code for an id that no block holds.
pub const NO_SUCH_ID: u32 = 1;
/// The handlers' error code for a grid of more than [`MOST_BLOCKS`].
pub const TOO_MANY_BLOCKS: u32 = 2;
/// In place of a distance's bits: no vector has been stored under this id.
const ABSENT: u32 = u32::MAX;

/// A stored vector or a query.
pub type Vector = [f32; DIMENSIONS];

warpmail::message! {
    /// A vector to store.
    pub struct Row {
        /// Its place, below 256 times the blocks.
        pub id: u32,
        /// Its numbers.
        pub vector: Vector,
    }

    /// One result of a search.
    pub struct Neighbour {
        /// The vector's id.
        pub id: u32,
        /// The square of its Euclidean distance from the query.
        pub distance: f32,
    }

    /// A vector in a shard. Its odd number of 16-byte pieces spreads threads over the banks.
    #[repr(align(16))]
    pub struct Entry {
        vector: Vector,
        present: [u32; 4],
    }
}

impl Neighbour {
    /// Whether this is a vector. A search among fewer than ten fills its reply up with others.
    pub fn is_present(&self) -> bool {
        self.distance.to_bits() != ABSENT
    }
}

fn store(cx: &mut Grid<Index>, rows: &[Row], _: Shared<()>) -> Result<(), Failure> {
    let highest = cx.reduce(0..rows.len(), 0, |row| rows[row].id, u32::max);
    if highest as usize >= cx.blocks() * PER_BLOCK {
        return Err(Failure::new(NO_SUCH_ID));
    }
    let mut nothing = cx.scratch::<u32>(0)?;
    cx.gather(&mut nothing, |block, rank, mut shard, _| {
        for row in rows
            .iter()
            .filter(|row| row.id as usize / PER_BLOCK == rank)
        {
            let mut entry = shard.part(|shard| &shard[row.id as usize % PER_BLOCK]);
            block.for_each(&mut entry.part(|entry| &entry.vector[..]), |at, x| {
                *x = row.vector[at]
            });
            block.once(&mut entry, |entry| entry.present[0] = 1);
        }
        Ok(())
    })
}

#[inline(always)]
fn distance(a: &Vector, b: &Vector) -> f32 {
    let mut sums = [0.0; 4];
    // Two loops, each short enough for the compiler to unroll.
    for (a, b) in a.as_chunks::<32>().0.iter().zip(b.as_chunks::<32>().0) {
        for (a, b) in a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0) {
            sums = from_fn(|at| {
                let gap = a[at] - b[at];
                // A CPU without the instruction would call a library for it.
                if cfg!(target_arch = "nvptx64") {
                    gap.mul_add(gap, sums[at])
                } else {
                    gap * gap + sums[at]
                }
            });
        }
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

/// Candidates are keys: a distance's bits, which sort as it does, above an id to break ties.
#[inline(always)]
fn search(
    cx: &mut Grid<Index>,
    query: &Vector,
    mut out: Shared<[Neighbour; NEIGHBOURS]>,
) -> Result<(), Failure> {
    let blocks = cx.blocks();
    if blocks > MOST_BLOCKS {
        return Err(Failure::new(TOO_MANY_BLOCKS));
    }
    let mut best = cx.scratch::<u64>(blocks * NEIGHBOURS)?;
    // SAFETY: only the replying block goes on, to a selection of its own.
    let replies = unsafe {
        cx.raw_gather_last(&mut best, |block, rank, shard, mut part| {
            let mut keys = block.scratch::<u64>(PER_BLOCK)?;
            block.for_each(&mut keys, |at, key| {
                let bits = distance(&shard[at].vector, query).to_bits();
                let bits = if shard[at].present[0] == 0 {
                    ABSENT
                } else {
                    bits
                };
                *key = u64::from(bits) << 32 | (rank * PER_BLOCK + at) as u64;
            });
            select::smallest::<1, 8, _>(block, &keys, &mut part, |key| key)
        })?
    };
    if !replies {
        return Ok(());
    }
    let neighbour = |key: u64| Neighbour {
        id: key as u32,
        distance: f32::from_bits((key >> 32) as u32),
    };
    select::smallest::<NEIGHBOURS, 4, _>(cx, &best, &mut out.part(|out| &out[..]), neighbour)
}

warpmail::program! {
    /// The index's program.
    pub struct Index {
        shard: [Entry; PER_BLOCK],
        scratch: 16384,
    }
    /// Adds or replaces vectors. A search sees all of them or none, and a bad id stores none.
    grid Store([Row]) -> () = store;
    /// The ten nearest vectors, nearest first, and among equals the lowest id first.
    grid Search(Vector) -> [Neighbour; NEIGHBOURS] = search;
}
