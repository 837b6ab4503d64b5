//! The workers' work on one job: fetch, admit, run, reply.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{outcome, status};
use crate::platform::{self, workers};
use crate::serve::execute::batch::{self, Window};
use crate::serve::execute::services::{refusal, sync_finds_panic};
use crate::serve::execute::staging::{fetch, follow_width, publish, put_cell, reply_for};
use crate::serve::lease::block::{BlockState, Job};
use crate::wire::{CELL_BYTES, Column, ReplyHead, RequestHead};

/// What is left to do for a job that did not come ready to run.
enum Prepared {
    /// Run the handler on this input.
    Run(*const u8, usize),
    /// The outcome is in the block state already.
    Answer,
    /// Nothing, so free the lane.
    Done,
    Panicked,
    Leave,
}

/// One of the 256 threads that run handlers.
pub struct Worker {
    /// Where this thread's cell of a reply goes.
    column: Column,
    /// Replies shorter than this are tagged, and have at most a cell for each thread.
    quick_below: u32,
    /// This block's rank, if it is in the grid.
    #[cfg(target_arch = "nvptx64")]
    rank: Option<u32>,
}

impl Worker {
    #[inline(always)]
    pub fn new(block: &BlockState) -> Self {
        let (ring, longest) = (&block.info().replies, workers::THREADS * CELL_BYTES);
        let quick = workers::THREADS > 1 && !ring.geometry.fenced(0);
        Self {
            #[cfg(target_arch = "nvptx64")]
            rank: block.in_grid().then_some(block.info().rank),
            column: ring.column(workers::thread()),
            quick_below: if quick { longest as u32 + 1 } else { 0 },
        }
    }

    /// Serves the posted job and frees the lane. Returns `false` if the job was to leave.
    ///
    /// A whole tagged request with a short reply runs straight through. All else branches off and
    /// joins again, so that the handlers are compiled into the kernel once.
    #[inline(always)]
    pub fn work(&self, block: &BlockState) -> bool {
        let (mut job, mut window) = (block.job.get(), Window::CLOSED);
        let served = loop {
            let mut input = Some((block.input.ptr().cast_const().cast(), job.request.0.bytes()));
            if job.flags | job.request.0.low & (RequestHead::PARAMS | RequestHead::BACKLOG) != 0 {
                cold_path();
                match prepare(block, &mut job, &mut window) {
                    Prepared::Run(start, len) => input = Some((start, len)),
                    Prepared::Answer => input = None,
                    Prepared::Done => break 0,
                    Prepared::Panicked => return reply_to_panic(),
                    Prepared::Leave => return false,
                }
            }
            // Followers need new parameters even from a request that does not run.
            #[cfg(target_arch = "nvptx64")]
            let shared =
                self.rank.is_some() && (input.is_some() || job.request.has(RequestHead::PARAMS));
            #[cfg(target_arch = "nvptx64")]
            if shared && self.rank == Some(0) {
                crate::serve::grid::blocks::broadcast(block, job, input.is_none());
            }
            if let Some((input, len)) = input
                && !run(block, job.request, input, len)
            {
                cold_path();
                return reply_to_panic();
            }
            #[cfg(target_arch = "nvptx64")]
            if shared {
                crate::serve::grid::blocks::join(block, job.request);
                if self.rank != Some(0) {
                    break 0;
                }
            }
            self.answer(block, job);
            if !window.is_open() {
                break 1;
            }
            window.served(block, 1);
            job.flags = Job::PARTIAL;
        };
        workers::sync();
        if workers::first() {
            if served > 0 {
                follow_width(block, job.request);
            }
            block.claim.release(served);
        }
        true
    }

    #[inline(always)]
    fn answer(&self, block: &BlockState, job: Job) {
        let (outcome, thread) = (block.outcome.get(), workers::thread());
        // SAFETY: the staging area holds a cell for each thread.
        let payload = unsafe { block.output.ptr().cast::<[u32; 3]>().add(thread).read() };
        // Success is status zero, so this also catches every failure.
        if (outcome >= self.quick_below.into()) | job.request.has(RequestHead::WRITES) {
            cold_path();
            let reply = reply_for(block, outcome);
            return publish(block, job, reply, block.output_for(reply.0.bytes()));
        }
        let reply = ReplyHead::new(status::OK, 0, outcome as usize, false);
        if reply.0.has_cell(thread) {
            // SAFETY: the cell is the reply's, and the request names a slot of this ring.
            unsafe {
                put_cell(
                    self.column.at(job.request.slot()),
                    payload,
                    reply.0.tag(job.seq, thread),
                )
            };
        }
    }
}

