//! The model in `f64`, against which every prediction is checked.

use std::array::from_fn;

use anyhow::{Result, bail};

use super::{Model, Tick, UNITS};
use crate::random;

const TICKS: usize = 128;
const MOST_LAPS: usize = 16;
/// Predictions are about 0.2 in size, and `f32` gets them to about 1e-6.
const TOLERANCE: f64 = 1e-5;

#[derive(Clone, Copy)]
struct Layer {
    cells: [f64; UNITS],
    outputs: [f64; UNITS],
}

fn step(model: &Model, layers: &mut [Layer; 2], tick: &Tick) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let mut inputs = tick.map(f64::from).to_vec();
    for (index, layer) in layers.iter_mut().enumerate() {
        inputs.extend(layer.outputs);
        layer.outputs = from_fn(|at| {
            let unit = model.unit(index, at);
            let mut gates = unit.bias.map(f64::from);
            for (weights, x) in unit.weights.iter().zip(&inputs) {
                gates = from_fn(|gate| gates[gate] + f64::from(weights.of[gate]) * x);
            }
            let [input, forget, candidate, output] = gates;
            layer.cells[at] = sigmoid(forget) * layer.cells[at] + sigmoid(input) * candidate.tanh();
            sigmoid(output) * layer.cells[at].tanh()
        });
        inputs = layer.outputs.to_vec();
    }
    (0..UNITS)
        .map(|unit| f64::from(model.readout(unit)) * inputs[unit])
        .sum()
}

/// A loop of ticks, and the right prediction at every step from a fresh start.
///
/// Running the reference between two calls would change their pacing and empty the caches, so it
/// runs beforehand, until one lap of the loop leaves the state as the lap before did.
pub struct Tape {
    ticks: Vec<Tick>,
    predictions: Vec<f64>,
}

impl Tape {
    /// Random ticks, and what `model` makes of them.
    pub fn record(model: &Model, seed: u64) -> Result<Self> {
        let rng = &mut fastrand::Rng::with_seed(!seed);
        let ticks: Vec<Tick> = (0..TICKS).map(|_| random(rng, 1.0)).collect();
        let mut layers = [Layer {
            cells: [0.0; UNITS],
            outputs: [0.0; UNITS],
        }; 2];
        let state = |layers: [Layer; 2]| {
            layers
                .into_iter()
                .flat_map(|layer| [layer.cells, layer.outputs])
                .flatten()
        };
        let mut predictions = Vec::new();
        for _ in 0..MOST_LAPS {
            let before = layers;
            predictions.extend(ticks.iter().map(|tick| step(model, &mut layers, tick)));
            if state(before)
                .zip(state(layers))
                .all(|(a, b)| (a - b).abs() < 1e-12)
            {
                return Ok(Self { ticks, predictions });
            }
        }
        bail!("the model of seed {seed} does not settle in {MOST_LAPS} laps; choose another seed")
    }

    /// The tick of step `number`.
    pub fn tick(&self, number: u64) -> &Tick {
        &self.ticks[number as usize % TICKS]
    }

    /// Whether `prediction` is right for step `number`.
    pub fn agrees(&self, number: u64, prediction: f32) -> bool {
        let last_lap = self.predictions.len() - TICKS;
        let at = (number as usize).min(last_lap + number as usize % TICKS);
        (f64::from(prediction) - self.predictions[at]).abs() <= TOLERANCE
    }
}
