//! Fills with 64-bit values, which take a kernel of our own.

use std::ffi::c_void;
use std::sync::Arc;

use warpmail_device::abi::BLOCK_THREADS;
use warpmail_device::wire::FILL_WORDS;

use super::{Extent, Function, Module, Shape, Stream};
use crate::error::Result;

/// A few for every SM of the largest GPU.
const MOST_BLOCKS: usize = 4096;

pub struct Filler {
    kernel: Function,
    _module: Arc<Module>,
}

impl Filler {
    /// Looks the kernel up, which loads it and so waits for every running kernel.
    pub fn new(module: &Arc<Module>) -> Result<Self> {
        Ok(Self {
            kernel: module.function(c"warpmail_fill")?,
            _module: module.clone(),
        })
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
            early: false,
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
