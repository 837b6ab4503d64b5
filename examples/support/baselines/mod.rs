//! The other ways to make a round trip to a GPU, each as fast as we know how to make it.
//!
//! Each function starts its baseline on the calling thread; dropping the result ends it.
//! The kernels are in `kernels/baselines.rs`.

mod launched;
mod layout;
mod raw_stream;
mod resident;

use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::Result;

use crate::cuda::{DeviceMemory, Gpu, Kernel, MappedMemory, Module, Stream};
use crate::spin_for;

pub use launched::{copy_launch_copy, graph_spin, launch_spin, launch_sync};
pub use raw_stream::{RawRing, RawStream};
pub use resident::{FIELD_BY_FIELD_BYTES, fenced_ring, field_by_field, word_pingpong, word_pushed};

/// A baseline's kernel and stream, with mapped and device memory for each direction.
struct Link {
    kernel: Kernel,
    stream: Stream,
    request: MappedMemory,
    reply: MappedMemory,
    on_device: [DeviceMemory; 2],
}

impl Link {
    fn new(gpu: &Gpu, kernel: &str, bytes: usize) -> Result<Self> {
        let module = Module::load(gpu, include_str!("../ptx/baselines.ptx"))?;
        Ok(Self {
            kernel: module.kernel(kernel)?,
            stream: Stream::new(gpu)?,
            request: MappedMemory::new(gpu, bytes)?,
            reply: MappedMemory::new(gpu, bytes)?,
            on_device: [
                DeviceMemory::new(gpu, bytes)?,
                DeviceMemory::new(gpu, bytes)?,
            ],
        })
    }

    /// The device addresses of the request and the reply.
    fn addresses(&self) -> [u64; 2] {
        [self.request.address(), self.reply.address()]
    }

    /// Spins until the first word of the reply is no longer `last`, and puts it there.
    #[inline]
    fn await_word(&self, last: &mut u32) -> Result<()> {
        let (word, old) = (&self.reply.words()[0], *last);
        *last = spin_for(|| Some(word.load(Acquire)).filter(|&new| new != old))?;
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Ends any resident kernel: each looks for `STOP` somewhere in its request.
        for word in self.request.words() {
            word.store(layout::STOP, Release);
        }
        let _ = self.stream.synchronize();
    }
}
