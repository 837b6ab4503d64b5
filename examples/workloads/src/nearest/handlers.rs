//! An exact search in which each block keeps up to 256 vectors in its shard, one for each thread.
#![forbid(unsafe_code)]

use core::array::from_fn;

#[cfg(target_arch = "nvptx64")]
use warpmail::Float as _;
use warpmail::nn::Ranked;
use warpmail::{Failure, Grid, Handlers, Shared};

#[path = "programs.rs"]
pub mod programs;

/// Numbers in a vector.
pub const DIMENSIONS: usize = 128;
/// Neighbours in a reply.
pub const NEIGHBOURS: usize = 10;
/// The handlers' error code for an id that no block holds.
pub const NO_SUCH_ID: u32 = 1;
/// The handlers' error code for a grid of more blocks than the scratch has room for.
pub const TOO_MANY_BLOCKS: u32 = 2;
/// In place of a distance's bits: no vector has been stored under this id.
const ABSENT: u32 = u32::MAX;

/// A stored vector or a query.
pub type Vector = [f32; DIMENSIONS];

warpmail::message! {
    /// A vector to store.
    pub struct Row {
        /// Its place, below the vectors in a block times the blocks.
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

    /// Four numbers of a vector, which a thread reads at once.
    #[repr(align(16))]
    pub struct Piece {
        numbers: [f32; 4],
    }

    /// A vector to search for. Make it with `into`.
    pub struct Query {
        pieces: [Piece; DIMENSIONS / 4],
    }

    /// A vector in a shard. Its odd number of pieces spreads the threads over the memory's banks.
    pub struct Entry {
        pieces: [Piece; DIMENSIONS / 4],
        present: [u32; 4],
    }
}

#[inline(always)]
fn piece(vector: &Vector, at: usize) -> Piece {
    Piece {
        numbers: vector.as_chunks().0[at],
    }
}

impl From<&Vector> for Query {
    #[inline]
    fn from(vector: &Vector) -> Self {
        Self {
            pieces: from_fn(|at| piece(vector, at)),
        }
    }
}

impl Neighbour {
    /// Whether this is a vector. A search among fewer than ten fills its reply up with others.
    pub fn is_present(&self) -> bool {
        self.distance.to_bits() != ABSENT
    }
}

fn store<P: Handlers<Shard = [Entry; PER_BLOCK]>, const PER_BLOCK: usize>(
    cx: &mut Grid<P>,
    rows: &[Row],
    _: Shared<()>,
) -> Result<(), Failure> {
    let highest = cx.reduce(0..rows.len(), 0, |row| rows[row].id, u32::max);
    if highest as usize >= cx.blocks() * PER_BLOCK {
        return Err(Failure::new(NO_SUCH_ID));
    }
    cx.for_each_shard(|block, rank, mut shard| {
        for row in rows
            .iter()
            .filter(|row| row.id as usize / PER_BLOCK == rank)
        {
            let mut entry = shard.part(|shard| &shard[row.id as usize % PER_BLOCK]);
            block.for_each(&mut entry.part(|entry| &entry.pieces[..]), |at, to| {
                *to = piece(&row.vector, at)
            });
            block.once(&mut entry, |entry| entry.present[0] = 1);
        }
        Ok(())
    })
}

/// Minus the distance from each query, or NaN if there is no vector. The entry is read once for all.
#[inline(always)]
fn closeness<const COUNT: usize>(entry: &Entry, queries: [&Query; COUNT]) -> [f32; COUNT] {
    let mut sums = [[0.0_f32; 4]; COUNT];
    // Short loops, which the compiler unrolls.
    for quarter in 0..DIMENSIONS / 32 {
        for at in 0..8 {
            let a = entry.pieces[8 * quarter + at];
            for query in 0..COUNT {
                let (b, sums) = (queries[query].pieces[8 * quarter + at], &mut sums[query]);
                *sums = from_fn(|at| {
                    let gap = a.numbers[at] - b.numbers[at];
                    // A CPU without the instruction would call a library for it.
                    if cfg!(target_arch = "nvptx64") {
                        gap.mul_add(gap, sums[at])
                    } else {
                        gap * gap + sums[at]
                    }
                });
            }
        }
    }
    sums.map(|[a, b, c, d]| match entry.present[0] {
        0 => f32::NAN,
        _ => -((a + b) + (c + d)),
    })
}

/// A query that comes alone gets code of its own, which does no work for others.
#[inline(always)]
fn search<
    P: Handlers<Shard = [Entry; PER_BLOCK]>,
    const PER_BLOCK: usize,
    const MOST_BLOCKS: usize,
    const BATCH: usize,
>(
    cx: &mut Grid<P>,
    queries: &[Query],
    out: Shared<[[Neighbour; NEIGHBOURS]]>,
) -> Result<(), Failure> {
    if cx.blocks() > MOST_BLOCKS {
        Err(Failure::new(TOO_MANY_BLOCKS))
    } else if BATCH == 1 || queries.len() == 1 {
        search_for::<P, PER_BLOCK, 1>(cx, &queries[..1], out)
    } else {
        search_for::<P, PER_BLOCK, BATCH>(cx, queries, out)
    }
}

#[inline(always)]
fn search_for<
    P: Handlers<Shard = [Entry; PER_BLOCK]>,
    const PER_BLOCK: usize,
    const MOST: usize,
>(
    cx: &mut Grid<P>,
    queries: &[Query],
    mut out: Shared<[[Neighbour; NEIGHBOURS]]>,
) -> Result<(), Failure> {
    // A short batch repeats its last query, which is cheaper than a branch.
    let padded: [&Query; MOST] = from_fn(|at| &queries[at.min(queries.len() - 1)]);
    let best = cx.top_k_of_shards::<NEIGHBOURS, MOST>(PER_BLOCK, |shard, at| {
        closeness(&shard[at], padded)
    })?;
    cx.for_each(&mut out.part(|out| out.as_flattened()), |at, neighbour| {
        let Ranked { index, score } = best.as_flattened()[at];
        let distance = if score.is_nan() {
            f32::from_bits(ABSENT)
        } else {
            score.abs()
        };
        *neighbour = Neighbour {
            id: index,
            distance,
        };
    });
    Ok(())
}
