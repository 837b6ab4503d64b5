//! The program of `docs/grids.md`.

use warpmail::{Failure, Grid, In, Reply, Shared};

fn load(cx: &mut Grid<Model>, _: &(), _: Shared<()>, rows: &[[f32; 256]]) -> Result<(), Failure> {
    cx.for_each_shard(|block, rank, mut weights| {
        block.once(&mut weights, |weights| *weights = rows[rank]);
        Ok(())
    })
}

fn score(cx: &mut Grid<Model>, input: &[f32; 256], reply: Reply<f32>) -> Result<(), Failure> {
    let blocks = cx.blocks();
    cx.gather_reply(reply, blocks, |block, _rank, weights, mut part| {
        let sum = block.sum(0..256, |at| weights[at] * input[at]);
        block.once(&mut part, |part| part[0] = sum);
        Ok(())
    })
}

warpmail::program! {
    pub struct Model {
        shard: [f32; 256],
        grid_blocks: 32,
    }
    grid Load((), In<[f32; 256]>) -> () = load;
    grid Score([f32; 256]) -> [f32] = score;
}
