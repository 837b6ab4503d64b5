//! What fills need beyond the driver: a kernel for 64-bit values, and *receipts*, which are words
//! of host memory that tell of a fill's end.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use warpmail_device::abi::BLOCK_THREADS;
use warpmail_device::wire::FILL_WORDS;

use super::Mapped;
use crate::driver::{Context, Extent, Function, Module, Shape, Stream};
use crate::error::Result;

/// A few for every SM of the largest GPU.
const MOST_BLOCKS: usize = 4096;

/// The receipts are this many bytes apart, so that each has a cache line.
const RECEIPT_STRIDE: usize = 128;

pub struct Filler {
    kernel: Function,
    receipts: Mapped,
    _module: Arc<Module>,
}

impl Filler {
    /// How many receipts there are. Each starts at zero.
    pub const RECEIPTS: usize = 4;

    /// Looks the kernel up, which loads it and so waits for every running kernel.
    pub fn new(context: &Arc<Context>, module: &Arc<Module>) -> Result<Self> {
        Ok(Self {
            receipts: Mapped::pinned(context, Self::RECEIPTS * RECEIPT_STRIDE, false)?,
            kernel: module.function(c"warpmail_fill")?,
            _module: module.clone(),
        })
    }

    fn offset(receipt: usize) -> usize {
        receipt % Self::RECEIPTS * RECEIPT_STRIDE
    }

    /// The value that receipt `index` has now.
    pub fn receipt(&self, index: usize) -> u32 {
        let word = self.receipts.host().wrapping_add(Self::offset(index));
        // SAFETY: that is an aligned word of the memory, which the host only reads, atomically.
        unsafe { AtomicU32::from_ptr(word.cast()) }.load(Acquire)
    }

    /// Has `stream` set receipt `index` to `value` once its work so far has ended. The host sees
    /// that a microsecond before the driver calls the stream idle.
    pub fn ask_receipt(&self, stream: &Stream, index: usize, value: u32) -> Result<()> {
        let to = self.receipts.device() + Self::offset(index) as u64;
        let word = Extent {
            width: size_of::<u32>(),
            height: 1,
        };
        // SAFETY: that is a word of the memory, whose free waits for the stream.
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
