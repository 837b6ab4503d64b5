//! Putting a request in a write-combined ring, where only whole lines and flushes can be relied on.

use std::mem::MaybeUninit;
use std::slice;

use warpmail_device::wire::{COPY_CELLS, HEAD_BYTES, HEAD_CELLS, RequestHead, Ring, release};

use super::RequestId;
use super::cells::{pack_head, pack_tail, tail_of};
use super::copies::Copies;
use crate::memory::CombinedStores;

/// A tail is packed in parts of this many lines, so that one which fits a copy is a single part.
const PART_LINES: usize = COPY_CELLS / HEAD_CELLS;

/// Stores `request` in the ring and in `copies`. The guard flushes it (E14).
///
/// # Safety
/// `stores` and `ring` are those of a lane whose guard this thread holds, `id` is that guard's next,
/// and `bytes` fit the ring.
#[inline(never)]
pub unsafe fn write_combined(
    stores: &CombinedStores,
    ring: &Ring,
    id: RequestId,
    (request, bytes): (RequestHead, &[u8]),
    copies: Copies,
) {
    let (seq, slot, fenced) = (id.seq as u32, id.slot as usize, request.0.fenced());
    // SAFETY: heads, copies and tails start on cache lines, and the guard flushes before it goes.
    let store = |to, lines: &[_]| unsafe { stores.lines(to, lines) };
    if fenced {
        // SAFETY: the caller keeps the request within the body, and the slot is this thread's.
        unsafe {
            stores.bytes(
                slice::from_raw_parts(ring.body(slot), bytes.len().div_ceil(16)),
                bytes,
            )
        };
    }
    // A flush after other requests of a burst waits for the bus, so only these get one.
    if request.has(RequestHead::FENCED | RequestHead::READS | RequestHead::WRITES) {
        stores.flush(); // E3, E4
    } else {
        release();
    }
    let head = [pack_head(request.0, seq, bytes)];
    (0..copies.count).for_each(|copy| store(ring.copy(copy), &head));
    let rest = (bytes.get(HEAD_BYTES..).filter(|_| !fenced)).unwrap_or_default();
    let mut lines = [const { MaybeUninit::uninit() }; PART_LINES];
    for (index, part) in rest.chunks(PART_LINES * HEAD_BYTES).enumerate() {
        let lines = pack_tail(seq, part, &mut lines);
        if copies.have_tail {
            (0..copies.count).for_each(|copy| store(&ring.copy(copy)[HEAD_CELLS..], lines));
        }
        store(&tail_of(ring, slot)[index * COPY_CELLS..], lines);
    }
    store(ring.head(seq as usize), &head);
}
