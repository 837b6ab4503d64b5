//! The model on one CPU core, with the widest vectors that it has.

use std::array::from_fn;

use pulp::{Arch, Simd, WithSimd};

use super::{INPUTS, Model, Tick, UNITS};
use crate::vectors::{sigmoid, tanh};

/// A number for each unit. It fills whole cache lines, and as sums it fits in the registers.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Units([f32; UNITS]);

struct Layer {
    /// For each gate: the biases, and then the weights for each input, in the order they are read.
    columns: Vec<Units>,
    cells: Units,
    outputs: Units,
}

/// The `cpu` baseline.
pub struct OneCore {
    arch: Arch,
    layers: [Layer; 2],
    readout: Units,
}

impl OneCore {
    /// A copy of `model`, with a fresh state.
    pub fn new(model: &Model) -> Self {
        let layer = |layer| {
            let units: [_; UNITS] = from_fn(|unit| model.unit(layer, unit));
            let mut columns = Vec::new();
            for gate in 0..4 {
                columns.push(Units(from_fn(|unit| units[unit].bias[gate])));
                let column =
                    |input: usize| Units(from_fn(|unit| units[unit].weights[input].of[gate]));
                columns.extend((0..units[0].weights.len()).map(column));
            }
            Layer {
                columns,
                cells: Units([0.0; UNITS]),
                outputs: Units([0.0; UNITS]),
            }
        };
        Self {
            arch: Arch::new(),
            layers: from_fn(layer),
            readout: Units(from_fn(|unit| model.readout(unit))),
        }
    }

    /// Takes a tick and gives a prediction.
    pub fn step(&mut self, tick: &Tick) -> f32 {
        self.arch.dispatch(Step(self, tick))
    }
}

struct Step<'a>(&'a mut OneCore, &'a Tick);

impl WithSimd for Step<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let Self(
            OneCore {
                layers: [first, second],
                readout,
                ..
            },
            tick,
        ) = self;
        first.step::<S, INPUTS>(simd, tick);
        second.step::<S, UNITS>(simd, &first.outputs.0);
        let mut sum = simd.splat_f32s(0.0);
        for (&output, &weight) in second
            .outputs
            .vectors::<S>()
            .iter()
            .zip(readout.vectors::<S>())
        {
            sum = simd.mul_add_e_f32s(output, weight, sum);
        }
        simd.reduce_sum_f32s(sum)
    }
}

impl Units {
    #[inline(always)]
    fn vectors<S: Simd>(&self) -> &[S::f32s] {
        S::as_simd_f32s(&self.0).0
    }

    #[inline(always)]
    fn vectors_mut<S: Simd>(&mut self) -> &mut [S::f32s] {
        S::as_mut_simd_f32s(&mut self.0).0
    }

    #[inline(always)]
    fn add_products<S: Simd>(&mut self, simd: S, columns: &[Self], inputs: &[f32]) {
        for (column, &x) in columns.iter().zip(inputs) {
            for (sum, &weight) in self
                .vectors_mut::<S>()
                .iter_mut()
                .zip(column.vectors::<S>())
            {
                *sum = simd.mul_add_e_f32s(weight, simd.splat_f32s(x), *sum);
            }
        }
    }
}

impl Layer {
    #[inline(always)]
    fn step<S: Simd, const N: usize>(&mut self, simd: S, inputs: &[f32; N]) {
        let mut gates = [self.cells; 4];
        for (gate, columns) in gates
            .iter_mut()
            .zip(self.columns.chunks_exact(1 + N + UNITS))
        {
            let mut sums = columns[0];
            sums.add_products(simd, &columns[1..], inputs);
            sums.add_products(simd, &columns[1 + N..], &self.outputs.0);
            *gate = sums;
        }
        let states = self
            .cells
            .vectors_mut::<S>()
            .iter_mut()
            .zip(self.outputs.vectors_mut::<S>());
        for (at, (cell, output)) in states.enumerate() {
            let gate = |gate: usize| gates[gate].vectors::<S>()[at];
            let fresh = simd.mul_f32s(sigmoid(simd, gate(0)), tanh(simd, gate(2)));
            *cell = simd.mul_add_e_f32s(sigmoid(simd, gate(1)), *cell, fresh);
            *output = simd.mul_f32s(sigmoid(simd, gate(3)), tanh(simd, *cell));
        }
    }
}
