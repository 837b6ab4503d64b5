//! A block's reductions.

use core::ops::{Add, Range};

use super::barrier::sync;
use super::message::{Message, zeroed};
use super::phase::{COMBINING, IN_LOOP};
use super::{Block, Handlers, Shared};
use crate::abi::{self, PARTIAL_BYTES};
use crate::platform::{warp, workers};

const WARP: usize = if workers::THREADS < 32 {
    workers::THREADS
} else {
    32
};
const WARPS: usize = workers::THREADS / WARP;
/// Rows that a warp of `sum_rows` works on at once, so that their loads overlap.
const ROWS: usize = 8;

/// Combines the values of a warp. Thread 0's result is the one to use.
///
/// A thread that panics waits at a barrier and would never reach the next shuffle, so if `combine`
/// `may_panic`, a barrier follows each step.
#[inline(always)]
fn across_warp<T: Message>(mut value: T, combine: &impl Fn(T, T) -> T, may_panic: bool) -> T {
    const {
        assert!(
            size_of::<T>() <= PARTIAL_BYTES,
            "a reduced value can have at most 32 bytes"
        )
    };
    #[repr(C)]
    union Bits<T: Copy> {
        value: T,
        words: [u32; PARTIAL_BYTES / 4],
    }
    for step in (0..WARP.ilog2()).rev() {
        let mut bits = Bits {
            words: [0; PARTIAL_BYTES / 4],
        };
        bits.value = value;
        // SAFETY: a message has no padding and no invalid value, and the other words are zero.
        unsafe {
            for word in bits.words.iter_mut().take(size_of::<T>().div_ceil(4)) {
                *word = warp::swap(*word, 1 << step);
            }
            value = combine(value, bits.value);
        }
        // With the build helper's `checks`, even the sum of two integers may.
        if may_panic || cfg!(debug_assertions) {
            sync();
        }
    }
    value
}

