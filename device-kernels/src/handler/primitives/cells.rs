//! The arithmetic of one recurrent unit, with PyTorch's gates in PyTorch's order.

use super::activation::{sigmoid, tanh};

/// A kind of recurrent unit.
pub trait Cell: 'static {
    /// The rows that a unit has in each matrix.
    const GATES: usize;
}

/// The unit of an [`Lstm`](super::recurrent::Lstm).
pub enum LstmCell {}

impl Cell for LstmCell {
    const GATES: usize = 4;
}

/// The unit of a [`Gru`](super::recurrent::Gru).
pub enum GruCell {}

impl Cell for GruCell {
    const GATES: usize = 3;
}

/// The next memory and output of a unit with that many `gates`. `input` has each gate's sum over the
/// layer's inputs, and `ahead` its sum over the layer's last outputs plus the biases.
#[inline(always)]
pub fn step(gates: usize, input: [f32; 4], ahead: [f32; 4], memory: f32) -> (f32, f32) {
    let gate = |at: usize| input[at] + ahead[at];
    if gates == LstmCell::GATES {
        let memory = sigmoid(gate(1)) * memory + sigmoid(gate(0)) * tanh(gate(2));
        return (memory, sigmoid(gate(3)) * tanh(memory));
    }
    // A GRU's reset gate scales only the last gate's recurrent bias, so its other is a fourth.
    let (reset, update) = (sigmoid(gate(0)), sigmoid(gate(1)));
    let new = tanh(input[2] + ahead[3] + reset * ahead[2]);
    let output = new + update * (memory - new);
    (output, output)
}
