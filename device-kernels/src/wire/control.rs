//! A lane's words outside its rings, in cacheable host memory. Each line has one writing side.

use super::atomic::{AtomicU32, AtomicU64};
use super::{EventRing, MAX_SLOTS, RemoteWords, SEQ_MASK};

/// What the launcher asks of a lane's leases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Serve until a successor is there, or needs this SM, or until the lease's time is up.
    Serve,
    /// The launcher is in the driver. If it stays there, a foreign call is waiting for the lease.
    Launching,
    /// The launcher cannot launch, for a reason that does not wait for the lease.
    Stay,
    /// Leave after the running request.
    Leave,
}

/// An [`Order`] for all leases of a lane, and which of them is the newest.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct LeaseOrder(pub u32);

impl LeaseOrder {
    /// The value of [`HostWords::lease_order`].
    #[inline(always)]
    pub const fn new(order: Order, newest: u32) -> Self {
        Self(newest << 2 | order as u32)
    }

    /// Whether it is `order`.
    #[inline(always)]
    pub const fn is(self, order: Order) -> bool {
        self.0 & 3 == order as u32
    }

    /// Whether `lease` is the newest.
    #[inline(always)]
    pub const fn names(self, lease: u32) -> bool {
        (self.0 ^ lease << 2) < 4
    }

    /// Whether `lease` is the newest, or was launched after it.
    #[inline(always)]
    pub const fn reached_by(self, lease: u32) -> bool {
        (lease << 2).wrapping_sub(self.0 & !3) as i32 >= 0
    }
}

/// What the host tells a lane. The device reads it beside the ring, so it costs a request nothing.
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub struct HostWords {
    /// Non-zero once no further request may start (E6). Never cleared.
    pub stop: AtomicU32,
    /// A [`LeaseOrder`].
    pub lease_order: AtomicU32,
    /// One past the newest cancelled request in the low half, and a count of cancellations in the
    /// high half (E8).
    pub cancels: AtomicU64,
    /// The position in `events` up to which the host has taken the records (E9).
    pub events_taken: AtomicU32,
}

impl HostWords {
    /// `stop`, `lease_order` and `cancels`. The GPU gets them in one read, since reads of one line take
    /// turns on the bus.
    #[inline(always)]
    pub fn read(&self) -> (u32, u32, u64) {
        #[cfg(target_arch = "nvptx64")]
        {
            // SAFETY: these three fields are the first 16 bytes.
            let [stop, order, low, high] = unsafe { &*(&raw const *self).cast::<super::Cell>() }
                .load()
                .0;
            (stop, order, u64::from(low) | u64::from(high) << 32)
        }
        #[cfg(not(target_arch = "nvptx64"))]
        {
            use super::atomic::Ordering::Relaxed;
            let (stop, order) = (self.stop.load(Relaxed), self.lease_order.load(Relaxed));
            (stop, order, self.cancels.load(Relaxed))
        }
    }
}

/// Whether a lease is serving a lane, and if none is, how far the lane got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeaseStatus {
    /// The latest lease to have had the lane's baton.
    pub lease: u32,
    /// Whether it is still there, or has passed the baton to a successor that is.
    pub resident: bool,
    /// Whether it is a grid's, and is still waiting for SMs for its blocks.
    pub assembling: bool,
    /// The first request that had not started when the lease arrived or left.
    pub cursor: u32,
}

impl LeaseStatus {
    /// The value of [`ControlPage::lease_status`].
    #[inline(always)]
    pub const fn pack(self) -> u64 {
        let flags = (self.resident as u64) << 31 | (self.assembling as u64) << 30;
        (self.lease as u64) << 32 | flags | (self.cursor & SEQ_MASK) as u64
    }

    /// The inverse of [`LeaseStatus::pack`].
    pub const fn unpack(word: u64) -> Self {
        Self {
            lease: (word >> 32) as u32,
            resident: word >> 31 & 1 != 0,
            assembling: word >> 30 & 1 != 0,
            cursor: word as u32 & SEQ_MASK,
        }
    }
}

/// All of a lane's words outside its rings. Zeroed memory is a valid control page.
#[repr(C)]
pub struct ControlPage {
    /// Written by the host.
    pub control: HostWords,
    /// Written by the host: for each slot, the tail tag of its request if that is cancelled.
    pub cancelled: [AtomicU32; MAX_SLOTS],
    /// Written by the device, like everything below: a packed [`LeaseStatus`] (E6, E7).
    pub lease_status: AtomicU64,
    /// The latest lease whose block for this lane has been on the GPU.
    pub arrived: AtomicU32,
    /// The latest lease that has no foreign work before it in its hardware queue. Its stream writes
    /// this just before the kernel, or the launcher does if what is before it waits for the running
    /// lease. The first lane's word serves all but the grid's.
    pub dispatched: AtomicU32,
    /// Leases that reached the lane over a millisecond after their predecessor left it.
    pub late_leases: AtomicU64,
    /// The time that those gaps add up to.
    pub stalled_ns: AtomicU64,
    /// Events and log lines that found no room.
    pub events_dropped: AtomicU64,
    /// What a server keeps here for the lane's client.
    pub remote: RemoteWords,
    /// The ring of events and log lines.
    pub events: EventRing,
}

#[cfg(loom)]
impl Default for ControlPage {
    fn default() -> Self {
        Self {
            control: HostWords::default(),
            cancelled: Default::default(),
            lease_status: AtomicU64::default(),
            arrived: AtomicU32::default(),
            dispatched: AtomicU32::default(),
            late_leases: AtomicU64::default(),
            stalled_ns: AtomicU64::default(),
            events_dropped: AtomicU64::default(),
            remote: RemoteWords::default(),
            events: EventRing::default(),
        }
    }
}
