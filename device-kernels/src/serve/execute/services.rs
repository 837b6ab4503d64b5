//! What a running handler can ask of the serve loop. `abi.rs` documents each service.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{EVENT_BYTES, status};
use crate::platform::{self, crew, warp};
use crate::serve::lease::block::{Desk, Job, WINDOW};
use crate::wire::{BATCH_BYTES, EVENT_RECORDS, Reply, acquire, release, tail_tag};

#[inline(always)]
pub fn state(desk: &Desk) -> *mut u8 {
    desk.plan()
        .memory
        .wrapping_add(desk.plan().launch.sizes.state_at())
}

#[inline(always)]
pub fn params(desk: &Desk) -> *const u8 {
    desk.plan()
        .memory
        .wrapping_add(desk.plan().launch.sizes.params_at())
}

#[inline(always)]
pub fn scratch(_: &Desk) -> *mut u8 {
    platform::scratch()
}

#[inline(always)]
pub fn shard(desk: &Desk, rank: u32) -> *mut u8 {
    let plan = desk.plan();
    if cfg!(target_arch = "nvptx64") {
        platform::scratch().wrapping_add(plan.launch.sizes.scratch as usize)
    } else {
        plan.launch
            .home(plan.lane + rank)
            .wrapping_add(plan.launch.sizes.shard_at())
    }
}

#[inline(always)]
pub fn partials(desk: &Desk) -> *mut u8 {
    desk.partials.ptr().cast()
}

#[inline(always)]
pub fn output(desk: &Desk, len: u32) -> *mut u8 {
    let fits = len <= desk.plan().launch.sizes.reply;
    core::hint::select_unpredictable(fits, desk.output_for(len as usize), core::ptr::null_mut())
}

#[inline(always)]
pub fn destination(desk: &Desk) -> *mut u8 {
    let (plan, slot) = (desk.plan(), desk.job.get().request.slot());
    if plan.in_grid == 0 {
        plan.replies.body(slot).cast_mut().cast()
    } else {
        core::ptr::null_mut()
    }
}

#[inline(always)]
pub fn lane(desk: &Desk) -> u32 {
    desk.plan().lane
}

#[inline(always)]
pub fn rank(desk: &Desk) -> u32 {
    desk.plan().rank
}

#[inline(always)]
pub fn ranks(desk: &Desk) -> u32 {
    desk.plan().launch.grid_blocks
}

/// A barrier for the crew that tells whether a handler has panicked. A thread that panics joins
/// the barrier that the others reach next, so all learn of it at the same one.
#[inline(always)]
pub fn sync_finds_panic(desk: &Desk) -> bool {
    meet(desk, false)
}

/// The vote tells the other warps of a panic. The panicking thread's own warp comes from two places
/// and can lose the vote's result, so it reads the flag, which takes no time beside the barrier.
#[inline(always)]
fn meet(desk: &Desk, panicking: bool) -> bool {
    warp::sync();
    let flag = desk.panicked.load(Relaxed);
    crew::any(panicking) | (platform::opaque(flag) != 0)
}

#[inline(always)]
pub fn sync(_desk: &Desk) {
    #[cfg(target_arch = "nvptx64")]
    if sync_finds_panic(_desk) {
        crate::serve::entry::gpu::abandon();
    }
}

#[inline(always)]
pub unsafe fn exchange(
    _desk: &Desk,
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
        unsafe { exchange(_desk, Cells::for_exchange(_desk), parts, _flags, failure) }
    };
    failure
}

/// The calling thread's place in the running batch, and its window entry.
#[inline(always)]
fn place_in_batch(desk: &Desk, job: Job) -> Option<(usize, usize)> {
    let offset = if crew::THREADS == 1 {
        desk.entry.get() as usize
    } else {
        crew::thread()
    };
    (job.flags & Job::BATCH != 0).then(|| (offset % WINDOW, (job.entries().0 + offset) % WINDOW))
}

#[inline(always)]
fn cancelled(desk: &Desk, seq: u32, slot: usize) -> bool {
    acquire(); // E8
    desk.board()
        .cancelled
        .get(slot)
        .is_some_and(|mark| mark.load(Relaxed) == tail_tag(seq))
}

