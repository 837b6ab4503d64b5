//! Writing requests.
//!
//! One thread at a time has the lane's *turn*, taken with one compare-exchange on the tail. The
//! tail also holds the closed and the parked flags, so neither can race with a request.

use std::slice;
use std::time::Instant;

use crossbeam::utils::Backoff;
use warpmail_device::wire::{
    COPY_CELLS, Cell, HEAD_BYTES, HEAD_CELLS, HEAD_PERIOD, NARROW_CELLS, Request, Ring, SEQ_BITS,
    WIDE_COPIES, release,
};

use super::cells::{demote, pack_head, prefetch_to_write, store_head, store_tail, wipe};
use super::slot::state;
use super::{Lane, Place};
use crate::memory::flush_write_combining;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Mutex, snooze, stamp};

pub(super) const FLAG_BITS: u32 = 3;
const BUSY: u64 = 1;
const CLOSED: u64 = 2;
const PARKED: u64 = 4;
/// Tail tags are unique within an epoch of this many bits, and differ between neighbouring ones.
const EPOCH_BITS: u32 = SEQ_BITS - 1;
/// The timed copies are wiped this often, which is well within the period of a head's tag.
const COPY_WIPES: u64 = HEAD_PERIOD / 4;
/// With this many requests unanswered, the device reads the ring in bulk and copies are wasted.
const BACKLOG: u64 = 6;
/// How many heads ahead a burst asks for its cache lines.
const LOOKAHEAD: usize = 8;

/// The program's parameters. A lane sends each new version in front of its next request.
#[derive(Default)]
pub struct ParamStore {
    version: AtomicU64,
    bytes: Mutex<Vec<u8>>,
}

impl ParamStore {
    pub fn set(&self, value: &[u8]) {
        let mut bytes = self.bytes.lock();
        bytes.clear();
        bytes.extend_from_slice(value);
        bytes.resize(value.len().next_multiple_of(16), 0);
        self.version.fetch_add(1, Release);
    }
}

/// What every request of a client has in common.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub op: u16,
    /// Flags of [`Request`].
    pub flags: u32,
}

#[derive(Default)]
pub(super) struct Writer {
    /// The slot of the last request.
    last: usize,
    /// The most cells written to a copy since the last wipe.
    copied_cells: usize,
    params_version: u64,
    /// Where a request that has several parts is put together.
    assembly: Vec<u8>,
}

/// The right to add requests to a lane. No user code may run while it is held.
pub struct Turn<'a> {
    lane: &'a Lane,
    writer: &'a mut Writer,
    first: u64,
    next: u64,
}

impl Lane {
    /// The sequence number of the next request.
    #[inline(always)]
    pub(super) fn tail(&self) -> u64 {
        self.producer.tail.load(Acquire) >> FLAG_BITS
    }

    /// The requests accepted so far.
    pub fn submitted(&self) -> u64 {
        self.tail() - self.parts.first_seq
    }

    #[inline(always)]
    fn take_turn(&self, tail: u64) -> Option<Turn<'_>> {
        self.producer
            .tail
            .compare_exchange(tail, tail & !PARKED | BUSY, Acquire, Relaxed)
            .ok()?;
        if tail & PARKED != 0 {
            self.parts.keeper.ring();
        }
        let seq = tail >> FLAG_BITS;
        Some(Turn {
            lane: self,
            // SAFETY: `BUSY` was clear, so no other turn exists until this one clears it again.
            writer: unsafe { &mut *self.producer.writer.get() },
            first: seq,
            next: seq,
        })
    }

    /// Waits for the turn, which is only ever held for a few writes. `None` if the lane is closed.
    #[inline(always)]
    pub fn turn(&self) -> Option<Turn<'_>> {
        let backoff = Backoff::new();
        loop {
            let tail = self.producer.tail.load(Relaxed);
            if tail & CLOSED != 0 {
                return None;
            }
            if tail & BUSY == 0
                && let Some(turn) = self.take_turn(tail)
            {
                return Some(turn);
            }
            snooze(&backoff);
        }
    }

    /// The tail, if no request is being written or waiting for its reply.
    #[inline(always)]
    fn idle_tail(&self) -> Option<u64> {
        let tail = self.producer.tail.load(Acquire);
        (tail & BUSY == 0 && self.answered((tail >> FLAG_BITS).wrapping_sub(1))).then_some(tail)
    }

    /// The turn, only if the next request will not queue behind another.
    #[inline(always)]
    pub fn turn_if_idle(&self) -> Option<Turn<'_>> {
        self.idle_tail()
            .filter(|tail| tail & CLOSED == 0)
            .and_then(|tail| self.take_turn(tail))
    }

    /// Refuses every later turn. One that has begun still adds its requests.
    pub fn close(&self) {
        self.producer.tail.fetch_or(CLOSED, AcqRel);
    }

    pub fn closed(&self) -> bool {
        self.producer.tail.load(Acquire) & CLOSED != 0
    }

    /// Whether every accepted request has its reply.
    pub fn drained(&self) -> bool {
        self.producer.tail.load(Acquire) & BUSY == 0 && self.oldest_unanswered().is_none()
    }

    /// Has the next request wake the keeper. Fails unless the lane is idle.
    pub fn park(&self) -> bool {
        self.idle_tail().is_some_and(|tail| {
            self.producer
                .tail
                .compare_exchange(tail, tail | PARKED, AcqRel, Relaxed)
                .is_ok()
        })
    }

    pub fn parked(&self) -> bool {
        self.producer.tail.load(Acquire) & PARKED != 0
    }

    pub fn unpark(&self) {
        self.producer.tail.fetch_and(!PARKED, AcqRel);
    }
}

