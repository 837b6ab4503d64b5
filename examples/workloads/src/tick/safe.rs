//! The step in safe code. Each loop costs two barriers, which the tuned step mostly avoids.

use core::ops::Deref;

use warpmail::{Failure, Grid, Shared};

use super::super::{Gates, INPUTS, OWN, UNITS, check_grid, sigmoid};
use super::{Lstm, State, split};

#[inline(always)]
pub fn step(
    cx: &mut Grid<Lstm>,
    tick: &[f32; INPUTS],
    mut out: Shared<f32>,
    state: impl Deref<Target = State> + Sync,
) -> Result<(), Failure> {
    check_grid(cx)?;
    let scale = |weights: Gates, x: f32| Gates {
        of: weights.of.map(|weight| weight * x),
    };
    let mut outputs = cx.scratch::<[f32; 2]>(UNITS)?;
    cx.gather(&mut outputs, |block, rank, mut shard, mut part| {
        let (mut inputs, mut gates) = (block.scratch(INPUTS + UNITS)?, block.scratch(OWN)?);
        block.for_each(&mut inputs, |at, x| {
            *x = if at < INPUTS {
                tick[at]
            } else {
                shard.recurrent[at - INPUTS]
            };
        });
        let (weights, mut units) = split(&mut shard, &state, rank, |shard| &shard.first[..]);
        block.sum_rows(&mut gates, weights.first.as_flattened(), &inputs, scale);
        block.for_each(&mut units, |at, unit| {
            *unit = unit.next(gates[at] + weights.bias[0][at], sigmoid)
        });
        block.for_each(&mut part, |at, pair| {
            *pair = [shard.first[at].output, shard.second[at].output]
        });
        Ok(())
    })?;
    let mut terms = cx.scratch::<f32>(UNITS)?;
    cx.gather(&mut terms, |block, rank, mut shard, mut part| {
        let (mut inputs, mut gates) = (block.scratch(2 * UNITS)?, block.scratch(OWN)?);
        block.for_each(&mut inputs, |at, x| *x = outputs[at % UNITS][at / UNITS]);
        block.copy(
            &inputs[..UNITS],
            &mut shard.part(|shard| &shard.recurrent[..]),
        );
        let (weights, mut units) = split(&mut shard, &state, rank, |shard| &shard.second[..]);
        block.sum_rows(&mut gates, weights.second.as_flattened(), &inputs, scale);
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
