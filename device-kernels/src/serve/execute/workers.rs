//! The crew's work on one job: fetch, admit, run, reply.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{outcome, status};
use crate::platform::{self, crew};
use crate::serve::execute::batch::{self, Window};
use crate::serve::execute::services::{refusal, sync_finds_panic};
use crate::serve::execute::staging::{fetch, follow_width, publish, put_cell, reply_for};
use crate::serve::lease::block::{Desk, Job};
use crate::wire::{CELL_BYTES, Reply, Request, Strip};

/// What is left to do for a job that did not come ready to run.
enum Prepared {
    /// Run the handler on this input.
    Run(*const u8, usize),
    /// The outcome is on the desk already.
    Answer,
    /// Nothing, so free the lane.
    Done,
    Panicked,
    Leave,
}

/// One thread of the crew.
pub struct Crew {
    /// Where this thread's cell of a reply goes.
    strip: Strip,
    /// Replies shorter than this are tagged, and have at most a cell for each thread.
    quick_below: u32,
    /// This block's rank, if it is in the grid.
    #[cfg(target_arch = "nvptx64")]
    rank: Option<u32>,
}

impl Crew {
    #[inline(always)]
    pub fn new(desk: &Desk) -> Self {
        let (ring, longest) = (&desk.plan().replies, crew::THREADS * CELL_BYTES);
        let quick = crew::THREADS > 1 && !ring.geometry.fenced(0);
        Self {
            #[cfg(target_arch = "nvptx64")]
            rank: desk.in_grid().then_some(desk.plan().rank),
            strip: ring.strip(crew::thread()),
            quick_below: if quick { longest as u32 + 1 } else { 0 },
        }
    }

    /// Serves the posted job and frees the lane. Returns `false` if the job was to leave.
    ///
    /// A whole tagged request with a short reply runs straight through. All else branches off and
    /// joins again, so that the handlers are compiled into the kernel once.
    #[inline(always)]
    pub fn work(&self, desk: &Desk) -> bool {
        let (mut job, mut window) = (desk.job.get(), Window::CLOSED);
        let served = loop {
            let mut input = Some((desk.input.ptr().cast_const().cast(), job.request.0.bytes()));
            if job.flags | job.request.0.low & (Request::PARAMS | Request::BACKLOG) != 0 {
                cold_path();
                match prepare(desk, &mut job, &mut window) {
                    Prepared::Run(start, len) => input = Some((start, len)),
                    Prepared::Answer => input = None,
                    Prepared::Done => break 0,
                    Prepared::Panicked => return wind_down(),
                    Prepared::Leave => return false,
                }
            }
            // Followers need new parameters even from a request that does not run.
            #[cfg(target_arch = "nvptx64")]
            let shared =
                self.rank.is_some() && (input.is_some() || job.request.has(Request::PARAMS));
            #[cfg(target_arch = "nvptx64")]
            if shared && self.rank == Some(0) {
                crate::serve::grid::blocks::broadcast(desk, job, input.is_none());
            }
            if let Some((input, len)) = input
                && !run(desk, job.request, input, len)
            {
                cold_path();
                return wind_down();
            }
            #[cfg(target_arch = "nvptx64")]
            if shared {
                crate::serve::grid::blocks::join(desk, job.request);
                if self.rank != Some(0) {
                    break 0;
                }
            }
            self.answer(desk, job);
            if !window.is_open() {
                break 1;
            }
            window.served(desk, 1);
            job.flags = Job::PARTIAL;
        };
        crew::sync();
        if crew::first() {
            if served > 0 {
                follow_width(desk, job.request);
            }
            desk.claim.release(served);
        }
        true
    }

    #[inline(always)]
    fn answer(&self, desk: &Desk, job: Job) {
        let (outcome, thread) = (desk.outcome.get(), crew::thread());
        // SAFETY: the staging area holds a cell for each thread.
        let payload = unsafe { desk.output.ptr().cast::<[u32; 3]>().add(thread).read() };
        // Success is status zero, so this also catches every failure.
        if (outcome >= self.quick_below.into()) | job.request.has(Request::WRITES) {
            cold_path();
            let reply = reply_for(desk, outcome);
            return publish(desk, job, reply, desk.output_for(reply.0.bytes()));
        }
        let reply = Reply::new(status::OK, 0, outcome as usize, false);
        if reply.0.has_cell(thread) {
            // SAFETY: the cell is the reply's, and the request names a slot of this ring.
            unsafe {
                put_cell(
                    self.strip.at(job.request.slot()),
                    payload,
                    reply.0.tag(job.seq, thread),
                )
            };
        }
    }
}

