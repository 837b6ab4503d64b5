//! What a warp has read of a timed copy or of the ring, and the request that it finds there.

use core::hint::cold_path;

use crate::platform::{self, warp::Each};
use crate::serve::execute::staging::{stage, warp_fetches};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::wire::{
    CELL_BYTES, Cell, HEAD_CELLS, Head, RequestHead, SEQ_MASK, Words, head_tag, tail_tag,
};

/// How far past the cursor a request may be when the read that finds it starts. With the host's
/// wiping of the copies, this keeps a tag's 15 bits from ever naming two requests (E2).
pub const REACH: u32 = 64;

/// What a warp read: `ROWS` cells for each thread.
pub struct Snapshot<const ROWS: usize> {
    cells: Each<[Words; ROWS]>,
    /// The payload bytes in those cells.
    pub reach: u32,
    /// The lane's cursor before the read.
    cursor: u32,
}

/// A request that a warp has seen and that may be yet to run.
#[derive(Clone, Copy)]
pub struct Found {
    pub seq: u32,
    pub request: RequestHead,
    /// Whether the warp has all of it, rather than just its head.
    pub whole: bool,
}

impl<const ROWS: usize> Snapshot<ROWS> {
    /// Reads the first `width` of `cells`.
    #[inline(always)]
    pub fn read(cells: &[Cell], width: u32, cursor: u32) -> Self {
        let cells = Each::new(|thread| {
            let mut rows = [Words::default(); ROWS];
            for (row, value) in rows.iter_mut().enumerate() {
                let index = row * 32 + thread;
                if let Some(cell) = cells.get(index).filter(|_| (index as u32) < width) {
                    *value = cell.load();
                }
            }
            rows
        });
        Self {
            cells,
            reach: width * CELL_BYTES as u32,
            cursor,
        }
    }

    /// The tag words of the head.
    #[inline(always)]
    pub fn tags(&self) -> [u32; HEAD_CELLS] {
        let tag = |cell| self.cells.word(cell, |rows| rows[0].tag());
        [tag(0), tag(1), tag(2), tag(3)]
    }

    /// Whether every cell that was read belongs to request `seq` (E1). What they should hold is
    /// worked out while the read is on its way, so this is quicker than [`Snapshot::request`].
    #[inline(always)]
    pub fn all_of(&self, seq: u32) -> bool {
        self.cells.all(|thread, rows| {
            let differences = rows.iter().enumerate().map(|(row, cell)| {
                let index = (row * 32 + thread) as u32;
                let (tag, mask) = if index < HEAD_CELLS as u32 {
                    (head_tag(seq), 0xffff)
                } else {
                    (tail_tag(seq), u32::MAX)
                };
                let was_read = index * (CELL_BYTES as u32) < self.reach;
                (cell.tag() ^ tag) & platform::opaque(if was_read { mask } else { 0 })
            });
            differences.fold(0, |all, difference| all | difference) == 0
        })
    }

    /// The request in the cells, unless they are stale or half written.
    #[inline(always)]
    pub fn request(&self, block: &BlockState) -> Option<Found> {
        let tags = self.tags();
        let (lead, head) = (Head::lead(tags[0], self.cursor), Head::unpack(tags));
        let seq = (self.cursor + lead) & SEQ_MASK;
        let whole = head.within(self.reach);
        let seen = if whole { head.bytes() as u32 } else { 0 };
        // E1: one cell cannot vouch for another, even on the same line.
        let sound = self.cells.all(|thread, rows| {
            rows.iter()
                .enumerate()
                .fold(lead < REACH, |sound, (row, cell)| {
                    let index = (row * 32 + thread) as u32;
                    let in_head = index < HEAD_CELLS as u32;
                    let head_ok = (cell.tag() ^ head_tag(seq)) & 0xffff == 0;
                    let tail_ok =
                        (index * CELL_BYTES as u32 >= seen) | (cell.tag() == tail_tag(seq));
                    sound & ((in_head & head_ok) | (!in_head & tail_ok))
                })
        });
        sound.then_some(Found {
            seq,
            request: block.checked(RequestHead(head)),
            whole,
        })
    }

    /// Whether the first cell is of the request at the cursor.
    #[inline(always)]
    pub fn next_has_begun(&self) -> bool {
        self.cells.word(0, |rows| rows[0].tag()) & 0xffff == head_tag(self.cursor)
    }

    /// The request at the cursor, if the cells hold its head, and whatever else of it they have room for.
    #[inline(always)]
    pub fn next(&self, block: &BlockState) -> Option<RequestHead> {
        let head = Head::unpack(self.tags());
        let sound =
            self.all_of(self.cursor) || self.next_has_begun() && self.request(block).is_some();
        sound.then_some(RequestHead(head))
    }

    /// Stages `job` for the workers, and tells whether that is all of it. What was not read is in the
    /// ring, and gets that many `tries`.
    #[inline(always)]
    pub fn stage_whole(&self, block: &BlockState, job: Job, tries: u32) -> bool {
        self.stage_at(block.input.ptr().cast());
        job.request.0.within(self.reach) || {
            cold_path();
            !job.request.0.fenced() && warp_fetches(block, job, tries)
        }
    }

    #[inline(always)]
    pub fn stage_at(&self, message: *mut u8) {
        self.cells.visit(|thread, rows| {
            for (row, cell) in rows.iter().enumerate() {
                // SAFETY: callers pass an area of their own that is wider than what was read.
                unsafe { stage(message, row * 32 + thread, *cell) };
            }
        });
    }
}
