//! Reading replies.

use warpmail_device::abi::status;
use warpmail_device::wire::{
    Cell, HEAD_BYTES, HEAD_CELLS, Head, ReplyHead, Words, acquire, head_tag, tail_tag,
};

use super::cells::{load_tail, tail_of, unpack_head};
use super::slot::state;
use super::{Lane, RequestId};
use crate::sync::Ordering::Relaxed;

/// The whole head of a reply. Its tail may still be on its way.
pub struct Arrival {
    pub reply: ReplyHead,
    head: [Words; HEAD_CELLS],
}

impl Lane {
    /// Whether the reply has begun to come, at the cost of one load.
    #[inline(always)]
    pub fn head_arrived(&self, id: RequestId) -> bool {
        let last = &self.parts.replies.head(id.slot as usize)[HEAD_CELLS - 1];
        last.load().tag() & 0xffff == head_tag(id.seq as u32)
    }

    #[inline(always)]
    pub fn arrival(&self, id: RequestId) -> Option<Arrival> {
        let head = self
            .parts
            .replies
            .head(id.slot as usize)
            .each_ref()
            .map(Cell::load);
        let reply = ReplyHead(Head::open(head.map(|cell| cell.tag()), id.seq as u32)?); // E1
        acquire(); // E3, E5
        Some(Arrival { reply, head })
    }

    /// Fills `out` with the start of the payload, and tells whether all of that has come.
    ///
    /// # Safety
    /// `out` is no longer than the payload, and the caller owns `id`.
    #[inline(always)]
    pub unsafe fn read(&self, id: RequestId, arrival: &Arrival, out: &mut [u8]) -> bool {
        let (ring, slot) = (&self.parts.replies, id.slot as usize);
        if arrival.reply.0.fenced() {
            // SAFETY: the device keeps a reply within its body, and has finished writing it.
            unsafe { Cell::read_bytes(ring.body(slot), out) };
            return true;
        }
        unpack_head(&arrival.head, out);
        out.len() <= HEAD_BYTES
            || load_tail(tail_of(ring, slot), id.seq as u32, &mut out[HEAD_BYTES..])
    }

    /// Whether the request succeeded, once the device has written every cell of its reply.
    pub fn succeeded(&self, id: RequestId) -> Option<bool> {
        let reply = self.arrival(id)?.reply;
        let mut tail = tail_of(&self.parts.replies, id.slot as usize)
            .iter()
            .take(reply.0.cells() - HEAD_CELLS);
        tail.all(|cell| cell.load().tag() == tail_tag(id.seq as u32))
            .then(|| reply.status() == status::OK)
    }

    #[inline(always)]
    pub(super) fn slot_of(&self, seq: u64) -> usize {
        self.order[seq as usize & (self.order.len() - 1)].load(Relaxed) as usize
    }

    /// Whether request `seq`, which is before the tail, has begun to be answered.
    #[inline(always)]
    pub(super) fn answered(&self, seq: u64) -> bool {
        let (id, state) = self.look(self.slot_of(seq));
        id.seq != seq || state == state::FREE || self.head_arrived(id)
    }

    /// The request that the lane is running or is about to run.
    pub fn oldest_unanswered(&self) -> Option<RequestId> {
        let tail = self.tail();
        let known = self
            .answered
            .load(Relaxed)
            .max(tail.saturating_sub(self.slots.len() as u64));
        let oldest = (known..tail).find(|seq| !self.answered(*seq));
        self.answered.store(oldest.unwrap_or(tail), Relaxed);
        oldest.map(|seq| RequestId {
            slot: self.slot_of(seq) as u32,
            seq,
        })
    }

    /// When the request was sent, as a [`stamp`](crate::sync::stamp), and its operation.
    pub fn sent(&self, id: RequestId) -> (u64, usize) {
        let slot = self.slot(id);
        (slot.sent_at.load(Relaxed), slot.op.load(Relaxed) as usize)
    }
}
