//! The handlers of `docs/models.md`.

use warpmail::nn::{Activation, Dense, Lstm};
use warpmail::{F16, Failure, Grid, Shared};

warpmail::weights! {
    pub struct Net {
        lstm: Lstm<F16, 8, 48, 2>,
        head: Dense<F16, 48, 1>,
    }
}

fn step(cx: &mut Grid<Model>, input: &[f32; 8], mut out: Shared<[f32; 1]>) -> Result<(), Failure> {
    let net = cx.weights();
    let hidden = net.lstm.step(cx, 0, input)?;
    net.head
        .forward_into(cx, &hidden, Activation::None, &mut out)
}

warpmail::program! {
    pub struct Model {
        weights: Net,
    }
    grid Step([f32; 8]) -> [f32; 1] = step;
}
