//! The end of a layer: threads turn the sums into outputs, and every block gets them all.
//!
//! No layer can panic, so their barriers are plain ones that look for none.

use super::matrix::power_of_two_from;
use super::plan::Split;
use super::scratch::Scratch;
use crate::abi::{self, GRID_COPIES};
use crate::platform::{warp, whole_grid_on_one_thread, workers};
use crate::wire::CLUSTER_BLOCKS;

const THREADS: u32 = workers::THREADS as u32;

/// An exchange of cells of 8 bytes among `blocks`.
#[derive(Clone, Copy)]
pub struct Exchange {
    tag: u64,
    count: u32,
    blocks: u32,
    /// The two places that get the cells, which may be one.
    to: [Scratch; 2],
}

/// Where a thread sends one copy of a cell. Null if there is no such copy.
#[derive(Clone, Copy)]
pub struct Target(*mut u8, u32);

impl Exchange {
    /// Whether there are other blocks, which this thread does not stand for.
    #[inline(always)]
    fn is_real(&self) -> bool {
        self.blocks > 1 && !whole_grid_on_one_thread()
    }

    /// The next exchange, of `count` cells.
    ///
    /// # Safety
    /// As for the `exchange_tag` and `exchange_target` services. Both places have room for all the cells.
    #[inline(always)]
    pub unsafe fn next(blocks: u32, count: u32, to: [Scratch; 2]) -> Self {
        let mut this = Self {
            tag: 0,
            count,
            blocks,
            to,
        };
        if this.is_real() {
            // SAFETY: the caller's promise.
            this.tag = unsafe { abi::exchange_tag() };
        }
        this
    }

    /// The same for the units of `split`.
    ///
    /// # Safety
    /// As for [`Exchange::next`].
    #[inline(always)]
    pub unsafe fn of(split: Split, to: [Scratch; 2]) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::next(split.blocks as u32, split.units() as u32 / 2, to) }
    }

    /// One of as many cells, that comes straight after this one.
    ///
    /// # Safety
    /// As for [`Exchange::next`].
    #[inline(always)]
    pub unsafe fn following(self, to: [Scratch; 2]) -> Self {
        let tag = self.tag.wrapping_add(1);
        Self { tag, to, ..self }
    }

    /// The most copies that a cell can have.
    #[inline(always)]
    pub fn copies(&self) -> u32 {
        match self.blocks as usize {
            ..=CLUSTER_BLOCKS => self.blocks,
            _ => GRID_COPIES,
        }
    }

    #[inline(always)]
    pub fn target(&self, index: u32, copy: u32) -> Target {
        let cell = match self.is_real() {
            // SAFETY: the promise of `next`.
            true => unsafe { abi::exchange_target(self.tag, self.count, index, copy) },
            false => core::ptr::without_provenance_mut(usize::from(copy == 0)),
        };
        Target(cell, index)
    }

    /// # Safety
    /// The cell is below the count, and no other thread sends this copy of it.
    #[inline(always)]
    pub unsafe fn send(&self, Target(cell, index): Target, [low, high]: [u32; 2]) {
        // SAFETY: the caller's promise.
        unsafe {
            if cell.is_null() {
            } else if self.is_real() {
                abi::exchange_send(cell, self.tag, u64::from(low) | u64::from(high) << 32);
            } else {
                self.keep(2 * index, [low, high]);
            }
        }
    }

    /// Writes `words` where they would be received, from word `index` on.
    ///
    /// # Safety
    /// They are within the cells, and no other thread writes them.
    #[inline(always)]
    pub unsafe fn keep<const WORDS: usize>(&self, index: u32, words: [u32; WORDS]) {
        let [to, also] = self.to;
        // SAFETY: the caller's promise.
        unsafe {
            to.word(index).write(words);
            if also.offset != to.offset {
                also.word(index).write(words);
            }
        }
    }

    /// Waits for all cells, with a barrier for the block.
    ///
    /// # Safety
    /// Every block sends its cells.
    #[inline(always)]
    pub unsafe fn receive(&self) {
        if !self.is_real() {
            return workers::sync();
        }
        // SAFETY: the caller's promise.
        unsafe {
            abi::exchange_receive(self.tag, self.count, self.to[0].offset, self.to[1].offset)
        };
    }
}

