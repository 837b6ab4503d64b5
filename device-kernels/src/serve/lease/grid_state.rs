//! The parts of a block's state that only a grid uses.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::serve::lease::var::Var;
use crate::wire::{Cell, Head, MAX_BATCH, QUEUED_BYTES, RequestHead, Words};

/// This block's place in the grid's protocol.
pub struct GridState {
    /// The last tag that the grid used, and what that was when the running request began.
    pub tag: Var<u64>,
    pub asked: Var<u64>,
    /// In a follower: where it says that it has ended a request.
    pub join_cell: Var<*const Cell>,
    /// In the leader: the cells of the next request that followers poll.
    pub width: Var<u32>,
    /// In the leader: the cells of the running request that the scout has left to the workers.
    pub unsent: Var<u32>,
    /// In the leader: whether followers may start the next request by themselves (E15).
    pub permit: AtomicU32,
    /// The largest failure that the running exchange has brought, and zero between exchanges.
    pub failure: AtomicU64,
}

impl GridState {
    /// No follower can start the next request before the leader passes it on.
    pub const NO_PERMIT: u32 = 0;
    /// Any follower may.
    pub const PERMIT_OPEN: u32 = 1;
    /// One has, so it must run.
    pub const PERMIT_USED: u32 = 2;

    #[inline(always)]
    pub fn has_permit(&self) -> bool {
        self.permit.load(Relaxed) != Self::NO_PERMIT
    }
}

/// The requests that the leader's control warp has fetched in advance. Each has the entry at its
/// number, which the control warp writes only while that is not labelled with the number.
pub struct Queue {
    labels: [AtomicU32; MAX_BATCH],
    /// The tag words of each head.
    tags: [Var<Words>; MAX_BATCH],
    /// The slots of the running batch, and how many it has.
    pub slots: [Var<u16>; MAX_BATCH],
    pub count: Var<u32>,
}

/// What a block of the grid keeps in place of a backlog.
#[repr(C)]
pub struct GridRoom {
    pub queue: Queue,
    /// The leader's queued messages, and at the end a cluster's cells. The two overlap only in the
    /// cells for a request, which the leader does not use.
    memory: Var<[Words; MESSAGE_CELLS + CLUSTER_CELLS - CLUSTER_REQUEST as usize]>,
}

const MESSAGE_CELLS: usize = MAX_BATCH * QUEUED_BYTES / 16;
/// The cells that each block of a cluster has for a request, for its end, and for each of two exchanges.
/// A longer request reaches them all sooner through device memory, where it is written only once.
pub const CLUSTER_REQUEST: u32 = 32;
pub const CLUSTER_JOIN: u32 = crate::wire::CLUSTER_BLOCKS as u32;
pub const CLUSTER_EXCHANGE: u32 = 240;
pub const CLUSTER_CELLS: usize = (CLUSTER_REQUEST + CLUSTER_JOIN + 2 * CLUSTER_EXCHANGE) as usize;

const _: () = assert!(CLUSTER_CELLS * 16 <= crate::wire::Launch::EMULATED_BLOCK_BYTES);

impl GridRoom {
    /// Where the message of request `seq` is queued.
    #[inline(always)]
    pub fn message(&self, seq: u32) -> *mut u8 {
        let first = self.memory.ptr().cast::<u8>();
        first.wrapping_add(seq as usize % MAX_BATCH * QUEUED_BYTES)
    }

    /// The first of this block's [`CLUSTER_CELLS`].
    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    pub fn cluster_cells(&self) -> *mut Words {
        let first = self.memory.ptr().cast::<Words>();
        first.wrapping_add(MESSAGE_CELLS - CLUSTER_REQUEST as usize)
    }
}

impl Queue {
    /// Whether request `seq` is queued. A fence must follow before its entry is read.
    #[inline(always)]
    pub fn holds(&self, seq: u32) -> bool {
        self.labels[seq as usize % MAX_BATCH].load(Relaxed) == seq
    }

    #[inline(always)]
    pub fn label(&self, seq: u32) {
        self.labels[seq as usize % MAX_BATCH].store(seq, Relaxed);
    }

    /// Empties the entry of request `seq`, so that no label lasts until its number comes round.
    #[inline(always)]
    pub fn forget(&self, seq: u32) {
        self.labels[seq as usize % MAX_BATCH].store(u32::MAX, Relaxed);
    }

    #[inline(always)]
    pub fn tags(&self, seq: u32) -> &Var<Words> {
        &self.tags[seq as usize % MAX_BATCH]
    }

    /// The header of a request that is queued.
    #[inline(always)]
    pub fn request(&self, seq: u32) -> RequestHead {
        RequestHead(Head::unpack(self.tags(seq).get().0))
    }
}