/// Why request `seq` must not start, if there is a reason.
#[inline(always)]
pub fn refusal(desk: &Desk, seq: u32, slot: usize) -> Option<u32> {
    if desk.stopping.load(Relaxed) != 0 {
        Some(status::STOPPED)
    } else if desk.maybe_cancelled(seq) && cancelled(desk, seq, slot) {
        Some(status::CANCELLED)
    } else {
        None
    }
}

#[inline(always)]
pub fn should_stop(desk: &Desk) -> u32 {
    crate::serve::poll::control::refresh(desk);
    let job = desk.job.get();
    #[cfg(target_arch = "nvptx64")]
    let job = match desk.plan().rank {
        0 => job,
        _ if crate::serve::grid::exchange::over(desk) => return 1,
        _ => match crate::serve::grid::blocks::learn_orders(desk) {
            Some(seq) => Job { seq, ..job },
            None => return 0,
        },
    };
    let (offset, request) = match place_in_batch(desk, job) {
        Some((offset, entry)) => (offset, desk.entry_request(entry)),
        None => (0, job.request),
    };
    // The host's mark costs a trip over the bus, so it is read once for each new cancellation.
    let seq = job.seq + offset as u32;
    let mark = [seq, desk.cancel_count.load(Relaxed)];
    if desk.stopping.load(Relaxed) == 0
        && (!desk.maybe_cancelled(seq) || desk.cleared[offset].get() == mark)
    {
        return 0;
    }
    let stop = refusal(desk, seq, request.slot()).is_some();
    if !stop {
        desk.cleared[offset].set(mark);
    }
    stop.into()
}

#[inline(never)]
pub unsafe fn emit(desk: &Desk, kind: u32, data: *const u8, len: u32) {
    let (home, board) = (desk.home(), desk.board());
    let mut number = home.events_reserved.load(Relaxed);
    loop {
        let full = |taken: u64| number >= taken + EVENT_RECORDS as u64;
        if full(home.events_taken.load(Relaxed)) {
            let taken = board.control.events_taken.load(Relaxed);
            home.events_taken.store(taken, Relaxed);
            if full(taken) {
                board
                    .events_dropped
                    .store(home.events_dropped.fetch_add(1, Relaxed) + 1, Relaxed);
                return;
            }
        }
        match home
            .events_reserved
            .compare_exchange(number, number + 1, Relaxed, Relaxed)
        {
            Ok(_) => break,
            Err(latest) => number = latest,
        }
    }
    acquire(); // E9: the host has finished with the record.
    let Some(record) = board.records.get(number as usize % EVENT_RECORDS.max(1)) else {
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
pub unsafe fn panic(desk: &Desk, file: *const u8, len: u32, line: u32) {
    #[cfg(target_arch = "nvptx64")]
    if crate::serve::entry::gpu::preparing(desk) {
        platform::exit();
    }
    let kept = (len as usize).min(BATCH_BYTES);
    let first = desk.panicked.swap(1, Relaxed) == 0;
    // SAFETY: the handler passes `len` readable bytes. In a batch each thread has its own entry;
    // otherwise only the first thread to panic writes the site.
    unsafe {
        let end = file.add(len as usize - kept);
        if let Some((_, entry)) = place_in_batch(desk, desk.job.get()) {
            desk.entry_output(entry).copy_from_nonoverlapping(end, kept);
            let fenced = desk.plan().replies.geometry.fenced(kept);
            desk.results[entry].set(Reply::new(status::PANICKED, line, kept, fenced).0);
        } else if first {
            let site = &mut *desk.panic_site.ptr();
            site.file.as_mut_ptr().copy_from_nonoverlapping(end, kept);
            (site.len, site.line) = (kept as u32, line);
        }
    }
    #[cfg(target_arch = "nvptx64")]
    {
        // A scout's other threads find the outcome, and call the crew.
        if platform::polls() {
            let bench = desk.bench(crew::thread() / 32 - 1);
            bench
                .outcome
                .set(crate::abi::outcome(status::PANICKED, line));
            platform::fence_block();
            platform::exit();
        }
        meet(desk, true);
        crate::serve::entry::gpu::abandon();
    }
}
