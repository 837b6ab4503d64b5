//! The host's side of `kernels/model.cu`: its weights, in the order that its warps read them.

use anyhow::Result;
use warpmail::F16;
use warpmail_examples::cuda::Gpu;

use super::network::{Layer, Matrix, Network};
use crate::launched::{Launched, Way};

const WARPS: usize = 8;

/// A warp has one unit, and each of its threads reads eight of the unit's weights at a time.
fn add_matrix(data: &mut Vec<u8>, matrix: &Matrix, units: usize) {
    let gates = matrix.rows() / units;
    for unit in 0..units {
        for column in 0..matrix.columns.next_multiple_of(256 / gates) {
            let weights = (0..gates).map(|gate| matrix.at(gate * units + unit, column));
            data.extend(weights.flat_map(|weight| F16::from_f32(weight).to_bits().to_ne_bytes()));
        }
    }
}

/// Four biases for each unit, whatever its gates.
fn add_biases(data: &mut Vec<u8>, layer: &Layer) {
    let bias = |at: usize| layer.bias.get(at % 4 * layer.units() + at / 4).copied();
    data.extend((0..4 * layer.units()).flat_map(|at| bias(at).unwrap_or(0.0).to_ne_bytes()));
}

/// # Safety
/// `ptx` is `kernels/model.cu`, compiled for the sizes of `network`.
pub unsafe fn launched(gpu: &Gpu, network: &Network, ptx: &str) -> Result<Launched<10>> {
    let mut data = Vec::new();
    for layer in &network.0 {
        for matrix in [&layer.input].into_iter().chain(&layer.own) {
            add_matrix(&mut data, matrix, layer.units());
        }
        add_biases(&mut data, layer);
    }
    let shape = [network.0[0].units().div_ceil(WARPS), 32 * WARPS].map(|count| count as u32);
    // SAFETY: that is the data and the shape that the kernel documents.
    unsafe { Launched::new(gpu, Way::Graph, ptx, &data, shape, network.inputs()) }
}
