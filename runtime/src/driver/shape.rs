//! The size of a launch.

use super::api::{Handle, LaunchConfig};

const CLUSTER_DIMENSION: u64 = 4;

#[derive(Clone, Copy)]
pub struct Shape {
    pub blocks: u32,
    pub threads: (u32, u32),
    pub shared_bytes: u32,
    /// Whether the blocks are one cluster.
    pub cluster: bool,
}

impl Shape {
    pub(super) fn cluster_attribute(self) -> [u64; 9] {
        let (x_and_y, z) = (u64::from(self.blocks) | 1 << 32, 1);
        [CLUSTER_DIMENSION, x_and_y, z, 0, 0, 0, 0, 0, 0]
    }

    /// The result points at `attribute`, which is this shape's.
    pub(super) fn config(self, stream: Handle, attribute: &[u64; 9]) -> LaunchConfig {
        LaunchConfig {
            blocks: [self.blocks, 1, 1],
            threads: [self.threads.0, self.threads.1, 1],
            shared_bytes: self.shared_bytes,
            stream,
            attributes: attribute,
            attribute_count: self.cluster.into(),
        }
    }
}
