//! Grid-wide requests on the GPU. The grid's lane is polled by its *leader*, which passes each
//! request to the *followers* through device memory.

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{FENCE, SMALL_BYTES, TO_LEADER};
use crate::platform::{self, crew, now_ns, spread};
use crate::serve::execute::services;
use crate::serve::execute::workers as work;
use crate::serve::grid::exchange::{Cells, NEVER, Parts, collect, exchange, over};
use crate::serve::lease::block::{Desk, Job};
use crate::wire::{Head, Request, Words, acquire, release};

const THREADS: u32 = crew::THREADS as u32;
/// How long the leader waits for SMs for its followers before it makes room for others.
const MUSTER_NS: u64 = 1_000_000_000;
/// A follower's reads of the request between two looks at whether the lease is over.
const TRIES: u32 = 8;
/// On a broadcast request: take its parameters, but do not run it.
const SKIP: u32 = 1 << 31;

/// Loads this block's shard, and for the leader tells whether every follower has an SM. No request
/// starts before that, so a neighbour on one of them can delay the grid but not deadlock it.
#[inline(always)]
pub fn muster(desk: &Desk) -> bool {
    let (plan, start) = (desk.plan(), now_ns());
    let sizes = &plan.launch.sizes;
    if crew::first() {
        desk.grid_tag.set(desk.common().grid_tag.load(Relaxed));
        desk.grid_failure.store(0, Relaxed);
        desk.grid_width.set(1);
        desk.common().grid_left[(plan.launch.lease as usize + 1) % 2].store(0, Relaxed);
    }
    // SAFETY: the shard has that size both at home and in shared memory.
    unsafe {
        platform::copy(
            services::shard(desk, 0),
            plan.memory.add(sizes.shard_at()),
            sizes.shard as usize,
        )
    };
    crew::sync();
    // A follower that arrives after the leader has left must not use the next lease's tags.
    acquire();
    if crew::any(crew::first() && over(desk)) {
        return false;
    }
    let cells = Cells::for_exchange(desk);
    if crew::first() {
        cells.post(plan.rank, [0; 2]);
    }
    let awaited = if plan.rank == 0 {
        plan.launch.grid_blocks
    } else {
        0
    };
    // SAFETY: there are no words to keep.
    let all = unsafe { collect(cells, awaited, Parts::EMPTY, start + MUSTER_NS) };
    cells.used(desk);
    crew::sync();
    all.is_some()
}

/// Saves this block's shard. The leader also sends the followers away.
#[inline(always)]
pub fn dismiss(desk: &Desk) {
    let (plan, common) = (desk.plan(), desk.common());
    if plan.rank == 0 && crew::first() {
        release();
        common.grid_over.store(plan.launch.lease, Relaxed);
        // Otherwise the word could hold a later lease's number, once the numbers have wrapped.
        common.grid_panicked.store(plan.launch.lease, Relaxed);
        release();
        // After a panic some followers are a few tags ahead.
        common.grid_tag.store(desk.grid_tag.get() + 16, Relaxed);
    }
    let sizes = &plan.launch.sizes;
    // SAFETY: as in `muster`.
    unsafe {
        platform::copy(
            plan.memory.add(sizes.shard_at()),
            services::shard(desk, 0),
            sizes.shard as usize,
        )
    };
}

/// The cells of a request: its head, and then its message.
#[inline(always)]
fn cells_of(request: Request) -> u32 {
    1 + (request.0.bytes() as u32).div_ceil(8)
}

/// Counts a request as passed on. It takes two tags, so that the exchanges on either side of it use
/// different areas.
#[inline(always)]
fn passed_on(desk: &Desk, cells: Cells) {
    crew::sync();
    if crew::first() {
        desk.grid_tag.set(cells.tag + 1);
        desk.grid_asked.set(cells.tag + 1);
    }
}

/// Polling as many cells as the last request had saves followers a second trip to memory.
#[inline(always)]
fn expect_again(desk: &Desk, count: u32) {
    if crew::first() {
        desk.grid_width
            .set(if count <= THREADS { count } else { 1 });
    }
}

/// The leader passes on the staged request, padded to what the followers poll.
#[inline(always)]
pub fn broadcast(desk: &Desk, Job { request, seq, .. }: Job, skip: bool) {
    let (cells, count, thread) = (
        Cells::for_request(desk),
        cells_of(request),
        crew::thread() as u32,
    );
    let head = [
        request.0.low & !Request::BACKLOG | if skip { SKIP } else { 0 },
        request.0.high,
    ];
    let post = |from: *const [u32; 2], index: u32| {
        // SAFETY: staging ends in a whole cell, and is longer than any padding.
        let data = unsafe { from.add(index.saturating_sub(1) as usize).read() };
        cells.post(index, if index == 0 { head } else { data });
    };
    if request.has(Request::READS) {
        cold_path();
        release(); // E4
    }
    if count > THREADS {
        cold_path();
        let from = desk.input_for(request.0.bytes());
        spread(count as usize, |index| post(from.cast(), index as u32));
    } else if thread < count.max(desk.grid_width.get()) {
        post(desk.input.ptr().cast(), thread);
    }
    if platform::opaque(thread) == THREADS - 1 {
        desk.common()
            .grid_running
            .store(cells.tag << 32 | u64::from(seq), Relaxed);
    }
    passed_on(desk, cells);
    expect_again(desk, count);
    crew::sync();
}