/// Gets `job`, or the next request of a backlog in its place, ready to run.
#[inline(always)]
fn prepare(block: &BlockState, job: &mut Job, window: &mut Window) -> Prepared {
    if job.flags & (Job::LEAVE | Job::PANICKED | Job::RAN) != 0 {
        return match job.flags {
            Job::LEAVE => Prepared::Leave,
            Job::PANICKED => Prepared::Panicked,
            _ => Prepared::Answer,
        };
    }
    if !window.is_open() && (job.request.has(RequestHead::BACKLOG) || job.flags & Job::BEHIND != 0)
    {
        *window = Window::open(job.seq);
    }
    if window.is_open() {
        match window.next(block) {
            batch::Next::Single(next) => *job = next,
            batch::Next::Done => return Prepared::Done,
            batch::Next::Panicked => return Prepared::Panicked,
        }
    }
    if job.flags & Job::PARTIAL != 0 && !fetch(block, *job) {
        return Prepared::Done;
    }
    let (input, len) = take_params(block, job.request);
    if job.flags & Job::SUSPECT != 0 && refuse(block, *job) {
        Prepared::Answer
    } else {
        Prepared::Run(input, len)
    }
}

/// Keeps the parameters that lead a request, if any do, and returns the rest of it.
#[inline(always)]
pub fn take_params(block: &BlockState, request: RequestHead) -> (*const u8, usize) {
    let (info, bytes) = (block.info(), request.0.bytes());
    let input = block.input_for(bytes);
    if !request.has(RequestHead::PARAMS) {
        return (input, bytes);
    }
    let sizes = &info.launch.sizes;
    let len = sizes.params as usize;
    // SAFETY: the request starts with that many bytes, and no handler is running in this block.
    unsafe { platform::copy(info.memory.add(sizes.params_at()), input, len) };
    workers::sync();
    (input.wrapping_add(len), bytes - len)
}

/// Tells whether the request must not run, and if so leaves the reason as its outcome.
#[inline(always)]
fn refuse(block: &BlockState, job: Job) -> bool {
    let reason = if workers::first() {
        refusal(block, job.seq, job.request.slot())
    } else {
        None
    };
    if let Some(reason) = reason {
        block.outcome.set(outcome(reason, 0));
    }
    workers::any(reason.is_some())
}

/// Runs the handler and leaves its outcome in the block state. Returns `false` if it panicked.
#[inline(always)]
pub fn run(block: &BlockState, request: RequestHead, input: *const u8, len: usize) -> bool {
    let (op, len, output) = (request.op(), len as u32, block.output.ptr().cast());
    // SAFETY: the request is staged whole, and the host has checked it against the manifest.
    unsafe {
        if request.has(RequestHead::BLOCK) {
            let outcome = platform::run_block(op, input, len, output);
            if workers::first() {
                block.outcome.set(outcome);
            }
        } else {
            cold_path();
            if workers::first() {
                block
                    .outcome
                    .set(platform::run_thread(op, input, len, output));
            }
        }
    }
    !sync_finds_panic(block)
}

/// After a panic: answers the running requests, and has the control warp end the lease.
///
/// On the GPU a thread cannot unwind, so each gets here from wherever it learned of the panic and
/// never goes back. That is why everything is read from the block state.
#[inline(never)]
pub fn reply_to_panic() -> bool {
    // SAFETY: only the workers call this.
    let block = unsafe { platform::block() };
    #[cfg(target_arch = "nvptx64")]
    if block.in_grid() {
        crate::serve::grid::blocks::stop_after_panic(block);
    }
    let job = block.job.get();
    let served = if job.flags & Job::BATCH != 0 {
        batch::publish(block, job);
        job.entries().1
    } else {
        let site = block.panic_site.ptr();
        // SAFETY: the thread that wrote the site has since passed a barrier.
        let (line, len) = unsafe { ((*site).line, (*site).len as usize) };
        let fenced = block.info().replies.geometry.fenced(len);
        publish(
            block,
            job,
            ReplyHead::new(status::PANICKED, line, len, fenced),
            site.cast(),
        );
        1
    };
    quit(block, served as u32);
    true
}

/// Keeps the claim for good, and asks the control warp for the order to leave.
#[inline(always)]
pub fn quit(block: &BlockState, served: u32) {
    workers::sync();
    if workers::first() {
        block.claim.advance(served);
        // A scout that waits with a later request would otherwise wait for the claim for ever.
        block.claim.want();
        block.quitting.store(1, Relaxed);
    }
}
