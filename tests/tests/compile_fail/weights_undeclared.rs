use warpmail::{Block, Failure, Shared};

fn score(cx: &mut Block<Model>, _: &f32, _: Shared<f32>) -> Result<(), Failure> {
    cx.weights();
    Ok(())
}

warpmail::program! {
    struct Model;
    block Score(f32) -> f32 = score;
}

fn main() {}
