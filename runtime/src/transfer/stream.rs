//! One of the courier's streams, and how it learns that the stream's moves have ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::moves::Move;
use crate::driver::Stream;
use crate::error::Result;
use crate::memory::Filler;

/// How long a receipt is awaited alone. After that the stream is asked too, which shows a fault.
const TRUST: Duration = Duration::from_micros(100);

pub struct Belt {
    stream: Stream,
    filler: Arc<Filler>,
    /// Which of the filler's receipts is this stream's.
    index: usize,
    /// How often it has been asked for, which is the value that it gets.
    count: u32,
    /// When the latest moves asked for it, if they did.
    asked: Option<Instant>,
}

impl Belt {
    pub fn new(stream: Stream, filler: Arc<Filler>, index: usize) -> Self {
        Self {
            stream,
            filler,
            index,
            count: 0,
            asked: None,
        }
    }

    /// Queues `moves`. After an error, the earlier ones may still be under way.
    ///
    /// # Safety
    /// The buffers are alive, and are left alone until [`Belt::ended`] is true or reports a fault.
    pub unsafe fn queue(&mut self, moves: &[Move]) -> Result<()> {
        self.asked = None;
        for piece in moves {
            // SAFETY: the caller's promise.
            unsafe { piece.queue(&self.stream, &self.filler) }?;
        }
        // Edge E10. A receipt does not show that the host can see other writes to its memory.
        if moves.iter().all(Move::is_device_fill) {
            self.count = self.count.wrapping_add(1);
            self.filler
                .ask_receipt(&self.stream, self.index, self.count)?;
            self.asked = Some(Instant::now());
        }
        Ok(())
    }

    /// Whether the device has finished with the latest moves.
    pub fn ended(&self) -> Result<bool> {
        match self.asked {
            Some(_) if self.filler.receipt(self.index) == self.count => Ok(true),
            Some(asked) if asked.elapsed() < TRUST => Ok(false),
            _ => self.stream.idle(),
        }
    }
}
