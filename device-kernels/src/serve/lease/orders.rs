//! The host's orders to stop, to leave and to cancel, as a block learns and obeys them.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::status;
use crate::platform::{now_ns, workers};
use crate::serve::lease::baton::Baton;
use crate::serve::lease::block::BlockState;
use crate::wire::{ControlPage, LeaseOrder, Order, acquire, tail_tag};

/// A launch takes a few microseconds, unless a foreign call that waits for this lease has the driver.
const LAUNCH_NS: u64 = 150_000;
/// A successor that has been dispatched is here by then, unless no SM is free for it. On the CPU
/// it always needs this thread.
const ARRIVAL_NS: u64 = if cfg!(target_arch = "nvptx64") {
    30_000
} else {
    0
};
/// The longest that a lease serves on for a successor that is held up. What holds that up could be
/// waiting for this lease, and a display watchdog fires after about two seconds.
const OVERTIME_NS: u64 = 1_000_000_000;

/// The host's control words at one moment.
#[derive(Clone, Copy)]
pub struct ControlWords {
    stop: u32,
    pub order: LeaseOrder,
    cancels: u64,
}

impl ControlWords {
    /// A remote caller has a stop of its own, and the cancellations are its business.
    #[inline(always)]
    pub fn read(block: &BlockState) -> Self {
        let mut words = Self::of_launcher(block);
        if block.is_remote() {
            let (stop, _, cancels) = block.callers_page().control.read();
            (words.stop, words.cancels) = (words.stop | stop, cancels);
        }
        words
    }

    /// Only those in the lane's own page.
    #[inline(always)]
    pub fn of_launcher(block: &BlockState) -> Self {
        let (stop, order, cancels) = block.page().control.read();
        Self {
            stop,
            order: LeaseOrder(order),
            cancels,
        }
    }

    /// Whether the lease must leave at once.
    #[inline(always)]
    pub fn retiring(self) -> bool {
        self.stop != 0 || self.order.is(Order::Leave)
    }

    /// Copies the words to the block state of the baton's holder, and tells whether it is retiring.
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
        block.orders.retiring.store(self.retiring().into(), Relaxed);
        self.retiring()
    }

    /// Mirrors the words, and tells whether the lease should end after the running request.
    #[inline(always)]
    pub fn end_lease(self, block: &BlockState, baton: Baton) -> bool {
        self.mirror(block) || baton.superseded(block) || self.time_is_up(block)
    }

    #[inline(always)]
    fn time_is_up(self, block: &BlockState) -> bool {
        let (ending, launch, order, now) =
            (&block.ending, &block.info().launch, self.order, now_ns());
        let (newest, serving) = (order.names(launch.lease), order.is(Order::Serve));
        let (pressed, grace) = match serving {
            true => (!newest && order.reached_by(dispatched(block)), ARRIVAL_NS),
            false => (order.is(Order::Launching), LAUNCH_NS),
        };
        if !pressed || ending.order.get() != order {
            ending.order.set(order);
            ending.pressed_since.set(now);
        }
        let longest = launch
            .lease_ns
            .max(u64::from(!(serving && newest)) * OVERTIME_NS);
        let passed = |since: u64, time: u64| now.saturating_sub(since) >= time;
        pressed && passed(ending.pressed_since.get(), grace)
            || passed(ending.began_at.get(), longest)
    }
}

/// See [`ControlPage::dispatched`].
#[inline(always)]
fn dispatched(block: &BlockState) -> u32 {
    let first = block.info().launch.pages as *const ControlPage;
    let page = if block.info().in_grid != 0 {
        block.info().page
    } else {
        first
    };
    // SAFETY: the host keeps every lane's page until the lease has left.
    unsafe { &*page }.dispatched.load(Relaxed)
}

/// On the CPU, where no control warp runs beside the workers, does its mirroring.
#[inline(always)]
pub fn refresh(block: &BlockState) {
    if workers::THREADS == 1
        && block.info().rank == 0
        && ControlWords::read(block).end_lease(block, Baton::read(block))
    {
        block.claim.want();
    }
}

/// Whether the host has marked request `seq`, which takes a read across the bus.
#[inline(always)]
pub fn cancelled(block: &BlockState, seq: u32, slot: usize) -> bool {
    acquire(); // E8
    let mark = block.callers_page().cancelled.get(slot);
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
