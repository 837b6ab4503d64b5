//! The host's orders to stop, to retire and to cancel, as a block learns and obeys them.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::status;
use crate::platform::{now_ns, workers};
use crate::serve::lease::block::BlockState;
use crate::serve::lease::exit_vote::ExitVote;
use crate::wire::{acquire, tail_tag};

/// Leases in flight are at most this many behind the one that the host retires.
const RETIRE_REACH: u32 = 4;

/// The host's control words at one moment.
#[derive(Clone, Copy)]
pub struct ControlWords {
    stop: u32,
    retire: u32,
    cancels: u64,
}

impl ControlWords {
    #[inline(always)]
    pub fn read(block: &BlockState) -> Self {
        let (stop, retire, cancels) = block.page().control.read();
        Self {
            stop,
            retire,
            cancels,
        }
    }

    /// Copies the words to the block state, and tells whether the lease must leave at once.
    #[inline(always)]
    pub fn mirror(self, block: &BlockState) -> bool {
        // A grid's leader passes them on, so that followers need not poll the bus.
        if block.in_grid() {
            block.common().grid_stop.store(self.stop, Relaxed);
            block.common().grid_cancels.store(self.cancels, Relaxed);
        }
        block.note_cancels(self.cancels);
        if self.stop != 0 {
            block.orders.stopping.store(1, Relaxed);
        }
        if self.stop != 0 || self.retire.wrapping_sub(block.info().launch.lease) < RETIRE_REACH {
            block.orders.retiring.store(1, Relaxed);
        }
        block.orders.retiring.load(Relaxed) != 0
    }
}

/// On the CPU, where no control warp runs beside the workers, does its mirroring.
#[inline(always)]
pub fn refresh(block: &BlockState) {
    if workers::THREADS == 1
        && block.info().rank == 0
        && (ControlWords::read(block).mirror(block) || ExitVote::read(block).calls(block, now_ns()))
    {
        block.claim.want();
    }
}

#[inline(always)]
fn cancelled(block: &BlockState, seq: u32, slot: usize) -> bool {
    acquire(); // E8
    let mark = block.page().cancelled.get(slot);
    mark.is_some_and(|mark| mark.load(Relaxed) == tail_tag(seq))
}

/// Why request `seq` must not start, if there is a reason.
#[inline(always)]
pub fn refusal(block: &BlockState, seq: u32, slot: usize) -> Option<u32> {
    if block.orders.stopping.load(Relaxed) != 0 {
        Some(status::STOPPED)
    } else if block.maybe_cancelled(seq) && cancelled(block, seq, slot) {
        Some(status::CANCELLED)
    } else {
        None
    }
}
