//! A lease's argument, and the device memory that outlives it.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{
    BATCH_BYTES, CHUNKS, CLUSTER_BLOCKS, Chunk, EXCHANGE_BYTES, EventCursor, Geometry,
    PARAMS_BYTES, RuleTable, atomic,
};

/// The sizes in bytes that a program and the settings ask for.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sizes {
    /// A lane's state, as a multiple of 16.
    pub state: u32,
    /// The parameters, as a multiple of 16.
    pub params: u32,
    /// A grid block's shard, as a multiple of 16.
    pub shard: u32,
    /// Scratch shared memory, as a multiple of 16.
    pub scratch: u32,
    /// All streams of a lane, as a multiple of 128.
    pub streams: u32,
    /// The longest request, with parameters and buffers, as a multiple of 16. It and `reply` are
    /// the same for all programs of a runtime.
    pub request: u32,
    /// The longest reply.
    pub reply: u32,
}

impl Sizes {
    const SAVED: usize = 128;

    /// Where the parameters start in a block's device memory, which opens with its [`SavedState`].
    pub const PARAMS_AT: usize = Self::SAVED;
    /// Where a remote lane keeps what it has read of its client's chunks.
    pub const CHUNKS_AT: usize = Self::PARAMS_AT + PARAMS_BYTES;
    /// Where a request too long for shared memory is staged.
    pub const INPUT_AT: usize = Self::CHUNKS_AT + CHUNKS * size_of::<Chunk>();

    /// From one block's state to the next. No two share a cache line.
    pub const fn state_stride(&self) -> usize {
        (self.state as usize).next_multiple_of(128)
    }

    /// The same for shards, where they rest between leases.
    pub const fn shard_stride(&self) -> usize {
        (self.shard as usize).next_multiple_of(128)
    }

    /// Where a reply too long for shared memory is staged.
    pub const fn output_at(&self) -> usize {
        (Self::INPUT_AT + self.request as usize).next_multiple_of(128)
    }

    /// The size of one block's device memory.
    pub const fn block_bytes(&self) -> usize {
        (self.output_at() + self.reply as usize).next_multiple_of(128)
    }

    /// The size of the device memory that the blocks share: a [`Common`], then for a grid three
    /// exchange areas and a request, in cells that hold 8 bytes each.
    pub const fn common_bytes(&self, grid: bool) -> usize {
        let cells = 3 * EXCHANGE_BYTES / 8 + 1 + self.request as usize / 8;
        size_of::<Common>() + if grid { cells * 16 } else { 0 }
    }
}

/// What a block hands to its successor. Zeroed memory is that of a lane which has had no lease.
#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub struct SavedState {
    /// Which lease may serve the lane (E11).
    pub baton: atomic::AtomicU64,
    /// The requests that have started, since [`Launch::first_seq`].
    pub started: atomic::AtomicU32,
    /// The last value read from [`HostWords::cancels`](super::HostWords::cancels).
    pub cancels: AtomicU64,
    /// The cycles that a read of host memory took lately.
    pub read_cycles: AtomicU32,
    /// The [`Launch::version`] that has had its first lease.
    pub version: AtomicU32,
    /// The cells that scouts were reading.
    pub width: AtomicU32,
    /// When the last lease left, or zero if the host told it to or it had to give up.
    pub left_at: AtomicU64,
    /// See [`ControlPage`](super::ControlPage).
    pub late_leases: AtomicU64,
    /// See [`ControlPage`](super::ControlPage).
    pub stalled_ns: AtomicU64,
    /// The place in the ring of events. A grid uses it here, and any other lane copies it.
    pub events: EventCursor,
    /// When the host's word last showed that ring to be full, or zero.
    pub events_full_at: AtomicU64,
    /// See [`ControlPage`](super::ControlPage).
    pub events_dropped: AtomicU64,
}

const _: () = assert!(size_of::<SavedState>() <= Sizes::SAVED);

/// Where a handler panicked.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct PanicSite {
    /// The end of the file's path.
    pub file: [u8; BATCH_BYTES],
    /// Bytes of `file` in use.
    pub len: u32,
    /// The line.
    pub line: u32,
    /// Nothing, so that a log line can hold all its bytes.
    pub padding: u64,
}

#[cfg(loom)]
impl Default for PanicSite {
    fn default() -> Self {
        Self {
            file: [0; _],
            len: 0,
            line: 0,
            padding: 0,
        }
    }
}

/// The device memory through which blocks agree.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub struct Common {
    /// Which lease's followers may work, and how many are working (E12).
    pub grid_members: atomic::AtomicU64,
    /// The tag after which the grid's next lease starts counting.
    pub grid_tag: atomic::AtomicU64,
    /// The request that the grid is running, below the low half of the tag that passed it on.
    pub grid_running: atomic::AtomicU64,
    /// The leader's copy of [`HostWords::cancels`](super::HostWords::cancels).
    pub grid_cancels: atomic::AtomicU64,
    /// The leader's copy of [`HostWords::stop`](super::HostWords::stop).
    pub grid_stop: atomic::AtomicU32,
    /// Written by the first block to panic.
    pub grid_panic: UnsafeCell<PanicSite>,
}

