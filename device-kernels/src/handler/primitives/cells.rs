//! The arithmetic of one recurrent unit, with PyTorch's gates in PyTorch's order.

use super::activation::{sigmoid, tanh};

/// A kind of recurrent unit.
pub trait Cell: 'static {
    /// The rows that a unit has in each matrix.
    const GATES: usize;

    /// The next memory and output. `input` has each gate's sum over the layer's inputs, and `ahead` its
    /// sum over the layer's last outputs plus the biases.
    fn step(input: [f32; 4], ahead: [f32; 4], memory: f32) -> (f32, f32);
}

/// The unit of an [`Lstm`](super::recurrent::Lstm).
pub enum LstmCell {}

impl Cell for LstmCell {
    const GATES: usize = 4;

    #[inline(always)]
    fn step(input: [f32; 4], ahead: [f32; 4], memory: f32) -> (f32, f32) {
        let gate = |at: usize| input[at] + ahead[at];
        let memory = sigmoid(gate(1)) * memory + sigmoid(gate(0)) * tanh(gate(2));
        (memory, sigmoid(gate(3)) * tanh(memory))
    }
}

/// The unit of a [`Gru`](super::recurrent::Gru).
pub enum GruCell {}

impl Cell for GruCell {
    const GATES: usize = 3;

    /// The reset gate scales only the last gate's recurrent bias, so its other is a fourth.
    #[inline(always)]
    fn step(input: [f32; 4], ahead: [f32; 4], memory: f32) -> (f32, f32) {
        let (reset, update) = (sigmoid(input[0] + ahead[0]), sigmoid(input[1] + ahead[1]));
        let new = tanh(input[2] + ahead[3] + reset * ahead[2]);
        let output = new + update * (memory - new);
        (output, output)
    }
}
