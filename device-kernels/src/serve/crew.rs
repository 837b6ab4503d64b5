//! The crew's work on one job: fetch, admit, run, reply.

use core::sync::atomic::Ordering::Relaxed;

use super::batch::{self, Window};
use super::desk::{Desk, Job};
use super::services::{refusal, sync_finds_panic};
use super::transfer::{fetch, publish, reply_for};
use crate::abi::{SMALL_BYTES, outcome, status};
use crate::platform::{self, crew};
use crate::wire::{COPY_CELLS, HEAD_CELLS, Reply, Request};

/// Serves the posted job and frees the lane. Returns `false` if the job was to leave.
#[inline(always)]
pub fn work(desk: &Desk) -> bool {
    let mut job = desk.job.get();
    let mut window = Window::CLOSED;
    if job.flags & (Job::LEAVE | Job::DRAIN) != 0 {
        if job.flags & Job::LEAVE != 0 {
            return false;
        }
        window = Window::open(job.seq);
    }
    // One loop for both ways in, so that handlers are compiled into the kernel once.
    let served = loop {
        if window.is_open() {
            match window.next(desk) {
                batch::Next::Single(next) => job = next,
                batch::Next::Done => break 0,
                batch::Next::Panicked => return wind_down(desk),
            }
        }
        if job.flags & Job::PARTIAL != 0 && !fetch(desk, job) {
            break 0;
        }
        let bytes = job.request.0.bytes();
        #[cfg(target_arch = "nvptx64")]
        let in_grid = desk.in_grid();
        // The common case is spelled out so that its addresses are known to be shared memory.
        let (input, len) = if bytes <= SMALL_BYTES && !job.request.has(Request::PARAMS) {
            (desk.input.ptr().cast_const().cast(), bytes)
        } else {
            take_params(desk, job.request)
        };
        let refused = job.flags & Job::SUSPECT != 0 && refuse(desk, job);
        #[cfg(target_arch = "nvptx64")]
        if in_grid && (!refused || job.request.has(Request::PARAMS)) {
            super::grid::broadcast(desk, job.request, refused);
        }
        if !refused && !run(desk, job.request, input, len) {
            return wind_down(desk);
        }
        #[cfg(target_arch = "nvptx64")]
        if in_grid && (!refused || job.request.has(Request::PARAMS)) {
            super::grid::join(desk, job.request);
        }
        let reply = reply_for(desk, desk.outcome.get());
        if reply.0.bytes() <= SMALL_BYTES {
            publish(desk, job, reply, desk.output.ptr().cast());
        } else {
            publish(desk, job, reply, desk.output_for(reply.0.bytes()));
        }
        follow_width(desk, job.request);
        if !window.is_open() {
            break 1;
        }
        window.served(desk, 1);
    };
    crew::sync();
    if crew::thread() == 0 {
        desk.claim.release(served);
    }
    true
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
    let reason = if crew::thread() == 0 {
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
    if crew::thread() == 0 {
        desk.cleared[0].set(0);
    }
    let mut outcome = 0;
    // SAFETY: the request is staged whole, and the host has checked it against the manifest.
    unsafe {
        if request.has(Request::BLOCK) {
            outcome = platform::run_block(op, input, len, output);
        } else if crew::thread() == 0 {
            outcome = platform::run_thread(op, input, len, output);
        }
    }
    if crew::thread() == 0 {
        desk.outcome.set(outcome);
    }
    !sync_finds_panic(desk)
}

/// Lets scouts read as many cells as either of the last two requests had, since fetching the rest
/// of a message costs a second trip over the bus.
#[inline(always)]
fn follow_width(desk: &Desk, request: Request) {
    if crew::thread() == 0 {
        let cells = request.0.cells();
        let cells = if cells <= COPY_CELLS {
            cells
        } else {
            HEAD_CELLS
        } as u32;
        desk.width.store(cells.max(desk.last_cells.get()), Relaxed);
        desk.last_cells.set(cells);
    }
}

/// After a panic: answers the running requests, and has the watcher end the lease.
///
/// On the GPU a thread cannot unwind, so each gets here from wherever it learned of the panic and
/// never goes back. That is why everything is read from the desk.
#[inline(never)]
pub fn wind_down(desk: &Desk) -> bool {
    #[cfg(target_arch = "nvptx64")]
    if desk.in_grid() {
        super::grid::break_up(desk);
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
    if crew::thread() == 0 {
        desk.claim.advance(served);
        desk.quitting.store(1, Relaxed);
    }
}
