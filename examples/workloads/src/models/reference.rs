//! The models in `f64`, against which every reply is checked.

use anyhow::{Result, bail};

use super::Outputs;
use super::network::{Matrix, Network};

const INPUTS: usize = 16;
const MOST_LAPS: usize = 32;
/// Outputs are about 0.3 in size, and `f32` sums get them to about 1e-6.
pub const TOLERANCE: f64 = 1e-4;

fn add_product(sums: &mut [f64], matrix: &Matrix, inputs: &[f64]) {
    for (sum, row) in sums.iter_mut().zip(matrix.values.chunks(matrix.columns)) {
        *sum += (row.iter().zip(inputs))
            .map(|(&weight, x)| f64::from(weight) * x)
            .sum::<f64>();
    }
}

/// `state` has each layer's memories and outputs.
fn step(network: &Network, state: &mut [[Vec<f64>; 2]], inputs: &[f32]) -> Vec<f64> {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let mut values = Vec::from_iter(inputs.iter().copied().map(f64::from));
    for (index, (layer, [memories, outputs])) in network.0.iter().zip(state).enumerate() {
        let mut sums = Vec::from_iter(layer.bias.iter().copied().map(f64::from));
        add_product(&mut sums, &layer.input, &values);
        let Some(own) = &layer.own else {
            let least = if index + 1 < network.0.len() {
                0.0
            } else {
                f64::MIN
            };
            values = sums.into_iter().map(|sum| sum.max(least)).collect();
            continue;
        };
        add_product(&mut sums, own, outputs);
        for (unit, (memory, output)) in memories.iter_mut().zip(&mut *outputs).enumerate() {
            let gate = |gate: usize| sums[gate * own.columns + unit];
            *memory = sigmoid(gate(1)) * *memory + sigmoid(gate(0)) * gate(2).tanh();
            *output = sigmoid(gate(3)) * memory.tanh();
        }
        values = outputs.clone();
    }
    values
}

/// A loop of inputs, and the right outputs at every step from a fresh start.
///
/// Running the reference between two calls would change their pacing and empty the caches, so it runs
/// beforehand, until one lap of the loop leaves the state as the lap before did.
pub struct Tape {
    inputs: Vec<Vec<f32>>,
    outputs: Vec<Vec<f64>>,
}

impl Tape {
    pub(super) fn record(network: &Network, seed: u64) -> Result<Self> {
        let rng = &mut fastrand::Rng::with_seed(!seed);
        let mut one = |_| Vec::from_iter((0..network.inputs()).map(|_| 2.0 * rng.f32() - 1.0));
        let inputs = Vec::from_iter((0..INPUTS).map(&mut one));
        let zeros = |units: usize| [vec![0.0; units], vec![0.0; units]];
        let mut state = Vec::from_iter(network.0.iter().map(|layer| zeros(layer.units())));
        let mut outputs = Vec::new();
        for _ in 0..MOST_LAPS {
            let before = state.concat().concat();
            outputs.extend(
                inputs
                    .iter()
                    .map(|inputs| step(network, &mut state, inputs)),
            );
            if (before.iter().zip(state.concat().concat())).all(|(a, b)| (a - b).abs() < 1e-8) {
                return Ok(Self { inputs, outputs });
            }
        }
        bail!("the model of seed {seed} does not settle in {MOST_LAPS} laps; choose another seed")
    }

    /// The inputs of step `number`.
    pub fn inputs(&self, number: u64) -> &[f32] {
        &self.inputs[number as usize % INPUTS]
    }

    /// How far the worst of `outputs` is from the right one for step `number`. NaN is infinitely far.
    pub fn error(&self, number: u64, outputs: &Outputs) -> f64 {
        let last_lap = self.outputs.len() - INPUTS;
        let right = &self.outputs[(number as usize).min(last_lap + number as usize % INPUTS)];
        let errors = (right.iter().zip(outputs)).map(|(a, &b)| (a - f64::from(b)).abs());
        errors.fold(0.0, |worst, error| {
            if error.is_nan() {
                f64::INFINITY
            } else {
                error.max(worst)
            }
        })
    }
}
