//! The example of streams in `docs/models.md`.

use warpmail::nn::{Activation, Dense, Gru, Ranked, Table};
use warpmail::{F16, Failure, Grid, Shared};

warpmail::weights! {
    pub struct Net {
        items: Table<[[f32; 12]; 50]> = "items.weight",
        gru: Gru<F16, 12, 32>,
        head: Dense<F16, 32, 50>,
    }
}

fn suggest(
    cx: &mut Grid<Model>,
    &[user, item]: &[u32; 2],
    mut out: Shared<[Ranked; 3]>,
) -> Result<(), Failure> {
    let net = cx.weights();
    let hidden = net.gru.step(cx, user as usize, &net.items[item as usize])?;
    let scores = net.head.forward(cx, &hidden, Activation::None)?;
    let best = cx.top_k::<3>(&scores[..])?; // Each has an `index` and a `score`.
    cx.once(&mut out, |out| *out = *best);
    Ok(())
}

fn forget(cx: &mut Grid<Model>, &user: &u32, _: Shared<()>) -> Result<(), Failure> {
    cx.weights().gru.reset(cx, user as usize)
}

warpmail::program! {
    pub struct Model {
        weights: Net,
        streams: 1000,
    }
    grid Suggest([u32; 2]) -> [Ranked; 3] = suggest;
    grid Forget(u32) -> () = forget;
}
