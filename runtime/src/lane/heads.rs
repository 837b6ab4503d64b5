//! The heads of messages that share a header, in as few instructions as the host allows.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    __m128i, _mm_and_si128, _mm_cmpeq_epi32, _mm_loadu_si128, _mm_movemask_epi8, _mm_or_si128,
    _mm_set_epi32, _mm_set1_epi32, _mm_srli_si128, _mm_unpackhi_epi32, _mm_unpackhi_epi64,
};

use warpmail_device::wire::{CELL_BYTES, Cell, HEAD_BYTES, HEAD_CELLS, Head, Words, head_tag};

use crate::memory::Line;

/// The quarters of a header, each in the high half of its tag word.
#[derive(Clone, Copy)]
pub struct HeadTags([u32; HEAD_CELLS]);

/// The bits of a head's tag words that have its tags and the low word of its header.
const BEGINNING: [u32; HEAD_CELLS] = [u32::MAX, u32::MAX, 0xffff, 0xffff];

impl HeadTags {
    #[inline(always)]
    pub fn new(head: Head) -> Self {
        Self(std::array::from_fn(|index| {
            head.tag(0, index) ^ head_tag(0)
        }))
    }

    /// The head of request `seq`, with `slot` in the header's last quarter and all of `bytes`.
    #[inline(always)]
    pub fn pack(self, seq: u32, slot: u16, bytes: &[u8]) -> Line {
        let mut padded = [0; HEAD_BYTES];
        let bytes = bytes.first_chunk::<HEAD_BYTES>().unwrap_or_else(|| {
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        });
        let [a, b, c, _] = self.0;
        let quarters = [a, b, c, u32::from(slot) << 16];
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE2, and each load ends within `bytes`.
        unsafe {
            let load = |at: usize| _mm_loadu_si128(bytes.as_ptr().add(at).cast());
            let last = |word: u32| _mm_set_epi32(word as i32, 0, 0, 0);
            // Were the compiler to know the mask, it would load each word by itself.
            let (mask, tag) = (
                opaque(_mm_set_epi32(0, -1, -1, -1)),
                opaque(last(head_tag(seq))),
            );
            let [a, b, c] = [0, 1, 2].map(|cell| _mm_and_si128(load(cell * CELL_BYTES), mask));
            let payloads = [a, b, c, _mm_srli_si128::<4>(load(HEAD_BYTES - 16))];
            std::array::from_fn(|index| {
                let cell = _mm_or_si128(_mm_or_si128(payloads[index], tag), last(quarters[index]));
                Words(bytemuck::cast(cell))
            })
        }
        #[cfg(not(target_arch = "x86_64"))]
        std::array::from_fn(|index| {
            let [a, b, c] = bytemuck::cast(bytes.as_chunks::<CELL_BYTES>().0[index]);
            Words([a, b, c, quarters[index] | head_tag(seq)])
        })
    }

    /// Whether all of `head` is of message `seq`, and its header begins with this one's low word.
    #[inline(always)]
    pub fn begin(self, seq: u32, head: &Line) -> bool {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE2.
        unsafe {
            let [a, b, c, d]: [__m128i; HEAD_CELLS] = head.map(|cell| bytemuck::cast(cell.0));
            let tags = _mm_unpackhi_epi64(_mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d));
            let [quarters, mask] = [self.0, BEGINNING].map(bytemuck::cast::<_, __m128i>);
            let tag = _mm_set1_epi32(head_tag(seq) as i32);
            let wanted = _mm_or_si128(_mm_and_si128(quarters, mask), tag);
            _mm_movemask_epi8(_mm_cmpeq_epi32(_mm_and_si128(tags, mask), wanted)) == 0xffff
        }
        #[cfg(not(target_arch = "x86_64"))]
        (0..HEAD_CELLS)
            .all(|at| (head[at].tag() ^ (self.0[at] | head_tag(seq))) & BEGINNING[at] == 0)
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn opaque(mut value: __m128i) -> __m128i {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(xmm_reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}

/// Reads each cell of a head, as [`Cell::load`] does, but works out the address only once.
#[inline(always)]
pub fn load_head(from: &[Cell; HEAD_CELLS]) -> Line {
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    // SAFETY: the address comes from a reference to four aligned cells.
    unsafe {
        let (a, b, c, d): (__m128i, __m128i, __m128i, __m128i);
        std::arch::asm!(
            "movdqa {1}, [{0}]", "movdqa {2}, [{0} + 16]", "movdqa {3}, [{0} + 32]", "movdqa {4}, [{0} + 48]",
            in(reg) from, out(xmm_reg) a, out(xmm_reg) b, out(xmm_reg) c, out(xmm_reg) d,
            options(readonly, nostack, preserves_flags),
        );
        [a, b, c, d].map(|cell| Words(bytemuck::cast(cell)))
    }
    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    from.each_ref().map(Cell::load)
}

/// The same for [`Cell::store`].
#[inline(always)]
pub fn store_head(to: &[Cell; HEAD_CELLS], head: Line) {
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    // SAFETY: as above, and a cell's words are in an `UnsafeCell`.
    unsafe {
        let [a, b, c, d]: [__m128i; HEAD_CELLS] = head.map(|cell| bytemuck::cast(cell.0));
        std::arch::asm!(
            "movdqa [{0}], {1}", "movdqa [{0} + 16], {2}", "movdqa [{0} + 32], {3}", "movdqa [{0} + 48], {4}",
            in(reg) to, in(xmm_reg) a, in(xmm_reg) b, in(xmm_reg) c, in(xmm_reg) d,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    to.iter()
        .zip(head)
        .for_each(|(cell, words)| cell.store(words));
}

/// Puts the payload of `head` at the start of `out`. Each cell overwrites the tag of the one before.
#[inline(always)]
pub fn unpack_to(head: &Line, out: &mut [u8; 64]) {
    for (index, cell) in head.iter().enumerate() {
        out[index * CELL_BYTES..][..16].copy_from_slice(bytemuck::bytes_of(&cell.0));
    }
}

#[cfg(test)]
mod tests {
    use warpmail_device::wire::RequestHead;

    use super::*;
    use crate::lane::cells::pack_head;

    #[test]
    fn heads_are_those_of_single_messages() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..=HEAD_BYTES).cycle().take(1000) {
            let (seq, op, slot) = (rng.u32(..), rng.u16(..), rng.u16(..));
            let (flags, bytes) = (
                rng.u32(..) << 21,
                Vec::from_iter((0..len).map(|_| rng.u8(..))),
            );
            let tags = HeadTags::new(RequestHead::new(op, 0, len, flags).0);
            let head = tags.pack(seq, slot, &bytes);
            assert_eq!(
                head,
                pack_head(RequestHead::new(op, slot, len, flags).0, seq, &bytes)
            );
            let mut out = [0; 64];
            unpack_to(&head, &mut out);
            assert!(tags.begin(seq, &head) && out[..len] == bytes);
            let (mut wrong, cell, bit) = (head, rng.usize(..HEAD_CELLS), 1 << rng.u32(..32));
            wrong[cell].0[3] ^= bit;
            assert_eq!(tags.begin(seq, &wrong), BEGINNING[cell] & bit == 0);
        }
    }
}
