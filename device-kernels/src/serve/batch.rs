//! Serving a backlog: the crew reads many heads at once and gives each small request a thread.

use core::sync::atomic::Ordering::Relaxed;

use super::desk::{Desk, Job, WINDOW};
use super::services::{refusal, sync_finds_panic};
use super::transfer::{put_cell, reply_for, stage};
use super::watch;
use crate::abi::outcome;
use crate::platform::{self, crew, pipeline, spread};
use crate::wire::{
    BATCH_BYTES, CELL_BYTES, HEAD_BYTES, HEAD_CELLS, Head, Reply, Request, SEQ_MASK, Words,
    acquire, release, tail_tag,
};

/// Tagged cells that a batched message can have after its head.
const TAIL_CELLS: usize = BATCH_BYTES / CELL_BYTES - HEAD_CELLS;
/// Cells in the body of a fenced batched message, rounded up to a power of two.
const BODY_CELLS: usize = (BATCH_BYTES / 16).next_power_of_two();
/// Heads to read beyond twice the number that the last read found.
const SLACK: usize = 32;

/// What the crew does next.
pub enum Next {
    /// This request cannot be batched. Its head is staged.
    Single(Job),
    /// The ring is empty, or the watcher wants the lane.
    Done,
    /// A handler of a batch panicked.
    Panicked,
}

/// The heads that the crew has read, of which `at..ready` are whole and yet to run.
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
    pub fn served(&mut self, desk: &Desk, count: usize) {
        self.seq = (self.seq + count as u32) & SEQ_MASK;
        self.at += count as u32;
        if crew::thread() == 0 {
            desk.claim.advance(count as u32);
        }
    }

    /// Serves batches until something else is needed.
    #[inline(always)]
    pub fn next(&mut self, desk: &Desk) -> Next {
        loop {
            watch::refresh(desk);
            // Also the barrier between the last reply's reads of staging and the next writes.
            if crew::any(crew::thread() == 0 && desk.claim.wanted()) {
                return Next::Done;
            }
            if self.at == self.ready && !self.read(desk) {
                return Next::Done;
            }
            let (first, ready) = (self.at as usize, self.ready as usize);
            let end = search(desk, first, ready, |at| {
                !desk.entry_request(at).has(Request::BATCH)
            });
            if end == first {
                return Next::Single(self.single(desk));
            }
            let job = Job::batch(self.seq, first, end - first);
            if !fetch(desk, job) {
                return Next::Done;
            }
            run(desk, job);
            if sync_finds_panic(desk) {
                return Next::Panicked;
            }
            publish(desk, job);
            self.served(desk, end - first);
        }
    }

    /// Reads the heads from the cursor on, and tells whether the first is there.
    #[inline(always)]
    fn read(&mut self, desk: &Desk) -> bool {
        let (ring, seq) = (&desk.plan().requests, self.seq);
        let heads = (2 * self.ready as usize + SLACK)
            .min(WINDOW)
            .min(ring.geometry.slots());
        pipeline::<2, Words>(
            heads * HEAD_CELLS,
            |index| ring.head(seq as usize + index / HEAD_CELLS)[index % HEAD_CELLS].load(),
            |index, cell| {
                let (entry, index) = (index / HEAD_CELLS % WINDOW, index % HEAD_CELLS);
                // SAFETY: each cell of each entry belongs to one thread.
                unsafe {
                    stage(desk.entry_input(entry), index, cell);
                    desk.tags[entry]
                        .ptr()
                        .cast::<u32>()
                        .add(index)
                        .write(cell.tag());
                }
            },
        );
        crew::sync();
        let missing =
            |at: usize| Head::open(desk.tags[at % WINDOW].get().0, seq + at as u32).is_none(); // E1
        (self.at, self.ready) = (0, search(desk, 0, heads, missing) as u32);
        self.ready > 0
    }

    #[inline(always)]
    fn single(&self, desk: &Desk) -> Job {
        let request = desk.entry_request(self.at as usize);
        if request.has(Request::FENCED | Request::READS) {
            acquire(); // E3, E4
        }
        let partial = request.0.fenced() || request.0.bytes() > HEAD_BYTES;
        let flags = Job::SUSPECT | if partial { Job::PARTIAL } else { 0 };
        let job = Job {
            request,
            seq: self.seq,
            flags,
        };
        let from = desk.entry_input(self.at as usize).cast::<Words>();
        // SAFETY: both areas hold a head, and each index belongs to one thread.
        spread(HEAD_BYTES / 16, |at| unsafe {
            desk.input
                .ptr()
                .cast::<Words>()
                .add(at)
                .write(*from.add(at))
        });
        if crew::thread() == 0 {
            desk.job.set(job);
        }
        crew::sync();
        job
    }
}

/// The first of `from..to` that passes `test`, or else `to`.
#[inline(always)]
fn search(desk: &Desk, from: usize, to: usize, test: impl Fn(usize) -> bool) -> usize {
    let mut hit = false;
    spread(to - from, |offset| {
        if test(from + offset) {
            desk.found.fetch_min((from + offset) as u32, Relaxed);
            hit = true;
        }
    });
    if !crew::any(hit) {
        return to;
    }
    let found = desk.found.load(Relaxed);
    crew::sync();
    if crew::thread() == 0 {
        desk.found.store(u32::MAX, Relaxed);
    }
    crew::sync();
    found as usize
}

