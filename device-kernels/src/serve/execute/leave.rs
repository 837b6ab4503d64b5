//! How the workers stop serving: at the end of a lease, or after a panic.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{AFTER_PANICKED, status};
use crate::platform::{self, workers};
use crate::serve::execute::events::emit;
use crate::serve::execute::reply::{publish, publish_batch};
use crate::serve::grid::blocks as grid;
use crate::serve::lease::block::BlockState;
use crate::serve::lease::hand_over::depart;
use crate::serve::lease::job::Job;
use crate::wire::{BATCH_BYTES, PanicSite, ReplyHead, release};

/// Obeys the order to leave.
#[inline(always)]
pub fn finish(block: &BlockState) {
    if block.in_grid() {
        grid::leave(block);
    }
    if workers::first() {
        depart(block);
    }
}

/// The `panic` service: notes the site for the reply. On the GPU it does not return.
///
/// # Safety
/// `file` has `len` readable bytes.
#[inline(never)]
pub unsafe fn panic(block: &BlockState, file: *const u8, len: u32, line: u32) {
    // The kernels of start-up have no lanes, and no workers.
    if block.info().launch.lanes == 0 {
        platform::exit();
    }
    let kept = (len as usize).min(BATCH_BYTES);
    let first = block.ending.panicked.swap(1, Relaxed) == 0;
    // SAFETY: the handler passes `len` readable bytes. In a batch each thread has its own entry;
    // otherwise only the first thread to panic writes the site.
    unsafe {
        let end = file.add(len as usize - kept);
        if let Some((_, entry)) = block.place_in_batch(block.job.get()) {
            block
                .entry_output(entry)
                .copy_from_nonoverlapping(end, kept);
            let fenced = block.info().replies.geometry.fenced(kept);
            block.backlog().results[entry]
                .set(ReplyHead::new(status::PANICKED, line, kept, fenced).0);
        } else if first {
            let site = &mut *block.ending.panic_site.ptr();
            site.file.as_mut_ptr().copy_from_nonoverlapping(end, kept);
            (site.len, site.line) = (kept as u32, line);
        }
    }
    #[cfg(target_arch = "nvptx64")]
    {
        // A scout's other threads find the outcome, and call the workers.
        if platform::polls() {
            let scout = block.scout(workers::thread() / 32 - 1);
            scout
                .outcome
                .set(crate::abi::outcome(status::PANICKED, line));
            platform::fence_block();
            platform::exit();
        }
        block.sync_finds_panic(true);
        exit_after_panic(block);
    }
}

/// The rest of the lease for a worker that cannot return to the serve loop. On the CPU it unwinds
/// to that loop.
#[inline(always)]
pub fn exit_after_panic(block: &BlockState) -> ! {
    serve_out_after_panic(block);
    // In plain view, so that the driver's compiler keeps no register for after the call.
    platform::exit()
}

#[inline(never)]
fn serve_out_after_panic(block: &BlockState) {
    reply_to_panic(block);
    #[cfg(target_arch = "nvptx64")]
    {
        workers::await_job();
        finish(block.on_chip());
    }
}

/// After a panic: answers the running requests, or logs it if they have their replies, and has
/// the control warp end the lease.
///
/// On the GPU a thread cannot unwind, so each gets here from wherever it learned of the panic and
/// never goes back. That is why everything is read from the block state.
#[inline(never)]
pub fn reply_to_panic(block: &BlockState) -> bool {
    let block = block.on_chip();
    release(); // E16
    workers::sync();
    if block.in_grid() {
        grid::stop_after_panic(block);
    }
    let job = block.job.get();
    let served = if job.flags & Job::BATCH != 0 {
        publish_batch(block, job);
        job.entries().1
    } else if job.flags & Job::ANSWERED != 0 {
        if workers::first() {
            let (site, len) = (block.ending.panic_site.ptr(), size_of::<PanicSite>());
            // SAFETY: the thread that wrote the site has since passed a barrier.
            unsafe { emit(block, AFTER_PANICKED, site.cast(), len as u32) };
        }
        usize::from(job.flags & Job::BEGINNING == 0)
    } else {
        let site = block.ending.panic_site.ptr();
        // SAFETY: the thread that wrote the site has since passed a barrier.
        let (line, len) = unsafe { ((*site).line, (*site).len as usize) };
        let fenced = block.info().replies.geometry.fenced(len);
        let head = ReplyHead::new(status::PANICKED, line, len, fenced);
        publish(block, job, head, site.cast());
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
        block.ending.quitting.store(1, Relaxed);
    }
}
