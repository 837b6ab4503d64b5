//! Moving one message between a ring and the staging areas, with the whole crew.

use super::desk::{Desk, Job};
use crate::abi::status;
use crate::platform::{crew, pipeline, spread};
use crate::wire::{HEAD_CELLS, Reply, Request, Words, release, tail_tag};

/// Reads of a tail before the crew gives the lane back, since the host may have been preempted.
const TAIL_TRIES: u32 = if cfg!(loom) { 1 } else { 8 };

/// Writes the payload of tagged cell `index` to its place in the message at `message`.
///
/// # Safety
/// The caller owns that place.
#[inline(always)]
pub unsafe fn stage(message: *mut u8, index: usize, Words([a, b, c, _]): Words) {
    // SAFETY: the caller's promise; staging areas are aligned.
    unsafe { message.cast::<[u32; 3]>().add(index).write([a, b, c]) }
}

/// Stages what the poller did not see, and tells whether the request is now whole.
#[inline(always)]
pub fn fetch(desk: &Desk, job: Job) -> bool {
    let (ring, head) = (&desk.plan().requests, job.request.0);
    if head.fenced() {
        let (body, to) = (ring.body(job.request.slot()), desk.input_for(head.bytes()));
        pipeline::<8, Words>(
            head.bytes().div_ceil(16),
            // SAFETY: the host keeps a request within its slot's body.
            |index| unsafe { &*body.add(index) }.load(),
            // SAFETY: staging is as long as a body, and each index belongs to one thread.
            |index, cell| unsafe { to.cast::<Words>().add(index).write(cell) },
        );
        crew::sync();
        return true;
    }
    let tail = ring.tail(job.request.slot());
    (0..TAIL_TRIES).any(|_| {
        let mut missing = false;
        pipeline::<3, Words>(
            head.cells() - HEAD_CELLS,
            // SAFETY: the host keeps a request within its slot's tail.
            |index| unsafe { &*tail.add(index) }.load(),
            |index, cell| {
                missing |= cell.tag() != tail_tag(job.seq); // E1
                // SAFETY: staging is as long as a tagged message, and the crew holds the claim.
                unsafe { stage(desk.input.ptr().cast(), HEAD_CELLS + index, cell) };
            },
        );
        !crew::any(missing)
    })
}

/// The header that reports a handler's `outcome`.
#[inline(always)]
pub fn reply_for(desk: &Desk, outcome: u64) -> Reply {
    let (code, value) = ((outcome >> 32) as u32, outcome as u32);
    let len = if code == status::OK {
        value as usize
    } else {
        0
    };
    Reply::new(code, value, len, desk.plan().replies.geometry.fenced(len))
}

/// Writes tagged cell `index` of a reply whose payload is at `from`.
///
/// # Safety
/// `index` is one of the reply's cells, and `from` is readable up to the end of it.
#[inline(always)]
pub unsafe fn put_cell(
    desk: &Desk,
    slot: usize,
    seq: u32,
    reply: Reply,
    from: *const u8,
    index: usize,
) {
    let ring = &desk.plan().replies;
    // SAFETY: the caller's promise.
    unsafe {
        let [a, b, c] = from.cast::<[u32; 3]>().add(index).read();
        let cell = match ring.head(slot).get(index) {
            Some(cell) => cell,
            None => &*ring.tail(slot).add(index - HEAD_CELLS),
        };
        cell.store(Words([a, b, c, reply.0.tag(seq, index)]));
    }
}

/// Writes the reply to `job` from `from`, which is a staging area.
#[inline(always)]
pub fn publish(desk: &Desk, job: Job, reply: Reply, from: *const u8) {
    let slot = job.request.slot();
    if reply.0.fenced() {
        let body = desk.plan().replies.body(slot);
        pipeline::<8, Words>(
            reply.0.bytes().div_ceil(16),
            // SAFETY: staging is aligned and ends in a whole cell.
            |index| unsafe { from.cast::<Words>().add(index).read() },
            // SAFETY: the `output` service keeps a reply within its slot's body.
            |index, cell| unsafe { &*body.add(index) }.store(cell),
        );
        crew::sync();
    }
    let ordered = reply.0.fenced() || job.request.has(Request::WRITES);
    spread(reply.0.cells(), |index| {
        if ordered {
            release(); // E3, E5
        }
        // SAFETY: staging holds every cell of a tagged reply.
        unsafe { put_cell(desk, slot, job.seq, reply, from, index) };
    });
}
