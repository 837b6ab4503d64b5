//! A block's first and last steps in each lease. One thread takes them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::platform::{self, now_ns, relax, workers};
use crate::serve::lease::baton::{Baton, Wait};
use crate::serve::lease::block::{BlockState, LeaseInfo};
use crate::serve::lease::grid_state::GridState;
use crate::serve::lease::job::Job;
use crate::serve::lease::orders::ControlWords;
use crate::wire::{
    Cell, ControlPage, HEAD_CELLS, Launch, LeaseOrder, LeaseStatus, MAX_BATCH, Order, Ring,
    SEQ_MASK, atomic, release,
};

/// A gap between two leases counts as a stall from this length on.
const LATE_NS: u64 = 1_000_000;
/// How often a block that waits for the baton reads the host's orders. A read takes longer than a
/// whole hand-over, which it must not fall into.
const ORDERS_NS: u64 = if workers::THREADS > 1 { 20_000 } else { 0 };

/// Sets up the block state of block `index`.
///
/// # Safety
/// `launch` describes memory that lives until the lease has left, and no other thread is using
/// the block state.
#[inline(always)]
pub unsafe fn set_up(block: &BlockState, launch: &Launch, index: u32) {
    let lane = index.min(launch.lanes - 1);
    let page = (launch.pages as *const ControlPage).wrapping_add(lane as usize);
    let (mut rings, mut ring_index, mut callers_page) =
        ([launch.requests, launch.replies], lane, page);
    if platform::has_remote_lanes() {
        ring_index = lane.saturating_sub(launch.remote_lanes.into());
        if lane < launch.remote_lanes.into() {
            // SAFETY: the caller's promise.
            let remote = unsafe { &(*page).remote };
            rings = [remote.requests.load(Relaxed), remote.replies.load(Relaxed)];
            callers_page = remote.page.load(Relaxed) as *const ControlPage;
        }
    }
    // SAFETY: the caller's promise.
    let ring =
        |first: u64, shape| unsafe { Ring::new(first as *const Cell, ring_index as usize, shape) };
    block.info.set(LeaseInfo {
        launch: *launch,
        requests: ring(rings[0], launch.request_geometry),
        replies: ring(rings[1], launch.reply_geometry),
        page,
        callers_page,
        memory: launch.saved(index),
        state: launch.state(index),
        streams: launch.streams(lane),
        small_input: block.input.ptr().cast(),
        large_output: launch.saved(index).wrapping_add(launch.sizes.output_at()),
        saved: launch.saved(lane).cast(),
        lane,
        rank: index - lane,
        in_grid: u32::from(launch.is_grid(lane)),
    });
    block.orders.stopping.store(0, Relaxed);
    block.orders.retiring.store(0, Relaxed);
    block.ending.quitting.store(0, Relaxed);
    block.ending.closing.store(0, Relaxed);
    block.ending.leaving.store(0, Relaxed);
    block.ending.panicked.store(0, Relaxed);
    block.ending.order.set(LeaseOrder::new(Order::Leave, 0));
    block.polling.paused_for.store(u32::MAX, Relaxed);
    block.polling.last_cells.set(HEAD_CELLS as u32);
    if block.has_queue() {
        block.job.set(Job::order(0, 0));
        block.grid.permit.store(GridState::NO_PERMIT, Relaxed);
        (0..MAX_BATCH as u32).for_each(|seq| block.grid_room().queue.forget(seq));
    }
    // Shared memory may hold what another runtime left there.
    for mark in &block.cleared {
        mark.set([u32::MAX; 2]);
    }
}

/// The workers clear where replies are staged. A short reply's head carries what follows it there, and
/// the SM's last block may have been another client's.
#[inline(always)]
pub fn wipe_staging(block: &BlockState, launch: &Launch) {
    if platform::has_remote_lanes() && launch.remote_lanes > 0 {
        let (output, site) = (&block.output, &block.ending.panic_site);
        // SAFETY: nothing uses those areas before the barrier that starts the lease.
        unsafe {
            platform::copy(output.ptr().cast(), core::ptr::null(), size_of_val(output));
            platform::copy(site.ptr().cast(), core::ptr::null(), size_of_val(site));
        }
    }
}

