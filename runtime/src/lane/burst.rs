//! Many short requests or replies at once.
//!
//! One thread's stream is bound by the instructions that it spends on each message. So these loops
//! take only the common case, and keep all that messages share out of their bodies.

use std::mem::MaybeUninit;

use warpmail_device::abi::status;
use warpmail_device::wire::{HEAD_BYTES, ReplyHead, RequestHead, acquire, release};

use super::cells::{prefetch, prefetch_to_write};
use super::heads::{HeadTags, load_head, store_head, unpack_to};
use super::slot::state;
use super::write::{COPY_WIPES, may_be_stale};
use super::{Lane, RequestId, RequestKind, WriteGuard};
use crate::memory::Line;
use crate::sync::Ordering::{Acquire, Relaxed};

/// The most requests that go out under one guard, and the most replies that are taken at once.
pub const BURST: usize = 64;
/// How many replies ahead their cache lines are asked for. Those of requests are a burst ahead.
const LOOKAHEAD: usize = 16;

/// The payload of a reply's head, and some bytes to spare.
pub type HeadBytes = [u8; 64];

impl WriteGuard<'_> {
    /// Adds up to [`BURST`] `inputs`, until the slots run out. Returns how many it added.
    /// `fixed` is their length, if the type fixes it.
    ///
    /// # Safety
    /// As for [`WriteGuard::push`], for each.
    #[inline(always)]
    pub unsafe fn push_all(
        &mut self,
        kind: RequestKind,
        inputs: &[&[u8]],
        fixed: Option<usize>,
        ids: &mut [RequestId; BURST],
    ) -> usize {
        let mut sent = 0;
        loop {
            if let Some(len) = fixed.filter(|len| *len <= HEAD_BYTES) {
                sent += self.push_heads(kind, len, &inputs[sent..], &mut ids[sent..]);
            }
            let (Some(bytes), Some(id)) = (inputs.get(sent), ids.get_mut(sent)) else {
                return sent;
            };
            // SAFETY: the caller's promise.
            let Some(pushed) = (unsafe { self.push_apart(kind, bytes) }) else {
                return sent;
            };
            (*id, sent) = (pushed, sent + 1);
        }
    }

    #[inline(never)]
    unsafe fn push_apart(&mut self, kind: RequestKind, bytes: &[u8]) -> Option<RequestId> {
        // SAFETY: the caller's promise.
        unsafe { self.push(kind, &[], bytes, true) }
    }

    /// [`WriteGuard::push`] for requests of `len` bytes that fit their heads. It stops at the first
    /// that needs anything more.
    #[inline(always)]
    fn push_heads(
        &mut self,
        kind: RequestKind,
        len: usize,
        inputs: &[&[u8]],
        ids: &mut [RequestId],
    ) -> usize {
        let (parts, first) = (&self.lane.parts, self.next as usize);
        let ring = parts.requests;
        if ring.geometry.fenced(len) || parts.params.version() != self.writer.params_version {
            return 0;
        }
        let count = self.take_slots(kind.op, ids.get_mut(..inputs.len()).unwrap_or_default());
        let flags = kind.flags | RequestHead::BACKLOG;
        let tags = HeadTags::new(RequestHead::new(kind.op, 0, len, flags).0);
        let requests = inputs.iter().zip(&ids[..count]);
        let heads =
            requests.map(|(bytes, id)| tags.pack(id.seq as u32, id.slot as u16, &bytes[..len]));
        release();
        let Some(stores) = &parts.combined else {
            for (at, head) in (first..).zip(heads) {
                prefetch_to_write(&ring.head(at + BURST)[0]);
                store_head(ring.head(at), head);
            }
            return count;
        };
        // A line that is read back as soon as its cells are stored waits for them to leave the core.
        let mut lines = [const { MaybeUninit::<Line>::uninit() }; BURST];
        let packed = lines
            .iter_mut()
            .zip(heads)
            .map(|(line, head)| _ = line.write(head))
            .count();
        for (at, line) in (first..).zip(&lines[..packed]) {
            // SAFETY: the line is written, a head is a cache line, and the guard flushes (E14).
            unsafe { stores.lines(ring.head(at), std::slice::from_ref(line.assume_init_ref())) };
        }
        count
    }

    /// Gives the next requests the slots after the last, as far as those are free and need no wipe.
    #[inline(never)]
    fn take_slots(&mut self, op: u16, ids: &mut [RequestId]) -> usize {
        let (lane, first, now) = (self.lane, self.next, self.stamp());
        let (slots, mask) = (&*lane.slots, lane.slots.len() - 1);
        let (order, slots) = (&lane.order[..=mask], &slots[..=mask]);
        let before_wipe = (first.next_multiple_of(COPY_WIPES) - first) as usize;
        let (count, mut last, mut seq) = (ids.len().min(before_wipe), self.writer.last, first);
        for id in &mut ids[..count] {
            let index = (last + 1) & mask;
            let slot = &slots[index];
            let word = slot.state.load(Acquire);
            if word & state::MASK != state::FREE || may_be_stale(word >> state::BITS, seq) {
                break;
            }
            slot.sent_at.store(now, Relaxed);
            slot.begin(seq, op);
            order[seq as usize & mask].store(index as u32, Relaxed);
            (id.slot, id.seq) = (index as u32, seq);
            (last, seq) = (index, seq + 1);
        }
        (self.writer.last, self.next, self.stamped) = (last, seq, seq);
        (seq - first) as usize
    }
}

impl Lane {
    /// Starts to fetch a reply that probably comes soon after that to `id`.
    #[inline(always)]
    pub fn prefetch_replies_after(&self, id: RequestId) {
        prefetch(&self.parts.replies.head(id.slot as usize + LOOKAHEAD)[0]);
    }

    /// Takes the replies to `ids` in turn, as long as each is a tagged success of `len` bytes, which
    /// fit a head. Returns how many it has put in `out`, and whose slots are free. The caller owns `ids`.
    #[inline(never)]
    pub fn take_heads(&self, ids: &[RequestId], len: usize, out: &mut [HeadBytes]) -> usize {
        let (ring, slots) = (self.parts.replies, &*self.slots);
        let wanted = HeadTags::new(ReplyHead::new(status::OK, 0, len, false).0);
        let mut taken = 0;
        for (id, out) in ids.iter().zip(out) {
            prefetch(&ring.head(id.slot as usize + LOOKAHEAD)[0]);
            let head = load_head(ring.head(id.slot as usize));
            if !wanted.begin(id.seq as u32, &head) {
                break; // E1
            }
            acquire(); // E5
            unpack_to(&head, out);
            slots[id.slot as usize].free(id.seq, true);
            taken += 1;
        }
        taken
    }
}
