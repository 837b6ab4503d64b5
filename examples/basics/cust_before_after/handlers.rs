//! `saxpy.cu`, as a handler.

use warpmail::{Block, Failure, In, Out, Shared};

fn saxpy(
    cx: &mut Block<Blas>,
    a: &f32,
    _: Shared<()>,
    x: &[f32],
    mut y: Shared<[f32]>,
) -> Result<(), Failure> {
    cx.for_each(&mut y, |index, y| *y += a * x[index]);
    Ok(())
}

warpmail::program! {
    /// Linear algebra on buffers.
    pub struct Blas;
    /// Adds a multiple of one vector to another.
    block Saxpy(f32, In<f32>, Out<f32>) -> () = saxpy;
}
