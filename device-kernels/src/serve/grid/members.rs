//! Which blocks are in the grid (E12).
//!
//! Only the leader has a baton. It *opens* the grid to its lease's followers, and before it hands
//! over it *closes* the grid and waits until all have gone. So the shards and the cells never belong
//! to two leases at once, however late a follower gets its SM.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{now_ns, relax, release_to_blocks, workers};
use crate::serve::lease::baton::Baton;
use crate::serve::lease::block::BlockState;
use crate::wire::{acquire, atomic::AtomicU64};

/// How long the leader waits for SMs for its followers before it makes room for others.
pub const START_NS: u64 = 1_000_000_000;

/// The word has the lease in its high half, then these flags, and then a count of followers.
const OPENED: u64 = 1 << 31;
const CLOSED: u64 = 1 << 30;
const COUNT: u64 = CLOSED - 1;

#[inline(always)]
fn word(block: &BlockState) -> &AtomicU64 {
    &block.common().grid_members
}

/// Zero if `word` is open to this block's lease, and `CLOSED` if it has been.
#[inline(always)]
fn difference(block: &BlockState, word: u64) -> u64 {
    word & !COUNT ^ (u64::from(block.info().launch.lease) << 32 | OPENED)
}

/// The leader lets its followers in. Late ones of older leases may be changing the count.
#[inline(always)]
pub fn open(block: &BlockState) {
    let change = difference(block, word(block).load(Relaxed));
    release_to_blocks(); // E12
    word(block).fetch_xor(change, Relaxed);
}

/// A follower waits for its leader, and tells whether it is now in the grid.
#[inline(always)]
pub fn join(block: &BlockState) -> bool {
    let patience = block.info().launch.patience_ns.saturating_add(START_NS);
    let start = now_ns();
    while difference(block, word(block).load(Relaxed)) & !CLOSED != 0 {
        if Baton::read(block).lost(block) || now_ns().saturating_sub(start) > patience {
            return false;
        }
        relax();
    }
    let joined = difference(block, word(block).fetch_add(1, Relaxed)) == 0;
    if !joined {
        word(block).fetch_sub(1, Relaxed);
    }
    acquire(); // E12
    joined
}

/// Whether the leader is leaving, or a block has panicked.
#[inline(always)]
pub fn closed(block: &BlockState) -> bool {
    word(block).load(Relaxed) & CLOSED != 0
}

/// A follower's control warp waits for that, and tells its workers, who need then poll only their cells.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub fn watch_for_closing(block: &BlockState) {
    // The workers may have found out by themselves and left, and the next lease opened the grid.
    while difference(block, word(block).load(Relaxed)) == 0 {
        relax();
    }
    block.ending.leaving.store(1, Relaxed);
}

/// [`closed`] for a follower that waits for a request. On the GPU it reads only the block state.
#[inline(always)]
pub fn found_closed(block: &BlockState) -> bool {
    match workers::THREADS {
        1 => closed(block),
        _ => block.ending.leaving.load(Relaxed) != 0,
    }
}

/// Sends the followers away, and tells whether this block was the first to.
#[inline(always)]
pub fn close(block: &BlockState) -> bool {
    release_to_blocks();
    word(block).fetch_or(CLOSED, Relaxed) & CLOSED == 0
}

/// A follower's last step.
#[inline(always)]
pub fn leave(block: &BlockState) {
    // It also covers the buffers of a request that has panicked (E5).
    crate::wire::release(); // E12
    word(block).fetch_sub(1, Relaxed);
}

/// The leader waits until the followers have left the grid, which is closed.
#[inline(always)]
pub fn await_empty(block: &BlockState) {
    while word(block).load(Relaxed) & COUNT != 0 {
        relax();
    }
    acquire(); // E12
}
