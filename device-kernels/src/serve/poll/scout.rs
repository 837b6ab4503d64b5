//! A warp spots the next request in a timed copy or the ring, and runs it or posts it to the workers.
//!
//! Every instruction from a read's return to the reply's store is part of the round trip, and a
//! lone warp needs about five cycles for each and thirty for a jump. So the checks are arithmetic
//! that ends in one vote, and a scout runs a small `thread` request itself.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{SMALL_BYTES, status};
use crate::platform::warp::{self, Each};
use crate::platform::{self, workers};
use crate::serve::execute::program::{has_after, run_inlined};
use crate::serve::execute::reply::ReplyWriter;
use crate::serve::execute::staging::{TAIL_TRIES, follow_width};
use crate::serve::grid::cells::Cells;
use crate::serve::grid::requests;
use crate::serve::lease::block::{BlockState, ScoutStaging};
use crate::serve::lease::job::Job;
use crate::serve::poll::snapshot::{Found, REACH, Snapshot};
use crate::wire::{CELL_BYTES, Cell, Column, Head, NARROW_CELLS, RequestHead, SEQ_MASK, acquire};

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

impl<const ROWS: usize> Snapshot<ROWS> {
    /// Takes the lane and hands the request to the workers, unless another warp was first. With
    /// `patient` it waits for the requests before it, except on a grid's lane, which queues it.
    #[inline(always)]
    pub fn post(&self, block: &BlockState, found: Found, flags: u32, patient: bool) -> PollResult {
        let (seq, request, whole) = (found.seq, found.request, found.whole);
        let mut suspect = block.maybe_cancelled(seq);
        if !block.claim.take(seq) {
            cold_path();
            if !(patient && !block.has_queue() && block.claim.take_in_turn(seq, REACH)) {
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
        if request.has(RequestHead::FENCED | RequestHead::WRITES) {
            block.polling.paused_for.store(seq, Relaxed);
        }
        PollResult::Posted
    }
}

/// A warp that reads one timed copy.
pub struct Scout<'a> {
    copy: &'a [Cell],
    staging: ScoutStaging<'a>,
    /// Where each thread's cell of a reply goes.
    columns: Each<Column>,
    /// Where the grid's followers wait for a request, if this is its lane.
    followers: Option<Cells>,
    /// The header that it read last, and what is served for that.
    last: (RequestHead, RequestHead),
}

impl<'a> Scout<'a> {
    /// Scout number `index` of a lane that has copies.
    #[inline(always)]
    pub fn new(block: &'a BlockState, index: usize) -> Self {
        let (info, blank) = (block.info(), RequestHead(Head::default()));
        Self {
            copy: (info.requests).copy(index.min(info.launch.copies as usize - 1)),
            staging: block.scout(index),
            columns: Each::new(|thread| info.replies.column(thread)),
            followers: (warp::uniform(block.has_peers().into()) != 0)
                .then(|| Cells::for_request(block, 1)),
            last: (blank, block.checked(blank)),
        }
    }

    /// As [`BlockState::checked`]. One call after another has the same header, and the rules last
    /// as long as the lease, so most round trips are spared the check.
    #[inline(always)]
    fn checked(&mut self, block: &BlockState, request: RequestHead) -> RequestHead {
        if !platform::has_remote_lanes() {
            return request;
        }
        if request != self.last.0 {
            cold_path();
            self.last = (request, block.checked(request));
        }
        self.last.1
    }

    /// Reads `width` cells of the copy, and acts on them.
    #[inline(always)]
    pub fn look<const ROWS: usize>(&mut self, block: &BlockState, width: u32) -> PollResult {
        let (cursor, busy) = block.claim.peek();
        let snapshot = Snapshot::<ROWS>::read(self.copy, width, cursor);
        let expected = (cursor + u32::from(busy)) & SEQ_MASK;
        // A cancellation that comes during the read is too late, as one just after it would be.
        let doubtful = block.maybe_cancelled(expected);
        let small_below = platform::opaque(if doubtful { 0 } else { snapshot.reach + 1 });
        let tagged_below = if doubtful { 0 } else { SMALL_BYTES as u32 + 1 };
        if ROWS == 1 {
            snapshot.stage_at(self.staging.input.ptr().cast());
            warp::sync();
        }
        let request = self.checked(block, RequestHead(Head::unpack(snapshot.tags())));
        let seq = expected;
        if !snapshot.all_of(expected) {
            cold_path();
            match snapshot.request(block) {
                Some(found) if found.seq == expected => {}
                Some(found) => return snapshot.post(block, found, 0, true),
                None => return PollResult::Nothing,
            }
        }
        if platform::has_grid()
            && let Some(cells) = self.followers
        {
            if request.is_for_grid_below(tagged_below) && block.claim.take(seq) {
                let job = Job::new(request, seq, 0);
                if snapshot.stage_whole(block, job, TAIL_TRIES) {
                    requests::relay(block, cells, job);
                } else {
                    block.job.set(Job::new(request, seq, Job::PARTIAL));
                }
                workers::wake();
                return PollResult::Posted;
            }
        } else if ROWS == 1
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
                // SAFETY: the request is staged whole, and the host or its rule has made it suit
                // the manifest.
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
        if has_after(block, op) {
            let flags = Job::ANSWERED;
            block.job.set(Job { flags, ..job });
            workers::wake();
            return Some(PollResult::Posted);
        }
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
