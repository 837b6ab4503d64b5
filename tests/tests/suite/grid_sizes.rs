//! The largest grid that the tests ask for. `isolated/cards.rs` checks it on smaller GPUs.

use warpmail::DeviceInfo;

/// 64 blocks, or as many as `gpu` has room for beside one lane and the four spare SMs.
pub fn large_grid(gpu: Option<&DeviceInfo>) -> u32 {
    gpu.map_or(64, |gpu| (gpu.sm_count() as u32 - 5).min(64))
}