/// The units of a block that this thread finishes, one in each round. Neighbours share a cell. Where
/// that has several copies, as many threads work on it.
pub struct Outputs<T, F> {
    split: Split,
    rank: u32,
    exchange: Exchange,
    /// What `fetch` gave for the first round, and where its first copy goes.
    first: T,
    target: Target,
    fetch: F,
}

impl<T: Copy, F: Fn(u32) -> T> Outputs<T, F> {
    /// Starts to `fetch` what the units of block `rank` need besides their sums, so that no thread waits
    /// for it later.
    #[inline(always)]
    pub fn new(split: Split, rank: u32, exchange: Exchange, fetch: F) -> Self {
        let unit = Self::unit(split, 0);
        Self {
            split,
            rank,
            exchange,
            first: fetch(unit.min(split.each as u32 - 1)),
            target: exchange.target(Self::cell(split, rank, unit), Self::copy(split)),
            fetch,
        }
    }

    /// The threads that have different units.
    #[inline(always)]
    fn width(split: Split) -> u32 {
        power_of_two_from(split.each as u32).min(THREADS)
    }

    #[inline(always)]
    fn unit(split: Split, round: u32) -> u32 {
        round * Self::width(split) + workers::thread() as u32 % Self::width(split)
    }

    #[inline(always)]
    fn cell(split: Split, rank: u32, unit: u32) -> u32 {
        rank * (split.each as u32 / 2) + unit / 2
    }

    /// The first copy that this thread sends. Both threads of a cell send some.
    #[inline(always)]
    fn copy(split: Split) -> u32 {
        let thread = workers::thread() as u32;
        thread / Self::width(split) * 2 + thread % 2
    }

    /// After a barrier, sends the `word` of each unit, or has the block `keep` it if it has them all.
    /// `word` gets the unit, what was fetched for it, and whether this is the one call for it that may write.
    ///
    /// # Safety
    /// The exchange is the split's, and all its blocks call this and then receive.
    #[inline(always)]
    pub unsafe fn send(self, word: impl Fn(u32, T, bool) -> u32, keep: impl Fn(u32, u32)) {
        let Self {
            split, exchange, ..
        } = self;
        let (each, width, thread) = (
            split.each as u32,
            Self::width(split),
            workers::thread() as u32,
        );
        // The threads that have the same unit.
        let repeats = exchange.copies().div_ceil(2).min(THREADS / width);
        let (mut fetched, mut before) = (self.first, 0);
        workers::sync();
        // Whole warps go on, for the shuffle.
        if thread >= (width * (repeats - 1) + each).next_multiple_of(32) {
            return;
        }
        for round in 0..each.div_ceil(width) {
            let (unit, repeat) = (Self::unit(split, round), thread / width);
            let (is_unit, nearest) = ((unit < each) & (repeat < repeats), unit.min(each - 1));
            if round > 0 {
                fetched = (self.fetch)(nearest);
            }
            let own = word(nearest, fetched, is_unit & (repeat == 0));
            if split.blocks == 1 {
                if is_unit {
                    keep(unit, own);
                }
                continue;
            }
            let other = match THREADS {
                1 => core::mem::replace(&mut before, own),
                _ => warp::swap(own, 1),
            };
            let cell = if unit % 2 == 0 {
                [own, other]
            } else {
                [other, own]
            };
            let step = if THREADS == 1 { 1 } else { 2 * repeats };
            for turn in 0..exchange.copies().div_ceil(step) {
                let target = match round + turn {
                    0 => self.target,
                    _ => exchange.target(
                        Self::cell(split, self.rank, unit),
                        Self::copy(split) + turn * step,
                    ),
                };
                if is_unit & (THREADS > 1 || unit % 2 == 1) {
                    // SAFETY: the caller's promise, and each copy of each cell has one thread.
                    unsafe { exchange.send(target, cell) };
                }
            }
        }
    }
}
