//! Giving a request its sequence number and its slot.

use warpmail_device::wire::RequestHead;

use super::slot::state;
use super::write::{COPY_WIPES, may_be_stale};
use super::{RequestId, RequestKind, WriteGuard};
use crate::sync::Ordering::Relaxed;

/// With this many requests unanswered, the device reads the ring in bulk and copies are wasted.
const BACKLOG: u64 = 10;

impl WriteGuard<'_> {
    /// Adds a request, unless every slot is in use. `burst` says that more follow at once.
    ///
    /// # Safety
    /// `args`, `bytes` and the parameters together fit the rings, and suit the operation.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        kind: RequestKind,
        args: &[u8],
        bytes: &[u8],
        burst: bool,
    ) -> Option<RequestId> {
        let (lane, seq) = (self.lane, self.next);
        // One call after another reuses one slot, whose lines and pages stay warm.
        let (last, state) = lane.look(self.writer.last);
        let (previous, backlog) = match state {
            state::FREE if !burst => (last, false),
            _ => (
                self.find_slot()?,
                burst || !lane.answered(seq.wrapping_sub(BACKLOG)),
            ),
        };
        let id = RequestId {
            slot: previous.slot,
            seq,
        };
        let mut flags = kind.flags | if backlog { RequestHead::BACKLOG } else { 0 };
        if may_be_stale(previous.seq, seq) {
            flags = self.wipe_slot(id, previous, flags);
        }
        if seq.is_multiple_of(COPY_WIPES) {
            self.wipe_copies();
        }
        let kind = RequestKind { flags, ..kind };
        // SAFETY: the caller's promise.
        unsafe {
            if args.is_empty() && lane.parts.params.version() == self.writer.params_version {
                self.write(id, kind, bytes);
            } else {
                self.write_assembled(id, kind, args, bytes);
            }
        }
        // The device is on its way already, so the bookkeeping costs the round trip nothing.
        lane.slot(id).begin(seq, kind.op);
        lane.order[seq as usize & (lane.order.len() - 1)].store(id.slot, Relaxed);
        (self.writer.last, self.next) = (id.slot as usize, seq + 1);
        Some(id)
    }

    /// The next slot after the last that is free, or can be freed, with its previous request.
    #[inline]
    fn find_slot(&self) -> Option<RequestId> {
        let (lane, count) = (self.lane, self.lane.slots.len());
        (1..=count).find_map(|step| {
            let (id, state) = lane.look((self.writer.last + step) & (count - 1));
            (state == state::FREE || state == state::ABANDONED && lane.reap(id, state))
                .then_some(id)
        })
    }
}
