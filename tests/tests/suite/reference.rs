//! PyTorch's layers in `f64`, written from its documentation, on the weights as they were rounded.

use std::collections::HashMap;

use warpmail::Weights;
use warpmail::nn::{Activation, Layers};
use warpmail_tests::Rng;

/// Weights of the size that keeps every layer's outputs near 1.
pub fn random_weights<L: Layers>(rng: &mut Rng) -> Weights<L> {
    let (shapes, mut weights) = (Weights::<L>::zeroed(), Weights::zeroed());
    for (name, shape) in shapes.tensors() {
        let scale = shape
            .get(1)
            .map_or(1.0, |&columns| 2.0 / (columns as f32).sqrt());
        let values = (0..shape.iter().product()).map(|_| scale * (2.0 * rng.f32() - 1.0));
        weights.set(name, &Vec::from_iter(values)).unwrap();
    }
    weights
}

pub fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// Expects an error of at most `limit`, times the size of the value where that is over 1.
#[track_caller]
pub fn assert_near(what: &str, found: &[f32], wanted: &[f64], limit: f64) {
    assert_eq!(found.len(), wanted.len(), "{what}");
    for (at, (&found, wanted)) in found.iter().zip(wanted).enumerate() {
        let error = (f64::from(found) - wanted).abs();
        assert!(
            error <= limit * wanted.abs().max(1.0),
            "{what}[{at}] is {found}, not {wanted}"
        );
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::None => x,
        Activation::Relu => x.max(0.0),
        Activation::LeakyRelu(slope) => x.max(0.0) + f64::from(slope) * x.min(0.0),
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => x.tanh(),
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => 0.5 * x * libm::erfc(-x / 2_f64.sqrt()),
        other => panic!("teach this test {other:?}"),
    }
}

#[derive(Default)]
pub struct Reference {
    tensors: HashMap<String, Vec<f64>>,
    /// The outputs and the memory of each stream, module and layer.
    states: HashMap<(u32, &'static str, usize), [Vec<f64>; 2]>,
}

impl Reference {
    pub fn set_weights<L: Layers>(&mut self, weights: &Weights<L>) {
        let tensor = |(name, _): (&str, _)| (name.to_owned(), wide(&weights.get(name).unwrap()));
        self.tensors = weights.tensors().map(tensor).collect();
    }

    pub fn tensor(&self, name: &str) -> &[f64] {
        &self.tensors[name]
    }

    fn linear(&self, module: &str, suffix: &str, input: &[f64]) -> Vec<f64> {
        let bias = self.tensors.get(&format!("{module}.bias{suffix}"));
        let rows = self
            .tensor(&format!("{module}.weight{suffix}"))
            .chunks(input.len());
        let sum = |row: &[f64]| row.iter().zip(input).map(|(a, b)| a * b).sum::<f64>();
        (rows
            .enumerate()
            .map(|(at, row)| sum(row) + bias.map_or(0.0, |bias| bias[at])))
        .collect()
    }

    pub fn dense(&self, module: &str, input: &[f32], activation: Activation) -> Vec<f64> {
        let sums = self.linear(module, "", &wide(input)).into_iter();
        sums.map(|sum| activate(activation, sum)).collect()
    }

    pub fn norm(&self, module: &str, input: &[f32]) -> Vec<f64> {
        let (input, len) = (wide(input), input.len() as f64);
        let mean = input.iter().sum::<f64>() / len;
        let variance = input.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len;
        let [weight, bias] =
            ["weight", "bias"].map(|name| self.tensor(&format!("{module}.{name}")));
        let normed = input.iter().map(|x| (x - mean) / (variance + 1e-5).sqrt());
        (normed.enumerate().map(|(at, x)| x * weight[at] + bias[at])).collect()
    }

    /// One step of an LSTM or a GRU, which its shapes tell apart.
    pub fn step(&mut self, module: &'static str, stream: u32, mut input: Vec<f64>) -> Vec<f64> {
        for layer in 0.. {
            let Some(own) = self.tensors.get(&format!("{module}.weight_hh_l{layer}")) else {
                break;
            };
            let x = self.linear(module, &format!("_ih_l{layer}"), &input);
            let (units, key) = (own.len() / x.len(), (stream, module, layer));
            let zeros = || [vec![0.0; units], vec![0.0; units]];
            let [mut output, mut memory] = self.states.remove(&key).unwrap_or_else(zeros);
            let h = self.linear(module, &format!("_hh_l{layer}"), &output);
            for at in 0..units {
                let gate = |gate: usize| x[gate * units + at] + h[gate * units + at];
                if x.len() == 4 * units {
                    memory[at] = sigmoid(gate(1)) * memory[at] + sigmoid(gate(0)) * gate(2).tanh();
                    output[at] = sigmoid(gate(3)) * memory[at].tanh();
                } else {
                    let new = (x[2 * units + at] + sigmoid(gate(0)) * h[2 * units + at]).tanh();
                    output[at] = (1.0 - sigmoid(gate(1))) * new + sigmoid(gate(1)) * output[at];
                }
            }
            input.clone_from(&output);
            self.states.insert(key, [output, memory]);
        }
        input
    }

    pub fn reset(&mut self, stream: u32) {
        self.states.retain(|key, _| key.0 != stream);
    }
}
