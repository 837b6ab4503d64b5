//! A block's first and last steps in a lease. One thread takes them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::platform::now_ns;
use crate::serve::lease::block::{Desk, Plan};
use crate::serve::lease::exit_vote::Roll;
use crate::serve::poll::control::Orders;
use crate::wire::{
    Board, Cell, HEAD_CELLS, Home, Launch, Residence, Ring, SEQ_MASK, atomic, release,
};

/// A gap between two leases counts as a stall from this length on.
const LATE_NS: u64 = 1_000_000;

/// Gives the zeroed device memory of `block` its first values, and returns its state's address.
///
/// # Safety
/// `launch` describes live memory, and no lease has run.
pub unsafe fn prepare(launch: &Launch, block: u32) -> *mut u8 {
    let memory = launch.home(block);
    // SAFETY: a block's memory opens with its home.
    unsafe { &*memory.cast::<Home>() }
        .cursor
        .store(launch.first_seq & SEQ_MASK, Relaxed);
    memory.wrapping_add(launch.sizes.state_at())
}

/// Sets up the desk of `block`.
///
/// # Safety
/// `launch` describes memory that lives until the lease has left, and no other thread is using
/// the desk.
#[inline(always)]
pub unsafe fn furnish(desk: &Desk, launch: &Launch, block: u32) {
    let lane = block.min(launch.lanes - 1);
    // SAFETY: the caller's promise.
    let ring =
        |first: u64| unsafe { Ring::new(first as *const Cell, lane as usize, launch.geometry) };
    desk.plan.set(Plan {
        launch: *launch,
        requests: ring(launch.requests),
        replies: ring(launch.replies),
        board: (launch.boards as *const Board).wrapping_add(lane as usize),
        memory: launch.home(block),
        large_input: launch.home(block).wrapping_add(launch.sizes.input_at()),
        large_output: launch.home(block).wrapping_add(launch.sizes.output_at()),
        home: launch.home(lane).cast(),
        lane,
        rank: block - lane,
        in_grid: u32::from(launch.grid_blocks > 0 && lane == launch.lanes - 1),
        deadline: now_ns().saturating_add(launch.lease_ns),
    });
    desk.stopping.store(0, Relaxed);
    desk.retiring.store(0, Relaxed);
    desk.quitting.store(0, Relaxed);
    desk.leaving.store(0, Relaxed);
    desk.panicked.store(0, Relaxed);
    desk.width.store(
        desk.home().width.load(Relaxed).max(HEAD_CELLS as u32),
        Relaxed,
    );
    desk.last_cells.set(HEAD_CELLS as u32);
    // Shared memory may hold what another runtime left there.
    desk.cleared.iter().for_each(|mark| mark.set([u32::MAX; 2]));
}

/// Takes over the lane from the last lease. The claim is left held, for the crew to release.
#[inline(always)]
pub fn arrive(desk: &Desk) {
    let (home, board) = (desk.home(), desk.board());
    let (cursor, left_at) = (home.cursor.load(Relaxed), home.left_at.load(Relaxed));
    desk.claim.open(cursor);
    // E6: either the host sees this lease, or this lease sees the stop.
    publish_residence(desk, true);
    atomic::fence(SeqCst);
    let (orders, roll) = (Orders::read(desk), Roll::join(desk));
    if orders.mirror(desk) || roll.calls(desk, 0) {
        desk.claim.want();
    }
    let gap = now_ns().saturating_sub(left_at);
    if left_at != 0 && gap > LATE_NS {
        board
            .stalled_ns
            .store(home.stalled_ns.fetch_add(gap, Relaxed) + gap, Relaxed);
        board
            .late_leases
            .store(home.late_leases.fetch_add(1, Relaxed) + 1, Relaxed);
    }
}

/// Hands the lane to the next lease. The crew has passed a barrier since its last reply.
#[inline(always)]
pub fn depart(desk: &Desk) {
    let home = desk.home();
    home.cursor.store(desk.claim.cursor(), Relaxed);
    home.width.store(desk.width.load(Relaxed), Relaxed);
    home.left_at.store(
        if desk.retiring.load(Relaxed) != 0 {
            0
        } else {
            now_ns()
        },
        Relaxed,
    );
    desk.board()
        .events_dropped
        .store(home.events_dropped.load(Relaxed), Relaxed);
    // E7: whoever sees that the lease has left sees every reply that it wrote.
    release();
    publish_residence(desk, false);
}

#[inline(always)]
fn publish_residence(desk: &Desk, resident: bool) {
    let residence = Residence {
        lease: desk.plan().launch.lease,
        resident,
        cursor: desk.claim.cursor(),
    };
    desk.board().residence.store(residence.pack(), Relaxed);
}
