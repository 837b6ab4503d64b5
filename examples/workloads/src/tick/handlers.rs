//! A two-layer LSTM over 24 blocks, each of which keeps four units of both layers in its shard.
//!
//! A tick has two exchanges: the first layer's outputs, and the terms of the prediction. The
//! second layer's outputs travel with the next tick's first exchange.

use core::array::from_fn;
use core::ops::Add;
use core::slice::from_ref;

use warpmail::{Failure, Grid, Shared};

#[path = "tuned.rs"]
mod tuned;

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

    /// A block's part of the model.
    pub struct Shard {
        weights: Weights,
        first: [Memory; OWN],
        second: [Memory; OWN],
        /// The last outputs of the whole first layer.
        recurrent: [f32; UNITS],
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
fn check_grid(cx: &Grid<Lstm>) -> Result<(), Failure> {
    if cx.blocks() == BLOCKS {
        Ok(())
    } else {
        Err(Failure::new(WRONG_GRID))
    }
}

fn load(cx: &mut Grid<Lstm>, weights: &Weights, _: Shared<()>) -> Result<(), Failure> {
    check_grid(cx)?;
    let mut nothing = cx.scratch::<u32>(0)?;
    cx.gather(&mut nothing, |block, rank, mut shard, _| {
        if rank == weights.rank[0] as usize {
            block.copy(
                from_ref(weights),
                &mut shard.part(|shard| from_ref(&shard.weights)),
            );
        }
        block.once(&mut shard, |shard| {
            (shard.first, shard.second) = Default::default();
            shard.recurrent.fill(0.0);
        });
        Ok(())
    })
}

/// The step in safe code. Each loop costs two barriers, which [`tuned::step`] mostly avoids.
#[inline(always)]
fn step(cx: &mut Grid<Lstm>, tick: &[f32; INPUTS], mut out: Shared<f32>) -> Result<(), Failure> {
    check_grid(cx)?;
    let scale = |weights: Gates, x: f32| Gates {
        of: weights.of.map(|weight| weight * x),
    };
    let mut outputs = cx.scratch::<[f32; 2]>(UNITS)?;
    cx.gather(&mut outputs, |block, _, mut shard, mut part| {
        let (mut inputs, mut gates) = (block.scratch(INPUTS + UNITS)?, block.scratch(OWN)?);
        block.for_each(&mut inputs, |at, x| {
            *x = if at < INPUTS {
                tick[at]
            } else {
                shard.recurrent[at - INPUTS]
            };
        });
        block.sum_rows(
            &mut gates,
            shard.weights.first.as_flattened(),
            &inputs,
            scale,
        );
        let (weights, mut units) = shard.split(|shard| (&shard.weights, &shard.first[..]));
        block.for_each(&mut units, |at, unit| {
            *unit = unit.next(gates[at] + weights.bias[0][at], sigmoid)
        });
        block.for_each(&mut part, |at, pair| {
            *pair = [shard.first[at].output, shard.second[at].output]
        });
        Ok(())
    })?;
    let mut terms = cx.scratch::<f32>(UNITS)?;
    cx.gather(&mut terms, |block, _, mut shard, mut part| {
        let (mut inputs, mut gates) = (block.scratch(2 * UNITS)?, block.scratch(OWN)?);
        block.for_each(&mut inputs, |at, x| *x = outputs[at % UNITS][at / UNITS]);
        block.copy(
            &inputs[..UNITS],
            &mut shard.part(|shard| &shard.recurrent[..]),
        );
        block.sum_rows(
            &mut gates,
            shard.weights.second.as_flattened(),
            &inputs,
            scale,
        );
        let (weights, mut units) = shard.split(|shard| (&shard.weights, &shard.second[..]));
        block.for_each(&mut units, |at, unit| {
            *unit = unit.next(gates[at] + weights.bias[1][at], sigmoid)
        });
        block.for_each(&mut part, |at, term| {
            *term = units[at].output * weights.readout[at]
        });
        Ok(())
    })?;
    let prediction = cx.sum(0..UNITS, |unit| terms[unit]);
    cx.once(&mut out, |out| *out = prediction);
    Ok(())
}

warpmail::program! {
    /// The model's program.
    pub struct Lstm {
        shard: Shard,
        scratch: 4096,
    }
    /// Takes a tick and gives a prediction.
    grid Step([f32; INPUTS]) -> f32 = tuned::step;
    /// The same without `unsafe`.
    grid SafeStep([f32; INPUTS]) -> f32 = step;
    /// Sets one block's weights, and makes the whole model forget its past.
    grid Load(Weights) -> () = load;
}