/// The leader's watcher passes on the host's control words, so that followers need not poll the bus.
#[inline(always)]
pub fn relay_orders(desk: &Desk, stop: u32, cancels: u64) {
    desk.common().grid_stop.store(stop, Relaxed);
    desk.common().grid_cancels.store(cancels, Relaxed);
}

/// A follower copies those words to its desk, and gets the running request's number once that
/// has arrived.
#[inline(always)]
pub fn learn_orders(desk: &Desk) -> Option<u32> {
    let common = desk.common();
    let running = common.grid_running.load(Relaxed);
    desk.stopping.store(common.grid_stop.load(Relaxed), Relaxed);
    desk.note_cancels(common.grid_cancels.load(Relaxed));
    ((running >> 32) as u32 == (desk.grid_asked.get() - 1) as u32).then_some(running as u32)
}

/// The end of a request. The leader may reply only when every block has read the request, which
/// any exchange has proved, and when none can touch its buffers.
#[inline(always)]
pub fn join(desk: &Desk, request: Request) {
    let exchanged = desk.grid_tag.get() != desk.grid_asked.get();
    if !exchanged | request.has(Request::READS | Request::WRITES) {
        let fence = if request.has(Request::WRITES) {
            FENCE
        } else {
            0
        };
        // SAFETY: there are no parts, and every block decides alike.
        unsafe {
            exchange(
                desk,
                Cells::for_join(desk),
                Parts::EMPTY,
                TO_LEADER | fence,
                0,
            )
        };
    }
}

/// Stages the next request in a follower. `None` means that the lease is over.
#[inline(always)]
fn receive(desk: &Desk) -> Option<Request> {
    let (cells, width, thread) = (
        Cells::for_request(desk),
        desk.grid_width.get(),
        crew::thread() as u32,
    );
    passed_on(desk, cells);
    let (mut missing, mut is_over) = (thread < width, false);
    loop {
        if missing && let Some([Words([low, high, ..])]) = cells.poll([thread], TRIES) {
            missing = false;
            if thread == 0 {
                let request = Request(Head { low, high });
                let flags = if request.0.bytes() > SMALL_BYTES {
                    Job::LONG
                } else {
                    0
                };
                desk.job.set(Job {
                    request,
                    seq: 0,
                    flags,
                });
            } else {
                // SAFETY: staging is longer than any width, and each index belongs to one thread.
                unsafe {
                    desk.input
                        .ptr()
                        .cast::<[u32; 2]>()
                        .add(thread as usize - 1)
                        .write([low, high])
                };
            }
        }
        if !crew::any(missing) {
            break;
        }
        if crew::any(is_over) {
            return None;
        }
        // The last thread seldom has a cell to read, so the others go on polling while it looks.
        is_over = platform::opaque(thread) == THREADS - 1 && over(desk);
    }
    let request = desk.job.get().request;
    let count = cells_of(request);
    if (count > width) | request.has(Request::READS) {
        cold_path();
        if count > width {
            let message = Parts {
                first: desk.input_for(request.0.bytes()).cast(),
                words: 2,
            };
            // SAFETY: staging holds the longest request.
            unsafe { collect(cells.skip(1), count - 1, message, NEVER)? };
        }
        if request.has(Request::READS) {
            acquire(); // E4
        }
    }
    expect_again(desk, count);
    Some(request)
}

/// A follower's way to get a job, which it then runs through the same code as the leader, so that
/// the kernel holds the handlers once. At the end of the lease it does not return.
#[inline(always)]
pub fn await_job(desk: &Desk) {
    loop {
        let Some(request) = receive(desk) else {
            leave_as_follower();
        };
        if !request.has(SKIP) {
            return;
        }
        cold_path();
        work::take_params(desk, request);
        join(desk, request);
    }
}

/// After a panic in any block: the first to report gives its site, and all leave. Followers end
/// here; the leader returns, with the site on its desk, once they have.
#[inline(always)]
pub fn break_up(desk: &Desk) {
    let (plan, common) = (desk.plan(), desk.common());
    let lease = plan.launch.lease;
    if crew::first() {
        // SAFETY: the swap elects one writer, and the leader reads after it has seen `grid_over`.
        unsafe {
            if desk.panicked.load(Relaxed) != 0
                && common.grid_panicked.swap(lease, Relaxed) != lease
            {
                common.grid_panic.get().write(desk.panic_site.get());
                release();
                common.grid_over.store(lease, Relaxed);
            }
            // The reply returns the request's buffers, so no follower may still be using them.
            while plan.rank == 0
                && common.grid_left[lease as usize % 2].load(Relaxed) != plan.launch.grid_blocks - 1
            {
                platform::relax();
            }
            if plan.rank == 0 {
                acquire();
                desk.panic_site.set(common.grid_panic.get().read_volatile());
            }
        }
    }
    crew::sync();
    if plan.rank != 0 {
        leave_as_follower();
    }
}

/// Saves the shard, is counted as gone, and exits.
#[inline(never)]
pub fn leave_as_follower() -> ! {
    // SAFETY: only the crew calls this.
    let desk = unsafe { platform::desk() };
    dismiss(desk);
    crew::sync();
    if crew::first() {
        release();
        desk.common().grid_left[desk.plan().launch.lease as usize % 2].fetch_add(1, Relaxed);
    }
    platform::exit()
}
