//! The workers' work on one job: fetch it, refuse or run it, and reply.

use core::hint::cold_path;

use crate::abi::{REPLIED, outcome};
use crate::platform::{self, workers};
use crate::serve::execute::after;
use crate::serve::execute::batch::{self, Window};
use crate::serve::execute::buffers::locate_buffers;
use crate::serve::execute::leave::{exit_after_panic, quit, reply_to_panic};
use crate::serve::execute::program::{has_after, run_block, run_thread};
use crate::serve::execute::queue;
use crate::serve::execute::reply::{ReplyWriter, head_for, is_merged, publish, quick_below};
use crate::serve::execute::staging::{fetch, follow_width};
use crate::serve::grid::{blocks, permit, requests};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::refusal;
use crate::wire::{Column, RequestHead, Sizes};

/// What is left to do for a job that did not come ready to run.
enum Prepared {
    /// Run the handler on this input.
    Run(*const u8, usize),
    /// The request does not run here. A block that replies has its outcome in the block state.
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
    quick_below: u32,
    /// This block's rank, if it is in a grid of several.
    rank: Option<u32>,
}

impl Worker {
    /// Opens the lane, once a grid has all its blocks and the program is ready.
    #[inline(always)]
    pub fn start(block: &BlockState) {
        let beginning = after::beginning(block);
        if block.in_grid() && !blocks::start(block) {
            quit(block, 0);
        } else if let Some(beginning) = beginning
            && !after::begin(block, beginning)
        {
            reply_to_panic(block);
        } else if workers::first() {
            if block.info().rank == 0 {
                permit::offer(block, block.claim.cursor());
            }
            block.claim.release(0);
        }
    }

