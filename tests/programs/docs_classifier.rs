//! The perceptron of `docs/models.md`.

use warpmail::nn::{Activation, Dense, LayerNorm};
use warpmail::{Failure, Grid, Shared};

warpmail::weights! {
    pub struct Net {
        first: Dense<f32, 20, 300> = "0",
        norm: LayerNorm<300> = "2",
        second: Dense<f32, 300, 200> = "3",
        head: Dense<f32, 200, 5> = "5",
    }
}

fn classify(
    cx: &mut Grid<Model>,
    input: &[f32; 20],
    mut out: Shared<[f32; 5]>,
) -> Result<(), Failure> {
    let net = cx.weights();
    let values = net.first.forward(cx, input, Activation::Gelu)?;
    let values = net.norm.forward(cx, &values, 1e-5)?;
    let values = net.second.forward(cx, &values, Activation::Relu)?;
    net.head
        .forward_into(cx, &values, Activation::None, &mut out)?;
    cx.softmax(&mut out);
    Ok(())
}

warpmail::program! {
    pub struct Model {
        weights: Net,
    }
    grid Classify([f32; 20]) -> [f32; 5] = classify;
}
