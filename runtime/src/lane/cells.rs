//! Bytes into tagged cells and back.

use std::mem::MaybeUninit;

use warpmail_device::wire::{
    CELL_BYTES, Cell, HEAD_BYTES, HEAD_CELLS, Head, Ring, Words, tail_tag,
};

/// The tail of `slot`.
#[inline(always)]
pub fn tail_of(ring: &Ring, slot: usize) -> &[Cell] {
    assert!(slot < ring.geometry.slots());
    // SAFETY: every slot has a tail of that many cells.
    unsafe { std::slice::from_raw_parts(ring.tail(slot), ring.geometry.tail_cells()) }
}

/// A cell from the first 12 of 16 bytes. One vector operation, where four words would each go
/// through the stack and stall the load that joins them.
#[inline(always)]
fn cell(words: [u32; 4], tag: u32) -> Words {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2.
    unsafe {
        use std::arch::x86_64::{_mm_and_si128, _mm_or_si128, _mm_set_epi32};
        let payload = _mm_and_si128(bytemuck::cast(words), _mm_set_epi32(0, -1, -1, -1));
        Words(bytemuck::cast(_mm_or_si128(
            payload,
            _mm_set_epi32(tag as i32, 0, 0, 0),
        )))
    }
    #[cfg(not(target_arch = "x86_64"))]
    Words([words[0], words[1], words[2], tag])
}

/// The four cells of a line, from 48 bytes.
#[inline(always)]
fn pack_line(bytes: [u8; HEAD_BYTES], tag: impl Fn(usize) -> u32) -> [Words; HEAD_CELLS] {
    let [a, b, c]: [[u32; 4]; 3] = bytemuck::cast(bytes);
    [
        cell(a, tag(0)),
        cell([a[3], b[0], b[1], b[2]], tag(1)),
        cell([b[2], b[3], c[0], c[1]], tag(2)),
        cell([c[1], c[2], c[3], c[3]], tag(3)),
    ]
}

#[inline(always)]
fn unpack_line(line: &[Words; HEAD_CELLS]) -> [u8; HEAD_BYTES] {
    let [a, b, c, d] = line.map(|cell| cell.0);
    bytemuck::cast([
        [a[0], a[1], a[2], b[0]],
        [b[1], b[2], c[0], c[1]],
        [c[2], d[0], d[1], d[2]],
    ])
}

#[inline(always)]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut all = [0; N];
        all[..bytes.len()].copy_from_slice(bytes);
        all
    })
}

/// The head of message `seq`, with as much of `bytes` as fits.
#[inline(always)]
pub fn pack_head(head: Head, seq: u32, bytes: &[u8]) -> [Words; HEAD_CELLS] {
    pack_line(padded(bytes), |index| head.tag(seq, index))
}

/// Fills as much of `out` as a head holds.
#[inline(always)]
pub fn unpack_head(head: &[Words; HEAD_CELLS], out: &mut [u8]) {
    let bytes = unpack_line(head);
    match out.first_chunk_mut() {
        Some(start) => *start = bytes,
        None => out.copy_from_slice(&bytes[..out.len()]),
    }
}

#[inline(always)]
pub fn store_cells(to: &[Cell], cells: &[Words]) {
    to.iter()
        .zip(cells)
        .for_each(|(cell, value)| cell.store(*value));
}

/// The lines of `bytes`, which follow the head of message `seq`, as far as they fit `lines`.
#[inline(always)]
pub fn pack_tail<'a>(
    seq: u32,
    bytes: &[u8],
    lines: &'a mut [MaybeUninit<[Words; HEAD_CELLS]>],
) -> &'a [[Words; HEAD_CELLS]] {
    let count = bytes.len().div_ceil(HEAD_BYTES).min(lines.len());
    for (line, bytes) in lines.iter_mut().zip(bytes.chunks(HEAD_BYTES)) {
        line.write(pack_line(padded(bytes), |_| tail_tag(seq)));
    }
    // SAFETY: the loop has written that many lines.
    unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), count) }
}

/// Writes `bytes`, which follow the head of message `seq`.
#[inline]
pub fn store_tail(to: &[Cell], seq: u32, bytes: &[u8]) {
    let (lines, rest) = bytes.as_chunks();
    let (whole, last) = to[..bytes.len().div_ceil(CELL_BYTES)].split_at(lines.len() * HEAD_CELLS);
    for (bytes, line) in lines.iter().zip(whole.as_chunks::<HEAD_CELLS>().0) {
        store_cells(line, &pack_line(*bytes, |_| tail_tag(seq)));
    }
    if !rest.is_empty() {
        store_cells(last, &pack_line(padded(rest), |_| tail_tag(seq)));
    }
}

/// Fills `out` with what follows the head of message `seq`, and tells whether it was all there.
#[inline]
pub fn load_tail(from: &[Cell], seq: u32, out: &mut [u8]) -> bool {
    let from = &from[..out.len().div_ceil(CELL_BYTES)];
    from.iter().step_by(HEAD_CELLS).for_each(prefetch);
    let ((lines, rest), (whole, _)) = (out.as_chunks_mut(), from.as_chunks::<HEAD_CELLS>());
    let sound = |cells: &[Words]| {
        cells
            .iter()
            .fold(0, |stale, cell| stale | (cell.tag() ^ tail_tag(seq)))
            == 0
    }; // E1
    let last = &from[lines.len() * HEAD_CELLS..];
    for (out, line) in lines.iter_mut().zip(whole) {
        let line = line.each_ref().map(Cell::load);
        if !sound(&line) {
            return false;
        }
        *out = unpack_line(&line);
    }
    let line = std::array::from_fn(|index| last.get(index).map_or_else(Words::default, Cell::load));
    unpack_head(&line, rest);
    sound(&line[..last.len()])
}

/// Moves the cell's line from this core to the shared cache, where the device reads it sooner.
#[inline(always)]
pub fn demote(_cell: &Cell) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, and a no-op on processors that lack it.
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) _cell, options(nostack, readonly, preserves_flags));
    }
}

pub fn wipe(cells: &[Cell]) {
    cells.iter().for_each(|cell| cell.store(Words::default()));
}

/// Starts to fetch the cell's line.
#[inline(always)]
pub fn prefetch(_cell: &Cell) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _cell, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to take the cell's line back from the device, for a store to come.
#[inline(always)]
pub fn prefetch_to_write(_cell: &Cell) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _cell, options(nostack, readonly, preserves_flags));
    }
}
