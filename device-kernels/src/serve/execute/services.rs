//! What a running handler can ask of the serve loop. `abi.rs` documents each service.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{EVENT_BYTES, status};
use crate::platform::{self, warp, workers};
use crate::serve::lease::block::{BlockState, Job, WINDOW};
use crate::wire::{BATCH_BYTES, EVENT_RECORDS, ReplyHead, acquire, release, tail_tag};

#[inline(always)]
pub fn state(block: &BlockState) -> *mut u8 {
    block
        .info()
        .memory
        .wrapping_add(block.info().launch.sizes.state_at())
}

#[inline(always)]
pub fn params(block: &BlockState) -> *const u8 {
    block
        .info()
        .memory
        .wrapping_add(block.info().launch.sizes.params_at())
}

#[inline(always)]
pub fn scratch(_: &BlockState) -> *mut u8 {
    platform::scratch()
}

#[inline(always)]
pub fn shard(block: &BlockState, rank: u32) -> *mut u8 {
    let info = block.info();
    if cfg!(target_arch = "nvptx64") {
        platform::scratch().wrapping_add(info.launch.sizes.scratch as usize)
    } else {
        info.launch
            .saved(info.lane + rank)
            .wrapping_add(info.launch.sizes.shard_at())
    }
}

#[inline(always)]
pub fn partials(block: &BlockState) -> *mut u8 {
    block.partials.ptr().cast()
}

#[inline(always)]
pub fn output(block: &BlockState, len: u32) -> *mut u8 {
    let fits = len <= block.info().launch.sizes.reply;
    core::hint::select_unpredictable(fits, block.output_for(len as usize), core::ptr::null_mut())
}

#[inline(always)]
pub fn destination(block: &BlockState) -> *mut u8 {
    let (info, slot) = (block.info(), block.job.get().request.slot());
    if info.in_grid == 0 {
        info.replies.body(slot).cast_mut().cast()
    } else {
        core::ptr::null_mut()
    }
}

#[inline(always)]
pub fn lane(block: &BlockState) -> u32 {
    block.info().lane
}

#[inline(always)]
pub fn rank(block: &BlockState) -> u32 {
    block.info().rank
}

#[inline(always)]
pub fn ranks(block: &BlockState) -> u32 {
    block.info().launch.grid_blocks
}

/// A barrier for the workers that tells whether a handler has panicked. A thread that panics joins
/// the barrier that the others reach next, so all learn of it at the same one.
#[inline(always)]
pub fn sync_finds_panic(block: &BlockState) -> bool {
    meet(block, false)
}

/// The vote tells the other warps of a panic. The panicking thread's own warp comes from two places
/// and can lose the vote's result, so it reads the flag, which takes no time beside the barrier.
#[inline(always)]
fn meet(block: &BlockState, panicking: bool) -> bool {
    warp::sync();
    let flag = block.panicked.load(Relaxed);
    workers::any(panicking) | (platform::opaque(flag) != 0)
}

#[inline(always)]
pub fn sync(_block: &BlockState) {
    #[cfg(target_arch = "nvptx64")]
    if sync_finds_panic(_block) {
        crate::serve::entry::gpu::exit_after_panic();
    }
}

#[inline(always)]
pub unsafe fn exchange(
    _block: &BlockState,
    _parts: *mut u8,
    _each: u32,
    _flags: u32,
    failure: u64,
) -> u64 {
    #[cfg(target_arch = "nvptx64")]
    let failure = {
        use crate::serve::grid::exchange::{Cells, Parts, exchange};
        let parts = Parts {
            first: _parts.cast(),
            words: _each / 4,
        };
        // SAFETY: the handler keeps the service's contract.
        unsafe { exchange(_block, Cells::for_exchange(_block), parts, _flags, failure) }
    };
    failure
}

/// The calling thread's place in the running batch, and its window entry.
#[inline(always)]
fn place_in_batch(block: &BlockState, job: Job) -> Option<(usize, usize)> {
    let offset = if workers::THREADS == 1 {
        block.entry.get() as usize
    } else {
        workers::thread()
    };
    (job.flags & Job::BATCH != 0).then(|| (offset % WINDOW, (job.entries().0 + offset) % WINDOW))
}

#[inline(always)]
fn cancelled(block: &BlockState, seq: u32, slot: usize) -> bool {
    acquire(); // E8
    block
        .page()
        .cancelled
        .get(slot)
        .is_some_and(|mark| mark.load(Relaxed) == tail_tag(seq))
}

