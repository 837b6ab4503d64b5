//! What launches a program's leases, and whether as a cluster.

use std::any::Any;
use std::sync::Arc;

use warpmail_device::abi::BLOCK_THREADS;
use warpmail_device::wire::Launch;

use crate::backend::sms_in_use;
use crate::driver::{Kernel, LoadedModule, Shape, Stream};
use crate::error::Result;
use crate::settings::Settings;

pub struct Entry {
    serve: Kernel,
    shared_bytes: u32,
    device: usize,
    /// How many of the grid's clusters the GPU can hold; zero if it is not to run as one.
    most_clusters: usize,
    _module: Arc<LoadedModule>,
    /// Kept, since freeing it would pause the runtime once more.
    pub loader: Option<Box<dyn Any + Send + Sync>>,
}

impl Entry {
    pub fn new(
        settings: &Settings,
        module: &Arc<LoadedModule>,
        serve: Kernel,
        shared_bytes: u32,
    ) -> Self {
        let mut entry = Self {
            serve,
            shared_bytes,
            device: settings.device,
            most_clusters: 0,
            _module: module.clone(),
            loader: None,
        };
        if settings.cluster {
            // A GPU that has no clusters of this size may say so with an error.
            let shape = entry.shape(settings.grid_blocks as u32, true);
            entry.most_clusters = module.most_clusters(serve, shape).unwrap_or(0);
        }
        entry
    }

    /// Whether a cluster is sure to find room, though each of `other_blocks` may block one's place.
    pub fn has_room_for_cluster(&self, other_blocks: usize) -> bool {
        self.most_clusters > other_blocks
    }

    fn shape(&self, blocks: u32, cluster: bool) -> Shape {
        Shape {
            blocks,
            threads: (BLOCK_THREADS as u32, 2),
            shared_bytes: self.shared_bytes,
            cluster,
        }
    }

    /// # Safety
    /// `launch` describes memory that suits this program, and lives until the lease has ended.
    pub unsafe fn launch(&self, stream: &Stream, launch: &Launch, blocks: u32) -> Result<()> {
        let cluster = launch.is_grid(launch.first_block)
            && self.has_room_for_cluster(sms_in_use(self.device).saturating_sub(blocks as usize));
        let mut launch = Launch {
            clustered: cluster.into(),
            ..*launch
        };
        let arguments = &mut [(&raw mut launch).cast()];
        // SAFETY: the caller's promise, and that is the kernel's parameter.
        unsafe { stream.launch(self.serve, self.shape(blocks, cluster), arguments) }
    }
}
