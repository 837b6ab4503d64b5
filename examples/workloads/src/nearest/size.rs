//! How large an index a GPU can hold.

use anyhow::{Result, ensure};
use warpmail::DeviceInfo;

use super::handlers::programs::{of_24, of_64, of_192, of_256};
use crate::variant::{Variant, first_that_fits};

/// The most vectors in an index, on any GPU.
pub const MOST_VECTORS: usize = of_256::MOST_BLOCKS * of_256::PER_BLOCK;
/// With this many left free, the 132 SMs of an H100 hold 128 blocks and the one lane.
pub(super) const SPARE_SMS: usize = 3;

/// A build of the search, and the blocks that it can have.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// The build.
    pub variant: Variant,
    /// The vectors in each block's shard.
    pub per_block: usize,
    /// The most blocks in the grid.
    pub most_blocks: usize,
}

macro_rules! size {
    ($module:ident, $ptx:expr) => {
        Size {
            // SAFETY: `ptx.list` has that file compiled from that module.
            variant: unsafe { Variant::new::<$module::Index>(include_str!($ptx)) },
            per_block: $module::PER_BLOCK,
            most_blocks: $module::MOST_BLOCKS,
        }
    };
}

/// Every build, largest first, with the blocks that its scratch has room for.
pub static SIZES: [Size; 4] = [
    size!(of_256, "../../ptx/nearest.ptx"),
    size!(of_192, concat!(env!("OUT_DIR"), "/nearest_192.ptx")),
    size!(of_64, concat!(env!("OUT_DIR"), "/nearest_64.ptx")),
    size!(of_24, concat!(env!("OUT_DIR"), "/nearest_24.ptx")),
];

impl Size {
    /// The largest that fits `gpu`, or the CPU backend if that is `None`.
    pub fn largest_for(gpu: Option<&DeviceInfo>) -> Result<Self> {
        Ok(first_that_fits(&SIZES, |size| size.variant.shared_bytes, gpu)?.within_sms_of(gpu))
    }

    /// The same build, with no more blocks than `gpu` has SMs for.
    pub fn within_sms_of(self, gpu: Option<&DeviceInfo>) -> Self {
        self.beside_lanes(gpu, 1)
    }

    /// The same where `lanes` take an SM each.
    pub fn beside_lanes(self, gpu: Option<&DeviceInfo>, lanes: usize) -> Self {
        let free = gpu.map_or(usize::MAX, |gpu| {
            gpu.sm_count().saturating_sub(SPARE_SMS + lanes)
        });
        Self {
            most_blocks: free.clamp(1, self.most_blocks),
            ..self
        }
    }

    /// The most vectors in an index of this size.
    pub fn most_vectors(&self) -> usize {
        self.most_blocks * self.per_block
    }

    pub(super) fn check(&self, count: usize) -> Result<()> {
        let (most, blocks, per_block) = (self.most_vectors(), self.most_blocks, self.per_block);
        ensure!(
            (1..=MOST_VECTORS).contains(&count),
            "an index holds 1 to {most} vectors, not {count}"
        );
        ensure!(
            count <= most,
            "this GPU has room for {most} vectors, {per_block} on each of {blocks} SMs, and not for {count}: lower --vectors"
        );
        Ok(())
    }
}
