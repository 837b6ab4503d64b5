//! Serving a backlog: the workers read many heads at once and give each small request a thread.

use core::hint::{cold_path, select_unpredictable};
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{outcome, status};
use crate::platform::{pipeline, spread, warp, workers};
use crate::serve::execute::program::run_thread;
use crate::serve::execute::reply::{BODY_CELLS, head_for, publish_batch};
use crate::serve::execute::staging::stage;
use crate::serve::lease::block::{BlockState, WINDOW};
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::{refresh, refusal};
use crate::wire::{
    CELL_BYTES, HEAD_BYTES, HEAD_CELLS, RequestHead, SEQ_MASK, Words, acquire, head_tag, tail_tag,
};

/// Heads to read beyond twice the number that the last read found.
const SLACK: u32 = 32;

/// What the workers do next.
pub enum Next {
    /// This request cannot be batched. Its head is staged.
    Single(Job),
    /// The ring is empty, or the control warp wants the lane.
    Done,
    /// A handler of a batch panicked.
    Panicked,
}

/// One thread's cells of the heads that are on their way. On the GPU the readers are the workers that
/// a batch leaves idle, since a call of the program would wait for the reads.
struct Heads([Words; WINDOW * HEAD_CELLS / Self::READERS]);

impl Heads {
    const READERS: usize = workers::THREADS.div_ceil(2);
    const NONE: Self = Self([Words([0; 4]); _]);

    #[inline(always)]
    fn is_reader() -> bool {
        const { assert!(workers::THREADS == 1 || WINDOW == Self::READERS) };
        workers::THREADS == 1 || workers::thread() >= WINDOW
    }

    /// Gives the window entry of a reader's cell number `step`, and its place in the head.
    #[inline(always)]
    fn places() -> impl Fn(usize) -> (usize, usize) {
        // Without the shuffle the driver's compiler works every address out once for the lease, and
        // holds them in registers that handlers then lack.
        let thread = warp::swap(workers::thread() as u32, 0) as usize;
        move |step| {
            let cell = step * Self::READERS + thread % WINDOW;
            (cell / HEAD_CELLS % WINDOW, cell % HEAD_CELLS)
        }
    }

    /// Starts to read `count` heads from that of request `seq` on.
    #[inline(always)]
    fn read(block: &BlockState, seq: u32, count: u32) -> Self {
        let (ring, mut heads) = (&block.info().requests, Self::NONE);
        let place = Self::places();
        for (step, cell) in heads.0.iter_mut().enumerate() {
            let (entry, index) = place(step);
            if entry < ring.geometry.slots().min(count as usize) {
                *cell = ring.head(seq as usize + entry)[index].load();
            }
        }
        heads
    }
}

/// The heads that the workers have read, of which `at..ready` are whole and yet to run.
pub struct Window {
    /// The request in entry `at`, or a value that no request has if the window is closed.
    seq: u32,
    at: u32,
    ready: u32,
}

impl Window {
    pub const CLOSED: Self = Self::open(u32::MAX);

