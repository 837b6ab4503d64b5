//! How a grid's blocks start and leave. Its lane is polled by the *leader*; the rest are *followers*.

use core::sync::atomic::Ordering::Relaxed;

use crate::platform::{self, now_ns, workers};
use crate::serve::grid::cells::{AREA, Cells};
use crate::serve::grid::exchange::{Parts, collect};
use crate::serve::grid::members::{self, START_NS};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::hand_over::publish_lease_status;

/// Every thread of a cluster calls this first, since shared memory may hold another runtime's tags.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub fn wipe_cluster_cells(block: &BlockState) {
    use crate::serve::lease::grid_state::CLUSTER_CELLS;
    if !platform::polls() {
        let first = block.grid_room().cluster_cells();
        // SAFETY: each cell belongs to one thread, and no block posts before the barrier.
        platform::spread(CLUSTER_CELLS, |at| unsafe {
            first.add(at).write(Default::default())
        });
    }
    platform::cluster::sync();
}

/// Where this block's shard rests between leases, and its size.
#[inline(always)]
fn saved_shard(block: &BlockState) -> (*mut u8, usize) {
    let info = block.info();
    (
        info.launch.shard(info.rank),
        info.launch.sizes.shard as usize,
    )
}

/// Loads this block's shard, and for the leader tells whether every follower has an SM. No request
/// starts before that, so a neighbour on one of them can delay the grid but not deadlock it.
#[inline(always)]
pub fn start(block: &BlockState) -> bool {
    let (info, start) = (block.info(), now_ns());
    let (saved, len) = saved_shard(block);
    if workers::first() {
        block.grid.tag.set(block.common().grid_tag.load(Relaxed));
        block.grid.failure.store(0, Relaxed);
        block.grid.width.set(1);
        let join_cell = Cells::for_join(block).skip(info.rank).in_leader();
        block.grid.join_cell.set(join_cell);
        if info.rank == 0 {
            members::open(block);
        }
    }
    // SAFETY: the shard has that size both in device memory and in shared memory.
    unsafe { platform::copy(block.shard(), saved, len) };
    workers::sync();
    let cells = Cells::for_exchange(block, AREA);
    if workers::first() {
        cells.post(info.rank, [0; 2]);
    }
    let awaited = u32::from(info.rank == 0) * info.launch.grid_blocks;
    // SAFETY: there are no words to keep.
    let all = unsafe { collect(block, cells, awaited, Parts::EMPTY, start + START_NS) };
    cells.used(block);
    if info.rank == 0 && workers::first() {
        publish_lease_status(block, true, false);
    }
    workers::sync();
    all.is_some()
}

/// Saves this block's shard, and has every thread's part of it written.
#[inline(always)]
fn save_shard(block: &BlockState) {
    let (saved, len) = saved_shard(block);
    // SAFETY: as in `start`.
    unsafe { platform::copy(saved, block.shard(), len) };
    workers::sync();
}

/// The leader sends the followers away, and its first thread returns once every shard is saved.
#[inline(always)]
pub fn leave(block: &BlockState) {
    if workers::first() {
        members::close(block);
    }
    save_shard(block);
    if workers::first() {
        members::await_empty(block);
        // After a panic some followers are a few tags ahead.
        block
            .common()
            .grid_tag
            .store(block.grid.tag.get() + 16, Relaxed);
    }
}

/// After a panic in any block: the first to report gives its site, and all leave. Followers end
/// here; the leader returns, with the site in its block state, once they have.
#[inline(always)]
pub fn stop_after_panic(block: &BlockState) {
    let (info, common) = (block.info(), block.common());
    if workers::first() {
        // SAFETY: closing elects one writer, and the leader reads after that one has left.
        unsafe {
            if block.ending.panicked.load(Relaxed) != 0 && members::close(block) {
                common.grid_panic.get().write(block.ending.panic_site.get());
            }
            // The reply returns the request's buffers, so no follower may still be using them.
            if info.rank == 0 {
                members::await_empty(block);
                let site = common.grid_panic.get().read_volatile();
                block.ending.panic_site.set(site);
            }
        }
    }
    workers::sync();
    if info.rank != 0 {
        leave_as_follower(block);
    }
}

/// Saves the shard, is counted as gone, and exits.
#[inline(never)]
pub fn leave_as_follower(block: &BlockState) -> ! {
    let block = block.on_chip();
    save_shard(block);
    if workers::first() {
        members::leave(block);
    }
    platform::exit()
}
