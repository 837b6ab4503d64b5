//! Giving a request its sequence number and its slot.

use warpmail_device::wire::{HEAD_BYTES, Request, release};

use super::cells::{pack_head, prefetch_to_write, store_cells};
use super::slot::state;
use super::write::{COPY_WIPES, may_be_stale};
use super::{Envelope, Place, Turn};
use crate::sync::Ordering::{Acquire, Relaxed};

/// With this many requests unanswered, the device reads the ring in bulk and copies are wasted.
const BACKLOG: u64 = 10;
/// How many heads ahead a burst asks for its cache lines.
const LOOKAHEAD: usize = 8;

impl Turn<'_> {
    /// Adds `inputs` one after another, until the slots run out. Returns how many it added.
    /// `fixed` is their length, if the type fixes it.
    ///
    /// # Safety
    /// As for [`Turn::push`], for each.
    #[inline(always)]
    pub unsafe fn push_all(
        &mut self,
        envelope: Envelope,
        inputs: &[&[u8]],
        fixed: Option<usize>,
        places: &mut [Place],
    ) -> usize {
        let mut sent = 0;
        loop {
            if let Some(len) = fixed.filter(|len| *len <= HEAD_BYTES) {
                sent += self.push_heads(envelope, len, &inputs[sent..], &mut places[sent..]);
            }
            let (Some(bytes), Some(place)) = (inputs.get(sent), places.get_mut(sent)) else {
                return sent;
            };
            // SAFETY: the caller's promise.
            let Some(pushed) = (unsafe { self.push_apart(envelope, bytes) }) else {
                return sent;
            };
            (*place, sent) = (pushed, sent + 1);
        }
    }

    #[inline(never)]
    unsafe fn push_apart(&mut self, envelope: Envelope, bytes: &[u8]) -> Option<Place> {
        // SAFETY: the caller's promise.
        unsafe { self.push(envelope, &[], bytes, true) }
    }

    /// [`Turn::push`] for requests of `len` bytes that fit their heads, with its checks taken out
    /// of the loop. It stops at the first that needs anything more.
    #[inline(always)]
    fn push_heads(
        &mut self,
        envelope: Envelope,
        len: usize,
        inputs: &[&[u8]],
        places: &mut [Place],
    ) -> usize {
        let (lane, ring, first) = (self.lane, self.lane.parts.requests, self.next);
        if ring.geometry.fenced(len)
            || lane.parts.params.version.load(Acquire) != self.writer.params_version
        {
            return 0;
        }
        let (slots, order) = (&*lane.slots, &*lane.order);
        let before_wipe = (first.next_multiple_of(COPY_WIPES) - first) as usize;
        let (mut last, mut seq) = (self.writer.last, first);
        for (bytes, place) in inputs.iter().zip(places).take(before_wipe) {
            let index = (last + 1) & (slots.len() - 1);
            let slot = &slots[index];
            let word = slot.state.load(Acquire);
            if (word & state::MASK != state::FREE) | may_be_stale(word >> state::BITS, seq) {
                break;
            }
            prefetch_to_write(&ring.head(seq as usize + LOOKAHEAD)[0]);
            let request = Request::new(
                envelope.op,
                index as u16,
                len,
                envelope.flags | Request::BACKLOG,
            );
            release();
            store_cells(
                ring.head(seq as usize),
                &pack_head(request.0, seq as u32, &bytes[..len]),
            );
            slot.begin(seq, envelope.op);
            order[seq as usize & (order.len() - 1)].store(index as u32, Relaxed);
            *place = Place {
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
    /// `lead`, `bytes` and the parameters together fit the rings, and suit the operation.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        envelope: Envelope,
        lead: &[u8],
        bytes: &[u8],
        burst: bool,
    ) -> Option<Place> {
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
        let place = Place {
            slot: previous.slot,
            seq,
        };
        let mut flags = envelope.flags | if backlog { Request::BACKLOG } else { 0 };
        if may_be_stale(previous.seq, seq) {
            flags = self.wipe_slot(place, previous, flags);
        }
        if seq.is_multiple_of(COPY_WIPES) {
            self.wipe_copies();
        }
        let envelope = Envelope { flags, ..envelope };
        // SAFETY: the caller's promise.
        unsafe {
            if lead.is_empty()
                && lane.parts.params.version.load(Acquire) == self.writer.params_version
            {
                self.write(place, envelope, bytes);
            } else {
                self.write_assembled(place, envelope, lead, bytes);
            }
        }
        // The device is on its way already, so the bookkeeping costs the round trip nothing.
        lane.slot(place).begin(seq, envelope.op);
        lane.order[seq as usize & (lane.order.len() - 1)].store(place.slot, Relaxed);
        (self.writer.last, self.next) = (place.slot as usize, seq + 1);
        Some(place)
    }

    /// The next slot after the last that is free, or can be freed, with its previous request.
    #[inline]
    fn find_slot(&self) -> Option<Place> {
        let (lane, count) = (self.lane, self.lane.slots.len());
        (1..=count).find_map(|step| {
            let (place, state) = lane.look((self.writer.last + step) & (count - 1));
            (state == state::FREE || state == state::ABANDONED && lane.reap(place, state))
                .then_some(place)
        })
    }
}
