//! Moving a client's lane from one process of its server to the next (E17).
//!
//! The next process gets a new request ring, so no request can run in both. The reply ring stays, with
//! the replies that have come. The old process may yet write to the slots of the requests that it had,
//! so those are not used again until it is gone.

use warpmail_device::wire::SEQ_BITS;

use super::slot::state;
use super::{End, Lane, RequestId, WriteGuard};
use crate::error::Error;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

impl WriteGuard<'_> {
    /// Gives up on the requests so far. One that has no reply gets the error from `why`. The next has
    /// the number with which any process begins, and brings the parameters.
    pub fn lose_requests(&mut self, why: impl Fn(RequestId) -> Error) {
        let (lane, next) = (self.lane, (self.next + 1).next_multiple_of(1 << SEQ_BITS));
        for (id, _) in lane
            .look_all()
            .filter(|(id, state)| *state != state::FREE && !lane.is_lost(*id))
        {
            *lane.extras[id.slot as usize].loss.lock() = Some(why(id));
        }
        lane.losses.lost_before.store(next, Release);
        lane.losses.skipped.fetch_add(next - self.next, Relaxed);
        lane.cancel_until.store(next, Relaxed);
        (self.next, self.stamped, self.writer.params_version) = (next, next, u64::MAX);
    }
}

impl Lane {
    pub(super) fn is_lost(&self, id: RequestId) -> bool {
        id.seq < self.losses.lost_before.load(Acquire)
    }

    /// Whether it went to a process that is gone.
    pub(super) fn is_gone(&self, id: RequestId) -> bool {
        id.seq < self.losses.gone_before.load(Acquire)
    }

    /// Whether a process that has been given up may still be writing.
    pub(super) fn has_unconfirmed_losses(&self) -> bool {
        self.losses.gone_before.load(Acquire) < self.losses.lost_before.load(Acquire)
    }

    /// Notes that every process which has been given up is gone.
    pub fn confirm_losses(&self) {
        let lost_before = self.losses.lost_before.load(Acquire);
        self.losses.gone_before.store(lost_before, Release);
    }

    /// Why no reply to `id` is to be waited for, if none is.
    pub fn end_of(&self, id: RequestId) -> Option<End> {
        match self.end() {
            end if !self.is_lost(id) => end,
            _ if self.is_gone(id) => Some(End::Faulted),
            None => Some(End::Dying),
            // Nobody is left to say when that process has gone.
            Some(_) => Some(End::Unconfirmed),
        }
    }

    /// The same for its owner, who gets buffers back only when the old process cannot write them.
    pub fn end_for(&self, id: RequestId, has_buffers: bool) -> Option<End> {
        (self.end_of(id)).filter(|end| *end != End::Dying || !has_buffers)
    }

    /// The outcome of a request that has been given up. The caller owns `id`.
    pub fn loss_of(&self, id: RequestId) -> Option<Error> {
        (self.is_lost(id)).then(|| self.extras[id.slot as usize].loss.lock().clone())?
    }
}
