//! A two-layer LSTM over 24 blocks, each of which keeps four units of both layers.
//!
//! A tick has two exchanges: the first layer's outputs, and the terms of the prediction. The
//! second layer's outputs travel with the next tick's first exchange.
//!
//! Two programs keep the weights in different places, and a GPU build has one of them.
#![allow(
    clippy::duplicate_mod,
    reason = "each program compiles the steps for its own shard"
)]

use core::array::from_fn;
use core::ops::Add;

#[cfg(target_arch = "nvptx64")]
use warpmail::Float as _;
use warpmail::{Failure, Grid, Handlers};

#[cfg(not(variant = "in_state"))]
#[path = "in_shard.rs"]
pub mod in_shard;
#[cfg(any(not(target_arch = "nvptx64"), variant = "in_state"))]
#[path = "in_state.rs"]
pub mod in_state;

/// Numbers in a tick.
pub const INPUTS: usize = 128;
/// Units in each layer.
pub const UNITS: usize = 96;
/// The `grid_blocks` that the program needs.
pub const BLOCKS: usize = 24;
/// Units of each layer in a block.
pub const OWN: usize = UNITS / BLOCKS;
/// The handlers' error code for a grid that does not have [`BLOCKS`] blocks.
pub const WRONG_GRID: u32 = 1;

warpmail::message! {
    /// A number for each of a unit's gates: input, forget, candidate and output.
    #[repr(align(16))]
    pub struct Gates {
        /// In that order.
        pub of: [f32; 4],
    }

    /// The weights of one block's units.
    pub struct Weights {
        /// The first layer's: for the tick, and then for that layer's last outputs.
        pub first: [[Gates; INPUTS + UNITS]; OWN],
        /// The second layer's: for the first's outputs, and then for its own last outputs.
        pub second: [[Gates; 2 * UNITS]; OWN],
        /// The biases of each layer.
        pub bias: [[Gates; OWN]; 2],
        /// The weights of the second layer's outputs in the prediction.
        pub readout: [f32; OWN],
        /// The block's rank, and padding.
        pub rank: [u32; 4],
    }

    /// What a unit of one layer remembers.
    pub struct Memory {
        cell: f32,
        output: f32,
    }
}

impl Add for Gates {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            of: from_fn(|gate| self.of[gate] + other.of[gate]),
        }
    }
}

impl Memory {
    #[inline(always)]
    fn next(self, gates: Gates, sigmoid: impl Fn(f32) -> f32) -> Self {
        let tanh = |x: f32| 2.0 * sigmoid(2.0 * x) - 1.0;
        let [input, forget, candidate, output] = gates.of;
        let cell = sigmoid(forget) * self.cell + sigmoid(input) * tanh(candidate);
        let output = sigmoid(output) * tanh(cell);
        Self { cell, output }
    }
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

#[inline(always)]
fn check_grid(cx: &Grid<impl Handlers>) -> Result<(), Failure> {
    if cx.blocks() == BLOCKS {
        Ok(())
    } else {
        Err(Failure::new(WRONG_GRID))
    }
}
