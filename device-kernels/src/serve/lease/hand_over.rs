//! A block's first values, and its first and last steps in each lease. One thread takes them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::platform::now_ns;
use crate::serve::lease::block::{BlockState, LeaseInfo};
use crate::serve::lease::exit_vote::ExitVote;
use crate::serve::lease::orders::ControlWords;
use crate::wire::{
    Cell, ControlPage, HEAD_CELLS, Launch, LeaseStatus, Ring, SEQ_MASK, SavedState, atomic, release,
};

/// A gap between two leases counts as a stall from this length on.
const LATE_NS: u64 = 1_000_000;

/// Gives the zeroed device memory of block `index` its first values, and returns its state's address.
///
/// # Safety
/// `launch` describes live memory, and no lease has run.
pub unsafe fn prepare(launch: &Launch, index: u32) -> *mut u8 {
    let memory = launch.saved(index);
    // SAFETY: a block's memory opens with its saved state.
    unsafe { &*memory.cast::<SavedState>() }
        .cursor
        .store(launch.first_seq & SEQ_MASK, Relaxed);
    memory.wrapping_add(launch.sizes.state_at())
}

/// Sets up the block state of block `index`.
///
/// # Safety
/// `launch` describes memory that lives until the lease has left, and no other thread is using
/// the block state.
#[inline(always)]
pub unsafe fn set_up(block: &BlockState, launch: &Launch, index: u32) {
    let lane = index.min(launch.lanes - 1);
    // SAFETY: the caller's promise.
    let ring =
        |first: u64| unsafe { Ring::new(first as *const Cell, lane as usize, launch.geometry) };
    block.info.set(LeaseInfo {
        launch: *launch,
        requests: ring(launch.requests),
        replies: ring(launch.replies),
        page: (launch.pages as *const ControlPage).wrapping_add(lane as usize),
        memory: launch.saved(index),
        large_input: launch.saved(index).wrapping_add(launch.sizes.input_at()),
        large_output: launch.saved(index).wrapping_add(launch.sizes.output_at()),
        saved: launch.saved(lane).cast(),
        lane,
        rank: index - lane,
        in_grid: u32::from(launch.grid_blocks > 0 && lane == launch.lanes - 1),
        deadline: now_ns().saturating_add(launch.lease_ns),
    });
    block.orders.stopping.store(0, Relaxed);
    block.orders.retiring.store(0, Relaxed);
    block.ending.quitting.store(0, Relaxed);
    block.ending.leaving.store(0, Relaxed);
    block.ending.panicked.store(0, Relaxed);
    let width = block.saved().width.load(Relaxed).max(HEAD_CELLS as u32);
    block.polling.width.store(width, Relaxed);
    block.polling.last_cells.set(HEAD_CELLS as u32);
    // Shared memory may hold what another runtime left there.
    for mark in &block.cleared {
        mark.set([u32::MAX; 2]);
    }
}

/// Takes over the lane from the last lease. The claim is left held, for the workers to release.
#[inline(always)]
pub fn arrive(block: &BlockState) {
    let (saved, page) = (block.saved(), block.page());
    let (cursor, left_at) = (saved.cursor.load(Relaxed), saved.left_at.load(Relaxed));
    block.claim.open(cursor);
    // E6: either the host sees this lease, or this lease sees the stop.
    publish_lease_status(block, true);
    atomic::fence(SeqCst);
    let (orders, vote) = (ControlWords::read(block), ExitVote::join(block));
    if orders.mirror(block) || vote.calls(block, 0) {
        block.claim.want();
    }
    let gap = now_ns().saturating_sub(left_at);
    if left_at != 0 && gap > LATE_NS {
        page.stalled_ns
            .store(saved.stalled_ns.fetch_add(gap, Relaxed) + gap, Relaxed);
        page.late_leases
            .store(saved.late_leases.fetch_add(1, Relaxed) + 1, Relaxed);
    }
}

/// Hands the lane to the next lease. The workers have passed a barrier since its last reply.
#[inline(always)]
pub fn depart(block: &BlockState) {
    let saved = block.saved();
    saved.cursor.store(block.claim.cursor(), Relaxed);
    saved
        .width
        .store(block.polling.width.load(Relaxed), Relaxed);
    let retired = block.orders.retiring.load(Relaxed) != 0;
    let left_at = if retired { 0 } else { now_ns() };
    saved.left_at.store(left_at, Relaxed);
    let dropped = saved.events_dropped.load(Relaxed);
    block.page().events_dropped.store(dropped, Relaxed);
    // E7: whoever sees that the lease has left sees every reply that it wrote.
    release();
    publish_lease_status(block, false);
}

#[inline(always)]
fn publish_lease_status(block: &BlockState, resident: bool) {
    let status = LeaseStatus {
        lease: block.info().launch.lease,
        resident,
        cursor: block.claim.cursor(),
    };
    block.page().lease_status.store(status.pack(), Relaxed);
}
