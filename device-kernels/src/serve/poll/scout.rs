//! A warp spots the next request in a timed copy or the ring, and runs it or posts it to the workers.
//!
//! Every instruction from a read's return to the reply's store is part of the round trip, and a
//! lone warp needs about five cycles for each and thirty for a jump. So the checks are arithmetic
//! that ends in one vote, and a scout runs a small `thread` request itself.

use core::hint::cold_path;

use crate::abi::status;
use crate::platform::warp::{self, Each};
use crate::platform::{self, workers};
use crate::serve::execute::program::run_inlined;
use crate::serve::execute::reply::ReplyWriter;
use crate::serve::execute::staging::{follow_width, stage};
use crate::serve::lease::block::{BlockState, ScoutStaging};
use crate::serve::lease::job::Job;
use crate::wire::{
    CELL_BYTES, Cell, Column, HEAD_CELLS, Head, NARROW_CELLS, RequestHead, SEQ_MASK, Words,
    acquire, head_tag, tail_tag,
};

/// How far past the cursor a request may be when the read that finds it starts. With the host's
/// wiping of the copies, this keeps a tag's 15 bits from ever naming two requests (E2).
const REACH: u32 = 64;

/// In place of an outcome: the scout did not get the lane.
const NOT_RUN: u64 = u64::MAX;

/// What a polling warp's turn came to.
#[derive(Clone, Copy, PartialEq)]
pub enum PollResult {
    Nothing,
    /// The scout has answered a request.
    Served,
    /// The workers have a job.
    Posted,
    /// The workers have the order to leave.
    Left,
}

/// What a warp read: `ROWS` cells for each thread.
pub struct Snapshot<const ROWS: usize> {
    cells: Each<[Words; ROWS]>,
    /// The payload bytes in those cells.
    reach: u32,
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
    fn tags(&self) -> [u32; HEAD_CELLS] {
        let tag = |cell| self.cells.word(cell, |rows| rows[0].tag());
        [tag(0), tag(1), tag(2), tag(3)]
    }

    /// Whether every cell that was read belongs to request `seq` (E1). What they should hold is
    /// worked out while the read is on its way, so this is quicker than [`Snapshot::request`].
    #[inline(always)]
    fn all_of(&self, seq: u32) -> bool {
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
    pub fn request(&self) -> Option<Found> {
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
            request: RequestHead(head),
            whole,
        })
    }

    #[inline(always)]
    fn stage_at(&self, message: *mut u8) {
        self.cells.visit(|thread, rows| {
            for (row, cell) in rows.iter().enumerate() {
                // SAFETY: callers pass an area of their own that is wider than what was read.
                unsafe { stage(message, row * 32 + thread, *cell) };
            }
        });
    }

    /// Takes the lane and hands the request to the workers, unless another warp was first. With
    /// `patient` it waits for the requests before it.
    #[inline(always)]
    pub fn post(&self, block: &BlockState, found: Found, flags: u32, patient: bool) -> PollResult {
        let (seq, request, whole) = (found.seq, found.request, found.whole);
        let mut suspect = block.maybe_cancelled(seq);
        if !block.claim.take(seq) {
            cold_path();
            if !(patient && block.claim.take_in_turn(seq, REACH)) {
                return PollResult::Nothing;
            }
            let cursor = warp::uniform(block.claim.cursor());
            if cursor != seq {
                block.job.set(Job::order(cursor, Job::BEHIND));
                workers::wake();
                return PollResult::Posted;
            }
            suspect = block.maybe_cancelled(seq);
        }
        self.stage_at(block.input.ptr().cast());
        let flags =
            flags | (u32::from(!whole) * Job::PARTIAL) | (u32::from(suspect) * Job::SUSPECT);
        // Every thread writes the same value, which is quicker than choosing one.
        block.job.set(Job::new(request, seq, flags));
        if request.has(RequestHead::FENCED | RequestHead::READS) {
            acquire(); // E3, E4
        }
        workers::wake();
        PollResult::Posted
    }
}

/// A warp that reads one timed copy.
pub struct Scout<'a> {
    copy: &'a [Cell],
    staging: &'a ScoutStaging,
    /// Where each thread's cell of a reply goes.
    columns: Each<Column>,
}

