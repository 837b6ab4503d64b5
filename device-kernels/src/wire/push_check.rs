//! The self-test of device memory that the host writes through the bus.
//!
//! In each round the device reads a place and stores the round's number in the *progress* word.
//! The host then writes a fenced message there, whose every word is that number.

use super::{Cell, HEAD_CELLS, Words};

/// The argument of the test's kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PushCheck {
    /// The device's address of the memory, which is zeroed.
    pub memory: u64,
    /// The device's address of the progress word, in host memory. It ends as a verdict.
    pub progress: u64,
    /// The cells from one round's place to the next.
    pub stride: u32,
    /// Whether requests will be tagged, so that no cell of a head may be seen in part.
    pub tagged: u32,
}

impl PushCheck {
    /// Rounds count from one.
    pub const ROUNDS: u32 = 64;
    /// The cells of a place: a head, then a body.
    pub const CELLS: usize = 4 * HEAD_CELLS;
    /// A verdict: every round was right.
    pub const PASSED: u32 = Self::ROUNDS + 1;
    /// A verdict: the zeros, or a head, did not arrive.
    pub const UNSEEN: u32 = Self::ROUNDS + 2;
    /// A verdict: a cell had its tag before its payload (E1).
    pub const TORN: u32 = Self::ROUNDS + 3;
    /// A verdict: a head arrived before its body (E3).
    pub const OVERTAKEN: u32 = Self::ROUNDS + 4;

    /// The stride that spreads the places over `cells` cells, each on lines of its own if they fit.
    pub const fn stride_for(cells: usize) -> u32 {
        let lines = (cells - Self::CELLS) / HEAD_CELLS / (Self::ROUNDS as usize - 1);
        (lines * HEAD_CELLS) as u32
    }

    /// The place of `round`, in the memory that one side has at `first`.
    #[inline(always)]
    pub const fn place(&self, first: *const Cell, round: u32) -> *const [Cell; Self::CELLS] {
        (first.wrapping_add((round as usize - 1) * self.stride as usize)).cast()
    }

    /// Every cell of `round`.
    #[inline(always)]
    pub const fn words(round: u32) -> Words {
        Words([round; 4])
    }
}
