//! A lane's ring of events and log lines, which the device writes and the host reads.
//!
//! A *record* is a run of tagged cells: a word of header, and then the data. Positions count cells
//! and wrap at 32 bits. Every lap writes every cell, so no old tag can come round.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{CELL_BYTES, Cell, EVENT_BYTES, Words, acquire, release};

/// The cells of a ring. The models have none.
pub const EVENT_CELLS: usize = if cfg!(loom) { 0 } else { 8192 };

/// A record's header.
#[derive(Clone, Copy, Debug)]
pub struct RecordHead(u32);

impl RecordHead {
    /// For `len` bytes from the program of that number. `kind` is that of the `emit` service.
    #[inline(always)]
    pub fn new(kind: u32, len: u32, program: u32) -> Self {
        Self(kind.min(0xff) | len.min(EVENT_BYTES as u32) << 8 | program << 16)
    }

    /// See [`EVENT_KIND`](crate::abi::EVENT_KIND).
    pub fn kind(self) -> u32 {
        self.0 & 0xff
    }

    /// The bytes of data.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        (self.0 >> 8 & 0xff).min(EVENT_BYTES as u32) as usize
    }

    /// The low 16 bits of the program's number.
    pub fn program(self) -> u32 {
        self.0 >> 16
    }

    /// The cells of the record.
    #[inline(always)]
    pub fn cells(self) -> u32 {
        // The GPU does this in a third of the steps of `div_ceil`.
        (self.bytes() + 3) as u32 / CELL_BYTES as u32 + 1
    }
}

/// The ring. Zeroed memory is an empty one.
#[repr(C, align(128))]
pub struct EventRing([Cell; EVENT_CELLS]);

#[cfg(loom)]
impl Default for EventRing {
    fn default() -> Self {
        Self([])
    }
}

#[inline(always)]
fn tag(position: u32) -> u32 {
    position.wrapping_add(1)
}

impl EventRing {
    #[inline(always)]
    fn cell(&self, position: u32) -> Option<&Cell> {
        self.0.get(position as usize % EVENT_CELLS.max(1))
    }

    /// Writes a record at `start`, with `word` of each index as its data. It has at `most` so many
    /// cells: if that is a constant, so is each index.
    #[inline(always)]
    pub fn write(
        &self,
        start: u32,
        head: RecordHead,
        fenced: bool,
        most: u32,
        word: impl Fn(u32) -> u32,
    ) {
        let store = |position, words| {
            if let Some(cell) = self.cell(position) {
                cell.store(Words(words));
            }
        };
        for index in 1..most {
            let (position, at) = (start.wrapping_add(index), 3 * index);
            if index < head.cells() {
                store(
                    position,
                    [word(at - 1), word(at), word(at + 1), tag(position)],
                ); // E1
            }
        }
        let (first, second) = (word(0), word(1));
        if fenced {
            // This host may see a cell half written, so the tag comes after all the rest.
            core::hint::cold_path();
            store(start, [head.0, first, second, !tag(start)]);
            release(); // E3
        }
        store(start, [head.0, first, second, tag(start)]); // E1
    }

    /// Empties it, while neither side uses it.
    #[cfg(not(target_arch = "nvptx64"))]
    pub fn wipe(&self) {
        self.0.iter().for_each(|cell| cell.store(Words::default()));
    }

    /// The record at `start`, if all of it has come.
    pub fn read(&self, start: u32) -> Option<(RecordHead, [u32; EVENT_BYTES / 4])> {
        let load = |index: u32| {
            let position = start.wrapping_add(index);
            let Words([a, b, c, found]) = self.cell(position)?.load();
            (found == tag(position)).then_some([a, b, c]) // E1
        };
        load(0)?;
        acquire(); // E3
        let head = RecordHead(load(0)?[0]);
        let mut cells = [[0; 3]; (4 + EVENT_BYTES).div_ceil(CELL_BYTES)];
        for (index, cell) in (0..head.cells()).zip(&mut cells) {
            *cell = load(index)?;
        }
        Some((head, *cells.as_flattened()[1..].first_chunk()?))
    }
}

/// The device's place in a ring. Zeroed memory is the start.
#[derive(Default)]
#[repr(C)]
pub struct EventCursor {
    /// The position of the next record.
    pub next: AtomicU32,
    /// `next`, plus the cells of the records that are still finding out whether they fit.
    pub wanted: AtomicU32,
    /// The last value read from [`HostWords::events_taken`](super::HostWords::events_taken).
    pub taken: AtomicU32,
}

impl EventCursor {
    /// Carries on from `other`. No record is being sent through either.
    #[inline(always)]
    pub fn continue_from(&self, other: &Self) {
        let (next, taken) = (other.next.load(Relaxed), other.taken.load(Relaxed));
        self.next.store(next, Relaxed);
        self.wanted.store(next, Relaxed);
        self.taken.store(taken, Relaxed);
    }
}
