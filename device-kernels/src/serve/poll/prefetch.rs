//! The control warp of a grid's leader fetches requests into the queue, while the workers run others.
//!
//! Each four threads take one request: first its head, and then its other cells in turn.

use crate::platform::warp::{self, Each};
use crate::platform::{self, fence_block};
use crate::serve::execute::staging::stage;
use crate::serve::lease::block::BlockState;
use crate::wire::{
    HEAD_CELLS, Head, MAX_BATCH, QUEUED_BYTES, RequestHead, SEQ_MASK, Words, acquire, head_tag,
    tail_tag,
};

/// The reads that a thread has in flight, which bring 624 bytes of each request in one trip.
const DEPTH: usize = 12;

/// The heads that the warp has read, from the cursor on.
pub struct Heads {
    cursor: u32,
    /// A request that is running or queued is not read.
    cells: Each<Option<Words>>,
}

/// The request that `thread` works on.
#[inline(always)]
fn seq_of(cursor: u32, thread: usize) -> u32 {
    (cursor + (thread / HEAD_CELLS) as u32) & SEQ_MASK
}

impl Heads {
    /// Polling slows every read, so an idle lane gets a look at only one head unless `many` are likely.
    #[inline(always)]
    pub fn read(block: &BlockState, many: bool) -> Self {
        let (cursor, busy) = block.claim.peek();
        let (cursor, busy) = (warp::uniform(cursor), warp::uniform(busy.into()) as usize);
        let wanted = busy..if many || busy != 0 { MAX_BATCH } else { 1 };
        let (ring, queue) = (&block.info().requests, &block.grid_room().queue);
        let cells = Each::new(|thread| {
            let seq = seq_of(cursor, thread);
            (wanted.contains(&(thread / HEAD_CELLS)) && !queue.holds(seq))
                .then(|| ring.head(seq as usize)[thread % HEAD_CELLS].load())
        });
        Self { cursor, cells }
    }

    /// Queues each request that has come whole, and tells whether there was a sign of any.
    #[inline(always)]
    pub fn enqueue(&self, block: &BlockState) -> bool {
        let (room, seq) = (block.grid_room(), |thread| seq_of(self.cursor, thread));
        if (self.cells).all(|thread, cell| {
            cell.is_none_or(|cell| cell.tag() & 0xffff != head_tag(seq(thread)))
        }) {
            return false;
        }
        let tags = |thread| room.queue.tags(seq(thread));
        let open = |thread| Head::open(tags(thread).get().0, seq(thread)); // E1
        // SAFETY: here and below, each cell of an entry belongs to one thread, and the workers keep
        // off an entry that has no label.
        let set_tag = |thread, tag| unsafe {
            (tags(thread).ptr().cast::<u32>().add(thread % HEAD_CELLS)).write(tag)
        };
        self.cells.visit(|thread, cell| {
            if let Some(cell) = cell {
                // SAFETY: see above.
                unsafe { stage(room.message(seq(thread)), thread % HEAD_CELLS, *cell) };
                set_tag(thread, cell.tag());
            }
        });
        warp::sync();
        let torn = self.cells.map(|thread, cell| {
            let head = cell.and_then(|_| open(thread));
            head.is_some_and(|head| {
                !fetch(block, seq(thread), RequestHead(head), thread % HEAD_CELLS)
            })
        });
        warp::sync();
        torn.visit(|thread, torn| {
            if *torn {
                set_tag(thread, 0);
            }
        });
        warp::sync();
        self.cells.visit(|thread, cell| {
            if thread % HEAD_CELLS == 0 && cell.is_some() && open(thread).is_some() {
                fence_block();
                room.queue.label(seq(thread));
            }
        });
        warp::sync();
        true
    }
}

/// Stages every fourth cell after the head, from `first` on, and tells whether they were all there.
/// The rest of a request that is too long for the queue is left to the workers.
#[inline(always)]
fn fetch(block: &BlockState, seq: u32, request: RequestHead, mut first: usize) -> bool {
    let (ring, head, to) = (
        &block.info().requests,
        request.0,
        block.grid_room().message(seq),
    );
    if request.has(RequestHead::FENCED | RequestHead::READS) {
        acquire(); // E3, E4
    }
    let (from, count) = match head.fenced() {
        true => (ring.body(request.slot()), head.bytes().div_ceil(16)),
        false => (ring.tail(request.slot()), head.cells() - HEAD_CELLS),
    };
    let mut sound = true;
    while first < count && head.bytes() <= QUEUED_BYTES {
        platform::keep_rolled();
        let (mut cells, index) = ([Words::default(); DEPTH], |step| first + step * HEAD_CELLS);
        for (step, cell) in cells.iter_mut().enumerate() {
            if index(step) < count {
                // SAFETY: the host keeps a request within its slot.
                *cell = unsafe { &*from.add(index(step)) }.load();
            }
        }
        for (step, cell) in cells.iter().enumerate() {
            if index(step) >= count {
            } else if head.fenced() {
                // SAFETY: the request fits its entry, and the cell is this thread's.
                unsafe { to.cast::<Words>().add(index(step)).write(*cell) };
            } else {
                sound &= cell.tag() == tail_tag(seq); // E1
                // SAFETY: as above.
                unsafe { stage(to, HEAD_CELLS + index(step), *cell) };
            }
        }
        first = index(DEPTH);
    }
    sound
}
