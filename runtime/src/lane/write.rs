//! Putting a request's bytes where the device reads them.

use std::mem::MaybeUninit;

use warpmail_device::wire::{
    CELL_BYTES, COPY_CELLS, Cell, HEAD_BYTES, HEAD_CELLS, HEAD_PERIOD, RequestHead, SEQ_BITS,
    Words, release,
};

use super::cells::{demote, pack_head, pack_tail, store_cells, store_tail, tail_of, wipe};
use super::combined::write_combined;
use super::{RequestId, RequestKind, WriteGuard};
use crate::memory::flush_write_combining;
use crate::sync::Ordering::Relaxed;

/// Tail tags are unique within an epoch of this many bits, and differ between neighbouring ones.
const EPOCH_BITS: u32 = SEQ_BITS - 1;
/// The timed copies are wiped this often, which is well within the period of a head's tag.
pub(super) const COPY_WIPES: u64 = HEAD_PERIOD / 4;

/// Whether a slot last used by request `previous` could hold tags that request `seq` has (E2).
#[inline(always)]
pub(super) fn may_be_stale(previous: u64, seq: u64) -> bool {
    (seq - previous).is_multiple_of(HEAD_PERIOD) | ((seq ^ previous) >> EPOCH_BITS != 0)
}

impl WriteGuard<'_> {
    /// Clears whatever in the slot could carry this request's tags from long ago (E2). Returns
    /// the request's `flags`, changed to make the device acquire, so that its reply follows the wipe.
    #[cold]
    pub(super) fn wipe_slot(&self, id: RequestId, previous: RequestId, flags: u32) -> u32 {
        if id == previous {
            // The lane's first request finds zeroed memory.
            return flags;
        }
        let (parts, slot) = (&self.lane.parts, id.slot as usize);
        wipe(parts.replies.head(slot));
        if (id.seq ^ previous.seq) >> EPOCH_BITS != 0 {
            self.wipe_requests(tail_of(&parts.requests, slot));
            wipe(tail_of(&parts.replies, slot));
            self.lane.page().cancelled[slot].store(0, Relaxed);
        }
        release();
        flags & !RequestHead::BATCH | RequestHead::READS
    }

    /// Only some requests are copied, so a copy could otherwise outlive its tag's period (E2).
    #[cold]
    pub(super) fn wipe_copies(&mut self) {
        let (parts, cells) = (
            &self.lane.parts,
            std::mem::take(&mut self.writer.copied_cells),
        );
        // The rest of a line may have been written with it.
        let cells = cells.next_multiple_of(HEAD_CELLS);
        (0..parts.copies).for_each(|copy| self.wipe_requests(&parts.requests.copy(copy)[..cells]));
        release();
    }

    fn wipe_requests(&self, cells: &[Cell]) {
        match &self.lane.parts.combined {
            // SAFETY: a tail is whole lines, and so is what is wiped of a copy.
            Some(stores) => unsafe { stores.wipe(cells) },
            None => wipe(cells),
        }
    }

    /// Puts new parameters, if there are any, and `args` in front of `bytes`.
    #[inline(never)]
    pub(super) unsafe fn write_assembled(
        &mut self,
        id: RequestId,
        mut kind: RequestKind,
        args: &[u8],
        bytes: &[u8],
    ) {
        let (params, mut all) = (
            &self.lane.parts.params,
            std::mem::take(&mut self.writer.assembly),
        );
        all.clear();
        if params.version() != self.writer.params_version {
            self.writer.params_version = params.append_to(&mut all);
            let first = std::mem::take(&mut self.writer.first_flag);
            kind.flags = kind.flags & !RequestHead::BATCH | RequestHead::PARAMS | first;
        }
        all.extend_from_slice(args);
        all.extend_from_slice(bytes);
        // E4: the request may name write-combined buffers that this thread has just filled.
        if kind.flags & RequestHead::READS != 0 {
            flush_write_combining();
        }
        // SAFETY: the caller's promise.
        unsafe { self.write(id, kind, &all) };
        self.writer.assembly = all;
    }

    /// Stores a request in the ring, and in the timed copies unless there is a backlog.
    ///
    /// # Safety
    /// `id` is this guard's next, and `bytes` fit the rings and suit the operation.
    #[inline(always)]
    pub(super) unsafe fn write(&mut self, id: RequestId, kind: RequestKind, bytes: &[u8]) {
        let (parts, seq, slot) = (&self.lane.parts, id.seq as u32, id.slot as usize);
        let (ring, fenced) = (&parts.requests, parts.requests.geometry.fenced(bytes.len()));
        let flags = kind.flags | if fenced { RequestHead::FENCED } else { 0 };
        let request = RequestHead::new(kind.op, id.slot as u16, bytes.len(), flags);
        if let Some(stores) = &parts.combined {
            let copies = self.writer.choose_copies(request, parts.copies);
            // SAFETY: the caller's promise.
            return unsafe { write_combined(stores, ring, id, (request, bytes), copies) };
        }
        if fenced {
            // SAFETY: the caller keeps the request within the body, and the slot is this thread's.
            unsafe { Cell::write_bytes(ring.body(slot), bytes) };
        }
        release(); // E3, E4
        // A fenced head's payload is ignored, and packing it anyway keeps the length a constant.
        let head = pack_head(request.0, seq, bytes);
        let rest = bytes
            .get(HEAD_BYTES..)
            .filter(|_| !fenced)
            .unwrap_or_default();
        let copies = self.writer.choose_copies(request, parts.copies);
        if copies.have_tail {
            return self.write_long(id, &head, rest, copies.count);
        }
        (0..copies.count).for_each(|copy| store_cells(ring.copy(copy), &head));
        if !rest.is_empty() {
            let tail = &tail_of(ring, slot)[..rest.len().div_ceil(CELL_BYTES)];
            store_tail(tail, seq, rest);
            // No copy holds this tail, so the device is about to read it.
            if request.0.cells() > COPY_CELLS {
                tail.iter().step_by(HEAD_CELLS).for_each(demote);
            }
        }
        store_cells(ring.head(seq as usize), &head);
    }

    /// Writes a request that has a tail and fits a copy. It is packed only once.
    #[inline]
    fn write_long(&self, id: RequestId, head: &[Words; HEAD_CELLS], rest: &[u8], copies: usize) {
        let ring = &self.lane.parts.requests;
        let mut lines = [const { MaybeUninit::uninit() }; COPY_CELLS / HEAD_CELLS];
        let tail = pack_tail(id.seq as u32, rest, &mut lines).as_flattened();
        let tail = &tail[..rest.len().div_ceil(CELL_BYTES).min(tail.len())];
        for copy in (0..copies).map(|copy| ring.copy(copy)) {
            store_cells(copy, head);
            store_cells(&copy[HEAD_CELLS..], tail);
        }
        store_cells(tail_of(ring, id.slot as usize), tail);
        store_cells(ring.head(id.seq as usize), head);
    }
}
