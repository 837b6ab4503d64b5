//! What the host and the device agree on. `docs/protocol.md` explains it and numbers the
//! ordering edges (E1, E2, ...) that comments on both sides cite.

mod buffer;
mod cell;
mod control;
mod events;
mod head;
mod launch;
mod push_check;
mod remote;
mod ring;

pub use buffer::BufferArg;
pub use cell::{Cell, Words, acquire, release};
pub use control::{ControlPage, HostWords, LeaseOrder, LeaseStatus, Order};
pub use events::{EVENT_CELLS, EventCursor, EventRing, RecordHead};
pub use head::{Head, ReplyHead, RequestHead, head_tag, tail_tag};
pub use launch::{Common, Launch, PanicSite, SavedState, Sizes};
pub use push_check::PushCheck;
pub use remote::{
    BufferRules, CHUNKS, Chunk, MAX_BUFFERS, NO_OPERATION, NOWHERE, RemoteWords, Rule, RuleTable,
};
pub use ring::{Column, Geometry, Ring};

/// The atomics of every word that both sides see. The models swap in loom's.
pub mod atomic {
    #[cfg(not(loom))]
    pub use core::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
    #[cfg(loom)]
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
}

/// The threads that run a block-wide handler.
pub const BLOCK_THREADS: usize = 256;
/// A fixed-size output up to this size goes to the `output` argument of `abi::Run`. Every other
/// output goes to the address that the `output` service returns.
pub const SMALL_BYTES: usize = 8192;
/// The largest event or log line.
pub const EVENT_BYTES: usize = 240;
/// The largest parameters.
pub const PARAMS_BYTES: usize = if cfg!(loom) { 0 } else { 4096 };
/// The most that all blocks together can pass through one `exchange`.
pub const EXCHANGE_BYTES: usize = if cfg!(loom) { 32 } else { 64 * 1024 };
/// Payload bytes in a tagged cell.
pub const CELL_BYTES: usize = 12;
/// Cells in a head, which is one cache line and always written whole.
pub const HEAD_CELLS: usize = 4;
/// Payload bytes in a head.
pub const HEAD_BYTES: usize = HEAD_CELLS * CELL_BYTES;
/// The longest tagged message.
pub const TAGGED_BYTES: usize = SMALL_BYTES;
/// The longest request, and the longest reply, that a thread serves in a batch.
pub const BATCH_BYTES: usize = 96;
/// The requests that a grid's leader can hold in advance, and so the most in one of its batches.
pub const MAX_BATCH: usize = if cfg!(loom) { 2 } else { 8 };
/// The longest request that it holds whole.
pub const QUEUED_BYTES: usize = COPY_CELLS * CELL_BYTES;
/// The most blocks in a cluster.
pub const CLUSTER_BLOCKS: usize = 16;
/// The most timed copies that a lane has.
pub const COPIES: usize = if cfg!(loom) { 1 } else { 7 };
/// Cells in a timed copy.
pub const COPY_CELLS: usize = if cfg!(loom) { 8 } else { 96 };
/// A message of more cells than this goes into only [`WIDE_COPIES`] copies.
pub const NARROW_CELLS: usize = 32;
/// The copies that carry a wide message.
pub const WIDE_COPIES: usize = 4;
/// The most slots in a ring.
pub const MAX_SLOTS: usize = if cfg!(loom) { 2 } else { 1024 };
/// The device counts requests in this many bits.
pub const SEQ_BITS: u32 = 30;
/// Keeps the bits of a sequence number that the device counts.
pub const SEQ_MASK: u32 = (1 << SEQ_BITS) - 1;
/// A head's tag repeats after this many requests.
pub const HEAD_PERIOD: u64 = 1 << 15;
/// The words that one block of the fill kernel sets at a time.
pub const FILL_WORDS: usize = 2048;
/// In place of the line of a panic: the stack was about to overflow.
pub const OVERFLOW_LINE: u32 = u32::MAX;
/// The shared memory that the serve loop takes of a block's, on the GPU.
pub const SERVE_SHARED_BYTES: usize = 44_672;

/// The cells of a tagged message of `len` bytes.
#[inline(always)]
pub const fn cells_for(len: usize) -> usize {
    let cells = (len as u32).div_ceil(CELL_BYTES as u32) as usize;
    if cells < HEAD_CELLS {
        HEAD_CELLS
    } else {
        cells
    }
}

/// How far `later` is ahead of `earlier`, in the device's arithmetic.
#[inline(always)]
pub const fn distance(earlier: u32, later: u32) -> u32 {
    later.wrapping_sub(earlier) & SEQ_MASK
}