/// The argument of every kernel. Addresses are the device's. A block keeps a copy in shared memory,
/// where there is little room.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Launch {
    /// Host memory, or device memory that the host writes: the request ring of each lane that is not remote.
    pub requests: u64,
    /// Host memory: their reply rings.
    pub replies: u64,
    /// Host memory: every lane's [`ControlPage`](super::ControlPage).
    pub pages: u64,
    /// Device memory: [`Sizes::block_bytes`] for each block.
    pub saved_states: u64,
    /// Device memory: [`Sizes::common_bytes`].
    pub common: u64,
    /// Device memory: [`Sizes::state_stride`] for each block.
    pub states: u64,
    /// Device memory: [`Sizes::shard_stride`] for each block of the grid.
    pub shards: u64,
    /// Device memory: [`Sizes::streams`] for each lane.
    pub streams: u64,
    /// Device memory: the weights, or [`Launch::AWAITS_WEIGHTS`].
    pub weights: u64,
    /// Device memory: the [`RuleTable`] of the remote lanes, if there are any.
    pub rules: u64,
    /// How long the lease serves if no successor is launched.
    pub lease_ns: u64,
    /// How long a block waits for the baton while its lane is inside a handler.
    pub patience_ns: u64,
    /// The shape of the request rings.
    pub request_geometry: Geometry,
    /// The shape of the reply rings, which has as many slots.
    pub reply_geometry: Geometry,
    /// The sizes of everything else.
    pub sizes: Sizes,
    /// Lanes, counting the grid's, which is the last.
    pub lanes: u32,
    /// Blocks in the grid, counting the one that serves its lane; zero without a grid.
    pub grid_blocks: u32,
    /// Timed copies of each lane.
    pub copies: u32,
    /// Scouts of each lane. Those that have no copy of their own share the last.
    pub scouts: u32,
    /// The turns that a scout takes in the time of one read of host memory.
    pub turns: u32,
    /// The lease's number. It wraps.
    pub lease: u32,
    /// The first of the blocks that it has.
    pub first_block: u32,
    /// How many programs the runtime had before this one. New weights count as a new program.
    pub program: u32,
    /// The sequence number of each lane's first request.
    pub first_seq: u32,
    /// The first lanes, whose callers are other processes. A server's are all but the grid's.
    pub remote_lanes: u16,
    /// The operations that their clients know.
    pub rule_count: u16,
    /// Non-zero if the request rings are in device memory.
    pub pushed: u8,
    /// Non-zero if the lease is a grid's, and was launched as one cluster.
    pub clustered: u8,
    /// The most requests that the program takes in a batch of its grid.
    pub max_batch: u8,
    /// Non-zero if this program does not take over the parameters of the one before it.
    pub reset: u8,
}

impl Launch {
    /// In place of the weights of a runtime that is starting, and has no clients yet.
    pub const AWAITS_WEIGHTS: u64 = u64::MAX;
    /// On the CPU, what stands in for the shared memory of one block of a cluster.
    pub const EMULATED_BLOCK_BYTES: usize = 16 * 1024;
    /// The same for all its blocks. It follows the common memory, aligned to its own size.
    pub const EMULATED_CLUSTER_BYTES: usize = CLUSTER_BLOCKS * Self::EMULATED_BLOCK_BYTES;

    /// Tells this program and its weights from the others, and from zeroed memory.
    #[inline(always)]
    pub const fn version(&self) -> u32 {
        self.program | 1 << 31
    }

    /// What the requests of remote lanes must be like.
    #[inline(always)]
    pub const fn rule_table(&self) -> RuleTable {
        RuleTable {
            address: self.rules,
            count: self.rule_count as u32,
        }
    }

    /// Blocks in all lanes and the grid.
    pub const fn blocks(&self) -> u32 {
        self.lanes + self.grid_blocks.saturating_sub(1)
    }

    /// The device memory of block `index`.
    #[inline(always)]
    pub const fn saved(&self, index: u32) -> *mut u8 {
        (self.saved_states as usize + index as usize * self.sizes.block_bytes()) as *mut u8
    }

    /// The state of block `index`.
    #[inline(always)]
    pub const fn state(&self, index: u32) -> *mut u8 {
        (self.states as usize + index as usize * self.sizes.state_stride()) as *mut u8
    }

    /// Where the shard of the grid's block `rank` rests.
    #[inline(always)]
    pub const fn shard(&self, rank: u32) -> *mut u8 {
        (self.shards as usize + rank as usize * self.sizes.shard_stride()) as *mut u8
    }

    /// The streams of `lane`.
    #[inline(always)]
    pub const fn streams(&self, lane: u32) -> *mut u8 {
        (self.streams as usize + lane as usize * self.sizes.streams as usize) as *mut u8
    }

    /// Whether `lane` is the grid's.
    #[inline(always)]
    pub const fn is_grid(&self, lane: u32) -> bool {
        self.grid_blocks > 0 && lane == self.lanes - 1
    }
}
