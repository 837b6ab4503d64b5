//! A model's rounded weights as plain matrices, for the reference and the baselines.

use anyhow::Result;
use warpmail::Weights;
use warpmail::nn::Layers;

/// Rows of `columns` values.
pub struct Matrix {
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    /// The value there, or zero outside the matrix.
    pub fn at(&self, row: usize, column: usize) -> f32 {
        let inside = row < self.rows() && column < self.columns;
        if inside {
            self.values[row * self.columns + column]
        } else {
            0.0
        }
    }
}

/// An LSTM layer if it has a matrix for its `own` last outputs, and otherwise a dense one.
pub struct Layer {
    pub input: Matrix,
    pub own: Option<Matrix>,
    pub bias: Vec<f32>,
}

impl Layer {
    pub fn units(&self) -> usize {
        self.own
            .as_ref()
            .map_or(self.input.rows(), |own| own.columns)
    }
}

/// Layers that feed each other. Each dense one but the last has a ReLU.
pub struct Network(pub Vec<Layer>);

impl Network {
    pub fn of<L: Layers>(weights: &Weights<L>) -> Result<Self> {
        let mut layers: Vec<Layer> = Vec::new();
        for (name, shape) in weights.tensors() {
            let values = weights.get(name)?;
            match (shape, layers.last_mut()) {
                (&[_, columns], Some(layer)) if name.contains("_hh") => {
                    layer.own = Some(Matrix { columns, values })
                }
                (&[rows, columns], _) => layers.push(Layer {
                    input: Matrix { columns, values },
                    own: None,
                    bias: vec![0.0; rows],
                }),
                (_, layer) => {
                    let sums = layer.into_iter().flat_map(|layer| &mut layer.bias);
                    sums.zip(values).for_each(|(sum, value)| *sum += value);
                }
            }
        }
        Ok(Self(layers))
    }

    pub fn inputs(&self) -> usize {
        self.0[0].input.columns
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        (self.0.iter()).flat_map(|layer| [&layer.input].into_iter().chain(&layer.own))
    }
}
