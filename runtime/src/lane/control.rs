//! Stopping a lane and cancelling its requests, through words that a full ring cannot block.

use warpmail_device::wire::{
    LeaseOrder, LeaseStatus, MAX_SLOTS, Order, SEQ_MASK, distance, release, tail_tag,
};

use super::{Lane, RequestId};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::fence;

/// Why a lane will write no more replies that anybody waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// The kernel has left, and started nothing from this request on.
    Left(u32),
    /// The GPU faulted, which ends every kernel, or the kernel's process is gone.
    Faulted,
    /// The kernel has not left in time, and may still be running a handler.
    Unconfirmed,
    /// Only for a request: its server's process has been given up, and will soon be gone.
    Dying,
}

impl End {
    /// Whether the device has certainly finished with every request's memory.
    pub fn confirmed(self) -> bool {
        !matches!(self, Self::Unconfirmed | Self::Dying)
    }

    /// Whether a request that has no reply may have started.
    pub fn may_have_run(self, id: RequestId) -> bool {
        !matches!(self, Self::Left(cursor) if distance(cursor, id.seq as u32) as usize <= MAX_SLOTS)
    }
}

impl Lane {
    pub fn lease_status(&self) -> LeaseStatus {
        LeaseStatus::unpack(self.page().lease_status.load(Acquire)) // E7
    }

    /// The leases that came late, and the nanoseconds that the lane was left without one.
    pub fn lateness(&self) -> (u64, u64) {
        let page = self.page();
        (
            page.late_leases.load(Relaxed),
            page.stalled_ns.load(Relaxed),
        )
    }

    /// Lets no further request start.
    pub fn stop(&self) {
        self.page().control.stop.store(1, Relaxed);
        // E6: either a lease that is arriving sees the stop, or `end` sees that lease.
        fence(SeqCst);
        self.stop_sent.store(true, Release);
    }

    /// Gives `order` to the lane's leases. Only the `newest` may take the baton from now on.
    pub fn order(&self, order: Order, newest: u32) {
        let word = LeaseOrder::new(order, newest).0;
        self.page().control.lease_order.store(word, Release);
    }

    /// Whether the block of `lease` has been on the GPU, so that the next may be launched.
    pub fn has_seen(&self, lease: u32) -> bool {
        self.page().arrived.load(Acquire) == lease // E11
    }

    /// Has older leases leave for those up to `lease`, as if they were waiting for an SM.
    pub fn make_way_for(&self, lease: u32) {
        self.page().dispatched.store(lease, Relaxed);
    }

    /// Makes it look as if `lease` had come and gone, and left the lane at `cursor`.
    pub fn begin_after(&self, lease: u32, cursor: u32) {
        let status = LeaseStatus {
            lease,
            resident: false,
            assembling: false,
            cursor,
        };
        let page = self.page();
        page.lease_status.store(status.pack(), Relaxed);
        page.arrived.store(lease, Relaxed);
        self.make_way_for(lease);
        self.order(Order::Leave, lease);
    }

    /// Ends the lane, unless it has ended.
    pub fn end_with(&self, end: End) {
        let word = match end {
            End::Left(cursor) => u64::from(cursor) << 2 | 1,
            End::Faulted => 2,
            End::Unconfirmed | End::Dying => 3,
        };
        _ = self.end.compare_exchange(0, word, AcqRel, Acquire);
    }

    /// How the lane has ended, if it has. Any thread can find that out, so no waiter depends on
    /// the launcher, which a foreign driver call can hold up.
    pub fn end(&self) -> Option<End> {
        if self.stop_sent.load(Acquire) && self.end.load(Relaxed) == 0 {
            let lease_status = self.lease_status();
            if !lease_status.resident {
                self.end_with(End::Left(lease_status.cursor));
            }
        }
        match self.end.load(Acquire) {
            0 => None,
            2 => Some(End::Faulted),
            3 => Some(End::Unconfirmed),
            word => Some(End::Left((word >> 2) as u32)),
        }
    }

    /// Asks the device not to start the request, and its handler to give up.
    pub fn cancel(&self, id: RequestId) {
        if self.head_arrived(id) || self.is_lost(id) {
            return;
        }
        let page = self.page();
        let (mark, tag) = (&page.cancelled[id.slot as usize], tail_tag(id.seq as u32));
        // The monitor does not own the slot, so a later request may have been cancelled in it.
        let later = |old: u32| old != 0 && distance(tag, old) < SEQ_MASK / 4;
        _ = mark.fetch_update(Relaxed, Relaxed, |old| (!later(old)).then_some(tag));
        self.cancel_until.fetch_max(id.seq + 1, AcqRel);
        release(); // E8
        // Only host threads change these words, so the updates do not cross the bus.
        _ = page.control.cancels.fetch_update(AcqRel, Acquire, |word| {
            Some(
                (word >> 32).wrapping_add(1) << 32
                    | u64::from(self.cancel_until.load(Acquire) as u32),
            )
        });
    }

    /// Sets when [`Lane::expire`] cancels the request, as a [`stamp`](crate::sync::stamp).
    pub fn set_deadline(&self, id: RequestId, deadline: u64) {
        self.slot(id).deadline.store(deadline, Release);
    }

    /// Cancels the request if its deadline is before `now`.
    pub fn expire(&self, id: RequestId, now: u64) {
        let word = &self.slot(id).deadline;
        let deadline = word.load(Acquire);
        // The monitor does not own the slot, so the deadline may be a later request's.
        let due = deadline != 0 && deadline <= now && self.look(id.slot as usize).0 == id;
        if due && word.compare_exchange(deadline, 0, AcqRel, Relaxed).is_ok() {
            self.cancel(id);
        }
    }
}
