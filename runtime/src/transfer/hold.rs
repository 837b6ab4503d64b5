//! Holding up another library's stream, which waits for a word of host memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Release};
use std::time::{Duration, Instant};

use crate::buffer::Allocation;
use crate::memory::FreeGuard;
use crate::sync::Mutex;

/// Words of mapped memory that streams have waited on. They only ever count up, and never go back
/// to the pool while it is in use, so a stream that looks late still gets through.
pub type HoldWords = Arc<Mutex<Vec<Allocation>>>;

pub fn atomic(word: &Allocation) -> &AtomicU32 {
    // SAFETY: the allocation is one aligned word of host memory, which is only accessed atomically.
    unsafe { AtomicU32::from_ptr(word.host()) }
}

/// Holds a stream until it is dropped, which takes no driver call.
pub struct StreamHold {
    pub word: Option<Allocation>,
    pub value: u32,
    pub spares: HoldWords,
    pub deadline: Option<Instant>,
    pub limit: Duration,
    pub _guard: FreeGuard<'static>,
}

impl Drop for StreamHold {
    fn drop(&mut self) {
        if let Some(word) = self.word.take() {
            atomic(&word).store(self.value, Release);
            self.spares.lock().push(word);
        }
    }
}