/// Why request `seq` must not start, if there is a reason.
#[inline(always)]
pub fn refusal(block: &BlockState, seq: u32, slot: usize) -> Option<u32> {
    if block.stopping.load(Relaxed) != 0 {
        Some(status::STOPPED)
    } else if block.maybe_cancelled(seq) && cancelled(block, seq, slot) {
        Some(status::CANCELLED)
    } else {
        None
    }
}

#[inline(always)]
pub fn should_stop(block: &BlockState) -> u32 {
    crate::serve::poll::control::refresh(block);
    let job = block.job.get();
    #[cfg(target_arch = "nvptx64")]
    let job = match block.info().rank {
        0 => job,
        _ if crate::serve::grid::exchange::over(block) => return 1,
        _ => match crate::serve::grid::blocks::learn_orders(block) {
            Some(seq) => Job { seq, ..job },
            None => return 0,
        },
    };
    let (offset, request) = match place_in_batch(block, job) {
        Some((offset, entry)) => (offset, block.entry_request(entry)),
        None => (0, job.request),
    };
    // The host's mark costs a trip over the bus, so it is read once for each new cancellation.
    let seq = job.seq + offset as u32;
    let mark = [seq, block.cancel_count.load(Relaxed)];
    if block.stopping.load(Relaxed) == 0
        && (!block.maybe_cancelled(seq) || block.cleared[offset].get() == mark)
    {
        return 0;
    }
    let stop = refusal(block, seq, request.slot()).is_some();
    if !stop {
        block.cleared[offset].set(mark);
    }
    stop.into()
}

#[inline(never)]
pub unsafe fn emit(block: &BlockState, kind: u32, data: *const u8, len: u32) {
    let (saved, page) = (block.saved(), block.page());
    let mut number = saved.events_reserved.load(Relaxed);
    loop {
        let full = |taken: u64| number >= taken + EVENT_RECORDS as u64;
        if full(saved.events_taken.load(Relaxed)) {
            let taken = page.control.events_taken.load(Relaxed);
            saved.events_taken.store(taken, Relaxed);
            if full(taken) {
                page.events_dropped
                    .store(saved.events_dropped.fetch_add(1, Relaxed) + 1, Relaxed);
                return;
            }
        }
        match saved
            .events_reserved
            .compare_exchange(number, number + 1, Relaxed, Relaxed)
        {
            Ok(_) => break,
            Err(latest) => number = latest,
        }
    }
    acquire(); // E9: the host has finished with the record.
    let Some(record) = page.records.get(number as usize % EVENT_RECORDS.max(1)) else {
        return;
    };
    let len = (len as usize).min(EVENT_BYTES);
    for (index, word) in record.data.iter().enumerate().take(len.div_ceil(4)) {
        let byte = |at: usize| {
            if index * 4 + at < len {
                // SAFETY: the handler passes `len` readable bytes.
                unsafe { *data.add(index * 4 + at) }
            } else {
                0
            }
        };
        word.store(
            u32::from_le_bytes([byte(0), byte(1), byte(2), byte(3)]),
            Relaxed,
        );
    }
    record.kind.store(kind, Relaxed);
    record.len.store(len as u32, Relaxed);
    release(); // E9
    record.number.store(number + 1, Relaxed);
}

#[inline(never)]
pub unsafe fn panic(block: &BlockState, file: *const u8, len: u32, line: u32) {
    #[cfg(target_arch = "nvptx64")]
    if crate::serve::entry::gpu::preparing(block) {
        platform::exit();
    }
    let kept = (len as usize).min(BATCH_BYTES);
    let first = block.panicked.swap(1, Relaxed) == 0;
    // SAFETY: the handler passes `len` readable bytes. In a batch each thread has its own entry;
    // otherwise only the first thread to panic writes the site.
    unsafe {
        let end = file.add(len as usize - kept);
        if let Some((_, entry)) = place_in_batch(block, block.job.get()) {
            block
                .entry_output(entry)
                .copy_from_nonoverlapping(end, kept);
            let fenced = block.info().replies.geometry.fenced(kept);
            block.results[entry].set(ReplyHead::new(status::PANICKED, line, kept, fenced).0);
        } else if first {
            let site = &mut *block.panic_site.ptr();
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
        meet(block, true);
        crate::serve::entry::gpu::exit_after_panic();
    }
}
