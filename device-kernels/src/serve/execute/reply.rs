//! Writing replies. The device writes every tagged cell through [`ReplyWriter`].

use core::hint::cold_path;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{DELIVERED, status};
use crate::platform::{has_grid, pipeline, pipeline_on, spread, workers};
use crate::serve::lease::block::{BlockState, WINDOW};
use crate::serve::lease::job::Job;
use crate::wire::{
    BATCH_BYTES, CELL_BYTES, Column, HEAD_CELLS, MAX_BATCH, ReplyHead, RequestHead, Ring, Words,
    release,
};

/// Cells in the body of a fenced batched message, rounded up to a power of two.
pub const BODY_CELLS: usize = (BATCH_BYTES / 16).next_power_of_two();

/// The reply to one request.
#[derive(Clone, Copy, Default)]
pub struct ReplyWriter {
    head: ReplyHead,
    seq: u32,
    slot: usize,
}

impl ReplyWriter {
    #[inline(always)]
    pub fn new(job: Job, head: ReplyHead) -> Self {
        let (seq, slot) = (job.seq, job.request.slot());
        Self { head, seq, slot }
    }

    /// A success with `len` bytes in the tagged form.
    #[inline(always)]
    pub fn tagged(job: Job, len: usize) -> Self {
        Self::new(job, ReplyHead::new(status::OK, 0, len, false))
    }

    /// Writes tagged cell `index`, if the reply has one.
    ///
    /// # Safety
    /// `column` is that cell's, in the ring of the request, and the slot holds the reply.
    #[inline(always)]
    pub unsafe fn put(self, column: Column, index: usize, [a, b, c]: [u32; 3]) {
        let (cell, tag) = (column.at(self.slot), self.head.0.tag(self.seq, index));
        if self.head.0.has_cell(index) {
            // SAFETY: the caller's promise.
            unsafe { &*cell }.store(Words([a, b, c, tag]));
        }
    }

    /// Writes cell `index` of a fenced reply's body, which must come before its head (E3).
    ///
    /// # Safety
    /// `ring` is the request's, and the reply is that long.
    #[inline(always)]
    unsafe fn put_body(self, ring: &Ring, index: usize, payload: Words) {
        // SAFETY: the caller's promise, and the `output` service keeps a reply within its body.
        unsafe { &*ring.body(self.slot).add(index) }.store(payload);
    }
}

/// Unit `index` of a staged reply.
///
/// # Safety
/// The staging area reaches that far. It is aligned, and ends in a whole cell.
#[inline(always)]
pub unsafe fn staged<T>(from: *const u8, index: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { from.cast::<T>().add(index).read() }
}

/// Replies shorter than this are tagged, and have at most a cell for each worker.
#[inline(always)]
pub fn quick_below(block: &BlockState) -> u32 {
    let quick = workers::THREADS > 1 && !block.info().replies.geometry.fenced(0);
    u32::from(quick) * (workers::THREADS * CELL_BYTES + 1) as u32
}

/// The header that reports a handler's `outcome`.
#[inline(always)]
pub fn head_for(block: &BlockState, outcome: u64) -> ReplyHead {
    let (code, value) = ((outcome >> 32) as u32, outcome as u32);
    let sent = (value & !DELIVERED) as usize;
    let has_payload = code & !status::FAILED_WITH == status::OK;
    let len = if has_payload { sent } else { 0 };
    ReplyHead::new(code, value, len, block.info().replies.geometry.fenced(len))
}

/// All workers write any reply to `job` from `from`, which is a staging area.
#[inline(always)]
pub fn publish(block: &BlockState, job: Job, head: ReplyHead, from: *const u8) {
    if is_merged(job) {
        return publish_merged(block, job.seq, head, from);
    }
    let ring = &block.info().replies;
    let reply = ReplyWriter::new(job, head);
    let cells = head.0.cells();
    if head.0.fenced() && (head.status() != status::OK || head.value() & DELIVERED == 0) {
        block.polling.paused_for.store(job.seq, Relaxed);
        pipeline::<8, Words>(
            head.0.bytes().div_ceil(16),
            // SAFETY: the cell is within the reply's length.
            |index| unsafe { staged(from, index) },
            // SAFETY: the same.
            |index, cell| unsafe { reply.put_body(ring, index, cell) },
        );
        workers::sync();
    }
    if (head.0.fenced() || job.request.has(RequestHead::WRITES)) && workers::thread() < cells {
        release(); // E3, E5
    }
    // SAFETY: staging holds every cell of a tagged reply, and so does the slot.
    spread(cells, |index| unsafe {
        reply.put(ring.column(index), index, staged(from, index))
    });
}

