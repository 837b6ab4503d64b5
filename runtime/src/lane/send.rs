//! Giving a request its sequence number and its slot.

use warpmail_device::wire::{HEAD_BYTES, RequestHead, Ring, release};

use super::cells::{pack_head, prefetch_to_write, store_cells};
use super::slot::state;
use super::write::{COPY_WIPES, may_be_stale};
use super::{RequestId, RequestKind, WriteGuard};
use crate::memory::Line;
use crate::sync::Ordering::{Acquire, Relaxed};

/// With this many requests unanswered, the device reads the ring in bulk and copies are wasted.
const BACKLOG: u64 = 10;
/// How many heads ahead a burst asks for its cache lines.
const LOOKAHEAD: usize = 8;

impl WriteGuard<'_> {
    /// Adds `inputs` one after another, until the slots run out. Returns how many it added.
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
        ids: &mut [RequestId],
    ) -> usize {
        let (lane, mut sent) = (self.lane, 0);
        loop {
            if let Some(len) = fixed.filter(|len| *len <= HEAD_BYTES) {
                let (inputs, ids) = (&inputs[sent..], &mut ids[sent..]);
                sent += match &lane.parts.combined {
                    None => self.push_heads(kind, len, inputs, ids, |ring, at, head| {
                        prefetch_to_write(&ring.head(at + LOOKAHEAD)[0]);
                        store_cells(ring.head(at), &head);
                    }),
                    Some(stores) => self.push_heads(kind, len, inputs, ids, |ring, at, head| {
                        // SAFETY: a head is a cache line, and the guard flushes before it goes (E14).
                        unsafe { stores.lines(ring.head(at), &[head]) };
                    }),
                };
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

    /// [`WriteGuard::push`] for requests of `len` bytes that fit their heads, with its checks taken out
    /// of the loop. It stops at the first that needs anything more. `store` puts a head in the ring.
    #[inline(always)]
    fn push_heads(
        &mut self,
        kind: RequestKind,
        len: usize,
        inputs: &[&[u8]],
        ids: &mut [RequestId],
        store: impl Fn(&Ring, usize, Line),
    ) -> usize {
        let (lane, ring, first) = (self.lane, self.lane.parts.requests, self.next);
        if ring.geometry.fenced(len) || lane.parts.params.version() != self.writer.params_version {
            return 0;
        }
        let (slots, order) = (&*lane.slots, &*lane.order);
        let before_wipe = (first.next_multiple_of(COPY_WIPES) - first) as usize;
        let (mut last, mut seq) = (self.writer.last, first);
        for (bytes, id) in inputs.iter().zip(ids).take(before_wipe) {
            let index = (last + 1) & (slots.len() - 1);
            let slot = &slots[index];
            let word = slot.state.load(Acquire);
            if (word & state::MASK != state::FREE) | may_be_stale(word >> state::BITS, seq) {
                break;
            }
            let request = RequestHead::new(
                kind.op,
                index as u16,
                len,
                kind.flags | RequestHead::BACKLOG,
            );
            release();
            store(
                &ring,
                seq as usize,
                pack_head(request.0, seq as u32, &bytes[..len]),
            );
            slot.begin(seq, kind.op);
            order[seq as usize & (order.len() - 1)].store(index as u32, Relaxed);
            *id = RequestId {
                slot: index as u32,
                seq,
            };
            (last, seq) = (index, seq + 1);
        }
        (self.writer.last, self.next) = (last, seq);
        (seq - first) as usize
    }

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
