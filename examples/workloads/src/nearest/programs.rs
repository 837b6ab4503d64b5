//! The search's program for each size of shard. A GPU build has one: the largest, or the one that
//! its line of `ptx.list` names. Only the largest has scratch for a batch of queries.

macro_rules! program {
    ($module:ident, $per_block:expr, $most_blocks:expr, $batch:expr) => {
        pub mod $module {
            use super::super::{Entry, NEIGHBOURS, Neighbour, Query, Row, search, store};

            pub const PER_BLOCK: usize = $per_block;
            pub const MOST_BLOCKS: usize = $most_blocks;

            warpmail::program! {
                /// The index's program.
                pub struct Index {
                    shard: [Entry; PER_BLOCK],
                    scratch: warpmail::nn::top_k_scratch(NEIGHBOURS, $batch, PER_BLOCK, MOST_BLOCKS),
                    max_batch: $batch,
                }
                /// The ten nearest vectors, nearest first, and among equals the lowest id first.
                grid Search(Query) -> [Neighbour; NEIGHBOURS] = search::<_, PER_BLOCK, MOST_BLOCKS, $batch>, batched;
                /// Adds or replaces vectors. A search sees all of them or none, and a bad id stores none.
                grid Store([Row]) -> () = store;
            }
        }
    };
}

#[cfg(not(any(variant = "192", variant = "64", variant = "24")))]
program!(of_256, 256, 128, 4);
// For 163 KiB of shared memory, as on an A100.
#[cfg(any(not(target_arch = "nvptx64"), variant = "192"))]
program!(of_192, 192, 128, 1);
// For 99 KiB, as on an L4.
#[cfg(any(not(target_arch = "nvptx64"), variant = "64"))]
program!(of_64, 64, 128, 1);
// For 64 KiB, as on a T4.
#[cfg(any(not(target_arch = "nvptx64"), variant = "24"))]
program!(of_24, 24, 48, 1);