    #[inline(always)]
    pub fn new(block: &BlockState) -> Self {
        Self {
            rank: block.has_peers().then_some(block.info().rank),
            column: block.info().replies.column(workers::thread()),
            quick_below: quick_below(block),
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
            let mut input = Some((block.info().small_input.cast_const(), job.request.0.bytes()));
            let handles = u32::from(block.is_remote()) * RequestHead::READS;
            let extras = job.request.0.low & (RequestHead::PARAMS | RequestHead::BACKLOG | handles);
            if job.flags & !Job::RELAYED | extras != 0 {
                cold_path();
                match prepare(block, &mut job, &mut window) {
                    Prepared::Run(start, len) => input = Some((start, len)),
                    Prepared::Answer => input = None,
                    Prepared::Done => break 0,
                    Prepared::Panicked => return reply_to_panic(block),
                    Prepared::Leave => return false,
                }
            }
            // Even a request that does not run brings parameters, and uses up its tag (E15).
            if self.rank == Some(0) && job.flags & Job::RELAYED == 0 {
                requests::broadcast(block, job, input.is_none());
            } else if self.rank == Some(0) {
                requests::finish_relay(block, job);
            }
            if let Some((input, len)) = input
                && !run(block, job.request, input, len)
            {
                cold_path();
                return reply_to_panic(block);
            }
            let (op, follower) = (job.request.op(), self.rank.is_some_and(|rank| rank > 0));
            let ran = input.is_some() || job.flags & (Job::RAN | Job::ANSWERED) != 0;
            let carries_on = has_after(block, op) && ran;
            if follower {
                requests::report_done(block, job.request);
            } else if !carries_on || job.flags & Job::ANSWERED == 0 {
                self.answer(block, job);
            }
            if carries_on && !after::run(block, op) {
                cold_path();
                return reply_to_panic(block);
            }
            if follower {
                break 0;
            }
            if block.has_queue() {
                if !queue::go_on(block, job) {
                    return true;
                }
                job.flags = Job::QUEUED;
                continue;
            }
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

    /// Replies, once a grid's followers have ended the request.
    #[inline(always)]
    fn answer(&self, block: &BlockState, job: Job) {
        let (outcome, thread) = (block.outcome.get(), workers::thread());
        // SAFETY: the staging area holds a cell for each thread. A volatile read stays ahead of the
        // branches below, and so overlaps that of the outcome.
        let payload = unsafe {
            block
                .output
                .ptr()
                .cast::<[u32; 3]>()
                .add(thread)
                .read_volatile()
        };
        // Success is status zero, so this also catches every failure.
        let long = outcome >= self.quick_below.into();
        let unusual = long | job.request.has(RequestHead::WRITES) | is_merged(job);
        if self.rank.is_some() {
            requests::await_followers(block, job.request, exit_after_panic);
        }
        if unusual {
            cold_path();
            if outcome >> 30 == u64::from(REPLIED >> 30) {
                return;
            }
            let head = head_for(block, outcome);
            return publish(block, job, head, block.output_for(head.0.bytes()));
        }
        // SAFETY: the column is this thread's, and the `output` service keeps a reply in its slot.
        unsafe { ReplyWriter::tagged(job, outcome as usize).put(self.column, thread, payload) };
    }
}

/// Gets `job`, or the next request of a backlog in its place, ready to run.
#[inline(always)]
fn prepare(block: &BlockState, job: &mut Job, window: &mut Window) -> Prepared {
    if job.flags & (Job::LEAVE | Job::PANICKED | Job::RAN | Job::ANSWERED) != 0 {
        return match job.flags {
            Job::LEAVE => Prepared::Leave,
            Job::PANICKED => Prepared::Panicked,
            _ => Prepared::Answer,
        };
    }
    let behind = job.request.has(RequestHead::BACKLOG) || job.flags & Job::BEHIND != 0;
    if block.has_queue() {
        if job.flags == Job::WITHDRAW {
            permit::withdraw(block);
            return Prepared::Done;
        } else if job.flags == Job::QUEUED {
            *job = queue::take(block);
        }
    } else if !window.is_open() && behind {
        *window = Window::open(job.seq);
    }
    if window.is_open() {
        match window.next(block) {
            batch::Next::Single(next) => *job = next,
            batch::Next::Done => return Prepared::Done,
            batch::Next::Panicked => return Prepared::Panicked,
        }
    }
    // E13: it is for the next program, whose lease is on its way.
    let next_program = block.info().launch.program.wrapping_add(1);
    if job.request.has(RequestHead::first_of(next_program)) {
        return Prepared::Done;
    }
    if job.flags & Job::PARTIAL != 0 && !fetch(block, *job) {
        return Prepared::Done;
    }
    let (input, len) = take_params(block, job.request);
    if job.flags & Job::SKIPPED != 0 {
        workers::sync();
        Prepared::Answer
    } else if job.flags & Job::SUSPECT != 0 && refuse(block, *job)
        || block.is_remote()
        && job.request.has(RequestHead::READS)
        // SAFETY: it is staged, since a rule allows no request to be read in place.
        && !unsafe { locate_buffers(block, job.request, input.cast_mut()) }
    {
        Prepared::Answer
    } else {
        Prepared::Run(input, len)
    }
}

/// Keeps the parameters that lead a request, if any do, and returns the rest of it.
#[inline(always)]
fn take_params(block: &BlockState, request: RequestHead) -> (*const u8, usize) {
    let (info, bytes) = (block.info(), request.0.bytes());
    let input = block.input_for(request);
    if !request.has(RequestHead::PARAMS) {
        return (input, bytes);
    }
    let len = info.launch.sizes.params as usize;
    // SAFETY: the request starts with that many bytes, and no handler is running in this block.
    unsafe { platform::copy(info.memory.add(Sizes::PARAMS_AT), input, len) };
    workers::sync();
    (input.wrapping_add(len), bytes - len)
}

/// Tells whether the request must not run, and if so leaves the reason as its outcome.
#[inline(always)]
fn refuse(block: &BlockState, job: Job) -> bool {
    // E15: a follower may have started it.
    let reason = if workers::first() && !(block.in_grid() && block.grid.has_permit()) {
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
fn run(block: &BlockState, request: RequestHead, input: *const u8, len: usize) -> bool {
    let (op, len, output) = (request.op(), len as u32, block.output.ptr().cast());
    // SAFETY: the request is staged whole, and the host or its rule has made it suit the manifest.
    unsafe {
        if request.has(RequestHead::BLOCK) {
            let outcome = run_block(block, op, input, len, output);
            if workers::first() {
                block.outcome.set(outcome);
            }
        } else {
            cold_path();
            if workers::first() {
                block.outcome.set(run_thread(block, op, input, len, output));
            }
        }
    }
    !block.sync_finds_panic(false)
}
