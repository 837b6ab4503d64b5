//! Stores to write-combined memory, on the host or behind the GPU's BAR.
//!
//! They wait in the core's buffers until a flush. They may leave those in any order, ahead of
//! earlier stores to other memory, and in pieces of 8 bytes.

use warpmail_device::wire::{Cell, HEAD_CELLS, Words, release};

use super::shuffle::Shuffler;

/// The cells of one cache line.
pub type Line = [Words; HEAD_CELLS];

/// How one thread at a time writes such memory.
pub enum CombinedStores {
    /// Ordinary stores, of which only 8 bytes are certain to arrive together.
    Plain,
    /// `MOVDIR64B`, whose line arrives whole (E1).
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    WholeLines,
    /// A stand-in for either on the CPU backend.
    Shuffled(Shuffler),
}

impl CombinedStores {
    /// The best that this processor has for memory behind a BAR.
    pub fn for_device() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__cpuid, __cpuid_count};
            const FEATURES: u32 = 7;
            const MOVDIR64B: u32 = 1 << 28;
            if __cpuid(0).eax >= FEATURES && __cpuid_count(FEATURES, 0).ecx & MOVDIR64B != 0 {
                return Self::WholeLines;
            }
        }
        Self::Plain
    }

    /// Stores that take every liberty which real ones have, with `whole_cells` or without.
    pub fn shuffled(whole_cells: bool) -> Self {
        Self::Shuffled(Shuffler::new(whole_cells))
    }

    /// Whether a cell of a line arrives in one piece, as the tagged form needs.
    pub fn keep_cells_whole(&self) -> bool {
        match self {
            Self::Plain => false,
            Self::WholeLines => true,
            Self::Shuffled(shuffler) => shuffler.whole_cells,
        }
    }

    /// Writes `lines` to the start of `to`.
    ///
    /// # Safety
    /// `to` starts on a cache line, and lives until the next [flush](Self::flush).
    #[inline(always)]
    pub unsafe fn lines(&self, to: &[Cell], lines: &[Line]) {
        for (to, line) in to.as_chunks::<HEAD_CELLS>().0.iter().zip(lines) {
            let cells = to.iter().zip(*line);
            match self {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: the processor has the instruction, and both sides are a line long.
                Self::WholeLines => unsafe {
                    std::arch::asm!("movdir64b {}, [{}]", in(reg) to, in(reg) line, options(nostack, preserves_flags));
                },
                // SAFETY: the caller's promise.
                Self::Shuffled(shuffler) => unsafe { shuffler.store(cells, shuffler.whole_cells) },
                _ => cells.for_each(|(cell, words)| cell.store(words)),
            }
        }
    }

    /// Writes `bytes` to the start of `to`, and zeros up to the next cell. Unlike a `memcpy`'s, the
    /// stores are aligned and in order, so that each buffer is full when it leaves.
    ///
    /// # Safety
    /// `to` lives until the next [flush](Self::flush).
    #[inline]
    pub unsafe fn bytes(&self, to: &[Cell], bytes: &[u8]) {
        let (whole, rest) = bytes.as_chunks::<16>();
        let words = |bytes: &[u8; 16]| Words(bytemuck::cast(*bytes));
        // SAFETY: the caller's promise.
        unsafe { self.cells(to.iter().zip(whole.iter().map(words))) };
        if !rest.is_empty() {
            let mut last = [0; 16];
            last[..rest.len()].copy_from_slice(rest);
            // SAFETY: as above.
            unsafe { self.cells([(&to[whole.len()], words(&last))].into_iter()) };
        }
    }

    /// Zeroes `cells`, after this thread's earlier stores and before its later ones (E2). It writes
    /// lines, since a scout may be reading them, and would take a half-wiped cell for sound (E1).
    ///
    /// # Safety
    /// They are whole cache lines.
    pub unsafe fn wipe(&self, cells: &[Cell]) {
        self.flush();
        for line in cells.chunks(HEAD_CELLS) {
            // SAFETY: the caller's promise, and they are flushed at once.
            unsafe { self.lines(line, &[Line::default()]) };
        }
        self.flush();
    }

    #[inline(always)]
    unsafe fn cells<'a>(&self, cells: impl Iterator<Item = (&'a Cell, Words)>) {
        match self {
            // SAFETY: the caller keeps the cells until the next flush.
            Self::Shuffled(shuffler) => unsafe { shuffler.store(cells, false) },
            _ => cells.for_each(|(cell, words)| cell.store(words)),
        }
    }

    /// Puts this thread's earlier accesses, to any memory, ahead of its later stores.
    #[inline(always)]
    pub fn flush(&self) {
        if let Self::Shuffled(shuffler) = self {
            shuffler.flush();
        }
        release();
        flush_write_combining();
    }
}

/// Sends earlier stores to write-combined memory on their way, ahead of any later store.
#[inline(always)]
pub fn flush_write_combining() {
    // SAFETY: a fence has no operands.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("sfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dsb st", options(nostack, preserves_flags));
    }
}