impl<'a> Scout<'a> {
    /// Scout number `index` of a lane that has copies.
    #[inline(always)]
    pub fn new(block: &'a BlockState, index: usize) -> Self {
        let info = block.info();
        Self {
            copy: (info.requests).copy(index.min(info.launch.copies as usize - 1)),
            staging: block.scout(index),
            columns: Each::new(|thread| info.replies.column(thread)),
        }
    }

    /// Reads `width` cells of the copy, and acts on them.
    #[inline(always)]
    pub fn look<const ROWS: usize>(&self, block: &BlockState, width: u32) -> PollResult {
        let (cursor, busy) = block.claim.peek();
        let snapshot = Snapshot::<ROWS>::read(self.copy, width, cursor);
        let expected = (cursor + u32::from(busy)) & SEQ_MASK;
        // A cancellation that comes during the read is too late, as one just after it would be.
        let doubtful = block.maybe_cancelled(expected);
        let small_below = platform::opaque(if doubtful { 0 } else { snapshot.reach + 1 });
        if ROWS == 1 {
            snapshot.stage_at(self.staging.input.ptr().cast());
            warp::sync();
        }
        let (request, seq) = (RequestHead(Head::unpack(snapshot.tags())), expected);
        if !snapshot.all_of(expected) {
            cold_path();
            match snapshot.request() {
                Some(found) if found.seq == expected => {}
                Some(found) => return snapshot.post(block, found, 0, true),
                None => return PollResult::Nothing,
            }
        }
        if ROWS == 1
            && request.is_plain_below(small_below)
            && let Some(turn) = self.serve(block, Job::new(request, seq, 0))
        {
            return turn;
        }
        let whole = request.0.within(snapshot.reach);
        let found = Found {
            seq,
            request,
            whole,
        };
        snapshot.post(block, found, 0, true)
    }

    /// Runs the staged request and answers it, unless the lane is not free for it.
    #[inline(always)]
    fn serve(&self, block: &BlockState, job: Job) -> Option<PollResult> {
        let input = self.staging.input.ptr().cast();
        let output = block.output.ptr().cast::<u8>();
        let (op, len) = (job.request.op(), job.request.0.bytes() as u32);
        warp::first(|| {
            let mut outcome = NOT_RUN;

            if block.claim.take_alone(job.seq) {
                block.job.set(job);
                // SAFETY: the request is staged whole, and the host has checked it against the
                // manifest.
                outcome = unsafe { run_inlined(block, op, input, len, output) };
            }
            self.staging.outcome.set(outcome);
        });
        let outcome = self.staging.outcome.get();
        // SAFETY: the staging area holds more than a warp's cells. Another warp may be writing it
        // only if this one has not run the request, and then the words are not used.
        let word = |index: usize| unsafe { output.cast::<u32>().add(index).read_volatile() };
        let payloads = Each::new(|thread| [0, 1, 2].map(|at| word(thread * 3 + at)));
        // Success is status zero, so this also catches every failure.
        if outcome > (NARROW_CELLS * CELL_BYTES) as u64 {
            cold_path();
            return (outcome != NOT_RUN).then(|| leave_to_workers(block, job, outcome));
        }
        let reply = ReplyWriter::tagged(job, outcome as usize);
        // SAFETY: each column is its thread's, and the `output` service keeps a reply in its slot.
        payloads.visit_with(&self.columns, |thread, payload, column| unsafe {
            reply.put(*column, thread, *payload)
        });
        warp::sync();
        warp::first(|| {
            follow_width(block, job.request);
            block.claim.release(1);
        });
        Some(PollResult::Served)
    }
}

/// Leaves a reply that a warp cannot write to the workers.
#[inline(always)]
fn leave_to_workers(block: &BlockState, job: Job, outcome: u64) -> PollResult {
    let panicked = (outcome >> 32) as u32 == status::PANICKED;
    block.outcome.set(outcome);
    let flags = if panicked { Job::PANICKED } else { Job::RAN };
    block.job.set(Job { flags, ..job });
    workers::wake();
    // On the GPU the thread that panicked has exited, so this warp can poll no more.
    #[cfg(target_arch = "nvptx64")]
    if panicked {
        platform::exit();
    }
    PollResult::Posted
}
