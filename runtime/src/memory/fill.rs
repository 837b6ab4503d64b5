//! What fills need beyond the driver: a kernel for 64-bit values, and *completion words* in host
//! memory, which tell of a fill's end.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use warpmail_device::abi::BLOCK_THREADS;
use warpmail_device::wire::FILL_WORDS;

use super::Mapped;
use crate::driver::{Context, Extent, Kernel, LoadedModule, Shape, Stream};
use crate::error::Result;

/// A few for every SM of the largest GPU.
const MOST_BLOCKS: usize = 4096;

/// The completion words are this many bytes apart, so that each has a cache line.
const COMPLETION_STRIDE: usize = 128;

pub struct FillKernel {
    kernel: Kernel,
    completions: Mapped,
    _module: Arc<LoadedModule>,
}

impl FillKernel {
    /// How many completion words there are. Each starts at zero.
    pub const COMPLETIONS: usize = 4;

    /// Looks the kernel up, which loads it and so waits for every running kernel.
    pub fn new(context: &Arc<Context>, module: &Arc<LoadedModule>) -> Result<Self> {
        Ok(Self {
            completions: Mapped::pinned(context, Self::COMPLETIONS * COMPLETION_STRIDE, false)?,
            kernel: module.function(c"warpmail_fill")?,
            _module: module.clone(),
        })
    }

    fn offset(completion: usize) -> usize {
        completion % Self::COMPLETIONS * COMPLETION_STRIDE
    }

    /// The value that completion word `index` has now.
    pub fn completion(&self, index: usize) -> u32 {
        let word = self.completions.host().wrapping_add(Self::offset(index));
        // SAFETY: that is an aligned word of the memory, which the host only reads, atomically.
        unsafe { AtomicU32::from_ptr(word.cast()) }.load(Acquire)
    }

    /// Has `stream` set completion word `index` to `value` once its work so far has ended. The
    /// host sees that a microsecond before the driver calls the stream idle.
    pub fn ask_completion(&self, stream: &Stream, index: usize, value: u32) -> Result<()> {
        let to = self.completions.device() + Self::offset(index) as u64;
        let word = Extent {
            width: size_of::<u32>(),
            height: 1,
        };
        // SAFETY: that is a word of the memory, which is one piece, so its free waits for the stream.
        unsafe { stream.set(to, word.width, word, &value.to_ne_bytes()) }
    }

    /// Queues a fill on `stream`.
    ///
    /// # Safety
    /// As for [`Stream::set`], and `extent` is not empty.
    pub unsafe fn set(
        &self,
        stream: &Stream,
        to: u64,
        pitch: usize,
        extent: Extent,
        value: u64,
    ) -> Result<()> {
        let (words, rows) = (extent.width / size_of::<u64>(), extent.height);
        let blocks = (words.div_ceil(FILL_WORDS) * rows).min(MOST_BLOCKS);
        let shape = Shape {
            blocks: blocks as u32,
            threads: (BLOCK_THREADS as u32, 1),
            shared_bytes: 0,
            cluster: false,
        };
        let mut values = [
            to,
            pitch as u64,
            words as u64,
            rows as u64,
            value,
            blocks as u64,
        ];
        let mut arguments = values
            .each_mut()
            .map(|value| (&raw mut *value).cast::<c_void>());
        // SAFETY: those are the kernel's parameters, and the caller keeps the memory.
        unsafe { stream.launch(self.kernel, shape, &mut arguments) }
    }
}
