//! Bytes into tagged cells and back.

use warpmail_device::wire::{CELL_BYTES, Cell, HEAD_BYTES, HEAD_CELLS, Head, Words, tail_tag};

#[inline(always)]
fn cell(payload: [u8; CELL_BYTES], tag: u32) -> Words {
    let [a, b, c] = bytemuck::cast(payload);
    Words([a, b, c, tag])
}

#[inline(always)]
fn payload(Words([a, b, c, _]): Words) -> [u8; CELL_BYTES] {
    bytemuck::cast([a, b, c])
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
    let parts: [[u8; CELL_BYTES]; HEAD_CELLS] = bytemuck::cast(padded::<HEAD_BYTES>(bytes));
    std::array::from_fn(|index| cell(parts[index], head.tag(seq, index)))
}

/// Fills as much of `out` as a head holds.
#[inline(always)]
pub fn unpack_head(head: &[Words; HEAD_CELLS], out: &mut [u8]) {
    let bytes: [u8; HEAD_BYTES] = bytemuck::cast(head.map(payload));
    match out.first_chunk_mut() {
        Some(start) => *start = bytes,
        None => out.copy_from_slice(&bytes[..out.len()]),
    }
}

#[inline(always)]
pub fn store_head(to: &[Cell], head: &[Words; HEAD_CELLS]) {
    to.iter()
        .zip(head)
        .for_each(|(cell, value)| cell.store(*value));
}

/// Writes `bytes`, which follow the head of message `seq`.
#[inline]
pub fn store_tail(to: &[Cell], seq: u32, bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    to.iter()
        .zip(whole)
        .for_each(|(to, payload)| to.store(cell(*payload, tail_tag(seq))));
    if !rest.is_empty() {
        to[whole.len()].store(cell(padded(rest), tail_tag(seq)));
    }
}

/// Fills `out` with what follows the head of message `seq`, and tells whether it was all there.
#[inline]
pub fn load_tail(from: &[Cell], seq: u32, out: &mut [u8]) -> bool {
    let from = &from[..out.len().div_ceil(CELL_BYTES)];
    // The device writes in order, roughly, and reading a line too early means reading it twice.
    let Some(last) = from
        .last()
        .map(Cell::load)
        .filter(|last| last.tag() == tail_tag(seq))
    else {
        return from.is_empty();
    };
    from.iter().step_by(4).for_each(prefetch);
    let (whole, rest) = out.as_chunks_mut();
    rest.copy_from_slice(&payload(last)[..rest.len()]);
    let mut stale = 0;
    for (out, cell) in whole.iter_mut().zip(from) {
        let value = cell.load();
        stale |= value.tag() ^ tail_tag(seq); // E1
        *out = payload(value);
    }
    stale == 0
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
