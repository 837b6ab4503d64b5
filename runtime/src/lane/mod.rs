//! The host's end of one lane. `docs/protocol.md` numbers the ordering edges that comments cite.
//!
//! A request takes the next sequence number and any free slot. Its head goes to the ring in
//! order; the slot holds the rest of it, takes the reply, and is free again once that is
//! collected. So a ticket that nobody collects costs one slot and holds up nothing.
//!
//! Holding a slot proves that the head to be overwritten has been read: the device reads heads in
//! order, and otherwise one request more than there are slots would be unanswered.

mod burst;
mod cells;
mod combined;
mod control;
mod copies;
mod failover;
mod guard;
mod heads;
mod kind;
#[cfg(all(test, loom))]
mod models;
mod owner;
mod params;
mod receive;
mod relay;
mod send;
mod slot;
mod switch;
mod write;

use std::cell::UnsafeCell;
use std::sync::Arc;

pub use burst::{BURST, HeadBytes};
pub use control::End;
use crossbeam::utils::CachePadded;
pub use guard::WriteGuard;
pub use kind::RequestKind;
pub use params::ParamStore;
pub use receive::Arrival;
pub use relay::Relayed;
pub use slot::{RequestId, Retained};
use warpmail_device::wire::{ControlPage, Ring};

use crate::memory::CombinedStores;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, Notify};

const FLAG_BITS: u32 = 5;

/// What a lane is made from.
pub struct LaneParts {
    pub requests: Ring,
    pub replies: Ring,
    pub page: *const ControlPage,
    pub copies: usize,
    /// How the request ring is written, if it is write-combined.
    pub combined: Option<CombinedStores>,
    pub first_seq: u64,
    /// Notified by the first request after the lane was parked.
    pub launcher: Arc<Notify>,
    pub params: Arc<ParamStore>,
    /// See [`WriteGuard::kind`].
    pub kinds: Arc<[RequestKind]>,
}

pub struct Lane {
    parts: LaneParts,
    slots: Box<[slot::Slot]>,
    extras: Box<[slot::SlotExtras]>,
    /// The slot of each recent request, at its sequence number.
    order: Box<[AtomicU32]>,
    producer: CachePadded<Producer>,
    /// No request before this one is unanswered.
    answered: CachePadded<AtomicU64>,
    /// One bit for each slot that the monitor looks after.
    watched: Box<[AtomicU64]>,
    /// Some slot may be waiting for [`Lane::sweep`].
    has_abandoned: AtomicBool,
    stop_sent: AtomicBool,
    end: AtomicU64,
    cancel_until: AtomicU64,
    /// The first request for the newest program.
    program_from: AtomicU64,
    losses: Losses,
    pub refused: AtomicU64,
    pub timed_out: AtomicU64,
}

struct Producer {
    /// The next sequence number, and five flags: see `guard`.
    tail: AtomicU64,
    /// Belongs to whoever holds the [`WriteGuard`].
    writer: UnsafeCell<Writer>,
}

/// What the failovers of a server have left on its client's lane.
#[derive(Default)]
struct Losses {
    /// The requests before this one went to a process that has been given up.
    lost_before: AtomicU64,
    /// Those before this one went to a process that is gone, and so writes nothing more.
    gone_before: AtomicU64,
    /// The sequence numbers that no request has had.
    skipped: AtomicU64,
    /// The thread that restores the lane's state or zero, and whether it may send while the lane is held.
    restorer: AtomicU64,
    admits_restorer: AtomicBool,
}

#[derive(Default)]
struct Writer {
    /// The slot of the last request.
    last: usize,
    /// The most cells written to a copy since the last wipe.
    copied_cells: usize,
    params_version: u64,
    /// How the newest program takes each operation.
    kinds: Arc<[RequestKind]>,
    /// The flag of the first request for that program, until it has been sent.
    first_flag: u32,
    /// Where a request that has several parts is put together.
    assembly: Vec<u8>,
}

// SAFETY: the control page is atomics, and the writer is guarded by the tail's `BUSY` flag.
unsafe impl Send for Lane {}
// SAFETY: as above.
unsafe impl Sync for Lane {}

impl Lane {
    /// # Safety
    /// The rings and the control page are zeroed, used by no other lane, and outlive this one. A
    /// write-combined ring starts on a cache line, and is tagged only if its stores keep cells whole.
    pub unsafe fn new(parts: LaneParts) -> Self {
        let (slots, first) = (parts.requests.geometry.slots(), parts.first_seq);
        let writer = UnsafeCell::new(Writer {
            kinds: parts.kinds.clone(),
            ..Writer::default()
        });
        let lane = Self {
            slots: (0..slots).map(|_| slot::Slot::new(first)).collect(),
            extras: (0..slots).map(|_| slot::SlotExtras::default()).collect(),
            order: (0..slots).map(|_| AtomicU32::new(0)).collect(),
            producer: CachePadded::new(Producer {
                tail: AtomicU64::new(first << FLAG_BITS),
                writer,
            }),
            answered: CachePadded::new(AtomicU64::new(first)),
            watched: (0..slots.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            has_abandoned: AtomicBool::new(false),
            stop_sent: AtomicBool::new(false),
            end: AtomicU64::new(0),
            cancel_until: AtomicU64::new(0),
            program_from: AtomicU64::new(first),
            losses: Losses::default(),
            refused: AtomicU64::new(0),
            timed_out: AtomicU64::new(0),
            parts,
        };
        // Far from any request, so that none is suspected of being cancelled.
        lane.page()
            .control
            .cancels
            .store(u64::from(first as u32), Relaxed);
        lane
    }

    #[inline(always)]
    pub fn page(&self) -> &ControlPage {
        // SAFETY: `new` vouches for it.
        unsafe { &*self.parts.page }
    }
}
