//! Write-combining at its worst, so that the CPU backend shows a missing flush.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use warpmail_device::wire::{Cell, Words};

/// The most pieces that are held back, which is more than any core's buffers take.
const HELD: usize = 256;
/// The reader is offered the core after this many pieces, in case it has none of its own.
const BETWEEN_YIELDS: u64 = 1021;

/// Holds stores back, at most until a flush, and makes them in pieces and in a shuffled order.
pub struct Shuffler {
    pub(super) whole_cells: bool,
    held: Mutex<Held>,
}

struct Held {
    pieces: Vec<Piece>,
    /// The pieces written so far, from which the order follows, so that every run shuffles alike.
    count: u64,
}

/// Some words of a cell.
struct Piece {
    cell: *const Cell,
    value: Words,
    words: Range<usize>,
}

// SAFETY: cells are `Sync`.
unsafe impl Send for Piece {}

impl Held {
    fn write_any(&mut self) {
        self.count += 1;
        let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.count) as usize;
        let Piece { cell, value, words } = self.pieces.swap_remove(random % self.pieces.len());
        // SAFETY: the caller of `store` keeps the cell until a flush.
        let cell = unsafe { &*cell };
        // Only the host writes these cells, and one thread at a time.
        let mut new = cell.load();
        new.0[words.clone()].copy_from_slice(&value.0[words]);
        cell.store(new);
        if self.count.is_multiple_of(BETWEEN_YIELDS) {
            std::thread::yield_now();
        }
    }
}

impl Shuffler {
    pub(super) fn new(whole_cells: bool) -> Self {
        let pieces = Vec::with_capacity(HELD);
        let held = Mutex::new(Held { pieces, count: 0 });
        Self { whole_cells, held }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores each cell `whole`, or in halves.
    ///
    /// # Safety
    /// The cells live until the next flush.
    #[cold]
    pub(super) unsafe fn store<'a>(
        &self,
        cells: impl Iterator<Item = (&'a Cell, Words)>,
        whole: bool,
    ) {
        let (mut held, step) = (self.held(), if whole { 4 } else { 2 });
        for (cell, value) in cells {
            for words in (0..4).step_by(step).map(|first| first..first + step) {
                if held.pieces.len() == HELD {
                    held.write_any();
                }
                held.pieces.push(Piece { cell, value, words });
            }
        }
    }

    #[cold]
    pub(super) fn flush(&self) {
        let mut held = self.held();
        while !held.pieces.is_empty() {
            held.write_any();
        }
    }
}
