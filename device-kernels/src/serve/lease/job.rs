//! What a polling warp hands to the workers.

use crate::wire::{Head, RequestHead, SEQ_MASK};

/// What the workers are to do.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Job {
    pub request: RequestHead,
    pub seq: u32,
    /// With none set, the whole request is staged and can run at once.
    pub flags: u32,
}

impl Job {
    /// Only the head is staged.
    pub const PARTIAL: u32 = 1;
    /// The request may have been cancelled, or the runtime killed.
    pub const SUSPECT: u32 = 2;
    /// A scout has run the handler, and left its outcome in the block state.
    pub const RAN: u32 = 4;
    /// A run of window entries is being served; see [`Job::batch`].
    pub const BATCH: u32 = 8;
    /// The lease is over.
    pub const LEAVE: u32 = 16;
    /// The handler panicked on a scout.
    pub const PANICKED: u32 = 32;
    /// The scouts have missed a request, so the ring is worth reading in bulk.
    pub const BEHIND: u32 = 64;
    /// A follower has staged the request in device memory, being too long for the block state.
    pub const LONG: u32 = 128;
    /// The scout has passed the request on to the grid's followers.
    pub const RELAYED: u32 = 256;
    /// The grid's next request is in its queue.
    pub const QUEUED: u32 = 512;
    /// The request stands for a batch from that queue.
    pub const MERGED: u32 = 1024;
    /// The followers' permit is to be withdrawn.
    pub const WITHDRAW: u32 = 2048;
    /// The leader has refused the request, so a follower only takes its parameters.
    pub const SKIPPED: u32 = 4096;
    /// The request has its reply, and the program's work after that is left.
    pub const ANSWERED: u32 = 8192;
    /// That work is for the start of a lease, so there is no request.
    pub const BEGINNING: u32 = 16384;

    #[inline(always)]
    pub fn new(request: RequestHead, seq: u32, flags: u32) -> Self {
        Self {
            request,
            seq,
            flags,
        }
    }

    /// A job that is not about one request.
    #[inline(always)]
    pub fn order(seq: u32, flags: u32) -> Self {
        Self::new(RequestHead(Head::default()), seq, flags)
    }

    /// Serves `count` window entries from `first` on; the first is request `seq`.
    #[inline(always)]
    pub fn batch(seq: u32, first: u32, count: u32) -> Self {
        let (low, high) = (first, count);
        Self::new(RequestHead(Head { low, high }), seq & SEQ_MASK, Self::BATCH)
    }

    /// The `first` and `count` of a batch.
    #[inline(always)]
    pub fn entries(self) -> (usize, usize) {
        (self.request.0.low as usize, self.request.0.high as usize)
    }
}