/// Stages what the batch's heads do not hold, and tells whether every request is now whole.
#[inline(always)]
fn fetch(desk: &Desk, job: Job) -> bool {
    let ((first, count), ring) = (job.entries(), &desk.plan().requests);
    if crew::thread() == 0 {
        desk.job.set(job);
    }
    let mut missing = false;
    if ring.geometry.fenced(0) {
        acquire(); // E3
        crew::sync();
        let place = |index: usize| {
            let (entry, cell) = (first + index / BODY_CELLS, index % BODY_CELLS);
            let request = desk.entry_request(entry);
            (cell * 16 < request.0.bytes()).then_some((entry, request.slot(), cell))
        };
        pipeline::<4, Words>(
            count * BODY_CELLS,
            // SAFETY: the cell is within the request's length.
            |index| {
                place(index).map_or_else(Words::default, |(_, slot, cell)| {
                    unsafe { &*ring.body(slot).add(cell) }.load()
                })
            },
            |index, value| {
                if let Some((entry, _, cell)) = place(index) {
                    // SAFETY: the host batches no request longer than an entry.
                    unsafe {
                        desk.entry_input(entry)
                            .cast::<Words>()
                            .add(cell)
                            .write(value)
                    };
                }
            },
        );
    } else {
        let place = |index: usize| {
            let (offset, cell) = (index / TAIL_CELLS, index % TAIL_CELLS);
            let request = desk.entry_request(first + offset);
            (HEAD_BYTES + cell * CELL_BYTES < request.0.bytes()).then_some((
                offset,
                request.slot(),
                cell,
            ))
        };
        pipeline::<2, Words>(
            count * TAIL_CELLS,
            // SAFETY: the cell is within the request's length.
            |index| {
                place(index).map_or_else(Words::default, |(_, slot, cell)| {
                    unsafe { &*ring.tail(slot).add(cell) }.load()
                })
            },
            |index, value| {
                if let Some((offset, _, cell)) = place(index) {
                    missing |= value.tag() != tail_tag(job.seq + offset as u32); // E1
                    // SAFETY: the host batches no request longer than an entry.
                    unsafe { stage(desk.entry_input(first + offset), HEAD_CELLS + cell, value) };
                }
            },
        );
    }
    !crew::any(missing)
}

/// Gives each request of the batch one thread.
#[inline(always)]
fn run(desk: &Desk, job: Job) {
    let (first, count) = job.entries();
    spread(count, |offset| {
        let entry = (first + offset) % WINDOW;
        let request = desk.entry_request(entry);
        if crew::THREADS == 1 {
            watch::refresh(desk);
            desk.entry.set(offset as u32);
        }
        desk.cleared[offset % WINDOW].set(0);
        let result = match refusal(desk, job.seq + offset as u32, request.slot()) {
            Some(reason) => outcome(reason, 0),
            // SAFETY: the request is staged whole, and the host batches only operations whose
            // output fits an entry.
            None => unsafe {
                let (input, output) = (desk.entry_input(entry), desk.entry_output(entry));
                platform::run_thread(request.op(), input, request.0.bytes() as u32, output)
            },
        };
        // A panic writes its own result. Only the CPU comes back from one.
        if crew::THREADS > 1 || (result >> 32) as u32 != crate::abi::status::PANICKED {
            desk.results[entry].set(reply_for(desk, result).0);
        }
    });
}

/// Writes the replies of a batch, with neighbouring threads on neighbouring cells.
#[inline(always)]
pub fn publish(desk: &Desk, job: Job) {
    let ((first, count), ring) = (job.entries(), &desk.plan().replies);
    let result = |offset: usize| {
        let entry = (first + offset) % WINDOW;
        (
            Reply(desk.results[entry].get()),
            desk.entry_request(entry).slot(),
            desk.entry_output(entry),
        )
    };
    if ring.geometry.fenced(0) {
        spread(count * BODY_CELLS, |index| {
            let ((reply, slot, from), cell) = (result(index / BODY_CELLS), index % BODY_CELLS);
            if cell * 16 < reply.0.bytes() {
                // SAFETY: the cell is within the reply's length, which fits an entry and a body.
                unsafe { (*ring.body(slot).add(cell)).store(*from.cast::<Words>().add(cell)) };
            }
        });
        crew::sync();
        release(); // E3
    }
    spread(count * HEAD_CELLS, |index| {
        let (offset, cell) = (index / HEAD_CELLS, index % HEAD_CELLS);
        let ((reply, slot, from), seq) = (result(offset), job.seq + offset as u32);
        // SAFETY: both cells are the reply's, and an entry holds two heads' worth.
        unsafe {
            if !reply.0.fenced() && HEAD_BYTES + cell * CELL_BYTES < reply.0.bytes() {
                put_cell(desk, slot, seq, reply, from, HEAD_CELLS + cell);
            }
            put_cell(desk, slot, seq, reply, from, cell);
        }
    });
}

const _: () = assert!(TAIL_CELLS == HEAD_CELLS);