/// Takes over the lane from the last lease, and tells whether it has. The claim is then left held,
/// for the workers to release.
#[inline(always)]
pub fn arrive(block: &BlockState) -> bool {
    let (launch, mut orders) = (&block.info().launch, ControlWords::of_launcher(block));
    // A launch has a run of blocks, and may not be meant for all the lanes in that run.
    if !orders.order.names(launch.lease) {
        return false;
    }
    let mut wait = Baton::ask(block);
    if wait == Wait::Waiting {
        announce(block);
    }
    let (start, announced) = (now_ns(), wait == Wait::Waiting);
    let mut read_at = start + ORDERS_NS;
    while wait == Wait::Waiting {
        let now = now_ns();
        if now >= read_at {
            relax();
            (orders, read_at) = (ControlWords::read(block), now + ORDERS_NS);
        }
        let late = now.saturating_sub(start) >= launch.patience_ns;
        wait = Baton::look(block, late || orders.retiring());
    }
    if wait == Wait::Over {
        return false;
    }
    take_over(block, wait == Wait::Passed);
    if !announced {
        announce(block);
    }
    true
}

/// Lets the host launch the lane's next lease, whose block must find this one's number in the baton.
#[inline(always)]
fn announce(block: &BlockState) {
    release(); // E11
    block
        .page()
        .arrived
        .store(block.info().launch.lease, Relaxed);
}

#[inline(always)]
fn take_over(block: &BlockState, passed: bool) {
    let (saved, page) = (block.saved(), block.page());
    let (started, left_at) = (saved.started.load(Relaxed), saved.left_at.load(Relaxed));
    let (width, cancels) = (saved.width.load(Relaxed), saved.cancels.load(Relaxed));
    let dropped = saved.events_dropped.load(Relaxed);
    block.events.continue_from(&saved.events);
    block
        .claim
        .open(started.wrapping_add(block.info().launch.first_seq) & SEQ_MASK);
    block
        .polling
        .width
        .store(width.max(HEAD_CELLS as u32), Relaxed);
    block.note_cancels(cancels);
    publish_lease_status(block, true, block.in_grid());
    // E6: either the host sees this lease, or this lease sees the stop. A lane whose baton was passed
    // has never looked empty, so the host goes on waiting for it.
    if !passed {
        atomic::fence(SeqCst);
        if ControlWords::read(block).mirror(block) {
            block.claim.want();
        }
    }
    let now = now_ns();
    block.ending.began_at.set(now);
    let gap = now.saturating_sub(left_at);
    // Threads that drop events together can leave the host's copy of the count behind.
    page.events_dropped.store(dropped, Relaxed);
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
    let (saved, first_seq) = (block.saved(), block.info().launch.first_seq);
    let retired = block.orders.retiring.load(Relaxed) != 0;
    let expected = !retired && block.ending.quitting.load(Relaxed) == 0;
    saved
        .started
        .store(block.claim.cursor().wrapping_sub(first_seq), Relaxed);
    saved
        .width
        .store(block.polling.width.load(Relaxed), Relaxed);
    if !block.in_grid() {
        saved.events.continue_from(&block.events);
    }
    saved.cancels.store(block.cancels(), Relaxed);
    saved
        .left_at
        .store(if expected { now_ns() } else { 0 }, Relaxed);
    // A successor must learn of a stop before it starts a request, so it has to pick the baton up.
    if !retired && Baton::pass(block) {
        return;
    }
    let dropped = saved.events_dropped.load(Relaxed);
    block.page().events_dropped.store(dropped, Relaxed);
    // E7: whoever sees that the lease has left sees every reply that it and those before it wrote.
    release();
    publish_lease_status(block, false, false);
    Baton::put_down(block);
}

#[inline(always)]
fn status(block: &BlockState, resident: bool, assembling: bool) -> u64 {
    let status = LeaseStatus {
        lease: block.info().launch.lease,
        resident,
        assembling,
        cursor: block.claim.cursor(),
    };
    status.pack()
}

#[inline(always)]
pub fn publish_lease_status(block: &BlockState, resident: bool, assembling: bool) {
    let status = status(block, resident, assembling);
    if block.is_remote() {
        block.callers_page().lease_status.store(status, Relaxed);
    }
    block.page().lease_status.store(status, Relaxed);
}

/// Tells a server whether the running request keeps the lease from ending. It cannot ask the client.
#[inline(always)]
pub fn publish_held_up(block: &BlockState, held_up: bool) {
    if platform::has_remote_lanes() && block.info().launch.remote_lanes > 0 {
        let word = &block.page().remote.held_up;
        word.store(status(block, held_up, false), Relaxed);
    }
}
