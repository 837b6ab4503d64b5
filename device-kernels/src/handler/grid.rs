//! The context of a handler that runs on many blocks.

use core::ops::{Add, Deref, DerefMut, Range};

use super::barrier::barrier;
use super::message::{Message, zeroed};
use super::phase::{IN_LOOP, Phase, REPLICATED};
use super::{Block, Failure, Handlers, Shared};
use crate::abi;
use crate::platform::{whole_grid_on_one_thread, workers};

/// The context of a `grid` operation: all the blocks of the runtime's grid serve the request.
///
/// Every block runs the handler's body, on its own copy of the input, output, state and scratch,
/// and computes the same values; the methods of [`Block`] work on those copies. Blocks do
/// different work only inside [`Grid::gather`], the `_shard` methods and the `_across` loops.
///
/// ```
/// # use warpmail_device as warpmail;
/// use warpmail::{Failure, Grid, In, Shared};
///
/// fn total(cx: &mut Grid<Stats>, _: &(), mut out: Shared<f32>, all: &[f32]) -> Result<(), Failure> {
///     let sum = cx.sum_across(0..all.len(), |at| all[at])?;
///     cx.once(&mut out, |out| *out = sum);
///     Ok(())
/// }
/// warpmail::program! {
///     struct Stats;
///     grid Total((), In<f32>) -> f32 = total;
/// }
/// ```
pub struct Grid<'a, P> {
    pub(super) block: Block<'a, P>,
    /// Read once, so that a handler's check of it spares the divisions by it.
    blocks: u32,
    rank: u32,
}

impl<'a, P> Deref for Grid<'a, P> {
    type Target = Block<'a, P>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.block
    }
}

impl<P> DerefMut for Grid<'_, P> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.block
    }
}

/// An `Out` buffer of a grid operation. It reads like a slice, and changes only through
/// [`Grid::for_each_across`].
pub struct Spread<'a, T>(pub(super) Shared<'a, [T]>);

impl<T> Deref for Spread<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'a, P: Handlers> Grid<'a, P> {
    #[inline(always)]
    pub(super) fn new(phase: &'a Phase) -> Self {
        phase.enter(REPLICATED);
        // SAFETY: a context is made only for a running handler.
        let (blocks, rank) = unsafe { (abi::ranks(), abi::rank()) };
        Self {
            block: Block::new(0, phase),
            blocks,
            rank,
        }
    }

    /// The ranks that this code stands for: its own, or all of them if it runs alone.
    #[inline(always)]
    pub(super) fn my_ranks(&self) -> Range<usize> {
        if whole_grid_on_one_thread() {
            0..self.blocks()
        } else {
            self.rank as usize..self.rank as usize + 1
        }
    }

    /// The number of blocks, as the program or the builder has set `grid_blocks`.
    #[inline(always)]
    pub fn blocks(&self) -> usize {
        self.blocks as usize
    }

    /// Calls `body` with each index of `out` and its element, spread over every thread of the
    /// grid, between two grid barriers.
    #[inline(always)]
    pub fn for_each_across<T: Message>(
        &mut self,
        out: &mut Spread<'_, T>,
        body: impl Fn(usize, &mut T) + Sync,
    ) {
        let (first, len) = (out.0.place.cast::<T>(), out.len());
        let stride = if whole_grid_on_one_thread() {
            1
        } else {
            self.blocks() * workers::THREADS
        };
        // Neither barrier is given a failure, so neither returns one.
        let _ = barrier(true, Ok(()));
        let mut index = self.my_ranks().start * workers::THREADS + workers::thread();
        self.block.phase.leave(REPLICATED);
        self.block.phase.enter(IN_LOOP);
        while index < len {
            // SAFETY: each element goes to one thread of the grid, and `out` is borrowed in all.
            body(index, unsafe { &mut *first.add(index) });
            index += stride;
        }
        self.block.phase.leave(IN_LOOP);
        self.block.phase.enter(REPLICATED);
        let _ = barrier(true, Ok(()));
    }

    /// Like [`Block::reduce`], spread over the grid.
    ///
    /// # Errors
    /// If the scratch has no room for one value from each block.
    #[inline(always)]
    pub fn reduce_across<T: Message>(
        &mut self,
        range: Range<usize>,
        identity: T,
        term: impl Fn(usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<T, Failure> {
        self.fold_across(range, identity, term, combine, true)
    }

    #[inline(always)]
    fn fold_across<T: Message>(
        &mut self,
        range: Range<usize>,
        identity: T,
        term: impl Fn(usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
        may_panic: bool,
    ) -> Result<T, Failure> {
        let (blocks, used) = (self.blocks(), self.block.used);
        let share = range.len().div_ceil(blocks);
        let mut partials = self.block.scratch::<T>(blocks)?;
        let result = self.gather(&mut partials, |block, rank, _, mut part| {
            let [from, to] = [rank, rank + 1]
                .map(|rank| range.start + share.saturating_mul(rank).min(range.len()));
            let value = block.fold(from..to, identity, &term, &combine, may_panic);
            block.for_each(&mut part, |_, element| *element = value);
            Ok(())
        });
        let total = self.block.fold(
            0..blocks,
            identity,
            |rank| partials[rank],
            &combine,
            may_panic,
        );
        self.block.used = used;
        result.map(|()| total)
    }

    /// Like [`Block::sum`], spread over the grid.
    ///
    /// # Errors
    /// As for [`Grid::reduce_across`].
    #[inline(always)]
    pub fn sum_across<T: Message + Add<Output = T>>(
        &mut self,
        range: Range<usize>,
        term: impl Fn(usize) -> T + Sync,
    ) -> Result<T, Failure> {
        self.fold_across(range, zeroed(), term, T::add, !T::NUMBER)
    }
}
