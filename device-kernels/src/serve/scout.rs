//! Spotting the next request, by a warp that reads a timed copy or the ring's head.
//!
//! Every instruction from a read's return to the reply's store is part of the round trip, and a
//! lone warp needs about five cycles for each and thirty for a jump. So the checks are arithmetic
//! that ends in one vote, and a scout runs a small `thread` request itself.

use core::hint::cold_path;

use super::desk::{Desk, Job};
use super::transfer::{follow_width, put_cell, stage};
use crate::abi::status;
use crate::platform::warp::{self, Each};
use crate::platform::{self, crew};
use crate::wire::{
    CELL_BYTES, Cell, HEAD_CELLS, Head, NARROW_CELLS, Reply, Request, SEQ_MASK, Strip, Words,
    acquire, head_tag, tail_tag,
};

/// How far past the cursor a request may be when the read that finds it starts. With the host's
/// wiping of the copies, this keeps a 15-bit tag from ever naming two requests (E2).
const REACH: u32 = 64;

/// What a poller's turn came to.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Nothing,
    /// The scout has answered a request.
    Served,
    /// The crew has a job.
    Posted,
    /// The crew has the order to leave.
    Left,
}

/// What a warp read: `ROWS` cells for each thread.
pub struct Sight<const ROWS: usize> {
    cells: Each<[Words; ROWS]>,
    /// The payload bytes in those cells.
    reach: u32,
    /// The lane's cursor before the read.
    cursor: u32,
}

/// A request that a warp has seen and that may be yet to run.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub seq: u32,
    pub request: Request,
    /// Whether the warp has all of it, rather than just its head.
    pub whole: bool,
}

impl<const ROWS: usize> Sight<ROWS> {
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

    /// The request in the cells, unless they are stale or half written.
    #[inline(always)]
    pub fn request(&self) -> Option<Sighting> {
        let tag = |cell| self.cells.word(cell, |rows| rows[0].tag());
        let tags = [tag(0), tag(1), tag(2), tag(3)];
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
        sound.then_some(Sighting {
            seq,
            request: Request(head),
            whole,
        })
    }

    /// Takes the lane for the request and stages it, unless another warp was first. With
    /// `patient` it also waits for the request before.
    #[inline(always)]
    pub fn take(&self, desk: &Desk, sighting: Sighting, patient: bool) -> Option<Job> {
        let Sighting {
            seq,
            request,
            whole,
        } = sighting;
        let mut suspect = desk.maybe_cancelled(seq);
        if let Err(behind) = desk.claim.take(seq) {
            cold_path();
            if !(behind && patient && desk.claim.take_next(seq)) {
                return None;
            }
            suspect = desk.maybe_cancelled(seq);
        }
        self.cells.visit(|thread, rows| {
            for (row, cell) in rows.iter().enumerate() {
                // SAFETY: the claim gives this warp the staging area, which is wider than a copy.
                unsafe { stage(desk.input.ptr().cast(), row * 32 + thread, *cell) };
            }
        });
        let flags = u32::from(!whole) * Job::PARTIAL + u32::from(suspect) * Job::SUSPECT;
        let job = Job {
            request,
            seq,
            flags,
        };
        // Every thread writes the same value, which is quicker than choosing one.
        desk.job.set(job);
        Some(job)
    }
}

/// Wakes the crew for the job that this warp has taken.
#[inline(always)]
pub fn post(job: Job) -> Turn {
    if job.request.has(Request::FENCED | Request::READS) {
        acquire(); // E3, E4
    }
    crew::wake();
    Turn::Posted
}

/// A warp that reads one timed copy.
pub struct Scout<'a> {
    copy: &'a [Cell],
    /// Where each thread's cell of a reply goes.
    strips: Each<Strip>,
}

impl<'a> Scout<'a> {
    #[inline(always)]
    pub fn new(desk: &'a Desk, index: usize) -> Self {
        let plan = desk.plan();
        Self {
            copy: plan.requests.copy(index),
            strips: Each::new(|thread| plan.replies.strip(thread)),
        }
    }

    /// Reads `width` cells of the copy, and acts on them.
    #[inline(always)]
    pub fn look<const ROWS: usize>(&self, desk: &Desk, width: u32) -> Turn {
        let sight = Sight::<ROWS>::read(self.copy, width, desk.claim.cursor());
        let Some(job) = sight
            .request()
            .and_then(|sighting| sight.take(desk, sighting, true))
        else {
            return Turn::Nothing;
        };
        let slow = Request::BLOCK | Request::READS | Request::PARAMS | Request::BACKLOG;
        if ROWS == 1 && job.request.0.low & slow | job.flags == 0 {
            self.serve(desk, job)
        } else {
            post(job)
        }
    }

    #[inline(always)]
    fn serve(&self, desk: &Desk, job: Job) -> Turn {
        let (input, output) = (desk.input.ptr().cast(), desk.output.ptr().cast::<u8>());
        let (op, len) = (job.request.op(), job.request.0.bytes() as u32);
        warp::sync();
        // SAFETY: the request is staged whole, and the host has checked it against the manifest.
        warp::first(|| {
            desk.outcome
                .set(unsafe { platform::run_express(op, input, len, output) })
        });
        let outcome = desk.outcome.get();
        // SAFETY: the staging area holds more than a warp's cells.
        let payloads = Each::new(|thread| unsafe { output.cast::<[u32; 3]>().add(thread).read() });
        // Success is status zero, so this also catches every failure.
        if outcome > (NARROW_CELLS * CELL_BYTES) as u64 {
            cold_path();
            return hand_over(desk, job, (outcome >> 32) as u32 == status::PANICKED);
        }
        let reply = Reply::new(status::OK, 0, outcome as usize, false);
        payloads.visit_with(&self.strips, |thread, payload, strip| {
            if reply.0.has_cell(thread) {
                // SAFETY: the cell is the reply's, and the request names a slot of this ring.
                unsafe {
                    put_cell(
                        strip.at(job.request.slot()),
                        *payload,
                        reply.0.tag(job.seq, thread),
                    )
                };
            }
        });
        warp::sync();
        warp::first(|| {
            follow_width(desk, job.request);
            desk.claim.release(1);
        });
        Turn::Served
    }
}

/// Leaves a reply that a warp cannot write to the crew.
#[inline(always)]
fn hand_over(desk: &Desk, job: Job, panicked: bool) -> Turn {
    desk.job.set(Job {
        flags: if panicked { Job::PANICKED } else { Job::RAN },
        ..job
    });
    crew::wake();
    // On the GPU the thread that panicked has exited, so this warp can poll no more.
    #[cfg(target_arch = "nvptx64")]
    if panicked {
        platform::exit();
    }
    Turn::Posted
}