/// Gets `job`, or the next request of a backlog in its place, ready to run.
#[inline(always)]
fn prepare(desk: &Desk, job: &mut Job, window: &mut Window) -> Prepared {
    if job.flags & (Job::LEAVE | Job::PANICKED | Job::RAN) != 0 {
        return match job.flags {
            Job::LEAVE => Prepared::Leave,
            Job::PANICKED => Prepared::Panicked,
            _ => Prepared::Answer,
        };
    }
    if !window.is_open() && (job.request.has(Request::BACKLOG) || job.flags & Job::BEHIND != 0) {
        *window = Window::open(job.seq);
    }
    if window.is_open() {
        match window.next(desk) {
            batch::Next::Single(next) => *job = next,
            batch::Next::Done => return Prepared::Done,
            batch::Next::Panicked => return Prepared::Panicked,
        }
    }
    if job.flags & Job::PARTIAL != 0 && !fetch(desk, *job) {
        return Prepared::Done;
    }
    let (input, len) = take_params(desk, job.request);
    if job.flags & Job::SUSPECT != 0 && refuse(desk, *job) {
        Prepared::Answer
    } else {
        Prepared::Run(input, len)
    }
}

/// Keeps the parameters that lead a request, if any do, and returns the rest of it.
#[inline(always)]
pub fn take_params(desk: &Desk, request: Request) -> (*const u8, usize) {
    let (plan, bytes) = (desk.plan(), request.0.bytes());
    let input = desk.input_for(bytes);
    if !request.has(Request::PARAMS) {
        return (input, bytes);
    }
    let sizes = &plan.launch.sizes;
    let len = sizes.params as usize;
    // SAFETY: the request starts with that many bytes, and no handler is running in this block.
    unsafe { platform::copy(plan.memory.add(sizes.params_at()), input, len) };
    crew::sync();
    (input.wrapping_add(len), bytes - len)
}

/// Tells whether the request must not run, and if so leaves the reason as its outcome.
#[inline(always)]
fn refuse(desk: &Desk, job: Job) -> bool {
    let reason = if crew::first() {
        refusal(desk, job.seq, job.request.slot())
    } else {
        None
    };
    if let Some(reason) = reason {
        desk.outcome.set(outcome(reason, 0));
    }
    crew::any(reason.is_some())
}

/// Runs the handler and leaves its outcome on the desk. Returns `false` if it panicked.
#[inline(always)]
pub fn run(desk: &Desk, request: Request, input: *const u8, len: usize) -> bool {
    let (op, len, output) = (request.op(), len as u32, desk.output.ptr().cast());
    // SAFETY: the request is staged whole, and the host has checked it against the manifest.
    unsafe {
        if request.has(Request::BLOCK) {
            let outcome = platform::run_block(op, input, len, output);
            if crew::first() {
                desk.outcome.set(outcome);
            }
        } else {
            cold_path();
            if crew::first() {
                desk.outcome
                    .set(platform::run_thread(op, input, len, output));
            }
        }
    }
    !sync_finds_panic(desk)
}

/// After a panic: answers the running requests, and has the watcher end the lease.
///
/// On the GPU a thread cannot unwind, so each gets here from wherever it learned of the panic and
/// never goes back. That is why everything is read from the desk.
#[inline(never)]
pub fn wind_down() -> bool {
    // SAFETY: only the crew calls this.
    let desk = unsafe { platform::desk() };
    #[cfg(target_arch = "nvptx64")]
    if desk.in_grid() {
        crate::serve::grid::blocks::break_up(desk);
    }
    let job = desk.job.get();
    let served = if job.flags & Job::BATCH != 0 {
        batch::publish(desk, job);
        job.entries().1
    } else {
        let site = desk.panic_site.ptr();
        // SAFETY: the thread that wrote the site has since passed a barrier.
        let (line, len) = unsafe { ((*site).line, (*site).len as usize) };
        let fenced = desk.plan().replies.geometry.fenced(len);
        publish(
            desk,
            job,
            Reply::new(status::PANICKED, line, len, fenced),
            site.cast(),
        );
        1
    };
    quit(desk, served as u32);
    true
}

/// Keeps the claim for good, and asks the watcher for the order to leave.
#[inline(always)]
pub fn quit(desk: &Desk, served: u32) {
    crew::sync();
    if crew::first() {
        desk.claim.advance(served);
        // A scout that waits with a later request would otherwise wait for the claim for ever.
        desk.claim.want();
        desk.quitting.store(1, Relaxed);
    }
}