impl<P: Handlers> Block<'_, P> {
    /// Combines one value from each thread, and gives all the same result.
    #[inline(always)]
    pub(super) fn combine<T: Message>(
        &mut self,
        mine: T,
        combine: impl Fn(T, T) -> T,
        may_panic: bool,
    ) -> T {
        let mine = across_warp(mine, &combine, may_panic);
        // SAFETY: the area has room for a value from each warp, and barriers part its writes from
        // its reads.
        unsafe {
            let partials = super::shared::on_chip(abi::partials()).cast::<T>();
            if workers::thread().is_multiple_of(WARP) {
                partials.add(workers::thread() / WARP).write(mine);
            }
            sync();
            let all = (1..WARPS).fold(*partials, |all, warp| combine(all, *partials.add(warp)));
            sync();
            all
        }
    }

    /// Combines `term(index)` over `range`, in parallel and in no fixed order. `identity` must
    /// change nothing when combined. A value can have at most 32 bytes.
    #[inline(always)]
    pub fn reduce<T: Message>(
        &mut self,
        range: Range<usize>,
        identity: T,
        term: impl Fn(usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.fold(range, identity, term, combine, true)
    }

    /// [`Block::reduce`], which is a few barriers shorter unless `combine` `may_panic`.
    #[inline(always)]
    pub(super) fn fold<T: Message>(
        &mut self,
        range: Range<usize>,
        identity: T,
        term: impl Fn(usize) -> T,
        combine: impl Fn(T, T) -> T,
        may_panic: bool,
    ) -> T {
        let (mut mine, mut offset) = (identity, workers::thread());
        self.phase.enter(IN_LOOP);
        while offset < range.len() {
            mine = combine(mine, term(range.start + offset));
            offset += workers::THREADS;
        }
        self.phase.leave(IN_LOOP);
        // A thread that panicked in `term` waits at a barrier, and would never reach a shuffle.
        sync();
        self.phase.enter(COMBINING);
        let all = self.combine(mine, combine, may_panic);
        self.phase.leave(COMBINING);
        all
    }

    /// [`Block::fold`] over `0..len` for functions that cannot panic, with `combine` the same either way
    /// round. Each warp does all of a short one, which takes no barrier.
    #[inline(always)]
    pub(super) fn fold_quickly<T: Message>(
        &mut self,
        len: usize,
        identity: T,
        term: impl Fn(usize) -> T,
        combine: impl Fn(T, T) -> T,
    ) -> T {
        if len > 16 * WARP {
            return self.fold(0..len, identity, term, combine, false);
        }
        let mut mine = identity;
        for turn in 0..len.div_ceil(WARP) {
            let index = turn * WARP + (workers::thread() & (WARP - 1));
            if index < len {
                mine = combine(mine, term(index));
            }
        }
        across_warp(mine, &combine, false)
    }

    /// The sum of `term(index)` over `range`. Floats round differently on the two backends.
    #[inline(always)]
    pub fn sum<T: Message + Add<Output = T>>(
        &mut self,
        range: Range<usize>,
        term: impl Fn(usize) -> T + Sync,
    ) -> T {
        self.fold(range, zeroed(), term, T::add, !T::NUMBER)
    }

    /// Sets each element of `out` to the sum of `term` over one row of `matrix`, paired with
    /// `vector`. With a product for `term`, that is a matrix-vector product. A warp takes each
    /// row, so its reads are adjacent. `term` may be called more than once for an element.
    ///
    /// # Panics
    /// If `matrix` does not have `out.len()` rows of `vector.len()` elements.
    #[inline(always)]
    #[track_caller]
    pub fn sum_rows<M: Message, V: Message, T: Message + Add<Output = T>>(
        &mut self,
        out: &mut Shared<'_, [T]>,
        matrix: &[M],
        vector: &[V],
        term: impl Fn(M, V) -> T + Sync,
    ) {
        let (rows, columns) = (out.len(), vector.len());
        assert!(
            rows.checked_mul(columns) == Some(matrix.len()),
            "the matrix has another shape"
        );
        self.phase.enter(IN_LOOP);
        // SAFETY: the shape was checked above, and `out` is borrowed in all threads.
        unsafe {
            let at =
                |index, column| term(*matrix.get_unchecked(index), *vector.get_unchecked(column));
            if rows <= WARPS {
                sum_each_row::<1, T>(out.place.cast(), rows, columns, at);
            } else {
                sum_each_row::<ROWS, T>(out.place.cast(), rows, columns, at);
            }
        }
        self.phase.leave(IN_LOOP);
    }
}

/// [`Block::sum_rows`] with `EACH` rows for a warp at once. `term` takes an index of the matrix and
/// its column.
///
/// # Safety
/// `out` has `rows` elements, which the whole block may write.
#[inline(always)]
unsafe fn sum_each_row<const EACH: usize, T: Message + Add<Output = T>>(
    out: *mut T,
    rows: usize,
    columns: usize,
    term: impl Fn(usize, usize) -> T,
) {
    for base in (0..rows).step_by(EACH * WARPS) {
        let row = |step: usize| base + workers::thread() / WARP + step * WARPS;
        let mut sums = [zeroed::<T>(); EACH];

        // A count of turns, unlike a test of the column, is the same constant in every thread.
        for turn in 0..columns.div_ceil(WARP) {
            let column = turn * WARP + (workers::thread() & (WARP - 1));
            if columns.is_multiple_of(WARP) || column < columns {
                for (step, sum) in sums.iter_mut().enumerate() {
                    // Past the end a warp repeats the last row, which is cheaper than a branch.
                    *sum = *sum + term(row(step).min(rows - 1) * columns + column, column);
                }
            }
        }
        // Before the shuffles, as in `reduce`, and before the first write to `out`.
        sync();
        for sum in &mut sums {
            *sum = across_warp(*sum, &T::add, !T::NUMBER);
        }
        for (step, &sum) in sums.iter().enumerate() {
            if workers::thread().is_multiple_of(WARP) && row(step) < rows {
                // SAFETY: each row belongs to one thread.
                unsafe { out.add(row(step)).write(sum) };
            }
        }
    }
    sync();
}
