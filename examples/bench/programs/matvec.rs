//! A block multiplies a vector by the lane's matrix. `matvec.cu` is the same in CUDA C++.

use warpmail::{Block, Failure, Shared};

pub const SIZE: usize = 256;

pub type Vector = [f32; SIZE];

/// Stored by columns, so that neighbouring threads read neighbouring words.
type Matrix = [Vector; SIZE];

/// Small whole numbers, so that a product is exact in whatever order it is summed.
pub fn weight(row: usize, column: usize) -> f32 {
    ((row * 7 + column * 13 + row * column) % 17) as f32 - 8.0
}

fn fill(matrix: &mut Matrix) {
    for (column, weights) in matrix.iter_mut().enumerate() {
        for (row, place) in weights.iter_mut().enumerate() {
            *place = weight(row, column);
        }
    }
}

fn multiply(
    cx: &mut Block<Algebra>,
    vector: &Vector,
    mut product: Shared<Vector>,
    matrix: Shared<Matrix>,
) -> Result<(), Failure> {
    cx.for_each(&mut product.part(|product| &product[..]), |row, sum| {
        *sum = (0..SIZE).fold(0.0, |sum, column| {
            matrix[column][row].mul_add(vector[column], sum)
        });
    });
    Ok(())
}

warpmail::program! {
    pub struct Algebra {
        state: Matrix = fill,
    }
    block Multiply(Vector) -> Vector = multiply, stateful;
}
