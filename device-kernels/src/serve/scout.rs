//! Spotting the next request, by a warp that reads a timed copy or the ring's head.

use super::desk::{Desk, Job};
use super::transfer::stage;
use crate::platform::crew;
use crate::platform::warp::{self, Each};
use crate::wire::{Cell, HEAD_CELLS, Head, Request, SEQ_MASK, Words, acquire, tail_tag};

/// How far past the cursor a request may be when the read that finds it starts. With the host's
/// wiping of the copies, this keeps a 15-bit tag from ever naming two requests (E2).
const REACH: u32 = 64;

/// What a warp read: `ROWS` cells for each thread.
pub struct Sight<const ROWS: usize> {
    cells: Each<[Words; ROWS]>,
    width: usize,
    /// The lane's cursor before the read.
    cursor: u32,
}

impl<const ROWS: usize> Sight<ROWS> {
    /// Reads the first `width` of `cells`.
    #[inline(always)]
    pub fn read(cells: &[Cell], width: usize, cursor: u32) -> Self {
        let cells = Each::new(|thread| {
            let mut rows = [Words::default(); ROWS];
            for (row, value) in rows.iter_mut().enumerate() {
                let index = row * 32 + thread;
                if let Some(cell) = cells.get(index).filter(|_| index < width) {
                    *value = cell.load();
                }
            }
            rows
        });
        Self {
            cells,
            width,
            cursor,
        }
    }

    /// The request whose whole head was seen, if it may be yet to run.
    #[inline(always)]
    pub fn request(&self) -> Option<(u32, Request)> {
        let tag = |cell| self.cells.word(cell, |rows| rows[0].tag());
        let tags = [tag(0), tag(1), tag(2), tag(3)];
        let lead = Head::lead(tags[0], self.cursor);
        let seq = (self.cursor + lead) & SEQ_MASK;
        Head::open(tags, seq)
            .filter(|_| lead < REACH)
            .map(|head| (seq, Request(head)))
    }

    /// Hands request `seq` to the crew, unless it is torn or another warp was first.
    #[inline(always)]
    pub fn post(&self, desk: &Desk, seq: u32, request: Request, patient: bool) -> bool {
        let cells = request.0.cells();
        let seen = if cells <= self.width {
            cells
        } else {
            HEAD_CELLS
        };
        // E1: one cell cannot vouch for another, even on the same line.
        let whole = || {
            self.cells.all(|thread, rows| {
                rows.iter().enumerate().fold(true, |whole, (row, cell)| {
                    let index = row * 32 + thread;
                    whole & (index < HEAD_CELLS || index >= seen || cell.tag() == tail_tag(seq))
                })
            })
        };
        if seen > HEAD_CELLS && !whole() {
            return false;
        }
        if warp::once(|| desk.claim.take(seq, patient).into()) == 0 {
            return false;
        }
        if request.has(Request::FENCED | Request::READS) {
            acquire(); // E3, E4
        }
        self.cells.visit(|thread, rows| {
            for (row, cell) in rows.iter().enumerate() {
                // SAFETY: the claim gives this warp the staging area, which is wider than a copy.
                unsafe { stage(desk.input.ptr().cast(), row * 32 + thread, *cell) };
            }
            if thread == 0 {
                let flag = |flag: u32, set: bool| if set { flag } else { 0 };
                let flags = flag(Job::PARTIAL, seen < cells || request.0.fenced())
                    | flag(Job::SUSPECT, desk.maybe_cancelled(seq))
                    | flag(Job::DRAIN, request.has(Request::BACKLOG));
                desk.job.set(Job {
                    request,
                    seq,
                    flags,
                });
            }
        });
        crew::wake();
        true
    }
}

/// Reads `width` cells of timed copy `index`, and tells whether that gave the crew a job.
#[inline(always)]
pub fn look<const ROWS: usize>(desk: &Desk, copy: &[Cell], width: usize, cursor: u32) -> bool {
    let sight = Sight::<ROWS>::read(copy, width, cursor);
    sight
        .request()
        .is_some_and(|(seq, request)| sight.post(desk, seq, request, true))
}