    #[inline(always)]
    pub const fn open(seq: u32) -> Self {
        Self {
            seq,
            at: 0,
            ready: 0,
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.seq != u32::MAX
    }

    #[inline(always)]
    pub fn served(&mut self, block: &BlockState, count: u32) {
        self.seq = (self.seq + count) & SEQ_MASK;
        self.at += count;
        if workers::first() {
            block.claim.advance(count);
        }
    }

    /// Serves batches until something else is needed. The next heads cross the bus while a batch runs.
    #[inline(always)]
    pub fn next(&mut self, block: &BlockState) -> Next {
        // The requests from `at` on that are staged, and run in this round.
        let mut count = 0;
        let mut wanted = SLACK.min(WINDOW as u32);
        loop {
            let (job, emptied) = (
                Job::batch(self.seq, self.at, count),
                self.at + count == self.ready,
            );
            // The host copies requests again once the backlog is gone, and scouts are quicker.
            let last = emptied
                && self.ready > 0
                && !(block.entry_request(self.ready as usize - 1)).has(RequestHead::BACKLOG);
            if self.ready > 0 {
                wanted = (2 * self.ready + SLACK).min(WINDOW as u32);
            }
            let mut heads = Heads::NONE;
            if Heads::is_reader() && emptied && !last {
                heads = Heads::read(block, self.seq + count, wanted);
            } else if workers::THREADS > 1 && count > 0 {
                run(block, job);
            }
            if count > 0 {
                if workers::THREADS == 1 {
                    run(block, job);
                }
                if block.sync_finds_panic(false) {
                    cold_path();
                    return Next::Panicked;
                }
                publish_batch(block, job);
                self.served(block, count);
            }
            if last {
                return Next::Done;
            }
            refresh(block);
            block.backlog().first_missing.store(u32::MAX, Relaxed);
            block.backlog().first_alone.store(u32::MAX, Relaxed);
            // Also the barrier between the last reply's reads of staging and the next writes. A job
            // always reads once, or a lane that keeps being wanted in vain would serve nothing.
            if workers::any(self.ready > 0 && block.claim.wanted()) {
                return Next::Done;
            }
            let mut short = emptied && self.stage(block, &heads);
            if emptied && block.is_remote() {
                self.check(block);
            }
            if !emptied || block.is_remote() {
                short = self.reread(block);
            }
            let end = block.backlog().first_alone.load(Relaxed).min(self.ready);
            let read_early = core::mem::replace(&mut count, end - self.at) > 0;
            if self.ready == 0 {
                if !read_early {
                    return Next::Done;
                }
                workers::sync();
            } else if count == 0 {
                return Next::Single(self.single(block));
            } else if !short && !fetch(block, Job::batch(self.seq, self.at, count)) {
                return Next::Done;
            }
        }
    }

    /// Stages the heads from the cursor on, and tells whether they hold their whole requests.
    #[inline(always)]
    fn stage(&mut self, block: &BlockState, heads: &Heads) -> bool {
        let (backlog, mut long) = (block.backlog(), block.info().requests.geometry.fenced(0));
        let (mut missing, mut alone, place) = (u32::MAX, u32::MAX, Heads::places());
        // From the last to the first, so that the least entries are left.
        for step in (0..heads.0.len()).rev() {
            let ((entry, index), cell) = (place(step), heads.0[step]);
            if Heads::is_reader() {
                // SAFETY: each cell of each entry belongs to one thread.
                unsafe {
                    stage(block.entry_input(entry), index, cell);
                    let tags = backlog.tags[entry].ptr().cast::<u32>();
                    tags.add(index).write(cell.tag());
                }
            }
            // The first quarter of a header is its length, and the second its flags.
            let sound = (cell.tag() ^ head_tag(self.seq + entry as u32)) & 0xffff == 0; // E1
            let single = (index == 1) & (cell.tag() & RequestHead::BATCH == 0);
            missing = select_unpredictable(sound, missing, entry as u32);
            alone = select_unpredictable(sound & single, entry as u32, alone);
            long |= sound & (index == 0) & (cell.tag() >> 16 > HEAD_BYTES as u32);
        }
        if Heads::is_reader() {
            backlog.first_missing.fetch_min(missing, Relaxed);
            backlog.first_alone.fetch_min(alone, Relaxed);
        }
        let long = workers::any(long);
        (self.at, self.ready) = (0, backlog.first_missing.load(Relaxed).min(WINDOW as u32));
        !long
    }

    /// Puts what is to be served in place of each header that has just been staged.
    #[inline(always)]
    fn check(&self, block: &BlockState) {
        spread(self.ready as usize, |entry| {
            let head = block.checked(block.entry_request(entry)).0;
            let tags = [0, 1, 2, 3].map(|index| head.tag(0, index));
            block.backlog().tags[entry % WINDOW].set(Words(tags));
        });
        workers::sync();
    }

    /// Like `stage`, for heads that have been checked, or are left after a request that ran alone.
    #[inline(always)]
    fn reread(&self, block: &BlockState) -> bool {
        let mut long = false;
        spread((self.ready - self.at) as usize, |offset| {
            let request = block.entry_request(self.at as usize + offset);
            if !request.has(RequestHead::BATCH) {
                let entry = self.at + offset as u32;
                block.backlog().first_alone.fetch_min(entry, Relaxed);
            }
            long |= !request.0.within(HEAD_BYTES as u32);
        });
        !workers::any(long)
    }

    #[inline(always)]
    fn single(&self, block: &BlockState) -> Job {
        let request = block.entry_request(self.at as usize);
        if request.has(RequestHead::FENCED | RequestHead::READS) {
            acquire(); // E3, E4
        }
        let partial = u32::from(!request.0.within(HEAD_BYTES as u32)) * Job::PARTIAL;
        let job = Job::new(request, self.seq, Job::SUSPECT | partial);
        let from = block.entry_input(self.at as usize).cast::<Words>();
        let to = block.input.ptr().cast::<Words>();
        // SAFETY: both areas hold a head, and each index belongs to one thread.
        spread(HEAD_BYTES / 16, |at| unsafe {
            to.add(at).write(*from.add(at))
        });
        block.job.set(job);
        workers::sync();
        job
    }
}

/// Stages what the batch's heads do not hold, and tells whether every request is now whole.
#[inline(always)]
fn fetch(block: &BlockState, job: Job) -> bool {
    let ((first, count), ring) = (job.entries(), &block.info().requests);
    let fenced = ring.geometry.fenced(0);
    if fenced {
        acquire(); // E3
        workers::sync();
    }
    // Cell `index` of the batch, if its request is long enough to have one.
    let place = |index: usize| {
        let (offset, cell) = (index / BODY_CELLS, index % BODY_CELLS);
        let request = block.entry_request(first + offset);
        let start = if fenced {
            cell * 16
        } else {
            HEAD_BYTES + cell * CELL_BYTES
        };
        (start < request.0.bytes()).then_some((offset, request.slot(), cell))
    };
    let mut missing = false;
    pipeline::<4, Words>(
        count * BODY_CELLS,
        |index| {
            place(index).map_or_else(Words::default, |(_, slot, cell)| {
                let rest = if fenced {
                    ring.body(slot)
                } else {
                    ring.tail(slot)
                };
                // SAFETY: the cell is within the request's length.
                unsafe { &*rest.add(cell) }.load()
            })
        },
        |index, value| {
            let Some((offset, _, cell)) = place(index) else {
                return;
            };
            let to = block.entry_input(first + offset);
            missing |= !fenced && value.tag() != tail_tag(job.seq + offset as u32); // E1
            // SAFETY: the host batches no request longer than an entry.
            unsafe {
                if fenced {
                    to.cast::<Words>().add(cell).write(value)
                } else {
                    stage(to, HEAD_CELLS + cell, value)
                }
            }
        },
    );
    !workers::any(missing)
}

/// Gives each request of the batch one thread.
#[inline(always)]
fn run(block: &BlockState, job: Job) {
    let (first, count) = job.entries();
    // Every thread writes the same value, so its handler's services see it without a barrier.
    block.job.set(job);
    spread(count, |offset| {
        let entry = (first + offset) % WINDOW;
        let request = block.entry_request(entry);
        if workers::THREADS == 1 {
            refresh(block);
            block.backlog().entry.set(offset as u32);
        }
        let result = match refusal(block, job.seq + offset as u32, request.slot()) {
            Some(reason) => outcome(reason, 0),
            // SAFETY: the request is staged whole, and the host or its rule batches only operations whose
            // output fits an entry.
            None => unsafe {
                let (input, output) = (block.entry_input(entry), block.entry_output(entry));
                run_thread(block, request.op(), input, request.0.bytes() as u32, output)
            },
        };
        // A panic writes its own result. Only the CPU comes back from one.
        if workers::THREADS > 1 || (result >> 32) as u32 != status::PANICKED {
            block.backlog().results[entry].set(head_for(block, result).0);
        }
    });
}
