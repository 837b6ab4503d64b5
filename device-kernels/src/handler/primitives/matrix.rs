//! How one block's rows of a matrix are laid out, and shared among its warps.
//!
//! A *tile* is up to 16 rows, and a *step* is 16 columns. For each step of a tile a thread reads one
//! *chunk*: four columns of two rows, in the order that the tensor cores take. The eight warps are
//! *groups* that take different tiles, times *slices* that take different steps. A warp works on a
//! *batch* of chunks at a time, which it holds in registers. All padding is zeros.

use crate::handler::message::{Bf16, F16, Message};

const WARPS: usize = 8;
/// The 16-byte reads that a thread has in registers at once.
pub const HELD: usize = 12;

/// How a weight is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(usize)]
pub enum Number {
    /// `f32`.
    F32,
    /// [`F16`].
    F16,
    /// [`Bf16`].
    Bf16,
}

impl Number {
    /// Its size.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::F32) { 4 } else { 2 }
    }

    /// Its name in a manifest.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    /// The value of one, from its bits.
    #[inline(always)]
    pub fn widen(self, bits: u32) -> f32 {
        match self {
            Self::F32 => f32::from_bits(bits),
            Self::F16 => F16::from_bits(bits as u16).to_f32(),
            Self::Bf16 => Bf16::from_bits(bits as u16).to_f32(),
        }
    }
}

mod sealed {
    pub trait Sealed {
        const STORED: super::Number;
    }
}

/// What a layer's weights are stored as: `f32`, [`F16`] or [`Bf16`]. Inputs, biases and sums are `f32`
/// with any of them.
pub trait Weight: Message + sealed::Sealed {}

macro_rules! weights {
    ($($ty:ty = $number:ident),*) => {$(
        impl sealed::Sealed for $ty {
            const STORED: Number = Number::$number;
        }
        impl Weight for $ty {}
    )*};
}

weights!(f32 = F32, F16 = F16, Bf16 = Bf16);

/// The layout of some rows and columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix {
    pub number: Number,
    pub columns: usize,
    /// The pairs of rows in a tile.
    pub pairs: usize,
    pub slices: usize,
    /// The tiles and the steps in a batch.
    pub tiles: usize,
    pub steps: usize,
    /// The batches that a warp's tiles are in, and those that each tile's steps are in.
    pub tile_batches: usize,
    pub step_batches: usize,
}

/// Carries a [`Matrix`] to code that is unrolled to suit it.
pub trait Shaped {
    const NUMBER: Number;

    fn matrix() -> Matrix;
}

/// The least power of two from `count` up, which is not zero. `core`'s has a branch, which hides a constant.
#[inline(always)]
pub const fn power_of_two_from(count: u32) -> u32 {
    1 << (32 - (count - 1).leading_zeros())
}

/// `count` as a number of equal batches of at most `most`, and their size.
const fn in_batches(count: usize, most: usize) -> (usize, usize) {
    let batches = count.div_ceil(most);
    (batches, count.div_ceil(batches))
}

impl Matrix {
    /// The layout in which a warp has least to do. Neither count is zero.
    pub const fn new(number: Number, rows: usize, columns: usize) -> Self {
        let (mut best, mut slices) = (Self::sliced(number, rows, columns, 1), 2);
        while slices <= WARPS {
            let other = Self::sliced(number, rows, columns, slices);
            if other.cost() < best.cost() {
                best = other;
            }
            slices *= 2;
        }
        best
    }

    const fn sliced(number: Number, rows: usize, columns: usize, slices: usize) -> Self {
        let (groups, chunks) = (WARPS / slices, 2 * HELD / number.bytes());
        let (tile_batches, tiles) = in_batches(rows.div_ceil(16 * groups), 3);
        let (step_batches, steps) = in_batches(columns.div_ceil(16 * slices), chunks / tiles);
        Self {
            number,
            columns,
            pairs: rows.div_ceil(2 * groups * tile_batches * tiles),
            slices,
            tiles,
            steps,
            tile_batches,
            step_batches,
        }
    }

    /// About the instructions of one thread, in fours: for chunks, inputs, shuffles and the slices' sums.
    const fn cost(&self) -> usize {
        let (tiles, steps) = (
            self.tiles * self.tile_batches,
            self.steps * self.step_batches,
        );
        4 * tiles * steps + self.tile_batches * steps + 2 * tiles + self.slices * tiles.div_ceil(2)
    }

    #[inline(always)]
    pub const fn groups(&self) -> usize {
        WARPS / self.slices
    }

    #[inline(always)]
    pub const fn batches(&self) -> usize {
        self.tile_batches * self.step_batches
    }

    /// The 16-byte reads in a chunk.
    #[inline(always)]
    pub const fn reads(&self) -> usize {
        self.number.bytes() / 2
    }

    /// The bytes of one read by a whole warp.
    #[inline(always)]
    pub const fn read_bytes(&self) -> usize {
        4 * self.pairs * 16
    }

    /// The bytes of one warp's batch.
    #[inline(always)]
    pub const fn batch_bytes(&self) -> usize {
        self.tiles * self.steps * self.reads() * self.read_bytes()
    }

    #[inline(always)]
    pub const fn bytes(&self) -> usize {
        self.batches() * WARPS * self.batch_bytes()
    }

    /// The rows with their padding, as a multiple of 4.
    #[inline(always)]
    pub const fn all_rows(&self) -> usize {
        (self.groups() * self.tile_batches * self.tiles * self.pairs * 2).next_multiple_of(4)
    }

    /// The columns with their padding.
    #[inline(always)]
    pub const fn all_columns(&self) -> usize {
        self.slices * self.step_batches * self.steps * 16
    }

    /// The shared memory for each slice's sum of each row.
    #[inline(always)]
    pub const fn sums_bytes(&self) -> usize {
        self.slices * self.all_rows() * 4
    }

    /// The shared memory behind the sums in which inputs are made ready for the tensor cores. Zero if a
    /// warp has too little to do for that to pay.
    #[inline(always)]
    pub const fn inputs_bytes(&self) -> usize {
        let pays = self.batches() * self.tiles * self.steps >= 6 && self.all_columns() <= 4096;
        (pays && matches!(self.number, Number::F16)) as usize * 4 * self.all_columns()
    }

    /// Where the first column of `step` is in `row`.
    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    pub fn offset(&self, row: usize, step: usize) -> usize {
        let (tile, row) = (row / (2 * self.pairs), row % (2 * self.pairs));
        let warp = tile % self.groups() * self.slices + step % self.slices;
        let (tile, step) = (tile / self.groups(), step / self.slices);
        let batch = tile / self.tiles * self.step_batches + step / self.steps;
        let chunk = step % self.steps * self.tiles + tile % self.tiles;
        (batch * WARPS + warp) * self.batch_bytes()
            + chunk * self.reads() * self.read_bytes()
            + row / 2 * 64
            + row % 2 * 2 * self.number.bytes()
    }

    /// Where column `column` of a step is, from that offset.
    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    pub fn within_step(&self, column: usize) -> usize {
        let second_half = [8, self.read_bytes()][self.reads() - 1];
        column / 4 * 16 + column / 2 % 2 * second_half + column % 2 * self.number.bytes()
    }
}