/// The tail of `slot`.
#[inline(always)]
pub(super) fn tail_of(ring: &Ring, slot: usize) -> &[Cell] {
    assert!(slot < ring.geometry.slots());
    // SAFETY: every slot has a tail of that many cells.
    unsafe { slice::from_raw_parts(ring.tail(slot), ring.geometry.tail_cells()) }
}

/// Whether a slot last used by request `previous` could hold tags that request `seq` has (E2).
#[inline(always)]
fn may_be_stale(previous: u64, seq: u64) -> bool {
    (seq - previous).is_multiple_of(HEAD_PERIOD) | ((seq ^ previous) >> EPOCH_BITS != 0)
}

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
            store_head(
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

    /// Clears whatever in the slot could carry this request's tags from long ago (E2). Returns
    /// the request's `flags`, changed to make the device acquire, so that its reply follows the wipe.
    #[cold]
    fn wipe_slot(&self, place: Place, previous: Place, flags: u32) -> u32 {
        if place == previous {
            // The lane's first request finds zeroed memory.
            return flags;
        }
        let (parts, slot) = (&self.lane.parts, place.slot as usize);
        wipe(parts.replies.head(slot));
        if (place.seq ^ previous.seq) >> EPOCH_BITS != 0 {
            wipe(tail_of(&parts.requests, slot));
            wipe(tail_of(&parts.replies, slot));
            self.lane.board().cancelled[slot].store(0, Relaxed);
        }
        release();
        flags & !Request::BATCH | Request::READS
    }

    /// Only some requests are copied, so a copy could otherwise outlive its tag's period (E2).
    #[cold]
    fn wipe_copies(&mut self) {
        let (parts, cells) = (
            &self.lane.parts,
            std::mem::take(&mut self.writer.copied_cells),
        );
        (0..parts.copies).for_each(|copy| wipe(&parts.requests.copy(copy)[..cells]));
        self.publish_barrier();
    }

    /// Puts new parameters, if there are any, and `lead` in front of `bytes`.
    #[inline(never)]
    unsafe fn write_assembled(
        &mut self,
        place: Place,
        mut envelope: Envelope,
        lead: &[u8],
        bytes: &[u8],
    ) {
        let (params, mut all) = (
            &self.lane.parts.params,
            std::mem::take(&mut self.writer.assembly),
        );
        all.clear();
        if params.version.load(Acquire) != self.writer.params_version {
            let current = params.bytes.lock();
            all.extend_from_slice(&current);
            self.writer.params_version = params.version.load(Relaxed);
            envelope.flags = envelope.flags & !Request::BATCH | Request::PARAMS;
        }
        all.extend_from_slice(lead);
        all.extend_from_slice(bytes);
        // E4: the request may name write-combined buffers that this thread has just filled.
        if envelope.flags & Request::READS != 0 {
            flush_write_combining();
        }
        // SAFETY: the caller's promise.
        unsafe { self.write(place, envelope, &all) };
        self.writer.assembly = all;
    }

    /// Orders this thread's earlier accesses before its later writes, as the device sees them.
    #[inline(always)]
    fn publish_barrier(&self) {
        release();
        if self.lane.parts.write_combined {
            flush_write_combining();
        }
    }

    #[inline(always)]
    unsafe fn write(&mut self, place: Place, envelope: Envelope, bytes: &[u8]) {
        let (parts, seq, slot) = (&self.lane.parts, place.seq as u32, place.slot as usize);
        let (ring, fenced) = (&parts.requests, parts.requests.geometry.fenced(bytes.len()));
        let flags = envelope.flags | if fenced { Request::FENCED } else { 0 };
        let request = Request::new(envelope.op, place.slot as u16, bytes.len(), flags);
        if fenced {
            // SAFETY: the caller keeps the request within the body, and the slot is this thread's.
            unsafe { Cell::write_bytes(ring.body(slot), bytes) };
        }
        self.publish_barrier(); // E3, E4
        // A fenced head's payload is ignored, and packing it anyway keeps the length a constant.
        let head = pack_head(request.0, seq, bytes);
        let rest = bytes
            .get(HEAD_BYTES..)
            .filter(|_| !fenced)
            .unwrap_or_default();
        if !request.has(Request::BACKLOG) {
            // A copy that is too small for the message still announces it.
            let cells = if request.0.cells() <= COPY_CELLS {
                request.0.cells()
            } else {
                HEAD_CELLS
            };
            let copies = if cells > NARROW_CELLS {
                parts.copies.min(WIDE_COPIES)
            } else {
                parts.copies
            };
            for copy in (0..copies).map(|copy| ring.copy(copy)) {
                if cells > HEAD_CELLS {
                    store_tail(&copy[HEAD_CELLS..], seq, rest);
                }
                store_head(copy, &head);
            }
            self.writer.copied_cells = self.writer.copied_cells.max(cells);
        }
        if !rest.is_empty() {
            let tail = tail_of(ring, slot);
            store_tail(tail, seq, rest);
            // No copy holds such a tail, so the device is about to read this one.
            if request.0.cells() > COPY_CELLS {
                tail[..request.0.cells() - HEAD_CELLS]
                    .iter()
                    .step_by(HEAD_CELLS)
                    .for_each(demote);
            }
        }
        store_head(ring.head(seq as usize), &head);
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let lane = self.lane;
        if lane.parts.write_combined {
            flush_write_combining();
        }
        if self.next != self.first {
            let now = stamp(Instant::now());
            for seq in self.first..self.next {
                lane.slots[lane.slot_of(seq)].sent_at.store(now, Relaxed);
            }
        }
        // An addition, because the lane may have been closed meanwhile.
        lane.producer.tail.fetch_add(
            ((self.next - self.first) << FLAG_BITS).wrapping_sub(BUSY),
            Release,
        );
    }
}