/// Whether `job` stands for several requests to the grid.
#[inline(always)]
pub fn is_merged(job: Job) -> bool {
    (workers::THREADS == 1 || has_grid()) && job.flags & Job::MERGED != 0
}

/// Gives each request of a grid's batch its share of a success, or the whole of a failure.
#[inline(always)]
fn publish_merged(block: &BlockState, seq: u32, all: ReplyHead, from: *const u8) {
    let (ring, queue) = (&block.info().replies, &block.grid_room().queue);
    let (count, len) = (queue.count.get().max(1), all.0.bytes() as u32);
    let (len, stride) = match all.status() {
        status::OK => (len / count, len / count),
        _ => (len, 0),
    };
    let fenced = ring.geometry.fenced(len as usize);
    let head = ReplyHead::new(all.status(), all.value(), len as usize, fenced);
    // The reply that has cell `index` if each has `cells`, its staging, and the cell's place in it.
    let find = |index: usize, cells: u32| {
        let (offset, cell) = (index as u32 / cells.max(1), index as u32 % cells.max(1));
        let (seq, slot) = (
            seq + offset,
            queue.slots[offset as usize % MAX_BATCH].get().into(),
        );
        let from = from.wrapping_add((offset * stride) as usize);
        (ReplyWriter { head, seq, slot }, from, cell as usize)
    };
    if fenced {
        cold_path();
        spread((count * len.div_ceil(16)) as usize, |index| {
            let (reply, from, cell) = find(index, len.div_ceil(16));
            // SAFETY: the cell is within the reply's length, and staging has a cell to spare.
            unsafe { reply.put_body(ring, cell, from.cast::<Words>().add(cell).read_unaligned()) };
        });
        workers::sync();
        release(); // E3
    }
    spread(count as usize * head.0.cells(), |index| {
        let (reply, from, cell) = find(index, head.0.cells() as u32);
        // SAFETY: as above, and the slot holds every cell of a tagged reply.
        unsafe {
            let payload = from.cast::<[u32; 3]>().add(cell).read_unaligned();
            reply.put(ring.column(cell), cell, payload);
        }
    });
}

/// Writes the replies of a batch, with neighbouring threads on neighbouring cells.
#[inline(always)]
pub fn publish_batch(block: &BlockState, job: Job) {
    let ((first, count), ring) = (job.entries(), &block.info().replies);
    // The reply that has cell `index` if each has `cells`, its staging, and the cell's place in it.
    let find = |index: usize, cells: usize| {
        let entry = (first + index / cells) % WINDOW;
        let seq = job.seq + (index / cells) as u32;
        let head = ReplyHead(block.backlog().results[entry].get());
        let slot = block.entry_request(entry).slot();
        let reply = ReplyWriter { head, seq, slot };
        (reply, block.entry_output(entry), index % cells)
    };
    if ring.geometry.fenced(0) {
        cold_path();
        spread(count * BODY_CELLS, |index| {
            let (reply, from, cell) = find(index, BODY_CELLS);
            if cell * 16 < reply.head.0.bytes() {
                // SAFETY: the cell is within the reply's length, which fits an entry.
                unsafe { reply.put_body(ring, cell, staged(from, cell)) };
            }
        });
        workers::sync();
        release(); // E3
    }
    // The workers that did not run the batch are waiting for the next heads.
    let threads = WINDOW.min(workers::THREADS);
    if workers::thread() >= threads {
        return;
    }
    let (heads, long) = (*ring, core::cell::Cell::new(false));
    pipeline_on::<4, (ReplyWriter, [u32; 3])>(
        threads,
        count * HEAD_CELLS,
        |index| {
            let (reply, from, cell) = find(index, HEAD_CELLS);
            long.set(long.get() | (!reply.head.0.fenced() & reply.head.0.has_cell(HEAD_CELLS)));
            // SAFETY: an entry holds two heads' worth, and so does a slot whose reply has a tail.
            (reply, unsafe { staged(from, cell) })
        },
        // SAFETY: see above.
        |index, (reply, payload)| unsafe {
            let cell = index % HEAD_CELLS;
            reply.put(heads.column(cell), cell, payload)
        },
    );
    if long.get() {
        cold_path();
        // The thread that wrote a cell of a reply's head also writes that of its tail.
        const { assert!(BATCH_BYTES / CELL_BYTES == 2 * HEAD_CELLS) };
        pipeline_on::<1, ()>(threads, count * HEAD_CELLS, drop, |index, ()| {
            let (reply, from, cell) = find(index, HEAD_CELLS);
            let cell = HEAD_CELLS + cell;
            if !reply.head.0.fenced() {
                // SAFETY: see above.
                unsafe { reply.put(ring.column(cell), cell, staged(from, cell)) };
            }
        });
    }
}
