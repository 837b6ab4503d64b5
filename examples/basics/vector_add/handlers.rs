//! A handler that takes buffers.

use warpmail::{Block, Failure, In, Out, Shared};

fn add(
    cx: &mut Block<Vectors>,
    _: &(),
    _: Shared<()>,
    a: &[f32],
    b: &[f32],
    mut sum: Shared<[f32]>,
) -> Result<(), Failure> {
    // Indexing is checked, so an input that is too short fails the request.
    cx.for_each(&mut sum, |index, sum| *sum = a[index] + b[index]);
    Ok(())
}

warpmail::program! {
    /// Arithmetic on buffers.
    pub struct Vectors;
    /// Writes the sum of two vectors to a third.
    block Add((), In<f32>, In<f32>, Out<f32>) -> () = add;
}
