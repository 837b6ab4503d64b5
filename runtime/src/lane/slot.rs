//! What the host keeps for each slot.

use std::task::Waker;

use warpmail_device::wire::SEQ_MASK;

use crate::error::Error;
use crate::sync::Ordering::{Relaxed, Release};
use crate::sync::{AtomicU32, AtomicU64, Mutex};

/// What a request's owner left behind, to be dropped when the device has finished with it.
pub type Retained = Box<dyn Send>;

/// An accepted request, on its lane. Its one owner must `release` or `abandon` it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestId {
    pub(super) slot: u32,
    pub(super) seq: u64,
}

impl RequestId {
    /// Its number as the device counts.
    pub fn on_device(self) -> u32 {
        self.seq as u32 & SEQ_MASK
    }
}

/// The low bits of a slot's state. The rest is the sequence number of its latest request.
pub(super) mod state {
    pub const BITS: u32 = 3;
    pub const MASK: u64 = (1 << BITS) - 1;
    pub const FREE: u64 = 0;
    /// A caller, a ticket or a reaper owns it.
    pub const HELD: u64 = 1;
    /// Nobody will collect the reply, so anybody may reap the slot once it has come.
    pub const ABANDONED: u64 = 2;
    /// The same, with a retained value, whose `Drop` must not run under a guard.
    pub const RETAINING: u64 = 3;
}

#[repr(align(64))]
pub(super) struct Slot {
    pub state: AtomicU64,
    /// Only the slot's owner writes the counters, so they need no read-modify-write.
    pub completed: AtomicU64,
    pub failed: AtomicU64,
    pub sent_at: AtomicU64,
    /// When to cancel the request, or zero.
    pub deadline: AtomicU64,
    pub op: AtomicU32,
}

/// The parts of a slot that a quick request never touches.
#[derive(Default)]
pub(super) struct SlotExtras {
    pub waker: Mutex<Option<Waker>>,
    /// Whether the request that is watched has any.
    pub has_buffers: std::sync::atomic::AtomicBool,
    pub retained: Mutex<Option<Retained>>,
    /// Why its request was given up, if it was.
    pub loss: Mutex<Option<Error>>,
}

impl Slot {
    /// Gives a free slot to request `seq`.
    #[inline(always)]
    pub fn begin(&self, seq: u64, op: u16) {
        self.op.store(op.into(), Relaxed);
        self.deadline.store(0, Relaxed);
        self.state.store(seq << state::BITS | state::HELD, Release);
    }

    /// Counts the outcome of request `seq`, and frees the slot.
    #[inline(always)]
    pub fn free(&self, seq: u64, succeeded: bool) {
        let counter = if succeeded {
            &self.completed
        } else {
            &self.failed
        };
        counter.store(counter.load(Relaxed) + 1, Relaxed);
        self.state.store(seq << state::BITS | state::FREE, Release);
    }

    pub fn new(first_seq: u64) -> Self {
        Self {
            state: AtomicU64::new(first_seq << state::BITS),
            completed: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            sent_at: AtomicU64::new(0),
            deadline: AtomicU64::new(0),
            op: AtomicU32::new(0),
        }
    }
}
